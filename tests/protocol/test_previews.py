"""What can be known beforehand fails the preview, and what a preview tells holds."""

import base64
import gzip
import hashlib
import http.server
import lzma
import os
import random
import subprocess
import tarfile
import threading
from pathlib import Path

import pytest

from support.engine import UNKNOWN, Failed, Managed, provider, secret
from support.facts import facts_of
from support.hypervisor import wait_until

MAC, STATIC = "52:54:00:00:00:01", {"network": "default", "ipv4": "192.0.2.10/24"}
MIB = 1024**2


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Each is longer than what a preview reads of it."""
    folder, noise = tmp_path_factory.mktemp("images"), random.Random(0).randbytes(24 * MIB)
    (folder / "disk.raw").write_bytes(noise)
    subprocess.run(["qemu-img", "convert", "-Oqcow2", "disk.raw", "disk.qcow2"], cwd=folder, check=True)
    subprocess.run(["qemu-img", "convert", "-Ovmdk", "disk.raw", "disk.vmdk"], cwd=folder, check=True)
    subprocess.run(["genisoimage", "-quiet", "-o", "cd.iso", "disk.raw"], cwd=folder, check=True)
    (folder / "disk.qcow2.gz").write_bytes(gzip.compress((folder / "disk.qcow2").read_bytes(), 0))
    (folder / "cd.iso.xz").write_bytes(lzma.compress((folder / "cd.iso").read_bytes()[: 3 * MIB], preset=0))
    (folder / "page.html").write_text("<!DOCTYPE html>" + "log in " * MIB)
    with tarfile.open(folder / "disk.ova", "w") as archive:
        archive.add(folder / "disk.vmdk", "disk.vmdk")
    return folder


@pytest.fixture
def server(files):
    """It counts what it has sent. A path with `?whole` is served as by a server that knows no ranges."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            name, _, query = self.path[1:].partition("?")
            if not (files / name).exists():
                return self.send_error(404)
            content = whole = (files / name).read_bytes()
            if is_partial := "Range" in self.headers and not query:
                content = whole[: int(self.headers["Range"].rpartition("-")[2]) + 1]
            self.send_response(206 if is_partial else 200)
            self.send_header("Content-Length", str(len(content)))
            if is_partial:
                self.send_header("Content-Range", f"bytes 0-{len(content) - 1}/{len(whole)}")
            self.end_headers()
            try:
                for start in range(0, len(content), MIB):
                    web.sent += self.wfile.write(content[start : start + MIB])
            except OSError:
                pass
            return None

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as web:
        web.sent, web.url = 0, f"http://127.0.0.1:{web.server_port}"
        threading.Thread(target=web.serve_forever, daemon=True).start()
        yield web
        web.shutdown()


def in_one_stack(*resources):
    for number, resource in enumerate(resources):
        resource.urn = "::".join(("urn:pulumi:one", *resource.urn.split("::")[1:3], f"guest{number}"))
    return resources


def preview_all(*steps):
    """Each step is a resource, or one with its changes."""
    pairs = [step if isinstance(step, tuple) else (step, {}) for step in steps]
    with provider(pairs[0][0].settings) as run:
        return [resource.step(run, resource.program | changes, preview=True) for resource, changes in pairs][-1]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"image": "/missing.qcow2"}, "image: the host cannot read /missing.qcow2"),
        ({"image": "salt://missing.qcow2"}, "image: Salt's file server has no"),
        ({"image": "http://127.0.0.1:1/disk.qcow2"}, "image: the host cannot fetch"),
        ({"imageChecksum": "0" * 64}, "imageChecksum: .* has the checksum"),
        ({"rootDiskSize": "1MiB"}, "rootDiskSize: 1MiB is less than the image's"),
        ({"disks": [{"name": "data", "path": "/missing"}]}, "disks: the host has no /missing"),
        ({"cpuModel": "Skylak"}, 'cpuModel: the host knows no "Skylak". The nearest: .*Skylake'),
        ({"cpuModel": "host-passthrough"}, "cpuModel: the host cannot run host-passthrough"),
        ({"memory": "800GiB", "powerState": "RUNNING"}, "memory: 800GiB is more than the host's"),
        ({"vcpus": 300}, "vcpus: .* at most 255"),
        ({"name": "я" * 27}, "name: this host takes at most"),
        ({"metadata": {f"key{n}": "x" * 65536 for n in range(70)}}, "metadata: libvirt takes less than 4 MiB"),
        ({"metadata": {f"key{n}": '"' * 65536 for n in range(12)}}, "metadata: libvirt takes less than 4 MiB"),
        ({"nics": [STATIC | {"ipv4Gateway": "192.0.2.10"}]}, "ipv4Gateway is the guest's own address"),
        ({"userData": "#cloud-config\nusers:\n\t- ann"}, "userData: line 3: YAML takes no tab"),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
