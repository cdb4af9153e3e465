"""What a preview can learn of an image without downloading it."""

from contextlib import suppress
from dataclasses import dataclass

from pulumi_salt_host.core.context import MinionContext
from pulumi_salt_host.core.task import Task
from pulumi_salt_host.protocol import image_ids
from pulumi_salt_host.protocol.properties import GuestProperties
from pulumi_salt_host.storage import formats, image_requests
from pulumi_salt_host.storage.checksums import expected_checksum
from pulumi_salt_host.storage.image_cache import size_of_copy
from pulumi_salt_host.storage.image_reading import ANY_FILE, ImageKind, read_through
from pulumi_salt_host.storage.image_sources import source_of
from pulumi_salt_host.storage.unpacking import Incomplete, Unpacker, first_disk_in

# Enough to unpack the first MiB of a compressed disk.
_BEGINNING_BYTES = 2 * formats.MIB


@dataclass(frozen=True)
class Probed:
    """In MiB. Each is 0 where the beginning does not tell."""

    size: int = 0
    """As a guest sees it."""
    stored: int = 0
    """The least room that a copy takes."""


def probe(wanted: GuestProperties, context: MinionContext, kind: ImageKind, task: Task) -> Probed:
    """The guests of one job share the answer."""
    if kept := image_ids.image_id(wanted["image"]):
        image_requests.require_format(kept, kind.formats)
        size = image_requests.told_size(kept, task) or size_of_copy(context, kept)
        if size is None:
            raise image_requests.unknown(kept)
        return Probed(size)
    image = [wanted["image"], wanted.get("imageChecksum"), wanted.get("imageSums")]
    return context.connections.shared(f"image {image} {kind}", lambda: _probe(wanted, context, kind, task))


def format_of(source: str, context: MinionContext, task: Task) -> str:
    """Which guests can start from it, as the id of an Image tells that."""
    opened = source_of(source, context)
    unpacker, head = Unpacker(opened.label, context.state_folder, task), b""
    with suppress(Incomplete):
        head = next(unpacker.decompressed(iter([opened.beginning(_BEGINNING_BYTES)[0]])), b"")
    if not formats.is_tar(head):
        return image_ids.VMDK if head.startswith(formats.VMDK) else image_ids.DISK
    disk = first_disk_in(head)
    return image_ids.ARCHIVE if disk is None else image_ids.VMDK if ".vmdk" in disk.lower() else image_ids.DISK


def _probe(wanted: GuestProperties, context: MinionContext, kind: ImageKind, task: Task) -> Probed:
    source = source_of(wanted["image"], context)
    beginning, length = source.beginning(_BEGINNING_BYTES)
    if expected_checksum(wanted, wanted["image"], context) and wanted["image"].startswith("/"):
        read_through(wanted, context, ANY_FILE, task)
    try:
        unpacked = kind.unpack(Unpacker(source.label, context.state_folder, task), iter([beginning]))
        head = next(unpacked, b"")[: formats.HEAD_BYTES]
    except Incomplete:
        if len(beginning) < _BEGINNING_BYTES:
            raise
        return Probed()
    is_plain = beginning.startswith(head) and not head.startswith((formats.VMDK, formats.VHDX))
    found = kind.inspect(head, length if length and is_plain else 0, source.label)
    # A raw image may be mostly holes.
    stored = formats.in_mib(length or 0) if is_plain and found.format == "qcow2" else 0
    return Probed(formats.size_in_header(head) or found.size, stored)
