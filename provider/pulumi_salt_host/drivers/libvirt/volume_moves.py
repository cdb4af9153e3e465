"""Moves a Volume to another pool. Its note names the copy before that is made, and the loser until that is deleted."""

from collections.abc import Callable
from typing import cast

from pulumi_salt_host.core.task import Task
from pulumi_salt_host.drivers.libvirt.disk_copy import DiskCopy
from pulumi_salt_host.drivers.libvirt.domain import Domain
from pulumi_salt_host.drivers.libvirt.hypervisor import Hypervisor
from pulumi_salt_host.drivers.libvirt.pools.base import format_by_name
from pulumi_salt_host.guests.volume_store import Storage
from pulumi_salt_host.protocol.errors import Code, HostError


class MovingStorage(Storage, total=False):
    copyPath: str
    # Its holder may have been switched to the copy.
    isCopyWhole: bool
    stalePath: str


def format_of(storage: Storage) -> str:
    """A migration may have brought it to a pool of another type."""
    return format_by_name(storage["path"]) or storage.get("diskFormat", "raw")


def paths_of(storage: Storage) -> list[str]:
    return [str(path) for key, path in storage.items() if key in ("path", "copyPath", "stalePath")]


class VolumeMove:
    """`holder` is locked."""

    def __init__(
        self, hypervisor: Hypervisor, task: Task, storage: Storage, holder: Domain | None, save: Callable[[], None]
    ) -> None:
        self._hypervisor = hypervisor
        self._pools = hypervisor.storage
        self._task = task
        self._storage = cast(MovingStorage, storage)
        self._holder = holder
        self._save = save

    def run(self, target: str) -> None:
        path = self._storage["path"]
        self._storage["copyPath"] = target
        self._save()

        def when_whole() -> None:
            self._storage["isCopyWhole"] = True
            self._save()

        try:
            if self._holder:
                DiskCopy(self._holder, self._pools, self._task, path, target).run(when_whole)
            else:
                self._convert(path, target)
                self._decide(target)
        finally:
            self.settle()

    def settle(self) -> None:
        """Finishes or undoes a move that was cut short."""
        if "copyPath" in self._storage:
            self._decide(self._winner(self._storage["path"], self._storage["copyPath"]))
        if stale := self._storage.get("stalePath"):
            self._pools.require_reach(stale, None)
            self._pools.require_survivor(self._storage["path"], stale)
            users = (user["description"] for _, user in self._hypervisor.sharing.users(stale, self._task))
            user = self._hypervisor.usage().user_of(stale) or next(users, None)
            if user := user or self._pools.holder_of(stale, self._task):
                self._task.notes.append(f"{stale} is kept, since {user} uses it")
            else:
                self._pools.delete(stale)
            del self._storage["stalePath"]
            self._save()

    def _convert(self, path: str, target: str) -> None:
        source, formats = self._pools.at(path), (format_of(self._storage), format_by_name(target) or "raw")
        self._pools.make_exact(target, formats[1], source.capacity(path, formats[0]) or 0, self._task)
        stamp = source.stamp(path)
        self._pools.pour(path, formats[0], target, formats[1], self._task)
        if source.stamp(path) != stamp or self._hypervisor.usage().user_of(path):
            raise HostError(Code.CONFLICT, "something began to use the volume while it was copied; run this again")

    def _winner(self, path: str, copy: str) -> str:
        if self._holder and (has := DiskCopy(self._holder, self._pools, self._task, path, copy).settle()):
            return has
        if not self._storage.get("isCopyWhole"):
            return path
        for each in (path, copy):
            self._pools.require_reach(each, None)
        if len(left := [each for each in (path, copy) if self._pools.exists(each)]) > 1:
            raise HostError(
                Code.FAILED,
                f"the volume's move was cut short, and the provider cannot tell whether {path} or {copy} has the "
                "newer data. Delete the one with the older data, and run this again",
            )
        return (left or [path])[0]

    def _decide(self, winner: str) -> None:
        storage = self._storage
        path, copy = storage["path"], storage.pop("copyPath")
        storage.pop("isCopyWhole", None)
        storage.update({"path": winner, "stalePath": path if winner == copy else copy})
        if winner == copy:
            storage["diskFormat"] = format_of(storage)
            storage.pop("mount", None)
            if mount := self._pools.mount_of(copy):
                storage["mount"] = mount
        self._save()
