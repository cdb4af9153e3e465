"""What every kind of resource does alike. A new kind joins with one entry in `KINDS`."""

import json
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pytest
from pyVmomi import vim

from pulumi_salt_provider.fleet.joining import Joining
from pulumi_salt_provider.framework import undelivered
from pulumi_salt_provider.models.registry import RESOURCES
from pulumi_salt_provider.transport.caller import Caller
from pulumi_salt_provider.transport.dispatcher import Dispatcher
from support.databases import Instance, as_administrator, backup_files, lxc1, program, stock_server
from support.engine import Managed, secret
from support.master import api_settings
from support.pool_fixtures import ceph, storage_of
from support.pools import pool_names, pool_xml
from support.states import PILLARS, file_state
from support.tiers import tiered

__all__ = ["ceph", "lxc1", "storage_of"]
CONFIRMING = ("confirm", "confirm_object", "confirm_snapshot", "update_flavor", "confirm_host")
CONFIRMING += ("update_pillar", "note_state", "note_database", "confirm_backup")
PLAIN = "plainly-told"


@dataclass
class Entry:
    kind: str
    program: dict
    with_text: Callable
    """The inputs that give it a text, which can change in place."""
    texts: Callable
    """Asks the host: the text of each one that exists."""
    tamper: Callable
    """Gives it the text "by-hand" behind the provider's back."""
    import_id: str | Callable
    """Or what gives it for a resource."""
    imported: dict | None = None
    """What an import tells of the text, if it leaves a secret beside it out."""
    settings: dict | None = None
    """If it needs a master."""
    drifts_in_a_property: bool = True

    def heir_of(self, resource):
        import_id = self.import_id(resource) if callable(self.import_id) else self.import_id
        return Managed(self.kind, {}, resource.settings).adopt(import_id)


def machine(fixture):
    local = fixture("local")
    program = {"host": "local", "name": "web", "vcpus": 1, "memory": "64MiB", "image": fixture("blank_image")()}

    def tamper():
        domain = local.connection.lookupByName("web")
        local.connection.defineXML(domain.XMLDesc().replace(PLAIN, "by-hand"))

    return Entry(
        "VirtualMachine",
        program | {"powerState": "STOPPED"},
        lambda text: {"metadata": {"note": text}},
        lambda: [local.machine(guest).xml().find("metadata/*/*").get("value") for guest in local.guests().values()],
        tamper,
        "local/web",
    )


def container(fixture):
    lxc = fixture("lxc")

    def tamper():
        (lxc.path / "box/config").write_text(lxc.container("box").config().replace(PLAIN, "by-hand"))

    return Entry(
        "Container",
        {"host": "local", "name": "box", "template": "busybox", "powerState": "STOPPED"},
        lambda text: {"lxcConfig": [f"lxc.environment = NOTE={text}"]},
        lambda: [lxc.container(name).config().partition("NOTE=")[2].split()[0] for name in lxc.names()],
        tamper,
        "local/box",
    )


def snapshot(fixture):
    vm, guest = fixture("made")(name="web", image=fixture("blank_image")())

    def tamper():
        xml = guest.domain.snapshotLookupByName("safe").getXMLDesc().replace(PLAIN, "by-hand")
        guest.domain.snapshotCreateXML(xml, flags=1)

    return Entry(
        "Snapshot",
        {"host": "local", "guest": vm.id, "name": "safe"},
        lambda text: {"description": text},
        lambda: [s.getXMLDesc().split("description>")[1][:-2] for s in guest.domain.listAllSnapshots()],
        tamper,
        "local/web/safe",
    )


def catalog_flavor(fixture):
    catalog = Path(fixture("settings")["hostSettings"]["state_dir"], "flavors.json")
    return Entry(
        "Flavor",
        {"name": "small", "vcpus": 1, "memory": "1GiB"},
        lambda text: {"description": text},
        lambda: [flavor["description"] for flavor in json.loads(catalog.read_text())["flavors"].values()],
        lambda: subprocess.run(["sed", "-i", f"s/{PLAIN}/by-hand/", catalog], check=True),
        "small",
    )