def test_a_mistake_fails_the_preview_of_a_new_machine(declare, local, inputs, message):
    with pytest.raises(Failed, match=message):
        declare(**inputs).preview()
    assert (local.guests(), local.files()) == ({}, set())


def test_what_is_just_within_those_limits_is_made(declare, blank_image):
    metadata = {f"key{number}": "x" * 65536 for number in range(62)}
    vm = declare(name="я" * 18, metadata=metadata, image=blank_image(), powerState="RUNNING")
    assert vm.preview().lines == []
    assert vm.up().outputs["metadata"] == metadata


def test_a_mistake_fails_the_preview_of_an_update(made, local, snapshot_of, files):
    vm, machine = made(name="web", disks=[{"name": "data", "size": "8MiB"}], maxImpact="WIPE")
    other, others = made(name="taken", disks=[{"name": "data", "size": "8MiB"}])
    local.add_network("down", 1, start=False)
    before = machine.domain.XMLDesc(), local.files()

    def refused(message, **changes):
        with pytest.raises(Failed, match=message):
            vm.preview(**changes)

    def with_disk(path):
        return [*vm.program["disks"], {"name": "more", "path": str(path)}]

    refused("image: the host cannot read", image="/missing.qcow2")
    refused("cpuModel: the host knows no", cpuModel="Skylak")
    refused('name: the host already has a guest named "taken"', name="taken")
    refused("name: this host takes at most", name="я" * 27)
    refused('restoreSnapshot: the guest has no snapshot "sfae"', restoreSnapshot="sfae")
    refused('disks: the guest "taken" uses', disks=with_disk(others.disks()["data"]))
    refused("is a CD image", disks=with_disk(files / "cd.iso"))
    refused("is no qcow2 or raw disk", disks=with_disk(files / "disk.vmdk"))
    refused('the network "down" is not active', nics=[{"network": "down"}], powerState="RUNNING")
    refused("memory: 800GiB is more", memory="800GiB", powerState="RUNNING")
    snapshot_of(vm)
    refused('a rename would break the snapshot "safe"', name="www")
    refused('would break the snapshot "safe"', disks=[])
    assert (machine.domain.XMLDesc(), local.files()) == before

    # The state is old.
    others.domain.create()
    with pytest.raises(Failed, match=r"needs REBOOT.*pulumi refresh"):
        other.preview(vcpus=2)
    others.domain.destroy()
    others.domain.undefine()
    with pytest.raises(Failed, match="no longer has this guest"):
        other.preview(vcpus=2)


def test_a_mistake_fails_the_preview_of_a_container(container, running, lxc, files):
    box, _ = running(name="box", maxImpact="WIPE")
    for inputs, message in [
        ({"mounts": [{"source": "/missing", "target": "/srv"}]}, "mounts: the host has no /missing"),
        ({"template": None, "image": "/missing.tar"}, "image: the host cannot read"),
        ({"template": None, "image": str(files / "disk.qcow2.gz")}, "is no tar archive"),
        ({"template": None, "cloneFrom": "bax"}, 'cloneFrom: the host has no "bax"'),
        ({"template": None, "cloneFrom": "box"}, "runs, and its copy could be torn"),
        ({"cpuset": "4000"}, "cpuset: the host has the CPUs"),
        ({"lxcConfig": ["lxc.no.such = 1"]}, "lxcConfig: LXC refuses it"),
        ({"profile": "missing"}, "profile: the host has no"),
        ({"networkProfile": "missing"}, "networkProfile: the host has no"),
    ]:
        with pytest.raises(Failed, match=message):
            container(**inputs).preview()
        with pytest.raises(Failed, match=message):
            box.preview(**inputs)
    with pytest.raises(Failed, match=r'already has a guest named "box", which belongs to .* pulumi import'):
        container(name="box").preview()
    assert lxc.files() == {"box"}


def test_a_mistake_fails_the_preview_of_a_snapshot_or_a_flavor(made, snapshot_of, settings):
    vm, _ = made(name="web")
    snapshot_of(vm)
    Managed("Flavor", size := {"name": "small", "vcpus": 1, "memory": "1GiB"}, settings).up()
    for kind, inputs, message in [
        ("Snapshot", {"host": "local", "guest": "wbe"}, 'none named "wbe"'),
        ("Snapshot", {"host": "local", "guest": "web", "includeMemory": True}, "includeMemory: libvirt includes"),
    ]:
        with pytest.raises(Failed, match=message):
            Managed(kind, inputs, settings).preview()
    # Under `--replace` with `deleteBeforeReplace`, these would succeed.
    for kind, inputs in [("Snapshot", {"host": "local", "guest": "web", "name": "safe"}), ("Flavor", size)]:
        assert "Unless this run deletes that first, `up` fails" in Managed(kind, inputs, settings).preview().text


