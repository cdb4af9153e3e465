"""A host's pools, and the disks in them by their paths. Sizes are in MiB unless they are said to be in bytes."""

import os
import stat
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from typing import Any
from xml.etree.ElementTree import Element

from pulumi_salt_host.core.programs import run
from pulumi_salt_host.core.task import Task
from pulumi_salt_host.drivers.libvirt import template
from pulumi_salt_host.drivers.libvirt.bindings import libvirt
from pulumi_salt_host.drivers.libvirt.definition import Definition, Disk
from pulumi_salt_host.drivers.libvirt.pools.base import SNAPSHOT_PREFIX, BlockPool, Pool, format_by_name
from pulumi_salt_host.drivers.libvirt.pools.files import FilePool, qemu_img
from pulumi_salt_host.drivers.libvirt.pools.rbd import RbdPool
from pulumi_salt_host.drivers.libvirt.pools.registry import pool_for
from pulumi_salt_host.protocol import survey
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.words import nearest
from pulumi_salt_host.storage.formats import MIB, QCOW2, backing_file, existing_disk_format, in_mib
from pulumi_salt_host.storage.mounts import Mounts

# For the files of guests on block devices, on a host whose default pool takes none. It serves as a pool's name too.
OWN_FOLDER = "/var/lib/libvirt/images/pulumi-salt"
# Ceph takes a client that has died for alive for 30 seconds.
_RELEASE_SECONDS = 40