def cloud_flavor(fixture):
    nova = fixture("nova")
    return Entry(
        "Flavor",
        {"host": "cloud1@local", "name": "small", "vcpus": 1, "memory": "1GiB"},
        lambda text: {"description": text},
        lambda: [flavor["description"] for name, flavor in nova.flavors().items() if not name.startswith("m1.")],
        lambda: nova.call("PUT", f"/flavors/{nova.flavors()['small']['id']}", {"flavor": {"description": "by-hand"}}),
        "cloud1@local/small",
    )


def esxi_host(fixture):
    esxi = fixture("esxi")

    def servers():
        return list(esxi.read(esxi.host, "config.dateTimeInfo").ntpConfig.server)

    usual, by_hand = servers(), vim.host.DateTimeConfig(ntpConfig=vim.host.NtpConfig(server=["by-hand"]))
    return Entry(
        "EsxiHost",
        {"host": "esx1@local", "deletionPolicy": "RESTORE"},
        lambda text: {"ntpServers": [text]},
        lambda: [server for server in servers() if server not in usual],
        lambda: esxi.manager("dateTimeSystem").UpdateConfig(by_hand),
        "esx1@local",
    )


def storage_pool(fixture):
    local, storage = fixture("local"), fixture("storage_of")("RBD")
    cluster, ceph = storage.cluster, storage.program["ceph"]
    caps = f'key = {cluster.key}\ncaps mon = "profile rbd"\ncaps osd = "profile rbd"\n'
    keyring = fixture("tmp_path") / "keyring"
    keyring.write_text("".join(f"[client.{name}]\n{caps}" for name in (PLAIN, "changed", "by-hand", "hunter2")))
    cluster.ceph("auth", "import", "-i", keyring)

    def tamper():
        pool = local.connection.storagePoolLookupByName("fast")
        by_hand = pool.XMLDesc().replace(PLAIN, "by-hand")
        pool.destroy()
        local.connection.storagePoolDefineXML(by_hand).create()

    return Entry(
        "StoragePool",
        {"host": "local", "name": "fast"} | storage.program,
        lambda text: {"ceph": ceph | {"username": text}},
        lambda: [pool_xml(local, name).find("source/auth").get("username") for name in pool_names(local)],
        tamper,
        "local/fast",
        imported={"ceph": {"monitors": ceph["monitors"], "username": PLAIN}},
    )


def network(fixture):
    local = fixture("local")

    def tamper():
        lan = local.connection.networkLookupByName("lan")
        by_hand = lan.XMLDesc().replace(PLAIN, "by-hand")
        lan.destroy()
        local.connection.networkDefineXML(by_hand).create()

    def domains():
        found = (each.XMLDesc() for each in local.connection.listAllNetworks() if each.name() != "default")
        return [xml.partition("<domain name='")[2].partition("'")[0] for xml in found]

    return Entry(
        "Network",
        {"host": "local", "name": "lan", "ipv4": "10.8.0.1/24"},
        lambda text: {"dnsDomain": text},
        domains,
        tamper,
        "local/lan",
    )


def volume(fixture):
    local, state = fixture("local"), Path(fixture("settings")["hostSettings"]["state_dir"])

    def notes():
        return list(state.glob("objects/libvirt/Volume/*.json"))

    def names():
        found = [json.loads(note.read_text()) for note in notes()]
        assert {note["details"]["path"] for note in found} == local.files()
        return [note["properties"]["name"] for note in found]

    return Entry(
        "Volume",
        {"host": "local", "size": "8MiB"},
        lambda text: {"name": text},
        names,
        lambda: subprocess.run(["sed", "-i", f"s/{PLAIN}/by-hand/", *notes()], check=True),
        lambda resource: f"local/{resource.id}",
    )


