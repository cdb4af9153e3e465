"""Takes a disk out of its compression and its archive, and converts it. Each step reads its input to the end."""

import bz2
import gzip
import io
import itertools
import lzma
import os
import re
import shutil
import subprocess
import tarfile
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from pulumi_salt_host.core.files import make_folder
from pulumi_salt_host.core.programs import run
from pulumi_salt_host.core.task import Task
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.storage import formats

Chunks = Iterator[bytes]
_OPENERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    formats.GZIP: gzip.open,
    formats.XZ: lzma.open,
    formats.BZIP2: bz2.open,
}
# Other than a VMDK, it lies at the top or in one folder, so that no file of a root file system passes for a disk.
_DISK_MEMBER = re.compile(
    r"((.*/)?(?!\._)[^/]+\.vmdk|(\./)?([^/]+/)?(?!\._)[^/]+\.(vhdx|qcow2|img|raw))(\.(gz|xz|bz2|zst))?", re.IGNORECASE
)


class Incomplete(HostError):
    """The file ends too early, or lacks its disk."""


class _Stream(io.RawIOBase):
    def __init__(self, chunks: Chunks) -> None:
        self._chunks = chunks
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        length = min(len(buffer), len(self._rest))
        buffer[:length], self._rest = self._rest[:length], self._rest[length:]
        return length


def _chunks_of(file: IO[bytes]) -> Chunks:
    return iter(lambda: file.read(formats.MIB), b"")


def _peeked(chunks: Chunks) -> tuple[bytes, Chunks]:
    head = next(chunks, b"")
    return head, itertools.chain([head] if head else [], chunks)


def first_disk_in(beginning: bytes) -> str | None:
    """Its name, if the beginning of that archive has one."""
    with suppress(tarfile.TarError), tarfile.open(fileobj=io.BytesIO(beginning), mode="r|") as archive:
        return next((member.name for member in archive if member.isreg() and _DISK_MEMBER.fullmatch(member.name)), None)
    return None


@dataclass(frozen=True)
class Unpacker:
    label: str
    state_folder: Path
    task: Task

    def as_it_is(self, chunks: Chunks) -> Chunks:
        return chunks

    def disk(self, chunks: Chunks) -> Chunks:
        """In whichever format it has."""
        head, chunks = _peeked(self.decompressed(chunks))
        return self.decompressed(self._only_disk(chunks)) if formats.is_tar(head) else chunks

    def disk_for_qemu(self, chunks: Chunks) -> Chunks:
        """As qcow2, unless it is that or raw already."""
        head, chunks = _peeked(self.disk(chunks))
        if not head.startswith((formats.VMDK, formats.VHDX)):
            yield from chunks
            return
        disk_format = "vmdk" if head.startswith(formats.VMDK) else "vhdx"
        with self.spooled(chunks) as source, self.spooled(iter(())) as target:
            if disk_format == "vmdk":
                formats.vmdk_size(source, self.label, "make a plain copy with `qemu-img convert`")
            paths = (f"/proc/{os.getpid()}/fd/{file.fileno()}" for file in (source, target))
            try:
                run("qemu-img", "convert", "-f", disk_format, "-Oqcow2", *paths, task=self.task, status="converting it")
            except HostError as error:
                raise HostError(error.code, f"image: {self.label} cannot be converted: {error.message}") from None
            yield from _chunks_of(target)

    @contextmanager
    def spooled(self, chunks: Chunks) -> Iterator[IO[bytes]]:
        """In a file without a name, which no crash leaves behind."""
        with tempfile.TemporaryFile(dir=make_folder(self.state_folder / "downloads")) as file:
            for chunk in chunks:
                self.task.checkpoint()
                file.write(chunk)
            file.seek(0)
            yield file

    def _damaged(self, reason: object) -> HostError:
        return Incomplete(Code.INVALID, f"image: {self.label} is damaged ({reason}); fetch it again")

    def decompressed(self, chunks: Chunks) -> Chunks:
        head, chunks = _peeked(chunks)
        if head.startswith(formats.ZSTD):
            yield from self._through_zstd(chunks)
        elif opener := next((opener for magic, opener in _OPENERS.items() if head.startswith(magic)), None):
            try:
                yield from _chunks_of(opener(io.BufferedReader(_Stream(chunks))))
            except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
                raise self._damaged(error) from None
            for _ in chunks:
                pass
        else:
            yield from chunks

    def _through_zstd(self, chunks: Chunks) -> Chunks:
        """Python has a module for it only from 3.14."""
        if not shutil.which("zstd"):
            raise HostError(Code.INVALID, f"image: {self.label} needs the program zstd; install that on the host")
        command = ["zstd", "--decompress", "--stdout", "--quiet", "--long=31"]
        with (
            self.spooled(chunks) as source,
            subprocess.Popen(command, stdin=source, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as zstd,
        ):
            assert zstd.stdout
            yield from _chunks_of(zstd.stdout)
            complaint = zstd.communicate()[1]
        if zstd.returncode:
            raise self._damaged(complaint.decode(errors="replace").strip())

    def _only_disk(self, chunks: Chunks) -> Chunks:
        count = 0
        try:
            with tarfile.open(fileobj=io.BufferedReader(_Stream(chunks)), mode="r|") as archive:
                for member in archive:
                    if member.isreg() and _DISK_MEMBER.fullmatch(member.name) and (disk := archive.extractfile(member)):
                        count += 1
                        yield from _chunks_of(disk) if count == 1 else ()
        except tarfile.TarError as error:
            raise self._damaged(error) from None
        for _ in chunks:
            pass
        if count != 1:
            raise Incomplete(Code.INVALID, f"image: {self.label} holds {count} disks; give an OVA or archive with one")
