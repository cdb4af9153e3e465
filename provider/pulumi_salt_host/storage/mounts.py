"""The file system that a folder is on."""

import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

# No other machine can mount these, unless this one exports them.
_LOCAL_TYPES = ("ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "bcachefs", "tmpfs", "overlay")


def _column(table: str, number: int) -> list[str]:
    with suppress(OSError):
        rows = (line.split() for line in Path(table).read_text(errors="replace").splitlines())
        return [row[number].replace("\\040", " ") for row in rows if len(row) > number and not row[0].startswith("#")]
    return []


class Mounts:
    """As they are when first asked."""

    @cached_property
    def _by_point(self) -> dict[Path, Any]:
        import psutil

        return {Path(mount.mountpoint): mount for mount in psutil.disk_partitions(all=True)}

    @cached_property
    def _expected(self) -> set[Path]:
        return set(map(Path, _column("/etc/fstab", 1)))

    def _holding(self, folder: str) -> Any:
        path = Path(os.path.realpath(folder))
        return next((self._by_point[point] for point in (path, *path.parents) if point in self._by_point), None)

    def identity(self, folder: str) -> str | None:
        """It lasts through a restart of the machine."""
        with suppress(OSError):
            mount = self._holding(folder)
            return f"{mount and mount.mountpoint} {mount and mount.fstype} {os.stat(folder).st_ino}"
        return None

    def is_mount_point(self, folder: str) -> bool:
        return Path(os.path.realpath(folder)) in self._by_point

    def is_missing(self, folder: str) -> bool:
        """By /etc/fstab, it lies on a file system that is not mounted."""
        path = Path(os.path.realpath(folder))
        return any(point in self._expected and point not in self._by_point for point in (path, *path.parents[:-1]))

    def may_be_shared(self, folder: str) -> bool:
        path, mount = Path(os.path.realpath(folder)), self._holding(folder)
        is_exported = any(path.is_relative_to(export) for export in _column("/var/lib/nfs/etab", 0))
        return is_exported or bool(mount and mount.fstype not in _LOCAL_TYPES)
