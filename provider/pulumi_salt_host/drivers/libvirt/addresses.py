"""A running guest's IP addresses, from whoever knows them."""

import ipaddress
from collections.abc import Iterator

import libvirt

from pulumi_salt_host.contract.properties import GuestNic
from pulumi_salt_host.plan.nics import addressing


def _ask(domain: libvirt.virDomain, source: int) -> Iterator[tuple[str, str]]:
    try:
        interfaces = domain.interfaceAddresses(source)
    except libvirt.libvirtError:
        return
    for interface in interfaces.values():
        for entry in interface["addrs"] or []:
            try:
                address = ipaddress.ip_address(entry["addr"])
            except ValueError:
                continue
            if not (address.is_link_local or address.is_loopback or address.is_unspecified):
                yield (interface["hwaddr"] or "").lower(), str(address)


def addresses_by_mac(domain: libvirt.virDomain, nics: list[GuestNic], has_agent: bool) -> dict[str, list[str]]:
    """The guest's own word comes first: a lease outlives the address that it gave."""
    if has_agent:
        pairs = list(_ask(domain, libvirt.VIR_DOMAIN_INTERFACE_ADDRESSES_SRC_AGENT))
    else:
        leasing = {nic["mac"] for nic in nics if "dhcp" in addressing(nic).values()}
        pairs = [p for p in _ask(domain, libvirt.VIR_DOMAIN_INTERFACE_ADDRESSES_SRC_LEASE) if p[0] in leasing]
        if unknown := {nic["mac"] for nic in nics} - {mac for mac, _ in pairs}:
            pairs += [p for p in _ask(domain, libvirt.VIR_DOMAIN_INTERFACE_ADDRESSES_SRC_ARP) if p[0] in unknown]
    return {
        nic["mac"]: sorted({address for mac, address in pairs if mac == nic["mac"]}, key=lambda a: (":" in a, a))
        for nic in nics
    }
