"""A volume moves with its guest. Until that is settled it stands in the guest's record, as its data disks do."""

import os
from collections.abc import Iterator

from pulumi_salt_host.core.notes import Note
from pulumi_salt_host.core.task import Task
from pulumi_salt_host.guests.attachments import notes_by_path
from pulumi_salt_host.guests.driver import Driver, Guest
from pulumi_salt_host.guests.records import Record
from pulumi_salt_host.guests.volume_objects import volumes_of
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.objects import VOLUME
from pulumi_salt_host.storage.mounts import Mounts


def pack(driver: Driver, task: Task, guest: Guest) -> None:
    """On the source. It saves nothing."""
    record, notes = guest.record, notes_by_path(driver)
    live = guest.view()["properties"] if notes else {}
    held = [(disk["path"], disk["name"], "disk") for disk in live.get("disks", [])]
    held += [(mount["source"], mount["target"], "mount") for mount in live.get("mounts", [])]
    for path, name, noun in held:
        if not (note := notes.get(path)):
            continue
        if volumes_of(driver, task).holders(note) != [record["id"]]:
            reason = f'it shares the volume of its {noun} "{name}" with another guest; remove that {noun} first'
            raise HostError(Code.REFUSED, f"host: the guest cannot be migrated, since {reason}")
        if all(volume["path"] != path for volume in record["volumes"]):
            record["volumes"].append({"role": "data", "name": name, "path": path})
        entry = next(volume for volume in record["volumes"] if volume["path"] == path)
        entry["note"] = {**note, "movesWith": record["id"]}


def _notes(record: Record) -> Iterator[Note]:
    """With each volume's place on this host."""
    for volume in (volume for volume in record["volumes"] if "note" in volume):
        storage = dict(volume["note"]["details"])
        if not record["move"]["isSource"]:
            storage.pop("mount", None)
            storage["path"] = volume["path"]
            if os.path.isfile(volume["path"]) and (mount := Mounts().identity(os.path.dirname(volume["path"]))):
                storage["mount"] = mount
            elif volume.get("mount"):
                storage["mount"] = volume["mount"]
        yield {**volume["note"], "details": storage}


def announce(driver: Driver, record: Record) -> None:
    """On both hosts before anything is sent, so that no crash leaves a volume that neither host lists."""
    for note in _notes(record):
        driver.notes(VOLUME).save(note)


def let_go(driver: Driver, record: Record) -> None:
    """Before the copies here are deleted, which must not pass for the loss of the volumes."""
    for note in _notes(record):
        driver.notes(VOLUME).save({**note, "properties": {}, "details": {}, "movedTo": record["move"]["peer"]})


def unpack(driver: Driver, record: Record) -> None:
    """On the host that has the guest in the end."""
    announce(driver, record)
    for volume in [volume for volume in record["volumes"] if "note" in volume]:
        if volume.pop("note")["id"] in record.get("heldVolumes", []):
            record["volumes"].remove(volume)
            others = {*record.get("borrowed", [])} - {*volume.get("formerPaths", [])}
            record["borrowed"] = sorted({*others, volume["path"]})
