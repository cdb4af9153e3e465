"""What libvirt can change in a network's DHCP and DNS while it runs."""

from typing import Any
from xml.etree.ElementTree import Element

from pulumi_salt_host.drivers.libvirt.bindings import libvirt
from pulumi_salt_host.drivers.libvirt.markup import element, parse, render
from pulumi_salt_host.drivers.libvirt.networks_xml import subnet_element
from pulumi_salt_host.protocol.properties import NetworkAddressRange

_LIVE = libvirt.VIR_NETWORK_UPDATE_AFFECT_LIVE
_ADD, _DELETE = libvirt.VIR_NETWORK_UPDATE_COMMAND_ADD_FIRST, libvirt.VIR_NETWORK_UPDATE_COMMAND_DELETE
_RANGE = libvirt.VIR_NETWORK_SECTION_IP_DHCP_RANGE


def _place(root: Element, ip: Element) -> int:
    return root.findall("ip").index(ip)


def change_range(handle: Any, family: str, wanted: NetworkAddressRange | None) -> None:
    """In the running network. The new one comes first, so that DHCP answers throughout."""
    root = parse(handle.XMLDesc(0))
    if (ip := subnet_element(root, family)) is None:
        return
    ranges = ip.findall("dhcp/range")
    if wanted and not any(found.attrib == wanted for found in ranges):
        new = element("range", *(ranges[0] if ranges else ()), start=wanted["start"], end=wanted["end"])
        handle.update(_ADD, _RANGE, _place(root, ip), render(new), _LIVE)
    for old in (old for old in (ranges[:1] if wanted else ranges) if old.attrib != wanted):
        handle.update(_DELETE, _RANGE, _place(root, ip), render(old), _LIVE)