def test_a_guest_that_the_engine_replaces_may_keep_its_name(made, settings):
    vm, _ = made(name="web")
    imported = Managed("VirtualMachine", vm.program, settings).adopt("local/web")
    for resource in (imported, vm):
        with provider(settings) as run:
            # `replaceOnChanges` follows a Diff, and `--replace` none.
            if resource is imported:
                resource.diff(run, resource.check(run, resource.program, resource.inputs))
            resource.id, resource.inputs = None, {}
            assert "Unless this run deletes that first" in resource.step(run, resource.program, True).text


def test_an_unknown_takes_what_rests_on_it_out_of_the_validation(made, declare, settings):
    vm, _ = made(maxImpact="WIPE")
    assert vm.preview(image=UNKNOWN, imageChecksum="0" * 64).impact == "WIPE"
    settings["hostSettings"]["libvirt"] = {"pool": "missing"}
    assert declare(storagePool=UNKNOWN).preview().lines == []


@pytest.mark.parametrize("name", ["disk.raw", "disk.raw?whole", "disk.qcow2", "disk.qcow2.gz", "disk.ova"])
def test_an_images_size_is_known_without_downloading_it(declare, made, server, local, name):
    vm = declare(image=f"{server.url}/{name}")
    with pytest.raises(Failed, match="23MiB is less than the image's 24MiB"):
        vm.preview(rootDiskSize="23MiB")
    assert server.sent < (16 * MIB if name.endswith("?whole") else 2 * MIB + 1)
    assert (vm.preview(rootDiskSize="24MiB").lines, local.files()) == ([], set())


def test_a_replacement_downloads_its_image_only_before_its_deletion(made, server, local):
    vm, _ = made(name="web", maxImpact="REPLACE", imageUpdatePolicy="REPLACE")
    change = {"image": f"{server.url}/disk.qcow2", "imageChecksum": "0" * 64}
    assert vm.preview(**change).delete_first
    assert server.sent <= 2 * MIB

    # The engine deletes what depends on it first.
    snapshot = Managed("Snapshot", {"host": "local", "guest": vm.id}, vm.settings)
    snapshot.up()
    with provider(vm.settings) as run:
        vm.diff(run, vm.check(run, vm.program | change, vm.inputs))
        vm.check(run, vm.program | change, {})
        for resource in (snapshot, vm):
            with pytest.raises(Failed, match=r"not deleted.*has the checksum"):
                resource.delete(run)
    assert local.machine(vm.id).domain.snapshotNum() == 1


@pytest.mark.parametrize(
    ("name", "message"), [("cd.iso", "a CD image"), ("cd.iso.xz", "a CD image"), ("page.html", "a web page")]
)
def test_what_is_no_disk_is_refused(declare, server, files, settings, local, name, message):
    settings["hostSettings"]["file_roots"] = {"base": [str(files)]}
    for image in (f"{server.url}/{name}", f"salt://{name}", str(files / name)):
        with pytest.raises(Failed, match=message):
            declare(image=image).preview()
    with pytest.raises(Failed, match=message):
        declare(image=str(files / name)).up()
    assert local.files() == set()


def test_a_copy_on_the_host_will_do_and_a_lost_origin_stops_nothing(made, declare, blank_image, settings):
    image = blank_image()
    checksum = hashlib.sha256(Path(image).read_bytes()).hexdigest()
    (flavor := Managed("Flavor", {"name": "small", "vcpus": 2, "memory": "64MiB"}, settings)).up()
    vm, _ = made(image=image, flavor="small", vcpus=None, memory=None, userDataUpdatePolicy="REBUILD")
    os.unlink(image)
    flavor.destroy()
    told = vm.preview()
    assert (told.changes, told.text) == (
        False,
        "its flavor no longer exists. It keeps its sizes, but could not be made again",
    )
    for resource, changes in ((vm, {"userData": "#!/bin/sh"}), (declare(image=image, imageChecksum=checksum), {})):
        assert resource.preview(**changes).changes
        resource.up(**changes)
    assert vm.outputs["vcpus"] == 2
    with pytest.raises(Failed, match='there is no flavor "small"'):
        declare(flavor="small").preview()


