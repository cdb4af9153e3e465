"""The examples, run as they are. test_engine.py runs the quickstart."""

import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from lab import master
from lab.checkout import ROOT
from support import manual
from support.databases import as_administrator, backup_files, lxc1, query
from support.guest_minion import CONFIG, salt_mounts
from support.hypervisor import wait_until
from support.master import accepted_keys, json_from, on_host, salt
from support.media import INSTALLER_ISO
from support.shell import shell
from support.stack import ref

__all__ = ["lxc1"]
UP, DESTROY = "pulumi up --yes --skip-preview >&2", "pulumi destroy --yes --skip-preview"


def in_guide(guide, heading):
    return manual.example(f"guides/{guide}.md", heading)


def typing(text, script):
    return f"{{\n{script}}} <<<{shlex.quote(text)}"


@pytest.fixture
def example(tmp_path):
    def start(name, **config):
        folder = shutil.copytree(ROOT / "examples" / name, tmp_path / name)
        environment = os.environ | {"PULUMI_BACKEND_URL": tmp_path.as_uri(), "PULUMI_SKIP_CONFIRMATIONS": "true"}
        values = [f"--plaintext={key}={v if isinstance(v, str) else json.dumps(v)}" for key, v in config.items()]
        shell(
            "pulumi stack init test" + (f"; pulumi config set-all {shlex.join(values)}" if values else ""),
            folder,
            environment,
        )
        return lambda script: shell(script, folder, environment)

    return start


@pytest.fixture
def bare(kvm1):
    """With no pool and no network."""
    connection = kvm1.connection
    pool, network = connection.storagePoolLookupByName("default"), connection.networkLookupByName("default")
    definitions = {connection.storagePoolDefineXML: pool.XMLDesc(1), connection.networkDefineXML: network.XMLDesc(1)}
    for usual in (pool, network):
        usual.destroy()
        usual.undefine()
    yield kvm1
    for define, xml in definitions.items():
        define(xml).create()
    kvm1.virsh("pool-autostart", "default")
    kvm1.virsh("net-autostart", "default")
    kvm1.clear()
    kvm1.remove_pools()


@pytest.mark.full
def test_a_service_on_a_bare_hypervisor(lab, example, bare):
    run = example("bare-hypervisor", host="kvm1", image=lab.image, memory="256MiB", dataSize="64MiB")
    first = json.loads(run("pulumi preview --json"))
    said = [line["message"] for line in first.get("diagnostics", []) if "urn" in line]
    assert (first["changeSummary"], said) == ({"create": 8}, [])
    outputs = json.loads(run(f"{UP}; pulumi stack output --json"))
    addresses, old = [*outputs["web"], outputs["db"]["address"]], bare.machine(outputs["db"]["id"])
    assert sorted(addresses) == ["10.20.0.50", "10.20.0.51", "10.20.0.52"]
    assert all("1 packets received" in old.run(f"ping -c1 -W20 {address}") for address in outputs["web"])
    old.mark("data", "precious")

    told = run(in_guide("service", "Replace the VM and keep the data"))
    assert 'The volume of its disk "data" passes to the new guest' in told
    new = bare.machine(json.loads(run("pulumi stack output --json db"))["id"])
    assert (old.id in bare.guests().values(), len(bare.guests()), new.marker("data")) == (False, 3, "precious")
    run(f"pulumi preview --refresh --expect-no-changes; {DESTROY}")
    left = bare.guests(), bare.connection.listAllNetworks(), bare.connection.listAllStoragePools()
    assert (left, os.listdir(on_host(lab, "kvm1", "/var/lib/libvirt/images/guests"))) == (({}, [], []), [])


@pytest.mark.full
def test_a_web_tier(lab, example, hypervisors):
    run = example("web-tier", hypervisors="kvm*", image=lab.image, memory="256MiB", vcpus=1)
    servers = json.loads(run(f"{UP}; pulumi stack output --json servers"))
    assert sorted(server["host"] for server in servers) == ["kvm1", "kvm2"]
    for server in servers:
        (guest_id,) = hypervisors[server["host"]].guests().values()
        assert server["addresses"][0] in hypervisors[server["host"]].machine(guest_id).run("ip address")

    try:
        run(f"! {in_guide('draining', 'Drain the host')}")
        run(in_guide("draining", "Move the guests"))
        assert [len(hypervisors[host].guests()) for host in ("kvm1", "kvm2")] == [0, 2]
    finally:
        run(in_guide("draining", "Bring the host back"))
    assert [len(hypervisors[host].guests()) for host in ("kvm1", "kvm2")] == [1, 1]
    run(DESTROY)


