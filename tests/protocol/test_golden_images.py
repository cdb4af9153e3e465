"""Images that are taken from guests, on one machine."""

import os
import signal
import subprocess
import sys
import tarfile
from functools import partial
from pathlib import Path

import pytest

from pulumi_salt_host.drivers.libvirt import images_of_guests
from support.disks import has_marker, write_marker
from support.engine import Failed, Managed
from support.hypervisor import wait_until
from support.images import copies, sum_of

FREEZE = """
import sys
from pulumi_salt_host.drivers.libvirt import images_freezing
from pulumi_salt_host.drivers.libvirt.bindings import libvirt
from pulumi_salt_host.drivers.libvirt.deadlines import Deadlines
from pulumi_salt_host.drivers.libvirt.domain import Domain
uri, guest, seconds = sys.argv[1:]
images_freezing.FROZEN_SECONDS = float(seconds)
with images_freezing.frozen(Domain(libvirt.open(uri).lookupByUUIDString(guest), Deadlines(uri)), uri):
    print("frozen", flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def image_of(settings):
    return lambda guest, **inputs: Managed("Image", {"fromGuest": guest.id} | inputs, settings)


def with_a_file_system(machine):
    """The lab's guest runs from memory, so its root disk is free for one."""
    assert machine.run("mke2fs /dev/vda >/dev/null; mkdir /data; mount -t ext4 /dev/vda /data && echo ok") == "ok"


def test_a_stopped_machine_is_copied_and_its_image_outlives_it(made, image_of, local, blank_image):
    vm, machine = made(image=blank_image())
    write_marker(machine.disks()["root"], 7)
    image = image_of(vm, name="golden")
    image.preview()
    image.up()
    write_marker(machine.disks()["root"], 8)
    vm.destroy()
    (copy,) = local.files()
    assert (image.outputs["checksum"], image.outputs["size"], image.settled()) == (sum_of(copy), "8MiB", True)
    clone, inside = made(image=image.id)
    assert (has_marker(inside.disks()["root"], 7), clone.settled()) == (True, True)
    assert b"instance-id: clone-" in Path(inside.seed_path()).read_bytes()
    heir = Managed("Image", {}, image.settings).adopt(image.id)
    assert (heir.program["fromGuest"], heir.settled()) == (image.program["fromGuest"], True)


def test_the_only_copy_is_not_lost(made, image_of, local, blank_image, tmp_path):
    (vm, machine), (other, _) = made(image=blank_image()), made(image=blank_image("other", "16M"))
    write_marker(machine.disks()["root"], 7)
    before, image = local.files(), image_of(vm, name="golden")
    image.up()
    first, (copy,) = image.id, local.files() - before
    for change in ({"fromGuest": other.id}, {"fromGuest": None, "source": blank_image()}):
        with pytest.raises(Failed, match=r"the old one cannot be taken again\. .* set maxImpact to REPLACE"):
            image.preview(**change)

    # As when its pool is not mounted.
    os.rename(copy, away := Path(copy).with_name("away"))
    assert (image.refresh(), image.id, image.outputs["hosts"]) == (True, first, [])
    for step in (image.up, partial(vm.preview, image=first, imageUpdatePolicy="REBUILD")):
        with pytest.raises(Failed, match="No other host has a whole copy"):
            step()
    os.rename(away, copy)
    image.up()
    assert (image.id, local.files() - before, image.settled()) == (first, {copy}, True)

    told = image.up(fromGuest=other.id, maxImpact="REPLACE")
    assert (told.replaces, told.delete_first, image.outputs["size"]) == (True, False, "16MiB")
    assert (len(local.files() - before), copy in local.files()) == (1, False)


def test_another_name_for_its_host_does_not_take_its_copy(made, image_of, settings, local, blank_image):
    settings["hostSettings"]["endpoints"] = {"again": {"driver": "libvirt", "uri": local.uri}}
    (image := image_of(made(image=blank_image())[0], host="again@local")).up()
    files = local.files()
    image.up(host="local")
    assert (local.files(), image.outputs["hosts"], image.settled()) == (files, ["local"], True)


def test_a_pool_without_room_for_it_is_refused(made, image_of, local, blank_image, tmp_path):
    vm, _ = made(image=blank_image())
    (folder := tmp_path / "small").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256k", "small", folder], check=True)
    xml = f'<pool type="dir"><name>small</name><target><path>{folder}</path></target></pool>'
    pool = local.connection.storagePoolCreateXML(xml)
    try:
        with pytest.raises(Failed, match=r'storagePool: the pool "small" has .* free, and a copy of the image takes'):
            image_of(vm, storagePool="small").preview()
    finally:
        pool.destroy()
        subprocess.run(["umount", folder], check=True)


