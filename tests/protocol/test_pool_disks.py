"""Guests' disks in each type of pool."""

import os
import subprocess

import pytest

from pulumi_salt_host.drivers.libvirt.pools.rbd import RbdPool
from support.disks import blank, write_marker
from support.emulated_host import inside_only, outside_only
from support.engine import Failed
from support.file_systems import mounted
from support.pool_fixtures import LVM, NFS, RBD, ceph, pool_of, storage_of
from support.pools import disk_paths

__all__ = ["ceph", "pool_of", "storage_of"]
DATA = {"name": "data", "size": "8MiB"}
DISPOSABLE = DATA | {"deletionPolicy": "DELETE"}
ABRUPT = {"forceStop": True, "shutdownTimeout": "0s"}


@pytest.fixture
def image(tmp_path):
    """By the marker that it holds."""

    def make(marker=3):
        write_marker(path := blank(tmp_path / f"image{marker}.qcow2"), marker)
        return path

    return make


@pytest.mark.parametrize("kind", [RBD, LVM, NFS])
def test_disks_are_made_grown_rebuilt_kept_and_deleted(pool_of, made, local, image, kind):
    (_, storage), name = pool_of(kind), kind.lower()
    program = {"storagePool": name, "ephemeralDiskSize": "4MiB", "imageUpdatePolicy": "REBUILD", **ABRUPT}
    vm, machine = made(image=image(), disks=[DATA], **program)
    paths = disk_paths(machine)
    assert set(paths.values()) <= storage.paths()
    assert storage.holds(paths["root"], 3)
    assert (vm.outputs["storagePool"], vm.outputs["disks"][0]["storagePool"]) == (name, name)
    storage.write(paths["data"], 7)

    vm.up(disks=[DATA | {"size": "12MiB"}], powerState="RUNNING")
    assert vm.up(rootDiskSize="16MiB").impact == "LIVE"
    assert [machine.domain.blockInfo(target)[0] >> 20 for target in ("vda", "vdb", "vdc")] == [16, 4, 12]
    assert vm.settled()

    vm.up(image=image(4), powerState="STOPPED")
    rebuilt = disk_paths(machine)
    assert (storage.holds(rebuilt["root"], 4), storage.size(rebuilt["root"]), rebuilt["data"]) == (
        True,
        16,
        paths["data"],
    )
    assert not {paths["root"], paths["ephemeral"]} & storage.paths()

    vm.up(deletionPolicy="SNAPSHOT")
    told = vm.destroy().text
    exported = told.partition("root disk is kept at ")[2].split()[0]
    assert f'disk "data" is kept at {paths["data"]}' in told
    assert storage.paths() | local.files() == {paths["data"], exported}
    assert subprocess.run(["qemu-io", "-fqcow2", "-c", "read -q -P 4 1M 4k", exported]).returncode == 0
    assert storage.holds(paths["data"], 7)


@pytest.mark.parametrize("kind", [RBD, LVM])
def test_a_kept_disk_comes_back_raw_whatever_its_guest_wrote(pool_of, made, declare, image, tmp_path, kind):
    _, storage = pool_of(kind)
    first, machine = made(name="first", image=image(), disks=[DATA | {"storagePool": kind.lower()}])
    path = disk_paths(machine)["data"]
    # The guest keeps a qcow2 image straight on its disk.
    subprocess.run(["qemu-img", "convert", "-n", "-fraw", "-Oraw", image(5), storage.for_qemu(path)[-1]], check=True)
    second = declare(image=image(), disks=[{"name": "data", "path": path}])
    with pytest.raises(Failed, match='the guest "first" uses'):
        second.preview()
    first.destroy()
    _, machine = made(image=image(), disks=[{"name": "data", "path": path}])
    assert machine.xml().find("devices/disk[serial='data']/driver").get("type") == "raw"
    with pytest.raises(Failed, match="the host has no"):
        second.preview(disks=[{"name": "data", "path": f"{path}x"}])


