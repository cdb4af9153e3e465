"""The StoragePool resource on libvirt. An object's id is its pool's UUID."""

import base64
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

from pulumi_salt_host.core.noted_objects import NotedObjects
from pulumi_salt_host.core.notes import new_note
from pulumi_salt_host.core.programs import run
from pulumi_salt_host.core.task import Task
from pulumi_salt_host.drivers.libvirt import template
from pulumi_salt_host.drivers.libvirt.bindings import libvirt
from pulumi_salt_host.drivers.libvirt.domain import Domain, look_up
from pulumi_salt_host.drivers.libvirt.driver import LibvirtDriver
from pulumi_salt_host.drivers.libvirt.markup import child, element, parse, render
from pulumi_salt_host.drivers.libvirt.pools import definitions, sources
from pulumi_salt_host.drivers.libvirt.pools.base import Pool
from pulumi_salt_host.drivers.libvirt.pools.ceph import Cluster, key_in, secret_of
from pulumi_salt_host.drivers.libvirt.pools.lvm import LvmPool
from pulumi_salt_host.drivers.libvirt.pools.rbd import RbdPool
from pulumi_salt_host.drivers.libvirt.pools.registry import pool_for
from pulumi_salt_host.drivers.libvirt.usage import User, resolved
from pulumi_salt_host.drivers.libvirt.volume_moves import paths_of
from pulumi_salt_host.guests.kept_images import KIND as IMAGE
from pulumi_salt_host.guests.locking import guest_lock
from pulumi_salt_host.guests.volume_objects import storage_of
from pulumi_salt_host.protocol.ceph_keys import is_digest, key_digest
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.properties import StoragePoolProperties
from pulumi_salt_host.storage.formats import MIB

_CURES = {
    "NFS": "source: the host cannot mount {source} ({error}). Check that the export exists and lets this host in, "
    "and that the host has its NFS client (nfs-common or nfs-utils)",
    "RBD": "libvirt cannot start the pool ({error}). Check that it has its RBD storage driver "
    "(libvirt-daemon-driver-storage-rbd)",
}


def _saved_at(handle: Any) -> Path:
    return Path("/etc/libvirt/storage", f"{handle.name()}.xml")


