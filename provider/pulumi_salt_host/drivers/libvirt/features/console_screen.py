"""A picture of a machine's screen."""

import re
import struct
import zlib
from functools import partial

from pulumi_salt_host.drivers.libvirt.bindings import libvirt
from pulumi_salt_host.drivers.libvirt.deadlines import Unanswered
from pulumi_salt_host.drivers.libvirt.domain import Domain
from pulumi_salt_host.drivers.libvirt.markup import attribute
from pulumi_salt_host.drivers.libvirt.pools.files import STREAM_BYTES
from pulumi_salt_host.protocol.errors import Code, HostError

_PNG = b"\x89PNG\r\n\x1a\n"
_PPM = re.compile(rb"P6\s+(\d+)\s+(\d+)\s+255\s")


def _chunk(kind: bytes, content: bytes) -> bytes:
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


def as_png(picture: bytes) -> bytes:
    """libvirt gives PPM, unless both it and QEMU are recent."""
    if picture.startswith(_PNG):
        return picture
    header = _PPM.match(picture)
    width, height = map(int, header.groups()) if header else (0, 0)
    if not (header and width and len(picture) - header.end() == 3 * width * height):
        raise HostError(Code.FAILED, "libvirt's picture of its screen is neither a PNG nor a whole PPM")
    rows = (b"\0" + picture[start : start + 3 * width] for start in range(header.end(), len(picture), 3 * width))
    description = struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return _PNG + _chunk(b"IHDR", description) + _chunk(b"IDAT", zlib.compress(b"".join(rows))) + _chunk(b"IEND", b"")


def _taken(handle: libvirt.virDomain) -> bytes:
    stream = handle.connect().newStream(0)
    handle.screenshot(stream, 0, 0)
    picture = b"".join(iter(partial(stream.recv, STREAM_BYTES), b""))
    stream.finish()
    return picture


def screenshot(domain: Domain) -> bytes:
    if not domain.is_active():
        raise HostError(Code.REFUSED, "it is not running, so its screen shows nothing")
    if attribute(domain.live().devices, "video/model", "type") in (None, "none"):
        raise HostError(Code.REFUSED, "the VM has no graphics card; leave --screenshot out to read its serial console")
    try:
        return as_png(domain.ask("qemu", _taken))
    except Unanswered:
        raise HostError(Code.TIMEOUT, "the VM's QEMU process does not answer") from None
