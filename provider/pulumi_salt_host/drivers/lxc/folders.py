"""Copying, swapping and deleting trees of files, without ever reaching into a mount."""

import ctypes
import os
from pathlib import Path

from pulumi_salt_host.core.programs import run
from pulumi_salt_host.core.task import Task
from pulumi_salt_host.drivers.lxc import btrfs
from pulumi_salt_host.drivers.lxc.mounts import unescape
from pulumi_salt_host.protocol.errors import Code, HostError

_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def mount_points(folder: Path) -> list[Path]:
    """At or under it. A bind mount of the same file system passes `rm --one-file-system`."""
    table = os.fsdecode(Path("/proc/self/mountinfo").read_bytes()).removesuffix("\n").split("\n")
    points, resolved = (Path(unescape(line.split(" ")[4])) for line in table), folder.resolve()
    return [point for point in points if point.is_relative_to(resolved)]


def require_no_mounts(folder: Path) -> None:
    for point in mount_points(folder):
        raise HostError(
            Code.REFUSED, f"something is mounted on {point}, whose files the provider must not touch; unmount it first"
        )


def _subvolumes_inside_out(folder: Path) -> list[Path]:
    subvolumes = [folder] * btrfs.is_subvolume(folder) + btrfs.nested(folder)
    # None can be taken out of one that is read-only.
    for subvolume in filter(btrfs.is_read_only, subvolumes):
        btrfs.set_read_only(subvolume, False)
    return subvolumes[::-1]


def remove(folder: Path) -> None:
    if folder.exists():
        require_no_mounts(folder)
        for subvolume in [] if folder.is_symlink() else _subvolumes_inside_out(folder):
            btrfs.destroy(subvolume)
        run("rm", "--recursive", "--force", "--one-file-system", "--", folder)


def copy(source: Path, target: Path, task: Task | None = None, status: str = "", as_subvolume: bool = False) -> None:
    """Where the file system can, the copy shares its blocks."""
    source = source.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    if not (as_subvolume and btrfs.is_subvolume(source) and btrfs.snapshot(source, target)):
        if as_subvolume:
            btrfs.create(target)
        options = ("--archive", "--one-file-system", "--reflink=auto", "--no-target-directory")
        run("cp", *options, "--", source, target, task=task, status=status)
    # Both ways leave an empty folder in place of a nested subvolume.
    for child in btrfs.children(source):
        place = target / child.relative_to(source)
        if place.resolve() != target.resolve() / child.relative_to(source) or not btrfs.is_subvolume(child):
            raise HostError(Code.FAILED, f"the subvolume {child} was moved or hidden while it was copied; try again")
        place.rmdir()
        copy(child, place, task, status, as_subvolume=btrfs.holds(place.parent))
        if btrfs.is_subvolume(place) and btrfs.is_read_only(child):
            btrfs.set_read_only(place, True)


def extract(archive: str, tree: Path, task: Task) -> None:
    """GNU tar refuses ".." in a member's name, and makes links that lead outside only after all else."""
    options = ("--numeric-owner", "--same-permissions", "--xattrs", "--xattrs-include=*")
    run("tar", "--extract", *options, "--file", archive, "-C", tree, task=task, status="unpacking the image")


def one_file_system(tree: Path) -> list[str]:
    """The option that keeps tar out of mounts. It would take a nested subvolume for one."""
    if not btrfs.children(tree):
        return ["--one-file-system"]
    for point in mount_points(tree):
        if point != tree.resolve():
            require_no_mounts(point)
    return []


def exchange(one: Path, other: Path) -> None:
    """In one step, so that no crash finds a container without a root."""
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.renameat2(_AT_FDCWD, bytes(one), _AT_FDCWD, bytes(other), _RENAME_EXCHANGE):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(one), None, str(other))


def check_exchange(scratch: Path, target: Path) -> None:
    """Before the container is stopped for one."""
    pair = scratch / "one", scratch / "other"
    try:
        for trial in pair:
            trial.mkdir(parents=True, exist_ok=True)
        exchange(*pair)
        # Each subvolume has a device number of its own.
        place = target.parent if btrfs.is_subvolume(target) else target
        can_swap = scratch.stat().st_dev == place.lstat().st_dev and not target.is_symlink()
    except OSError:
        can_swap = False
    if not can_swap:
        raise HostError(Code.REFUSED, f"{target} cannot be swapped in one step where it lies; replace the container")
