"""Copies a machine's root disk as it is at one moment."""

import math
import os
from contextlib import suppress

from pulumi_salt_host.core.task import Task
from pulumi_salt_host.drivers.libvirt.bindings import libvirt
from pulumi_salt_host.drivers.libvirt.domain import Domain
from pulumi_salt_host.drivers.libvirt.hypervisor import Hypervisor
from pulumi_salt_host.drivers.libvirt.images_freezing import frozen
from pulumi_salt_host.drivers.libvirt.layout import Slot, layout
from pulumi_salt_host.drivers.libvirt.markup import element, parse, render
from pulumi_salt_host.guests.records import Record
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import ROOT_DISK
from pulumi_salt_host.storage import erasing
from pulumi_salt_host.storage.formats import DiskImage, in_mib, inspect_image
from pulumi_salt_host.storage.image_cache import FILE_STEM

# A guest that an earlier step of the run has started is still booting.
AGENT_SECONDS = 180
_SPARE_BYTES = 2 * 1024**3
_NO_AGENT = (
    "runs without a guest agent, so its copy could be torn. "
    "Set its powerState to STOPPED, or install qemu-guest-agent in it"
)


class RootDisk:
    def __init__(
        self, hypervisor: Hypervisor, record: Record, task: Task, name: str = "fromGuest", called: str = "it"
    ) -> None:
        """`name` is the property that names the guest, and `called` how a refusal speaks of that."""
        self._name = name
        self._subject = f"{name}: {called}"
        self._hypervisor = hypervisor
        self._storage = hypervisor.storage
        self._record = record
        self._task = task
        self._domain = Domain(hypervisor.connection.lookupByUUIDString(record["id"]), hypervisor.deadlines)

    def pool(self) -> str | None:
        return self._storage.pool_of(self._slot().path)

    def allocation(self) -> int:
        """In MiB."""
        slot = self._slot()
        used = in_mib(self._storage.allocation(slot.chain))
        return min(used, self._storage.size_of(slot.top, slot.disk.format) or used)

    def check(self, is_as_it_will_be: bool) -> None:
        self._slot()
        if is_as_it_will_be:
            self.require_rest(is_waiting=False)

    def copy_to(self, path: str) -> DiskImage:
        self.require_rest(is_waiting=True)
        self._task.report("copying its root disk")
        if self._domain.is_active():
            self.back_up(path)
        else:
            slot = self._slot()
            self._storage.copy(slot.top, slot.disk.format, path)
            if self._domain.is_active():
                raise HostError(
                    Code.CONFLICT, "something started the VM while its root disk was copied; run this again"
                )
        if reason := self.erase_key(path):
            self._task.notes.append(
                f"the guest's minion key is not erased from the image, since {reason}. "
                "Each new guest deletes it at its first boot"
            )
        return inspect_image(self._storage.head(path), os.path.getsize(path), "the copy of its root disk")

    def erase_key(self, path: str) -> str | None:
        """From a copy. Returns why the key is left, if it is."""
        if not (key := self._record.get("minionKey")):
            return None
        self._task.report("erasing its minion key from the copy")
        return erasing.erase_key(path, key["public"], key.get("private"), self._task)

    def _slot(self) -> Slot:
        if not (slot := layout(self._domain.live(), self._record, self._storage).get(ROOT_DISK)):
            raise HostError(Code.REFUSED, f"{self._subject} has no root disk; name another")
        return slot

    def require_rest(self, is_waiting: bool) -> None:
        """Stopped, or ready to be frozen."""
        domain, seconds = self._domain, self._patience if is_waiting else 0
        if domain.power_state() == "PAUSED":
            cure = "Set its powerState to RUNNING or STOPPED"
            raise HostError(Code.REFUSED, f"{self._subject} is paused, so its copy could be torn. {cure}")

        def is_ready() -> bool:
            return not domain.is_active() or domain.live().agent_connected

        if not self._task.wait("waiting for its guest agent", is_ready, seconds, harmless=True):
            raise HostError(Code.REFUSED, f"{self._subject} {_NO_AGENT}")

    def back_up(self, path: str) -> None:
        """QEMU saves each block before the guest writes over it, so the guest is frozen only until that has begun."""
        handle, slot = self._domain.handle, self._slot()
        # The guest's lock is ours, so no job waits for a copy into an image.
        if os.path.basename(earlier := self._backup_target() or "").startswith(FILE_STEM):
            self.end_backup(earlier)
        # libvirt would keep it frozen while it waits for that one.
        if not self._task.wait(
            "waiting for a backup of the VM", lambda: not self._backup_target(), self._patience, harmless=True
        ):
            raise HostError(Code.CONFLICT, f"{self._subject} is being backed up; run this again when that has ended")
        self._storage.make_exact(path, "qcow2", handle.blockInfo(slot.disk.target)[0])
        where = (element("target", file=path), element("driver", type="qcow2"))
        disks = element("disks", element("disk", *where, name=slot.disk.target, backup="yes", type="file"))
        try:
            with frozen(self._domain, self._hypervisor.uri, self._name):
                handle.backupBegin(
                    render(element("domainbackup", disks)), None, libvirt.VIR_DOMAIN_BACKUP_BEGIN_REUSE_EXTERNAL
                )
            self._task.wait("copying its root disk", lambda: self._has_ended(path), math.inf, harmless=True)
        except Exception:
            self.end_backup(path)
            raise
        outcome = handle.jobStats(libvirt.VIR_DOMAIN_JOB_STATS_COMPLETED) if self._domain.is_active() else {}
        if (outcome.get("type"), outcome.get("operation")) != (
            libvirt.VIR_DOMAIN_JOB_COMPLETED,
            libvirt.VIR_DOMAIN_JOB_OPERATION_BACKUP,
        ):
            reason = outcome.get("errmsg", "the guest stopped, or the job was ended")
            raise HostError(Code.FAILED, f"the copy of the VM's root disk broke off ({reason}); run this again")

    @property
    def _patience(self) -> float:
        return min(AGENT_SECONDS, (self._task.timeout or math.inf) / 2)

    def _has_ended(self, path: str) -> bool:
        """A backup that cannot be written fails the guest's own writes, so it ends before its pool is full."""
        if not self._backup_target():
            return True
        size, free = self._storage.at(path).room()
        if free < min(_SPARE_BYTES, size // 100):
            pool = self._storage.pool_of(path)
            raise HostError(Code.REFUSED, f'storagePool: the pool "{pool}" is almost full; make room for the copy')
        return False

    def _backup_target(self) -> str | None:
        try:
            target = parse(self._domain.handle.backupGetXMLDesc()).find("disks/disk/target")
        except libvirt.libvirtError as error:
            if error.get_error_code() in (libvirt.VIR_ERR_NO_DOMAIN_BACKUP, libvirt.VIR_ERR_OPERATION_INVALID):
                return None
            raise
        return None if target is None else target.get("file")

    def end_backup(self, path: str) -> None:
        """One into that file. It goes on after the job that began it has died."""
        if self._backup_target() == path:
            with suppress(libvirt.libvirtError):
                self._domain.handle.abortJob()
            self._task.wait("ending an earlier copy", lambda: not self._backup_target(), 60, harmless=False)
