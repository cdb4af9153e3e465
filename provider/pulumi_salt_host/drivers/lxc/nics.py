"""The NICs in a container's config."""

import ipaddress
import json
import re
import secrets
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from typing import Any, cast

from pulumi_salt_host.core.programs import run
from pulumi_salt_host.drivers.lxc.config import Config, split
from pulumi_salt_host.guests.records import Record
from pulumi_salt_host.plan.nics import static_addresses
from pulumi_salt_host.protocol.errors import HostError
from pulumi_salt_host.protocol.properties import GuestNic

_KEYS = {
    "bridge": "link",
    "mac": "hwaddr",
    "vlan": "veth.vlan.id",
    "ipv4": "ipv4.address",
    "ipv6": "ipv6.address",
    "ipv4Gateway": "ipv4.gateway",
    "ipv6Gateway": "ipv6.gateway",
}


def _numbers(config: Config) -> list[int]:
    return sorted({int(m[1]) for line in config.loaded if (m := re.match(r"lxc\.net\.(\d+)\.", split(line)[0]))})


def _parsed(name: str, text: str) -> object:
    """Raises for what we do not model, such as a MAC that is drawn at each start."""
    if name == "mac" and not re.fullmatch(r"([0-9a-f]{2}:){5}[0-9a-f]{2}", text := text.lower()):
        raise ValueError(text)
    if name.startswith("ipv"):
        return str((ipaddress.ip_address if name.endswith("Gateway") else ipaddress.ip_interface)(text.split()[0]))
    return int(text) if name == "vlan" else text


def _written(config: Config, number: int) -> dict[str, Any]:
    found = {}
    for name, key in _KEYS.items():
        with suppress(ValueError):
            if text := config.get(f"lxc.net.{number}.{key}"):
                found[name] = _parsed(name, text)
    if config.get(f"lxc.net.{number}.type") != "veth":
        found.pop("bridge", None)
    return found


def _key(written: dict[str, Any], number: int) -> str:
    return str(written.get("mac", number))


def nics_of(config: Config, record: Record) -> dict[int, GuestNic]:
    """By their numbers in the config."""
    written = {number: _written(config, number) for number in _numbers(config)}
    return {
        number: cast(GuestNic, {**record["nics"].get(_key(nic, number), {}), **nic})
        for number, nic in written.items()
        if nic.keys() & {"bridge", "mac"} and config.get(f"lxc.net.{number}.type") not in ("empty", "none")
    }


def static_by_name(config: Config, record: Record) -> dict[str, GuestNic]:
    """Those with a static address, by their names in the container."""
    found = nics_of(config, record)
    return {config.get(f"lxc.net.{n}.name") or f"eth{n}": nic for n, nic in found.items() if static_addresses(nic)}


def spell_broadcasts_out(config: Config) -> None:
    """LXC 5.0 works out a wrong one, on which networkd gives the interface up."""
    for key in (f"lxc.net.{number}.ipv4.address" for number in _numbers(config)):
        with suppress(ValueError):
            (written,) = config.values(key)
            network = ipaddress.IPv4Interface(written).network
            config.set(key, f"{written} {network.broadcast_address if network.num_addresses > 2 else '0.0.0.0'}")


def put(config: Config, record: Record, number: int, nic: GuestNic) -> None:
    before, after = _written(config, number), {name: value for name, value in nic.items() if value not in ("dhcp", 0)}
    if "bridge" in after and "bridge" not in before:
        config.set(f"lxc.net.{number}.type", "veth")
    for name, key in _KEYS.items():
        if before.get(name) != after.get(name):
            config.set(f"lxc.net.{number}.{key}", after.get(name))
    remembered = {name: value for name, value in nic.items() if name == "name" or value == "dhcp"}
    record["nics"][_key(after, number)] = cast(GuestNic, remembered)


def add(config: Config, record: Record, nic: GuestNic) -> None:
    for number in _numbers(config):
        if config.get(f"lxc.net.{number}.type") == "empty":
            _drop(config, number)
    number = next(free for free in count() if free not in _numbers(config))
    put(config, record, number, {"mac": f"00:16:3e:{secrets.token_bytes(3).hex(':')}", **nic})
    config.set(f"lxc.net.{number}.flags", "up")
    config.set(f"lxc.net.{number}.name", f"eth{number}")


def remove(config: Config, record: Record, number: int) -> None:
    record["nics"].pop(_key(_written(config, number), number), None)
    _drop(config, number)
    isolate(config)


def isolate(config: Config) -> None:
    """A container with no network in its config shares the host's."""
    if not _numbers(config):
        config.set("lxc.net.0.type", "empty")


def _drop(config: Config, number: int) -> None:
    config.drop(lambda key, _: key.startswith(f"lxc.net.{number}."))


def _addresses(interface: dict[str, Any]) -> Iterator[str]:
    for entry in interface["addr_info"]:
        if not ipaddress.ip_address(entry["local"]).is_link_local:
            yield entry["local"]


def addresses_by_mac(pid: int, nics: list[GuestNic]) -> dict[str, list[str]]:
    """Those of NICs without a fixed MAC are under the empty one."""
    try:
        interfaces = json.loads(run("nsenter", f"--target={pid}", "--net", "ip", "-json", "address"))
    except HostError:
        # It has just stopped.
        return {}
    macs = {nic.get("mac", "") for nic in nics}
    found: dict[str, list[str]] = {mac: [] for mac in macs}
    for interface in interfaces:
        mac = (
            interface.get("address") if interface.get("address") in macs else "" if "link_index" in interface else None
        )
        if mac in found:
            found[mac] += sorted(_addresses(interface), key=lambda address: (":" in address, address))
    return found
