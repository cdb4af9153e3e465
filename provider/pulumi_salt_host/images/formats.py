"""What a disk image is, from its first bytes. No program is run on a file that nobody has checked."""

import os
import struct
from dataclasses import dataclass

from pulumi_salt_host.contract.errors import Code, HostError

HEAD_BYTES = 64 * 1024
MIB = 1024**2
_QCOW2 = b"QFI\xfb"
_EXTERNAL_DATA_FILE = 1 << 2
_COMPRESSED = (b"\x1f\x8b", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"BZh")
_NOT_DISKS = {
    "compressed; unpack it": (*_COMPRESSED, b"PK\x03\x04"),
    "in another format; convert it to qcow2 with qemu-img": (
        b"KDMV",
        b"# Disk Descriptor",
        b"vhdxfile",
        b"conectix",
        b"<<< ",
        b"QED\0",
    ),
    "a web page; check the URL": (b"<!DOCTYPE", b"<!doctype", b"<html", b"<?xml"),
}


@dataclass(frozen=True)
class DiskImage:
    format: str
    size: int
    """As a guest sees it, in MiB."""


def in_mib(size: int) -> int:
    return -(-size // MIB)


def backing_file(head: bytes) -> str | None:
    if not head.startswith(_QCOW2) or len(head) < 20:
        return None
    offset, length = struct.unpack_from(">QI", head, 8)
    return os.fsdecode(head[offset : offset + length]) if offset else None


def disk_format(head: bytes, subject: str) -> str:
    """Refuses an image that names other files: a guest could read any file of the host through it."""
    if not head.startswith(_QCOW2):
        return "raw"
    version, backing, encryption, features = struct.unpack_from(">4xIQ16xI36xQ", head.ljust(80, b"\0"))
    if backing or encryption or (version >= 3 and features & _EXTERNAL_DATA_FILE):
        raise HostError(
            Code.INVALID,
            f"{subject} is encrypted or depends on another file; make a plain copy with `qemu-img convert`",
        )
    return "qcow2"


def inspect_image(head: bytes, length: int, label: str) -> DiskImage:
    for reason, signatures in _NOT_DISKS.items():
        if head.lstrip().startswith(signatures):
            raise HostError(Code.INVALID, f"image: {label} is {reason}")
    if len(head) < 512:
        raise HostError(Code.INVALID, f"image: {label} is too short to be a disk; give a qcow2 or raw image")
    if disk_format(head, f"image: {label}") == "raw":
        return DiskImage("raw", in_mib(length))
    return DiskImage("qcow2", in_mib(struct.unpack_from(">Q", head, 24)[0]))


def inspect_archive(head: bytes, length: int, label: str) -> DiskImage:
    if not (head.startswith(_COMPRESSED) or head[257:262] == b"ustar"):
        raise HostError(Code.INVALID, f"image: {label} is no tar archive; give one of a root file system")
    return DiskImage("tar", in_mib(length))
