"""What other hosts do with the files of a folder that they share with this one. The provider carries the question."""

import os
import zlib
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from pulumi_salt_host.core.files import file_name, read_json, write_json
from pulumi_salt_host.core.task import Task
from pulumi_salt_host.drivers.libvirt.pools.rbd import SCHEME
from pulumi_salt_host.drivers.libvirt.storage import Storage
from pulumi_salt_host.drivers.libvirt.usage import Usage, resolved
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import FileUse, FileUser, SharedFile
from pulumi_salt_host.protocol.words import quoted

FORMAT = 1


def _described(path: str) -> SharedFile | None:
    with suppress(OSError):
        status = os.stat(path)
        return {"path": path, "inode": status.st_ino, "size": status.st_size}
    return None


def _is_the_same(path: str, file: SharedFile) -> bool:
    """For one of the same name. Some file systems give each host other inodes, and a doubt keeps the file."""
    here = _described(path)
    return bool(here and (here["inode"] == file["inode"] or here["size"] == file["size"]))


class Sharing:
    def __init__(self, storage: Storage, state_folder: Path, host_fingerprint: str) -> None:
        self._storage = storage
        self._folder = state_folder / "folders"
        self._host_fingerprint = host_fingerprint

    def answer(self, files: list[SharedFile], usage: Usage) -> dict[str, FileUse]:
        used: dict[str, set[str]] = {}
        for path in usage.by_file:
            used.setdefault(os.path.basename(path), set()).add(path)
        found: dict[str, FileUse] = {}
        for file in files:
            if file["path"].startswith(SCHEME) or self._storage.block_pool(file["path"]):
                found |= self._answer_for_device(file, usage)
                continue
            name = os.path.basename(file["path"])
            in_pools = {os.path.realpath(f"{folder}/{name}") for folder in self._storage.folders.values()}
            if paths := [path for path in in_pools | used.get(name, set()) if _is_the_same(path, file)]:
                # The asking host sees the overlays of the folder for itself, and may be about to delete them.
                users: list[FileUser] = [
                    {"description": user.description, "guestId": user.guest_id, "isUp": user.is_up}
                    for path in paths
                    for user in usage.by_file.get(path, [])
                    if user.overlay is None or os.path.dirname(os.path.realpath(user.overlay)) != os.path.dirname(path)
                ]
                found[file["path"]] = {"machine": self._host_fingerprint, "users": users}
                for path in paths:
                    self._note_sharing(os.path.dirname(path))
        return found

    def _answer_for_device(self, file: SharedFile, usage: Usage) -> dict[str, FileUse]:
        """An RBD image of that name is taken for the same. Volume groups have the same names on many hosts."""
        path, pool = file["path"], self._storage.block_pool(file["path"])
        if pool and not pool.is_shared:
            if not os.path.exists(path) or self._described(path) != file:
                return {}
            self._note_sharing(pool.folder)
        users: list[FileUser] = [
            {"description": user.description, "guestId": user.guest_id, "isUp": user.is_up}
            for user in usage.by_file.get(resolved(path), [])
        ]
        return {path: {"machine": self._host_fingerprint, "users": users}} if pool or users else {}

    def _described(self, path: str) -> SharedFile | None:
        if (pool := self._storage.block_pool(path)) is None:
            return _described(path)
        identity = "" if pool.is_shared else pool.identity(path)
        return None if identity is None else {"path": path, "inode": zlib.crc32(identity.encode()), "size": 0}

    def _real(self, path: str) -> str:
        """A device's number means nothing on another host."""
        return path if self._storage.block_pool(path) else resolved(path)

    def ask(self, paths: Collection[str], task: Task) -> None:
        """Call it before anything is changed. It raises until the provider has brought the other hosts' word."""
        if (peers := task.peers) is None:
            return
        files = [file for path in paths if not self._is_private(path) and (file := self._described(self._real(path)))]
        if unasked := [file for file in files if file["path"] not in peers["files"]]:
            raise HostError(Code.SHARED, "other hosts may use its files", unasked)
        for folder in {os.path.dirname(file["path"]) for file in files}:
            in_it = [file["path"] for file in files if os.path.dirname(file["path"]) == folder]
            is_shared = any(self._uses(path, task) for path in in_it)
            silent = sorted(peers["silent"])
            if silent and (is_shared or self._is_shared(in_it[0])):
                raise HostError(
                    Code.FAILED,
                    f"{quoted(silent)} may use its files in {folder}, so nothing is done to them. "
                    f"{peers['silent'][silent[0]]}",
                )
            if not silent and task.may_write:
                write_json(self._note(folder), {"format": FORMAT, "isShared": is_shared})

    def is_settled(self, path: str, task: Task) -> bool:
        """Whether `users` tells all that other hosts do with it."""
        return task.peers is None or self._real(path) in task.peers["files"] or not self._is_shared(path)

    def users(self, path: str, task: Task) -> Iterator[tuple[str, FileUser]]:
        """Each with its host."""
        return ((host, user) for host, use in self._uses(self._real(path), task) for user in use["users"])

    def _uses(self, path: str, task: Task) -> list[tuple[str, FileUse]]:
        uses = task.peers["files"].get(path, {}) if task.peers else {}
        # An endpoint's own minion may reach the very same libvirt.
        return [(host, use) for host, use in uses.items() if use["machine"] != self._host_fingerprint]

    def _is_shared(self, path: str) -> bool:
        folder, pool = os.path.dirname(self._real(path)), self._storage.block_pool(path)
        note = read_json(self._note(folder), FORMAT) or {}
        return bool(note.get("isShared")) or (pool.is_shared if pool else self._storage.mounts.may_be_shared(folder))

    def _is_private(self, path: str) -> bool:
        """Its file system is local, and every other host has once said that it does not reach the folder."""
        return self._note(os.path.dirname(self._real(path))).exists() and not self._is_shared(path)

    def _note_sharing(self, folder: str) -> None:
        if not (read_json(self._note(folder), FORMAT) or {}).get("isShared"):
            write_json(self._note(folder), {"format": FORMAT, "isShared": True})

    def _note(self, folder: str) -> Path:
        return self._folder / f"{file_name(folder)}.json"
