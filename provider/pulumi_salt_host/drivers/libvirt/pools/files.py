"""A pool of files: a folder, or a file system that libvirt mounts, such as an NFS export.

No pool is refreshed here: a refresh fails while another volume is being made, and makes others fail.
"""

import os
import shutil
import struct
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

from pulumi_salt_host.core.task import Task
from pulumi_salt_host.drivers.libvirt.bindings import libvirt
from pulumi_salt_host.drivers.libvirt.markup import attribute, element, parse
from pulumi_salt_host.drivers.libvirt.pools.base import Pool, volume_xml
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.storage.formats import HEAD_BYTES
from pulumi_salt_host.storage.mounts import Mounts

STREAM_BYTES = 128 * 1024


def qemu_img(*arguments: str) -> None:
    done = subprocess.run(["qemu-img", *arguments], capture_output=True, text=True, umask=0o077)
    if done.returncode:
        raise HostError(Code.FAILED, done.stderr.strip())


class FilePool(Pool):
    """Without a handle, it stands for a folder that is no pool of libvirt's."""

    disk_format = "qcow2"

    def __init__(
        self,
        name: str,
        folder: str,
        handle: Any,
        connection: libvirt.virConnect,
        mounts: Mounts,
        is_mounted_by_libvirt: bool = False,
    ) -> None:
        super().__init__(name, folder, handle)
        self._connection = connection
        self._mounts = mounts
        self._is_mounted_by_libvirt = is_mounted_by_libvirt

    @property
    def is_unmounted(self) -> bool:
        is_lost = self._is_mounted_by_libvirt and not self._mounts.is_mount_point(self.folder)
        return is_lost or self._mounts.is_missing(self.folder)

    def covers(self, path: str) -> bool:
        folder, its_folder = Path(os.path.realpath(self.folder)), Path(os.path.realpath(os.path.dirname(path)))
        return its_folder.is_relative_to(folder) if self._is_mounted_by_libvirt else its_folder == folder

    def require(self) -> None:
        if self.is_unmounted:
            raise HostError(Code.FAILED, f'the file system of the pool "{self.name}" is not mounted; mount it')

    def room(self) -> tuple[int, int]:
        try:
            # One without a handle is made with its first file.
            usage = shutil.disk_usage(self.folder if self.handle else os.path.dirname(self.folder))
        except OSError:
            if not self.handle:
                raise
            return super().room()
        return usage.total, usage.free

    def free(self) -> int:
        size, free = self.room()
        # Some file systems tell no size at all.
        return free if size else sys.maxsize

    def volume(self, path: str) -> Any:
        """None if libvirt does not know it."""
        try:
            return self._connection.storageVolLookupByPath(path)
        except libvirt.libvirtError as error:
            if error.get_error_code() == libvirt.VIR_ERR_NO_STORAGE_VOL:
                return None
            raise

    def exists(self, path: str) -> bool:
        if os.access(os.path.dirname(path), os.X_OK):
            return os.path.exists(path)
        return self.volume(path) is not None

    def capacity(self, path: str, disk_format: str) -> int | None:
        with suppress(OSError, struct.error):
            if disk_format == "qcow2":
                return int(struct.unpack_from(">Q", self.head(path), 24)[0])
            if disk_format == "raw":
                with open(path, "rb") as file:
                    return file.seek(0, os.SEEK_END)
        return None

    def allocation(self, path: str) -> int:
        with suppress(OSError):
            return os.stat(path).st_blocks * 512
        return 0

    def stamp(self, path: str) -> int:
        return os.stat(path).st_mtime_ns

    def make(self, path: str, disk_format: str, size: int, task: Task | None = None) -> None:
        if self.handle:
            self.handle.createXML(volume_xml(path, disk_format, size))
        else:
            self._make_folder()
            qemu_img("create", "-q", "-f", disk_format, path, str(size))
            os.chmod(path, 0o600)

    def make_overlay(self, path: str, size: int, backing: tuple[str, str]) -> None:
        """`backing` is a path and its format."""
        self.handle.createXML(volume_xml(path, "qcow2", size, backing))

    def make_again(self, path: str) -> None:
        """An empty file where one has been deleted. The pool may still list it, and would refuse the name."""
        if os.access(self.folder, os.W_OK):
            Path(path).touch(0o600)
        else:
            self.delete(path)
            self.make(path, "raw", 0)

    def grow(self, path: str, disk_format: str, size: int, task: Task | None = None) -> None:
        if volume := self._volume_in_format(path, disk_format):
            volume.resize(size)
        else:
            qemu_img("resize", "-f", disk_format, path, str(size))

    def growth_problem(self, path: str, disk_format: str) -> str | None:
        is_file = path.startswith("/") and not Path(path).is_block_device()
        return None if is_file else f"{path} is no file; grow it by hand, then refresh"

    def copy_in(self, name: str, disk_format: str, target: str) -> None:
        """To a new qcow2 file that stands alone. `name` is one for qemu-img."""
        if self.handle and name.startswith("/") and (volume := self._volume_in_format(name, disk_format)):
            self.handle.createXMLFrom(volume_xml(target, "qcow2", 0), volume)
        else:
            self._make_folder()
            qemu_img("convert", "-t", "writethrough", "-f", disk_format, "-O", "qcow2", name, target)

    def delete(self, path: str) -> None:
        if volume := self.volume(path):
            volume.delete()
        elif os.path.isfile(path):
            os.unlink(path)

    def source(self, path: str) -> tuple[str, Element]:
        if os.path.exists(path) and not os.path.isfile(path):
            return "block", element("source", dev=path)
        return "file", element("source", file=path)

    def head(self, path: str) -> bytes:
        try:
            with open(path, "rb") as file:
                return file.read(HEAD_BYTES)
        except PermissionError:
            if (volume := self.volume(path)) is None:
                raise
        stream, head = self._connection.newStream(), b""
        volume.download(stream, 0, HEAD_BYTES)
        while chunk := stream.recv(HEAD_BYTES):
            head += chunk
        stream.finish()
        return head

    def write(self, path: str, chunks: Iterable[bytes]) -> None:
        """Over a file, from its start. Through libvirt only if need be: an upload refreshes the pool."""
        try:
            descriptor = os.open(path, os.O_WRONLY)
        except PermissionError:
            self._upload(path, chunks)
            return
        with open(descriptor, "wb") as file:
            old_length = os.fstat(descriptor).st_size
            for chunk in chunks:
                if file.tell() >= old_length and chunk == bytes(len(chunk)):
                    file.seek(len(chunk), os.SEEK_CUR)
                else:
                    file.write(chunk)
            file.truncate(max(file.tell(), old_length))
            os.fsync(descriptor)

    def _make_folder(self) -> None:
        if not (self.handle or os.path.isdir(self.folder)):
            os.makedirs(self.folder, exist_ok=True)
            # QEMU must get through, whatever the umask.
            os.chmod(self.folder, 0o711)

    def _volume_in_format(self, path: str, disk_format: str) -> Any:
        # A pool guesses formats from contents, which a guest can forge on a raw disk.
        volume = self.volume(path)
        if volume and attribute(parse(volume.XMLDesc()), "target/format", "type") == disk_format:
            return volume
        return None

    def _upload(self, path: str, chunks: Iterable[bytes]) -> None:
        stream = self._connection.newStream()
        self._connection.storageVolLookupByPath(path).upload(stream, 0, 0)
        try:
            for chunk in chunks:
                for start in range(0, len(chunk), STREAM_BYTES):
                    stream.send(chunk[start : start + STREAM_BYTES])
        except BaseException:
            stream.abort()
            raise
        stream.finish()
