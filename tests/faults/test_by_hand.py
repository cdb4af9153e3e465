"""Our operations, mixed at random with what administrators do. No marker is lost without consent."""

import os
import random
import shutil
import uuid
from contextlib import suppress

import libvirt
import pytest

from support.disks import blank, has_marker, write_marker
from support.engine import Failed, Managed
from support.master import api_settings, on_host

SEED = int(os.environ.get("SOAK_SEED", "0"))
NAMES = ("a", "b")


class World:
    """A marker has a value of its own, and belongs to one disk of one guest."""

    def __init__(self, lab, hosts, pool, folder, rng):
        self.lab, self.hosts, self.pool, self.rng = lab, hosts, pool, rng
        self.images = [blank(folder / name) for name in ("first", "second")]
        self.vms, self.exports, self.clones = {}, {name: [] for name in NAMES}, []
        self.markers = {}
        """By guest id and disk: its value. Those of disks that were removed and kept go by their value."""
        self.made = {}
        """By guest id and disk: the file that it was made as."""
        self.values = iter(range(1, 256))

    def find(self, vm):
        found = [(host, host.machine(vm.id)) for host in self.hosts if vm.id in host.guests().values()]
        return max(found, key=lambda pair: pair[1].domain.isActive())

    def mark(self, machine):
        """Its new disks."""
        if new := {name: path for name, path in machine.disks().items() if (machine.id, name) not in self.markers}:
            if was_up := machine.domain.isActive():
                machine.domain.destroy()
            for name, path in new.items():
                self.markers[machine.id, name] = next(self.values)
                write_marker(path, self.markers[machine.id, name])
            if was_up:
                machine.domain.create()

    def check(self):
        machines = {guest: host.machine(guest) for host in self.hosts for guest in host.guests().values()}
        for vm in self.vms.values():
            machines[vm.id] = self.find(vm)[1]
        for (guest, name), value in self.markers.items():
            attached = machines[guest].disks().get(name) if guest in machines else None
            files = [attached] if attached else [path for path in self.pool.iterdir() if path.suffix != ".iso"]
            assert any(has_marker(path, value) for path in files), (guest, name, value, files)
        for image in self.pool.glob("*.img"):
            assert has_marker(image, 0), image
        for path, value in self.clones:
            assert has_marker(path, value), path

    def let_go(self, vm, before, names):
        """The markers of these disks have left the guest. `before` is the state that the operation began with."""
        doomed = {disk["name"]: disk["path"] for disk in before.get("disks", []) if "deletionPolicy" in disk}
        for name in names:
            value = self.markers.pop((vm, name))
            if name != "root" and not (name in doomed and self.made[vm, name] == doomed[name]):
                self.markers[value, "kept"] = value


def ours(world, name, **changes):
    """It may refuse, as long as nothing is lost."""
    vm = world.vms[name]
    before, had = vm.outputs, world.find(vm)[1].disks()
    with suppress(Failed):
        vm.up(**changes)
    machine = world.find(vm)[1]
    # The program keeps an image that an earlier `up` was refused.
    has, is_rebuilt = machine.disks(), vm.program["image"] != before["image"]
    gone = [disk for disk in had if disk not in has or (disk == "root" and is_rebuilt and has[disk] != had[disk])]
    world.let_go(vm.id, before, gone)
    settle(world, name)


def settle(world, name):
    vm = world.vms[name]
    machine = world.find(vm)[1]
    world.made |= {(vm.id, disk): path for disk, path in machine.disks().items() if (vm.id, disk) not in world.markers}
    world.mark(machine)
    world.exports[name].append(vm.fork())


def create(world, name):
    rng = world.rng
    program = {"host": rng.choice(world.hosts).name, "vcpus": 1, "memory": "64MiB", "image": world.images[0]}
    program |= {"storagePool": "shared", "nics": [], "disks": some_disks(rng), "imageUpdatePolicy": "REBUILD"}
    program |= {"shutdownTimeout": "0s", "forceStop": True, "rootDiskMode": rng.choice(["LINKED", "LINKED", "FULL"])}
    world.vms[name], world.exports[name] = Managed("VirtualMachine", program, api_settings(), f"one/{name}"), []
    world.vms[name].up()
    settle(world, name)


