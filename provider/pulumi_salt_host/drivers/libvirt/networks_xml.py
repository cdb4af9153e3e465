"""A network's definition as properties, and back. An edit touches only what differs."""

from collections.abc import Collection
from ipaddress import ip_address, ip_interface
from typing import Any
from xml.etree.ElementTree import Element

from pulumi_salt_host.core.bridges import Link
from pulumi_salt_host.drivers.libvirt.markup import attribute, child, drop, element
from pulumi_salt_host.plan.networks import (
    FAMILIES,
    Network,
    dhcp_range_of,
    family_of,
    is_bridged,
    own_gateways,
    serves,
    usual_range,
)
from pulumi_salt_host.protocol.properties import NetworkAddressRange

# The mode "open" routes too, and leaves the firewall to the host's owner. All others join something of the host's.
_MODES = {None: "ISOLATED", "none": "ISOLATED", "nat": "NAT", "route": "ROUTE", "open": "ROUTE"}
_ONLY_WITH_ADDRESSES = ("ip", "dns", "domain", "route")


def subnet_element(root: Element, family: str) -> Element | None:
    """Of several in one family, the one with DHCP, of which libvirt allows one."""
    found = [ip for ip in root.findall("ip") if family_of(ip.get("address", "")) == family]
    return next((ip for ip in found if ip.find("dhcp") is not None), found[0] if found else None)


def gateway_of(ip: Element) -> str:
    address = ip_address(ip.attrib["address"])
    # libvirt falls back on the address's class.
    usual = 64 if address.version == 6 else 8 if address.packed[0] < 128 else 16 if address.packed[0] < 192 else 24
    return str(ip_interface(f"{address}/{ip.get('prefix') or ip.get('netmask') or usual}"))


def dhcp_range(root: Element, family: str) -> NetworkAddressRange | None:
    ip = subnet_element(root, family)
    found = None if ip is None else ip.find("dhcp/range")
    if found is None:
        return None
    return {"start": str(ip_address(found.attrib["start"])), "end": str(ip_address(found.attrib["end"]))}


def link_of(root: Element) -> Link:
    """The bridge is empty for a network that hands out the host's own NICs."""
    tags = root.findall("vlan/tag")
    vlan = int(tags[0].attrib["id"]) if len(tags) == 1 else 0
    return Link(attribute(root, "bridge", "name") or "", attribute(root, "virtualport", "type") == "openvswitch", vlan)


def _forwarders(root: Element) -> list[Element]:
    """Those for one domain are somebody else's."""
    return [forwarder for forwarder in root.findall("dns/forwarder") if "domain" not in forwarder.attrib]


def _address_range(root: Element, found: Network, given: Network) -> NetworkAddressRange | None:
    """The usual one is told only where it was given, so that it can follow its subnet."""
    ranges = {family: told for family in FAMILIES if (told := dhcp_range(root, family))}
    if "addressRange" in given:
        family = family_of(given["addressRange"]["start"])
        return ranges.get(family, given["addressRange"]) if family in found else None
    return next((told for family, told in ranges.items() if not given or told != usual_range(found[family])), None)


def read(root: Element, given: Network, usual_bridge: str) -> dict[str, Any]:
    """`given` is what was last written, if anything was. It stands in for what a definition has no place for."""
    forward, link = root.find("forward"), link_of(root)
    found: dict[str, Any] = {
        "name": root.findtext("name"),
        "mode": _MODES.get(None if forward is None else forward.get("mode", "nat"), "BRIDGE"),
        "bridge": link.bridge if link.bridge not in ("", usual_bridge) else None,
        "vlan": link.vlan or (0 if "vlan" in given else None),
        "mtu": int(attribute(root, "mtu", "size") or 0) or None,
    }
    found |= {family: gateway_of(ip) for family in FAMILIES if (ip := subnet_element(root, family)) is not None}
    if own_gateways(found):
        found["dhcp"] = any(dhcp_range(root, family) for family in FAMILIES)
        # A wide IPv6 subnet has no DHCP either way.
        if not any(dhcp_range_of({**found, "dhcp": True}, family) for family in FAMILIES):
            found["dhcp"] = given.get("dhcp", True)
        found["dns"] = attribute(root, "dns", "enable") != "no"
        forwarders = [str(ip_address(forwarder.attrib["addr"])) for forwarder in _forwarders(root)]
        forwarders = forwarders if found["dns"] else given.get("dnsServers", [])
        found["dnsServers"] = forwarders or ([] if "dnsServers" in given else None)
        found["dnsDomain"] = attribute(root, "domain", "name")
        found["addressRange"] = _address_range(root, found, given)
    else:
        told = ("dnsServers", "dnsDomain", *((*FAMILIES, "addressRange") if is_bridged(found) else ()))
        found |= {name: given.get(name) for name in told}
        found |= {name: False for name in ("dhcp", "dns") if given.get(name) is False}
    return {name: value for name, value in found.items() if value is not None}


