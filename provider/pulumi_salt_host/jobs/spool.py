"""Pages of requests and answers that are too long for one message. They lie here as sealed as they travel."""

import time
from contextlib import suppress
from pathlib import Path

from pulumi_salt_host.contract.errors import Code, HostError
from pulumi_salt_host.files import file_name, make_folder

_KEPT_SECONDS = 3600


class Spool:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def put(self, name: str, page: str) -> None:
        for old in make_folder(self._folder).iterdir():
            with suppress(FileNotFoundError):
                if old.stat().st_mtime < time.time() - _KEPT_SECONDS:
                    old.unlink()
        (self._folder / file_name(name)).write_text(page)

    def get(self, name: str) -> str:
        try:
            return (self._folder / file_name(name)).read_text()
        except FileNotFoundError:
            raise HostError(Code.FAILED, "a page of a long message was lost; run this again") from None
