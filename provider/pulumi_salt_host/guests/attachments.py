"""The volumes that a guest names. A driver sees each as a disk or a mount that the guest has borrowed."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, cast

from pulumi_salt_host.core.notes import Note
from pulumi_salt_host.core.task import Task
from pulumi_salt_host.guests.driver import Driver, Guest
from pulumi_salt_host.guests.objects import object_lock
from pulumi_salt_host.guests.records import Record
from pulumi_salt_host.guests.volume_objects import is_here, storage_of, volumes_of
from pulumi_salt_host.plan.volumes import PATH_KEYS, SETTINGS_OF_A_HOLDER, named_volumes, with_volumes
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import Ceiling, GuestView, Intent
from pulumi_salt_host.protocol.objects import VOLUME
from pulumi_salt_host.protocol.properties import GuestProperties


def notes_by_path(driver: Driver, ids: Collection[str] | None = None) -> dict[str, Note]:
    """Of all the volumes that are here, or of those."""
    if VOLUME not in driver.declaration.objects or ids == []:
        return {}
    notes = driver.notes(VOLUME)
    found = notes.all().values() if ids is None else map(notes.load, ids)
    return {note["details"]["path"]: note for note in found if note and is_here(note)}


def annotated(driver: Driver, view: GuestView, record: Record) -> GuestView:
    """With the id of each volume that its program has given it."""
    ids = {path: note["id"] for path, note in notes_by_path(driver, record.get("heldVolumes", [])).items()}
    return {**view, "properties": with_volumes(view["properties"], ids)} if ids else view


def without_volumes(driver: Driver, names: list[str], record: Record) -> list[str]:
    """Of the names of its own disks. One that has been imported as a volume is no longer the guest's to delete."""
    paths = notes_by_path(driver) if any(volume.get("name") in names for volume in record["volumes"]) else {}
    return [name for name in names if not any(v.get("name") == name and v["path"] in paths for v in record["volumes"])]


def spare_volumes(driver: Driver, intent: Intent, ceiling: Ceiling, record: Record) -> None:
    """For an update and its preview alike."""
    intent["disposable"] = without_volumes(driver, intent.get("disposable", []), record)
    ceiling["wipes"] = without_volumes(driver, ceiling["wipes"], record)


def resolved(driver: Driver, task: Task, intent: Intent, own: Collection[str], is_ahead: bool = False) -> Intent:
    """With each volume's path. `own` are the guests that may hold one already.

    For a check that `is_ahead` of a hand-over or a move, a volume that the guest cannot have yet is left out.
    """
    wanted: dict[str, Any] = dict(intent["wanted"])
    for name, path_key in PATH_KEYS.items():
        if any("volume" in item for item in wanted.get(name, [])):
            items = (_with_path(driver, task, name, item, own, is_ahead) for item in wanted[name])
            wanted[name] = [item for item in items if path_key in item or "volume" not in item]
    return {**intent, "wanted": cast(GuestProperties, wanted)}


def _with_path(driver: Driver, task: Task, name: str, item: Any, own: Collection[str], is_ahead: bool) -> Any:
    if "volume" not in item:
        return item
    volumes, left_out = volumes_of(driver, task), {"volume": item["volume"]}
    if not ((note := volumes.notes.load(item["volume"])) and is_here(note)):
        # After a migration by hand, its note is on the host that the guest has left.
        stated = item.get(PATH_KEYS[name])
        if stated and {*own} & {*volumes.store.holders([stated])[stated]}:
            return item
        if is_ahead:
            return left_out
        raise HostError(Code.INVALID, f"{name}: the host has no volume {item['volume']}. Run `pulumi refresh`")
    storage, is_shareable = storage_of(note), note["properties"].get("shareable", False)
    holders = volumes.holders(note)
    if not {*holders} & {*own}:
        if holders and not is_shareable and is_ahead:
            return left_out
        if holders and not is_shareable:
            raise HostError(
                Code.IN_USE,
                f"{name}: another guest holds the volume {note['id']}; remove it from that guest first",
                {note["id"]: holders},
            )
        if not is_ahead:
            volumes.require_rest(note["id"])
        if volumes.store.measure(storage) is None:
            raise HostError(Code.INVALID, f"{name}: the volume {note['id']} is gone. Run `pulumi refresh`")
    if name == "mounts":
        return {**item, "source": storage["path"]}
    return {**item, "path": storage["path"], "diskFormat": storage.get("diskFormat", ""), "shareable": is_shareable}


@contextmanager
def attaching(driver: Driver, task: Task, intent: Intent, own: Collection[str]) -> Iterator[Intent]:
    """No other guest gets its volumes meanwhile. Enter it before the guest's own lock."""
    with ExitStack() as locks:
        for volume_id in sorted(named_volumes(intent["wanted"])):
            locks.enter_context(object_lock(task, VOLUME, volume_id))
        yield resolved(driver, task, intent, own)


def take_up(driver: Driver, task: Task, guest: Guest, intent: Intent) -> None:
    """Before it gets them. A data disk of its own that is now named as a volume stops being its own."""
    record, wanted = guest.record, intent["wanted"]
    for path, note in notes_by_path(driver, named_volumes(wanted)).items():
        volumes_of(driver, task).store.make_ready(storage_of(note), guest)
        # The engine has its id, so no later create may take it for a leftover.
        if note.pop("unconfirmed", None):
            driver.notes(VOLUME).save(note)
        record["heldVolumes"] = sorted({*record.get("heldVolumes", []), note["id"]})
        if own := [volume for volume in record["volumes"] if volume["path"] == path]:
            record["volumes"].remove(own[0])
            record["borrowed"] = sorted({*record.get("borrowed", []), path})
            record.setdefault("diskNames", {})[path] = own[0]["name"]
    # A hand-over is no word of its program's.
    if "heldVolumes" in record and "resource" in intent:
        given = {name: value for name, value in wanted.items() if name in SETTINGS_OF_A_HOLDER}
        record["holderSettings"] = cast(GuestProperties, given)


def require_own(driver: Driver, record: Record, moved: list[str]) -> None:
    """Of the names of the data disks that are to change their pools."""
    for name in {*moved} - {*without_volumes(driver, moved, record)}:
        raise HostError(
            Code.REFUSED, f'disks: "{name}" has been imported as a Volume; change the storagePool of that Volume'
        )


def forget_released(record: Record, wanted: GuestProperties) -> None:
    if "heldVolumes" in record and wanted.keys() & PATH_KEYS.keys():
        record["heldVolumes"] = [key for key in record["heldVolumes"] if key in named_volumes(wanted)]
