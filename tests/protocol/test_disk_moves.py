"""A disk or a volume moves to another pool, and a crash at any point leaves exactly one whole copy in use."""

import json
import os
from contextlib import contextmanager
from pathlib import Path

import libvirt
import libvirt_qemu
import pytest

from pulumi_salt_host.drivers.libvirt.disk_copy import DiskCopy
from pulumi_salt_host.drivers.libvirt.storage import Storage
from pulumi_salt_host.protocol.errors import Code, HostError
from support.disks import blank, has_marker, write_marker
from support.emulated_host import outside_only
from support.engine import Failed, Managed
from support.file_systems import mounted
from support.hypervisor import wait_until
from support.pool_fixtures import DIR, LVM, NFS, RBD, ceph, pool_of, storage_of
from support.pools import disk_paths

__all__ = ["ceph", "pool_of", "storage_of"]
DATA = {"name": "data", "size": "8MiB"}
full = pytest.mark.full


@pytest.fixture
def small(made, tmp_path):
    """Its root disk has the marker 3."""
    write_marker(image := blank(tmp_path / "image.qcow2", "6M"), 3)
    return lambda **inputs: made(**{"image": image, "nics": [], "forceStop": True, "shutdownTimeout": "0s"} | inputs)


@pytest.fixture
def new_volume(local, settings):
    def make(**inputs):
        (volume := Managed("Volume", {"host": "local", "name": "data", "size": "8MiB"} | inputs, settings)).up()
        return volume

    return make


def guest_writes(machine, value, place=2):
    """To its disk "data", through the QEMU that has it if it runs."""
    if not machine.domain.isActive():
        write_marker(disk_paths(machine)["data"], value, place)
        return
    alias = machine.xml().find("devices/disk[serial='data']/alias").get("name")
    for command in (f"write -P {value} {place}M 4k", "flush"):
        command = f'qemu-io -d /machine/peripheral/{alias}/virtio-backend "{command}"'
        said = libvirt_qemu.qemuMonitorCommand(machine.domain, command, 1)
        assert "rror" not in said, said


@contextmanager
def crash(owner, method, is_done):
    """The host's job dies at that call, and so tidies nothing."""
    original, dead = getattr(owner, method), []

    def die(*arguments):
        if is_done:
            original(*arguments)
        dead.append(method)
        raise HostError(Code.FAILED, "crash")

    def unless_dead(function):
        return lambda *arguments: die_again() if dead else function(*arguments)

    def die_again():
        raise HostError(Code.FAILED, "crash")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, method, die)
        patch.setattr(DiskCopy, "settle", unless_dead(DiskCopy.settle))
        patch.setattr(Storage, "delete", unless_dead(Storage.delete))
        with pytest.raises(Failed, match="crash"):
            yield


POINTS = {
    "mirroring": ("RUNNING", libvirt.virDomain, "blockCopy", True),
    "before the pivot": ("RUNNING", libvirt.virDomain, "blockJobAbort", False),
    "after the pivot": ("RUNNING", libvirt.virDomain, "blockJobAbort", True),
    "copied": ("STOPPED", Storage, "pour", True),
    "before the switch": ("STOPPED", DiskCopy, "_switch", False),
    "after the switch": ("STOPPED", DiskCopy, "_switch", True),
    "before the deletion": ("STOPPED", Storage, "delete", False),
}
at_each_point = pytest.mark.parametrize(
    "point", [pytest.param(name, marks=[full] * (name != "after the pivot")) for name in POINTS]
)


@pytest.mark.parametrize("power", ["RUNNING", pytest.param("STOPPED", marks=full)])
@pytest.mark.parametrize("kind", [DIR, pytest.param("RBD", marks=[outside_only, full]), LVM, NFS])
def test_a_machine_moves_to_a_pool_and_back(pool_of, small, local, kind, power):
    (pool, storage), name = pool_of(kind), kind.lower()
    vm, machine = small(ephemeralDiskSize="4MiB", disks=[DATA], powerState=power)
    guest_writes(machine, 7)
    run = machine.domain.ID()
    told = vm.up(storagePool=name, disks=[DATA | {"storagePool": name}])
    assert told.text.startswith(f"LIVE: storagePool default → {name}: its root disk is copied there; disk")
    paths = disk_paths(machine)
    assert (paths, machine.domain.ID()) == (disk_paths(machine, inactive=True), run)
    assert storage.paths() | local.files() == {*paths.values(), machine.seed_path()}
    assert local.files() == (set() if storage.is_files else {machine.seed_path()})
    assert (storage.holds(paths["root"], 3), storage.holds(paths["data"], 7, 2)) == (True, True)
    assert vm.settled()

    vm.up(storagePool="default", disks=[DATA | {"storagePool": "default"}])
    paths = disk_paths(machine)
    assert (has_marker(paths["root"], 3), has_marker(paths["data"], 7, 2), storage.paths()) == (True, True, set())
    assert (machine.domain.ID(), vm.settled()) == (run, True)
    pool.destroy()
    vm.destroy()
    assert local.files() == {paths["data"]}


