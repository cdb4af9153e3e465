"""The guest or the snapshot that a clone is copied from. It is only ever read."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property
from xml.etree.ElementTree import Element

from pulumi_salt_host.core.programs import run
from pulumi_salt_host.core.task import Task
from pulumi_salt_host.drivers.libvirt import clone_variables
from pulumi_salt_host.drivers.libvirt.definition import Definition
from pulumi_salt_host.drivers.libvirt.domain import Domain, look_up
from pulumi_salt_host.drivers.libvirt.hypervisor import Hypervisor
from pulumi_salt_host.drivers.libvirt.images_of_guests import RootDisk
from pulumi_salt_host.drivers.libvirt.layout import Slot, layout
from pulumi_salt_host.drivers.libvirt.markup import parse, render
from pulumi_salt_host.drivers.libvirt.pools.base import format_by_name
from pulumi_salt_host.drivers.libvirt.pools.files import qemu_img
from pulumi_salt_host.drivers.libvirt.room import Need
from pulumi_salt_host.drivers.libvirt.snapshots import Snapshots
from pulumi_salt_host.drivers.libvirt.view import data_paths, disk_size
from pulumi_salt_host.guests.locking import guest_lock
from pulumi_salt_host.guests.records import Record, Records, new_record
from pulumi_salt_host.guests.volumes import check_root_size
from pulumi_salt_host.plan.clones import clone_source, mismatches
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import ROOT_DISK, Intent
from pulumi_salt_host.protocol.properties import GuestProperties
from pulumi_salt_host.protocol.words import format_size, nearest
from pulumi_salt_host.storage.formats import MIB, in_mib
from pulumi_salt_host.storage.qcow2_snapshots import InternalSnapshot, internal_snapshot

_ELSEWHERE = (
    "Name one that it has, or give the source's host as host. For a copy on another host, take an Image with "
    "fromGuest, and give its id as image"
)


@dataclass(frozen=True)
class _Part:
    """Where the data lies."""

    slot: Slot
    path: str
    size: int
    internal: InternalSnapshot | None = None


def _refusal(reason: str) -> HostError:
    return HostError(Code.REFUSED, f"cloneFrom: {reason}")


def source_domain(hypervisor: Hypervisor, clone_from: str) -> Domain:
    connection, guest, handle = hypervisor.connection, clone_source(clone_from).guest, None
    with suppress(ValueError):
        handle = look_up(connection.lookupByUUIDString, str(uuid.UUID(guest)))
    if handle := handle or look_up(connection.lookupByName, guest):
        return Domain(handle, hypervisor.deadlines)
    raise HostError(Code.INVALID, f"cloneFrom: the host has no such guest. {_ELSEWHERE}")


class Source:
    def __init__(self, hypervisor: Hypervisor, records: Records, task: Task, clone_from: str) -> None:
        self._hypervisor = hypervisor
        self._storage = hypervisor.storage
        self._records = records
        self._task = task
        self._snapshot = clone_source(clone_from).snapshot
        self.domain = source_domain(hypervisor, clone_from)
        self.id = str(self.domain.handle.UUIDString())

    @cached_property
    def record(self) -> Record:
        return self._records.load(self.id) or new_record(self.id, "libvirt")

    @property
    def size(self) -> int:
        """In MiB."""
        return self._part.size

    def require_other_than(self, clone_id: str | None) -> None:
        if self.id == clone_id:
            raise _refusal("that is the machine itself; name another")

    @contextmanager
    def held(self, clone_id: str) -> Iterator[None]:
        """No other operation starts, moves or deletes it meanwhile. Ask nothing of it before."""
        self.require_other_than(clone_id)
        with guest_lock(self._task, self.id):
            source_domain(self._hypervisor, self.id)
            yield

    def check(self, intent: Intent, clone: GuestProperties) -> None:
        if self.id == intent.get("replaces"):
            raise _refusal("that guest is deleted to make way for this one; name another, or take an Image of it")
        if "move" in self.record:
            raise _refusal("a move of that guest is not finished; run `pulumi up` in its stack first")
        if not self._storage.can_be_copied(self._part.slot.disk, self._definition):
            raise _refusal("the root disk of that guest is encrypted, or on several targets; copy it by hand")
        arch = self._definition.arch
        its = {"firmware": self._definition.firmware, "arch": "x86_64" if arch == "i686" else arch}
        for name, reason in mismatches({**clone, "arch": self._hypervisor.arch_of(clone)}, its):
            raise HostError(Code.INVALID, f"{name}: {reason}")
        check_root_size(intent, self.size, "its source")

    def require_rest(self, is_waiting: bool) -> None:
        if not self._snapshot:
            self._root.require_rest(is_waiting)

    def doubts(self, clone: GuestProperties) -> Iterator[str]:
        if self.domain.nvram() and not clone_variables.packed(self.domain, clone):
            yield clone_variables.NOT_COPIED
        if data_paths(layout(self._definition, self.record, self._storage)):
            yield "cloneFrom: only the root disk of that guest is copied, and none of its data disks"
        if "image" not in self.record["origin"].get("declared", {}) or "seededFormat" in self.record["origin"]:
            yield (
                "cloneFrom: unless the system of that guest has cloud-init, the clone keeps its hostname, machine id "
                "and keys; prepare such a system with virt-sysprep or Sysprep"
            )

    def needs(self, pool: str, files_pool: str, size: int) -> Iterator[Need]:
        data = min(self.size * MIB, self._storage.allocation(self._part.slot.chain))
        yield Need("storagePool", pool, size * MIB, data)
        if pool != files_pool and self.needs_file():
            yield Need("cloneFrom", files_pool, data, data)

    def needs_file(self) -> bool:
        """Whether it can be copied only into a qcow2 file."""
        is_live = not self._snapshot and self.domain.is_active()
        return bool(is_live or self._part.internal or "minionKey" in self.record)

    def copy_to(self, path: str, size: int) -> None:
        """Makes a disk of that size, in MiB."""
        part, disk_format = self._part, format_by_name(path) or "raw"
        if part.internal:
            self._copy_internal(part.internal, path)
        elif not self._snapshot and disk_format == "qcow2" and self.domain.is_active():
            self._root.back_up(path)
        else:
            self._storage.make(path, disk_format, size, task=self._task)
            with nullcontext() if self._snapshot else self._at_rest():
                self._storage.pour(part.path, part.slot.disk.format, path, disk_format, self._task)
        if reason := self._root.erase_key(path):
            self._task.notes.append(
                f"the minion key of the source is not erased from the clone's disk, since {reason}. "
                "cloud-init deletes the key at the clone's first boot"
            )
        if disk_format == "qcow2":
            qemu_img("resize", "-f", "qcow2", path, str(size * MIB))

    @contextmanager
    def _at_rest(self) -> Iterator[None]:
        path = self._part.path
        pool = self._storage.at(path)
        # It may run on another host, from the same disk.
        if opener := pool.opener(path):
            raise _refusal(f"that guest is stopped, but {opener} has its root disk open; run this again after that")
        stamp, was_active = pool.stamp(path), self.domain.is_active()
        yield
        if was_active or self.domain.is_active() or pool.stamp(path) != stamp:
            raise HostError(Code.CONFLICT, "cloneFrom: something started that guest during its copy; run this again")

    def _copy_internal(self, snapshot: InternalSnapshot, path: str) -> None:
        """QEMU never writes to a snapshot's clusters, so they can be read while it has the file."""
        source = self._part.path
        self._storage.make(path, "qcow2", self._storage.size_of(source, "qcow2") or self.size)
        options = ("-U", "-l", f"snapshot.id={snapshot.id}", "-n", "--target-is-zero", "-t", "writethrough")
        command = ("qemu-img", "convert", *options, "-f", "qcow2", "-O", "qcow2", source, path)
        run(*command, task=self._task, status="copying the snapshot")
        if internal_snapshot(source, self._snapshot) != snapshot:
            raise HostError(Code.CONFLICT, "cloneFrom: something deleted that snapshot while it was copied")
        # qemu-img reads as far as the disk goes now, and a snapshot has the guest's memory past its own end.
        qemu_img("resize", "--shrink", "-f", "qcow2", path, str(snapshot.size or self.size * MIB))

    @cached_property
    def _root(self) -> RootDisk:
        return RootDisk(self._hypervisor, self.record, self._task, "cloneFrom", "that guest")

    @cached_property
    def _snapshot_xml(self) -> Element:
        handles = {handle.getName(): handle for handle in self.domain.handle.listAllSnapshots()}
        if self._snapshot not in handles:
            raise _refusal(f"that guest has no such snapshot. {nearest(self._snapshot, handles)}")
        return parse(handles[self._snapshot].getXMLDesc())

    @cached_property
    def _definition(self) -> Definition:
        then = self._snapshot_xml.find("domain") if self._snapshot else None
        return self.domain.live() if then is None else Definition(render(then))

    @cached_property
    def _part(self) -> _Part:
        storage = self._storage
        if not (slot := layout(self._definition, self.record, storage).get(ROOT_DISK)):
            raise _refusal("that guest has no root disk; name another")
        if self._snapshot or not self.domain.is_active():
            storage.require_reach(slot.top, (slot.volume or {}).get("mount"))
            if not storage.exists(slot.top):
                raise _refusal("the root disk of that guest is missing, or is in no pool of this host; name another")
        if self._snapshot:
            return self._part_of_snapshot(slot)
        if not (size := disk_size(self.domain, slot, storage)):
            raise _refusal("the root disk of that guest cannot be read; name another")
        return _Part(slot, slot.top, size)

    def _part_of_snapshot(self, slot: Slot) -> _Part:
        kinds = {disk.get("name"): disk.get("snapshot") for disk in self._snapshot_xml.iterfind("disks/disk")}
        kind, pool = kinds.get(slot.disk.target), self._storage.block_pool(slot.top)
        if kind == "external":
            raise _refusal("that is an external snapshot; name an internal one, or the guest")
        if kind == "no" and pool:
            tag = Snapshots(self.domain, self._storage).tag(self._snapshot)
            if problem := pool.snapshot_problem(slot.top, tag):
                raise _refusal(f"the part of that snapshot for the root disk {problem}; name another")
            path = pool.snapshot_path(slot.top, tag)
            return _Part(slot, path, self._storage.size_of(path, "raw") or 0)
        if not os.access(slot.top, os.R_OK):
            raise _refusal(f"a snapshot is read from {slot.top}, which this user may not; run as root")
        if not (internal := slot.disk.format == "qcow2" and internal_snapshot(slot.top, self._snapshot)):
            raise _refusal("that snapshot does not hold the root disk; name another")
        now = self._storage.size_of(slot.top, "qcow2") or 0
        if (size := in_mib(internal.size) or now) > now:
            cure = f"raise the rootDiskSize of its guest to {format_size(size)} first"
            raise _refusal(f"qemu-img cannot read a snapshot that is larger than its disk is now; {cure}")
        return _Part(slot, slot.top, size, internal)