def test_a_machine_that_cannot_be_frozen_is_refused(made, image_of, local, blank_image, monkeypatch):
    monkeypatch.setattr(images_of_guests, "AGENT_SECONDS", 0.2)
    vm, _ = made(image=blank_image(), powerState="RUNNING")
    before = local.files()
    for step in (image_of(vm).preview, image_of(vm).up):
        with pytest.raises(Failed, match=r"without a guest agent.* Set its powerState to STOPPED, or install"):
            step()
    vm.up(powerState="PAUSED")
    with pytest.raises(Failed, match="fromGuest: it is paused"):
        image_of(vm).preview()
    assert local.files() == before


def test_a_running_machine_is_frozen_for_the_copy(booted, image_of, local, tmp_path):
    vm, machine = booted()
    with_a_file_system(machine)
    before, boot_id, disks = local.files(), machine.boot_id(), machine.disks()
    machine.run("echo only in its cache >/data/note")
    (image := image_of(vm)).preview()
    machine.domain.fsFreeze()
    with pytest.raises(Failed, match="its agent did not freeze it"):
        image.up()
    assert machine.domain.fsThaw() == 1
    image.up()
    assert (machine.run("echo later >/data/note; cat /data/note"), machine.boot_id()) == ("later", boot_id)
    assert (machine.disks(), vm.settled(), image.settled()) == (disks, True, True)

    (copy,), raw = copies(local.files() - before), tmp_path / "raw"
    subprocess.run(["qemu-img", "convert", "-fqcow2", copy, raw], check=True)
    note = subprocess.run(["debugfs", "-R", "cat /note", raw], capture_output=True, text=True).stdout
    assert (note, subprocess.run(["e2fsck", "-fn", raw], capture_output=True).returncode) == ("only in its cache\n", 0)
    assert os.path.getsize(copy) < os.path.getsize(raw) / 2


@pytest.mark.full
@pytest.mark.parametrize(("fault", "seconds"), [(signal.SIGKILL, 600), (signal.SIGSTOP, 2)], ids=["dies", "stalls"])
def test_a_machine_is_thawed_whatever_becomes_of_the_job(booted, local, fault, seconds):
    vm, machine = booted()
    with_a_file_system(machine)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", FREEZE, local.uri, vm.id, str(seconds)], text=True, **pipes) as job:
        assert (job.stdout.readline(), machine.ask_agent("guest-fsfreeze-status")) == ("frozen\n", "frozen")
        job.send_signal(fault)
        wait_until(lambda: machine.ask_agent("guest-fsfreeze-status") == "thawed", 30)
        job.send_signal(signal.SIGCONT)
        assert ("thawed before its copy had begun" in job.communicate()[1]) == (fault == signal.SIGSTOP)


def test_a_container_is_copied_without_its_identity(running, image_of, lxc, tmp_path):
    box, inside = running(name="first")
    own = "salt/pki/minion/minion.pem salt/minion_id salt/minion.d/pulumi-salt.conf ssh/ssh_host_rsa_key machine-id"
    inside.run(
        f"cd /etc; mkdir -p salt/pki/minion salt/minion.d ssh systemd/system; echo made here >/marker; "
        f"for file in {own}; do echo its-own >$file; done; printf 'id: its-own\\nmaster: m\\n' >salt/minion"
    )
    with pytest.raises(Failed, match=r"fromGuest: that container runs.* Set its powerState to STOPPED"):
        image_of(box).preview()
    box.up(powerState="STOPPED")
    (image := image_of(box)).up()
    assert (inside.folder / "rootfs/etc/machine-id").read_text() == "its-own\n"
    box.destroy()

    with tarfile.open(*(tmp_path / "state/archives").iterdir()) as archive:
        assert not [file.name for file in archive if file.isreg() and b"its-own" in archive.extractfile(file).read()]
    clone, inside = running(name="second", template=None, image=image.id)
    assert inside.run("cat /marker /etc/hostname /etc/salt/minion /etc/machine-id") == "made here\nsecond\nmaster: m"
    assert (clone.settled(), image.settled(), lxc.files()) == (True, True, {"second"})
