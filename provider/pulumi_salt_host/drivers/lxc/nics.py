"""The NICs in a container's config."""

import ipaddress
import json
import re
import secrets
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import count
from typing import Any, cast

from pulumi_salt_host.core.programs import run
from pulumi_salt_host.drivers.lxc.config import Config, split
from pulumi_salt_host.guests.records import Record
from pulumi_salt_host.plan.networks import FAMILIES
from pulumi_salt_host.plan.nics import addressing, static_addresses, static_without_network, still_assigned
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
NETWORK_VLAN = "networkVlan"
"""In the record of a NIC on a network, beside that network's `bridge`."""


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


def _for_config(nic: Mapping[str, Any]) -> dict[str, Any]:
    whole = {**nic, **addressing(nic), "vlan": nic.get("vlan") or nic.get(NETWORK_VLAN, 0)}
    return {name: value for name, value in whole.items() if name in _KEYS and value not in ("dhcp", "auto", 0)}


def _has(written: Mapping[str, Any], nic: Mapping[str, Any], keys: Iterable[str]) -> bool:
    return all(written.get(key) == _for_config(nic).get(key) for key in keys)


def is_on(config: Config, number: int, nic: GuestNic) -> bool:
    return _has(_written(config, number), nic, ("bridge", "vlan"))


def _as_given(written: dict[str, Any], remembered: Mapping[str, Any]) -> GuestNic:
    """A network and an `auto` address count for as long as the config has what they stand for."""
    nic = {key: value for key, value in remembered.items() if key == "name" or value == "dhcp"} | written
    groups = [("bridge", "vlan")] if "network" in remembered else []
    groups += [(family, f"{family}Gateway") for family in FAMILIES if remembered.get(family) == "auto"]
    for group in (group for group in groups if _has(written, remembered, group)):
        keys = ("network", "vlan") if "bridge" in group else group
        nic = {key: nic[key] for key in nic if key not in group} | {k: remembered[k] for k in keys if k in remembered}
    assigned = still_assigned({**nic, "assigned": remembered.get("assigned", {})})
    return static_without_network(cast(GuestNic, nic | ({"assigned": assigned} if assigned else {})))


def nics_of(config: Config, record: Record) -> dict[int, GuestNic]:
    """By their numbers in the config."""
    written = {number: _written(config, number) for number in _numbers(config)}
    return {
        number: _as_given(nic, record["nics"].get(_key(nic, number), {}))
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
    """One on a network comes with that network's link."""
    before, after = _written(config, number), _for_config(nic)
    if "bridge" in after and "bridge" not in before:
        config.set(f"lxc.net.{number}.type", "veth")
    for name, key in _KEYS.items():
        if before.get(name) != after.get(name):
            config.set(f"lxc.net.{number}.{key}", after.get(name))
    remembered = {name: value for name, value in nic.items() if name == "name" or value == "dhcp"}
    is_derived = "network" in nic or "assigned" in nic
    record["nics"][_key(after, number)] = nic if is_derived else cast(GuestNic, remembered)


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