def container_volume(fixture):
    lxc, state = fixture("lxc"), Path(fixture("settings")["hostSettings"]["state_dir"])

    def notes():
        return list(state.glob("objects/lxc-*/Volume/*.json"))

    def names():
        found = [json.loads(note.read_text()) for note in notes()]
        assert {Path(note["details"]["path"]).parents[1] for note in found} == {*lxc.path.glob(".*-volumes/*")}
        return [note["properties"]["name"] for note in found]

    return Entry(
        "Volume",
        {"host": "local", "size": "300MiB", "contentType": "FILESYSTEM"},
        lambda text: {"name": text},
        names,
        lambda: subprocess.run(["sed", "-i", f"s/{PLAIN}/by-hand/", *notes()], check=True),
        lambda resource: f"local/{resource.id}",
    )


def esxi_volume(fixture):
    esxi = fixture("esxi")

    def notes():
        places = (path[1:].split("] ") for path in esxi.files() if path.endswith(".json"))
        return [f"/folder/{path}?dsName={datastore}" for datastore, path in places]

    def names():
        found = [json.loads(esxi.http("GET", note)) for note in notes()]
        disks = {path for path in esxi.files() if path.endswith(".vmdk") and not path.endswith("-flat.vmdk")}
        assert {note["details"]["path"] for note in found} == disks
        return [note["properties"]["name"] for note in found]

    def tamper():
        (note,) = notes()
        esxi.http("PUT", note, esxi.http("GET", note).replace(PLAIN.encode(), b"by-hand"))

    return Entry(
        "Volume",
        {"host": "esx1@local", "size": "8MiB"},
        lambda text: {"name": text},
        names,
        tamper,
        lambda resource: f"esx1@local/{resource.id}",
    )


def _image(fixture, **inputs):
    local, state = fixture("local"), Path(fixture("settings")["hostSettings"]["state_dir"])

    def notes():
        return list(state.glob("objects/libvirt/Image/*.json"))

    def descriptions():
        assert len(local.files() - before) == len(notes())
        return [json.loads(note.read_text())["properties"]["description"] for note in notes()]

    before = local.files()
    return Entry(
        "Image",
        {"host": "local", "name": "base"} | inputs,
        lambda text: {"description": text},
        descriptions,
        lambda: subprocess.run(["sed", "-i", f"s/{PLAIN}/by-hand/", *notes()], check=True),
        "local/base",
    )


def image(fixture):
    return _image(fixture, source=fixture("blank_image")())


def golden_image(fixture):
    return _image(fixture, fromGuest=fixture("made")(image=fixture("blank_image")())[0].id)


def state(fixture):
    tree = fixture("tree")
    tree.write(note=file_state("note", "{{ pillar.note }}"), bye="gone: {file.absent: [name: OUT/note]}")
    notes = Path(fixture("settings")["hostSettings"]["state_dir"], "objects/salt/State")
    return Entry(
        "State",
        {"minion": "local", "sls": ["note"], "onDelete": ["bye"]},
        lambda text: {"pillar": {"note": text}},
        lambda: [tree.read("note") for _ in notes.glob("*.json")],
        lambda: (tree.out / "note").write_text("by-hand"),
        lambda resource: resource.id,
        drifts_in_a_property=False,
    )


def pillar(fixture):
    fixture("request").addfinalizer(lambda: PILLARS.unlink(missing_ok=True))
    return Entry(
        "Pillar",
        {"minion": "kvm1", "name": "notes"},
        lambda text: {"data": {"note": text}},
        lambda: [each["data"]["note"] for each in json.loads(PILLARS.read_text())["pillars"].values()],
        lambda: PILLARS.write_text(PILLARS.read_text().replace(PLAIN, "by-hand")),
        "notes",
        settings=api_settings(),
    )


