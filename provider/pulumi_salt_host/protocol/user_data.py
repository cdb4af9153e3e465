"""User data as programs give it: as text, or in base64 with or without gzip, as `cloudinit.Config` makes it."""

import base64
import gzip
import io
import zlib
from contextlib import suppress

MOST_BYTES = 16 * 1024**2
_GZIP = b"\x1f\x8b"
# How all that cloud-init takes begins. None of these is base64 itself.
_BEGINNINGS = (b"#", b"content-type:", b"mime-version:", b"from nobody")


def as_content(user_data: str) -> bytes:
    """cloud-init unpacks gzip by itself, but decodes no base64."""
    with suppress(ValueError):
        decoded = base64.b64decode("".join(user_data.split()), validate=True).removeprefix(b"\xef\xbb\xbf")
        if decoded.startswith(_GZIP) or decoded.lstrip().lower().startswith(_BEGINNINGS):
            return decoded
    return user_data.encode()


def unpacked(content: bytes) -> bytes:
    """Raises ValueError, with the cure."""
    if not content.startswith(_GZIP):
        return content
    try:
        text = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MOST_BYTES + 1)
    except (OSError, EOFError, zlib.error):
        raise ValueError("the value is gzip in base64, but damaged or cut short; encode it again") from None
    if len(text) > MOST_BYTES:
        raise ValueError("the value unpacks to more than 16 MiB; shorten it")
    return text
