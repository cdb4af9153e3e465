"""A UEFI source's variables, which hold the entries that its system boots by.

They travel in the origin of the clone's root disk, so that they take effect together with it, even after a crash.
"""

import base64
import zlib
from contextlib import suppress
from pathlib import Path

from pulumi_salt_host.drivers.libvirt.domain import Domain
from pulumi_salt_host.drivers.libvirt.uefi_variables import STORE_BYTES, Store
from pulumi_salt_host.protocol.properties import GuestProperties

NOT_COPIED = (
    "cloneFrom: the UEFI variables of that guest do not fit the clone's firmware or its secureBoot, "
    "and are not copied. The clone starts only if its disk has a boot loader in EFI/BOOT"
)


def packed(source: Domain, clone: GuestProperties) -> str | None:
    """None unless the clone can have them. They also decide whether Secure Boot is on."""
    with suppress(OSError):
        content = Path(path).read_bytes() if (path := source.nvram()) else b""
        if (store := Store.parse(content[:STORE_BYTES])) and store.has_secure_boot == clone.get("secureBoot", False):
            return base64.b64encode(zlib.compress(content)).decode()
    return None


def unpacked(variables: str) -> bytes:
    return zlib.decompress(base64.b64decode(variables))
