"""What must outlast one job: pages of long messages, and the outcomes of writes. All of it lies here sealed."""

import time
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from pulumi_salt_host.core.files import file_name, locked, make_folder
from pulumi_salt_host.protocol.errors import Code, HostError

_KEPT_SECONDS = 3600


class Spool:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._is_pruned = False

    def put(self, name: str, page: str) -> None:
        is_pruned, self._is_pruned = self._is_pruned and self._folder.exists(), True
        for old in () if is_pruned else make_folder(self._folder).iterdir():
            with suppress(FileNotFoundError):
                if old.is_file() and old.stat().st_mtime < time.time() - _KEPT_SECONDS:
                    old.unlink()
        (self._folder / file_name(name)).write_text(page)

    def locked(self, name: str) -> AbstractContextManager[None]:
        return locked(make_folder(self._folder), name)

    def get(self, name: str) -> str:
        try:
            return (self._folder / file_name(name)).read_text()
        except FileNotFoundError:
            raise HostError(Code.FAILED, "a page of a long message was lost; run this again") from None
