"""Changes to a guest's disks."""

import math
import os
import stat
from xml.etree.ElementTree import Element

from pulumi_salt_host.core.task import Task
from pulumi_salt_host.drivers.libvirt import template
from pulumi_salt_host.drivers.libvirt.bindings import libvirt
from pulumi_salt_host.drivers.libvirt.definition import Definition
from pulumi_salt_host.drivers.libvirt.domain import Domain
from pulumi_salt_host.drivers.libvirt.hypervisor import Hypervisor
from pulumi_salt_host.drivers.libvirt.layout import Slot, layout
from pulumi_salt_host.drivers.libvirt.markup import child, drop
from pulumi_salt_host.drivers.libvirt.view import disk_size
from pulumi_salt_host.drivers.libvirt.volumes import Volumes
from pulumi_salt_host.guests.records import Record, Volume
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import EPHEMERAL_DISK, ROOT_DISK
from pulumi_salt_host.protocol.properties import VirtualMachineDisk
from pulumi_salt_host.storage.formats import MIB, existing_disk_format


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
        root = self.slots(definition).get(ROOT_DISK)
        return (root and self._storage.pool_of(root.path)) or self._hypervisor.default_pool

    def check_existing(self, path: str, replaced: str | None = None) -> None:
        """Two guests that write to one disk ruin it."""
        if not (os.path.isabs(path) and self._storage.exists(path)):
            raise HostError(Code.INVALID, f"disks: the host has no {path}; give the path of a disk on the host")
        if os.path.exists(path) and not (os.path.isfile(path) or stat.S_ISBLK(os.stat(path).st_mode)):
            raise HostError(Code.INVALID, f"disks: {path} is neither a file nor a block device; give a disk")
        if user := self._hypervisor.usage().user_of(path, replaced):
            raise HostError(Code.INVALID, f"disks: {user} uses {path}; remove it there first")
        self._hypervisor.sharing.ask([path], self._task)
        for host, other in self._hypervisor.sharing.users(path, self._task):
            if other["isUp"]:
                raise HostError(Code.INVALID, f'disks: {other["description"]} on "{host}" runs with {path}; stop it')
        existing_disk_format(self._storage.head(path), path)

    def device(self, disk: VirtualMachineDisk, *definitions: Definition) -> tuple[Element, Volume | None]:
        """With the volume that was made for it. One of ours that was detached by hand comes back."""
        name, made = disk["name"], None
        target = template.free_target("vd", [drive.target for d in definitions for drive in d.drives])
        if path := disk.get("path"):
            self._record["borrowed"] = sorted({*self._record.get("borrowed", []), path})
            self._volumes.save()
            found_format = existing_disk_format(self._storage.head(path), path)
            is_block = os.path.exists(path) and not os.path.isfile(path)
            return template.disk_device(path, name, target, found_format, is_block), None
        blank: Volume = {"role": "ephemeral"} if name == EPHEMERAL_DISK else {"role": "data", "name": name}
        volume = self._volumes.named(name, blank["role"])
        if volume:
            self._volumes.require_reach(volume)
        if volume and (not self._storage.exists(volume["path"]) or self._hypervisor.usage().user_of(volume["path"])):
            self._task.notes.append(
                f'the earlier disk "{name}", {volume["path"]}, is gone or in use, and is left alone'
            )
            self._volumes.give_up(volume)
            volume = None
        if volume is None:
            pool = disk.get("storagePool") or self.home_pool(definitions[0])
            volume = made = self._volumes.make_blank(blank, definitions[0].name, pool, disk["size"])
        return template.disk_device(volume["path"], name, target, "qcow2", is_block=False), made

    def add(self, domain: Domain, disk: VirtualMachineDisk) -> None:
        device, made = self.device(disk, domain.live(), domain.config())
        try:
            domain.attach(device)
        except libvirt.libvirtError:
            if made:
                made["provisional"] = True
                self._volumes.save()
            raise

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
            domain.handle.blockResize(slot.disk.target, size * MIB, libvirt.VIR_DOMAIN_BLOCK_RESIZE_BYTES)
        else:
            self._storage.grow(slot.top, slot.disk.format, size)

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