def test_a_full_pool_fails_and_too_little_room_warns(declare, made, local, files, blank_image, tmp_path):
    (tmp_path / "small").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8M", "small", tmp_path / "small"], check=True)
    pool = local.connection.storagePoolCreateXML(
        f'<pool type="dir"><name>small</name><target><path>{tmp_path}/small</path></target></pool>'
    )
    try:
        with pytest.raises(Failed, match='the pool "small" has 8MiB free, and a copy of the image takes 25MiB'):
            declare(image=str(files / "disk.qcow2"), storagePool="small").preview()
        told = declare(disks=[{"name": "data", "size": "1GiB", "storagePool": "small"}]).preview()
        assert told.text.startswith('disks: 1GiB is more than the 8MiB of the pool "small"')
    finally:
        pool.destroy()
        subprocess.run(["umount", tmp_path / "small"], check=True)
    most = f"{local.connection.getInfo()[1] * 2 // 3}MiB"
    first, second = in_one_stack(*(declare(memory=most, powerState="RUNNING") for _ in range(2)))
    assert preview_all(first).lines == []
    assert 'memory: the machines that run on "local" would have' in preview_all(first, second).text


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"name": "web"}, 'name: the resource "guest0" has the name web too'),
        ({"nics": [STATIC]}, 'nics: the resource "guest0" has the address 192.0.2.10 too'),
        ({"nics": [{"network": "default", "mac": MAC}]}, f"has the MAC {MAC} too"),
        ({"disks": [{"name": "data", "path": "DISK"}]}, 'disks: the resource "guest0" has the disk'),
    ],
)
def test_two_guests_of_a_program_cannot_have_one_thing(declare, blank_image, inputs, message):
    inputs = {"disks": [{"name": "data", "path": blank_image("data")}]} if "disks" in inputs else inputs
    usual = {"image": blank_image(), "powerState": "RUNNING"}
    first, second = in_one_stack(declare(**usual, **inputs), declare(**usual))
    with pytest.raises(Failed, match=message):
        preview_all(first, (second, inputs))
    first.up()
    second.up()
    # Whichever the engine meets first.
    with pytest.raises(Failed, match=message):
        preview_all(first, (second, inputs))
    with pytest.raises(Failed, match=r"too|already has|uses"):
        preview_all((second, inputs), first)


def test_a_guest_cannot_have_what_one_of_its_host_has(made, declare, container, blank_image):
    theirs, _ = made(image=blank_image(), powerState="RUNNING", nics=[STATIC | {"mac": MAC}])
    for nic in (STATIC, {"network": "default", "mac": MAC}):
        with pytest.raises(Failed, match=r'nics: "web" of the stack test/\w+ has the'):
            declare(nics=[nic], powerState="RUNNING").preview()
        assert "must never run at once" in declare(nics=[nic]).preview().text
    with pytest.raises(Failed, match="has the MAC"):
        container(nics=[{"bridge": "lxcbr0", "mac": MAC}]).preview()
    assert container(nics=[{"bridge": "lxcbr0", "ipv4": STATIC["ipv4"]}]).preview().lines == []
    assert not theirs.preview().lines


def test_what_an_earlier_step_gives_up_or_makes_is_free_to_use(declare, container, blank_image):
    disks = [{"name": "data", "path": blank_image("data")}]
    old, new = in_one_stack(declare(name="web", disks=disks, nics=[STATIC]), declare())
    old.up()
    steps = (old, {"name": "old", "disks": [], "nics": []}), (new, {"name": "web", "disks": disks, "nics": [STATIC]})
    preview_all(*steps)
    for resource, changes in steps:
        resource.up(**changes)

    source, clone = in_one_stack(container(name="golden"), container(template=None, cloneFrom="golden"))
    with pytest.raises(Failed, match="cloneFrom: that container will run"):
        preview_all(source, clone)
    preview_all((source, {"powerState": "STOPPED"}), clone)
    source.settings["hostSettings"]["lxc.container_profile"] = {"copy": {"clone_from": "golden"}}
    by_profile = container(template=None, profile="copy")
    preview_all((source, {"powerState": "STOPPED"}), by_profile)
    with pytest.raises(Failed, match='cloneFrom: the host has no "golden"'):
        by_profile.preview()


