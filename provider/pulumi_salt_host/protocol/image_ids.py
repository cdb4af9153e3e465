"""The id of an `Image`. It tells what the image holds, so a plan compares it with a guest's root and asks no host."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

PREFIX = "image:"
# A qcow2 or raw disk, a VMDK, a copy of a machine's root disk, and a root file system.
DISK, VMDK, GOLDEN, ARCHIVE = "disk", "vmdk", "golden", "archive"
_SHA512_DIGITS = 32
_ID = re.compile(
    rf"{PREFIX}({DISK}|{VMDK}|{GOLDEN}|{ARCHIVE}):([0-9a-f]{{12}}):([0-9a-f]{{64}}):([0-9a-f]{{{_SHA512_DIGITS}}})"
)


@dataclass(frozen=True)
class ImageId:
    format: str
    key: str
    """Tells two resources with the same content apart."""
    sha256: str
    sha512: str
    """Only its beginning. A guest knows just one of the two sums of its image."""

    @classmethod
    def of(cls, image_format: str, key: str, sums: Sequence[str]) -> "ImageId":
        digests = dict(checksum.split(":") for checksum in sums)
        return cls(image_format, key, digests["sha256"], digests["sha512"][:_SHA512_DIGITS])

    def __str__(self) -> str:
        return f"{PREFIX}{self.format}:{self.key}:{self.sha256}:{self.sha512}"

    @property
    def checksum(self) -> str:
        return f"sha256:{self.sha256}"

    @property
    def guest_kind(self) -> str:
        return guest_kind_of(self.format)

    def has(self, checksum: str) -> bool:
        return checksum == self.checksum or checksum.startswith(f"sha512:{self.sha512}")


def guest_kind_of(image_format: str) -> str:
    return "Container" if image_format == ARCHIVE else "VirtualMachine"


def image_id(text: object) -> ImageId | None:
    found = _ID.fullmatch(text) if isinstance(text, str) else None
    return ImageId(*found.groups()) if found else None


def is_image_with(image: object, checksum: str | None) -> bool:
    """Whether that is the id of an Image with this content."""
    found = image_id(image)
    return bool(found and checksum and found.has(checksum))


def is_mirror(wanted: Mapping[str, Any], checksum: str | None) -> bool:
    """Whether a guest's `image` is sure to have this content, whatever it was before."""
    is_given = "image" in wanted and wanted.get("imageChecksum", "") == checksum
    return is_given or is_image_with(wanted.get("image"), checksum)


def is_golden(image: object) -> bool:
    found = image_id(image)
    return bool(found and found.format == GOLDEN)
