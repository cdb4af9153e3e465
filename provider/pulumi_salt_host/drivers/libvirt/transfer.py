"""Carries a machine to another libvirt. Each disk that is copied arrives without a backing file."""

import errno
import os
import re
import stat
import urllib.parse
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from typing import Any

from pulumi_salt_host.core.task import Task
from pulumi_salt_host.drivers.libvirt import template
from pulumi_salt_host.drivers.libvirt.bindings import libvirt
from pulumi_salt_host.drivers.libvirt.definition import Definition, Disk
from pulumi_salt_host.drivers.libvirt.domain import Domain
from pulumi_salt_host.drivers.libvirt.markup import child, element, parse, render
from pulumi_salt_host.drivers.libvirt.pools.files import STREAM_BYTES
from pulumi_salt_host.drivers.libvirt.storage import Storage
from pulumi_salt_host.drivers.libvirt.volumes import Volumes
from pulumi_salt_host.protocol.errors import Code, HostError

_LIVE = (
    libvirt.VIR_MIGRATE_LIVE
    | libvirt.VIR_MIGRATE_PEER2PEER
    | libvirt.VIR_MIGRATE_PERSIST_DEST
    | libvirt.VIR_MIGRATE_UNDEFINE_SOURCE
    | libvirt.VIR_MIGRATE_ABORT_ON_ERROR
    | libvirt.VIR_MIGRATE_AUTO_CONVERGE
)
_PORTABLE = libvirt.VIR_DOMAIN_XML_MIGRATABLE | libvirt.VIR_DOMAIN_XML_SECURE


def _stretches(descriptor: int, length: int) -> Iterator[bytes | int]:
    """A file's data, and the length of each hole."""
    if stat.S_ISBLK(os.fstat(descriptor).st_mode):
        for offset in range(0, length, STREAM_BYTES):
            chunk = os.pread(descriptor, STREAM_BYTES, offset)
            yield len(chunk) if chunk == bytes(len(chunk)) else chunk
        return
    place = 0
    while place < length:
        try:
            start = os.lseek(descriptor, place, os.SEEK_DATA)
        except OSError as error:
            if error.errno != errno.ENXIO:
                raise
            yield length - place
            return
        if start > place:
            yield start - place
        place = os.lseek(descriptor, start, os.SEEK_HOLE)
        for offset in range(start, place, STREAM_BYTES):
            yield os.pread(descriptor, min(STREAM_BYTES, place - offset), offset)


def _programs(uri: str) -> set[str]:
    """What libvirt would run on this host to connect there."""
    parameters = (urllib.parse.unquote(part).partition("=") for part in re.split("[?&;]", uri))
    return {value for name, _, value in parameters if name.lower() == "command"}


def check_uri(uri: str, own: str) -> None:
    """It comes from another host."""
    if not re.match(r"qemu(\+\w+)?://", uri):
        raise HostError(Code.INVALID, "migration_uri: give a qemu:// URI")
    if not _programs(uri) <= _programs(own):
        cure = (
            "the new host's URI names a command that this host's URI does not; "
            "name the same command in pulumi:libvirt:migration_uri on both hosts"
        )
        raise HostError(Code.INVALID, f"migration_uri: {cure}")


