"""A container's root file system, on the backing stores that are plain files."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pulumi_salt_host.core.programs import run
from pulumi_salt_host.drivers.lxc.config import Config
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.properties import BackingStore
from pulumi_salt_host.storage.formats import MIB

KEY = "lxc.rootfs.path"
_UNUSED_TAIL = 8
_PLACES = {"DIR": "rootfs", "LOOP": "rootdev", "OVERLAY": "overlay/delta"}


@dataclass(frozen=True)
class Root:
    store: BackingStore
    payload: Path
    """The folder or file that holds what the container writes."""
    lower: Path | None = None
    """What an overlay lies on."""

    @classmethod
    def of(cls, config: Config) -> "Root | None":
        """None on LVM, ZFS, Btrfs and the like."""
        kind, _, path = (config.get(KEY) or "").rpartition(":")
        if kind.startswith(("overlay:", "overlayfs:")):
            return cls("OVERLAY", Path(path), Path(kind.rpartition(":")[2]))
        if kind == "loop" or (not kind and os.path.isfile(path)):
            return cls("LOOP", Path(path))
        return cls("DIR", Path(path)) if kind == "dir" or (not kind and os.path.isdir(path)) else None

    @classmethod
    def required(cls, config: Config, name: str) -> "Root":
        if root := cls.of(config):
            return root
        raise HostError(Code.REFUSED, f"{name}: this needs a root on dir, loop or overlay, not {config.get(KEY)}")

    @classmethod
    def inside(cls, folder: Path, store: BackingStore, lower: Path | None = None) -> "Root":
        """Where LXC itself would put it."""
        return cls(store, folder / _PLACES[store], lower)

    @property
    def setting(self) -> str:
        return ":".join(str(part) for part in (self.store.lower(), self.lower, self.payload) if part)

    @contextmanager
    def mounted(self, scratch: Path) -> Iterator[Path]:
        """Its tree, while the container is stopped."""
        if self.store == "DIR":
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
        checked = subprocess.run(["e2fsck", "-f", "-p", self.payload], capture_output=True, text=True)
        # 1 is for errors that it has mended.
        if checked.returncode > 1:
            raise HostError(Code.FAILED, f"rootDiskSize: {self.payload} is no sound ext file system: {checked.stdout}")
        os.truncate(self.payload, max(size * MIB, self.payload.stat().st_size))
        run("resize2fs", self.payload)
