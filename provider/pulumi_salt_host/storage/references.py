"""The other files that a disk's own file names."""

import os
import re
import struct

from pulumi_salt_host.storage.formats import QCOW2, VMDK, backing_file

_DATA_FILE_EXTENSION = 0x44415441
_VMDK_NAME = re.compile(rb'(?im)^\s*(?:parentFileNameHint\s*=|(?:RW|RDONLY)\s+\d+\s+\w+)\s*"([^"\n]+)"')
# A whole text, or one value in QEMU's options or in JSON.
_PATH_IN_TEXT = re.compile(r"""(?:^|(?<=[\s=,:"']))/(?:[^,"'\n]|,,)+""")


def paths_in(text: str) -> set[str]:
    found = {text.strip()} if text.lstrip().startswith("/") else set()
    for path in _PATH_IN_TEXT.findall(text):
        found |= {path.replace(",,", ",").strip(), path.split()[0]}
    return found


def _data_file(head: bytes) -> str | None:
    head = head.ljust(104, b"\0")
    version, place = struct.unpack_from(">4xI92xI", head)
    while version >= 3 and place + 8 <= len(head):
        kind, length = struct.unpack_from(">II", head, place)
        if kind in (0, _DATA_FILE_EXTENSION):
            return os.fsdecode(head[place + 8 : place + 8 + length]) if kind else None
        place += 8 + length + -length % 8
    return None


def files_named_by(path: str, head: bytes) -> set[str]:
    """Backing files, data files and extents."""
    names: list[str | None] = []
    if head.startswith(QCOW2):
        names = [backing_file(head), _data_file(head)]
    elif head.startswith((VMDK, b"# Disk Descriptor")):
        names = [os.fsdecode(name) for name in _VMDK_NAME.findall(head)]
    plain = {os.path.join(os.path.dirname(path), name) for name in names if name and "\0" not in name}
    return (plain | {inner for name in names if name and "\0" not in name for inner in paths_in(name)}) - {path}
