"""Which address an `auto` NIC gets, and what comes with it."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from ipaddress import ip_address, ip_interface
from itertools import chain
from typing import Any, cast

from pulumi_salt_host.plan.networks import FAMILIES, Network, gateways, moved_gateways, serves
from pulumi_salt_host.plan.nics import addressing, static_addresses
from pulumi_salt_host.protocol.addresses import AddressHolder, AddressRequest, Holding, NetworkOffer
from pulumi_salt_host.protocol.properties import GuestDns, GuestNic
from pulumi_salt_host.protocol.words import quoted


def assigned_addresses(nics: Iterable[Mapping[str, Any]]) -> list[str]:
    assigned = (nic.get("assigned", {}) for nic in nics)
    return [str(ip_interface(each[family]).ip) for each in assigned for family in FAMILIES if family in each]


def open_families(nic: Mapping[str, Any]) -> list[str]:
    """Those in which it is still to get an address."""
    return [family for family in FAMILIES if addressing(nic).get(family) == "auto"]


def is_within(address: str, request: Mapping[str, Any]) -> bool:
    value, start, end = (ip_address(each) for each in (address, request["start"], request["end"]))
    return value.version == start.version and int(start) <= int(value) <= int(end)


def _all_of(request: AddressRequest) -> Iterator[str]:
    start, end = ip_address(request["start"]), ip_address(request["end"])
    return (str(start + offset) for offset in range(int(end) - int(start) + 1))


def own_entries(ledger: Mapping[str, Holding], holder: AddressHolder, forerunners: Collection[str] = ()) -> list[str]:
    """A create has those of its earlier attempts on that host, which takes their guest up. On another it may run on."""

    def is_own(entry: Holding) -> bool:
        if holder["guest"]:
            return entry["guest"] == holder["guest"]
        is_earlier = entry["guest"] in forerunners if entry["guest"] else entry["resource"] == holder["resource"]
        return is_earlier and entry["host"] == holder["host"]

    return [address for address, entry in ledger.items() if is_own(entry)]


def choose(requests: Sequence[AddressRequest], own: Iterable[str], taken: Iterable[str]) -> list[str | None]:
    """What a holder has already comes first, in order, so that asking again gives the same."""
    left, taken, chosen = sorted(own, key=lambda address: int(ip_address(address))), set(taken), []
    for request in requests:
        unused = (address for address in chain(request["preferred"], _all_of(request)) if address not in taken)
        address = next((address for address in chain(left, unused) if is_within(address, request)), None)
        chosen.append(address)
        taken.add(address or "")
        left = [other for other in left if other != address]
    return chosen


def _name_servers(network: Network, families: Collection[str]) -> GuestDns:
    own = [str(ip_interface(network[family]).ip) for family in families if family in network]
    dns: GuestDns = {}
    if servers := own if serves(network, "dns") else network.get("dnsServers"):
        dns["servers"] = servers
    if "dnsDomain" in network:
        dns["searchDomains"] = [network["dnsDomain"]]
    return dns


def with_address(nic: GuestNic, address: str, network: Network, others: Iterable[GuestNic]) -> GuestNic:
    """A guest has one default route in each family, so only one NIC gets a gateway."""
    family = f"ipv{ip_address(address).version}"
    gateway, assigned = ip_interface(network[family]), dict[str, Any](nic.get("assigned", {}))
    assigned[family] = f"{address}/{gateway.network.prefixlen}"
    if network.get("mode") != "ISOLATED" and not any(f"{family}Gateway" in addressing(other) for other in others):
        assigned[f"{family}Gateway"] = str(gateway.ip)
    if dns := _name_servers(network, [family for family in FAMILIES if family in assigned]):
        assigned["dns"] = dns
    return cast(GuestNic, {**nic, "assigned": assigned})


def stranded(nics: Collection[tuple[str, GuestNic]], live: Network, wanted: Network) -> Iterator[tuple[str, str, bool]]:
    """What a change of their network would do for good to these NICs, each of which comes with its guest's name.

    Each finding is a property, a reason, and whether nothing later in the same run can mend it.
    """

    def guests(is_affected: Callable[[GuestNic], object]) -> str:
        return quoted(sorted({name for name, nic in nics if is_affected(nic)}))

    def has_gateway(family: str, is_assigned: bool) -> str:
        subnet = ip_interface(live[family]).network
        return guests(
            lambda nic: (
                (family in nic.get("assigned", {})) == is_assigned
                and any(address.ip in subnet for address in static_addresses(nic))
            )
        )

    cure = "Make another network, and move those guests to it"
    for family in moved_gateways(live, wanted):
        if names := has_gateway(family, is_assigned=True):
            yield family, f"{names} would keep auto addresses with the old gateway. {cure}", True
        if names := has_gateway(family, is_assigned=False):
            yield family, f"{names} keep their static addresses from the old subnet; change those too", False
    if serves(live, "dns") and not serves(wanted, "dns"):
        own = {str(gateway.ip) for gateway in gateways(live)}
        if names := guests(lambda nic: own & {*nic.get("assigned", {}).get("dns", {}).get("servers", [])}):
            yield "dns", f"{names} got the host as their name server, with their auto addresses. {cure}", True


def arrival_problem(nic: GuestNic, offer: NetworkOffer) -> str | None:
    """Why its addresses would not work on the network of another host."""
    network = cast(Network, offer["properties"])
    for address in assigned_addresses([nic]):
        family = f"ipv{ip_address(address).version}"
        if family not in network or ip_address(address) not in ip_interface(network[family]).network:
            return (
                f'its address {address} is outside the network "{nic["network"]}" there; '
                "give the network the same subnet on both hosts"
            )
        if offer["inUse"].get(address, nic.get("mac")) != nic.get("mac"):
            return (
                f'another machine has its address {address} on the network "{nic["network"]}" there; free that address'
            )
    return None
