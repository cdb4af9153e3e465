"""Btrfs subvolumes and their quotas. As LXC does, it asks the kernel, so a host needs no btrfs-progs."""

import errno
import fcntl
import os
import platform
import stat
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pulumi_salt_host.core.programs import run

# From linux/btrfs.h and linux/btrfs_tree.h.
_IN, _OUT = (2, 1) if platform.machine().startswith(("ppc", "mips", "sparc")) else (1, 2)
_SUBVOL_CREATE, _SNAP_CREATE, _SNAP_DESTROY = (_IN, 14), (_IN, 1), (_IN, 15)
_GET_FLAGS, _SET_FLAGS, _QGROUP_LIMIT = (_OUT, 25), (_IN, 26), (_OUT, 43)
_TREE_SEARCH, _INO_LOOKUP, _INO_LOOKUP_USER = (_IN | _OUT, 17), (_IN | _OUT, 18), (_IN | _OUT, 62)
_SUBVOL_ROOTREF = (_IN | _OUT, 61)
_PAGE, _TOP_INODE, _READ_ONLY, _MAX_REFERENCED = 4096, 256, 2, 1
_QUOTA_TREE, _STATUS_KEY, _INFO_KEY, _LIMIT_KEY = 8, 240, 242, 244
# Where the answers have these.
_SEARCH_COUNT, _SEARCH_ITEM, _NAME_END, _ROOTREF_COUNT = 64, 136, 272, 4088
_ALL = 2**64 - 1


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _ask(folder: Path, request: tuple[int, int], argument: bytes, size: int = _PAGE) -> bytearray:
    buffer = bytearray(argument.ljust(size, b"\0"))
    with _opened(folder) as descriptor:
        try:
            fcntl.ioctl(descriptor, request[0] << 30 | size << 16 | 0x94 << 8 | request[1], buffer)
        except OSError as error:
            # It only says that there is a further page.
            if (request, error.errno) != (_SUBVOL_ROOTREF, errno.EOVERFLOW):
                raise OSError(error.errno, error.strerror, str(folder)) from None
    return buffer


def _named(path: Path, descriptor: int = 0) -> bytes:
    return struct.pack("q", descriptor) + os.fsencode(path.name)


def subvolume_id(folder: Path) -> int | None:
    """Of the one that it lies in. None if it is not on Btrfs."""
    try:
        return int(struct.unpack_from("Q", _ask(folder, _INO_LOOKUP, struct.pack("2Q", 0, _TOP_INODE)))[0])
    except OSError as error:
        # File systems differ in how they turn down a stranger's request.
        if error.errno in (errno.ENOTTY, errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP, errno.ENOTDIR):
            return None
        raise


def holds(folder: Path) -> bool:
    return subvolume_id(folder) is not None


def is_subvolume(path: Path) -> bool:
    status = path.lstat() if os.path.lexists(path) else None
    return bool(status and stat.S_ISDIR(status.st_mode) and status.st_ino == _TOP_INODE and holds(path))


def _references(folder: Path) -> Iterator[tuple[int, int]]:
    """Of the subvolume that it lies in: the id of each child, and the inode of the folder that has that."""
    page = _ask(folder, _SUBVOL_ROOTREF, b"")
    while count := page[_ROOTREF_COUNT]:
        yield from struct.iter_unpack("2Q", page[8 : 8 + 16 * count])
        page = _ask(folder, _SUBVOL_ROOTREF, bytes(page[:8]))


def children(folder: Path) -> list[Path]:
    """The subvolumes under it that lie in no other one under it."""
    found = []
    for child, inode in _references(folder) if holds(folder) else ():
        try:
            answer = _ask(folder, _INO_LOOKUP_USER, struct.pack("2Q", inode, child))
        except (PermissionError, FileNotFoundError):
            # It lies beside the folder, or has just been deleted.
            continue
        name, way = (bytes(part).partition(b"\0")[0] for part in (answer[16:_NAME_END], answer[_NAME_END:]))
        found.append(folder / os.fsdecode(way + name))
    return found


def nested(folder: Path) -> list[Path]:
    """All subvolumes under it, each before those that lie in it."""
    return [each for child in children(folder) for each in (child, *nested(child))]


def create(path: Path) -> None:
    _ask(path.parent, _SUBVOL_CREATE, _named(path))
    path.chmod(0o755)


def snapshot(source: Path, path: Path) -> bool:
    """False if they lie on different file systems. It has an empty folder in place of each nested subvolume."""
    with _opened(source) as descriptor:
        try:
            _ask(path.parent, _SNAP_CREATE, _named(path, descriptor))
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            return False
    return True


def destroy(path: Path) -> None:
    """One that has no other in it."""
    _ask(path.parent, _SNAP_DESTROY, _named(path))


def is_read_only(path: Path) -> bool:
    return bool(struct.unpack("Q", _ask(path, _GET_FLAGS, b"", 8))[0] & _READ_ONLY)


def set_read_only(path: Path, wanted: bool) -> None:
    _ask(path, _SET_FLAGS, struct.pack("Q", _READ_ONLY * wanted), 8)


@contextmanager
def writable(tree: Path) -> Iterator[None]:
    """For a tree of our own, with the subvolumes in it."""
    locked = [path for path in nested(tree) if is_read_only(path)]
    for path in locked:
        set_read_only(path, False)
    yield
    for path in locked:
        set_read_only(path, True)


def _quota_item(folder: Path, kind: int, group: int) -> bytes | None:
    key = struct.pack("7Q3I", _QUOTA_TREE, 0, 0, group, group, 0, _ALL, kind, kind, 1)
    try:
        page = _ask(folder, _TREE_SEARCH, key)
    except (FileNotFoundError, PermissionError):
        # Quotas are off, or the host is a container itself, and may not use them.
        return None
    return bytes(page[_SEARCH_ITEM:]) if page[_SEARCH_COUNT] else None


def has_quotas(folder: Path) -> bool:
    return holds(folder) and _quota_item(folder, _STATUS_KEY, 0) is not None


def _second_number(path: Path, kind: int) -> int:
    return int.from_bytes((_quota_item(path, kind, subvolume_id(path) or 0) or b"")[8:16], "little")


def limit_of(path: Path) -> int | None:
    """The bytes that a subvolume may refer to."""
    return _second_number(path, _LIMIT_KEY) or None


def referenced(path: Path) -> int:
    """The bytes that count against that limit. They are added up only when the file system commits."""
    run("sync", "--file-system", "--", path)
    return _second_number(path, _INFO_KEY)


def set_limit(path: Path, size: int) -> None:
    _ask(path, _QGROUP_LIMIT, struct.pack("3Q", 0, _MAX_REFERENCED, size), 48)
