"""A container's root file system, on the backing stores that lie in its folder."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pulumi_salt_host.core.programs import run
from pulumi_salt_host.core.task import Task
from pulumi_salt_host.drivers.lxc import btrfs, folders, quotas
from pulumi_salt_host.drivers.lxc.config import Config
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.properties import BackingStore
from pulumi_salt_host.storage.formats import MIB

KEY = "lxc.rootfs.path"
_UNUSED_TAIL = 8
_PLACES = {"DIR": "rootfs", "LOOP": "rootdev", "OVERLAY": "overlay/delta", "BTRFS": "rootfs"}


@dataclass(frozen=True)
class Root:
    store: BackingStore
    payload: Path
    """The folder or file that holds what the container writes."""
    lower: Path | None = None
    """What an overlay lies on."""

    @classmethod
    def of(cls, config: Config) -> "Root | None":
        """None on LVM, ZFS and the like."""
        kind, _, path = (config.get(KEY) or "").rpartition(":")
        if kind.startswith(("overlay:", "overlayfs:")):
            return cls("OVERLAY", Path(path), Path(kind.rpartition(":")[2]))
        if kind == "btrfs":
            return cls("BTRFS", Path(path))
        if kind == "loop" or (not kind and os.path.isfile(path)):
            return cls("LOOP", Path(path))
        return cls("DIR", Path(path)) if kind == "dir" or (not kind and os.path.isdir(path)) else None

    @classmethod
    def required(cls, config: Config, name: str) -> "Root":
        if root := cls.of(config):
            return root
        raise HostError(
            Code.REFUSED,
            f"{name}: this needs a container whose root is on dir, loop, overlay or btrfs, not {config.get(KEY)}",
        )

    @classmethod
    def inside(cls, folder: Path, store: BackingStore, lower: Path | None = None) -> "Root":
        """Where LXC itself would put it."""
        return cls(store, folder / _PLACES[store], lower)

    @property
    def setting(self) -> str:
        return ":".join(str(part) for part in (self.store.lower(), self.lower, self.payload) if part)

    @property
    def inode(self) -> int:
        """It tells this root from another. All subvolumes have the same, so theirs is their id, negated."""
        if btrfs.is_subvolume(self.payload):
            return -(btrfs.subvolume_id(self.payload) or 0)
        return self.payload.lstat().st_ino

    def copy_to(self, path: Path, task: Task | None = None, status: str = "") -> None:
        folders.copy(self.payload, path, task, status, as_subvolume=self.store == "BTRFS")

    @contextmanager
    def mounted(self, scratch: Path) -> Iterator[Path]:
        """Its tree, while the container is stopped."""
        if self.store in ("DIR", "BTRFS"):
            yield self.payload
            return
        point, work = scratch / "mounted", scratch / "work"
        point.mkdir(parents=True, exist_ok=True)
        if self.store == "LOOP":
            run("mount", "-o", "loop,nosuid,nodev,noexec", self.payload, point)
        else:
            work.mkdir(exist_ok=True)
            run(
                "mount",
                "-t",
                "overlay",
                "-o",
                f"lowerdir={self.lower},upperdir={self.payload},workdir={work}",
                "overlay",
                point,
            )
        try:
            yield point
        finally:
            run("umount", point)

    def size(self) -> int | None:
        """Of the file system, which a growth that was cut short leaves smaller than its file."""
        if self.store == "BTRFS":
            return quotas.size_of(self.payload)
        if self.store != "LOOP" or not self.payload.exists():
            return None
        with self.payload.open("rb") as file:
            block = file.read(2048)[1024:]
        if block[56:58] != b"\x53\xef":
            return self.payload.stat().st_size // MIB
        blocks = int.from_bytes(block[4:8] + block[336:340], "little")
        size, file_size = blocks * (1024 << block[24]) // MIB, self.payload.stat().st_size // MIB
        # ext4 leaves out a last group of blocks that is too small for its own tables.
        return file_size if file_size - size < _UNUSED_TAIL else size

    def grow(self, size: int) -> None:
        if self.store == "BTRFS":
            quotas.limit(self.payload, size)
            return
        checked = subprocess.run(["e2fsck", "-f", "-p", self.payload], capture_output=True, text=True)
        # 1 is for errors that it has mended.
        if checked.returncode > 1:
            raise HostError(
                Code.FAILED, f"rootDiskSize: {self.payload} is not an intact ext file system: {checked.stdout}"
            )
        os.truncate(self.payload, max(size * MIB, self.payload.stat().st_size))
        run("resize2fs", self.payload)
