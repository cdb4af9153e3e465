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


class _Owners:
    """The ids of the guests that were made for each resource, so that a create reads no other record.

    An id is entered before its record is saved, and may outlast it. The folder is made anew if it is deleted.
    """

    def __init__(self, folder: Path, state_folder: Path) -> None:
        self._folder = folder
        self._state_folder = state_folder

    def ids(self, owner: str) -> list[str]:
        with suppress(FileNotFoundError):
            return (self._folder / file_name(owner)).read_text().split()
        return []

    def enter(self, owner: str, guest_id: str) -> None:
        if guest_id not in self.ids(owner):
            with locked(self._state_folder, f"guests of {owner}"):
                self._write(owner, {*self.ids(owner), guest_id})

    def remove(self, owner: str, guest_id: str) -> None:
        with locked(self._state_folder, f"guests of {owner}"):
            self._write(owner, {*self.ids(owner)} - {guest_id})

    def complete(self, records: Iterable[Record]) -> None:
        """With those of a release that kept no such list. `records` is read only the first time."""
        if (mark := self._folder / "complete").exists():
            return
        with locked(self._state_folder, str(mark)):
            for record in () if mark.exists() else records:
                if "owner" in record:
                    self.enter(record["owner"], record["id"])
            (make_folder(self._folder) / mark.name).touch()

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
        if "owner" in record:
            self._owners.enter(record["owner"], record["id"])
        write_json(self._path(record["id"]), record)

    def forget(self, guest_id: str) -> None:
        record = next(self._readable([guest_id]), None)
        self._path(guest_id).unlink(missing_ok=True)
        if record and "owner" in record:
            self._owners.remove(record["owner"], guest_id)

    def readable(self, owner: str | None = None) -> Iterator[Record]:
        if owner is None:
            names = os.listdir(self._folder) if self._folder.exists() else []
            yield from self._readable(name.removesuffix(".json") for name in names if name.endswith(".json"))
        elif self._folder.exists():
            self._owners.complete(self.readable())
            yield from (record for record in self._readable(self._owners.ids(owner)) if record.get("owner") == owner)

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