@pytest.mark.parametrize("kind", [RBD, LVM])
def test_a_snapshot_of_a_running_guest_holds_its_disks(pool_of, made, snapshot_of, image, kind):
    _, storage = pool_of(kind)
    vm, machine = made(image=image(), storagePool=kind.lower(), disks=[DATA], powerState="RUNNING", **ABRUPT)
    paths, run = disk_paths(machine), machine.domain.ID()
    with pytest.raises(Failed, match=r"includeMemory: .* cannot hold the memory"):
        snapshot_of(vm, includeMemory=True)
    snapshot = snapshot_of(vm)
    assert (snapshot.outputs["includeMemory"], machine.power_state(), machine.domain.ID()) == (False, "RUNNING", run)
    with pytest.raises(Failed, match='would break the snapshot "safe"'):
        vm.preview(storagePool="default")
    vm.up(powerState="STOPPED")
    # All of it, which a snapshot in LVM must have room for.
    storage.write(paths["data"], 9, 0, "8M")
    storage.write(paths["root"], 9)
    vm.up(restoreSnapshot="safe")
    assert (storage.holds(paths["root"], 3), storage.holds(paths["data"], 0, 0, "8M")) == (True, True)
    snapshot.up(description="before the upgrade")
    assert snapshot.settled()
    snapshot.destroy()
    snapshot_of(vm, name="left")
    vm.destroy()
    assert storage.paths() == {paths["data"]}
    assert kind == "LVM" or not storage.cluster.rbd("snap", "list", os.path.basename(paths["data"]))


@outside_only
@pytest.mark.full
def test_a_snapshot_of_files_and_images_needs_a_stopped_guest(pool_of, made, snapshot_of, local, image):
    _, storage = pool_of("RBD")
    vm, machine = made(image=image(), disks=[DISPOSABLE | {"storagePool": "rbd"}], powerState="RUNNING", **ABRUPT)
    with pytest.raises(Failed, match="it must be stopped for a snapshot"):
        snapshot_of(vm)
    vm.up(powerState="STOPPED")
    snapshot, paths = snapshot_of(vm), disk_paths(machine)
    write_marker(paths["root"], 9)
    storage.write(paths["data"], 9)
    vm.up(disks=[DISPOSABLE | {"size": "12MiB"}], powerState="RUNNING")
    vm.up(restoreSnapshot="safe")
    assert (machine.power_state(), storage.size(paths["data"]), storage.holds(paths["data"], 0)) == (
        "RUNNING",
        12,
        True,
    )
    assert subprocess.run(["qemu-io", "-rUfqcow2", "-c", "read -q -P 3 1M 4k", paths["root"]]).returncode == 0
    snapshot.destroy()
    vm.destroy()
    assert storage.paths() | local.files() == set()


