"""Changes to a machine's disks."""

from typing import cast

from pulumi_salt_host.core.task import Task
from pulumi_salt_host.drivers.esxi import devices
from pulumi_salt_host.drivers.esxi.datastores import Datastores, datastore_of, folder_of
from pulumi_salt_host.drivers.esxi.inventory import Machines
from pulumi_salt_host.drivers.esxi.machine import Machine
from pulumi_salt_host.drivers.esxi.view import size_of
from pulumi_salt_host.drivers.esxi.volumes import Volumes, lasting_folder
from pulumi_salt_host.guests.records import Record, Volume
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import EPHEMERAL_DISK, ROOT_DISK
from pulumi_salt_host.protocol.properties import OsType, VirtualMachineDisk, VirtualMachineDiskTuning


class Disks:
    def __init__(
        self, machines: Machines, datastores: Datastores, volumes: Volumes, record: Record, task: Task
    ) -> None:
        self._machines = machines
        self._datastores = datastores
        self._volumes = volumes
        self._record = record
        self._task = task

    def home_folder(self, machine: Machine) -> str:
        root = machine.slots(self._record).get(ROOT_DISK)
        return folder_of(root.path if root else machine.vmx_path)

    def check_existing(self, path: str, replaced: str = "") -> None:
        """Two guests that write to one disk ruin it."""
        if self._datastores.size_of(path) is None:
            raise HostError(Code.INVALID, f"disks: the host has no {path}; give the path of a disk on a datastore")
        if user := self._machines.user_of(path, other_than=replaced):
            raise HostError(Code.INVALID, f"disks: {user} uses {path}; remove it there first")

    def attach(self, machine: Machine, path: str, tuning: VirtualMachineDiskTuning, os_type: OsType) -> None:
        size = self._datastores.size_of(path) or 0
        self._machines.reconfigure(machine, deviceChange=devices.adding_disk(machine, path, size, tuning, os_type))

    def add(self, machine: Machine, disk: VirtualMachineDisk, os_type: OsType) -> None:
        """One of ours that was detached by hand comes back."""
        name, tuning = disk["name"], cast(VirtualMachineDiskTuning, disk)
        if path := disk.get("path"):
            self._record.setdefault("diskNames", {})[path] = name
            self._volumes.save()
            self.attach(machine, path, tuning, os_type)
            return
        blank: Volume = {"role": "ephemeral"} if name == EPHEMERAL_DISK else {"role": "data", "name": name}
        volume = self._volumes.named(name, blank["role"])
        if volume and (self._datastores.size_of(volume["path"]) is None or self._machines.user_of(volume["path"], "")):
            self._task.notes.append(
                f'the earlier disk "{name}", {volume["path"]}, is gone or in use, so it is not attached again'
            )
            self._volumes.give_up(volume)
            volume = None
        if volume is None:
            home = self.home_folder(machine)
            folder = home if name == EPHEMERAL_DISK else lasting_folder(disk.get("storagePool") or datastore_of(home))
            volume = self._volumes.make_blank({**blank, "provisional": True}, machine.name, folder, disk["size"])
        self.attach(machine, volume["path"], tuning, os_type)
        volume.pop("provisional", None)

    def remove(self, machine: Machine, name: str, delete: bool) -> None:
        slot = machine.slots(self._record)[name]
        self._machines.reconfigure(machine, deviceChange=[devices.change("remove", slot.disk)])
        self._record.get("diskNames", {}).pop(slot.path, None)
        if delete and slot.volume:
            self._volumes.delete([slot.volume])
            return
        self._task.notes.append(f'disk "{name}" is kept at {slot.disk.backing.fileName}')
        if slot.volume:
            self._volumes.give_up(slot.volume)

    def rename(self, machine: Machine, before: str, after: str) -> None:
        slot = machine.slots(self._record)[before]
        if slot.volume:
            slot.volume["name"] = after
        else:
            self._record.setdefault("diskNames", {})[slot.path] = after

    def grow(self, machine: Machine, name: str, size: int) -> None:
        slot = machine.slots(self._record)[name]
        if size > size_of(slot):
            self._machines.reconfigure(machine, deviceChange=[devices.growing(slot.disk, size)])

    def tune(self, machine: Machine, name: str, tuning: VirtualMachineDiskTuning, os_type: OsType) -> None:
        slot = machine.slots(self._record)[name]
        if "iops" in tuning:
            slot.disk.storageIOAllocation = devices.limit_of(tuning["iops"])
        if "bus" not in tuning:
            self._machines.reconfigure(machine, deviceChange=[devices.change("edit", slot.disk)])
            return
        if not slot.volume:
            # It may go by its place, which is about to change.
            self._record.setdefault("diskNames", {})[slot.path] = name
            self._volumes.save()
        changes = devices.moving_disk(machine, slot.disk, tuning["bus"], os_type)
        self._machines.reconfigure(machine, deviceChange=changes)

    def swap_in_staged(self, machine: Machine) -> None:
        """In one call, so that the machine has all its old disks or all its new ones."""
        slots, changes = machine.slots(self._record), []
        for name in (ROOT_DISK, EPHEMERAL_DISK):
            if not (staged := self._volumes.named(name, name, provisional=True)):
                continue
            size = self._datastores.size_of(staged["path"]) or 0
            if name not in slots:
                changes += devices.adding_disk(machine, staged["path"], size, {}, "LINUX")
                continue
            old = slots[name].disk
            new = devices.disk_at(staged["path"], size, old.controllerKey, old.unitNumber)
            new.storageIOAllocation = old.storageIOAllocation
            changes += [devices.change("remove", old), devices.change("add", new)]
            if slots[name].volume is None:
                self._task.notes.append(f"{slots[name].path} is kept, since the provider did not make it")
        self._machines.reconfigure(machine, deviceChange=changes)
