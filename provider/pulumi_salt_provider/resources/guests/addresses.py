"""The addresses that a program declares. They are known in a preview, and while the guest is off."""

import ipaddress
from collections.abc import Iterator, Mapping
from typing import Any

from pulumi_salt_host.plan.nics import addressing, is_off_link, static_addresses
from pulumi_salt_host.plan.unknowns import UNKNOWN, has_unknown
from pulumi_salt_host.protocol.properties import GuestNic, GuestProperties


def _declared(nic: Mapping[str, object]) -> list[str]:
    return [str(address.ip) for address in static_addresses(nic)]


def of_nic(nic: GuestNic, found: list[str]) -> list[str]:
    """IPv4 first, and in each family the declared one first."""
    return sorted(dict.fromkeys([*_declared(nic), *found]), key=lambda address: ":" in address)


def foreseen(nics: list[Any], before: Mapping[str, Any] | None) -> list[Any]:
    """`ipAddresses` after a write. They are unknown from the first that is still to come. `before` are outputs."""
    addresses: list[Any] = []
    for nic in nics:
        settings = {} if has_unknown(nic) else addressing(nic)
        if not settings or {"dhcp", "auto"} & {*settings.values()}:
            return [*addresses, *(_declared({"ipv4": settings["ipv4"]}) if "ipv4" in settings else []), UNKNOWN]
        addresses += _declared(nic)
    is_unchanged = before and list(map(addressing, before["nics"])) == list(map(addressing, nics))
    # With any that the guest has added, which only a refresh changes.
    return before["ipAddresses"] if before and is_unchanged and {*addresses} <= {*before["ipAddresses"]} else addresses


def with_declared(live: GuestProperties, before: Mapping[str, Any] | None) -> GuestProperties:
    """An update ends with the addresses that its preview gave to the resources that depend on them."""
    promised: list[Any] = foreseen(live["nics"], before) if before and live["nics"] else [UNKNOWN]
    return live if UNKNOWN in promised else {**live, "ipAddresses": promised}


def _with_gateways(
    nic: GuestNic,
) -> Iterator[tuple[str, ipaddress.IPv4Interface | ipaddress.IPv6Interface, str | None]]:
    for address in static_addresses(nic):
        yield (name := f"ipv{address.version}Gateway"), address, addressing(nic).get(name)


def problems(nic: GuestNic) -> Iterator[str]:
    if "assigned" in nic:
        yield "assigned is only an output; remove it, or give that address as ipv4 or ipv6"
    for name, address, gateway in _with_gateways(nic):
        subnet = address.network
        if address.version == 4 and subnet.num_addresses > 2 and address.ip in (subnet[0], subnet[-1]):
            yield f"{address.ip} is the first or last address of its subnet, which no guest can have; give another"
        if gateway == str(address.ip):
            yield f"{name} is the guest's own address; give the router's"


def doubts(nic: GuestNic) -> Iterator[str]:
    """Some data centres do put the router outside the subnet, and the guest gets a route for that."""
    for name, address, gateway in _with_gateways(nic):
        if gateway and address.network.num_addresses > 1 and is_off_link(gateway, str(address)):
            yield (
                f"{name} {gateway} is outside the subnet of {address}; correct it, unless the gateway is on the same "
                "link as the NIC"
            )
