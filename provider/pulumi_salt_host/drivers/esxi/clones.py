"""The guest or snapshot that a root disk is copied from. A standalone host has no call that clones a machine."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pulumi_salt_host.core.task import Task
from pulumi_salt_host.drivers.esxi.inventory import Machines
from pulumi_salt_host.drivers.esxi.machine import Machine, Slot
from pulumi_salt_host.drivers.esxi.snapshots import Snapshots
from pulumi_salt_host.drivers.esxi.view import read_guest, size_of
from pulumi_salt_host.guests.locking import guest_lock
from pulumi_salt_host.guests.records import new_record
from pulumi_salt_host.guests.volumes import check_root_size
from pulumi_salt_host.plan.clones import clone_source, mismatches
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import ROOT_DISK, Intent
from pulumi_salt_host.protocol.properties import GuestProperties
from pulumi_salt_host.protocol.words import nearest


def _refusal(reason: str) -> HostError:
    return HostError(Code.INVALID, f"cloneFrom: {reason}")


class Source:
    def __init__(self, machines: Machines, clone_from: str) -> None:
        self._machines = machines
        self._clone_from = clone_from
        guest, self._snapshot = clone_source(clone_from)
        known = [machine for machine in machines.all() if machine.is_readable]
        if not (found := [m for m in known if m.id == guest] or [m for m in known if m.name == guest]):
            raise _refusal(f'the host has no guest "{guest}". {nearest(guest, [m.name for m in known])}')
        if len(found) > 1:
            raise _refusal(f'the host has several guests "{guest}"; give each its own name and UUID')
        self._now = found[0]
        self._record = self._now.record() or new_record(self._now.id, "esxi")
        self._machine = self._as_copied()

    @property
    def properties(self) -> GuestProperties:
        return read_guest(self._machine, self._record)["properties"]

    @property
    def guest_id(self) -> str:
        return self._machine.guest_id

    @property
    def controller(self) -> Any:
        """That of its root disk, which its system has a driver for."""
        return self._machine.controller_of(self._root.disk)

    def check(self, intent: Intent, clone: GuestProperties, clone_id: str | None) -> None:
        if self._now.id in (clone_id, intent.get("replaces")):
            raise _refusal("that is this VM itself, whose root disk would be deleted; name another")
        for name, reason in mismatches(clone, self.properties):
            raise HostError(Code.INVALID, f"{name}: {reason}")
        check_root_size(intent, size_of(self._root), "its source")
        if self._is_locked and self._now.passes_through:
            raise _refusal("ESXi cannot copy a guest that runs with a PCI device; stop it first")
        if not self._snapshot and self._now.power_state != "STOPPED" and not (self._is_locked and self._now.has_tools):
            reason = "that guest is suspended or runs without VMware Tools, so its file systems cannot be frozen"
            raise _refusal(f"{reason}; stop it, or name a Snapshot of it")

    def warnings(self) -> Iterator[str]:
        properties = self.properties
        if properties["disks"]:
            yield "cloneFrom: only the root disk is copied, and none of its source's data disks"
        if properties.get("tpm"):
            yield "cloneFrom: the TPM is not copied, so the clone cannot unlock what that protects"
        if "instance" not in self._record["origin"] or properties.get("osType", "LINUX") != "LINUX":
            yield "cloneFrom: unless its system has cloud-init, the clone keeps its source's hostname and keys"
        if "minionKey" in self._record:
            yield "cloneFrom: the copy holds its source's minion key until cloud-init removes that at its first boot"

    @contextmanager
    def held_still(self, task: Task) -> Iterator[tuple[str, int]]:
        """The file with its root disk's data, which nothing writes to meanwhile, and that disk's size."""
        with guest_lock(task, self._now.id):
            source = Source(self._machines, self._clone_from)
            snapshots = Snapshots(self._machines.session, source._now)
            if snapshots.drop_passing():
                source = Source(self._machines, self._clone_from)
            try:
                if source._is_locked:
                    snapshots.take_passing()
                yield source._root.disk.backing.fileName, size_of(source._root)
            finally:
                snapshots.drop_passing()

    @property
    def _is_locked(self) -> bool:
        """A machine that runs has a lock on the file that it writes to."""
        return not self._snapshot and self._now.power_state == "RUNNING"

    @property
    def _root(self) -> Slot:
        if root := self._machine.slots(self._record).get(ROOT_DISK):
            return root
        raise _refusal("it is unclear which disk that guest boots from; set its boot order on the host")

    def _as_copied(self) -> Machine:
        if not self._snapshot:
            return self._now
        snapshots = Snapshots(self._machines.session, self._now)
        if self._snapshot not in (names := [snapshot["name"] for snapshot in snapshots.all()]):
            raise _refusal(f'that guest has no snapshot "{self._snapshot}". {nearest(self._snapshot, names)}')
        return snapshots.machine_at(self._snapshot)
