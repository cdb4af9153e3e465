from typing import Annotated

from pydantic import Field

from pulumi_salt_provider.models.base import REBOOT, REPLACE, Choice, Mark, Model, OnChange
from pulumi_salt_provider.models.host_object import TargetedObject
from pulumi_salt_provider.models.scalars import Address, Integer, Line, Name

_RESTARTS = OnChange(REBOOT, "the network is restarted")


class NetworkMode(Choice):
    """How a network reaches the world."""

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
    """A network for guests, on one libvirt host or on many.

    Import it by `HOST/NAME`, or by `TARGET/NAME` from many hosts.
    """

    name: Annotated[Name | None, Mark.ALWAYS_OUTPUT, OnChange(REPLACE, "a new network takes its place")] = None
    """The name that a NIC's `network` gives. By default the resource's name and a random suffix."""

    mode: Annotated[NetworkMode | None, Mark.ALWAYS_OUTPUT, _RESTARTS] = None
    """By default `NAT`."""

    bridge: Annotated[Line | None, _RESTARTS] = None
    """For the mode `BRIDGE`: a Linux or Open vSwitch bridge that each host has."""

    vlan: Annotated[Integer | None, Field(ge=0, le=4094), _RESTARTS] = None
    """The VLAN tag of its guests, on an Open vSwitch bridge."""

    ipv4: Annotated[Line | None, _RESTARTS] = None
    """The gateway with its prefix length, such as `192.0.2.1/24`."""

    ipv6: Annotated[Line | None, _RESTARTS] = None
    """The gateway with its prefix length, such as `2001:db8::1/64`."""

    address_range: NetworkAddressRange | None = None
    """The addresses that DHCP and `auto` give."""

    dhcp: Annotated[bool | None, _RESTARTS] = None
    """Whether its hosts answer DHCP."""

    dns: Annotated[bool | None, _RESTARTS] = None
    """Whether its hosts answer DNS."""

    dns_domain: Annotated[Line | None, _RESTARTS] = None
    """The domain of its guests' names."""

    mtu: Annotated[Integer | None, Field(ge=68, le=65535), _RESTARTS] = None
    """The size of its largest packet."""

    autostart: bool | None = None
    """Whether it starts with its host. By default true."""
