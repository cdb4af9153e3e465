"""The storage of Volume resources, in libvirt's pools."""

import os
from collections.abc import Collection, Sequence

from pulumi_salt_host.core.task import Task
from pulumi_salt_host.drivers.libvirt.bindings import libvirt
from pulumi_salt_host.drivers.libvirt.domain import Domain
from pulumi_salt_host.drivers.libvirt.driver import LibvirtDriver
from pulumi_salt_host.guests.driver import Guest
from pulumi_salt_host.guests.volume_objects import VolumeObjects
from pulumi_salt_host.guests.volume_store import Storage, VolumeStore
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.properties import GuestProperties, VolumeProperties
from pulumi_salt_host.protocol.words import format_size
from pulumi_salt_host.storage.formats import MIB, existing_disk_format, inspect_image
from pulumi_salt_host.storage.image_probing import probe
from pulumi_salt_host.storage.image_reading import ImageKind
from pulumi_salt_host.storage.unpacking import Unpacker


def _source(wanted: VolumeProperties) -> GuestProperties:
    source: GuestProperties = {"image": wanted["image"]}
    if "imageChecksum" in wanted:
        source["imageChecksum"] = wanted["imageChecksum"]
    if "imageSums" in wanted:
        source["imageSums"] = wanted["imageSums"]
    return source


def _require_room(wanted: VolumeProperties, image_size: int) -> None:
    if wanted["size"] < image_size:
        raise HostError(Code.INVALID, f"size: it is less than the image's {format_size(image_size)}; raise it")


class LibvirtVolumes(VolumeStore):
    content_type = "BLOCK"

    def __init__(self, driver: LibvirtDriver, task: Task) -> None:
        super().__init__(driver, task)
        self._hypervisor = driver.hypervisor
        self._storage = driver.hypervisor.storage

    def validate(self, wanted: VolumeProperties) -> None:
        self._storage.require_pool(wanted.get("storagePool", self._hypervisor.default_pool))
        if "image" in wanted:
            kind = ImageKind(Unpacker.disk, inspect_image)
            _require_room(wanted, probe(_source(wanted), self.driver.context, kind, self.task).size)

    def place(self, volume_id: str, wanted: VolumeProperties) -> Storage:
        # Two QEMUs cannot write one qcow2 file.
        disk_format = "raw" if wanted.get("shareable") else "qcow2"
        pool = wanted.get("storagePool", self._hypervisor.default_pool)
        storage: Storage = {"path": self._storage.new_path(pool, f"volume-{volume_id[:8]}", disk_format)}
        if mount := self._storage.mounts.identity(os.path.dirname(storage["path"])):
            storage["mount"] = mount
        return {**storage, "diskFormat": disk_format}

    def make(self, storage: Storage, wanted: VolumeProperties) -> None:
        path, images = storage["path"], self._hypervisor.images
        self._storage.make(path, storage["diskFormat"], wanted["size"])
        if "image" in wanted:
            if storage["diskFormat"] != "qcow2":
                raise HostError(Code.INVALID, "image: a shareable volume starts blank; remove one of the two")
            image = images.obtain(wanted["image"], _source(wanted), str(self._storage.pool_of(path)), path, self.task)
            _require_room(wanted, image["size"])
            with images.held(image):
                self._storage.fill(path, image["path"], image["diskFormat"], wanted["size"])
            self._release_image(path)

    def measure(self, storage: Storage) -> VolumeProperties | None:
        path = storage["path"]
        self._storage.require_reach(path, storage.get("mount"))
        if not self._storage.exists(path):
            return None
        if (size := self._storage.size_in_file(path, storage.get("diskFormat", "raw"))) is None:
            raise HostError(Code.FAILED, f"the size of {path} cannot be read")
        pool = self._storage.pool_of(path)
        return {"size": size, "storagePool": pool} if pool else {"size": size}

    def holders(self, paths: Collection[str]) -> dict[str, list[str]]:
        users = self._hypervisor.usage().by_file if paths else {}
        return {
            path: sorted({u.guest_id for u in users.get(os.path.realpath(path), []) if u.guest_id}) for path in paths
        }

    def grow(self, storage: Storage, size: int, holders: Sequence[Guest]) -> None:
        connection, deadlines = self._hypervisor.connection, self._hypervisor.deadlines
        domains = [Domain(connection.lookupByUUIDString(guest.record["id"]), deadlines) for guest in holders]
        running = [domain for domain in domains if domain.is_active()]
        for domain in running:
            disk = next(d for d in domain.live().disks if self._storage.path_of(d) == storage["path"])
            domain.handle.blockResize(disk.target, size * MIB, libvirt.VIR_DOMAIN_BLOCK_RESIZE_BYTES)
        if not running:
            self._storage.grow(storage["path"], storage["diskFormat"], size)

    def delete(self, storage: Storage) -> None:
        path, sharing = storage["path"], self._hypervisor.sharing
        self._storage.require_reach(path, storage.get("mount"))
        sharing.ask([path], self.task)
        elsewhere = (f'{user["description"]} on "{host}"' for host, user in sharing.users(path, self.task))
        if user := self._hypervisor.usage().user_of(path) or next(elsewhere, None):
            raise HostError(Code.IN_USE, f"the volume is not deleted, since {user} uses it; remove it there first")
        self._storage.delete(path)
        self._release_image(path)

    def existing(self, path: str) -> Storage:
        if not (os.path.isabs(path) and os.path.isfile(path)):
            raise HostError(Code.ABSENT, f"the host has no disk {path}")
        if any(user.overlay for user in self._hypervisor.usage().by_file.get(os.path.realpath(path), [])):
            raise HostError(Code.REFUSED, f"another disk lies on {path}; import that one")
        return {"path": path, "diskFormat": existing_disk_format(self._storage.head(path), path)}

    def _release_image(self, path: str) -> None:
        sharing = self._hypervisor.sharing
        self._hypervisor.images.release(
            path, lambda copy: not sharing.is_settled(copy, self.task) or self._hypervisor.usage().user_of(copy)
        )


def handler(driver: LibvirtDriver, task: Task) -> VolumeObjects:
    return VolumeObjects(LibvirtVolumes(driver, task))