def some_disks(rng):
    policies = ({}, {"deletionPolicy": "DELETE"})
    return [{"name": name, "size": "8MiB"} | rng.choice(policies) for name in ("one", "two") if rng.random() < 0.7]


def change_disks(world, name):
    ours(world, name, disks=some_disks(world.rng), powerState="STOPPED")


def rebuild(world, name):
    ours(world, name, image=next(i for i in world.images if i != world.vms[name].program["image"]))


def change_power(world, name):
    ours(world, name, powerState=world.rng.choice(["RUNNING", "RUNNING", "STOPPED"]))


def move(world, name):
    ours(world, name, host=world.rng.choice(world.hosts).name)


def refresh(world, name):
    world.vms[name].refresh()
    assert world.vms[name].id


def destroy(world, name):
    vm = world.vms.pop(name)
    guest, before, disks = vm.id, vm.outputs, world.find(vm)[1].disks()
    vm.destroy()
    world.let_go(guest, before, disks)
    for host in world.hosts:
        # A definition that a migration by hand left behind.
        if guest in host.guests().values():
            host.machine(guest).domain.undefine()


def restore_an_export(world, name):
    world.vms[name] = world.rng.choice(world.exports[name]).fork()


def lose_records(world, name):
    for path in on_host(world.lab, world.find(world.vms[name])[0].name, "/var/lib/pulumi-salt").rglob("*.json"):
        path.unlink()


def snapshot(world, name):
    host, machine = world.find(world.vms[name])
    host.virsh("snapshot-create-as", machine.id, uuid.uuid4().hex[:6], "--disk-only", "--no-metadata")


def commit(world, name):
    """Without --shallow, it aims at the image."""
    host, machine = world.find(world.vms[name])
    for disk in machine.xml().findall("devices/disk[@device='disk']"):
        options = ["--active", "--pivot", *world.rng.choice([[], ["--shallow"]])]
        with suppress(AssertionError):
            host.virsh("blockcommit", machine.id, disk.find("target").get("dev"), *options)


def move_a_disk(world, name):
    host, machine = world.find(world.vms[name])
    if not machine.domain.isActive():
        old, new = world.rng.choice(sorted(machine.disks().values())), f"{world.pool}/{uuid.uuid4().hex}.qcow2"
        shutil.copy(old, new)
        host.connection.defineXML(machine.domain.XMLDesc().replace(old, new))


def eject(world, name):
    host, machine = world.find(world.vms[name])
    with suppress(AssertionError):
        host.virsh("change-media", machine.id, "sda", "--eject", "--config")


def clone(world, name):
    """A linked one on either host, of a copy that is no longer written."""
    machine = world.find(world.vms[name])[1]
    if not machine.domain.isActive():
        path = shutil.copy(machine.disks()["root"], f"{world.rng.choice(world.hosts).pool_path}/{uuid.uuid4().hex}")
        world.clones.append((path, world.markers[machine.id, "root"]))


def migrate(world, name):
    host, machine = world.find(world.vms[name])
    other, options = next(o for o in world.hosts if o is not host), world.rng.choice([[], ["--undefinesource"]])
    with suppress(AssertionError, libvirt.libvirtError):
        host.virsh("migrate", "--live", "--persistent", "--unsafe", *options, machine.id, other.uri, "tcp://127.0.0.1")


OURS = (change_disks, change_disks, rebuild, change_power, change_power, move, refresh, destroy)
BY_HAND = (restore_an_export, lose_records, snapshot, commit, move_a_disk, eject, clone, migrate)


@pytest.mark.parametrize(
    ("round_", "steps"), [("quick", 16), *(pytest.param(number, 60, marks=pytest.mark.soak) for number in range(6))]
)
def test_no_marker_is_lost(lab, kvm1, kvm2, shared_pool, tmp_path, round_, steps):
    rng = random.Random(f"{SEED} {round_}")
    world = World(lab, [kvm1, kvm2], shared_pool, tmp_path, rng)
    for _ in range(steps):
        name = rng.choice(NAMES)
        step = rng.choice((*OURS, *BY_HAND)) if name in world.vms else create
        print(name, step.__name__)
        step(world, name)
        world.check()
    for name in list(world.vms):
        destroy(world, name)
        world.check()
