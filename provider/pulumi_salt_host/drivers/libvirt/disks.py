"""Changes to a guest's disks."""

import math
import os
import stat
from xml.etree.ElementTree import Element

from pulumi_salt_host.core.task import Task
from pulumi_salt_host.drivers.libvirt import disk_tuning, template
from pulumi_salt_host.drivers.libvirt.bindings import libvirt
from pulumi_salt_host.drivers.libvirt.definition import Definition
from pulumi_salt_host.drivers.libvirt.domain import Domain
from pulumi_salt_host.drivers.libvirt.hypervisor import Hypervisor
from pulumi_salt_host.drivers.libvirt.layout import Slot, layout
from pulumi_salt_host.drivers.libvirt.markup import child, drop
from pulumi_salt_host.drivers.libvirt.pools.base import Pool, format_by_name
from pulumi_salt_host.drivers.libvirt.view import disk_size
from pulumi_salt_host.drivers.libvirt.volume_moves import format_of
from pulumi_salt_host.drivers.libvirt.volumes import Volumes
from pulumi_salt_host.guests.records import Record, Volume
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import EPHEMERAL_DISK, ROOT_DISK
from pulumi_salt_host.protocol.properties import VirtualMachineDisk
from pulumi_salt_host.storage.formats import MIB


class Disks:
    def __init__(self, hypervisor: Hypervisor, volumes: Volumes, record: Record, task: Task) -> None:
        self._hypervisor = hypervisor
        self._storage = hypervisor.storage
        self._volumes = volumes
        self._record = record
        self._task = task

    def slots(self, definition: Definition) -> dict[str, Slot]:
        return layout(definition, self._record, self._storage)

    def home_pool(self, definition: Definition) -> str:
        """That of its root disk, or of the one that a rebuild has made for it."""
        root, staged = self.slots(definition).get(ROOT_DISK), self._volumes.named(ROOT_DISK, "root", provisional=True)
        path = staged["path"] if staged else root and root.path
        return (path and self._storage.pool_of(path)) or self._hypervisor.default_pool

    def check_existing(self, disk: VirtualMachineDisk, replaced: str | None = None) -> None:
        """Two guests that write to one disk ruin it."""
        path = disk["path"]
        if not ((os.path.isabs(path) or self._storage.block_pool(path)) and self._storage.exists(path)):
            cure = "give the path of a disk on the host, or rbd:POOL/IMAGE for an image in one of its Ceph pools"
            raise HostError(Code.INVALID, f"disks: the host has no {path}; {cure}")
        if os.path.exists(path) and not (os.path.isfile(path) or stat.S_ISBLK(os.stat(path).st_mode)):
            raise HostError(Code.INVALID, f"disks: {path} is neither a file nor a block device; give a disk")
        if disk.get("shareable"):
            return
        usage = self._hypervisor.usage()
        if user := usage.user_of(path, replaced):
            raise HostError(Code.INVALID, f"disks: {user} uses {path}; remove it there first")
        self._hypervisor.sharing.ask([path], self._task)
        elsewhere = list(self._hypervisor.sharing.users(path, self._task))
        for host, other in (
            each for each in elsewhere if each[1]["guestId"] not in (replaced or "", self._record["id"])
        ):
            if "volume" in disk and other["guestId"]:
                raise HostError(
                    Code.IN_USE, f'disks: {other["description"]} on "{host}" has the volume; remove it there'
                )
            if other["isUp"]:
                raise HostError(Code.INVALID, f'disks: {other["description"]} on "{host}" runs with {path}; stop it')
        if not (usage.user_of(path) or any(other["isUp"] for _, other in elsewhere)) and (
            opener := self._storage.at(path).opener(path)
        ):
            raise HostError(Code.INVALID, f"disks: {opener} has {path} open; close it there first")
        self._format_of(disk)

    def _format_of(self, disk: VirtualMachineDisk) -> str:
        if "diskFormat" in disk:
            return format_of({"path": disk["path"], "diskFormat": disk["diskFormat"]})
        return self._storage.format_of(disk["path"])

    def comes_back(self, name: str) -> bool:
        """It is ours, and was detached by hand."""
        volume = self._volumes.named(name, "ephemeral" if name == EPHEMERAL_DISK else "data")
        return bool(volume and self._storage.exists(volume["path"]))

    def left_over(self) -> list[str]:
        return [
            volume["path"]
            for volume in self._record["volumes"]
            if volume.get("provisional") and not volume.get("former")
        ]

    def attached_as(self, path: str, serial: str, target: str, disk_format: str) -> Element:
        device = template.disk_device(serial, target)
        self._storage.set_source(device, path, disk_format)
        return device

    def device(self, disk: VirtualMachineDisk, *definitions: Definition) -> tuple[Element, Volume | None]:
        """With the volume that was made for it. One of ours that was detached by hand comes back."""
        name, made = disk["name"], None
        target = template.free_target("vd", [drive.target for d in definitions for drive in d.drives])
        if path := disk.get("path"):
            self._record["borrowed"] = sorted({*self._record.get("borrowed", []), path})
            self._volumes.save()
            device = self.attached_as(path, name, target, self._format_of(disk))
            if disk.get("shareable"):
                child(device, "shareable")
                # Each QEMU would have a cache of its own.
                if not path.startswith("/"):
                    child(device, "driver").set("cache", "none")
            return device, None
        blank: Volume = {"role": "ephemeral"} if name == EPHEMERAL_DISK else {"role": "data", "name": name}
        volume = self._volumes.named(name, blank["role"])
        if volume:
            self._volumes.require_reach(volume)
        if volume and (not self._storage.exists(volume["path"]) or self._hypervisor.usage().user_of(volume["path"])):
            if not self._storage.exists(volume["path"]):
                # What a make that was cut short has left.
                self._storage.delete(volume["path"])
            self._task.notes.append(
                f'the earlier disk "{name}", {volume["path"]}, is gone or in use, so it is not attached again'
            )
            self._volumes.give_up(volume)
            volume = None
        if volume is None:
            pool = disk.get("storagePool") or self.home_pool(definitions[0])
            try:
                volume = made = self._volumes.make_blank(blank, definitions[0].name, pool, disk["size"])
            except Exception:
                blank["provisional"] = True
                self._volumes.save()
                raise
        return self.attached_as(volume["path"], name, target, format_by_name(volume["path"]) or "qcow2"), made

    def add(self, domain: Domain, disk: VirtualMachineDisk) -> None:
        device, made = self.device(disk, domain.live(), domain.config())
        try:
            self._attach(domain, device, disk)
        except libvirt.libvirtError:
            if made:
                made["provisional"] = True
                self._volumes.save()
            raise

    @staticmethod
    def _attach(domain: Domain, device: Element, disk: VirtualMachineDisk) -> None:
        config, bus = domain.config(), disk["bus"].lower()
        # It would be sorted in behind that CD drive, and so ahead of the disk that boots.
        if config.disks and bus in (drive.bus for drive in config.drives[: config.drives.index(config.disks[0])]):
            with domain.editing() as config:
                disk_tuning.keep_first(config)
        known = config.devices.findall("controller")
        disk_tuning.tune(device, disk)
        disk_tuning.place(device, bus, config, domain.live())
        for controller in config.devices.findall("controller")[len(known) :]:
            domain.attach(controller)
        domain.attach(device)

    def remove(self, domain: Domain, name: str, delete: bool) -> None:
        slot = self.slots(domain.live())[name]

        def find(definition: Definition) -> Element | None:
            return next((d.element for d in definition.disks if self._storage.path_of(d) == slot.top), None)

        # Once for each target that it is on.
        while find(domain.live()) is not None or find(domain.config()) is not None:
            domain.detach(f'disk "{name}"', find, self._task)
        self._record["borrowed"] = [path for path in self._record.get("borrowed", []) if path != slot.path]
        if delete and slot.volume and slot.disk.is_this_guests_alone:
            self._volumes.delete([slot.volume])
            return
        self._task.notes.append(f'disk "{name}" is kept at {slot.top}')
        if slot.volume:
            self._volumes.give_up(slot.volume)

    def rename(self, domain: Domain, path: str, name: str) -> None:
        with domain.editing() as config:
            slot = next(slot for slot in self.slots(config).values() if slot.path == path)
            child(slot.disk.element, "serial").text = name
        if slot.volume:
            slot.volume["name"] = name

    def grow(self, domain: Domain, name: str, size: int) -> None:
        slot = self.slots(domain.live())[name]
        # blockResize shrinks a disk as readily as it grows one.
        if size <= (disk_size(domain, slot, self._storage) or size):
            return
        if domain.is_active():
            pool = self._storage.at(slot.top)
            pool.make_room(slot.top, size * MIB, self._task)
            domain.handle.blockResize(slot.disk.target, pool.rounded(size * MIB), libvirt.VIR_DOMAIN_BLOCK_RESIZE_BYTES)
        else:
            self._storage.grow(slot.top, slot.disk.format, size, self._task)

    def round_up(self, domain: Domain, name: str, pool: Pool) -> None:
        """Before a running guest's disk moves there, since QEMU copies only between disks of one size."""
        disk = self.slots(domain.live())[name].disk
        if domain.is_active() and (size := domain.handle.blockInfo(disk.target)[0]) % pool.unit:
            path = self._storage.path_of(disk)
            self._storage.at(path).make_room(path, pool.rounded(size), self._task)
            domain.handle.blockResize(disk.target, pool.rounded(size), libvirt.VIR_DOMAIN_BLOCK_RESIZE_BYTES)

    def flatten_root(self, domain: Domain) -> None:
        slot = self.slots(domain.live())[ROOT_DISK]
        if not domain.is_active():
            self._storage.flatten(slot.top)
        else:
            # An earlier run's job goes on without it.
            if not domain.handle.blockJobInfo(slot.disk.target):
                domain.handle.blockPull(slot.disk.target)
            status = "copying the image into its root disk"
            self._task.wait(status, lambda: not domain.handle.blockJobInfo(slot.disk.target), math.inf, harmless=True)
        with domain.editing() as config:
            root = self.slots(config)[ROOT_DISK]
            if self._storage.chain(root.disk) == [root.top]:
                drop(root.disk.element, "backingStore")
