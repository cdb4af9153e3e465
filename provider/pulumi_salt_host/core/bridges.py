"""The host's Linux and Open vSwitch bridges, their ports, and the subnets that it is on."""

import json
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import IPv4Interface, IPv4Network, IPv6Interface, IPv6Network, ip_interface, ip_network
from pathlib import Path
from typing import NamedTuple

from pulumi_salt_host.core.programs import run

DEVICES = Path("/sys/class/net")
_VSCTL = ("ovs-vsctl", "--timeout=5")


class Link(NamedTuple):
    """Where a network's guests are plugged in."""

    bridge: str
    is_open_vswitch: bool
    vlan: int


class Route(NamedTuple):
    subnet: IPv4Network | IPv6Network
    device: str
    is_direct: bool
    """The host has an address in it."""


def linux_bridges() -> list[str]:
    return [path.parent.name for path in DEVICES.glob("*/bridge")]


def open_vswitch_bridges() -> list[str]:
    if not shutil.which(_VSCTL[0]):
        return []
    return subprocess.run([*_VSCTL, "list-br"], capture_output=True, text=True).stdout.split()


def own_addresses() -> Iterator[tuple[IPv4Interface | IPv6Interface, str]]:
    """Each with its device."""
    for device in json.loads(run("ip", "-json", "address")):
        for entry in (entry for entry in device.get("addr_info", []) if "local" in entry):
            yield ip_interface(f"{entry['local']}/{entry['prefixlen']}"), device["ifname"]


def routes() -> Iterator[Route]:
    yield from (Route(address.network, device, True) for address, device in own_addresses())
    for family in ("-4", "-6"):
        for route in json.loads(run("ip", family, "-json", "route") or "[]"):
            # The default route is no subnet, and a black hole has no device.
            with suppress(ValueError, KeyError):
                yield Route(ip_network(route["dst"]), route["dev"], False)


def set_state(port: str, state: str) -> None:
    run("ip", "link", "set", "dev", port, state)


def plug(port: str, link: Link, is_isolated: bool = False) -> None:
    """From wherever it is now. A port that is in its place is not disturbed."""
    master = DEVICES / port / "master"
    if not link.is_open_vswitch and master.resolve().name == link.bridge:
        return
    switch = next((name for name in open_vswitch_bridges() if port in run(*_VSCTL, "list-ports", name).split()), None)
    if switch and switch != link.bridge:
        run(*_VSCTL, "del-port", switch, port)
    if not link.is_open_vswitch:
        mtu = (DEVICES / link.bridge / "mtu").read_text().strip()
        run("ip", "link", "set", "dev", port, "mtu", mtu, "master", link.bridge)
        if is_isolated:
            run("ip", "link", "set", "dev", port, "type", "bridge_slave", "isolated", "on")
        return
    if not switch:
        run("ip", "link", "set", "dev", port, "nomaster")
    tag = f"tag={link.vlan or '[]'}"
    run(*_VSCTL, "--may-exist", "add-port", link.bridge, port, "--", "set", "Port", port, tag)
