"""What libvirt can change in a network's DHCP and DNS while it runs: ranges, reservations and names."""

import socket
import struct
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from ipaddress import ip_address, ip_interface
from typing import Any
from xml.etree.ElementTree import Element

from pulumi_salt_host.drivers.libvirt.bindings import libvirt
from pulumi_salt_host.drivers.libvirt.markup import attribute, element, parse, render
from pulumi_salt_host.drivers.libvirt.networks_xml import changed_ranges, gateway_of, subnet_element
from pulumi_salt_host.guests.networks import Reservation
from pulumi_salt_host.plan.addresses import is_within
from pulumi_salt_host.plan.networks import Network, dhcp_range_of, family_of
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.properties import NetworkAddressRange

_LIVE, _CONFIG = libvirt.VIR_NETWORK_UPDATE_AFFECT_LIVE, libvirt.VIR_NETWORK_UPDATE_AFFECT_CONFIG
_ADD, _DELETE = libvirt.VIR_NETWORK_UPDATE_COMMAND_ADD_FIRST, libvirt.VIR_NETWORK_UPDATE_COMMAND_DELETE
_RANGE, _HOST = libvirt.VIR_NETWORK_SECTION_IP_DHCP_RANGE, libvirt.VIR_NETWORK_SECTION_IP_DHCP_HOST
_NAME = libvirt.VIR_NETWORK_SECTION_DNS_HOST
_DHCP_PORT = 67
_RELEASE_SECONDS = 2
# DHCPv6 knows no MACs. This is how a client's id begins if it is made of nothing else.
_ID_FROM_MAC = "0:3:0:1:"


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


def _mac_of(host: Element) -> str:
    return (host.get("mac") or host.get("id", "").removeprefix(_ID_FROM_MAC)).lower()


def reserved(root: Element) -> dict[str, str]:
    """The MAC for each address."""
    hosts = (host for host in root.findall("ip/dhcp/host") if "ip" in host.attrib)
    return {str(ip_address(host.attrib["ip"])): _mac_of(host) for host in hosts}


def leased(handle: Any) -> dict[str, str]:
    """The MAC for each address."""
    return {lease["ipaddr"]: lease["mac"] or "" for lease in (handle.DHCPLeases() if handle.isActive() else ())}


def losing_leases(handle: Any, live: Network, wanted: Network) -> set[str]:
    """The MACs whose leases a new range would not renew."""
    ranges = {family: dhcp_range_of(wanted, family) for family in changed_ranges(live, wanted)}
    kept = reserved(parse(handle.XMLDesc(0)))
    return {
        mac
        for address, mac in leased(handle).items()
        if (new := ranges.get(family_of(address))) and address not in kept and not is_within(address, new)
    }


def _definitions(handle: Any) -> Iterator[tuple[Element, int]]:
    """The two may differ, so each is read and changed by itself."""
    if handle.isPersistent():
        yield parse(handle.XMLDesc(libvirt.VIR_NETWORK_XML_INACTIVE)), _CONFIG
    if handle.isActive():
        yield parse(handle.XMLDesc(0)), _LIVE


def _with_address(parent: Element, path: str, address: str) -> list[Element]:
    return [host for host in parent.findall(path) if ip_address(host.get("ip", "::")) == ip_address(address)]


def _set_reservation(handle: Any, root: Element, flags: int, address: str, mac: str, is_wanted: bool) -> None:
    if (ip := subnet_element(root, family_of(address))) is None:
        return
    is_wanted = is_wanted and ip.find("dhcp/range") is not None
    holders = [_mac_of(host) for host in _with_address(ip, "dhcp/host", address)]
    if mac in holders and not is_wanted:
        handle.update(_DELETE, _HOST, _place(root, ip), render(element("host", ip=address)), flags)
    elif is_wanted and mac not in holders:
        if holders or mac in map(_mac_of, ip.findall("dhcp/host")):
            raise HostError(
                Code.REFUSED,
                f'nics: the network "{root.findtext("name")}" has another reservation for {address} or {mac}; '
                "remove it with `virsh net-update`",
            )
        client = {"id": _ID_FROM_MAC + mac} if ":" in address else {"mac": mac}
        handle.update(_ADD, _HOST, _place(root, ip), render(element("host", ip=address, **client)), flags)