@pytest.mark.full
def test_a_golden_image(lab, example, kvm1):
    run = example("golden-image", host="kvm1", image=lab.image, memory="256MiB")
    run(UP)
    kvm1.machine(*kvm1.guests().values()).mark("root", "prepared")
    run(in_guide("golden-images", "Take the image"))
    copies = [kvm1.machine(guest_id) for name, guest_id in kvm1.guests().items() if name.startswith("web")]
    assert [machine.marker("root") for machine in copies] == ["prepared"] * 2
    run(f"! {DESTROY}; pulumi state unprotect --all --yes; {DESTROY}")
    assert (kvm1.guests(), kvm1.files()) == ({}, set())


@pytest.mark.full
def test_backups(lab, example, kvm1):
    run = example("backups", host="kvm1", image=lab.image, memory="256MiB", dataSize="64MiB")
    run(UP)
    (wiki := kvm1.machine(*kvm1.guests().values())).mark("data", "before")
    run(in_guide("backups", "Take a snapshot"))
    wiki.mark("data", "after")
    assert "WIPE" in run(in_guide("backups", "Go back to the snapshot"))
    data = wiki.disks()["data"]
    assert wiki.marker("data") == "before"
    assert "root disk is kept at" in run(DESTROY)
    assert (kvm1.guests(), data in kvm1.files(), len(kvm1.files())) == ({}, True, 2)


def root_with_salt():
    wrapper = {"source": master.program("salt-minion"), "target": "/usr/local/bin/salt-minion"}
    mounts = [
        {"source": each["source"], "target": each["target"], "read_only": True} for each in [*salt_mounts(), wrapper]
    ]
    return {"template": "busybox", "mounts": mounts}


@pytest.mark.full
@pytest.mark.parametrize("series", ["3008", pytest.param("3006", marks=pytest.mark.own_lab(LAB_SALT="3006"))])
def test_a_configured_guest(example, lxcs, tree, series):
    sls = (ROOT / "examples/configured-guest/shop.sls").read_text()
    tree.write(shop=sls)
    run = example("configured-guest", root=root_with_salt())
    run(typing("s3cret", in_guide("states", "Apply it")))
    minion = run("pulumi stack output minion").strip()
    shop = lxcs["lxc1"].container(minion)
    assert (shop.run("cat /etc/shop/password"), salt(minion, "test.version")[:4]) == ("s3cret", series)

    tree.write(shop=sls.replace('"0600"', '"0400"'))
    assert "LIVE: 1 of 2 states changes: file /etc/shop/password" in run("pulumi preview")
    shop.run("echo Closed >/etc/shop/greeting")
    both = "2 of 2 states change: file /etc/shop/password, file /etc/shop/greeting"
    assert f"DRIFT: {both}" in run(
        "unset PULUMI_SKIP_CONFIRMATIONS; ! pulumi refresh --preview-only --expect-no-changes 2>&1"
    )
    run(UP)
    assert shop.run("stat -c %a /etc/shop/password; cat /etc/shop/greeting").split() == ["400", "Welcome"]
    run(DESTROY)
    assert (accepted_keys(), json_from("list")["objects"]) == ({}, [])


@pytest.mark.full
def test_a_rebuilt_or_replaced_guest_gets_its_states_in_the_same_up(api_stack, lxcs, tree):
    tree.write(mark="/mark: {file.managed: [contents: {{ pillar.word }}]}")
    minion = {"config": CONFIG, "install": {}}
    api_stack.declare(
        "Container", "box", host="lxc1", memory="512MiB", minion=minion, max_impact="REPLACE", **root_with_salt()
    )
    api_stack.declare("Pillar", "words", minion=ref("box.minion_id"), data={"word": "applied"})
    api_stack.declare(
        "State", "mark", minion=ref("box.minion_id"), sls=["mark"], options={"depends_on": [ref("words")]}
    )
    api_stack.up()
    for change, reason in (
        ({"template_options": {"busybox-path": "/bin/busybox"}}, "its guest is rebuilt first"),
        ({"template_options": {}, "image_update_policy": "REPLACE"}, "minion is not known yet"),
    ):
        api_stack.change("box", **change)
        assert f"any state may change, since {reason}" in api_stack.run("up", "--yes")
        assert lxcs["lxc1"].container(api_stack.state()["box"]["outputs"]["name"]).run("cat /mark") == "applied"
    api_stack.destroy()