class Transfer:
    def __init__(self, domain: Domain, storage: Storage, volumes: Volumes, route: dict[str, Any], task: Task) -> None:
        self._domain = domain
        self._storage = storage
        self._volumes = volumes
        self._route = route
        self._paths: dict[str, str] = route["paths"]
        self._sources: dict[str, dict[str, str]] = route.get("sources", {})
        """Of the disks that are in LVM or Ceph on either host."""
        self._task = task

    def send_running(self) -> None:
        handle, live = self._domain.handle, self._domain.live()
        copied = [disk.target for disk in self._copied(live) if not disk.is_read_only]
        parameters: dict[str, Any] = {
            "destination_xml": self._as_there(handle.XMLDesc(_PORTABLE)),
            "persistent_xml": self._as_there(render(self._domain.config().root)),
        }
        flags = _LIVE | (libvirt.VIR_MIGRATE_TLS if self._route["tls"] else 0)
        if copied:
            flags |= libvirt.VIR_MIGRATE_NON_SHARED_DISK
            parameters["migrate_disks"] = copied
        if len(copied) < len(live.disks):
            # libvirt goes by a list of file systems. Here a probe has shown that the others are shared.
            flags |= libvirt.VIR_MIGRATE_UNSAFE
        if address := self._route["address"]:
            parameters["migrate_uri"] = f"tcp://[{address}]" if ":" in address else f"tcp://{address}"
        # Also for a clear error, since the daemon's own connection fails deep in the migration.
        with closing(self._connect()) as there:
            # libvirt copies no read-only disk, but nothing writes to one either.
            for disk in (disk for disk in self._copied(live) if disk.is_read_only):
                self._send_disk(there, disk, live.name)
        if handle.state()[0] == libvirt.VIR_DOMAIN_PAUSED:
            # QEMU crashes on sending a machine that has not run since it arrived.
            handle.resume()
            handle.suspend()
        with ThreadPoolExecutor(1) as pool:
            sending = pool.submit(handle.migrateToURI3, self._route["uri"], parameters, flags)
            try:
                self._task.wait("migrating it", sending.done, float("inf"), harmless=True)
            except HostError:
                self._task.wait("calling the migration off", lambda: self._abort(sending.done), 60, harmless=False)
                if sending.exception():
                    raise
            sending.result()

    def send_stopped(self, is_unchanged: Callable[[], bool]) -> None:
        """libvirt's own offline migration moves the definition alone."""
        config = self._domain.config()
        with closing(self._connect()) as there:
            for disk in self._copied(config):
                self._send_disk(there, disk, config.name)
            if self._domain.is_active() or not is_unchanged():
                raise HostError(Code.CONFLICT, "something started the VM while its disks were copied; run this again")
            there.defineXML(self._as_there(render(config.root)))

    def _abort(self, is_done: Callable[[], bool]) -> bool:
        # It may not have begun yet, or be over.
        with suppress(libvirt.libvirtError):
            self._domain.handle.abortJob()
        return is_done()

    def _connect(self) -> libvirt.virConnect:
        try:
            return libvirt.open(self._route["uri"])
        except libvirt.libvirtError as error:
            raise HostError(
                Code.FAILED,
                f"this host cannot reach the new host's libvirt at {self._route['uri']} ({error}). "
                "Give root access there, or set pulumi:libvirt:migration_uri on the new host",
            ) from None

    def _copied(self, definition: Definition) -> list[Disk]:
        return [disk for disk in definition.disks if self._storage.path_of(disk) in self._paths]

    def _as_there(self, xml: str) -> str:
        definition = Definition(xml)
        for drive in definition.drives:
            old = self._storage.path_of(drive)
            if (there := self._sources.get(old)) and old not in self._paths:
                template.set_access(drive.element, parse(there["source"]))
            elif there:
                template.set_source(drive.element, there["type"], parse(there["source"]), there["format"])
            elif old in self._paths:
                template.set_source(drive.element, "file", element("source", file=self._paths[old]), drive.format)
            elif medium := self._route.get("media", {}).get(old):
                template.set_source(drive.element, "file", template.seed_source(medium), "raw")
        if path := self._paths.get(template.ignition_file(definition) or ""):
            template.set_ignition_file(definition, path)
        if path := self._paths.get(self._domain.nvram() or ""):
            child(child(definition.root, "os"), "nvram").text = path
        return render(definition.root)

    def _send_disk(self, there: libvirt.virConnect, disk: Disk, guest_name: str) -> None:
        path = self._storage.path_of(disk)
        self._task.report(f"copying {os.path.basename(path)}")
        wanted = self._sources.get(path, {}).get("format", disk.format)
        if path.startswith("/") and wanted == disk.format and self._storage.chain(disk) == [path]:
            self._upload(there, path, self._paths[path])
            return
        pool = self._volumes.files_pool(self._storage.pool_of(path))
        whole = self._volumes.enter({"role": "export", "provisional": True}, guest_name, pool)
        try:
            if wanted == "qcow2":
                self._storage.copy(path, disk.format, whole["path"])
            else:
                size = self._storage.at(path).capacity(path, disk.format) or 0
                self._storage.at(whole["path"]).make(whole["path"], "raw", size)
                self._storage.pour(path, disk.format, whole["path"], "raw", self._task)
            self._upload(there, whole["path"], self._paths[path])
        finally:
            self._volumes.delete([whole])

    def _upload(self, there: libvirt.virConnect, path: str, target: str) -> None:
        volume, stream = there.storageVolLookupByPath(target), there.newStream()
        volume.upload(stream, 0, 0, libvirt.VIR_STORAGE_VOL_UPLOAD_SPARSE_STREAM)
        try:
            with open(path, "rb") as file:
                length = file.seek(0, os.SEEK_END)
                for stretch in _stretches(file.fileno(), length):
                    self._task.checkpoint()
                    if isinstance(stretch, int):
                        stream.sendHole(stretch)
                    elif stream.send(stretch) != len(stretch):
                        raise HostError(Code.FAILED, f"the copy of {path} broke off")
        except BaseException:
            with suppress(libvirt.libvirtError):
                stream.abort()
            raise
        stream.finish()
        if volume.infoFlags(libvirt.VIR_STORAGE_VOL_GET_PHYSICAL)[2] != length:
            raise HostError(Code.FAILED, f"libvirt reported success, but {target} is not as long as {path}")
