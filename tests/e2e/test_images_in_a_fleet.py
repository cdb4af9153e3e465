"""Images that hosts get from their sources and from each other."""

import base64
import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from lab import checkout
from support.disks import blank, has_marker, write_marker
from support.engine import Failed, Managed
from support.hypervisor import wait_until
from support.images import copies, sum_of
from support.master import accepted_keys, api_settings, files_with, frozen, grain, minion_process, on_host
from support.servers import ssh_key, web_server
from support.stack import ref


@pytest.fixture
def source(tmp_path):
    write_marker(path := blank(tmp_path / "published"), 7)
    return path


@pytest.fixture
def kept(hypervisors):
    made = []

    def make(**inputs):
        made.append(image := Managed("Image", inputs, api_settings()))
        image.up()
        return image

    yield make
    for image in (image for image in made if image.id):
        image.destroy()


@pytest.fixture
def started(managed, hypervisors):
    def make(**inputs):
        (vm := managed(nics=[], **inputs)).up()
        return vm, hypervisors[vm.outputs["host"]].machine(vm.id).disks()["root"]

    return make


def impatient(resource):
    (copy := resource.fork()).settings = api_settings(responseTimeout="3s")
    return copy


@pytest.mark.full
def test_a_golden_image_reaches_another_host(kept, started, managed, kvm1, kvm2, source):
    vm, root = started(image=source)
    write_marker(root, 8, place=2)
    image = kept(fromGuest=vm.id)
    vm.destroy()
    managed(host="kvm2", image=image.id).preview()
    assert (image.outputs["hosts"], kvm2.files()) == (["kvm1"], set())
    clone, root = started(host="kvm2", image=image.id)
    assert (has_marker(root, 7), has_marker(root, 8, place=2)) == (True, True)
    assert [sum_of(copy) for copy in copies(kvm2.files())] == [image.outputs["checksum"]]

    # The copy that a disk keeps mends the one that is lost.
    os.unlink(*kvm1.files())
    assert image.refresh()
    image.up()
    clone.destroy()
    assert ([sum_of(copy) for copy in kvm1.files()], kvm2.files()) == ([image.outputs["checksum"]], set())


@pytest.mark.full
def test_a_program_with_an_image_and_its_guests(api_stack, declare, hypervisors, kvm1, kvm2, source, tmp_path):
    with web_server(tmp_path) as server:
        api_stack.declare("Image", "base", source=f"{server.url}/published")
        for host in ("kvm1", "kvm2"):
            declare(f"on-{host}", host, image=ref("base.id"))
        api_stack.declare("Image", "golden", from_guest=ref("on-kvm1.id"), host="kvm2")
        declare("clone", "kvm1", image=ref("golden.id"))
        assert api_stack.preview().lines == []
        api_stack.up()
    state = api_stack.state()
    assert [state[name]["outputs"]["hosts"] for name in ("base", "golden")] == [["kvm1"], ["kvm2"]]
    assert has_marker(kvm1.machine(state["clone"]["id"]).disks()["root"], 7)
    api_stack.refresh("--expect-no-changes")
    assert api_stack.preview().steps == {}

    # Its source is gone by now, and so is the last copy there with the guest that is replaced.
    api_stack.change("on-kvm2", options={"delete_before_replace": True})
    api_stack.up("--replace", state["on-kvm2"]["urn"])
    assert has_marker(kvm2.machine(api_stack.state()["on-kvm2"]["id"]).disks()["root"], 7)
    api_stack.destroy()
    assert (kvm1.files(), kvm2.files()) == (set(), set())


@pytest.mark.full
def test_it_follows_its_target(kept, kvm1, kvm2, source):
    with grain("kvm1", "role", "cache"):
        image, checksum = kept(target="G@role:cache", source=source), sum_of(source)
        os.unlink(source)
        with grain("kvm2", "role", "cache"):
            assert (image.preview().text, kvm2.files()) == ('LIVE: a copy is made on "kvm2"', set())
            image.up()
            assert (image.outputs["hosts"], image.settled()) == (["kvm1", "kvm2"], True)
            heir = Managed("Image", {}, image.settings).adopt(image.id)
            assert (heir.outputs["hosts"], heir.settled()) == (["kvm1", "kvm2"], True)
    image.up(target=None, host="kvm2")
    assert (kvm1.files(), [sum_of(copy) for copy in kvm2.files()], image.settled()) == (set(), [checksum], True)


@pytest.mark.full
def test_it_leaves_a_host_only_once_another_has_it_whole(kept, started, kvm1, kvm2, source):
    vm, _ = started(image=source)
    image = kept(fromGuest=vm.id)
    vm.destroy()
    (copy,) = map(Path, kvm1.files())
    content, status = copy.read_bytes(), copy.stat()
    # Rot, which leaves no trace but in the bytes.
    for written, outcome in ((content[:-1] + b"!", "does not have its checksum"), (content, None)):
        copy.write_bytes(written)
        os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))
        if outcome:
            with pytest.raises(Failed, match=outcome):
                image.up(host="kvm2")
            assert (kvm1.files(), kvm2.files()) == ({str(copy)}, set())
    image.up(host="kvm2")
    assert (kvm1.files(), [sum_of(copy) for copy in kvm2.files()]) == (set(), [image.outputs["checksum"]])


