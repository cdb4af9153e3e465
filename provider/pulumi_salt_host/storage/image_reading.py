"""Reads an image once, checking and unpacking it on the way."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass

from pulumi_salt_host.core.context import MinionContext
from pulumi_salt_host.core.task import Task
from pulumi_salt_host.protocol import image_ids
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.properties import GuestProperties
from pulumi_salt_host.protocol.words import algorithm_of
from pulumi_salt_host.storage import image_requests
from pulumi_salt_host.storage.checksums import expected_checksum
from pulumi_salt_host.storage.formats import (
    HEAD_BYTES,
    MIB,
    DiskImage,
    in_mib,
    inspect_archive,
    inspect_image,
    inspect_iso,
)
from pulumi_salt_host.storage.image_sources import Content, source_of
from pulumi_salt_host.storage.summing import summed_alongside
from pulumi_salt_host.storage.unpacking import Chunks, Unpacker


@dataclass(frozen=True)
class ImageKind:
    unpack: Callable[[Unpacker, Chunks], Chunks]
    inspect: Callable[[bytes, int, str], DiskImage]
    """From its first bytes, its length and its label, once it is unpacked. It raises for what cannot be used."""
    formats: tuple[str, ...] = (image_ids.DISK, image_ids.VMDK, image_ids.GOLDEN)
    """Of an Image, as its id tells."""


DISKS = ImageKind(Unpacker.disk_for_qemu, inspect_image)
ARCHIVES = ImageKind(Unpacker.as_it_is, inspect_archive, (image_ids.ARCHIVE,))
PROBED_ARCHIVES = ImageKind(Unpacker.decompressed, inspect_archive, ARCHIVES.formats)
ISOS = ImageKind(Unpacker.decompressed, inspect_iso, ())
ANY_FILE = ImageKind(Unpacker.as_it_is, lambda head, length, label: DiskImage("raw", in_mib(length)))


class Reading:
    """`digest` and `image` are set once `chunks` has ended without an error."""

    digest: str
    """Of the file as it is published."""
    image: DiskImage

    def __init__(
        self, content: Content, checksum: str | None, kind: ImageKind, context: MinionContext, task: Task
    ) -> None:
        self.unpacker = Unpacker(content.label, context.state_folder, task)
        self._kind = kind
        self._content = content
        self._checksum = checksum
        self._task = task

    def chunks(self) -> Chunks:
        label, head, length = self._content.label, b"", 0
        for chunk in self._kind.unpack(self.unpacker, self._checked()):
            if not head:
                head = chunk[:HEAD_BYTES]
                self._kind.inspect(head, 0, label)
            length += len(chunk)
            self._task.checkpoint()
            yield chunk
        self.image = self._kind.inspect(head, length, label)

    def _checked(self) -> Chunks:
        content, algorithm, received = self._content, algorithm_of(self._checksum or "sha256"), 0
        digest = hashlib.new(algorithm)
        for chunk in summed_alongside(content.chunks(), digest.update):
            received += len(chunk)
            done = f"{100 * received // content.length}%" if content.length else f"{received // MIB}MiB"
            self._task.report(f"fetching the image: {done}")
            self._task.checkpoint()
            yield chunk
        self.digest = f"{algorithm}:{digest.hexdigest()}"
        if self._checksum not in (None, self.digest):
            raise HostError(
                Code.INVALID,
                f"imageChecksum: {content.label} has the checksum {self.digest}, not {self._checksum}; "
                "correct the one that is wrong",
            )


def read_through(wanted: GuestProperties, context: MinionContext, kind: ImageKind, task: Task) -> DiskImage:
    """At its source, since our copy goes with the last guest that uses it. Of an Image, a copy is reserved."""
    if image := image_ids.image_id(wanted["image"]):
        image_requests.require_format(image, kind.formats)
        if (size := image_requests.told_size(image, task)) is None:
            raise image_requests.lacking(image, wanted.get("storagePool"))
        return DiskImage(image.format, size)
    checksum = expected_checksum(wanted, wanted["image"], context)
    with source_of(wanted["image"], context).open() as content:
        reading = Reading(content, checksum, kind, context, task)
        for _ in reading.chunks():
            pass
    return reading.image