@outside_only
@full
def test_a_system_runs_on_while_its_disks_move_and_its_uefi_variables_follow(pool_of, booted, local):
    _, folder = pool_of("DIR")
    pool_of("RBD")
    vm, machine = booted(name="db", firmware="UEFI", disks=[DATA | {"size": "64MiB", "storagePool": "rbd"}])
    boot_id, device = machine.boot_id(), machine.device("data")
    count = f"i=0; while [ ! -e /run/stop ]; do i=$((i+1)); echo $i | dd of={device} seek=$i conv=sync,fsync; done"
    machine.run(f"({count}; echo $i >/run/count) >/dev/null 2>&1 &")
    told = vm.up(storagePool="dir", disks=[DATA | {"size": "64MiB", "storagePool": "dir"}])
    assert "UEFI variables stay" in told.text
    machine.run("touch /run/stop")
    last = int(wait_until(lambda: machine.run("cat /run/count")))
    on_disk = machine.run(f"dd if={device} skip=1 count={last} iflag=direct | tr -d '\\0'")
    assert (on_disk.split(), machine.boot_id()) == ([str(n + 1) for n in range(last)], boot_id)
    vm.up(powerState="STOPPED")
    vm.up(powerState="RUNNING")
    assert (local.files(), machine.xml().findtext("os/nvram") in folder.paths()) == (set(), True)
    assert machine.run("hostname") == "db"


@outside_only
@full
def test_a_rebuild_makes_its_root_in_the_new_pool(pool_of, small, local, blank_image):
    _, storage = pool_of("RBD")
    vm, machine = small(ephemeralDiskSize="4MiB", imageUpdatePolicy="REBUILD_PRESERVE_EPHEMERAL")
    write_marker(disk_paths(machine)["ephemeral"], 5)
    assert vm.up(storagePool="rbd", image=blank_image(), disks=[DATA]).impact == "WIPE"
    paths = disk_paths(machine)
    assert (storage.paths(), storage.holds(paths["ephemeral"], 5)) == (set(paths.values()), True)
    assert (storage.holds(paths["root"], 0), vm.settled()) == (True, True)


@outside_only
@at_each_point
@pytest.mark.parametrize("then", ["up", "destroy"])
def test_a_data_disk_survives_a_crash(pool_of, small, local, point, then):
    (_, folder), (power, *call) = pool_of("DIR"), POINTS[point]
    vm, machine = small(disks=[DATA], powerState=power)
    guest_writes(machine, 7)
    with crash(*call):
        vm.fork().up(disks=[DATA | {"storagePool": "dir"}])
    guest_writes(machine, 8, 3)
    if then == "up":
        vm.up(disks=[DATA | {"storagePool": "dir"}])
        assert (folder.paths(), vm.settled()) == ({disk_paths(machine)["data"]}, True)
    vm.destroy()
    (kept,) = local.files() | folder.paths()
    assert (has_marker(kept, 7, 2), has_marker(kept, 8, 3)) == (True, True)


@outside_only
@at_each_point
@pytest.mark.parametrize("then", ["up", "destroy"])
def test_a_volume_survives_a_crash(pool_of, small, new_volume, local, point, then):
    (_, folder), (power, *call) = pool_of("DIR"), POINTS[point]
    volume = new_volume()
    vm, machine = small(disks=[{"name": "data", "volume": volume.id}], powerState=power)
    guest_writes(machine, 7)
    with crash(*call):
        volume.fork().up(storagePool="dir")
    guest_writes(machine, 8, 3)
    if then == "destroy":
        vm.destroy()
    volume.refresh()
    volume.up(storagePool="dir")
    if then == "up":
        vm.up(metadata={"after": "the move"})
        vm.destroy()
    (kept,) = local.files() | folder.paths()
    assert (volume.outputs["path"], has_marker(kept, 7, 2), has_marker(kept, 8, 3)) == (kept, True, True)


@pytest.mark.parametrize("kind", [RBD, LVM, NFS])
def test_a_volume_starts_from_an_image_grows_and_moves(pool_of, small, new_volume, local, tmp_path, kind):
    (pool, storage), name = pool_of(kind), kind.lower()
    write_marker(contents := blank(tmp_path / "contents"), 5)
    volume = new_volume(storagePool=name, image=contents)
    with pytest.raises(Failed, match='the volume "data" uses it'):
        pool.destroy()
    volume.up(storagePool="default")
    vm, machine = small(disks=[{"name": "data", "volume": volume.id}], powerState="RUNNING")
    assert volume.up(storagePool=name).impact == "LIVE"
    volume.up(size="12MiB")
    path = disk_paths(machine)["data"]
    assert (storage.paths(), machine.domain.blockInfo("vdb")[0] >> 20, storage.holds(path, 5)) == ({path}, 12, True)
    assert (volume.outputs["path"], vm.preview().changes) == (path, False)
    vm.destroy()
    volume.destroy()
    assert storage.paths() | local.files() == set()