@pytest.mark.full
def test_a_silent_host_is_no_absence(lab, kept, managed, source):
    image = kept(host="kvm1", source=source)
    with frozen(minion_process(lab, "kvm1")):
        with pytest.raises(Failed, match="kvm1"):
            impatient(image).refresh()
        with pytest.raises(Failed, match='"kvm1" may have it'):
            impatient(managed(host="kvm2", image=image.id)).preview()
    with frozen(minion_process(lab, "lxc1")):
        managed(host="kvm2", image=image.id).preview()


@pytest.mark.full
def test_another_host_on_its_pool_never_deletes_its_copy(kept, started, shared_pool, source):
    vm, _ = started(image=source, storagePool="shared")
    image = kept(fromGuest=vm.id)
    vm.destroy()
    (copy,) = shared_pool.iterdir()
    clone, _ = started(image=image.id, storagePool="shared")
    clone.up(host="kvm2")
    clone.destroy()
    assert (list(shared_pool.iterdir()), image.settled()) == ([copy], True)
    image.destroy()
    assert list(shared_pool.iterdir()) == []


@pytest.mark.full
def test_a_root_file_system_is_carried_through_salt(lab, kept, lxcs, tmp_path):
    stopped = {"powerState": "STOPPED", "nics": []}
    (box := Managed("Container", {"host": "lxc1", "template": "busybox"} | stopped, api_settings())).up()
    root = lxcs["lxc1"].path / box.outputs["name"] / "rootfs"
    # It need not start, and Salt is slow.
    for program in (file for file in root.rglob("*") if file.lstat().st_size > 10**5):
        program.unlink()
    (root / "data").write_bytes(data := os.urandom(300 * 1024))
    archives = on_host(lab, "lxc1", "/var/lib/pulumi-salt/archives")
    of_other_tests = {*archives.glob("*")}
    image = kept(fromGuest=box.id)
    (path := on_host(lab, "kvm2", "/var/lib/lxc")).mkdir()
    try:
        (clone := Managed("Container", {"host": "kvm2", "image": image.id} | stopped, api_settings())).up()
        assert (path / clone.outputs["name"] / "rootfs/data").read_bytes() == data
        clone.destroy()
    finally:
        shutil.rmtree(path)
    (archive,) = {*archives.iterdir()} - of_other_tests
    assert files_with(base64.b64encode(archive.read_bytes()[:3000]).decode()[-60:], lab.master["folder"]) == []


@pytest.mark.soak
def test_a_clone_of_debian_is_another_machine(managed, kept, kvm1, tmp_path):
    def lease_of(vm):
        leases = kvm1.connection.networkLookupByName("default").DHCPLeases(vm.outputs["macAddresses"][0])
        return leases and leases[-1]["ipaddr"]

    def inside(vm, script):
        options = ["-oBatchMode=yes", "-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null", "-F/dev/null"]
        address = wait_until(lambda: lease_of(vm), 900)
        ssh = ["ssh", *options, "-oConnectTimeout=60", "-i", tmp_path / "key", f"root@{address}", script]
        return subprocess.run(ssh, capture_output=True, text=True).stdout.strip()

    def identity(vm):
        own = "/etc/machine-id /etc/ssh/ssh_host_ed25519_key.pub /sys/class/net/e*/address"
        script = f"until [ -e /var/lib/cloud/instance/boot-finished ]; do sleep 1; done; hostname; cat {own}"
        return wait_until(lambda: inside(vm, script) or time.sleep(5), 900).splitlines()

    system = {"memory": "768MiB", "cpuModel": "qemu64", "sshKeys": [ssh_key(tmp_path / "key")]}
    system["userData"] = "#cloud-config\ndisable_root: false\n"
    # Its system has no Salt, so it gets its key and never joins.
    first = managed(name="first", image=str(checkout.DEBIAN_CLOUD_IMAGE), minion={}, shutdownTimeout="5m", **system)
    first.up()
    kvm1.machine(first.id).domain.create()
    its_own, address = identity(first), lease_of(first)
    key = inside(first, "echo made here >/marker; cat /etc/salt/pki/minion/minion.pem")
    first.refresh()
    first.up()
    image = kept(fromGuest=first.id)
    content = (Path(copy).read_bytes() for copy in copies(kvm1.files()))
    texts = (key.splitlines()[12].encode(), base64.b64encode(key.encode())[1000:1064])
    assert not any(text in each for each in content for text in texts)

    clone = managed(name="clone", image=image.id, powerState="RUNNING", shutdownTimeout="0s", **system)
    clone.up()
    other = identity(clone)
    assert (other[0], len(other), set(other) & set(its_own), lease_of(first)) == ("clone", 4, set(), address)
    left = "find /etc/salt -type f; grep -rl 'hostname: first' /var/lib/cloud"
    assert inside(clone, f"{left}; cat /marker") == "made here"
    for vm in (clone, first):
        vm.destroy()
    assert accepted_keys() == {}
