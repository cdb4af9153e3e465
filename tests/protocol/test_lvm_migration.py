"""Disks in LVM move between hosts. The emulated host has no fleet, so the test calls two libvirts' steps itself."""

import os
import subprocess
import uuid
from functools import partial
from pathlib import Path

import pytest

from lab.emulated.storage import SPARE_DISK
from lab.hypervisor import AS_ROOT, QEMU_SETTINGS
from pulumi_salt_host.core.context import MinionContext
from pulumi_salt_host.core.task import Task
from pulumi_salt_host.guests import moves
from pulumi_salt_host.protocol.errors import HostError
from pulumi_salt_host.salt.driver_loader import opened
from support.disks import blank, write_marker
from support.emulated_host import inside_only
from support.hypervisor import Hypervisor, wait_until
from support.pool_fixtures import pool_of, storage_of
from support.pools import Folder, VolumeGroup, disk_paths

__all__ = ["pool_of", "storage_of"]
pytestmark = inside_only
PRIVATE = {"run": "/run/libvirt", "etc": "/etc/libvirt", "lib": "/var/lib/libvirt"}


@pytest.fixture
def other(lab):
    """A second libvirt with the same devices, and an empty pool `default`."""
    folder = lab.folder / uuid.uuid4().hex[:4]
    for name in (*PRIVATE, "pool"):
        (folder / name).mkdir(parents=True)
    (folder / "etc/qemu.conf").write_text(QEMU_SETTINGS + AS_ROOT)
    (folder / "etc/libvirtd.conf").write_text(f'auth_unix_rw = "none"\nhost_uuid = "{uuid.uuid4()}"\n')
    mounts = "".join(f"mount --bind {folder / name} {target}; " for name, target in PRIVATE.items())
    daemon = subprocess.Popen(
        ["unshare", "--mount", "--uts", "sh", "-ec", f"{mounts}hostname other; exec libvirtd -p {folder}/pid"]
    )
    uri = f"qemu+unix:///system?socket={folder}/run/libvirt-sock"
    host = Hypervisor("other", {"libvirt_uri": uri, "pool_path": str(folder / "pool")})
    wait_until(lambda: host.connection)
    host.virsh("pool-create-as", "default", "dir", "--target", host.pool_path)
    yield host
    host.clear()
    daemon.terminate()
    daemon.wait()


@pytest.fixture
def spare_group():
    (group := VolumeGroup("spare")).lvm("vgcreate", group.name, SPARE_DISK)
    yield group
    group.lvm("vgremove", "--yes", group.name)


@pytest.fixture
def migrate(lab, settings, tmp_path):
    # The second libvirt has its own socket at the usual path.
    os.link("/run/libvirt/libvirt-sock", socket := lab.folder / uuid.uuid4().hex[:8])

    def call(host, operation, *arguments):
        state = Path(settings["hostSettings"]["state_dir"]) if host.name == "local" else tmp_path / host.name
        uri = "qemu:///system" if host.name == "local" else host.uri
        way_in = f"qemu+unix:///system?socket={socket}" if host.name == "local" else host.uri
        own = {"uri": uri, "migration_uri": way_in, "migration_address": "127.0.0.1"}
        context = MinionContext({"state_dir": str(state), "libvirt": own}, {}, lambda key: None, bytes)
        with opened(context, "libvirt", None) as driver:
            return operation(driver, Task({"id": uuid.uuid4().hex, "timeout": None}, state, print), *arguments)

    def run(guest_id, source, target):
        here, there = partial(call, source), partial(call, target)
        ceiling = {"impact": "LIVE", "wipes": [], "removes": None}
        handover = here(moves.begin_move, guest_id, target.name, None, {"wanted": {}}, ceiling)
        here(moves.send_guest, guest_id, there(moves.receive_guest, guest_id, source.name, handover))
        assert there(moves.move_status, guest_id)["has"]
        status = here(moves.move_status, guest_id)
        assert status["isAsSent"] or not status["has"]
        here(moves.let_go, guest_id, target.name)
        there(moves.keep_guest, guest_id, True)
        return disk_paths(target.machine(guest_id))["root"]

    return run


@pytest.fixture
def guest(pool_of, made, tmp_path):
    _, group = pool_of("LVM")
    write_marker(image := blank(tmp_path / "image"), 3)
    return made(image=image, storagePool="lvm", nics=[], memory="64MiB")[0].id, group


def test_it_moves_between_two_groups_stopped_and_running(spare_group, guest, other, local, migrate):
    guest_id, group = guest
    other.virsh("pool-create-as", "lvm", "logical", "--source-name", group.name)
    with pytest.raises(HostError, match="both hosts have the volume group"):
        migrate(guest_id, local, other)
    # Stopping it deactivates the group.
    other.virsh("pool-destroy", "lvm")
    group.lvm("vgchange", "--activate", "y", group.name)
    other.virsh("pool-create-as", "lvm", "logical", "--source-name", spare_group.name)
    root = migrate(guest_id, local, other)
    assert (spare_group.paths(), spare_group.holds(root, 3), group.paths()) == ({root}, True, set())
    other.virsh("start", guest_id)
    root = migrate(guest_id, other, local)
    assert (group.paths(), group.holds(root, 3), spare_group.paths()) == ({root}, True, set())


def test_a_stopped_guest_moves_to_a_folder_of_that_name_and_back(guest, other, local, migrate, tmp_path):
    (guest_id, group), folder = guest, Folder(tmp_path / "folder")
    other.virsh("pool-create-as", "lvm", "dir", "--target", folder.folder, "--build")
    root = migrate(guest_id, local, other)
    assert (root.endswith(".qcow2"), folder.holds(root, 3), group.paths()) == (True, True, set())
    root = migrate(guest_id, other, local)
    assert (group.paths(), group.holds(root, 3), folder.paths()) == ({root}, True, set())