class Storage:
    def __init__(self, connection: libvirt.virConnect) -> None:
        self._connection = connection
        self.mounts = Mounts()

    @cached_property
    def active(self) -> dict[str, Pool]:
        """By name."""
        return self._listed(libvirt.VIR_CONNECT_LIST_STORAGE_POOLS_ACTIVE)

    @cached_property
    def folders(self) -> dict[str, str]:
        """Of the active pools of files, by name."""
        return {name: pool.folder for name, pool in self.active.items() if isinstance(pool, FilePool)}

    @cached_property
    def inactive_folders(self) -> dict[str, str]:
        """The name of the inactive pool that each is of."""
        inactive = self._listed(libvirt.VIR_CONNECT_LIST_STORAGE_POOLS_INACTIVE)
        return {pool.folder: name for name, pool in inactive.items() if pool.folder not in self._by_folder}

    @cached_property
    def _by_folder(self) -> dict[str, Pool]:
        return {pool.folder: pool for pool in reversed(self.active.values())}

    def pools(self) -> list[survey.Pool]:
        sizes = {name: pool.room() for name, pool in sorted(self.active.items())}
        return [{"name": name, "size": size // MIB, "free": free // MIB} for name, (size, free) in sizes.items()]

    def pool(self, name: str) -> Pool:
        """One that takes disks now."""
        if name == OWN_FOLDER:
            return self.at(f"{OWN_FOLDER}/")
        if name not in self.active:
            raise HostError(
                Code.INVALID, f'storagePool: the host has no active pool "{name}". {nearest(name, self.active)}'
            )
        self.active[name].require()
        return self.active[name]

    def require_pool(self, pool: str) -> None:
        self.pool(pool)

    def files_pool(self, *candidates: str | None) -> str:
        """The first that is a pool of files, for what cannot be a block device."""
        return next((name for name in candidates if name in self.folders), self.pool_of(f"{OWN_FOLDER}/")) or OWN_FOLDER

    def at(self, path: str) -> Pool:
        """For a path in no pool, one that stands for its folder."""
        folder = os.path.dirname(path)
        return self._by_folder.get(folder) or FilePool(folder, folder, None, self._connection, self.mounts)

    def block_pool(self, path: str) -> BlockPool | None:
        return pool if isinstance(pool := self.at(path), BlockPool) else None

    def pool_of(self, path: str) -> str | None:
        pool = self.at(path)
        return pool.name if pool.handle or pool.folder == OWN_FOLDER else None

    def told_pool(self, path: str) -> str | None:
        """As a program can name it, also while it is inactive."""
        pool = self.at(path)
        return pool.name if pool.handle else self.inactive_folders.get(pool.folder)

    def require_reach(self, path: str, mount: str | None) -> None:
        """A disk that cannot be seen must not pass for one that is deleted. `mount` is where it was last seen."""
        pool = self.at(path)
        if inactive := self.inactive_folders.get(pool.folder):
            raise HostError(Code.FAILED, f'the pool "{inactive}" holds {path} and is not active; start it')
        if not isinstance(pool, FilePool):
            pool.require()
            return
        is_unseen = path.startswith("/") and not pool.exists(path)
        if is_unseen and (pool.is_unmounted or mount not in (None, self.mounts.identity(pool.folder))):
            raise HostError(
                Code.FAILED,
                f"{path} cannot be seen, since the file system that holds it is not mounted. Mount it; if it is gone "
                "for good, put an empty file at that path",
            )

    def require_survivor(self, winner: str, loser: str) -> None:
        """Before one of the two copies of a move is deleted."""
        if not self.exists(winner) and self.exists(loser):
            raise HostError(
                Code.FAILED, f"{winner} is missing, so its other copy {loser} is kept. Put the missing one back"
            )

    def can_be_copied(self, disk: Disk, domain: Definition) -> bool:
        """A copy would lose its encryption, or take the place of only one of its targets."""
        targets = [drive for drive in domain.drives if self.path_of(drive) == self.path_of(disk)]
        return len(targets) == 1 and disk.element.find(".//encryption") is None and not self.is_namesake(disk)

    def mount_of(self, path: str) -> str | None:
        """For `require_reach`."""
        return None if self.block_pool(path) else self.mounts.identity(os.path.dirname(path))

    def new_path(self, pool: str, stem: str, extension: str) -> str:
        return self.pool(pool).new_path(stem, extension)

    def new_disk_path(self, pool: str, stem: str) -> str:
        """Its name tells its format."""
        return self.new_path(pool, stem, self.pool(pool).disk_format)

    def path_of(self, disk: Disk) -> str:
        """Something that tells it from others, if it has no path."""
        source = disk.element.find("source")
        found = {} if source is None else source.attrib
        if "volume" in found:
            folders = self.folders | {name: folder for folder, name in self.inactive_folders.items()}
            if found["pool"] in folders and not folders[found["pool"]].startswith(("/dev/", "rbd:")):
                return f"{folders[found['pool']]}/{found['volume']}"
            return f"{found['pool']}:{found['volume']}"
        if path := found.get("file") or found.get("dev"):
            return os.path.normpath(path)
        return f"{found.get('protocol', disk.element.get('type'))}:{found.get('name', disk.target)}"

    def is_namesake(self, disk: Disk) -> bool:
        """It is in another Ceph cluster than the pool that its path suggests."""
        pool, source = self.at(path := self.path_of(disk)), disk.element.find("source")
        is_ours = format_by_name(path) is not None
        return isinstance(pool, RbdPool) and source is not None and not (is_ours or pool.is_cluster_of(source))

    def format_of(self, path: str) -> str:
        """Of a disk that no definition tells it for. Only one of another's making has its first bytes read."""
        if known := self._known_format(path):
            return known
        return existing_disk_format(self.head(path), path)

    def likely_format(self, path: str) -> str:
        """As `format_of`, for a disk that a guest has had, and that may lie on others."""
        return self._known_format(path) or ("qcow2" if self.head(path).startswith(QCOW2) else "raw")

    def set_source(self, disk: Element, path: str, disk_format: str) -> None:
        template.set_source(disk, *self.at(path).source(path), disk_format)

    def volume(self, path: str) -> Any:
        """None if no pool of libvirt's knows it."""
        return self._files(path).volume(path)

    def exists(self, path: str) -> bool:
        return self.at(path).exists(path)

    def may_name_others(self, path: str) -> bool:
        """Whether its first bytes can be read, and may be a header."""
        try:
            is_disk = path.startswith("/") and stat.S_IFMT(os.stat(path).st_mode) in (stat.S_IFREG, stat.S_IFBLK)
        except PermissionError:
            is_disk = True
        return is_disk and format_by_name(path) != "raw"

    def chain(self, disk: Disk) -> list[str]:
        """Its own file first, then those that it lies on."""
        path = self.path_of(disk)
        return self.chain_of(path) if disk.format == "qcow2" and path.startswith("/") else [path]

    def chain_of(self, path: str) -> list[str]:
        paths = [path]
        with suppress(OSError):
            while self.may_name_others(paths[-1]) and (name := backing_file(self.head(paths[-1]))):
                if (path := os.path.normpath(os.path.join(os.path.dirname(paths[-1]), name))) in paths:
                    break
                paths.append(path)
        return paths

    def make(
        self, path: str, disk_format: str, size: int, backing: tuple[str, str] | None = None, task: Task | None = None
    ) -> None:
        """`backing` is a path and its format."""
        if backing:
            self._files(path).make_overlay(path, size * MIB, backing)
        else:
            self.at(path).make(path, disk_format, size * MIB, task)

    def make_exact(self, path: str, disk_format: str, size_in_bytes: int, task: Task | None = None) -> None:
        self.at(path).make(path, disk_format, size_in_bytes, task)

    def make_again(self, path: str) -> None:
        self._files(path).make_again(path)

    def head(self, path: str) -> bytes:
        return self._files(path).head(path)

    def size_of(self, path: str, disk_format: str) -> int | None:
        """As a guest sees it, without asking the QEMU that has it."""
        size = self.at(path).capacity(path, disk_format)
        return None if size is None else in_mib(size)

    def allocation(self, paths: Iterable[str]) -> int:
        """In bytes."""
        return sum(self.at(path).allocation(path) for path in paths)

    def write(self, path: str, chunks: Iterable[bytes]) -> None:
        self._files(path).write(path, chunks)

    def store(self, path: str, chunks: Iterable[bytes]) -> None:
        self.make(path, "raw", 0)
        self.write(path, chunks)

    def fill(self, path: str, image: str, image_format: str, size: int, task: Task | None = None) -> None:
        """A new disk of that size gets the image's content, through a reflink where the file system has those."""
        if format_by_name(path) == "raw":
            self.pour(image, image_format, path, "raw", task)
            return
        if not os.access(path, os.W_OK):
            raise HostError(Code.INVALID, f"rootDiskMode: FULL needs a user who may write {path}; run as root")
        reflink = ["cp", "--reflink=always", image, path]
        # qcow2 of version 2 cannot grow once it has a snapshot.
        if (
            not self.head(image).startswith(QCOW2 + b"\0\0\0\3")
            or subprocess.run(reflink, capture_output=True).returncode
        ):
            qemu_img("convert", *(["-C"] if image_format == "raw" else []), "-f", image_format, "-Oqcow2", image, path)
        qemu_img("resize", "-f", "qcow2", path, str(size * MIB))

    def pour(self, path: str, disk_format: str, target: str, target_format: str, task: Task | None = None) -> None:
        """Into a disk that has just been made, and is no smaller. It is on stable storage when this returns."""
        with self.at(path).opened(path) as source, self.at(target).opened(target) as sink:
            # A write that fails only at the last flush would not show in its exit status.
            formats = ("-f", disk_format, "-O", target_format)
            command = ("qemu-img", "convert", "-n", "--target-is-zero", "-t", "writethrough", *formats, source, sink)
            run(*command, task=task, status=f'copying a disk into the pool "{self.at(target).name}"')

    def flatten(self, path: str) -> None:
        """Of a stopped guest. It keeps its backing file until it has all of that's data."""
        qemu_img("rebase", "-f", "qcow2", "-b", "", path)

    def grow(self, path: str, disk_format: str, size: int, task: Task | None = None) -> None:
        """A disk that no running guest has. It is never shrunk."""
        self.at(path).grow(path, disk_format, size * MIB, task)

    def copy(self, path: str, disk_format: str, target: str) -> None:
        """From a pool of any type, to a new qcow2 file that stands alone."""
        with self.at(path).opened(path) as source:
            self._files(target).copy_in(source, disk_format, target)

    def holder_of(self, path: str, task: Task) -> str | None:
        """What stands against its deletion, and only LVM or Ceph knows of."""
        if (pool := self.block_pool(path)) is None:
            return None
        if others := [name for name in pool.snapshots(path) if not name.startswith(SNAPSHOT_PREFIX)]:
            return f'the snapshot "{others[0]}"'
        status, seconds = "waiting for the VM's disk to be closed", _RELEASE_SECONDS * pool.is_shared
        return None if task.wait(status, lambda: not pool.opener(path), seconds, harmless=False) else pool.opener(path)

    def delete(self, path: str) -> None:
        self.at(path).delete(path)

    def _known_format(self, path: str) -> str | None:
        return "raw" if format_by_name(path) == "raw" or not path.startswith("/") else None

    def _files(self, path: str) -> FilePool:
        """A logical volume can be read as a file too."""
        pool = self.at(path)
        return pool if isinstance(pool, FilePool) else FilePool("", pool.folder, None, self._connection, self.mounts)

    def _listed(self, state: int) -> dict[str, Pool]:
        pools = []
        for handle in self._connection.listAllStoragePools(state):
            try:
                pools.append(pool_for(handle, self._connection, self.mounts))
            except libvirt.libvirtError as error:
                if error.get_error_code() != libvirt.VIR_ERR_NO_STORAGE_POOL:
                    raise
        return {pool.name: pool for pool in pools if pool}
