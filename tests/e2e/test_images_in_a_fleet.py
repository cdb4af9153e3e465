"""Images that hosts get from their sources and from each other."""

import base64
import os
import shutil
import subprocess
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
    (root / "data").write_bytes(data := os.urandom(600 * 1024))
    image = kept(fromGuest=box.id)
    (path := on_host(lab, "kvm2", "/var/lib/lxc")).mkdir()
    try:
        (clone := Managed("Container", {"host": "kvm2", "image": image.id} | stopped, api_settings())).up()
        assert (path / clone.outputs["name"] / "rootfs/data").read_bytes() == data
        clone.destroy()
    finally:
        shutil.rmtree(path)
    (archive,) = on_host(lab, "lxc1", "/var/lib/pulumi-salt/archives").iterdir()
    assert files_with(base64.b64encode(archive.read_bytes()[:3000]).decode()[-60:], lab.master["folder"]) == []


@pytest.mark.full
def test_a_clone_of_debian_is_another_machine(managed, kept, hypervisors, kvm2, tmp_path):
    def inside(vm, script):
        options = ["-oBatchMode=yes", "-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null", "-F/dev/null"]
        ssh = ["ssh", *options, "-oConnectTimeout=20", "-i", tmp_path / "key", f"debian@{vm.outputs['ipAddresses'][0]}"]
        return subprocess.run([*ssh, script], capture_output=True, text=True).stdout.strip()

    def identity(vm):
        wait_until(lambda: inside(vm, "cat /var/lib/cloud/instance/boot-finished"), 900)
        keys = "/etc/machine-id /etc/ssh/ssh_host_ed25519_key.pub /sys/class/net/e*/address"
        return inside(vm, f"hostname; cat {keys}").splitlines()

    system = {"memory": "768MiB", "cpuModel": "qemu64", "sshKeys": [ssh_key(tmp_path / "key")], "waitForIp": True}
    first = managed(name="first", image=str(checkout.DEBIAN_CLOUD_IMAGE), powerState="RUNNING", **system)
    first.timeout = 1800
    first.up()
    its_own = identity(first)
    # Its system has no Salt, so it gets its key and never joins.
    first.up(powerState="STOPPED", minion={})
    hypervisors["kvm1"].machine(first.id).domain.create()
    key = wait_until(lambda: inside(first, "sudo cat /etc/salt/pki/minion/minion.pem"), 900)
    assert (identity(first), inside(first, "echo made here | sudo tee /marker")) == (its_own, "made here")
    first.up()
    image = kept(fromGuest=first.id)
    first.destroy()

    clone = managed(name="clone", host="kvm2", image=image.id, powerState="RUNNING", **system)
    clone.timeout = 1800
    clone.up()
    content = Path(*copies(kvm2.files())).read_bytes()
    texts = (key.splitlines()[12].encode(), base64.b64encode(key.encode())[1000:1064])
    assert [text in content for text in texts] == [False, False]
    wait_until(lambda: inside(clone, "hostname") == "clone", 900)
    other = identity(clone)
    assert (len(other), set(other) & set(its_own), inside(clone, "cat /marker")) == (4, set(), "made here")
    assert inside(clone, "sudo find /etc/salt -type f; sudo grep -rl 'id: first' /var/lib/cloud; echo none") == "none"
    assert inside(clone, "sudo journalctl --boot --unit=cloud-final | grep -c Finished") == "1"
    clone.destroy()
    assert accepted_keys() == {}
