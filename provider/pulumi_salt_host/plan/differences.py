"""What differs between a guest and what is wanted. A property that is not given is not compared."""

from collections.abc import Iterator, Mapping
from typing import Any, cast

from pulumi_salt_host.contract.messages import EPHEMERAL_DISK, ROOT_DISK, GuestView, Intent
from pulumi_salt_host.contract.properties import GuestProperties, PowerState
from pulumi_salt_host.contract.words import format_size
from pulumi_salt_host.plan.changes import Change, Kind
from pulumi_salt_host.plan.disks import disk_changes, resize
from pulumi_salt_host.plan.nics import nic_changes

Properties = Mapping[str, Any]

_SCALARS = {
    "name": Kind.RENAME,
    "host": Kind.HOST,
    "storagePool": Kind.STORAGE_POOL,
    "firmware": Kind.FIRMWARE,
    "cpuModel": Kind.CPU_MODEL,
    "maxVcpus": Kind.HEADROOM,
    "maxMemory": Kind.HEADROOM,
    "autostart": Kind.AUTOSTART,
}
_SIZES = {"vcpus": (Kind.VCPUS_GROW, Kind.VCPUS_SHRINK), "memory": (Kind.MEMORY_GROW, Kind.MEMORY_SHRINK)}


def _shown(name: str, value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int) and name in ("memory", "maxMemory"):
        return format_size(value)
    return "none" if value is None else str(value)


def _change(kind: Kind, name: str, before: object, after: object) -> Change:
    return Change(kind, name, f"{name} {_shown(name, before)} → {_shown(name, after)}", before, after)


def _scalars(live: Properties, wanted: Properties, filled: list[str]) -> Iterator[Change]:
    for name, kind in _SCALARS.items():
        if name in wanted and name not in filled and wanted[name] != live.get(name):
            yield _change(kind, name, live.get(name), wanted[name])
    for name, (grow, shrink) in _SIZES.items():
        if name in wanted and wanted[name] != live[name]:
            yield _change(grow if wanted[name] > live[name] else shrink, name, live[name], wanted[name])


def _image(live: Properties, wanted: Properties, unrecorded: list[str]) -> Iterator[Change]:
    differing = [n for n in ("image", "imageChecksum") if n in wanted and wanted[n] != live.get(n)]
    has_checksums = "imageChecksum" in wanted and "imageChecksum" in live
    if not differing or (has_checksums and "imageChecksum" not in differing):
        return
    is_another = has_checksums or ("image" in differing and ("image" in live or "image" not in unrecorded))
    name = differing[0]
    yield _change(Kind.IMAGE if is_another else Kind.RECORD, name, live.get(name), wanted[name])


def _recorded(live: Properties, wanted: Properties, unrecorded: list[str]) -> Iterator[Change]:
    yield from _image(live, wanted, unrecorded)
    if "userData" in wanted and wanted["userData"] != live.get("userData", ""):
        is_first = "userData" in unrecorded and "userData" not in live
        yield Change(Kind.RECORD if is_first else Kind.USER_DATA, "userData", "userData changes")
    if "sshKeys" in wanted and set(wanted["sshKeys"]) != set(live.get("sshKeys", [])):
        yield Change(Kind.SSH_KEYS, "sshKeys", "sshKeys change", after=wanted["sshKeys"])
    dns = live.get("dns", {})
    if any(values != dns.get(key, []) for key, values in wanted.get("dns", {}).items()):
        yield Change(Kind.DNS, "dns", "dns changes", after={**dns, **wanted["dns"]})
    if "metadata" in wanted and wanted["metadata"] != live.get("metadata", {}):
        yield Change(Kind.METADATA, "metadata", "metadata changes", after=wanted["metadata"])
    before, after = live.get("restoreSnapshot"), wanted.get("restoreSnapshot")
    if before != after:
        # Its removal is recorded, so that setting it again reverts again.
        yield _change(Kind.RESTORE if after else Kind.RECORD, "restoreSnapshot", before, after)


def target_power(view: GuestView, wanted: GuestProperties) -> PowerState:
    return wanted.get("powerState") or view["facts"].get("owedPower") or view["properties"]["powerState"]


def _power(before: PowerState, after: PowerState) -> Iterator[Change]:
    if before != after:
        pauses = before == "RUNNING" and after == "PAUSED"
        kind = Kind.STOP if after == "STOPPED" else Kind.PAUSE if pauses else Kind.START
        yield _change(kind, "powerState", before, after)


def assumed_properties(view: GuestView, intent: Intent) -> GuestProperties:
    """The guest's properties, where the state's word stands for those that the host has not recorded."""
    unrecorded = intent.get("unrecorded", [])
    known = {name: value for name, value in view["properties"].items() if name not in unrecorded}
    return cast(GuestProperties, {**known, **intent.get("assumed", {})})


def differences(view: GuestView, intent: Intent) -> Iterator[Change]:
    live, wanted, filled = assumed_properties(view, intent), intent["wanted"], intent.get("filled", [])
    yield from _scalars(live, wanted, filled)
    yield from _recorded(live, wanted, intent.get("unrecorded", []))
    yield from _power(live["powerState"], target_power(view, wanted))
    for name, disk in (("rootDiskSize", ROOT_DISK), ("ephemeralDiskSize", EPHEMERAL_DISK)):
        before, after = cast(Properties, live).get(name), cast(Properties, wanted).get(name)
        yield from resize(name, disk, before, after, minimum=name in filled)
    if "nics" in wanted:
        yield from nic_changes(live.get("nics", []), wanted["nics"])
    if "disks" in wanted:
        disposable = set(intent.get("disposable", [])) & set(view["facts"].get("ownDisks", []))
        yield from disk_changes(live.get("disks", []), wanted["disks"], disposable)
    for name in view["facts"].get("pending", []):
        if name in wanted:
            yield Change(Kind.PENDING, name, f"{name} would differ after the next start")
