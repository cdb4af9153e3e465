"""Internal snapshots: the only kind that libvirt 9 can revert.

libvirt takes none of a disk in LVM or Ceph. Its pool does, and libvirt's snapshot, which is made last, leaves it out.
"""

import time
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any
from xml.etree.ElementTree import Element

from pulumi_salt_host.core.files import file_name
from pulumi_salt_host.drivers.libvirt import template
from pulumi_salt_host.drivers.libvirt.bindings import libvirt
from pulumi_salt_host.drivers.libvirt.definition import Disk
from pulumi_salt_host.drivers.libvirt.domain import Domain
from pulumi_salt_host.drivers.libvirt.markup import attribute, child, drop, element, parse, render
from pulumi_salt_host.drivers.libvirt.pools.base import SNAPSHOT_PREFIX, BlockPool, format_by_name
from pulumi_salt_host.drivers.libvirt.pools.files import qemu_img
from pulumi_salt_host.drivers.libvirt.room import Need, check_room
from pulumi_salt_host.drivers.libvirt.storage import Storage
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.properties import SnapshotProperties
from pulumi_salt_host.protocol.words import nearest, quoted

# 10.9 takes such a snapshot, and can neither revert nor delete it.
_SAVES_UEFI_SINCE = 10_010_000
_RECORDED = libvirt.VIR_DOMAIN_SNAPSHOT_CREATE_REDEFINE | libvirt.VIR_DOMAIN_SNAPSHOT_CREATE_CURRENT


def refuse_if_held(name: str, action: str, snapshots: list[str]) -> None:
    if snapshots:
        raise HostError(
            Code.REFUSED, f"{name}: {action} would break the snapshot {quoted(snapshots)}; delete that first"
        )


def _is_external(snapshot: Element) -> bool:
    return snapshot.find(".//*[@snapshot='external']") is not None


def _as_qcow2(path: str) -> str:
    return f"driver=qcow2,file.filename={path.replace(',', ',,')}"


