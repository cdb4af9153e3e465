"""The size of a root on Btrfs, which is a limit on its subvolume.

Quotas are never turned on here: they slow down every subvolume of the file system, which is its owner's choice.
"""

from pathlib import Path

from pulumi_salt_host.drivers.lxc import btrfs
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.words import format_size
from pulumi_salt_host.storage.formats import MIB

# Btrfs sets room aside for each write, and at its limit refuses even to delete a file.
_HEADROOM = 8


def why_not(folder: Path) -> str | None:
    if btrfs.has_quotas(folder):
        return None
    return f"the file system of {folder} has quotas off; run `btrfs quota enable {folder}` on the host"


def require(folder: Path) -> None:
    if reason := why_not(folder):
        raise HostError(Code.INVALID, f"rootDiskSize: {reason}, or remove rootDiskSize")


def _require_subvolume(path: Path) -> None:
    """A restore from a backup may have left a plain folder. Its limit would be that of all around it."""
    if not btrfs.is_subvolume(path):
        raise HostError(Code.REFUSED, f"rootDiskSize: {path} is a plain folder, not a subvolume; remove the size")


def needed(subvolume: Path) -> int:
    return btrfs.referenced(subvolume) // MIB + _HEADROOM


def check(subvolume: Path, size: int) -> None:
    _require_subvolume(subvolume)
    require(subvolume)
    if size < (least := needed(subvolume)):
        raise HostError(Code.INVALID, f"rootDiskSize: its files need {format_size(least)}; raise it")


def size_of(subvolume: Path) -> int | None:
    limit = btrfs.limit_of(subvolume) if btrfs.is_subvolume(subvolume) else None
    return limit and limit // MIB


def limit(subvolume: Path, size: int) -> None:
    _require_subvolume(subvolume)
    btrfs.set_limit(subvolume, size * MIB)
