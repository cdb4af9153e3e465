"""Pools of files, and the volumes in them.

No pool is refreshed here: a refresh fails while another volume is being made, and makes others fail.
"""

import os
import re
import secrets
import shutil
import stat
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from pulumi_salt_host.drivers.libvirt.bindings import libvirt
from pulumi_salt_host.drivers.libvirt.definition import Disk
from pulumi_salt_host.drivers.libvirt.markup import attribute, element, parse, render
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.survey import Pool
from pulumi_salt_host.protocol.words import nearest
from pulumi_salt_host.storage.formats import HEAD_BYTES, MIB, QCOW2, backing_file, in_mib, qcow2_size
from pulumi_salt_host.storage.mounts import Mounts

_POOLS_OF_FILES = (
    libvirt.VIR_CONNECT_LIST_STORAGE_POOLS_DIR
    | libvirt.VIR_CONNECT_LIST_STORAGE_POOLS_FS
    | libvirt.VIR_CONNECT_LIST_STORAGE_POOLS_NETFS
)
STREAM_BYTES = 128 * 1024


def _volume_xml(path: str, disk_format: str, size: int, backing: tuple[str, str] | None = None) -> str:
    """`size` is in bytes."""
    # qcow2 of the default version cannot grow once it has a snapshot.
    version = element("compat", "1.1") if disk_format == "qcow2" else None
    return render(
        element(
            "volume",
            element("name", os.path.basename(path)),
            element("capacity", size, unit="B"),
            element("allocation", 0),
            element("target", element("format", type=disk_format), version),
            element("backingStore", element("path", backing[0]), element("format", type=backing[1]))
            if backing
            else None,
        )
    )


def _qemu_img(*arguments: str) -> None:
    done = subprocess.run(["qemu-img", *arguments], capture_output=True, text=True, umask=0o077)
    if done.returncode:
        raise HostError(Code.FAILED, done.stderr.strip())


