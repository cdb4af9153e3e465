"""A running guest's IP addresses, from whoever knows them."""

import ipaddress
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from pulumi_salt_host.drivers.libvirt.bindings import libvirt
from pulumi_salt_host.drivers.libvirt.deadlines import Unanswered
from pulumi_salt_host.drivers.libvirt.domain import Domain
from pulumi_salt_host.plan.nics import addressing, static_addresses
from pulumi_salt_host.protocol.properties import GuestNic

_AGENT = libvirt.VIR_DOMAIN_INTERFACE_ADDRESSES_SRC_AGENT
_LEASE = libvirt.VIR_DOMAIN_INTERFACE_ADDRESSES_SRC_LEASE
_ARP = libvirt.VIR_DOMAIN_INTERFACE_ADDRESSES_SRC_ARP


def _pairs(interfaces: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Each address with its MAC."""
    for interface in interfaces.values():
        for entry in interface["addrs"] or []:
            try:
                address = ipaddress.ip_address(entry["addr"])
            except ValueError:
                continue
            if not (address.is_link_local or address.is_loopback or address.is_unspecified):
                yield (interface["hwaddr"] or "").lower(), str(address)


def _by_mac(pairs: list[tuple[str, str]], nics: list[GuestNic]) -> dict[str, list[str]]:
    return {
        nic["mac"]: sorted({address for mac, address in pairs if mac == nic["mac"]}, key=lambda a: (":" in a, a))
        for nic in nics
    }


def told_by_agent(domain: Domain, nics: list[GuestNic]) -> dict[str, list[str]] | None:
    """By MAC. None if it does not tell."""
    try:
        told = domain.ask("agent", lambda handle: handle.interfaceAddresses(_AGENT))
    except (libvirt.libvirtError, Unanswered):
        return None
    return _by_mac(list(_pairs(told)), nics)


def known_to_host(domain: Domain, nics: list[GuestNic]) -> dict[str, list[str]]:
    """By MAC: the static addresses that the guest was given, and its leases, or else what the ARP table has."""

    def ask(source: int, macs: set[str]) -> list[tuple[str, str]]:
        with suppress(libvirt.libvirtError):
            return [pair for pair in _pairs(domain.handle.interfaceAddresses(source)) if pair[0] in macs]
        return []

    leasing = {nic["mac"] for nic in nics if "dhcp" in addressing(nic).values()}
    pairs = ask(_LEASE, leasing) if leasing else []
    if unknown := leasing - {mac for mac, _ in pairs}:
        pairs += ask(_ARP, unknown)
    pairs += [(nic["mac"], str(address.ip)) for nic in nics for address in static_addresses(nic)]
    return _by_mac(pairs, nics)


def leases(domain: Domain) -> dict[str, int]:
    """When each ends, by its MAC and address."""
    found = {}
    for nic in domain.live().nics:
        # It may be on a bridge, or on a network that is not active.
        with suppress(KeyError, libvirt.libvirtError):
            for lease in domain.handle.connect().networkLookupByName(nic["network"]).DHCPLeases(nic["mac"]):
                found[f"{nic['mac']} {lease['ipaddr']}"] = lease["expirytime"]
    return found