class Snapshots:
    def __init__(
        self,
        domain: Domain,
        storage: Storage,
        held_still: Callable[[], AbstractContextManager[None]] = nullcontext,
        former: Collection[str] = (),
    ) -> None:
        """`former` are the files that a rebuild has taken from the machine."""
        self._former = former
        self._held_still = held_still
        self._domain = domain
        self._storage = storage

    def all(self) -> list[SnapshotProperties]:
        return [
            {
                "name": name,
                "description": xml.findtext("description", ""),
                "includeMemory": attribute(xml, "memory", "snapshot") not in (None, "no"),
            }
            for name, handle in self._handles().items()
            for xml in [parse(handle.getXMLDesc())]
        ]

    def holding(self, path: str | None = None) -> list[str]:
        """The names of those that hold the disk, or of all."""
        return [name for name, handle in self._handles().items() if path is None or path in self._paths_in(handle)]

    def paths(self, name: str | None = None) -> set[str]:
        """Of the drives of that one, or of all."""
        handles = (handle for its_name, handle in self._handles().items() if name in (None, its_name))
        return {path for handle in handles for path in self._paths_in(handle)}

    def external(self) -> list[str]:
        return [name for name, handle in self._handles().items() if _is_external(parse(handle.getXMLDesc()))]

    def validate(self, wanted: SnapshotProperties) -> None:
        is_active, live = self._domain.is_active(), self._domain.live()
        if not is_active and self._domain.power_state() != "STOPPED":
            raise HostError(Code.REFUSED, "the guest's memory is saved to a file; start or stop the guest first")
        in_pools = self._in_pools(live.disks)
        files = [disk for disk in live.disks if not (disk.is_read_only or self._storage.path_of(disk) in in_pools)]
        if in_pools:
            self._validate_in_pools(wanted, in_pools, files if is_active else [])
        elif wanted.get("includeMemory", is_active) != is_active:
            raise HostError(
                Code.REFUSED,
                "includeMemory: libvirt includes the memory exactly when the guest is not stopped; "
                f"leave it out, or {'stop' if is_active else 'start'} the guest first",
            )
        if is_active and not in_pools and live.firmware == "UEFI":
            version = self._domain.handle.connect().getLibVersion()
            if version < _SAVES_UEFI_SINCE or attribute(live.root, "os/nvram", "format") != "qcow2":
                raise HostError(
                    Code.REFUSED,
                    "libvirt cannot take a snapshot of a UEFI guest that runs, unless it is 10.10 or later and the "
                    "guest's variables are in qcow2; stop it first",
                )
        if is_active and not in_pools and {d.get("type") for d in live.devices.findall("hostdev")} & {"pci", "mdev"}:
            reason = "the memory of a guest with a PCI or mediated device of its host cannot be saved"
            raise HostError(Code.REFUSED, f"{reason}; stop it first")
        for disk in files:
            if disk.format != "qcow2":
                path = self._storage.path_of(disk)
                raise HostError(Code.REFUSED, f"{path} cannot hold a snapshot; convert it to qcow2, or remove it")

    def take(self, wanted: SnapshotProperties) -> None:
        name, description = element("name", wanted["name"]), element("description", wanted.get("description"))
        snapshot, disks = element("domainsnapshot", name, description), self._domain.live().disks
        if not (in_pools := self._in_pools(disks)):
            self._domain.handle.snapshotCreateXML(self._xml(snapshot))
            return
        self._sweep(in_pools)
        try:
            with self._held_still():
                for path, pool in in_pools.items():
                    pool.take_snapshot(path, self.tag(wanted["name"]))
            self._take_the_rest(snapshot, in_pools)
        except Exception:
            self._sweep(in_pools)
            raise

    def describe(self, name: str, description: str) -> None:
        handle = self._handles()[name]
        xml = parse(handle.getXMLDesc(libvirt.VIR_DOMAIN_SNAPSHOT_XML_SECURE))
        child(xml, "description").text = description
        current = libvirt.VIR_DOMAIN_SNAPSHOT_CREATE_CURRENT if handle.isCurrent() else 0
        self._domain.handle.snapshotCreateXML(self._xml(xml), libvirt.VIR_DOMAIN_SNAPSHOT_CREATE_REDEFINE | current)

    def delete(self, name: str) -> None:
        handle = self._handles()[name]
        xml = parse(handle.getXMLDesc())
        for path, pool in self._left_to_pools(xml).items():
            if self.tag(name) in pool.snapshots(path):
                pool.delete_snapshot(path, self.tag(name))
        is_empty = {part.get("snapshot") for part in (*xml.iterfind("memory"), *xml.iterfind("disks/disk"))} == {"no"}
        held, present = self._internal_parts(xml), {*map(self._storage.path_of, self._domain.live().drives)}
        for path in (former := held & {*self._former} - present):
            # An attempt that was cut short may have done so.
            with suppress(HostError):
                qemu_img("snapshot", "-d", name, "--image-opts", _as_qcow2(path))
        if is_empty or (former and former == held):
            handle.delete(libvirt.VIR_DOMAIN_SNAPSHOT_DELETE_METADATA_ONLY)
        else:
            self._with_present_drives(handle, xml, held - former).delete(0)

    def delete_in_pools(self) -> None:
        """Before the guest goes, or they would stay on the disks that are kept."""
        for path, pool in self._in_pools(self._domain.config().disks).items():
            if format_by_name(path) or self._handles():
                pool.delete_snapshots(path, self._prefix)

    def check_revert(self, name: str) -> None:
        handles = self._handles()
        if name not in handles:
            raise HostError(
                Code.INVALID, f'restoreSnapshot: the guest has no snapshot "{name}". {nearest(name, handles)}'
            )
        if _is_external(parse(handles[name].getXMLDesc())):
            raise HostError(Code.REFUSED, f'restoreSnapshot: "{name}" is an external snapshot; revert it by hand')
        for path, pool in self._left_to_pools(parse(handles[name].getXMLDesc())).items():
            if problem := pool.snapshot_problem(path, self.tag(name)):
                raise HostError(Code.REFUSED, f'restoreSnapshot: the part of "{name}" for {path} {problem}')

    def revert(self, name: str) -> None:
        handle = self._handles()[name]
        if not (in_pools := self._left_to_pools(parse(handle.getXMLDesc()))):
            # Forced, since its hardware may have changed since.
            self._domain.handle.revertToSnapshot(handle, libvirt.VIR_DOMAIN_SNAPSHOT_REVERT_FORCE)
            return
        self._domain.cut_power()
        try:
            for path, pool in in_pools.items():
                pool.revert(path, self.tag(name))
            self._domain.handle.revertToSnapshot(handle, libvirt.VIR_DOMAIN_SNAPSHOT_REVERT_FORCE)
        except (HostError, OSError, libvirt.libvirtError) as error:
            outcome = "It stays stopped, since its disks do not fit together; run `pulumi up` again"
            raise HostError(Code.HALF_REVERTED, f"restoreSnapshot: the revert broke off ({error}). {outcome}") from None
        with self._domain.editing() as config:
            for disk in config.disks:
                if (path := self._storage.path_of(disk)) in in_pools:
                    disk.element.attrib.pop("snapshot", None)
                    # The pool may have other monitors by now.
                    template.set_access(disk.element, in_pools[path].source(path)[1])

    def _paths_in(self, handle: Any) -> set[str]:
        return {self._storage.path_of(Disk(disk)) for disk in parse(handle.getXMLDesc()).iterfind("*/devices/disk")}

    def _internal_parts(self, snapshot: Element) -> set[str]:
        targets = {part.get("name") for part in snapshot.iterfind("disks/disk[@snapshot='internal']")}
        return {
            self._storage.path_of(d) for d in map(Disk, snapshot.iterfind("domain/devices/disk")) if d.target in targets
        }

    def _with_present_drives(self, handle: Any, snapshot: Element, held: set[str]) -> Any:
        """libvirt 9.0 deletes none once a CD, or a disk's target, is another than in the snapshot."""
        now = self._domain.live()
        then, present = (
            {drive.target: self._storage.path_of(drive) for drive in drives}
            for drives in (map(Disk, snapshot.iterfind("domain/devices/disk")), now.drives)
        )
        if _is_external(snapshot) or then.items() <= present.items() or not held <= {*present.values()}:
            return handle
        for disk in (disk for disk in now.disks if self._storage.path_of(disk) not in held):
            disk.element.set("snapshot", "no")
        drop(snapshot, "disks", "domain", "inactiveDomain")
        parts = (element("disk", name=n, snapshot="internal" if path in held else "no") for n, path in present.items())
        snapshot.extend([element("disks", *parts), now.root])
        # It takes no other hardware under a name that it has.
        flags = _RECORDED if handle.isCurrent() else libvirt.VIR_DOMAIN_SNAPSHOT_CREATE_REDEFINE
        handle.delete(libvirt.VIR_DOMAIN_SNAPSHOT_DELETE_METADATA_ONLY)
        return self._domain.handle.snapshotCreateXML(self._xml(snapshot), flags)

    def _validate_in_pools(self, wanted: SnapshotProperties, in_pools: dict[str, BlockPool], busy: list[Disk]) -> None:
        """`busy` are the files that a running QEMU has."""
        if wanted.get("includeMemory"):
            reason = "a snapshot of disks in LVM or Ceph cannot hold the memory"
            raise HostError(Code.REFUSED, f"includeMemory: {reason}; leave it out")
        saved = self._domain.config().disks
        if self._in_pools(saved).keys() != in_pools.keys() or len(saved) != len(self._domain.live().disks):
            raise HostError(Code.REFUSED, "guest: the VM would have other disks after its next start; restart it first")
        if busy:
            reason = "some of the guest's disks are files and some are in LVM or Ceph, so it must be stopped"
            raise HostError(Code.REFUSED, f"guest: {reason} for a snapshot; stop it, or move them to one kind of pool")
        thick = {path: pool for path, pool in in_pools.items() if pool.is_thick}
        check_room(self._storage, [Need("guest", pool.name, pool.snapshot_room(path)) for path, pool in thick.items()])

    def _take_the_rest(self, snapshot: Element, in_pools: Collection[str]) -> None:
        """libvirt leaves out only a disk that is marked so in the definition, and takes no snapshot of nothing."""
        config, name, parts = self._domain.config(), snapshot.findtext("name", ""), element("disks")
        for drive in config.drives:
            path = self._storage.path_of(drive)
            is_internal = drive in config.disks and not (drive.is_read_only or path in in_pools)
            parts.append(element("disk", name=drive.target, snapshot="internal" if is_internal else "no"))
            if is_internal:
                # One from an attempt that was cut short would be found first.
                with suppress(HostError):
                    qemu_img("snapshot", "-d", name, "--image-opts", _as_qcow2(path))
                qemu_img("snapshot", "-c", name, "--image-opts", _as_qcow2(path))
            elif path in in_pools:
                drive.element.set("snapshot", "no")
        state = element("state", "shutoff"), element("creationTime", int(time.time())), element("memory", snapshot="no")
        snapshot.extend([*state, parts, config.root])
        self._domain.handle.snapshotCreateXML(self._xml(snapshot), _RECORDED)

    def _in_pools(self, disks: list[Disk]) -> dict[str, BlockPool]:
        """By path."""
        raw = [d for d in disks if d.format == "raw" and d.is_this_guests_alone and not self._storage.is_namesake(d)]
        return {path: pool for path in map(self._storage.path_of, raw) if (pool := self._storage.block_pool(path))}

    def _left_to_pools(self, snapshot: Element) -> dict[str, BlockPool]:
        left_out = {disk.get("name") for disk in snapshot.iterfind("disks/disk[@snapshot='no']")}
        disks = [disk for disk in map(Disk, snapshot.iterfind("domain/devices/disk")) if disk.target in left_out]
        for path in (self._storage.path_of(disk) for disk in disks if disk.is_this_guests_alone):
            # Without its pool, the disk would be passed over in silence.
            if format_by_name(path) == "raw" and not self._storage.pool_of(path):
                raise HostError(Code.FAILED, f"{path} is in no active pool; start its pool")
        return self._in_pools(disks)

    def _sweep(self, in_pools: dict[str, BlockPool]) -> None:
        """Deletes what was taken for snapshots that libvirt does not have."""
        claimed = set(map(self.tag, self._handles()))
        for path, pool in in_pools.items():
            for tag in pool.snapshots(path):
                if tag.startswith(self._prefix) and tag not in claimed:
                    pool.delete_snapshot(path, tag)

    @property
    def _prefix(self) -> str:
        return f"{SNAPSHOT_PREFIX}{self._domain.handle.UUIDString()[:8]}"

    def tag(self, name: str) -> str:
        """A pool's name for its part of a snapshot."""
        return f"{self._prefix}{file_name(name)[:8]}"

    def _handles(self) -> dict[str, Any]:
        return {handle.getName(): handle for handle in self._domain.handle.listAllSnapshots()}

    @staticmethod
    def _xml(snapshot: Any) -> str:
        # A parser turns a plain carriage return into a line feed.
        return render(snapshot).replace("\r", "&#13;")
