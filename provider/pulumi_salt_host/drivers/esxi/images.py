"""A VMDK in one file, alone or in an OVA."""

import re
import struct
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

from pulumi_salt_host.contract.errors import Code, HostError
from pulumi_salt_host.files import make_folder
from pulumi_salt_host.images.formats import MIB, DiskImage, in_mib
from pulumi_salt_host.images.reading import Reading
from pulumi_salt_host.images.sources import source_of
from pulumi_salt_host.site import Site
from pulumi_salt_host.task import Task

_SPARSE = b"KDMV"
_SECTOR = 512
_CONVERT = "convert it with `qemu-img convert -O vmdk -o subformat=streamOptimized`"


@dataclass(frozen=True)
class Fetched:
    file: IO[bytes]
    length: int
    size: int
    """As a guest sees it, in MiB."""
    digest: str


def _inspect(head: bytes, length: int, label: str) -> DiskImage:
    if not (head.startswith(_SPARSE) or head[257:262] == b"ustar"):
        raise HostError(Code.INVALID, f"image: {label} is neither an OVA nor a VMDK in one file; {_CONVERT}")
    return DiskImage("vmdk" if head.startswith(_SPARSE) else "ova", in_mib(length))


def _disk_size(file: IO[bytes], label: str) -> int:
    """Refuses a disk that names other files: a guest could read another's disk through it."""
    magic, sectors, start, length = struct.unpack("<4s8xQ8xQQ", file.read(44).ljust(44, b"\0"))
    if magic != _SPARSE or not sectors or not 0 < start + length <= MIB // _SECTOR:
        raise HostError(Code.INVALID, f"image: the disk in {label} is no whole VMDK; {_CONVERT}")
    file.seek(start * _SECTOR)
    descriptor = file.read(length * _SECTOR).decode(errors="replace")
    file.seek(0)
    is_whole = re.search(r'(?m)^createType\s*=\s*"(streamOptimized|monolithicSparse)"', descriptor)
    extents = re.findall(r"(?im)^\s*(?:RW|RDONLY|NOACCESS)\s+\d+\s+(\w+)\s*(.*)", descriptor)
    is_alone = len(extents) == 1 and extents[0][0] == "SPARSE" and "/" not in extents[0][1]
    if not (is_whole and is_alone) or "parentfilenamehint" in descriptor.lower():
        raise HostError(Code.INVALID, f"image: {label} depends on another file; {_CONVERT}")
    return in_mib(sectors * _SECTOR)


def _only_disk(ova: IO[bytes], label: str) -> tuple[IO[bytes], int]:
    try:
        archive = tarfile.TarFile(fileobj=ova)
        disks = [member for member in archive if member.isreg() and member.name.lower().endswith(".vmdk")]
    except tarfile.TarError as error:
        raise HostError(Code.INVALID, f"image: {label} is a damaged OVA ({error}); fetch it again") from None
    if len(disks) != 1 or not (disk := archive.extractfile(disks[0])):
        raise HostError(Code.INVALID, f"image: {label} holds {len(disks)} VMDKs; give an OVA with one")
    return disk, disks[0].size


@contextmanager
def fetched(image: str, checksum: str | None, site: Site, task: Task) -> Iterator[Fetched]:
    """Through a file on the minion, so that the host gets nothing that is not checked."""
    with tempfile.TemporaryFile(dir=make_folder(site.state_folder / "downloads")) as copy:
        with source_of(image, site).open() as content:
            reading = Reading(content, checksum, _inspect, task)
            copy.writelines(reading.chunks())
        length = copy.tell()
        copy.seek(0)
        disk, length = _only_disk(copy, content.label) if reading.image.format == "ova" else (copy, length)
        yield Fetched(disk, length, _disk_size(disk, content.label), reading.digest)
