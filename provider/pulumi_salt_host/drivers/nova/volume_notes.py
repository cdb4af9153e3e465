"""Each Volume carries its note in its metadata, so that any minion that reaches the cloud will do."""

import base64
import copy
import json

from pulumi_salt_host.core.notes import FORMAT, Note
from pulumi_salt_host.drivers.nova.cinder import Cinder, CinderVolume
from pulumi_salt_host.drivers.nova.declaration import RECORD_PREFIX
from pulumi_salt_host.drivers.nova.servers import from_parts, in_parts
from pulumi_salt_host.protocol.errors import Code, HostError

_ID = f"{RECORD_PREFIX}volume"


def as_metadata(note: Note) -> dict[str, str]:
    return {_ID: note["id"]} | in_parts(base64.b64encode(json.dumps(note, separators=(",", ":")).encode()).decode())


def note_of(volume: CinderVolume) -> Note | None:
    """A volume that is restored from a backup carries the original's note, and is a stranger all the same."""
    if _ID not in volume["metadata"]:
        return None
    try:
        note: Note = json.loads(base64.b64decode(from_parts(volume["metadata"])))
        is_newer, details = note["format"] > FORMAT, note["details"]
    except (ValueError, KeyError, TypeError):
        raise HostError(Code.FAILED, f"the note in the metadata of the volume {volume['id']} is damaged") from None
    if is_newer:
        raise HostError(
            Code.INCOMPATIBLE,
            "the metadata of a volume was written by a newer pulumi-salt; "
            "upgrade pulumi-salt, and run `pulumi-salt install`",
        )
    # Cinder chose its id after the first note was written.
    details["path"] = details["path"] or volume["id"]
    return note if details["path"] == volume["id"] else None


class VolumeNotes:
    def __init__(self, cinder: Cinder) -> None:
        self._cinder = cinder
        self.keeps_list = False
        self.unplaced: dict[str, Note] = {}
        """Those whose volumes are about to be made."""
        self.listed: dict[str, CinderVolume] = {}
        """What `all` has just seen, for a task that only reads."""

    def all(self) -> dict[str, Note]:
        volumes = self._cinder.all()
        self.listed = volumes if self.keeps_list else {}
        return {note["id"]: note for note in map(note_of, volumes.values()) if note}

    def load(self, object_id: str) -> Note | None:
        found = next(filter(None, map(note_of, self._carriers(object_id))), None)
        return found or copy.deepcopy(self.unplaced.get(object_id))

    def save(self, note: Note) -> None:
        if not (volume_id := note["details"].get("path")):
            self.unplaced[note["id"]] = copy.deepcopy(note)
        elif volume := self._cinder.find(volume_id):
            former, name = (note_of(volume) or {}).get("properties", {}).get("name"), note["properties"].get("name")
            if former and name and former != name:
                self._cinder.rename(volume_id, name)
            self._cinder.set_metadata(volume_id, as_metadata(note))

    def forget(self, object_id: str) -> None:
        """It has gone with its volume."""
        self.unplaced.pop(object_id, None)

    def _carriers(self, object_id: str) -> list[CinderVolume]:
        seen = [volume for volume in self.listed.values() if volume["metadata"].get(_ID) == object_id]
        return seen or self._cinder.marked(_ID, object_id)
