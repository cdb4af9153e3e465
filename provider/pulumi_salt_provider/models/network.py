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
        raise ValueError('give one with no "#", no double quote, and no two spaces in a row')
    return name


NetworkName = Annotated[Name, AfterValidator(_for_dnsmasq)]


class NetworkMode(Choice):
    """How a network's guests reach the world. With `NAT` their host translates their addresses, and with `ROUTE` it
    forwards their packets as they are. With `ISOLATED` they reach only each other and their host. With `BRIDGE` they
    join a bridge that the host already has."""

    NAT = "NAT"
    ROUTE = "ROUTE"
    ISOLATED = "ISOLATED"
    BRIDGE = "BRIDGE"


class NetworkAddressRange(Model):
    """The addresses that guests get."""

    start: Address
    """The first."""

    end: Address
    """The last."""


class Network(TargetedObject):
    """A network for virtual machines and containers, on one libvirt host or on many.

    A change that cuts running guests off is a `REBOOT`, and any other is `LIVE`. Import it by `HOST/NAME`, or by
    `TARGET/NAME` from many hosts.
    """

    name: Annotated[NetworkName | None, Mark.ALWAYS_OUTPUT, OnChange(REPLACE, "a new network takes its place")] = None
    """The name that a NIC's `network` gives. By default the resource's name and a random suffix."""

    mode: Annotated[NetworkMode | None, Mark.ALWAYS_OUTPUT, _RESTARTS] = None
    """By default `NAT`."""

    bridge: Annotated[Bridge | None, _RESTARTS] = None
    """For the mode `BRIDGE`, a Linux or Open vSwitch bridge that each host has. The other modes make a bridge, and
    this may give its name."""

    vlan: Annotated[Integer | None, Field(ge=0, le=4094), _RESTARTS] = None
    """The VLAN tag of its guests, on an Open vSwitch bridge; 0 for none. A NIC's own `vlan` overrides it."""

    ipv4: Annotated[Ipv4Gateway | None, _RESTARTS] = None
    """The gateway with its prefix length, such as `192.0.2.1/24`. The host takes that address, but for the mode
    `BRIDGE`, where it is your router's."""

    ipv6: Annotated[Ipv6Gateway | None, _RESTARTS] = None
    """The gateway with its prefix length, such as `2001:db8::1/64`."""

    address_range: Annotated[NetworkAddressRange | None, OnChange(REBOOT, "the leases outside it end")] = None
    """The addresses that DHCP and `auto` give, in one of its two subnets. By default the subnet's, without the
    gateway. The mode `BRIDGE` has no default for IPv4."""

    dhcp: Annotated[bool | None, OnChange(REBOOT, "DHCP is turned off")] = None
    """Whether its hosts answer DHCP. By default true, but for the mode `BRIDGE`, which cannot."""

    dns: Annotated[bool | None, _RESTARTS] = None
    """Whether its hosts answer DNS, at the gateway's address. By default true, but for the mode `BRIDGE`, which
    cannot."""

    dns_servers: Annotated[list[Address] | None, Field(max_length=16), _RESTARTS] = None
    """With `dns`, the name servers that its hosts forward to in place of their own. Without `dns`, those that guests
    with an `auto` address get."""

    dns_domain: Annotated[Domain | None, _RESTARTS] = None
    """The domain of its guests' names, which they search too."""

    mtu: Annotated[Integer | None, Field(ge=68, le=65535), _RESTARTS] = None
    """The size of its largest packet. By default 1500. For the mode `BRIDGE`, the bridge's counts."""

    autostart: bool | None = None
    """Whether it starts with its host. By default true."""


class NetworkOutputs(TargetedOutputs):
    active: bool
    """Whether it runs on each of its hosts, with its machines connected and their `auto` addresses reserved. An update
    sees to all of that."""

    pending_changes: list[str]
    """The properties that were changed by hand in its saved definition, and would differ after its next start."""
