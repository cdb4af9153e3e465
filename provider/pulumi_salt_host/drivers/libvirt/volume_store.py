"""The storage of Volume resources, in libvirt's pools."""

import os
from collections.abc import Callable, Collection, Sequence
from typing import cast

from pulumi_salt_host.core.task import Task
from pulumi_salt_host.drivers.libvirt.bindings import libvirt
from pulumi_salt_host.drivers.libvirt.domain import Domain
from pulumi_salt_host.drivers.libvirt.driver import LibvirtDriver
from pulumi_salt_host.drivers.libvirt.layout import Slot, layout
from pulumi_salt_host.drivers.libvirt.pools.base import format_by_name
from pulumi_salt_host.drivers.libvirt.room import Need, check_room, check_unit
from pulumi_salt_host.drivers.libvirt.snapshots import Snapshots, refuse_if_held
from pulumi_salt_host.drivers.libvirt.usage import resolved
from pulumi_salt_host.drivers.libvirt.volume_moves import MovingStorage, VolumeMove, format_of, paths_of
from pulumi_salt_host.guests.driver import Guest
from pulumi_salt_host.guests.volume_objects import VolumeObjects, guest_label, storage_of
from pulumi_salt_host.guests.volume_store import Storage, VolumeStore
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.objects import VOLUME
from pulumi_salt_host.protocol.properties import GuestProperties, VolumeProperties
from pulumi_salt_host.protocol.words import format_size
from pulumi_salt_host.storage.formats import MIB, in_mib, inspect_image
from pulumi_salt_host.storage.image_cache import FILE_STEM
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
        pool, stored = wanted.get("storagePool", self._hypervisor.default_pool), 0
        check_unit(self._storage, "size", pool, wanted["size"] * MIB)
        if "image" in wanted:
            image = probe(_source(wanted), self.driver.context, ImageKind(Unpacker.disk, inspect_image), self.task)
            _require_room(wanted, image.size)
            stored = image.stored
        check_room(self._storage, [Need("size", pool, wanted["size"] * MIB, stored * MIB)])

    def place(self, volume_id: str, wanted: VolumeProperties) -> Storage:
        pool = wanted.get("storagePool", self._hypervisor.default_pool)
        path = self._new_path(pool, f"volume-{volume_id[:8]}", wanted.get("shareable", False))
        storage: Storage = {"path": path, "diskFormat": format_by_name(path) or "raw"}
        return {**storage, "mount": mount} if (mount := self._storage.mount_of(path)) else storage

    def make(self, storage: Storage, wanted: VolumeProperties) -> None:
        path, images = storage["path"], self._hypervisor.images
        self._storage.make(path, storage["diskFormat"], wanted["size"], task=self.task)
        if "image" in wanted:
            cache = self._storage.files_pool(self._storage.pool_of(path), self._hypervisor.default_pool)
            image = images.obtain(wanted["image"], _source(wanted), cache, path, self.task)
            _require_room(wanted, image["size"])
            with images.held(image):
                self._storage.fill(path, image["path"], image["diskFormat"], wanted["size"], self.task)
            self._release_image(path)

    def measure(self, storage: Storage) -> VolumeProperties | None:
        for path in paths_of(storage):
            self._require_reach(path, storage.get("mount") if path == storage["path"] else None)
        if not (path := next(filter(self._storage.exists, self._candidates(storage)), "")):
            return None
        if (size := self._storage.size_of(path, format_of({**storage, "path": path}))) is None:
            raise HostError(Code.FAILED, f"the size of {path} cannot be read")
        # In a move that was cut short it is in neither pool, so that the next `up` comes here.
        pool = self._storage.told_pool(path) if len(paths_of(storage)) == 1 else None
        return {"size": size, "storagePool": pool} if pool else {"size": size}

    def holders(self, paths: Collection[str]) -> dict[str, list[str]]:
        if not paths:
            return {}
        users = self._hypervisor.usage().guests_by_file
        storages = map(storage_of, self.driver.notes(VOLUME).all().values())
        copies = {storage["path"]: self._candidates(storage) for storage in storages if "path" in storage}

        def of(path: str) -> list[str]:
            found = (user for each in copies.get(path, [path]) for user in users.get(resolved(each), []))
            return sorted({user.guest_id for user in found if user.guest_id})

        return {path: of(path) for path in paths}

    def check_growth(self, storage: Storage, size: int, holders: Sequence[Guest]) -> None:
        path, pool = storage["path"], self._storage.at(storage["path"])
        if problem := pool.growth_problem(path, format_of(storage)):
            raise HostError(Code.REFUSED, f"size: {problem}")
        for guest in holders:
            if (slot := self._slot(guest, path)) and slot.overlays:
                raise HostError(Code.REFUSED, "size: the volume has an external snapshot; commit that snapshot first")
        if pool.is_thick:
            check_unit(self._storage, "size", pool.name, size * MIB)
            check_room(self._storage, [Need("size", pool.name, size * MIB - pool.allocation(path), grown=path)])

    def grow(self, storage: Storage, size: int, holders: Sequence[Guest]) -> None:
        self.check_growth(storage, size, holders)
        self._require_no_peer("size", storage["path"])
        self._storage.at(storage["path"]).make_room(storage["path"], size * MIB, self.task)
        if not self._tell_size(storage, size, holders):
            self._storage.grow(storage["path"], format_of(storage), size, self.task)

    def check_move(self, storage: Storage, pool: str, holders: Sequence[Guest]) -> None:
        path = storage["path"]
        if len(paths_of(storage)) > 1 or self._storage.pool_of(path) == pool:
            self._storage.require_pool(pool)
            return
        if len(holders) > 1:
            raise HostError(Code.REFUSED, "storagePool: several guests hold the volume; remove it from all but one")
        for guest in holders:
            slot, snapshots = self._slot(guest, path), Snapshots(self._domain(guest), self._storage)
            refuse_if_held("storagePool", "moving the volume", snapshots.holding(path))
            if not slot or slot.overlays or slot.volume or "heldVolumes" not in guest.record:
                reason = "uses it under an external snapshot, or not as `disks[].volume`"
                raise HostError(Code.REFUSED, f"storagePool: {guest_label(guest)} {reason}; change that first")
            domain = self._domain(guest)
            if not self._storage.can_be_copied(slot.disk, domain.live()):
                reason = "has it encrypted or on several targets"
                raise HostError(Code.REFUSED, f"storagePool: {guest_label(guest)} {reason}; move it by hand")
            if not domain.is_active() and domain.power_state() != "STOPPED":
                reason = "has its memory saved to a file"
                raise HostError(Code.REFUSED, f"storagePool: {guest_label(guest)} {reason}; start or stop it first")
        size = self._storage.at(path).capacity(path, format_of(storage)) or 0
        if (rounded := self._storage.pool(pool).rounded(size)) != size:
            cure = f"grow the volume to {format_size(in_mib(rounded))} first"
            raise HostError(Code.REFUSED, f'storagePool: the pool "{pool}" has no disks of its size; {cure}')
        check_room(self._storage, [Need("storagePool", pool, size, min(size, self._storage.allocation([path])))])

    def move(self, storage: Storage, pool: str, holders: Sequence[Guest], save: Callable[[], None]) -> None:
        if self._storage.pool_of(path := storage["path"]) == pool:
            return
        self.check_move(storage, pool, holders)
        self._require_no_peer("storagePool", path)
        note = next(n for n in self.driver.notes(VOLUME).all().values() if n["details"].get("path") == path)
        target = self._new_path(pool, f"volume-{note['id'][:8]}", note["properties"].get("shareable", False))
        for guest in holders:
            # Or it could pass for the guest's root disk.
            guest.record["borrowed"] = sorted({*guest.record.get("borrowed", []), target})
            self.driver.records.save(guest.record)
        self._moving(storage, holders, save).run(target)

    def tidy(self, storage: Storage, holders: Sequence[Guest], save: Callable[[], None]) -> None:
        self._moving(storage, holders, save).settle()
        mount = self._storage.mount_of(storage["path"])
        if mount and mount != storage.get("mount") and self._storage.exists(storage["path"]):
            storage["mount"] = mount
            save()

    def delete(self, storage: Storage) -> None:
        path, sharing = storage["path"], self._hypervisor.sharing
        self._require_reach(path, storage.get("mount"))
        sharing.ask([path], self.task)
        elsewhere = (f'{user["description"]} on "{host}"' for host, user in sharing.users(path, self.task))
        user = self._hypervisor.usage().user_of(path) or next(elsewhere, None)
        if user := user or self._storage.holder_of(path, self.task):
            raise HostError(Code.IN_USE, f"the volume is not deleted, since {user} uses it; remove it there first")
        self._storage.delete(path)
        self._release_image(path)

    def existing(self, path: str) -> Storage:
        in_pool = self._storage.block_pool(path)
        if not (in_pool.exists(path) if in_pool else os.path.isabs(path) and os.path.isfile(path)):
            raise HostError(Code.ABSENT, f"the host has no disk {path}; check the path")
        if any(user.overlay for user in self._hypervisor.usage().by_file.get(resolved(path), [])):
            raise HostError(Code.REFUSED, f"{path} is the backing file of another disk; import that other disk")
        if os.path.basename(path).startswith(FILE_STEM):
            raise HostError(Code.REFUSED, f"{path} is the host's copy of an image; give it as a new Volume's image")
        storage: Storage = {"path": path, "diskFormat": self._format_in_use(path) or self._storage.format_of(path)}
        return {**storage, "mount": mount} if (mount := self._storage.mount_of(path)) else storage

    def _require_reach(self, path: str, mount: str | None) -> None:
        """Without its pool, nothing can tell whether a disk in LVM or Ceph is still there."""
        self._storage.require_reach(path, mount)
        is_unseen = not path.startswith("/") or (path.startswith("/dev/") and not os.path.exists(path))
        if is_unseen and not self._storage.pool_of(path):
            raise HostError(Code.FAILED, f"no pool of the host has {path}; create its storage pool again")

    def _require_no_peer(self, name: str, path: str) -> None:
        """Its guest may have been migrated by hand."""
        self._hypervisor.sharing.ask([path], self.task)
        for host, user in self._hypervisor.sharing.users(path, self.task):
            raise HostError(Code.IN_USE, f'{name}: {user["description"]} on "{host}" uses the volume')

    def _format_in_use(self, path: str) -> str | None:
        """A guest that has it knows better than its first bytes, which that guest may have written."""
        for guest_id in self.holders([path])[path]:
            handle = self._hypervisor.connection.lookupByUUIDString(guest_id)
            for disk in Domain(handle, self._hypervisor.deadlines).live().disks:
                if self._storage.path_of(disk) == path and disk.format == "raw":
                    return "raw"
        return None

    def _tell_size(self, storage: Storage, size: int, holders: Sequence[Guest]) -> bool:
        """Whether a running guest has it."""
        domains = [(self._domain(guest), self._slot(guest, storage["path"])) for guest in holders]
        running = [(domain, slot) for domain, slot in domains if slot and domain.is_active()]
        for domain, slot in running:
            # blockResize shrinks a disk as readily as it grows one.
            if domain.handle.blockInfo(slot.disk.target)[0] <= size * MIB:
                domain.handle.blockResize(slot.disk.target, size * MIB, libvirt.VIR_DOMAIN_BLOCK_RESIZE_BYTES)
        return bool(running)

    @staticmethod
    def _candidates(storage: Storage) -> list[str]:
        """The paths that may have its newest data."""
        moving = cast(MovingStorage, storage)
        return [storage["path"], *([moving["copyPath"]] if moving.get("isCopyWhole") else [])]

    def _new_path(self, pool: str, stem: str, is_shareable: bool) -> str:
        # Two QEMUs cannot write one qcow2 file.
        return self._storage.new_path(pool, stem, "raw") if is_shareable else self._storage.new_disk_path(pool, stem)

    def _moving(self, storage: Storage, holders: Sequence[Guest], save: Callable[[], None]) -> VolumeMove:
        return VolumeMove(self._hypervisor, self.task, storage, self._domain(holders[0]) if holders else None, save)

    def _domain(self, guest: Guest) -> Domain:
        return Domain(self._hypervisor.connection.lookupByUUIDString(guest.record["id"]), self._hypervisor.deadlines)

    def _slot(self, guest: Guest, path: str) -> Slot | None:
        slots = layout(self._domain(guest).live(), guest.record, self._storage)
        return next((slot for slot in slots.values() if path in slot.chain), None)

    def _release_image(self, path: str) -> None:
        sharing = self._hypervisor.sharing
        self._hypervisor.images.release(
            path, lambda copy: not sharing.is_settled(copy, self.task) or self._hypervisor.usage().user_of(copy)
        )


def handler(driver: LibvirtDriver, task: Task) -> VolumeObjects:
    return VolumeObjects(LibvirtVolumes(driver, task))
