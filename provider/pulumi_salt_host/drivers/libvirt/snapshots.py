"""Internal snapshots: the only kind that libvirt 9 can revert."""

from typing import Any

from pulumi_salt_host.drivers.libvirt.bindings import libvirt
from pulumi_salt_host.drivers.libvirt.definition import Disk
from pulumi_salt_host.drivers.libvirt.domain import Domain
from pulumi_salt_host.drivers.libvirt.markup import attribute, child, element, parse, render
from pulumi_salt_host.drivers.libvirt.storage import Storage
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.properties import SnapshotProperties
from pulumi_salt_host.protocol.words import nearest


class Snapshots:
    def __init__(self, domain: Domain, storage: Storage) -> None:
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
        return [
            name
            for name, handle in self._handles().items()
            if path is None
            or path in (self._storage.path_of(Disk(d)) for d in parse(handle.getXMLDesc()).iterfind("*/devices/disk"))
        ]

    def validate(self, wanted: SnapshotProperties) -> None:
        is_active, live = self._domain.is_active(), self._domain.live()
        if not is_active and self._domain.power_state() != "STOPPED":
            raise HostError(Code.REFUSED, "the guest's memory is saved to a file; start or stop the guest first")
        if wanted.get("includeMemory", is_active) != is_active:
            raise HostError(
                Code.REFUSED,
                "includeMemory: libvirt includes the memory exactly when the guest is not stopped; "
                f"leave it out, or {'stop' if is_active else 'start'} the guest first",
            )
        if is_active and live.firmware == "UEFI":
            raise HostError(Code.REFUSED, "libvirt cannot take a snapshot of a UEFI guest that runs; stop it first")
        for disk in live.disks:
            if disk.format != "qcow2" and not disk.is_read_only:
                path = self._storage.path_of(disk)
                raise HostError(Code.REFUSED, f"{path} cannot hold a snapshot; convert it to qcow2, or remove it")

    def take(self, wanted: SnapshotProperties) -> None:
        name, description = element("name", wanted["name"]), element("description", wanted.get("description"))
        self._domain.handle.snapshotCreateXML(self._xml(element("domainsnapshot", name, description)))

    def describe(self, name: str, description: str) -> None:
        handle = self._handles()[name]
        xml = parse(handle.getXMLDesc(libvirt.VIR_DOMAIN_SNAPSHOT_XML_SECURE))
        child(xml, "description").text = description
        current = libvirt.VIR_DOMAIN_SNAPSHOT_CREATE_CURRENT if handle.isCurrent() else 0
        self._domain.handle.snapshotCreateXML(self._xml(xml), libvirt.VIR_DOMAIN_SNAPSHOT_CREATE_REDEFINE | current)

    def delete(self, name: str) -> None:
        self._handles()[name].delete()

    def check_revert(self, name: str) -> None:
        handles = self._handles()
        if name not in handles:
            raise HostError(Code.INVALID, f'restoreSnapshot: it has no snapshot "{name}". {nearest(name, handles)}')
        if parse(handles[name].getXMLDesc()).find(".//*[@snapshot='external']") is not None:
            raise HostError(Code.REFUSED, f'restoreSnapshot: "{name}" is an external snapshot; revert it by hand')

    def revert(self, name: str) -> None:
        # Forced, since its hardware may have changed since.
        self._domain.handle.revertToSnapshot(self._handles()[name], libvirt.VIR_DOMAIN_SNAPSHOT_REVERT_FORCE)

    def _handles(self) -> dict[str, Any]:
        return {handle.getName(): handle for handle in self._domain.handle.listAllSnapshots()}

    @staticmethod
    def _xml(snapshot: Any) -> str:
        # A parser turns a plain carriage return into a line feed.
        return render(snapshot).replace("\r", "&#13;")
