"""What a host remembers of each object that is no guest."""

import uuid
from pathlib import Path
from typing import Any, Protocol, TypedDict

from pulumi_salt_host.core.files import read_json, write_json
from pulumi_salt_host.protocol.errors import Code, HostError

FORMAT = 1


class Note(TypedDict, total=False):
    format: int
    id: str
    # The URN of the resource that last wrote it.
    owner: str
    # The engine does not have its id yet.
    unconfirmed: bool
    secretPaths: list[list[str]]
    # The properties that the hypervisor has no place for.
    properties: dict[str, Any]
    # Whatever else its handler must remember.
    details: dict[str, Any]
    # A volume's: the id of the guest whose move it last had a part in.
    movesWith: str
    # It has left for that host, and the note is all that remains.
    movedTo: str


def new_note(object_id: str) -> Note:
    return {"format": FORMAT, "id": object_id, "owner": "", "secretPaths": [], "properties": {}, "details": {}}


class Notes(Protocol):
    def all(self) -> dict[str, Note]: ...
    def load(self, object_id: str) -> Note | None: ...
    def save(self, note: Note) -> None: ...
    def forget(self, object_id: str) -> None: ...


class FileNotes:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def all(self) -> dict[str, Note]:
        return {path.stem: note for path in self._folder.glob("*.json") if (note := read_json(path, FORMAT))}

    def load(self, object_id: str) -> Note | None:
        note: Note | None = read_json(self._path(object_id), FORMAT)
        return note

    def save(self, note: Note) -> None:
        write_json(self._path(note["id"]), note)

    def forget(self, object_id: str) -> None:
        self._path(object_id).unlink(missing_ok=True)

    def _path(self, object_id: str) -> Path:
        try:
            return self._folder / f"{uuid.UUID(object_id)}.json"
        except ValueError:
            raise HostError(Code.INVALID, f'"{object_id}" is not an id; give the resource\'s output id') from None
