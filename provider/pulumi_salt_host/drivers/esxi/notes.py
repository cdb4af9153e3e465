"""Notes on volumes, in files on the host's datastores, so that any minion that reaches the host will do.

An upload can break off, so each save is a new file with the next number. The newest that is whole counts.
"""

import itertools
import json
import re
import uuid
from collections import defaultdict
from contextlib import suppress
from io import BytesIO

from pulumi_salt_host.core.notes import FORMAT, Note
from pulumi_salt_host.drivers.esxi.datastores import Datastores, datastore_of, on_datastore
from pulumi_salt_host.protocol.errors import Code, HostError

_NAME = re.compile(r".*/([0-9a-f-]{36})\.(\d+)\.json")
_Files = list[tuple[int, str]]
_TRIES = 5


class DatastoreNotes:
    def __init__(self, datastores: Datastores, folders: list[str]) -> None:
        """All of the folders are read, and the first is written."""
        self._datastores = datastores
        self._folders = folders
        self._last_seen: dict[str, str] = {}

    def all(self) -> dict[str, Note]:
        """Those on a datastore that is out of reach are missing."""
        return {key: note for key, files in self._files().items() if (note := self._newest(key, files))}

    def load(self, object_id: str) -> Note | None:
        try:
            object_id = str(uuid.UUID(object_id))
        except ValueError:
            raise HostError(Code.INVALID, f'"{object_id}" is not an id; give the resource\'s output id') from None
        # A later save would have deleted it.
        with suppress(KeyError, FileNotFoundError):
            if note := self._read(self._last_seen[object_id]):
                return note
        return self._newest(object_id, self._files()[object_id])

    def save(self, note: Note) -> None:
        """Beside its storage, so that neither is lost without the other."""
        older = self._files()[note["id"]]
        beside = [note["details"].get("path"), *(path for _, path in older)]
        datastore = next(map(datastore_of, filter(None, beside)), None) or self._datastores.roomiest()
        path = f"[{datastore}] {self._folders[0]}/{note['id']}.{older[0][0] + 1 if older else 0}.json"
        content = json.dumps(note, indent=1).encode()
        self._datastores.make_folder_for(path)
        try:
            self._datastores.upload(path, BytesIO(content), len(content))
            if self._datastores.download(path) != content:
                raise HostError(Code.FAILED, f"ESXi reported success, but did not store {path}")
        except HostError:
            self._datastores.delete_file(path)
            raise
        self._last_seen[note["id"]] = path
        self._delete(older)

    def forget(self, object_id: str) -> None:
        self._delete(self._files()[object_id])

    def _delete(self, files: _Files) -> None:
        for _, path in reversed(files):
            self._datastores.delete_file(path)

    def _files(self) -> defaultdict[str, _Files]:
        """By id, the newest first."""
        found: defaultdict[str, _Files] = defaultdict(list)
        for pool, folder in itertools.product(self._datastores.pools(), self._folders):
            for path in self._datastores.files_in(f"[{pool['name']}] {folder}"):
                if match := _NAME.fullmatch(path):
                    found[match[1]] = sorted([*found[match[1]], (int(match[2]), path)], reverse=True)
        self._last_seen = {key: files[0][1] for key, files in found.items()}
        return found

    def _newest(self, object_id: str, files: _Files) -> Note | None:
        for _ in range(_TRIES):
            try:
                return self._first_whole(files)
            except FileNotFoundError:
                files = self._files()[object_id]
        raise HostError(Code.FAILED, f"the host's record of {object_id} keeps changing; let the other run finish")

    def _first_whole(self, files: _Files) -> Note | None:
        for _, path in files:
            if note := self._read(path):
                return note
        # Nothing is made before its first note is whole.
        if files and files[0][0] > 0:
            raise HostError(Code.FAILED, f"{files[0][1]} is damaged; restore it from a backup")
        return None

    def _read(self, path: str) -> Note | None:
        """None if it is not whole."""
        if (content := self._datastores.download(path)) is None:
            raise FileNotFoundError(path)
        try:
            note: Note = json.loads(content)
            is_newer = note["format"] > FORMAT
        except (ValueError, KeyError, TypeError):
            return None
        if is_newer:
            raise HostError(
                Code.INCOMPATIBLE,
                f"{path} was written by a newer pulumi-salt; upgrade pulumi-salt, and run `pulumi-salt install`",
            )
        if "path" in (storage := note["details"]):
            # The datastore may have been renamed.
            storage["path"] = on_datastore(datastore_of(path), storage["path"])
        return note