@outside_only
@pytest.mark.full
def test_an_image_that_only_ceph_knows_a_use_of_is_left_alone(pool_of, made, declare, image, ceph):
    _, storage = pool_of("RBD")
    vm, machine = made(image=image(), storagePool="rbd")
    root = disk_paths(machine)["root"]
    ceph.rbd("snap", "create", f"{os.path.basename(root)}@backup")
    assert f'{root} is kept, since the snapshot "backup" uses it' in vm.destroy().text
    with subprocess.Popen(
        ["qemu-io", *storage.for_qemu(root)], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as client:
        client.stdout.read(1)
        with pytest.raises(Failed, match=r"the Ceph client at 127.0.0.1 has .* open"):
            declare(image=image(), disks=[{"name": "data", "path": root}]).preview()


@outside_only
@pytest.mark.full
def test_a_guest_boots_from_ceph_on_a_host_without_a_pool_of_files(pool_of, booted, local, settings):
    _, storage = pool_of("RBD")
    settings["hostSettings"]["libvirt"] = {"pool": "rbd"}
    vm, machine = booted(name="bare", firmware="UEFI", **ABRUPT)
    assert (machine.run("hostname"), local.files()) == ("bare", set())
    folder = os.path.dirname(machine.seed_path())
    assert vm.settled()
    vm.destroy()
    assert (storage.paths(), os.listdir(folder)) == (set(), [])


@inside_only
def test_a_logical_volume_shows_nothing_of_an_earlier_one(pool_of, made, image):
    _, group = pool_of("LVM")
    group.lvm("lvcreate", "--yes", "--size", "64m", "--name", "earlier", group.name)
    group.write(f"{group.folder}/earlier", 66, 0, "64M")
    group.clear()
    vm, machine = made(image=image(), storagePool="lvm", rootDiskSize="12MiB", disks=[DATA], **ABRUPT)
    vm.up(disks=[DATA | {"size": "16MiB"}], powerState="RUNNING")
    vm.up(disks=[DATA | {"size": "24MiB"}])
    paths = disk_paths(machine)
    assert (group.holds(paths["data"], 0, 0, "24M"), group.holds(paths["root"], 0, 2, "10M")) == (True, True)
    assert group.paths() == set(paths.values())


@inside_only
def test_what_a_volume_group_cannot_give_fails_the_preview(pool_of, made, declare, snapshot_of, image):
    _, group = pool_of("LVM")
    for inputs, said in (
        ({"rootDiskSize": "2GiB"}, 'the pool "lvm" is full: it has 1020MiB free, and 2GiB are needed'),
        ({"disks": [DATA | {"size": "10MiB"}]}, "disks: .* a multiple of 4MiB; give 12MiB"),
        ({"rootDiskMode": "LINKED"}, "rootDiskMode: .* always FULL"),
    ):
        with pytest.raises(Failed, match=said):
            declare(image=image(), storagePool="lvm", **inputs).preview()
    vm, _ = made(image=image(), storagePool="lvm")
    with pytest.raises(Failed, match=r"rootDiskSize: .* is full: it has 1012MiB free, and 1016MiB"):
        vm.preview(rootDiskSize="1GiB")
    snapshot_of(vm)
    with pytest.raises(Failed, match="while it has a snapshot; delete that first"):
        vm.preview(rootDiskSize="16MiB")
    before = group.paths()
    group.lvm("vgrename", group.name, "away")
    try:
        with pytest.raises(Failed, match='no volume group "guests"'):
            vm.destroy()
    finally:
        group.lvm("vgrename", "away", group.name)
    assert group.paths() == before


@outside_only
def test_a_full_folder_fails_the_preview(pool_of, declare, image, tmp_path):
    with mounted("tmpfs", tmp_path / "DIR", 1) as folder:
        pool_of("DIR")
        (folder / "filler").write_bytes(bytes(2**20))
        with pytest.raises(Failed, match='disks: the pool "dir" is full: it has 0MiB free'):
            declare(image=image(), disks=[DATA | {"storagePool": "dir"}]).preview()


@outside_only
@pytest.mark.full
def test_a_guest_whose_revert_broke_off_stays_stopped(pool_of, made, snapshot_of, image, monkeypatch):
    _, storage = pool_of("RBD")
    vm, machine = made(image=image(), storagePool="rbd", disks=[DATA], **ABRUPT)
    snapshot_of(vm)
    storage.write(data := disk_paths(machine)["data"], 9)
    vm.up(powerState="RUNNING")
    revert = RbdPool.revert
    with monkeypatch.context() as patch:
        patch.setattr(RbdPool, "revert", lambda pool, path, name: revert(pool, path, name + "x" * (path == data)))
        with pytest.raises(Failed, match="It stays stopped"):
            vm.up(restoreSnapshot="safe")
    assert machine.power_state() == "STOPPED"
    vm.up()
    assert (machine.power_state(), storage.holds(data, 0)) == ("RUNNING", True)