@pytest.mark.full
def test_containers_that_join_salt(example, lxcs):
    Path("/srv/salt/top.sls").write_text("base: {'role:cache': [{match: grain}, cache]}")
    Path("/srv/salt/cache.sls").write_text("/mark: {file.managed: [{contents: applied}]}")
    subprocess.run([master.program("salt-run"), "fileserver.clear_file_list_cache"], check=True, capture_output=True)
    run = example("salted-containers", roles=["cache"], root=root_with_salt())
    minion = run(f"{UP}; pulumi stack output cache").strip()
    assert (salt(minion, "test.ping"), lxcs["lxc1"].container(minion).run("cat /mark")) == (True, "applied")
    run(f"{DESTROY}; rm /srv/salt/top.sls")
    assert accepted_keys() == {}


@pytest.mark.full
def test_any_machine(lab, example, kvm1):
    sizes = {"memory": "512MiB", "diskSize": "64MiB", "shutdownTimeout": "0s"}
    run = example("any-machine", **sizes)
    files = {"windows-11.iso": INSTALLER_ISO, "appliance.qcow2": lab.image}
    console = run(
        re.sub(r"https://\S+/(\S+)", lambda url: str(files[url[1]]), in_guide("windows", "Install the system"))
    )
    outputs = json.loads(run("pulumi preview --expect-no-changes --refresh >&2; pulumi stack output --json"))
    machines = {name.partition("-")[0]: kvm1.machine(guest_id) for name, guest_id in kvm1.guests().items()}
    assert console.strip().endswith(f":{machines['windows'].xml().find('devices/graphics').get('port')}")
    assert outputs["address"] in machines["appliance"].run("ip address")
    run(DESTROY)
    assert (kvm1.guests(), kvm1.files()) == ({}, set())


@pytest.mark.full
def test_an_esxi_baseline(example, esxi):
    def time_servers():
        return list(esxi.read(esxi.host, "config.dateTimeInfo").ntpConfig.server)

    before, run = time_servers(), example("esxi-baseline", hosts=["esx1@kvm1"])
    run(UP)
    assert time_servers() == ["ntp1.example.com", "ntp2.example.com"]
    assert ("Servers", 20) in [(g.spec.name, g.spec.vlanId) for g in esxi.read(esxi.host, "config.network.portgroup")]
    run(DESTROY)
    assert time_servers() == before


@pytest.mark.full
def test_adopting_a_fleet(example, hypervisors, lxcs):
    xml = "<domain type='qemu'><name>old</name><memory unit='MiB'>64</memory><os><type>hvm</type></os></domain>"
    domain = hypervisors["kvm2"].connection.defineXML(xml)
    before = domain.XMLDesc()
    lxcs["lxc1"].command("create", "-n", "older", "-t", "busybox")
    run = example("adopt-a-fleet")
    run("./adopt")
    state = run("pulumi stack export")
    assert (domain.UUIDString() in state, "Container::older" in state, domain.XMLDesc()) == (True, True, before)


@pytest.mark.full
def test_a_database_with_a_replica_and_a_backup(lab, example, lxc1, tmp_path):
    run = example("database", kind="CONTAINER", size="768MiB")

    def outputs():
        return json.loads(run("pulumi stack output --json --show-secrets"))

    steps = re.sub(r"https://\S+", lab.database_image, in_guide("database", "Create it and connect"))
    # The lab has libpq, but not psql.
    told_psql = run('psql() { echo "$1"; }; ' + typing("first-password", steps)).split()[-1]
    query(told_psql, "CREATE TABLE orders AS SELECT 1 AS number", outputs()["ca_certificate"])
    run("pulumi refresh --yes --expect-no-changes >&2; pulumi preview --expect-no-changes >&2")

    run("pulumi config set --secret password second-password")
    rows = json.loads(run("pulumi preview --json | pulumi-salt summary --json || test $? = 2"))["changes"]
    assert {row["resource"]: row["impact"] for row in rows} == {"shop": "LIVE", "reports": "LIVE"}
    run(UP)
    uri = outputs()["read_only_uri"]
    assert "second-password" in uri
    wait_until(lambda: query(uri, "SELECT number FROM orders") == [(1,)])

    with open(tmp_path / "database/__main__.py", "a") as program:
        program.write(in_guide("database", "Restore a backup"))
    run(UP)
    (restored,) = (lxc1.container(name) for name in lxc1.names() if name.startswith("restored"))
    assert "orders" in as_administrator(restored, "POSTGRESQL", "SELECT datname FROM pg_database").split()
    assert "its last backup is" in run(DESTROY)
    assert (accepted_keys(), len(backup_files(lab))) == ({}, 2)
