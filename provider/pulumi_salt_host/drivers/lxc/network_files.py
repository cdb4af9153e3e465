"""Tells a container's system its static addresses. Left to ask for DHCP, it would drop those that LXC has set."""

import ipaddress
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from pulumi_salt_host.drivers.lxc import etc
from pulumi_salt_host.plan.nics import addressing, dns_of, is_off_link, static_addresses
from pulumi_salt_host.protocol.properties import GuestDns, GuestNic

# Of several files that match an interface, networkd takes the first by name.
_PREFIX = "00-pulumi-salt-"
_NETWORKD, _NETWORK_MANAGER = "systemd/network", "NetworkManager/system-connections"
_INTERFACES = "network/interfaces"
_WAS = "# pulumi-salt: this was: "


def _for_networkd(name: str, nic: GuestNic, dns: GuestDns) -> Iterator[str]:
    settings = addressing(nic)
    leased = [family for family in ("ipv4", "ipv6") if settings.get(family) == "dhcp"]
    yield from ("[Match]", f"Name={name}", "[Network]", f"DHCP={leased[0] if leased else 'no'}")
    yield from (f"Address={address}" for address in static_addresses(nic))
    yield from ["IPv6AcceptRA=no"] if "ipv6" in nic.get("assigned", {}) else []
    yield from (f"DNS={server}" for server in dns.get("servers", []))
    yield from (f"Domains={domain}" for domain in dns.get("searchDomains", []))
    for family in ("ipv4", "ipv6"):
        if gateway := settings.get(f"{family}Gateway"):
            yield from ("[Route]", f"Gateway={gateway}", f"GatewayOnLink={is_off_link(gateway, settings[family])}")


def _for_network_manager(name: str, nic: GuestNic, dns: GuestDns) -> Iterator[str]:
    settings = addressing(nic)
    yield from ("[connection]", f"id={_PREFIX}{name}", "type=ethernet", f"interface-name={name}")
    yield "autoconnect-priority=999"
    for version in (4, 6):
        address, gateway = settings.get(f"ipv{version}"), settings.get(f"ipv{version}Gateway")
        yield f"[ipv{version}]"
        if address in (None, "dhcp"):
            yield f"method={'auto' if address or version == 6 else 'disabled'}"
        else:
            yield from ("method=manual", f"address1={address}{f',{gateway}' if gateway else ''}")
        if address:
            servers = [server for server in dns.get("servers", []) if ipaddress.ip_address(server).version == version]
            yield from (f"dns={';'.join(servers)}", f"dns-search={';'.join(dns.get('searchDomains', []))}")


def _for_ifupdown(lines: list[str], nics: Mapping[str, GuestNic]) -> Iterator[str]:
    """An interface that is `manual` keeps what LXC gave it. Its former line comes back with DHCP."""
    rest = iter(lines)
    for line in rest:
        if line.startswith(_WAS):
            line = line.removeprefix(_WAS)
            next(rest, None)
        found = re.fullmatch(r"\s*iface\s+(\S+)\s+(inet6?)\s+dhcp\s*", line)
        nic = nics.get(found[1], {}) if found else {}
        if found and nic.get("ipv4" if found[2] == "inet" else "ipv6", "dhcp") != "dhcp":
            yield from (_WAS + line, f"iface {found[1]} {found[2]} manual")
        else:
            yield line


def write(tree: Path, nics: Mapping[str, GuestNic], dns: GuestDns) -> None:
    """`nics` are those with a static address, by their names inside. Only a system that is there gets its files."""
    for folder, suffix, render, mode in (
        (_NETWORKD, ".network", _for_networkd, 0o644),
        (_NETWORK_MANAGER, ".nmconnection", _for_network_manager, 0o600),
    ):
        if (present := etc.names_in(tree, folder)) is None:
            continue
        files = {f"{_PREFIX}{name}{suffix}": list(render(name, nic, dns_of([nic], dns))) for name, nic in nics.items()}
        for outdated in {name for name in present if name.startswith(_PREFIX)} - files.keys():
            etc.remove(tree, f"{folder}/{outdated}")
        for name, lines in files.items():
            etc.write(tree, f"{folder}/{name}", lines, ("",), mode)
    before = etc.read(tree, _INTERFACES)
    if (after := list(_for_ifupdown(before, nics))) != before:
        etc.write(tree, _INTERFACES, after, ("",), 0o644)
