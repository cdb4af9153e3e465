"""A CD image with a few files in its root: ISO 9660 with Joliet names (ECMA-119).

Written here, since a host needs nothing but Salt and its hypervisor's client.
"""

import struct
from collections.abc import Mapping

_SECTOR = 2048
# After the 16 sectors of the system area come two descriptors and their terminator. Then each
# naming has two path tables and its root directory.
_FIRST_TABLE = 19
_FIRST_FILE = 25
_DATE = bytes([100, 1, 1, 0, 0, 0, 0])
_NO_DATE = b"0" * 16 + b"\0"


def _both(code: str, number: int) -> bytes:
    return struct.pack(f"<{code}", number) + struct.pack(f">{code}", number)


def _padded(content: bytes, multiple: int) -> bytes:
    return content + bytes(-len(content) % multiple)


def _entry(name: bytes, sector: int, length: int, is_folder: bool = False) -> bytes:
    flags = bytes([2 if is_folder else 0, 0, 0])
    body = _both("I", sector) + _both("I", length) + _DATE + flags + _both("H", 1) + bytes([len(name)]) + name
    body = _padded(body, 2)
    return bytes([len(body) + 2, 0]) + body


def _descriptor(label: str, sectors: int, table: int, joliet: bool) -> bytes:
    def text(value: str, length: int) -> bytes:
        return value.ljust(length).encode("utf-16-be" if joliet else "ascii")[:length]

    return b"".join(
        [
            bytes([2 if joliet else 1]) + b"CD001\x01\0",
            text("", 32) + text(label, 32) + bytes(8) + _both("I", sectors),
            (b"%/E" if joliet else b"").ljust(32, b"\0"),
            _both("H", 1) * 2 + _both("H", _SECTOR) + _both("I", 10),
            struct.pack("<II", table, 0) + struct.pack(">II", table + 1, 0),
            _entry(b"\0", table + 2, _SECTOR, is_folder=True),
            text("", 128) * 4 + text("", 37) * 3 + _NO_DATE * 4 + b"\x01",
        ]
    )


def make_iso(label: str, files: Mapping[str, bytes], size_multiple: int) -> bytes:
    places, end = {}, _FIRST_FILE
    for name in sorted(files):
        places[name] = end
        end += -(-len(files[name]) // _SECTOR)

    descriptors, trees = [], []
    for joliet, table in ((False, _FIRST_TABLE), (True, _FIRST_TABLE + 3)):
        root = table + 2
        entries = [_entry(name, root, _SECTOR, is_folder=True) for name in (b"\0", b"\x01")]
        for name, sector in places.items():
            stored = name.encode("utf-16-be") if joliet else f"{name.upper()}.;1".encode()
            entries.append(_entry(stored, sector, len(files[name])))
        descriptors.append(_descriptor(label, end, table, joliet))
        trees += [struct.pack(f"{order}BBIHH", 1, 0, root, 1, 0) for order in "<>"] + [b"".join(entries)]

    parts = [bytes(16 * _SECTOR), *descriptors, b"\xffCD001\x01", *trees, *(files[name] for name in places)]
    return _padded(b"".join(_padded(part, _SECTOR) for part in parts), size_multiple)
