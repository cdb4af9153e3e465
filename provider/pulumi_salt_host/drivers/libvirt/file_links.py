"""The files that a file leads to: through symbolic links, and through the backing files that its header names."""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress

from pulumi_salt_host.drivers.libvirt.storage import Storage
from pulumi_salt_host.storage.file_memo import FileMemo
from pulumi_salt_host.storage.references import files_named_by


class FileLinks:
    """As each is when first asked."""

    def __init__(self, storage: Storage, memo: FileMemo) -> None:
        self._storage = storage
        self._memo = memo
        self._folders: dict[str, tuple[str, int | None]] = {}
        self._files: dict[str, tuple[str, list[str]]] = {}

    def named_by(self, path: str) -> list[str]:
        return (self._files.get(path) or self._look_at(path))[1]

    def reached_from(self, paths: Iterable[str]) -> set[str]:
        """By their real paths, those themselves among them."""
        unread, seen, reached = list(paths), set(), set()
        while unread:
            if (path := unread.pop()) not in seen:
                seen.add(path)
                real, named = self._files.get(path) or self._look_at(path)
                reached.add(real)
                unread += named
        return reached

    def _look_at(self, path: str) -> tuple[str, list[str]]:
        real: str | None = None if path.startswith("/") else path
        named: list[str] = []
        # It may be gone by now.
        with suppress(OSError):
            if real is None and (status := self._plain_file(path)):
                folder, _, name = path.rpartition("/")
                real_folder, device = self._folder(folder)
                real = f"{real_folder}/{name}"
                named = self._memo.read(path, status, self._read) if status.st_dev == device else self._read(path)
            else:
                named = self._read(path)
        found = self._files[path] = real or os.path.realpath(path), named
        return found

    def _read(self, path: str) -> list[str]:
        # Reading a terminal or a pipe would never end.
        if not self._storage.may_name_others(path):
            return []
        return [os.path.normpath(name) for name in files_named_by(path, self._storage.head(path))]

    def _plain_file(self, path: str) -> os.stat_result | None:
        with suppress(PermissionError):
            return status if stat.S_ISREG((status := os.lstat(path)).st_mode) else None
        return None

    def _folder(self, folder: str) -> tuple[str, int | None]:
        """Its real path, and its device unless another machine may write it: NFS tells of that only a minute later."""
        if folder not in self._folders:
            real = os.path.realpath(f"{folder}/")
            device = None if self._storage.mounts.may_be_shared(real) else os.stat(real).st_dev
            self._folders[folder] = real.rstrip("/"), device
        return self._folders[folder]
