"""Differences between disks. A data disk is matched by its path or its volume if one is given, else by its name."""

from collections.abc import Collection, Iterator

from pulumi_salt_host.plan.changes import Change, Kind
from pulumi_salt_host.protocol.messages import EPHEMERAL_DISK
from pulumi_salt_host.protocol.properties import VirtualMachineDisk
from pulumi_salt_host.protocol.words import format_size


def match_disks(live: list[VirtualMachineDisk], wanted: list[VirtualMachineDisk]) -> list[VirtualMachineDisk | None]:
    """For each wanted disk, the live one that it stands for."""
    by_path = {disk["path"]: disk for disk in live if "path" in disk}
    claimed = {disk["path"] for disk in wanted if "path" in disk}
    by_name = {disk["name"]: disk for disk in live if disk.get("path") not in claimed and "volume" not in disk}
    by_volume = {disk["volume"]: disk for disk in live if "volume" in disk}

    def match(disk: VirtualMachineDisk) -> VirtualMachineDisk | None:
        if "path" in disk:
            return by_path.get(disk["path"])
        return by_volume.get(disk["volume"]) if "volume" in disk else by_name.get(disk["name"])

    return list(map(match, wanted))


def resize(name: str, disk: str, before: int | None, after: int | None, minimum: bool) -> Iterator[Change]:
    if before is None or after is None or before == after or (minimum and after < before):
        return
    label = f'disk "{disk}"' if name == "disks" else name
    summary = f"{label} {format_size(before)} → {format_size(after)}"
    if disk == EPHEMERAL_DISK and before == 0:
        yield Change(Kind.DISK_ADD, name, summary, after={"name": disk, "size": after}, disk=disk)
    elif disk == EPHEMERAL_DISK and after == 0:
        yield Change(Kind.DISK_DELETE, name, summary, disk=disk)
    else:
        yield Change(Kind.DISK_GROW if after > before else Kind.DISK_SHRINK, name, summary, before, after, disk)


def disk_changes(
    live: list[VirtualMachineDisk], wanted: list[VirtualMachineDisk], disposable: Collection[str]
) -> Iterator[Change]:
    matches = match_disks(live, wanted)
    for disk in live:
        name = disk["name"]
        if disk in matches:
            continue
        if name in disposable:
            yield Change(Kind.DISK_DELETE, "disks", f'disk "{name}" is deleted', disk, disk=name)
        else:
            summary = f'disk "{name}" is removed and kept at {disk.get("path", "its source")}'
            summary = f'disk "{name}" is removed, and its volume is kept' if "volume" in disk else summary
            yield Change(Kind.DISK_DETACH, "disks", summary, disk, disk=name)
    for before, after in zip(matches, wanted, strict=True):
        name = after["name"]
        if before is None:
            yield Change(Kind.DISK_ADD, "disks", f'disk "{name}" is added', after=after, disk=name)
            continue
        if before["name"] != name:
            summary = f'disk "{before["name"]}" is named "{name}"'
            yield Change(Kind.DISK_RENAME, "disks", summary, before, after, before["name"])
        if "storagePool" in after and after["storagePool"] != before.get("storagePool"):
            summary = f'disk "{name}" moves to pool "{after["storagePool"]}"'
            yield Change(Kind.DISK_MOVE, "disks", summary, before, after, name)
        yield from resize("disks", name, before.get("size"), after.get("size"), minimum=False)
