import os
import subprocess

import pytest

from support.disks import has_marker, write_marker
from support.engine import Failed


def without_images(local):
    for path in (path for path in local.files() if path.endswith(".img")):
        os.unlink(path)


@pytest.mark.parametrize("disk_format", ["qcow2", "raw"])
def test_a_full_root_needs_no_image(made, local, blank_image, disk_format):
    image = blank_image(disk_format=disk_format)
    subprocess.run(["qemu-io", "-f", disk_format, "-c", "write -qP 7 1M 4k", image], check=True)
    vm, machine = made(image=image, rootDiskMode="full", rootDiskSize="32MiB")
    without_images(local)
    assert (has_marker(machine.disks()["root"], 7), machine.disk_size("root"), vm.settled()) == (True, 32, True)
    vm.up(image=blank_image("other"), imageUpdatePolicy="REBUILD", rootDiskSize="64MiB")
    without_images(local)
    assert (has_marker(machine.disks()["root"], 0), machine.disk_size("root")) == (True, 64)
    assert not vm.preview(rootDiskMode="LINKED").changes
    vm.destroy()
    assert local.files() == set()


@pytest.mark.parametrize("power", ["RUNNING", "STOPPED"])
def test_a_linked_root_becomes_full_as_it_is(made, local, blank_image, snapshot_of, power):
    write_marker(image := blank_image(), 7)
    vm, machine = made(image=image, shutdownTimeout="0s", forceStop=True)
    write_marker(root := machine.disks()["root"], 8, place=2)
    vm.up(powerState=power)
    run, snapshot = machine.domain.ID(), snapshot_of(vm)
    with pytest.raises(Failed, match=r"rootDiskMode: .* would break the snapshot"):
        vm.up(rootDiskMode="FULL")
    snapshot.destroy()
    assert vm.up().text == "LIVE: rootDiskMode LINKED → FULL: the image is copied into its root disk"
    without_images(local)
    assert machine.domain.ID() == run
    vm.up(powerState="STOPPED")
    assert (has_marker(root, 7), has_marker(root, 8, place=2)) == (True, True)
    assert (vm.settled(), machine.domain.create()) == (True, 0)


@pytest.mark.full
def test_a_file_system_with_reflinks_stores_the_image_once(made, lab, local, tmp_path):
    (folder := tmp_path / "pool").mkdir()
    script = f"truncate --size 400M fs && mkfs.xfs -q fs && mount -o loop fs {folder}"
    subprocess.run(script, shell=True, cwd=tmp_path, check=True)
    local.virsh("pool-create-as", "xfs", "dir", "--target", folder)
    try:
        vms = [made(storagePool="xfs", rootDiskMode="FULL")[0]]
        free = os.statvfs(folder).f_bavail
        vms += [made(storagePool="xfs", rootDiskMode="FULL")[0] for _ in range(2)]
        assert (free - os.statvfs(folder).f_bavail) * os.statvfs(folder).f_frsize < os.path.getsize(lab.image) / 2
        vms[-1].up(powerState="RUNNING")
        assert local.machine(vms[-1].id).run("echo booted") == "booted"
    finally:
        local.clear()
        local.virsh("pool-destroy", "xfs")
        subprocess.run(["umount", folder], check=False)
