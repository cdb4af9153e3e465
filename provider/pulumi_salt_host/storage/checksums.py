"""The checksum that an image must have: the one that is given, or its line in a published file of sums."""

import posixpath
import re
import urllib.parse

from pulumi_salt_host.core.context import MinionContext
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.properties import GuestProperties
from pulumi_salt_host.protocol.words import as_checksum, nearest
from pulumi_salt_host.storage.formats import MIB
from pulumi_salt_host.storage.image_sources import source_of

_DIGEST = r"(?P<digest>[0-9a-fA-F]{128}|[0-9a-fA-F]{64})"
# As sha256sum writes a line, or a digest alone; and as BSD and `--tag` do.
_LINES = (
    re.compile(rf"{_DIGEST}(?:\s+\*?(?P<name>.+))?"),
    re.compile(rf"SHA(?:2-)?(?:256|512) ?\((?P<name>.+)\) ?= ?{_DIGEST}"),
)


def find_in_sums(text: str, path: str, label: str) -> str:
    """`path` is the image's. Of several kinds of sum, the strongest counts."""
    matches = (pattern.fullmatch(line.strip()) for line in text.splitlines() for pattern in _LINES)
    entries = [(posixpath.normpath(found["name"] or "-"), found["digest"].lower()) for found in matches if found]
    name = posixpath.basename(path)
    digests = (
        {digest for listed, digest in entries if f"/{path}".endswith(f"/{listed}")}
        or {digest for listed, digest in entries if posixpath.basename(listed) == name}
        or {digest for listed, digest in entries if listed == "-" and len(entries) == 1}
    )
    if not digests:
        known = {listed for listed, _ in entries}
        raise HostError(
            Code.INVALID, f'imageChecksum: {label} has no SHA-256 or SHA-512 sum for "{name}". {nearest(name, known)}'
        )
    strongest, *others = sorted(digests, key=len, reverse=True)
    if others and len(others[0]) == len(strongest):
        raise HostError(
            Code.INVALID,
            f'imageChecksum: {label} has several sums for "{name}"; '
            "give the right checksum itself, in place of the URL",
        )
    return as_checksum(strongest)


def expected_checksum(wanted: GuestProperties, image: str, context: MinionContext) -> str | None:
    if "imageSums" not in wanted:
        return wanted.get("imageChecksum")
    try:
        with source_of(wanted["imageSums"], context).open() as content:
            chunks, label = content.chunks(), content.label
            sums = next(chunks, b"")
            if next(chunks, None):
                raise HostError(Code.INVALID, f"{label} has more than {MIB} bytes; give the URL of a file of sums")
    except HostError as error:
        raise HostError(error.code, f"imageChecksum: {error.message.removeprefix('image: ')}") from None
    path = image if image.startswith("/") else urllib.parse.unquote(urllib.parse.urlsplit(image).path)
    # The first folder of a salt:// URL reads as a server's name, and may be all that there is.
    return find_in_sums(sums.decode("utf-8-sig", "replace"), path or image.partition("://")[2], label)