def database_instance(fixture):
    lxc = fixture("lxc1")

    def asked(sql):
        return [as_administrator(lxc.container(name), "POSTGRESQL", sql) for name in lxc.names()]

    return Entry(
        "DatabaseInstance",
        program(fixture("lab"), "POSTGRESQL", deletionPolicy="DELETE"),
        lambda text: {"settings": {"log_line_prefix": text}},
        lambda: asked("SHOW log_line_prefix"),
        lambda: asked("ALTER SYSTEM SET log_line_prefix = 'by-hand'; SELECT pg_reload_conf(), pg_sleep(0.5)"),
        "db",
        settings=api_settings(),
    )


def database(fixture):
    server = stock_server(fixture("lab"), fixture("lxc1"))
    comment = "SELECT SCHEMA_COMMENT FROM information_schema.SCHEMATA WHERE SCHEMA_NAME = 'shop'"
    return Entry(
        "Database",
        {"minion": "stock", "engine": "MARIADB", "name": "shop"},
        lambda text: {"description": text},
        lambda: as_administrator(server, "MARIADB", comment).split(),
        lambda: as_administrator(server, "MARIADB", "ALTER DATABASE shop COMMENT 'by-hand'"),
        "stock/mariadb/shop",
        settings=api_settings(),
    )


def database_user(fixture):
    server = stock_server(fixture("lab"), fixture("lxc1"))

    def ask(sql):
        return as_administrator(server, "POSTGRESQL", sql).split()

    ask("".join(f'CREATE DATABASE "{name}";' for name in (PLAIN, "changed", "by-hand", "hunter2")))
    granted = "SELECT DISTINCT datname FROM pg_database, aclexplode(datacl) WHERE pg_get_userbyid(grantee) = 'ann'"
    return Entry(
        "DatabaseUser",
        {"minion": "stock", "engine": "POSTGRESQL", "name": "ann", "password": "a-password"},
        lambda text: {"databases": [text]},
        lambda: ask(granted),
        lambda: ask(f'REVOKE ALL ON DATABASE "{PLAIN}" FROM ann; GRANT ALL ON DATABASE "by-hand" TO ann'),
        "stock/postgresql/ann",
        settings=api_settings(),
    )


def database_backup(fixture):
    lab, _ = fixture("lab"), fixture("lxc1")
    (instance := Instance(lab, "POSTGRESQL")).up()

    def notes():
        return [path.with_name(path.name.replace(".sql.gz", ".json")) for path in backup_files(lab)]

    return Entry(
        "DatabaseBackup",
        {"instance": instance.id},
        lambda text: {"name": text},
        lambda: [json.loads(note.read_text())["backup"]["name"] for note in notes()],
        lambda: subprocess.run(["sed", "-i", f"s/{PLAIN}/by-hand/", *notes()], check=True),
        lambda resource: resource.id,
        settings=api_settings(),
    )


KINDS = {
    "DatabaseInstance": [database_instance],
    "Database": [database],
    "DatabaseUser": [database_user],
    "DatabaseBackup": [database_backup],
    "State": [state],
    "Pillar": [pillar],
    "VirtualMachine": [machine],
    "Container": [container],
    "Snapshot": [snapshot],
    "Flavor": [catalog_flavor, cloud_flavor],
    "EsxiHost": [esxi_host],
    "Network": [network],
    "StoragePool": [storage_pool],
    "Image": [image, golden_image],
    "Volume": [volume, container_volume, esxi_volume],
}


# Each of their steps starts Salt's state or pillar compiler, or they begin with a guest that joins Salt.
SLOW = (state, pillar, database_instance, database, database_user, database_backup)
ENTRIES = [make for each in KINDS.values() for make in each]


@pytest.fixture(
    params=tiered(ENTRIES, quick={*ENTRIES} - {*SLOW}, full=[state, pillar, database_instance]),
    ids=lambda make: make.__name__,
)
def entry(request, endpoint_settings):
    return request.param(request.getfixturevalue)