class StoragePools(NotedObjects[StoragePoolProperties]):
    noun = "storage pool"
    properties_type = StoragePoolProperties

    def __init__(self, driver: LibvirtDriver, task: Task) -> None:
        super().__init__(driver.notes("StoragePool"))
        self._forgotten = driver.notes("ForgottenStoragePool")
        self._driver = driver
        self._hypervisor = driver.hypervisor
        self._connection = driver.hypervisor.connection
        self._task = task

    def found(self) -> dict[str, StoragePoolProperties]:
        found, ids = {}, {self._uuid(key): key for key in self.notes.all()}
        for handle in self._connection.listAllStoragePools(libvirt.VIR_CONNECT_LIST_STORAGE_POOLS_PERSISTENT):
            object_id = ids.get(handle.UUIDString(), handle.UUIDString())
            try:
                if self._is_defined(handle) and (pool := self._read(object_id, handle)):
                    found[object_id] = pool
            except libvirt.libvirtError as error:
                if error.get_error_code() != libvirt.VIR_ERR_NO_STORAGE_POOL:
                    raise
        return found

    def validate(self, wanted: StoragePoolProperties) -> None:
        leaving, is_vacated = set(map(self._uuid, self.leaving)), False
        for handle in self._connection.listAllStoragePools():
            other = definitions.read_pool(parse(handle.XMLDesc())) or {}
            same = self._same_storage(wanted, other)
            if handle.UUIDString() in leaving or self._is_left_behind(handle, wanted):
                is_vacated |= bool(same) and other.get("type") == "NFS"
            elif handle.name() == wanted["name"]:
                raise HostError(Code.CONFLICT, f'name: the host already has a storage pool "{wanted["name"]}"')
            elif same:
                cure = (
                    "import that pool, or give another value"
                    if self._is_defined(handle)
                    else "restart libvirt to be rid of it"
                )
                raise HostError(Code.CONFLICT, f'{same}: the storage pool "{handle.name()}" has it already; {cure}')
        if wanted["type"] == "RBD":
            sources.images_in(self._cluster(wanted, None), wanted["source"])
        elif wanted["type"] == "LVM":
            sources.check_group(wanted)
        else:
            sources.check_folder(wanted, self._hypervisor.storage.mounts, is_vacated)

    def validate_update(self, object_id: str, live: StoragePoolProperties, wanted: StoragePoolProperties) -> list[str]:
        if any(live.get(name) != wanted.get(name) for name in ("name", "type", "path", "source")):
            raise HostError(
                Code.ABOVE_CEILING,
                "the pool has another name, type, path or source than the stack's state says. Run `pulumi refresh`",
            )
        if wanted["type"] == "LVM" and not live["active"]:
            sources.check_group(wanted)
        if wanted["type"] == "RBD" and (self._changes_ceph(live, wanted) or not live["active"]):
            handle = self._handle(object_id)
            images = sources.images_in(self._cluster(wanted, parse(handle.XMLDesc()).find("source")), wanted["source"])
            used = list(self._guests_in(self._pool(handle)))
            for path, user in used if self._changes_ceph(live, wanted) else ():
                if os.path.basename(path) not in images:
                    cure = "give monitors of the cluster that it is in"
                    raise HostError(Code.INVALID, f"ceph: this cluster lacks {path} of {user.description}; {cure}")
            if self._changes_ceph(live, wanted) and any(user.is_up for _, user in used):
                self._task.notes.append(
                    "running guests stay connected as they are until they restart or migrate; "
                    "keep the old user and key valid until then"
                )
        return []

    def converge(self, object_id: str, live: StoragePoolProperties | None, wanted: StoragePoolProperties) -> None:
        if live is None:
            xml = definitions.new_pool(self._take_uuid(object_id, wanted), wanted)
        else:
            xml = parse(self._handle(object_id).XMLDesc())
        changes_ceph = wanted["type"] == "RBD" and self._changes_ceph(live or {}, wanted)
        if changes_ceph:
            self._set_ceph(object_id, child(xml, "source"), live or {}, wanted)
        if live is None or changes_ceph:
            handle = self._connection.storagePoolDefineXML(render(xml))
            # No guest notices that an RBD pool is restarted.
            if changes_ceph and handle.isActive():
                handle.destroy()
        handle = self._handle(object_id)
        if not handle.isActive():
            self._start(handle, wanted)
        if bool(handle.autostart()) != wanted["autostart"]:
            handle.setAutostart(wanted["autostart"])

    def remove(self, object_id: str) -> None:
        if (handle := self._handle(object_id)) and self._is_defined(handle):
            name = handle.name()
            if not self._stop(handle):
                self._forget(handle)
                return
            # First, since only the pool leads to it.
            with suppress(libvirt.libvirtError):
                self._connection.secretLookupByUUIDString(definitions.secret_id(name)).undefine()
            handle.undefine()
        elif secret := self.note(object_id)["details"].get("secret"):
            with suppress(libvirt.libvirtError):
                self._connection.secretLookupByUUIDString(secret).undefine()

    def users(self, object_id: str) -> list[str]:
        handle = self._handle(object_id)
        # Disks may have been there before a pool that never started.
        if not handle or (self.note(object_id).get("unconfirmed") and not handle.isActive()):
            return []
        pool = self._pool(handle)
        users = {user.description for _, user in self._guests_in(pool)}
        for note in self._driver.notes("Volume").all().values():
            if any(map(pool.covers, paths_of(storage_of(note)))):
                name = None if ["name"] in note["secretPaths"] else note["properties"].get("name")
                users.add(f'the volume "{name or note["id"]}"')
        for note in self._driver.notes(IMAGE).all().values():
            # One with a source can be fetched again, into another pool.
            is_bound = "source" not in note["properties"] or "storagePool" in note["properties"]
            if (
                is_bound
                and (copy := self._hypervisor.images.used_by(f"{IMAGE} {note['id']}"))
                and pool.covers(copy["path"])
            ):
                name = None if ["name"] in note["secretPaths"] else note["properties"].get("name")
                users.add(f'the image "{name or note["id"]}"')
        return sorted(users)

    def _read(self, object_id: str, handle: Any) -> StoragePoolProperties | None:
        xml = parse(handle.XMLDesc())
        if (found := definitions.read_pool(xml)) is None:
            return None
        size = int(xml.findtext("capacity", "0")) // MIB
        found.update({"autostart": bool(handle.autostart()), "active": bool(handle.isActive()), "size": size})
        if "ceph" in found and (secret := secret_of(child(xml, "source"), self._connection)):
            # Only root can read it back.
            key = key_in(secret) or (os.geteuid() and self.note(object_id)["details"].get("keyDigest"))
            if key:
                found["ceph"]["key"] = key_digest(key)
        return found

    def _guests_in(self, pool: Pool) -> Iterator[tuple[str, User]]:
        """Each with the path that it uses."""
        devices = set()
        with suppress(FileNotFoundError):
            devices = {resolved(e.path) for e in os.scandir(pool.folder)} if isinstance(pool, LvmPool) else set()
        for path, users in self._hypervisor.usage().guests_by_file.items():
            if path in devices or pool.covers(path):
                yield from ((path, user) for user in users if user.guest_id)

    def _set_ceph(
        self, object_id: str, source: Element, live: StoragePoolProperties, wanted: StoragePoolProperties
    ) -> None:
        """The guests' disks come first, since the pool reads as changed once it is defined."""
        key, secret = wanted["ceph"].get("key"), source.find("auth/secret")
        if key and self._has_new_key(live, wanted):
            # A secret that another has made may serve more than this pool.
            secret = element("secret", uuid=definitions.secret_id(wanted["name"]))
            note = self.note(object_id)
            note["details"] |= {"secret": secret.get("uuid"), "keyDigest": key_digest(key)}
            self.notes.save(note)
            defined = self._connection.secretDefineXML(render(definitions.secret_xml(wanted["name"])))
            defined.setValue(base64.b64decode(key))
        definitions.set_ceph(source, wanted["ceph"], secret)
        if live:
            self._tell_guests(self._pool(self._handle(object_id)), RbdPool("", source, None, self._connection))

    def _tell_guests(self, old: Pool, new: RbdPool) -> None:
        """Each disk's definition has the monitors and the user of its own."""
        storage = self._hypervisor.storage
        for guest_id in sorted({user.guest_id or "" for _, user in self._guests_in(old)}):
            with guest_lock(self._task, guest_id):
                handle = look_up(self._connection.lookupByUUIDString, guest_id)
                if not (handle and handle.isPersistent()):
                    continue
                with Domain(handle, self._hypervisor.deadlines).editing() as config:
                    for drive in config.drives:
                        path = storage.path_of(drive)
                        if os.path.dirname(path) == new.folder and not storage.is_namesake(drive):
                            template.set_access(drive.element, new.source(path)[1])

    def _start(self, handle: Any, wanted: StoragePoolProperties) -> None:
        try:
            # For these two types, building is making the folder.
            if wanted["type"] in ("DIR", "NFS") and not os.path.isdir(wanted["path"]):
                sources.check_folder(wanted, self._hypervisor.storage.mounts, is_vacated=False)
                handle.build()
            handle.create()
        except libvirt.libvirtError as error:
            if wanted["type"] not in _CURES:
                raise
            said = " ".join(str(error).split())
            raise HostError(Code.FAILED, _CURES[wanted["type"]].format(source=wanted["source"], error=said)) from None

    def _stop(self, handle: Any) -> bool:
        """libvirt deactivates a whole volume group, and fails if the host itself has a volume of it open."""
        if not handle.isActive():
            return True
        pool, active = self._pool(handle), set()
        with suppress(HostError):
            active = pool.active_volumes() if isinstance(pool, LvmPool) else set()
        try:
            handle.destroy()
        except libvirt.libvirtError as error:
            if not (isinstance(pool, LvmPool) and os.access(_saved_at(handle), os.W_OK)):
                raise HostError(Code.FAILED, f'libvirt cannot stop the pool "{pool.name}": {error}') from None
            return False
        finally:
            if active:
                run("lvm", "lvchange", "--yes", "--activate", "y", "--ignoreactivationskip", *sorted(active))
        return True

    def _forget(self, handle: Any) -> None:
        """libvirt undefines no pool that is active. Without its file, the pool is gone once libvirt restarts."""
        handle.setAutostart(False)
        self._forgotten.save(new_note(handle.UUIDString()))
        _saved_at(handle).unlink()

    def _is_defined(self, handle: Any) -> bool:
        is_forgotten = self._forgotten.load(handle.UUIDString()) and not _saved_at(handle).exists()
        return bool(handle.isPersistent() and not is_forgotten)

    def _take_uuid(self, object_id: str, wanted: StoragePoolProperties) -> str:
        """That of a pool which could not be stopped at its deletion, since libvirt would refuse its name."""
        for handle in self._connection.listAllStoragePools():
            if self._is_left_behind(handle, wanted):
                note = self.note(object_id)
                note["details"]["uuid"] = handle.UUIDString()
                self.notes.save(note)
        return self._uuid(object_id)

    def _is_left_behind(self, handle: Any, wanted: StoragePoolProperties) -> bool:
        other = definitions.read_pool(parse(handle.XMLDesc())) or {}
        is_same = all(other.get(name) == wanted.get(name) for name in ("name", "type", "path", "source"))
        return is_same and not self._is_defined(handle)

    def _cluster(self, wanted: StoragePoolProperties, source: Element | None) -> Cluster:
        """With the key that the pool has, unless another is given."""
        ceph = wanted["ceph"]
        key = ceph.get("key")
        if key is None or is_digest(key):
            key = None if source is None else Cluster.of(source, self._connection).key
        if source is None and key is None and "username" in ceph:
            raise HostError(Code.INVALID, "ceph: give the user's key too, as `ceph auth get-key` prints it")
        return Cluster(ceph["monitors"], ceph.get("username"), key)

    @staticmethod
    def _has_new_key(live: StoragePoolProperties, wanted: StoragePoolProperties) -> bool:
        """A digest says nothing of what to store."""
        key = wanted["ceph"].get("key")
        return bool(key and not is_digest(key) and key_digest(key) != live.get("ceph", {}).get("key"))

    def _changes_ceph(self, live: StoragePoolProperties, wanted: StoragePoolProperties) -> bool:
        before, after = live.get("ceph", {}), wanted["ceph"]
        return self._has_new_key(live, wanted) or any(
            before.get(name) != after.get(name) for name in ("monitors", "username")
        )

    @staticmethod
    def _same_storage(wanted: StoragePoolProperties, other: StoragePoolProperties) -> str | None:
        """The property by which. A disk's path would not tell which of the two it is in."""
        if "path" in wanted and "path" in other and resolved(wanted["path"]) == resolved(other["path"]):
            return "path"
        is_same = "source" in wanted and all(wanted.get(name) == other.get(name) for name in ("type", "source"))
        return "source" if is_same else None

    def _uuid(self, object_id: str) -> str:
        return str(self.note(object_id)["details"].get("uuid", object_id))

    def _handle(self, object_id: str) -> Any:
        try:
            return self._connection.storagePoolLookupByUUIDString(self._uuid(object_id))
        except libvirt.libvirtError as error:
            if error.get_error_code() != libvirt.VIR_ERR_NO_STORAGE_POOL:
                raise
            return None

    def _pool(self, handle: Any) -> Pool:
        if (pool := pool_for(handle, self._connection, self._hypervisor.storage.mounts)) is None:
            raise HostError(Code.REFUSED, f'the pool "{handle.name()}" has been given another type by hand')
        return pool


def handler(driver: LibvirtDriver, task: Task) -> StoragePools:
    return StoragePools(driver, task)
