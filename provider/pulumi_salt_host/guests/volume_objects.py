"""The Volume resource on a host: a note, and the storage that it names."""

import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import cast

from pulumi_salt_host.core.noted_objects import NotedObjects
from pulumi_salt_host.core.notes import Note, new_note
from pulumi_salt_host.core.task import Task
from pulumi_salt_host.guests.driver import Driver, Guest
from pulumi_salt_host.guests.locking import existing_guest, found_guest
from pulumi_salt_host.guests.objects import object_lock
from pulumi_salt_host.guests.volume_store import Storage, VolumeStore, paths_held_by
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.objects import VOLUME, ObjectView
from pulumi_salt_host.protocol.operations import reads, writes
from pulumi_salt_host.protocol.properties import VolumeProperties
from pulumi_salt_host.protocol.words import format_size, nearest


def storage_of(note: Note) -> Storage:
    return cast(Storage, note["details"])


def is_here(note: Note | None) -> bool:
    return bool(note and "movedTo" not in note and "path" in note["details"] and not note["details"].get("provisional"))


class VolumeObjects(NotedObjects[VolumeProperties]):
    noun = "volume"
    properties_type = VolumeProperties
    remembered = ("name", "shareable", "image", "imageChecksum")

    def __init__(self, store: VolumeStore) -> None:
        super().__init__(store.driver.notes(VOLUME))
        self.store = store
        self._driver, self._task = store.driver, store.task

    def found(self) -> dict[str, VolumeProperties]:
        return self._measured(self.notes.all().values())

    def get(self, object_id: str) -> VolumeProperties | None:
        """Without a look at the others, whose pools may hang."""
        found = self._measured([note := self.note(object_id)])
        return self.whole(found[object_id], note) if found else None

    def named(self, name: str) -> list[str]:
        namesakes = (note for note in self.notes.all().values() if note["properties"].get("name") == name)
        return list(self._measured(namesakes))

    def _measured(self, notes: Iterable[Note]) -> dict[str, VolumeProperties]:
        storages = {note["id"]: storage_of(note) for note in notes if is_here(note)}
        holders, found = self.store.holders({storage["path"] for storage in storages.values()}), {}
        for key, storage in storages.items():
            try:
                if measured := self.described(storage, holders[storage["path"]]):
                    found[key] = measured
            except Exception as error:
                if (explained := self._driver.explain(error)) is None:
                    raise
                self.unreadable[key] = explained.message
        return found

    def described(self, storage: Storage, holders: list[str]) -> VolumeProperties | None:
        if (measured := self.store.measure(storage)) is None:
            return None
        return {**measured, "path": storage["path"], "contentType": self.store.content_type, "attachedTo": holders}

    def validate(self, wanted: VolumeProperties) -> None:
        self.store.validate(wanted)

    def validate_update(self, object_id: str, live: VolumeProperties, wanted: VolumeProperties) -> list[str]:
        self.require_rest(object_id)
        if wanted["size"] < live["size"]:
            cure = "A volume cannot shrink; run `pulumi refresh`, and give at least that size"
            raise HostError(Code.REFUSED, f"size: the volume has {format_size(live['size'])} by now. {cure}")
        storage = storage_of(self.note(object_id))
        holders = [found_guest(self._driver, self._task, guest_id) for guest_id in live["attachedTo"]]
        if wanted.get("storagePool") != live.get("storagePool"):
            self.store.check_move(storage, wanted["storagePool"], holders)
            if wanted["size"] > live["size"]:
                self.store.validate({"size": wanted["size"], "storagePool": wanted["storagePool"]})
        elif wanted["size"] > live["size"]:
            self.store.check_growth(storage, wanted["size"], holders)
        return []

    def converge(self, object_id: str, live: VolumeProperties | None, wanted: VolumeProperties) -> None:
        note = self.note(object_id)
        if live is None:
            note["details"] = {**self.store.place(object_id, wanted), "provisional": True}
            self.notes.save(note)
            self.store.make(storage_of(note), wanted)
            del note["details"]["provisional"]
            self.notes.save(note)
            return
        with self._holding(note) as holders:
            if wanted.get("storagePool") != live.get("storagePool"):
                self.store.move(storage_of(note), wanted["storagePool"], holders, lambda: self.notes.save(note))
            if wanted["size"] > live["size"]:
                self.store.grow(storage_of(note), wanted["size"], holders)
        self.notes.save(note)
        after = self.store.measure(storage_of(note)) or {}
        if after.get("size", 0) < wanted["size"] or after.get("storagePool") != wanted.get("storagePool"):
            raise HostError(
                Code.FAILED,
                "the hypervisor reported success, but the volume does not have the size or the pool that was asked for",
            )

    def users(self, object_id: str) -> list[str]:
        self.require_rest(object_id)
        guests = (found_guest(self._driver, self._task, guest_id) for guest_id in self.holders(self.note(object_id)))
        return [guest_label(guest) for guest in guests]

    def remove(self, object_id: str) -> None:
        if "path" in storage_of(note := self.note(object_id)):
            with self._holding(note):
                self.store.delete(storage_of(note))

    def delete(self, object_id: str) -> None:
        has_moved = "movesWith" in self.note(object_id)
        self.require_unused(object_id)
        self.remove(object_id)
        if has_moved:
            # Another host's note still sends here, and finding nothing would mean that this one has lost its own.
            self.notes.save(new_note(object_id))
        else:
            self.notes.forget(object_id)

    def holders(self, note: Note) -> list[str]:
        path = storage_of(note).get("path")
        return self.store.holders([path])[path] if path else []

    def require_rest(self, object_id: str) -> None:
        """Until the move of its guest is settled, the copy here may be the stale one."""
        if guest_id := self.note(object_id).get("movesWith"):
            move = (self._driver.records.load(guest_id) or {}).get("move")
            if move and not move.get("hasWon"):
                message = f'the move of the volume\'s guest between here and "{move["peer"]}" is not finished'
                raise HostError(Code.MOVING, message, {"guest": guest_id})

    @contextmanager
    def _holding(self, note: Note) -> Iterator[list[Guest]]:
        with ExitStack() as locks:
            ids = sorted(self.holders(note))
            holders = [locks.enter_context(existing_guest(self._driver, self._task, key)) for key in ids]
            self.require_rest(note["id"])
            self.store.tidy(storage_of(note), holders, lambda: self.notes.save(note))
            yield holders


