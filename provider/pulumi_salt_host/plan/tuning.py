"""Differences in how disks and NICs are tuned. A key that is not given is not compared.

A change is for one disk or NIC. Its `before` and `after` have the keys that differ, and a NIC's have its `mac`.
A new disk or NIC gets its tuning as it is added.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from pulumi_salt_host.plan.changes import Change, Kind
from pulumi_salt_host.plan.disks import match_disks
from pulumi_salt_host.plan.nics import match_nics, nic_label
from pulumi_salt_host.plan.tuning_keys import KINDS_OF_KEY, LIST_OF, UNTOLD, items_of, key_name, untold
from pulumi_salt_host.protocol.messages import ROOT_DISK

# These can keep a guest from booting, or from reaching its network.
RISKY_KINDS = (Kind.DISK_TUNING, Kind.NIC_TUNING)
TUNING_KINDS = (*RISKY_KINDS, Kind.DISK_THROTTLE, Kind.NIC_THROTTLE)


def topology_vcpus(guest: Mapping[str, Any]) -> int:
    """0 without a topology."""
    return math.prod(guest["cpuTopology"].values()) if guest.get("cpuTopology") else 0


def matches(name: str, live: list[Any], wanted: list[Any]) -> list[Any]:
    """For each wanted item, the live one that it stands for."""
    return live if name == "rootDisk" else (match_disks if name == "disks" else match_nics)(live, wanted)


def _shown(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value or "none")


def item_tuning(name: str, live: Any, wanted: Any, facts: Mapping[str, Any]) -> Iterator[Change]:
    has, kinds = untold(facts) | live, KINDS_OF_KEY[LIST_OF[name]]
    disk = "" if name == "nics" else wanted.get("name", ROOT_DISK)
    label = nic_label(live) if name == "nics" else f'disk "{disk}"' if name == "disks" else name
    identity = {"mac": live.get("mac", "")} if name == "nics" else {}

    def change(kind: Kind, keys: list[str], summary: str) -> Change:
        before, after = (identity | {key: side[key] for key in keys} for side in (has, wanted))
        return Change(kind, name, f"{label} {summary}", before, after, disk)

    given = [key for key in kinds if key in wanted]
    for kind in TUNING_KINDS:
        if keys := [key for key in given if kinds[key] is kind and wanted[key] != has[key]]:
            yield change(kind, keys, ", ".join(f"{key} {_shown(has[key])} → {_shown(wanted[key])}" for key in keys))
    if keys := [k for k in given if wanted[k] == has[k] and key_name(name, live, k) in facts.get("pending", [])]:
        # Like a limit, a saved definition is put back while the guest runs.
        yield change(kinds["bandwidth"], keys, f"would have another {' and '.join(keys)} after the next start")


def tuning_changes(
    live: Mapping[str, Any], wanted: Mapping[str, Any], facts: Mapping[str, Any] | None = None
) -> Iterator[Change]:
    for name in LIST_OF:
        if any(item.keys() & UNTOLD.keys() for item in items_of(wanted, name)):
            items = items_of(wanted, name)
            for before, after in zip(matches(name, items_of(live, name), items), items, strict=True):
                yield from item_tuning(name, before, after, facts or {}) if before is not None else ()


def undone(change: Change) -> Change:
    return replace(change, before=change.after, after=change.before)


def irreversible(change: Change) -> str | None:
    """Why a change of a NIC's model could not be taken back."""
    is_unnamed = change.before.get("model") == "OTHER"
    return (
        "the NIC's model could not be put back if the change fails; remove the NIC, then add it with its mac"
        if is_unnamed
        else None
    )