def _set_mode(root: Element, wanted: Network) -> None:
    drop(root, "forward")
    if wanted["mode"] != "ISOLATED":
        root.append(element("forward", mode=wanted["mode"].lower()))
    bridge = child(root, "bridge")
    if is_bridged(wanted):
        drop(root, "mac")
        bridge.attrib.clear()
    elif "stp" not in bridge.attrib:
        # A guest can use its port at once.
        bridge.attrib |= {"stp": "off", "delay": "0"}


def _set_link(root: Element, link: Link) -> None:
    before = link_of(root)
    if link.bridge:
        child(root, "bridge").set("name", link.bridge)
    if link.is_open_vswitch != before.is_open_vswitch:
        drop(root, "virtualport")
        root.extend([element("virtualport", type="openvswitch")] if link.is_open_vswitch else [])
    if link.vlan != before.vlan:
        drop(root, "vlan")
        root.extend([element("vlan", element("tag", id=link.vlan))] if link.vlan else [])


def _set_subnet(root: Element, family: str, gateway: str | None) -> None:
    ip = subnet_element(root, family)
    if gateway:
        if ip is None:
            root.append(ip := element("ip", family=family))
        interface = ip_interface(gateway)
        ip.attrib.pop("netmask", None)
        ip.attrib |= {"address": str(interface.ip), "prefix": str(interface.network.prefixlen)}
    elif ip is not None:
        root.remove(ip)


def _set_range(ip: Element, wanted: NetworkAddressRange | None) -> None:
    dhcp = child(ip, "dhcp")
    if wanted:
        child(dhcp, "range").attrib |= {"start": wanted["start"], "end": wanted["end"]}
    else:
        drop(dhcp, "range")


def _set_dns(root: Element, live: Network, wanted: Network) -> None:
    if serves(wanted, "dns") != serves(live, "dns"):
        drop(root, "dns")
        root.extend([] if serves(wanted, "dns") else [element("dns", enable="no")])
    if serves(wanted, "dns") and [f.get("addr") for f in _forwarders(root)] != wanted.get("dnsServers", []):
        dns = child(root, "dns")
        dns[:] = [item for item in dns if item not in _forwarders(root)]
        dns.extend([element("forwarder", addr=server) for server in wanted.get("dnsServers", [])])
    if "dnsDomain" not in wanted:
        drop(root, "domain")
    elif root.find("domain") is None:
        # Or a host that sends that domain here would be asked back for a name that no guest has.
        root.append(element("domain", name=wanted["dnsDomain"], localOnly="yes"))
    else:
        child(root, "domain").set("name", wanted["dnsDomain"])


def changed_ranges(live: Network, wanted: Network) -> Collection[str]:
    return [family for family in FAMILIES if dhcp_range_of(live, family) != dhcp_range_of(wanted, family)]


def edit(root: Element, live: Network, wanted: Network, link: Link) -> None:
    """`live` is what `root` has."""
    if live.get("mode") != wanted["mode"]:
        _set_mode(root, wanted)
    _set_link(root, link)
    if live.get("mtu") != wanted.get("mtu"):
        drop(root, "mtu")
        root.extend([element("mtu", size=wanted["mtu"])] if "mtu" in wanted else [])
    if not own_gateways(wanted):
        drop(root, *(_ONLY_WITH_ADDRESSES if own_gateways(live) else ()))
        return
    if not own_gateways(live):
        live = {}
        root.extend([] if serves(wanted, "dns") else [element("dns", enable="no")])
    for family in (family for family in FAMILIES if live.get(family) != wanted.get(family)):
        _set_subnet(root, family, wanted.get(family))
    for family in changed_ranges(live, wanted):
        if (ip := subnet_element(root, family)) is not None:
            _set_range(ip, dhcp_range_of(wanted, family))
    if wanted["mode"] == "NAT" and "ipv6" in wanted and (live.get("mode") != "NAT" or "ipv6" not in live):
        child(child(root, "forward"), "nat").set("ipv6", "yes")
    _set_dns(root, live, wanted)
