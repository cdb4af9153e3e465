"""Where the image cache keeps files as they are published: root file systems, and disks for remote hosts."""

import os
import secrets
from collections.abc import Iterable
from pathlib import Path

from pulumi_salt_host.core.files import make_folder

POOL = "archives"


class Archives:
    def __init__(self, state_folder: Path) -> None:
        self._folder = state_folder / POOL

    def pool_of(self, path: str) -> str | None:
        return POOL if Path(path).parent == self._folder else None

    def new_path(self, pool: str, stem: str, extension: str) -> str:
        return f"{make_folder(self._folder)}/{stem}-{secrets.token_hex(4)}.{extension}"

    def exists(self, path: str) -> bool:
        return os.path.exists(path)

    def store(self, path: str, chunks: Iterable[bytes]) -> None:
        with open(path, "xb") as file:
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())

    def delete(self, path: str) -> None:
        Path(path).unlink(missing_ok=True)