class Storage:
    def __init__(self, connection: libvirt.virConnect) -> None:
        self._connection = connection
        self.mounts = Mounts()

    @cached_property
    def folders(self) -> dict[str, str]:
        """Of the active pools, by name."""
        return self._folders(libvirt.VIR_CONNECT_LIST_STORAGE_POOLS_ACTIVE)

    @cached_property
    def inactive_folders(self) -> dict[str, str]:
        """The name of the inactive pool that each is of."""
        inactive = self._folders(libvirt.VIR_CONNECT_LIST_STORAGE_POOLS_INACTIVE)
        return {folder: name for name, folder in inactive.items() if folder not in self.folders.values()}

    def require_reach(self, path: str, mount: str | None) -> None:
        """A file that cannot be seen must not pass for one that is deleted. `mount` is where it was last seen."""
        folder = os.path.dirname(path)
        if pool := self.inactive_folders.get(folder):
            raise HostError(Code.FAILED, f'the pool "{pool}" holds {path} and is not active; start it')
        if not path.startswith("/") or self.exists(path):
            return
        pool = self.pool_of(path)
        is_elsewhere = mount not in (None, self.mounts.identity(folder)) or (pool and self._is_unmounted(pool))
        if is_elsewhere or self.mounts.is_missing(folder):
            raise HostError(
                Code.FAILED,
                f"{path} cannot be seen, since the file system that holds it is not mounted. Mount it; if it is gone "
                "for good, put an empty file at that path",
            )

    def pools(self) -> list[Pool]:
        sizes = {name: self._room(name, folder) for name, folder in sorted(self.folders.items())}
        return [{"name": name, "size": size // MIB, "free": free // MIB} for name, (size, free) in sizes.items()]

    def _room(self, pool: str, folder: str) -> tuple[int, int]:
        try:
            usage = shutil.disk_usage(folder)
        except OSError:
            # As of the pool's last refresh.
            _, size, _, free = self._connection.storagePoolLookupByName(pool).info()
            return size, free
        return usage.total, usage.free

    def pool_of(self, path: str) -> str | None:
        return next((name for name, folder in self.folders.items() if folder == os.path.dirname(path)), None)

    def require_pool(self, pool: str) -> None:
        if pool not in self.folders:
            raise HostError(
                Code.INVALID,
                f'storagePool: the host has no active pool of files "{pool}". {nearest(pool, self.folders)}',
            )
        if self.mounts.is_missing(self.folders[pool]) or self._is_unmounted(pool):
            raise HostError(Code.FAILED, f'the file system of the pool "{pool}" is not mounted; mount it')

    def new_path(self, pool: str, stem: str, extension: str) -> str:
        """One that no file has had, so that what the record says is ours cannot be another's."""
        self.require_pool(pool)
        safe_stem = re.sub(r"[^A-Za-z0-9_.-]", "_", stem)[-100:].lstrip(".")
        return f"{self.folders[pool]}/{safe_stem}-{secrets.token_hex(4)}.{extension}"

    def path_of(self, disk: Disk) -> str:
        """Something that tells it from others, if it has no path."""
        source = disk.element.find("source")
        found = {} if source is None else source.attrib
        if "volume" in found:
            folders = self.folders | {name: folder for folder, name in self.inactive_folders.items()}
            if found["pool"] in folders:
                return f"{folders[found['pool']]}/{found['volume']}"
            return f"{found['pool']}:{found['volume']}"
        if path := found.get("file") or found.get("dev"):
            return os.path.normpath(path)
        return f"{found.get('protocol', disk.element.get('type'))}:{found.get('name', disk.target)}"

    def volume(self, path: str) -> Any:
        """None if no pool knows it."""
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

    def may_be_a_disk(self, path: str) -> bool:
        try:
            return stat.S_IFMT(os.stat(path).st_mode) in (stat.S_IFREG, stat.S_IFBLK)
        except PermissionError:
            return True

    def chain(self, disk: Disk) -> list[str]:
        """Its own file first, then those that it lies on."""
        path = self.path_of(disk)
        return self.chain_of(path) if disk.format == "qcow2" and path.startswith("/") else [path]

    def chain_of(self, path: str) -> list[str]:
        paths = [path]
        with suppress(OSError):
            while self.may_be_a_disk(paths[-1]) and (name := backing_file(self.head(paths[-1]))):
                if (path := os.path.normpath(os.path.join(os.path.dirname(paths[-1]), name))) in paths:
                    break
                paths.append(path)
        return paths

    def make(self, path: str, disk_format: str, size: int, backing: tuple[str, str] | None = None) -> None:
        """`backing` is a path and its format."""
        self._pool_for(path).createXML(_volume_xml(path, disk_format, size * MIB, backing))

    def make_again(self, path: str) -> None:
        """An empty file where one has been deleted. The pool may still list it, and would refuse the name."""
        if os.access(os.path.dirname(path), os.W_OK):
            Path(path).touch(0o600)
        else:
            self.delete(path)
            self.make(path, "raw", 0)

    def make_exact(self, path: str, disk_format: str, size_in_bytes: int) -> None:
        self._pool_for(path).createXML(_volume_xml(path, disk_format, size_in_bytes))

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

    def size_in_file(self, path: str, disk_format: str) -> int | None:
        """As a guest sees it, without asking the QEMU that has it."""
        with suppress(OSError):
            if disk_format == "qcow2":
                return qcow2_size(self.head(path))
            if disk_format == "raw":
                with open(path, "rb") as file:
                    return in_mib(file.seek(0, os.SEEK_END))
        return None

    def write(self, path: str, chunks: Iterable[bytes]) -> None:
        """Over a volume, from its start. Through libvirt only if need be: an upload refreshes the pool."""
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

    def store(self, path: str, chunks: Iterable[bytes]) -> None:
        self.make(path, "raw", 0)
        self.write(path, chunks)

    def fill(self, path: str, image: str, image_format: str, size: int) -> None:
        """A new qcow2 volume gets the image's content, through a reflink where the file system has those."""
        if not os.access(path, os.W_OK):
            raise HostError(Code.INVALID, f"rootDiskMode: FULL needs a user who may write {path}; run as root")
        reflink = ["cp", "--reflink=always", image, path]
        # qcow2 of version 2 cannot grow once it has a snapshot.
        if (
            not self.head(image).startswith(QCOW2 + b"\0\0\0\3")
            or subprocess.run(reflink, capture_output=True).returncode
        ):
            _qemu_img("convert", *(["-C"] if image_format == "raw" else []), "-f", image_format, "-Oqcow2", image, path)
        _qemu_img("resize", "-f", "qcow2", path, str(size * MIB))

    def flatten(self, path: str) -> None:
        """Of a stopped guest. It keeps its backing file until it has all of that's data."""
        _qemu_img("rebase", "-f", "qcow2", "-b", "", path)

    def grow(self, path: str, disk_format: str, size: int) -> None:
        """A disk that no running guest has. Both ways refuse to shrink it."""
        if volume := self._volume_in_format(path, disk_format):
            volume.resize(size * MIB)
        else:
            _qemu_img("resize", "-f", disk_format, path, str(size * MIB))

    def copy(self, path: str, disk_format: str, target: str) -> None:
        """To a qcow2 file that stands alone."""
        if volume := self._volume_in_format(path, disk_format):
            self._pool_for(target).createXMLFrom(_volume_xml(target, "qcow2", 0), volume)
        else:
            _qemu_img("convert", "-f", disk_format, "-O", "qcow2", path, target)

    def delete(self, path: str) -> None:
        if volume := self.volume(path):
            volume.delete()
        elif os.path.isfile(path):
            os.unlink(path)

    def _is_unmounted(self, pool: str) -> bool:
        """For the kinds of pool that libvirt mounts itself."""
        return pool in self._mounting_pools and not self.mounts.is_mount_point(self.folders[pool])

    @cached_property
    def _mounting_pools(self) -> set[str]:
        kinds = _POOLS_OF_FILES & ~libvirt.VIR_CONNECT_LIST_STORAGE_POOLS_DIR
        return {pool.name() for pool in self._connection.listAllStoragePools(kinds)}

    def _folders(self, state: int) -> dict[str, str]:
        pools = self._connection.listAllStoragePools(_POOLS_OF_FILES | state)
        return {pool.name(): os.path.normpath(parse(pool.XMLDesc()).findtext("target/path", "")) for pool in pools}

    def _volume_in_format(self, path: str, disk_format: str) -> Any:
        # A pool guesses formats from contents, which a guest can forge on a raw disk.
        volume = self.volume(path)
        if volume and attribute(parse(volume.XMLDesc()), "target/format", "type") == disk_format:
            return volume
        return None

    def _pool_for(self, path: str) -> Any:
        return self._connection.storagePoolLookupByName(self.pool_of(path))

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
