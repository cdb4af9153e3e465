"""Which of a domain's disks is which."""

import re
from dataclasses import dataclass

from pulumi_salt_host.contract.messages import EPHEMERAL_DISK, ROOT_DISK
from pulumi_salt_host.drivers.libvirt.definition import Definition, Disk
from pulumi_salt_host.drivers.libvirt.storage import Storage
from pulumi_salt_host.guests.records import Record, Volume
from pulumi_salt_host.guests.volumes import disk_name

_DISK_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.+-]{0,19}")


@dataclass(frozen=True)
class Slot:
    disk: Disk
    path: str
    volume: Volume | None
    """If it is ours."""


def layout(domain: Definition, record: Record, storage: Storage) -> dict[str, Slot]:
    """By name, with `root` and `ephemeral`. A disk that is not ours goes by its serial, else its device."""
    own = {volume["path"]: volume for volume in record["volumes"] if volume["role"] not in ("seed", "export")}
    slots = [Slot(disk, path, own.get(path)) for disk in domain.disks for path in [storage.path_of(disk)]]
    named = {disk_name(slot.volume): slot for slot in slots if slot.volume}
    others = [slot for slot in slots if slot not in named.values()]
    # A disk that the program attached must never pass for the root disk, which a rebuild swaps.
    candidates = [slot for slot in others if slot.path not in record.get("borrowed", [])]
    if ROOT_DISK not in named and candidates:
        root = min(candidates, key=lambda slot: (slot.disk.serial != ROOT_DISK, slot.disk.boot_order))
        if root.disk.serial != EPHEMERAL_DISK:
            named[ROOT_DISK] = root
            others.remove(root)
    for slot in others:
        serial, device = slot.disk.serial, slot.disk.target
        names = (serial, device, *(f"{device}-{number}" for number in range(len(slots))))
        named[next(n for n in names if _DISK_NAME.fullmatch(n) and n not in named and n != ROOT_DISK)] = slot
    return named
