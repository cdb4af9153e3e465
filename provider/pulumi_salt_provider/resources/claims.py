"""Which state entries still stand for an id in this run.

After an `import` option is added or respelt, or the same thing is imported under a new name, the engine
deletes the old entry by the id that the new one has. The two may belong to different provider processes,
so all those of one engine share a file.
"""

import fcntl
import json
import os
import stat
import tempfile
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from pulumi_salt_host.files import file_name
from pulumi_salt_provider.errors import ProviderError


def _sweep(folder: Path) -> None:
    """Each process holds a shared lock on its run's file for as long as it lives."""
    for path in folder.iterdir():
        with suppress(OSError), path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            path.unlink()


class Claims:
    def __init__(self, engine_address: str) -> None:
        self._engine_address = engine_address
        self._entries: dict[str, set[str]] = {}
        self._read_up_to = 0

    def claim(self, resource_id: str, entry: str) -> None:
        os.write(self._descriptor, json.dumps([resource_id, entry]).encode() + b"\n")

    def entries(self, resource_id: str) -> set[str]:
        added = os.pread(self._descriptor, os.fstat(self._descriptor).st_size, self._read_up_to)
        for line in added[: added.rfind(b"\n") + 1].splitlines(keepends=True):
            claimed_id, entry = json.loads(line)
            self._entries.setdefault(claimed_id, set()).add(entry)
            self._read_up_to += len(line)
        return self._entries.get(resource_id, set())

    @cached_property
    def _descriptor(self) -> int:
        folder = Path(tempfile.gettempdir(), f"pulumi-salt-{os.geteuid()}")
        folder.mkdir(mode=0o700, exist_ok=True)
        status = folder.lstat()
        if status.st_uid != os.geteuid() or not stat.S_ISDIR(status.st_mode):
            raise ProviderError(f"{folder} is another user's; remove it, or set TMPDIR")
        guard = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(guard, fcntl.LOCK_EX)
            _sweep(folder)
            descriptor = os.open(folder / file_name(self._engine_address), os.O_CREAT | os.O_RDWR | os.O_APPEND, 0o600)
            fcntl.flock(descriptor, fcntl.LOCK_SH)
        finally:
            os.close(guard)
        return descriptor