def guest_label(guest: Guest) -> str:
    """Another stack may read it, so a secret name stays out."""
    is_secret = ["name"] in guest.record["secretPaths"]
    return f'the guest "{guest.record["id"] if is_secret else guest.view()["properties"]["name"]}"'


def volumes_of(driver: Driver, task: Task) -> VolumeObjects:
    return cast(VolumeObjects, driver.objects(VOLUME, task))


def _path_of(driver: Driver, task: Task, disk: str) -> tuple[str, str]:
    """And a name for it. `disk` is `GUEST/DISK`, or a path."""
    guest_name, _, disk_name = disk.partition("/")
    if not (guest_name and (guest_id := driver.id_of(guest_name))):
        return disk, os.path.basename(disk).rpartition(".")[0] or os.path.basename(disk)
    paths = {d["name"]: d["path"] for d in found_guest(driver, task, guest_id).view()["properties"].get("disks", [])}
    if disk_name not in paths:
        raise HostError(Code.ABSENT, f'the guest has no data disk "{disk_name}". {nearest(disk_name, paths)}')
    return paths[disk_name], f"{guest_name}-{disk_name}"


def _as_volume(driver: Driver, task: Task, disk: str) -> tuple[Note, VolumeProperties]:
    volumes, (path, name) = volumes_of(driver, task), _path_of(driver, task, disk)
    guests = [found_guest(driver, task, guest_id) for guest_id in volumes.store.holders([path])[path]]
    for guest in (guest for guest in guests if path not in paths_held_by(guest.view()["properties"])):
        raise HostError(Code.REFUSED, f"{guest_label(guest)} uses {path}, but not as a data disk")
    for record in driver.records.readable():
        if any(own["path"] == path and (own["role"] != "data" or "provisional" in own) for own in record["volumes"]):
            raise HostError(Code.REFUSED, f"{path} is deleted with the guest {record['id']}; import a copy of it")
    note = next((n for n in volumes.notes.all().values() if is_here(n) and n["details"]["path"] == path), None)
    if note is None:
        # The same in a preview and in the `up` that follows it.
        note = new_note(str(uuid.uuid5(uuid.NAMESPACE_URL, f"{driver.host_fingerprint} {path}")))
        note.update({"details": dict(volumes.store.existing(path)), "properties": {"name": name, "shareable": False}})
        # Both tell the names of its guest and of the disk.
        if any(secret[0] in ("name", "disks") for guest in guests for secret in guest.record["secretPaths"]):
            note["secretPaths"] = [["name"], ["path"]]
    if (earlier := volumes.notes.load(note["id"])) and "movedTo" in earlier:
        raise HostError(Code.CONFLICT, f"an earlier volume at {path} has moved; copy this disk to another path")
    if (live := volumes.described(storage_of(note), [guest.record["id"] for guest in guests])) is None:
        raise HostError(Code.ABSENT, f"the host has no {path}. Give HOST/NAME, HOST/GUEST/DISK or HOST/PATH")
    return note, cast(VolumeProperties, {**note["properties"], **live})


@reads
def describe_disk(driver: Driver, task: Task, disk: str) -> ObjectView:
    """As the volume that it is, or would be."""
    note, live = _as_volume(driver, task, disk)
    return {**volumes_of(driver, task).view(note["id"], live), "secretPaths": note["secretPaths"]}


@writes
def adopt_disk(driver: Driver, task: Task, disk: str) -> None:
    """From then on no guest's deletionPolicy reaches it."""
    note, _ = _as_volume(driver, task, disk)
    with object_lock(task, VOLUME, note["id"]):
        if not is_here(driver.notes(VOLUME).load(note["id"])):
            driver.notes(VOLUME).save(note)


@reads
def require_no_volume(driver: Driver, task: Task, volume_id: str, path: str) -> None:
    """For one that is not listed. A note that is lost, or out of reach, must not pass for a volume that is gone."""
    volumes = volumes_of(driver, task)
    if volumes.notes.load(volume_id) is None and volumes.store.measure({"path": path}) is not None:
        raise HostError(
            Code.FAILED,
            f"the host has lost its note of the volume, whose data is still at {path}. "
            "Restore its state_dir, or run `pulumi state delete` and import the volume as HOST/PATH",
        )
