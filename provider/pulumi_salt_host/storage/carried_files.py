"""A copy of an image that the provider carries here in parts, from a host that this one cannot reach."""

import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pulumi_salt_host.core.files import file_name, make_folder
from pulumi_salt_host.storage.formats import MIB

_LEFT_SECONDS = 24 * 3600


class CarriedFile:
    def __init__(self, state_folder: Path, name: str) -> None:
        self._path = make_folder(state_folder / "carried") / file_name(name)

    def write(self, offset: int, content: bytes) -> None:
        for old in () if offset else self._path.parent.iterdir():
            with suppress(FileNotFoundError):
                if old.stat().st_mtime < time.time() - _LEFT_SECONDS:
                    old.unlink()
        self._path.touch(0o600)
        with open(self._path, "r+b") as file:
            file.seek(offset)
            file.write(content)

    def take(self) -> Iterator[bytes]:
        with open(self._path, "rb") as file:
            self._path.unlink()
            yield from iter(lambda: file.read(MIB), b"")
