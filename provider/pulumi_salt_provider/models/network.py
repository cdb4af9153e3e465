import re
from typing import Annotated

from pydantic import AfterValidator, Field

from pulumi_salt_provider.models.base import REBOOT, REPLACE, Choice, Mark, Model, OnChange
from pulumi_salt_provider.models.host_object import TargetedObject, TargetedOutputs
from pulumi_salt_provider.models.scalars import Address, Integer, Ipv4Gateway, Ipv6Gateway, Name, matching

_RESTARTS = OnChange(REBOOT, "the network is restarted")
Bridge = Annotated[str, matching(r"(?a:\w[\w.+-]{0,14})", 'give the name of an interface, such as "br0"')]
Domain = Annotated[
    str,
    Field(max_length=253),
    matching(r"(?a:[\w-]{1,63}(\.[\w-]{1,63})*)", 'give a domain, such as "example.com"', lambda v: v.strip(" .")),
]


def _for_dnsmasq(name: str) -> str:
    """libvirt writes it into dnsmasq's config as it is."""
    if re.search('["#]|  ', name):
        raise ValueError('give a name with no "#", no double quote, and no two spaces in a row')
    return name


NetworkName = Annotated[Name, AfterValidator(_for_dnsmasq)]


class NetworkMode(Choice):
    """How the guests on a network reach other networks. With `NAT` their host translates their addresses, and with
    `ROUTE` it forwards their packets unchanged. With `ISOLATED` they reach only each other and their host. With
    `BRIDGE` they join a bridge that the host already has."""

    NAT = "NAT"
    ROUTE = "ROUTE"
    ISOLATED = "ISOLATED"
    BRIDGE = "BRIDGE"


class NetworkAddressRange(Model):
    """The range from which guests get their IP addresses."""

    start: Address
    """The first address of the range."""

    end: Address
    """The last address of the range."""


class Network(TargetedObject):
    """A libvirt network for VMs and containers, on one host or on many. A change that disconnects running guests has
    the impact `REBOOT`, and other updates are `LIVE`. To import a network, use the id `HOST/NAME`, or `TARGET/NAME` for
    all hosts that match a Salt target."""

    name: Annotated[NetworkName | None, Mark.ALWAYS_OUTPUT, OnChange(REPLACE, "a new network takes its place")] = None
    """The network's name, by which a NIC refers to it in `network`. By default the resource's name and a random
    suffix."""

    mode: Annotated[NetworkMode | None, Mark.ALWAYS_OUTPUT, _RESTARTS] = None
    """How the guests on this network reach other networks. By default `NAT`."""

    bridge: Annotated[Bridge | None, _RESTARTS] = None
    """In the mode `BRIDGE`, the name of a Linux or Open vSwitch bridge that each host already has. The other modes
    create a bridge, and you can choose its name here."""

    vlan: Annotated[Integer | None, Field(ge=0, le=4094), _RESTARTS] = None
    """The VLAN tag for the guests on this network, or 0 for none. It needs an Open vSwitch bridge. A NIC's own `vlan`
    overrides it."""

    ipv4: Annotated[Ipv4Gateway | None, _RESTARTS] = None
    """The IPv4 gateway with the subnet's prefix length, such as `192.0.2.1/24`. The host takes this address, except in
    the mode `BRIDGE`, where it is the address of your router."""

    ipv6: Annotated[Ipv6Gateway | None, _RESTARTS] = None
    """The IPv6 gateway with the subnet's prefix length, such as `2001:db8::1/64`."""

    address_range: Annotated[NetworkAddressRange | None, OnChange(REBOOT, "the leases outside it end")] = None
    """The addresses that are handed out by DHCP and to NICs whose address is `auto`. The range lies in either the
    `ipv4` or the `ipv6` subnet. By default it is the whole subnet without the gateway, except that the mode `BRIDGE`
    has no default for IPv4."""

    dhcp: Annotated[bool | None, OnChange(REBOOT, "DHCP is turned off")] = None
    """Whether each host runs a DHCP server on the network. By default true, except in the mode `BRIDGE`, which cannot
    have one."""

    dns: Annotated[bool | None, _RESTARTS] = None
    """Whether each host runs a DNS server at the gateway's address. By default true, except in the mode `BRIDGE`, which
    cannot have one."""

    dns_servers: Annotated[list[Address] | None, Field(max_length=16), _RESTARTS] = None
    """If `dns` is on, the name servers to which the hosts forward queries, in place of their own name servers. If `dns`
    is off, the name servers that guests with an `auto` address get."""

    dns_domain: Annotated[Domain | None, _RESTARTS] = None
    """The DNS domain of the guests' names. The guests also use it as a search domain."""

    mtu: Annotated[Integer | None, Field(ge=68, le=65535), _RESTARTS] = None
    """The network's MTU. By default 1500. In the mode `BRIDGE`, the MTU of the existing bridge applies."""

    autostart: bool | None = None
    """Whether the network starts when its host boots. By default true."""


class NetworkOutputs(TargetedOutputs):
    active: bool
    """Whether the network runs on each of its hosts, with its VMs connected and their `auto` addresses reserved. If a
    refresh finds this false, the next `pulumi up` repairs the network."""

    pending_changes: list[str]
    """The properties that were changed by hand in the network's saved libvirt definition, as with `virsh net-edit`, and
    that would take effect at its next start."""
