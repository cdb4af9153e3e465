"""A machine's snapshots on ESXi."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from pulumi_salt_host.drivers.esxi.machine import PATHS, Machine, escaped, unescaped
from pulumi_salt_host.drivers.esxi.session import Session
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.properties import SnapshotProperties
from pulumi_salt_host.protocol.words import nearest

# It frees the disk of a running machine for a clone, and is gone afterwards.
_PASSING = "pulumi-salt-copy"


def _flattened(trees: list[Any]) -> Iterator[Any]:
    for tree in trees:
        yield tree
        yield from _flattened(tree.childSnapshotList)


class Snapshots:
    def __init__(self, session: Session, machine: Machine, check_write: Callable[[], None] = lambda: None) -> None:
        self._session = session
        self._check_write = check_write
        self._machine = machine

    def all(self) -> list[SnapshotProperties]:
        return [
            {
                "name": unescaped(tree.name),
                "description": tree.description or "",
                "includeMemory": tree.state != "poweredOff",
            }
            for tree in self._trees()
            if tree.name != _PASSING
        ]

    def validate(self, wanted: SnapshotProperties) -> None:
        self._check_write()
        state = self._machine.power_state
        if wanted["name"] == _PASSING:
            raise HostError(Code.INVALID, "name: the provider takes a snapshot of that name for clones; give another")
        if state != "STOPPED" and self._machine.passes_through:
            raise HostError(
                Code.REFUSED, "guest: ESXi takes no snapshot of a VM that runs with a PCI device; stop the VM first"
            )
        if state != "RUNNING" and wanted.get("includeMemory", state == "PAUSED") != (state == "PAUSED"):
            raise HostError(
                Code.REFUSED, "includeMemory: on ESXi this can be chosen only while the VM runs; leave it out"
            )

    def take(self, wanted: SnapshotProperties) -> None:
        with_memory = wanted.get("includeMemory", self._machine.power_state != "STOPPED")
        name, description = escaped(wanted["name"]), wanted.get("description", "")
        self._session.finish(self._machine.handle.CreateSnapshot(name, description, with_memory, False))

    def take_passing(self) -> None:
        """Without its memory, and with its file systems frozen for that moment."""
        self._session.finish(self._machine.handle.CreateSnapshot(_PASSING, "For a clone.", False, True))

    def drop_passing(self) -> bool:
        """Whether it had one."""
        found = [tree.snapshot for tree in self._trees() if tree.name == _PASSING]
        for snapshot in found:
            self._session.finish(snapshot.Remove(False, True))
        return bool(found)

    def machine_at(self, name: str) -> Machine:
        """As it was set up then, with the files that hold what its disks had."""
        paths = [path for path in PATHS if path.startswith("config.")]
        now = {path: value for path, value in self._machine.values.items() if path not in paths}
        return replace(self._machine, values=now | self._session.read(self._named(name), *paths))

    def describe(self, name: str, description: str) -> None:
        self._named(name).Rename(None, description)

    def delete(self, name: str) -> None:
        self._session.finish(self._named(name).Remove(False, True))

    def delete_all(self) -> None:
        if self._trees():
            self._session.finish(self._machine.handle.RemoveAllSnapshots(True))
        # Or a disk's last writes would lie in another file than the disk.
        if self._session.read(self._machine.handle, "runtime.consolidationNeeded").get("runtime.consolidationNeeded"):
            self._session.finish(self._machine.handle.ConsolidateDisks())

    def check_revert(self, name: str) -> None:
        if name not in (names := [snapshot["name"] for snapshot in self.all()]):
            raise HostError(
                Code.INVALID, f'restoreSnapshot: the guest has no snapshot "{name}". {nearest(name, names)}'
            )
        self._named(name)

    def revert(self, name: str) -> None:
        self._session.finish(self._named(name).Revert())

    def _trees(self) -> list[Any]:
        found = self._session.read(self._machine.handle, "snapshot").get("snapshot")
        return list(_flattened(found.rootSnapshotList if found else []))

    def _named(self, name: str) -> Any:
        found = [tree.snapshot for tree in self._trees() if unescaped(tree.name) == name]
        if len(found) != 1:
            raise HostError(Code.CONFLICT, f'the VM has {len(found)} snapshots named "{name}"; give each its own name')
        return found[0]
