"""Moves between two real libvirt daemons."""

import os
import subprocess

import pytest

from support.engine import Failed, Managed
from support.master import IMPATIENT, accepted_keys, wait_for_minions
from support.tiers import tiered

DATA = [{"name": "data", "size": "64MiB", "deletionPolicy": "DELETE"}]


def qemu_io(path, command):
    done = subprocess.run(["qemu-io", "-f", "qcow2", "-c", command, path], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_running_machine_moves_with_its_boot_id_and_its_disks(managed, kvm1, kvm2):
    vm = managed(powerState="RUNNING", disks=DATA, metadata={"role": "db"}, userData="#cloud-config\n")
    vm.up()
    before = kvm1.machine(vm.id)
    before.mark("root", "on root")
    before.mark("data", "on data")
    vm.up(memory="384MiB", vcpus=2)
    boot_id, unaware = before.boot_id(), vm.fork()

    assert vm.up(host="kvm2", vcpus=3).text == "LIVE: vcpus 2 → 3; host kvm1 → kvm2: it is migrated"
    after = kvm2.machine(vm.id)
    assert (after.boot_id(), after.marker("root"), after.marker("data")) == (boot_id, "on root", "on data")
    assert (after.sizes(), after.sizes(inactive=True), after.domain.autostart()) == ((3, 384), (3, 384), 1)
    assert after.run("cat /mnt/user-data") == "#cloud-config"
    assert (kvm1.guests(), kvm1.files()) == ({}, set())
    assert kvm2.files() == {*after.disks(inactive=True).values(), after.seed_path()}
    assert vm.settled()
    unaware.destroy()
    assert (kvm2.guests(), kvm2.files()) == ({}, set())


@pytest.mark.full
def test_a_stopped_machine_moves_and_its_old_host_knows_where(lab, managed, kvm1, kvm2):
    vm = managed(disks=DATA, firmware="UEFI", powerState="PAUSED", shutdownTimeout="0s", forceStop=True)
    vm.up()
    vm.up(powerState="STOPPED")
    for path in kvm1.machine(vm.id).disks().values():
        qemu_io(path, "write -P 7 60M 4k")
    unaware = vm.fork()
    unaware.settings |= IMPATIENT
    vm.up(host="kvm2")
    after = kvm2.machine(vm.id)
    assert (kvm1.guests(), kvm1.files(), after.power_state()) == ({}, set(), "STOPPED")
    for path in after.disks().values():
        qemu_io(path, "read -P 7 60M 4k")
    assert after.xml().findtext("os/nvram") in kvm2.files()
    with lab.stopped("kvm2", "salt-minion"), pytest.raises(Failed, match='host "kvm2": the minion did not answer'):
        unaware.refresh()
    wait_for_minions("kvm2")
    vm.destroy()
    assert kvm2.files() == set()


@pytest.mark.full
@pytest.mark.parametrize("power", ["PAUSED", "STOPPED"])
def test_disks_on_shared_storage_stay_where_they_are(managed, kvm1, kvm2, shared_pool, power):
    disks = [DATA[0] | {"storagePool": "default"}]
    vm = managed(powerState=power, storagePool="shared", disks=disks, shutdownTimeout="0s")
    vm.up()
    files, root = set(os.listdir(shared_pool)), kvm1.machine(vm.id).disks()["root"]
    vm.up(host="kvm2")
    after = kvm2.machine(vm.id)
    assert (set(os.listdir(shared_pool)), after.disks()["root"], after.power_state()) == (files, root, power)
    assert (kvm1.guests(), kvm1.files(), kvm2.files()) == ({}, set(), {after.disks()["data"]})
    vm.destroy()
    assert os.listdir(shared_pool) == []


@pytest.mark.full
def test_qemu_keeps_its_access_to_storage_that_libvirt_does_not_know_to_be_shared(managed, kvm1, kvm2, shared_pool):
    vm = managed(powerState="PAUSED", storagePool="shared", firmware="UEFI", shutdownTimeout="0s")
    vm.up()
    vm.up(host="kvm2")
    kvm2.virsh("resume", vm.id)
    kvm2.virsh("suspend", vm.id)
    kvm2.virsh("migrate", "--live", "--unsafe", "--persistent", "--undefinesource", vm.id, kvm1.uri, "tcp://127.0.0.1")
    assert os.stat(kvm1.machine(vm.id).disks()["root"]).st_uid == 0
    assert vm.refresh()
    vm.up(host="kvm1", powerState="RUNNING")
    assert kvm1.machine(vm.id).power_state() == "RUNNING"
    for name, host in (("kvm2", kvm2), ("kvm1", kvm1)):
        assert vm.up(host=name).impact == "LIVE"
        assert host.machine(vm.id).power_state() == "RUNNING"


@pytest.mark.full
def test_a_disk_keeps_the_owner_and_the_access_that_an_admin_gave_it(managed, kvm1):
    by_hand = {"user": (4321, 0, 0o600), "group": (0, 4321, 0o660), "everyone": (0, 0, 0o666)}
    vm = managed(powerState="PAUSED", disks=[DATA[0] | {"name": name} for name in by_hand], shutdownTimeout="0s")
    vm.up()
    paths = kvm1.machine(vm.id).disks()

    def access():
        found = {name: os.stat(path) for name, path in paths.items()}
        return {name: (each.st_uid, each.st_gid, each.st_mode & 0o777) for name, each in found.items()}

    of_qemu = access()["root"]
    assert of_qemu[0] != 0
    for name, (user, group, mode) in (by_hand | {"root": (0, 0, of_qemu[2])}).items():
        os.chown(paths[name], user, group)
        os.chmod(paths[name], mode)
    vm.up(powerState="RUNNING")
    assert access() == by_hand | {"root": of_qemu}


@pytest.mark.full
def test_a_machine_that_cannot_move_goes_on_where_it_was(managed, kvm1, kvm2):
    kvm1.add_network("only-here", 7)
    vm = managed(name="web", powerState="PAUSED", nics=[{"network": "only-here"}])
    vm.up()
    run, files = kvm1.machine(vm.id).domain.ID(), kvm1.files()
    with pytest.raises(Failed, match='no network "only-here"'):
        vm.preview(host="kvm2")
    # It exists there, but its bridge does not, so the migration itself fails.
    kvm2.add_network("only-here", 8)
    subprocess.run(["ip", "link", "delete", "lab8"], check=True)
    with pytest.raises(Failed, match=r'lab8.*It stays on "kvm1"'):
        vm.up(host="kvm2")
    Managed("Snapshot", {"host": "kvm1", "guest": vm.id, "name": "safe"}, vm.settings).up()
    with pytest.raises(Failed, match='it would lose the snapshot "safe"'):
        vm.up()
    assert (kvm1.machine(vm.id).domain.ID(), kvm1.files(), kvm2.guests(), kvm2.files()) == (run, files, {}, set())
    assert not vm.up(host="kvm1").changes


@pytest.mark.full
def test_a_machine_that_was_moved_by_hand_is_moved_back_whole(managed, kvm1, kvm2):
    told = {"dns": {"servers": ["192.0.2.1"]}, "nics": [{"network": "default", "ipv4": "192.0.2.9/24"}]}
    vm = managed(powerState="PAUSED", disks=DATA, shutdownTimeout="0s", minion={}, **told)
    vm.up()
    kvm1.virsh("migrate", "--live", "--unsafe", "--persistent", vm.id, kvm2.uri, "tcp://127.0.0.1")
    assert vm.refresh()
    assert vm.up().impact == "LIVE"
    assert (kvm2.guests(), kvm1.machine(vm.id).power_state()) == ({}, "PAUSED")
    assert vm.settled()
    vm.destroy()
    assert (kvm1.files(), accepted_keys()) == (set(), {})


CRASHES = [
    (step, power, ending)
    for step in ("begin_move", "receive_guest", "send_guest", "let_go")
    for power in ("PAUSED", "STOPPED")
    for ending in ("up", "refresh", "revert", "destroy")
]
QUICK = [("send_guest", "STOPPED", "destroy"), ("send_guest", "PAUSED", "refresh"), ("receive_guest", "PAUSED", "up")]
# With these, each step and each ending meets both power states.
FULL = [
    ("begin_move", "PAUSED", "destroy"),
    ("begin_move", "STOPPED", "refresh"),
    ("receive_guest", "STOPPED", "revert"),
    ("let_go", "PAUSED", "revert"),
    ("let_go", "STOPPED", "up"),
]


@pytest.mark.parametrize(("step", "power", "ending"), tiered(CRASHES, QUICK, FULL))
def test_a_move_that_is_cut_short_loses_nothing_and_leaves_nothing(
    managed, kvm1, kvm2, crash_after, step, power, ending
):
    vm = managed(disks=DATA, shutdownTimeout="0s", forceStop=True)
    vm.up()
    qemu_io(kvm1.machine(vm.id).disks()["data"], "write -P 7 0 4k")
    vm.up(powerState=power)
    with crash_after(step):
        vm.up(host="kvm2")
    if ending != "destroy":
        if ending != "up":
            vm.refresh()
        vm.up(host="kvm1" if ending == "revert" else "kvm2", powerState="STOPPED")
        here, there = (kvm1, kvm2) if ending == "revert" else (kvm2, kvm1)
        assert (there.guests(), there.files()) == ({}, set())
        qemu_io(here.machine(vm.id).disks()["data"], "read -P 7 0 4k")
    vm.destroy()
    assert [(host.guests(), host.files()) for host in (kvm1, kvm2)] == [({}, set())] * 2