@outside_only
@pytest.mark.parametrize("power", ["RUNNING", pytest.param("STOPPED", marks=full)])
def test_a_pool_that_is_or_gets_full_costs_nothing(pool_of, small, tmp_path, monkeypatch, power):
    with mounted("tmpfs", tmp_path / "DIR", 4) as folder:
        pool_of("DIR")
        vm, machine = small(disks=[DATA])
        path = disk_paths(machine)["data"]
        for place in range(8):
            write_marker(path, 7, place)
        vm.up(powerState=power)
        (filler := folder / "filler").write_bytes(bytes(2**22 - 2**18))
        moved = [DATA | {"storagePool": "dir"}]
        with pytest.raises(Failed, match='disks: the pool "dir" is full: it has 0MiB free, and 1MiB are needed'):
            vm.preview(disks=moved)
        filler.unlink()
        # Another guest takes the room just after the host has checked.
        make = Storage.new_disk_path
        monkeypatch.setattr(Storage, "new_disk_path", lambda *a: filler.write_bytes(bytes(2**22 - 2**18)) and make(*a))
        with pytest.raises(Failed, match=r"full|No space left"):
            vm.up(disks=moved)
        assert (disk_paths(machine)["data"], machine.power_state(), os.listdir(folder)) == (path, power, ["filler"])
        assert all(has_marker(path, 7, place) for place in range(8))


@outside_only
@full
def test_a_ceph_pool_at_its_quota_fails_the_preview(pool_of, small, ceph):
    pool_of("RBD")
    vm, _ = small(rootDiskMode="FULL")
    ceph.ceph("osd", "pool", "set-quota", ceph.pool, "max_bytes", 1)
    try:
        with pytest.raises(Failed, match='storagePool: the pool "rbd" is full'):
            vm.preview(storagePool="rbd")
    finally:
        ceph.ceph("osd", "pool", "set-quota", ceph.pool, "max_bytes", 0)


@outside_only
def test_what_format_1_stored_of_a_pool_and_of_moves_that_were_cut_short(storage_of, local, settings):
    """The files were written by the product, and never change. The machine has been switched to both copies."""
    folder, state = storage_of("DIR"), Path(settings["hostSettings"]["state_dir"])

    def stored(name, target=None):
        text = Path(__file__).with_name("format_1_pools").joinpath(name).read_text()
        text = text.replace("/POOL", local.pool_path).replace("/SECOND", folder.folder)
        if target:
            (path := state / target / f"{json.loads(text)['id']}.json").parent.mkdir(parents=True)
            path.write_text(text)
        return text

    def resource(kind):
        entry = json.loads(stored("state.json"))[kind]
        vars(found := Managed(kind, entry["program"], settings)).update(entry)
        return found

    pool, volume, vm = map(resource, ("StoragePool", "Volume", "VirtualMachine"))
    stored("pool-note.json", "objects/libvirt/StoragePool")
    moving = json.loads(stored("volume-note.json", "objects/libvirt/Volume"))["details"]
    record = json.loads(stored("machine-record.json", "guests/libvirt"))
    os.mkdir(folder.folder)
    for path in (moving["path"], moving["copyPath"], *(each["path"] for each in record["volumes"])):
        blank(path)
    xml = f"<name>dir</name><uuid>{pool.id}</uuid><target><path>{folder.folder}</path></target>"
    local.connection.storagePoolDefineXML(f'<pool type="dir">{xml}</pool>').create()
    local.virsh("pool-autostart", "dir")
    paths = disk_paths(local.machine(local.connection.defineXML(stored("machine.xml")).UUIDString()))
    assert pool.settled()
    vm.destroy()
    volume.refresh()
    assert (local.files(), folder.paths()) == (set(), {paths["data"], paths["lasting"]})
    assert (volume.outputs["path"], volume.outputs["storagePool"]) == (paths["lasting"], "dir")


@outside_only
def test_a_guest_that_has_lost_a_volume_keeps_out_of_its_move(pool_of, small, new_volume, local, monkeypatch):
    _, folder = pool_of("DIR")
    volume = new_volume()
    write_marker(volume.outputs["path"], 7)
    vm, _ = small(disks=[{"name": "data", "volume": volume.id}])
    local.virsh("detach-disk", vm.id, "vdb", "--config")
    pour = Storage.pour
    monkeypatch.setattr(Storage, "pour", lambda *arguments: (pour(*arguments), vm.destroy()))
    volume.up(storagePool="dir")
    assert (folder.paths(), has_marker(volume.outputs["path"], 7)) == ({volume.outputs["path"]}, True)


@outside_only
@full
def test_a_volume_whose_ceph_pool_is_undefined_is_not_taken_for_gone(pool_of, new_volume, local):
    pool_of("RBD")
    volume = new_volume(storagePool="rbd")
    local.virsh("pool-destroy", "rbd")
    local.virsh("pool-undefine", "rbd")
    for step in (volume.refresh, volume.destroy):
        with pytest.raises(Failed, match="no pool of the host has rbd:guests/"):
            step()
