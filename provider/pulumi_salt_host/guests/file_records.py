"""Records in files on the minion, which no snapshot or clone reaches."""

import os
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from pulumi_salt_host.core.files import file_name, locked, make_folder, read_json, write_file, write_json
from pulumi_salt_host.guests.records import FORMAT, Record
from pulumi_salt_host.protocol.errors import Code, HostError

_NOTE_SECONDS = 90 * 24 * 3600


def _names_in(folder: Path) -> list[str]:
    return os.listdir(folder) if folder.exists() else []


class _Owners:
    """The ids of the guests that were made for each resource, so that a create reads no other record.

    Each resource has a file of ids, and each id that is entered an empty file. An id is entered before its record is
    saved, and may outlast it.
    """

    def __init__(self, folder: Path, state_folder: Path) -> None:
        self._folder = folder
        self._state_folder = state_folder

    def ids(self, owner: str) -> list[str]:
        with suppress(FileNotFoundError):
            return (self._folder / file_name(owner)).read_text().split()
        return []

    def enter(self, owner: str | None, guest_id: str) -> None:
        if owner is not None and guest_id not in self.ids(owner):
            with locked(self._state_folder, f"guests of {owner}"):
                self._write(owner, {*self.ids(owner), guest_id})
        if not (self._folder / guest_id).exists():
            (make_folder(self._folder) / guest_id).touch()

    def remove(self, owner: str | None, guest_id: str) -> None:
        (self._folder / guest_id).unlink(missing_ok=True)
        if owner is not None:
            with locked(self._state_folder, f"guests of {owner}"):
                self._write(owner, {*self.ids(owner)} - {guest_id})

    def lacking(self, ids: Iterable[str]) -> set[str]:
        """Those whose records an earlier release has written, or a backup has brought."""
        return {*ids} - {*_names_in(self._folder)}

    def _write(self, owner: str, ids: set[str]) -> None:
        if ids:
            write_file(self._folder / file_name(owner), "\n".join(sorted(ids)).encode())
        else:
            (self._folder / file_name(owner)).unlink(missing_ok=True)


class FileRecords:
    def __init__(self, state_folder: Path, driver: str) -> None:
        self._folder = state_folder / "guests" / driver
        self._notes = state_folder / "moves" / driver
        self._owners = _Owners(self._folder / "owners", state_folder)

    def load(self, guest_id: str) -> Record | None:
        record: Record | None = read_json(self._path(guest_id), FORMAT)
        return record

    def save(self, record: Record) -> None:
        path = self._path(record["id"])
        self._owners.enter(record.get("owner"), path.stem)
        write_json(path, record)

    def forget(self, guest_id: str) -> None:
        record = next(self._readable([guest_id]), None)
        self._path(guest_id).unlink(missing_ok=True)
        self._owners.remove(record.get("owner") if record else None, self._path(guest_id).stem)

    def readable(self, owner: str | None = None) -> Iterator[Record]:
        ids = [name.removesuffix(".json") for name in _names_in(self._folder) if name.endswith(".json")]
        if owner is None:
            return self._readable(ids)
        for record in self._readable(self._owners.lacking(ids)):
            self._owners.enter(record.get("owner"), self._path(record["id"]).stem)
        return (record for record in self._readable(self._owners.ids(owner)) if record.get("owner") == owner)

    def forward(self, guest_id: str, host: str | None) -> None:
        for old in self._notes.glob("*.json"):
            with suppress(FileNotFoundError):
                if old.stat().st_mtime < time.time() - _NOTE_SECONDS:
                    old.unlink()
        note = self._notes / self._path(guest_id).name
        if host:
            write_json(note, {"format": FORMAT, "host": host})
        else:
            note.unlink(missing_ok=True)

    def forwarded(self) -> dict[str, str]:
        return {path.stem: note["host"] for path in self._notes.glob("*.json") if (note := read_json(path, FORMAT))}

    def _readable(self, ids: Iterable[str]) -> Iterator[Record]:
        for guest_id in ids:
            with suppress(HostError):
                if record := self.load(guest_id):
                    yield record

    def _path(self, guest_id: str) -> Path:
        try:
            return self._folder / f"{uuid.UUID(guest_id)}.json"
        except ValueError:
            raise HostError(Code.INVALID, f'"{guest_id}" is not the id of a guest') from None