def test_declared_addresses_are_known_and_stay(declare, blank_image):
    vm = declare(image=blank_image(), nics=[STATIC], shutdownTimeout="0s", forceStop=True)
    outputs = vm.preview().outputs
    assert (outputs["ipAddresses"], outputs["nics"]) == (["192.0.2.10", UNKNOWN], [STATIC | {"mac": UNKNOWN}])
    assert vm.up().outputs["ipAddresses"] == ["192.0.2.10"]
    assert vm.settled()
    for changes, addresses in [
        ({"powerState": "RUNNING"}, ["192.0.2.10"]),
        ({"nics": [STATIC | {"ipv4": "192.0.2.11/24"}]}, ["192.0.2.11"]),
        ({"powerState": "STOPPED"}, ["192.0.2.11"]),
    ]:
        assert vm.preview(**changes).outputs["ipAddresses"] == vm.up(**changes).outputs["ipAddresses"] == addresses
    assert vm.preview(firmware="UEFI", maxImpact="REPLACE").outputs["ipAddresses"] == ["192.0.2.11"]
    assert "192.0.3.1 is outside the subnet" in vm.preview(nics=[STATIC | {"ipv4Gateway": "192.0.3.1"}]).text
    mixed = [*vm.program["nics"], {"name": "leased", "network": "default"}]
    assert vm.preview(nics=mixed).outputs["ipAddresses"] == ["192.0.2.11", UNKNOWN]


def test_lines_hold_what_a_reviewer_needs(made):
    disks = [{"name": "data", "size": "8MiB"}, {"name": "scratch", "size": "8MiB", "deletionPolicy": "DELETE"}]
    vm, machine = made(disks=disks, userData=secret("#!/bin/sh"), maxImpact="REPLACE")
    assert vm.preview(vcpus=2, forceStop=True, waitForIp=True).text == "LIVE: vcpus 1 → 2"
    assert vm.preview(forceStop=True).text == "LIVE: forceStop: only the state changes"
    assert vm.preview(userData=secret(UNKNOWN)).text.startswith("REPLACE: userData is not known yet, at worst")
    assert vm.preview(firmware="UEFI").text.split(". ")[1:] == [
        f'Its disk "data" is kept at {machine.disks()["data"]}, and the new guest gets a blank one',
        'Its disk "scratch" is deleted with the old guest, and the new guest gets a blank one',
    ]
    told = vm.preview(disks=None)
    assert (told.changes, told.text) == (
        False,
        "disks is no longer given, so the guest keeps what it has; disks=[] removes all",
    )


def test_a_refresh_tells_what_the_program_leaves_out(made, local, blank_image):
    vm, machine = made(image=blank_image(), powerState=None)
    machine.domain.destroy()
    machine.domain.setAutostart(False)
    local.virsh("attach-interface", vm.id, "network", "default", "--config")
    vm.refresh()
    assert vm.drift == "DRIFT: autostart true → false; nics changed; powerState RUNNING → STOPPED"
    assert vm.settled()


@pytest.mark.full
def test_a_lease_of_an_earlier_boot_is_no_address(booted, blank_image):
    vm, machine = booted(waitForIp=True, imageUpdatePolicy="REBUILD", shutdownTimeout="0s", forceStop=True)
    vm.up(maxVcpus=4)
    assert f"inet {vm.outputs['ipAddresses'][0]}/" in wait_until(lambda: machine.run("ip address | grep -A9 eth0"))
    vm.timeout = 4
    # The second `up` finds it running.
    for _ in range(2):
        with pytest.raises(Failed, match=r"waitForIp|waiting for an IP address"):
            vm.up(image=blank_image(size="64M"))
        assert machine.domain.interfaceAddresses(0)


def test_user_data_in_gzip_and_base64_is_on_the_cd_as_gzip(made):
    packed = gzip.compress(b"#cloud-config\nhostname: packed\n")
    vm, machine = made(userData=base64.encodebytes(packed).decode())
    command = ["isoinfo", "-J", "-i", machine.seed_path(), "-x", "/user-data"]
    assert (subprocess.run(command, capture_output=True).stdout, vm.settled()) == (packed, True)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"libvirt": {"url": "qemu:///system"}}, 'pulumi:libvirt has no setting "url".* nearest: "uri"'),
        ({"libvrit": {}}, 'pulumi has no setting "libvrit".* nearest: "libvirt"'),
        ({"statedir": "/tmp"}, 'nearest: "state_dir"'),
    ],
)
def test_a_mistyped_host_setting_is_named(declare, settings, given, message):
    settings["hostSettings"] |= given
    with pytest.raises(Failed, match=message):
        declare().preview()


def test_a_tilde_is_the_home_folder_unless_records_lie_in_a_folder_of_that_name(made, settings, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    settings["hostSettings"]["state_dir"] = "~/state"
    vm, _ = made()
    assert (len(list(tmp_path.glob("home/state/guests/*/*.json"))), (tmp_path / "~").exists()) == (1, False)
    (tmp_path / "home").rename(tmp_path / "~")
    assert vm.settled()
    assert facts_of(vm.outputs)["recorded"]
