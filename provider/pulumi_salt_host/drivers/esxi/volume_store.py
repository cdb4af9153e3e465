"""Volumes as VMDKs, outside every machine's folder."""

import secrets
from collections.abc import Collection, Sequence
from typing import Any, cast

from pyVmomi import vim

from pulumi_salt_host.core.task import Task
from pulumi_salt_host.drivers.esxi import devices
from pulumi_salt_host.drivers.esxi.datastores import Datastores, datastore_of
from pulumi_salt_host.drivers.esxi.declaration import image_problems, is_disk_path
from pulumi_salt_host.drivers.esxi.driver import EsxiDriver
from pulumi_salt_host.drivers.esxi.images import VMDKS
from pulumi_salt_host.drivers.esxi.imports import Import
from pulumi_salt_host.drivers.esxi.inventory import unreadable
from pulumi_salt_host.drivers.esxi.machine import Machine, chain_of
from pulumi_salt_host.drivers.esxi.restrictions import Restrictions
from pulumi_salt_host.drivers.esxi.snapshots import Snapshots
from pulumi_salt_host.drivers.esxi.volumes import copy_image, lasting_folder, size_of_source
from pulumi_salt_host.guests.driver import Guest
from pulumi_salt_host.guests.volume_objects import VolumeObjects
from pulumi_salt_host.guests.volume_store import Storage, VolumeStore
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.properties import GuestProperties, VolumeProperties
from pulumi_salt_host.protocol.words import format_size, nearest, quoted
from pulumi_salt_host.storage.image_probing import probe


def _check_size(wanted: VolumeProperties, image_size: int) -> None:
    if (size := wanted.get("size", image_size)) < image_size:
        raise HostError(
            Code.INVALID, f"size: {format_size(size)} is less than the image's {format_size(image_size)}; raise it"
        )


class EsxiVolumeStore(VolumeStore):
    content_type = "BLOCK"

    def __init__(self, driver: EsxiDriver, task: Task) -> None:
        super().__init__(driver, task)
        self._session = driver.session
        self._machines = driver.machines
        self._datastores = Datastores(driver.session)

    def validate(self, wanted: VolumeProperties) -> None:
        if wanted.get("shareable"):
            raise HostError(Code.INVALID, "shareable: on ESXi one machine at a time holds a volume; remove it")
        self._datastore_for(wanted)
        restrictions = Restrictions(self._session, self.task)
        restrictions.check_write()
        restrictions.check_image(wanted.get("image"))
        if "image" not in wanted:
            return
        image = cast(GuestProperties, wanted)
        for name, reason in image_problems(image):
            raise HostError(Code.INVALID, f"{name}: {reason}")
        if is_disk_path(wanted["image"]):
            _check_size(wanted, size_of_source(self._datastores, wanted["image"]))
        else:
            _check_size(wanted, probe(image, self.driver.context, VMDKS, self.task).size)

    def place(self, volume_id: str, wanted: VolumeProperties) -> Storage:
        folder = lasting_folder(self._datastore_for(wanted))
        return {"path": f"{folder}/volume-{volume_id}-{secrets.token_hex(4)}.vmdk"}

    def make(self, storage: Storage, wanted: VolumeProperties) -> None:
        path = storage["path"]
        if "image" not in wanted:
            self._datastores.make(path, wanted["size"])
            return
        size, _ = copy_image(
            self._session,
            self.driver.context,
            self.task,
            cast(GuestProperties, wanted),
            path,
            lambda image_size: _check_size(wanted, image_size),
        )
        if wanted["size"] > size:
            self._datastores.grow(path, wanted["size"])

    def measure(self, storage: Storage) -> VolumeProperties | None:
        size = self._datastores.size_of(storage["path"])
        return None if size is None else {"size": size, "storagePool": datastore_of(storage["path"])}

    def check_growth(self, storage: Storage, size: int, holders: Sequence[Guest]) -> None:
        Restrictions(self._session, self.task).check_write()
        for machine in self._users(storage["path"]):
            disk, cannot = self._disk_of(machine, storage["path"]), "size: ESXi cannot grow it while"
            if names := [snapshot["name"] for snapshot in Snapshots(self._session, machine).all()]:
                reason = f'"{machine.name}" has the snapshot {quoted(names)}; delete that first'
            elif disk is None:
                reason = f'a disk of "{machine.name}" lies on top of it; consolidate that first'
            elif machine.power_state == "PAUSED":
                reason = f'"{machine.name}" is suspended; resume or stop that first'
            elif machine.power_state == "RUNNING" and not self._is_on_scsi(machine, disk):
                reason = f'"{machine.name}" runs with it on a controller that is not SCSI; stop that first'
            else:
                continue
            raise HostError(Code.REFUSED, f"{cannot} {reason}")

    def grow(self, storage: Storage, size: int, holders: Sequence[Guest]) -> None:
        """A running machine locks the file, so its own disk is changed."""
        self.check_growth(storage, size, holders)
        users = sorted(self._users(storage["path"]), key=lambda machine: machine.power_state != "RUNNING")
        if not users:
            self._datastores.grow(storage["path"], size)
            return
        self._machines.reconfigure(
            users[0], deviceChange=[devices.growing(self._disk_of(users[0], storage["path"]), size)]
        )

    def delete(self, storage: Storage) -> None:
        for machine in self._users(storage["path"]):
            raise HostError(Code.IN_USE, f'the volume is not deleted, since "{machine.name}" uses it; remove it there')
        self._datastores.delete_disk(storage["path"])
        if storage.get("provisional"):
            Import(self._session, self.task, storage["path"]).discard()

    def holders(self, paths: Collection[str]) -> dict[str, list[str]]:
        """A machine's snapshots hold it too."""
        machines = self._all_machines() if paths else []
        return {path: [machine.id for machine in machines if path in machine.disk_files] for path in paths}

    def existing(self, path: str) -> Storage:
        if not is_disk_path(path) or self._datastores.size_of(path) is None:
            raise HostError(Code.ABSENT, f'the host has no disk {path}; give one as "[DATASTORE] PATH.vmdk"')
        for machine in self._users(path):
            if any(path in chain_of(disk)[:-1] for disk in machine.disks):
                raise HostError(
                    Code.REFUSED, f"{path} holds only the differences from another disk; give that base disk"
                )
        return {"path": path}

    def _datastore_for(self, wanted: VolumeProperties) -> str:
        description = self.driver.describe()
        name, known = wanted.get("storagePool", description["defaults"]["storagePool"]), description["pools"]
        if name not in known:
            raise HostError(Code.INVALID, f'storagePool: the host has no datastore "{name}". {nearest(name, known)}')
        return name

    def _all_machines(self) -> list[Machine]:
        """One that cannot be read may hold any volume."""
        machines = self._machines.all()
        for machine in machines:
            if not machine.is_readable:
                raise unreadable(machine)
        return machines

    def _users(self, path: str) -> list[Machine]:
        return [machine for machine in self._all_machines() if path in machine.disk_files]

    @staticmethod
    def _disk_of(machine: Machine, path: str) -> Any:
        return next((disk for disk in machine.disks if disk.backing.fileName == path), None)

    @staticmethod
    def _is_on_scsi(machine: Machine, disk: Any) -> bool:
        return any(bus.key == disk.controllerKey for bus in machine.devices(vim.vm.device.VirtualSCSIController))


def handler(driver: EsxiDriver, task: Task) -> VolumeObjects:
    return VolumeObjects(EsxiVolumeStore(driver, task))
