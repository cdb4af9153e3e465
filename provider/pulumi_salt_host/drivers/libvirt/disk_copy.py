"""Puts a copy in the place of a domain's disk. Until one call switches them, the domain has only the original."""

import math
from collections.abc import Callable
from xml.etree.ElementTree import Element

from pulumi_salt_host.core.task import Task
from pulumi_salt_host.drivers.libvirt.bindings import libvirt
from pulumi_salt_host.drivers.libvirt.definition import Definition, Disk
from pulumi_salt_host.drivers.libvirt.domain import Domain
from pulumi_salt_host.drivers.libvirt.markup import element, render
from pulumi_salt_host.drivers.libvirt.pools.base import format_by_name
from pulumi_salt_host.drivers.libvirt.storage import Storage
from pulumi_salt_host.protocol.errors import Code, HostError

# The job ends with its QEMU, which is right: the original is whole until the switch.
_COPY = libvirt.VIR_DOMAIN_BLOCK_COPY_REUSE_EXT | libvirt.VIR_DOMAIN_BLOCK_COPY_TRANSIENT_JOB
_JOB_END_SECONDS = 120


class DiskCopy:
    def __init__(self, domain: Domain, storage: Storage, task: Task, path: str, target: str) -> None:
        self._domain = domain
        self._storage = storage
        self._task = task
        self._path = path
        self._target = target
        self._format = format_by_name(target) or "raw"

    def run(self, when_whole: Callable[[], None]) -> None:
        """`when_whole` is called just before the switch. Call `settle` afterwards, whatever happened."""
        if self._domain.is_active() and (disk := self._drive(self._domain.live(), self._path)):
            self._mirror(disk, when_whole)
        elif disk := self._drive(self._domain.config(), self._path):
            self._convert(disk, when_whole)

    def settle(self) -> str | None:
        """Ends what is left of a copy, and returns the path that the domain has. None if it has neither, or both."""
        domain, paths = self._domain, (self._path, self._target)
        if (mirror := self._job()) is not None:
            if mirror.get("ready") not in ("pivot", "abort") and (disk := self._drive(domain.live(), self._path)):
                try:
                    domain.handle.blockJobAbort(disk.target, 0)
                except libvirt.libvirtError:
                    if self._job() is not None:
                        raise
            status = "waiting for the copy of a disk to end"
            if not self._task.wait(status, lambda: self._job() is None, _JOB_END_SECONDS, harmless=False):
                raise HostError(Code.TIMEOUT, f"QEMU does not end its copy of {self._path}; run this again later")
        running, saved = ([p for p in paths if self._drive(each, p)] for each in (domain.live(), domain.config()))
        if len(running) == len(saved) == 1 and running != saved and (has := self._drive(domain.live(), running[0])):
            # The one that it runs with has the newest data.
            self._switch(saved[0], running[0], has.format)
            return running[0]
        held = {*running, *saved}
        return held.pop() if len(held) == 1 else None

    def _mirror(self, disk: Disk, when_whole: Callable[[], None]) -> None:
        handle, pool = self._domain.handle, self._storage.at(self._target)
        pool.make(self._target, self._format, handle.blockInfo(disk.target)[0], self._task)
        destination = element("disk")
        self._storage.set_source(destination, self._target, self._format)
        handle.blockCopy(disk.target, render(destination), None, _COPY)

        def is_ready() -> bool:
            if (mirror := self._job()) is None:
                cause = "the pool may be full, or the guest was stopped" if pool.free() else "the pool is full"
                outcome = f"{cause}. The disk is as it was"
                raise HostError(Code.FAILED, f'the copy of {self._path} to the pool "{pool.name}" broke off: {outcome}')
            return mirror.get("ready") == "yes"

        self._task.wait(f'copying a disk into the pool "{pool.name}"', is_ready, math.inf, harmless=True)
        when_whole()
        handle.blockJobAbort(disk.target, libvirt.VIR_DOMAIN_BLOCK_JOB_ABORT_PIVOT)

    def _convert(self, disk: Disk, when_whole: Callable[[], None]) -> None:
        source = self._storage.at(self._path)
        size = source.capacity(self._path, disk.format) or self._domain.handle.blockInfo(disk.target)[0]
        self._storage.at(self._target).make(self._target, self._format, size, self._task)
        stamp = source.stamp(self._path)
        self._storage.pour(self._path, disk.format, self._target, self._format, self._task)
        is_held = self._domain.power_state() != "STOPPED" and self._drive(self._domain.live(), self._path)
        if is_held or source.stamp(self._path) != stamp:
            raise HostError(Code.CONFLICT, "something started the VM while its disk was copied; run this again")
        when_whole()
        self._switch(self._path, self._target, self._format)

    def _switch(self, old: str, new: str, disk_format: str) -> None:
        with self._domain.editing() as config:
            for drive in config.drives:
                if self._storage.path_of(drive) == old:
                    self._storage.set_source(drive.element, new, disk_format)

    def _drive(self, definition: Definition, path: str) -> Disk | None:
        return next((drive for drive in definition.drives if self._storage.path_of(drive) == path), None)

    def _job(self) -> Element | None:
        mirrors = self._domain.live().devices.findall("disk/mirror") if self._domain.is_active() else []
        return next((mirror for mirror in mirrors if self._storage.path_of(Disk(mirror)) == self._target), None)
