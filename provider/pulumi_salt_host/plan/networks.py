"""What follows from a network's properties: its ranges, whether they go together, and what needs a restart."""

from collections.abc import Iterator, Mapping
from ipaddress import IPv4Interface, IPv6Interface, ip_address, ip_interface
from typing import Any

from pulumi_salt_host.plan.declaration import Problem
from pulumi_salt_host.protocol.properties import NetworkAddressRange

Network = Mapping[str, Any]
FAMILIES = ("ipv4", "ipv6")
# libvirt takes no range whose ends differ in more than their last 16 bits.
_BLOCK = 2**16
_LEAST_IPV6_MTU = 1280
_DHCPV6_PREFIX = 64


def family_of(address: str) -> str:
    return "ipv6" if ":" in address else "ipv4"


def gateways(network: Network) -> list[IPv4Interface | IPv6Interface]:
    return [ip_interface(network[family]) for family in FAMILIES if family in network]


def is_bridged(network: Network) -> bool:
    return network.get("mode") == "BRIDGE"


def own_gateways(network: Network) -> list[IPv4Interface | IPv6Interface]:
    """The addresses that its host takes."""
    return [] if is_bridged(network) else gateways(network)


def serves(network: Network, service: str) -> bool:
    """Whether its host answers `dhcp` or `dns`."""
    return bool(own_gateways(network) and network.get(service, True))


def overlap(one: Network, other: Network) -> str | None:
    """The family in which a host could not have both."""
    pairs = ((own, its) for own in own_gateways(one) for its in own_gateways(other) if own.version == its.version)
    return next((f"ipv{own.version}" for own, its in pairs if own.network.overlaps(its.network)), None)


def usual_range(gateway: str) -> NetworkAddressRange:
    """The larger part of the subnet on either side of the gateway."""
    interface = ip_interface(gateway)
    own, subnet = int(interface.ip), interface.network
    block = own - own % _BLOCK
    first = max(int(subnet[0]) + 1, block + 1)
    last = min(int(subnet[-1]), block + _BLOCK - 1) - 1
    start, end = (own + 1, last) if last - own >= own - first else (first, own - 1)
    return {"start": str(type(interface.ip)(start)), "end": str(type(interface.ip)(end))}


def range_of(network: Network, family: str) -> NetworkAddressRange | None:
    given: NetworkAddressRange | None = network.get("addressRange")
    if family not in network:
        return None
    if given and family_of(given["start"]) == family:
        return given
    # Others have addresses on a bridge too. Only an IPv6 subnet has room for all.
    return None if is_bridged(network) and family == "ipv4" else usual_range(network[family])


def dhcp_range_of(network: Network, family: str) -> NetworkAddressRange | None:
    is_too_wide = family == "ipv6" and family in network and _prefix(network[family]) < _DHCPV6_PREFIX
    return range_of(network, family) if serves(network, "dhcp") and not is_too_wide else None


def _prefix(gateway: str) -> int:
    return ip_interface(gateway).network.prefixlen


def _range_problem(network: Network) -> str | None:
    start, end = (ip_address(network["addressRange"][name]) for name in ("start", "end"))
    if start.version != end.version:
        return "give start and end of one family"
    if (family := f"ipv{start.version}") not in network:
        return f"the network has no {family} subnet for this range; set {family}, or remove addressRange"
    gateway = ip_interface(network[family])
    if start not in gateway.network or end not in gateway.network:
        return f"it is outside the subnet of {family}; give one within that"
    if int(start) > int(end):
        return "its start is after its end; swap them"
    if start == gateway.network[0] or (start.version == 4 and end == gateway.network[-1]):
        return "no guest can have the first or last address of a subnet; leave those out"
    if start == end == gateway.ip:
        return "it has only the gateway's address; give another"
    if serves(network, "dhcp") and int(start) // _BLOCK != int(end) // _BLOCK:
        return "for DHCP, start and end may differ only in their last 16 bits; give a smaller range"
    return None


def problems(network: Network) -> Iterator[Problem]:
    mode = network.get("mode", "NAT")
    if is_bridged(network):
        if "bridge" not in network:
            yield "bridge", "the mode BRIDGE needs one; give a bridge that the host has"
        for name in (name for name in ("dhcp", "dns") if network.get(name)):
            yield name, "the host has no address on a network of the mode BRIDGE, so it cannot answer; remove it"
        if "mtu" in network:
            yield "mtu", "for the mode BRIDGE the bridge's own MTU applies; set it on the host's bridge, and remove mtu"
    else:
        if network.get("vlan"):
            yield "vlan", "only an Open vSwitch bridge can tag; set mode to BRIDGE, or remove it"
        if not gateways(network) and mode != "ISOLATED":
            yield "ipv4", f'the mode {mode} needs a subnet; give its gateway, such as "192.0.2.1/24", or ipv6'
        elif not gateways(network):
            for name in (name for name in ("dhcp", "dns") if network.get(name)):
                yield name, "it needs a subnet; give ipv4 or ipv6, or remove it"
    if "addressRange" in network and (problem := _range_problem(network)):
        yield "addressRange", problem
    if "ipv6" in network and network.get("mtu", _LEAST_IPV6_MTU) < _LEAST_IPV6_MTU:
        yield "mtu", f"IPv6 needs at least {_LEAST_IPV6_MTU}; raise it"


def applicable(network: Network) -> dict[str, Any]:
    """Without what is left over from another mode."""
    idle = {name for name in ("dhcp", "dns") if network.get(name) and not own_gateways(network)}
    idle |= {"mtu"} if is_bridged(network) else {"vlan"} if network.get("vlan") else set()
    return {name: value for name, value in network.items() if name not in idle}


def _set_at_start(network: Network) -> tuple[object, ...]:
    link = network.get("mode"), network.get("bridge"), network.get("vlan", 0), network.get("mtu")
    if not own_gateways(network):
        return link
    forwarders = network.get("dnsServers", []) if serves(network, "dns") else None
    return *link, own_gateways(network), forwarders, network.get("dnsDomain")


def moved_gateways(live: Network, wanted: Network) -> list[str]:
    """The families in which it changes or goes."""
    return [family for family in FAMILIES if family in live and live[family] != wanted.get(family)]


def needs_restart(live: Network, wanted: Network) -> bool:
    return _set_at_start(live) != _set_at_start(wanted)


def cuts_off(live: Network, wanted: Network) -> bool:
    """Without DHCP, guests lose their addresses when their leases end."""
    return needs_restart(live, wanted) or serves(live, "dhcp") > serves(wanted, "dhcp")
