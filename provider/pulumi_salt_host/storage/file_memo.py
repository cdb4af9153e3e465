"""What was read from files, kept for as long as each file is untouched. The kernel's time of change cannot be set."""

import json
import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

from pulumi_salt_host.core.files import read_json, write_file
from pulumi_salt_host.core.installation import running_digest
from pulumi_salt_host.protocol.errors import HostError

T = TypeVar("T")
FORMAT = 1
# A second write within one tick of a file system's clock would leave the same time.
SETTLED_SECONDS = 2
_package = cache(running_digest)


class FileMemo:
    """It keeps only what is asked for. It may be deleted at any time."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._settled = time.time_ns() - SETTLED_SECONDS * 10**9
        self._known: dict[str, list[Any]] = {}
        self._asked: dict[str, list[Any]] = {}
        with suppress(HostError, OSError, TypeError, KeyError):
            # Another release may find more in the same file.
            if (stored := read_json(file, FORMAT))["package"] == _package():
                self._known = stored["files"]

    def read(self, path: str, status: os.stat_result, read: Callable[[str], T]) -> T:
        """`status` is from before the reading. What `read` returns must hold for as long as the file is untouched."""
        stamp = [status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns]
        entry = self._known.get(path)
        if entry is None or entry[0] != stamp:
            entry = [stamp, read(path)]
        if status.st_ctime_ns < self._settled:
            self._asked[path] = entry
        return cast(T, entry[1])

    def save(self) -> None:
        """A full disk must not keep anybody from deleting."""
        if any(self._known.get(path) is not entry for path, entry in self._asked.items()):
            with suppress(OSError):
                content = {"format": FORMAT, "package": _package(), "files": self._asked}
                write_file(self._file, json.dumps(content).encode())
