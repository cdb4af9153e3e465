"""Changes that are lines of a container's config."""

from typing import Any, cast

from pulumi_salt_host.drivers.lxc import building, limits, mounts, nics
from pulumi_salt_host.drivers.lxc.config import Config
from pulumi_salt_host.drivers.lxc.owners import IdMap
from pulumi_salt_host.guests.records import Record
from pulumi_salt_host.plan.changes import Change, Kind
from pulumi_salt_host.protocol.properties import GuestNic, GuestProperties


def new_config(defaults: Config, wanted: GuestProperties, ids: IdMap, record: Record) -> Config:
    """Without its root, and the lines that come with that."""
    config = Config([*building.system_lines(defaults), *([building.USER_NAMESPACE] if ids.ranges else []), *ids.lines])
    config.set("lxc.uts.name", wanted["name"])
    for nic in wanted["nics"]:
        nics.add(config, record, nic)
    nics.isolate(config)
    for name in limits.NAMES:
        if name in wanted:
            limits.configure(config, name, cast(dict[str, Any], wanted)[name])
    mounts.replace(config, wanted.get("mounts", []))
    config.raw = wanted.get("lxcConfig", [])
    return config


def replace_nics(config: Config, record: Record, wanted: list[GuestNic]) -> None:
    """Each keeps the MAC of the one in its place."""
    before = nics.nics_of(config, record)
    macs = [nic.get("mac") for nic in before.values()] + [None] * len(wanted)
    for number in before:
        nics.remove(config, record, number)
    for nic, mac in zip(wanted, macs, strict=False):
        nics.add(config, record, {"mac": mac, **nic} if mac else nic)


def edit(config: Config, record: Record, change: Change) -> None:
    if change.property == "autostart":
        config.set("lxc.start.auto", int(change.after))
    elif change.kind is Kind.MOUNTS:
        mounts.replace(config, change.after)
    elif change.kind is Kind.LXC_CONFIG:
        config.raw = change.after
    elif change.kind is Kind.NIC_ADD:
        nics.add(config, record, change.after)
    # A new NIC got its addresses when it was added, and an earlier step may have done all for another.
    elif number := [n for n, nic in nics.nics_of(config, record).items() if nic == change.before]:
        if change.kind is Kind.NIC_REMOVE:
            nics.remove(config, record, number[0])
        else:
            nics.put(config, record, number[0], change.after)