@pytest.fixture
def resource(entry, endpoint_settings):
    return Managed(entry.kind, entry.program | entry.with_text(PLAIN), entry.settings or endpoint_settings)


def test_every_kind_has_an_entry():
    assert KINDS.keys() == RESOURCES.keys()


def test_it_is_created_changed_and_deleted(entry, resource):
    resource.up()
    assert (entry.texts(), resource.settled()) == ([PLAIN], True)
    first_id, change = resource.id, entry.with_text("changed")
    assert (resource.preview(**change).impact, entry.texts()) == ("LIVE", [PLAIN])
    assert resource.up(**change).properties == list(change)
    assert (entry.texts(), resource.id, resource.settled()) == (["changed"], first_id, True)
    assert resource.up(maxImpact="live").text == "LIVE: maxImpact: only the state changes"
    assert (resource.outputs["maxImpact"], resource.settled()) == ("LIVE", True)
    again = resource.fork()
    resource.destroy()
    again.destroy()
    assert entry.texts() == []


def test_drift_is_found_and_mended(entry, resource):
    resource.up()
    entry.tamper()
    assert (entry.texts(), resource.refresh()) == (["by-hand"], True)
    assert resource.up().properties == list(entry.with_text("")) * entry.drifts_in_a_property
    assert (entry.texts(), resource.settled()) == ([PLAIN], True)


def test_an_import_shows_no_change(entry, resource):
    resource.up()
    heir = entry.heir_of(resource)
    assert (heir.id, heir.settled()) == (resource.id, True)
    assert heir.program.items() >= (entry.imported or entry.with_text(PLAIN)).items()


def killed_before_its_confirmation(resource, patch):
    call = Caller.call

    async def crash(self, operation, /, *args, **kwargs):
        # An instance confirms its volume and its guest on the way.
        if operation.__name__ in (["note_database"] if "DatabaseInstance" in resource.urn else CONFIRMING):
            raise InterruptedError
        return await call(self, operation, *args, **kwargs)

    patch.setattr(Caller, "call", crash)
    with pytest.raises(Exception, match="InterruptedError"):
        resource.up()
    # The next run is on another machine.
    undelivered.forget(resource.urn, undelivered.noted(resource.urn))


def ctrl_c_twice(resource, patch):
    """The provider hears the first, and finishes. The second ends the engine before it has saved the result."""
    patch.setattr(Dispatcher, "is_cancelled", property(lambda self: True, lambda self, value: None), raising=False)
    # The first comes after a guest has joined Salt, or the provider would give up waiting for that.
    patch.setattr(Joining, "_checkpoint", lambda self: None)
    resource.fork().up()


@pytest.mark.parametrize("interrupt", [killed_before_its_confirmation, ctrl_c_twice])
def test_an_interrupted_create_is_finished_by_the_next(entry, resource, monkeypatch, interrupt):
    with monkeypatch.context() as patch:
        interrupt(resource, patch)
    assert (resource.id, len(entry.texts())) == (None, 1)
    resource.up()
    assert (entry.texts(), resource.settled()) == ([PLAIN], True)
    resource.destroy()
    assert entry.texts() == []


def test_a_secret_stays_one(entry, resource):
    def in_clear(value):
        return json.dumps(json.loads(json.dumps(value), object_hook=lambda o: {} if o == secret(o.get("value")) else o))

    resource.up()
    said = resource.up(**{name: secret(value) for name, value in entry.with_text("hunter2").items()}).text
    assert (said.startswith("LIVE: "), resource.settled()) == (True, True)
    heir = entry.heir_of(resource)
    stored = [resource.inputs, resource.outputs, heir.inputs, heir.outputs]
    assert ("hunter2" in json.dumps(resource.outputs), "hunter2" in said + in_clear(stored)) == (True, False)
