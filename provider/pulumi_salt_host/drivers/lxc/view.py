"""Reads a container back. Create, read and update all end here."""

from typing import Any, cast

from pulumi_salt_host.drivers.lxc import limits, mounts, nics, owners
from pulumi_salt_host.drivers.lxc.container import Container
from pulumi_salt_host.drivers.lxc.root import Root
from pulumi_salt_host.guests.records import Record, Volume
from pulumi_salt_host.protocol.messages import Facts, GuestView
from pulumi_salt_host.protocol.properties import GuestProperties


def swapped_in(record: Record, root: Root | None) -> Volume | None:
    """The new root of a rebuild, if the container has it already."""
    inode = root.inode if root and root.payload.exists() else None
    return next((volume for volume in record["volumes"] if inode and volume.get("inode") == inode), None)


def read_guest(container: Container, record: Record) -> GuestView:
    (power_state, pid), config = container.status(), container.config()
    root, found = Root.of(config), list(nics.nics_of(config, record).values())
    sizes, inexact = limits.read(container, config, pid is not None, record["properties"].get("cpuShares"))
    addresses = nics.addresses_by_mac(pid, found) if pid else {}
    rebuilt = swapped_in(record, root)
    properties: dict[str, Any] = {
        **(rebuilt["origin"] if rebuilt else record["origin"]).get("declared", {}),
        "metadata": {},
        **{name: value for name, value in record["properties"].items() if name != "cpuShares"},
        **sizes,
        "name": container.name,
        "driver": record["driver"],
        "powerState": power_state,
        "autostart": config.get("lxc.start.auto") == "1",
        "unprivileged": config.get(owners.KEY) is not None,
        "mounts": mounts.mounts_of(config),
        "lxcConfig": config.raw,
        "nics": found,
        "macAddresses": [nic["mac"] for nic in found if "mac" in nic],
        "ipAddresses": [
            address for mac in dict.fromkeys(nic.get("mac", "") for nic in found) for address in addresses.get(mac, [])
        ],
    }
    size = root and root.size()
    properties |= ({"backingStore": root.store} if root else {}) | ({"rootDiskSize": size} if size else {})
    facts: Facts = {
        "pending": inexact,
        "addresses": addresses,
        "sizeless": not size,
        "unlimited": limits.unlimited(config),
    }
    if "owedPower" in record:
        facts["owedPower"] = record["owedPower"]
    return {"id": record["id"], "properties": cast(GuestProperties, properties), "facts": facts}