def _set_name(handle: Any, root: Element, flags: int, address: str, name: str | None) -> None:
    """A guest that sets its address itself takes no lease, so DHCP could not tell DNS its name."""
    name = None if attribute(root, "dns", "enable") == "no" else name
    found = [each.text for host in _with_address(root, "dns/host", address) for each in host.findall("hostname")]
    if found and name not in found:
        handle.update(_DELETE, _NAME, -1, render(element("host", ip=address)), flags)
    if name and name not in found:
        handle.update(_ADD, _NAME, -1, render(element("host", element("hostname", name), ip=address)), flags)


def set_entries(handle: Any, address: str, reservation: Reservation, is_wanted: bool) -> None:
    for root, flags in _definitions(handle):
        ip = subnet_element(root, family_of(address))
        belongs = is_wanted and ip is not None and ip_address(address) in ip_interface(gateway_of(ip)).network
        _set_reservation(handle, root, flags, address, reservation["mac"], belongs)
        _set_name(handle, root, flags, address, reservation["hostname"] if belongs else None)


def lacks_entries(root: Element, ours: Mapping[str, Reservation]) -> bool:
    """Whether `set_entries` would add one. It adds none where another's reservation is in the way."""
    holders, has_dns = reserved(root), attribute(root, "dns", "enable") != "no"
    macs = {(ip, _mac_of(host)) for ip in root.findall("ip") for host in ip.findall("dhcp/host")}
    names = {
        (str(ip_address(host.attrib["ip"])), name.text)
        for host in root.findall("dns/host")
        for name in host.findall("hostname")
    }
    for address, reservation in ours.items():
        ip, mac = subnet_element(root, family_of(address)), reservation["mac"]
        if ip is None or ip_address(address) not in ip_interface(gateway_of(ip)).network:
            continue
        if ip.find("dhcp/range") is not None and holders.get(address) != mac:
            if address not in holders and (ip, mac) not in macs:
                return True
        elif has_dns and reservation["hostname"] and (address, reservation["hostname"]) not in names:
            return True
    return False


def _release_message(address: str, server: str, mac: str, client_id: str | None) -> bytes:
    """A DHCPRELEASE, by RFC 2131."""
    header = struct.pack("!BBB9x4s12x16s192x", 1, 1, 6, ip_address(address).packed, bytes.fromhex(mac.replace(":", "")))
    options = {53: b"\7", 54: ip_address(server).packed, 61: bytes.fromhex((client_id or "").replace(":", ""))}
    body = b"".join(bytes([code, len(value)]) + value for code, value in options.items() if value)
    return (header + bytes([99, 130, 83, 99]) + body + b"\xff").ljust(300, b"\0")


def end_lease(handle: Any, address: str, mac: str) -> None:
    """libvirt has no call for it, and dnsmasq gives the address to no other MAC for as long as the lease lasts."""
    ip = subnet_element(parse(handle.XMLDesc(0)), "ipv4")
    if ip is None or ":" in address or leased(handle).get(address) != mac:
        return
    client_id = next((lease["clientid"] for lease in handle.DHCPLeases(mac) if lease["ipaddr"] == address), None)
    server, end = ip.attrib["address"], time.monotonic() + _RELEASE_SECONDS
    # The lease then ends by itself, and until then nobody gets the address.
    with suppress(OSError), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
        sender.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, handle.bridgeName().encode())
        sender.sendto(_release_message(address, server, mac, client_id), (server, _DHCP_PORT))
        while address in leased(handle) and time.monotonic() < end:
            time.sleep(0.05)
