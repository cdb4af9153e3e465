"""Erases a minion's private key from the copy of a disk, without mounting anything that a guest has written.

The key lies there as PEM, and in base64 in cloud-init's copies of the script that installed it. A file system may
split each over its blocks, so a part begins either with the text itself or with a sector.
"""

import base64
import itertools
import os
import re
from collections.abc import Iterator

from pulumi_salt_host.core.task import Task
from pulumi_salt_host.storage.formats import MIB

_SECTOR = 512
_CHUNK = 8 * MIB
# A shorter match could be chance, and a shorter part tells nothing.
_WINDOW = 32
_BTRFS, _BTRFS_AT = b"_BHRfS_M", 0x40
_PEM = re.compile(rb"-----BEGIN (RSA |)PRIVATE KEY-----\n[A-Za-z0-9+/=\n]{200,8000}-----END \1PRIVATE KEY-----\n?")
_LONGEST_PEM = 8192


def _chunks(descriptor: int, task: Task) -> Iterator[tuple[int, bytes]]:
    """Each reaches into the next, so that no text is cut."""
    for offset in range(0, os.fstat(descriptor).st_size, _CHUNK):
        task.checkpoint()
        yield offset, os.pread(descriptor, _CHUNK + 2 * _LONGEST_PEM, offset)


def _is_half_of(private: bytes, public: str) -> bool:
    from cryptography.hazmat.primitives import serialization

    try:
        own = serialization.load_pem_private_key(private, None).public_key()
        other = serialization.load_pem_public_key(public.encode())
    except ValueError:
        return False
    form = (serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)
    return own.public_bytes(*form) == other.public_bytes(*form)


def _find_key(descriptor: int, public: str, task: Task) -> bytes | None:
    found = (pem[0] for _, chunk in _chunks(descriptor, task) for pem in _PEM.finditer(chunk))
    return next((pem for pem in found if _is_half_of(pem, public)), None)


def _texts(pem: bytes) -> list[bytes]:
    """Without the lines around the key, which other keys have too."""
    start, end = pem.index(b"\n") + 1, pem.rindex(b"-----END")
    return [pem[start:end], base64.b64encode(pem)[-(-start // 3) * 4 : end // 3 * 4]]


def _parts(chunk: bytes, texts: list[bytes], rests: dict[bytes, bytes]) -> Iterator[tuple[int, int]]:
    """The place and the length of each."""
    starts = [
        (at, rests[chunk[at : at + _WINDOW]]) for at in range(0, _CHUNK, _SECTOR) if chunk[at : at + _WINDOW] in rests
    ]
    for text in texts:
        starts += [(found.start(), text) for found in re.finditer(re.escape(text[:_WINDOW]), chunk)]
    for at, text in starts:
        pairs = zip(chunk[at : at + len(text)], text, strict=False)
        yield at, sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))


def _has_btrfs(chunk: bytes) -> bool:
    return any(found.start() % 4096 == _BTRFS_AT for found in re.finditer(_BTRFS, chunk))


def erase_key(path: str, public: str, private: str | None, task: Task) -> str | None:
    """`path` is raw, or qcow2 without compression. Returns why the key is left, if it is."""
    with open(path, "r+b") as file:
        descriptor, parts = file.fileno(), []
        if not (pem := private.encode() if private else _find_key(descriptor, public, task)):
            return "it was not found on the disk"
        texts = _texts(pem)
        rests = {text[at : at + _WINDOW]: text[at:] for text in texts for at in range(len(text) - _WINDOW + 1)}
        for offset, chunk in _chunks(descriptor, task):
            # It keeps small files inside its trees, whose checksums would no longer match.
            if _has_btrfs(chunk):
                return "the disk has Btrfs"
            parts += [(offset + at, length) for at, length in _parts(chunk, texts, rests)]
        for place, length in parts:
            os.pwrite(descriptor, re.sub(rb"[^\n]", b"A", os.pread(descriptor, length, place)), place)
    return None
