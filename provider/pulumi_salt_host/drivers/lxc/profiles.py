"""Salt's `lxc.container_profile` and `lxc.network_profile`, as properties."""

from collections.abc import Mapping
from typing import Any, cast, get_args

from pulumi_salt_host.core.context import MinionContext
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import SOURCES
from pulumi_salt_host.protocol.properties import BackingStore, GuestNic, GuestProperties
from pulumi_salt_host.protocol.words import cpu_list, nearest

_STORES = {"overlayfs": "OVERLAY"} | {store.lower(): store for store in get_args(BackingStore)}


def _mib(size: object) -> int:
    """As LXC reads a size: MiB, unless it has a letter."""
    text = str(size).lower().removesuffix("b")
    factor = {"m": 1, "g": 1024, "t": 1024**2}.get(text[-1])
    return int(text[:-1]) * factor if factor else int(text)


_CONTAINER_KEYS: dict[str, tuple[str, Any]] = {
    "template": ("template", str),
    "options": ("templateOptions", lambda options: {str(key): str(value) for key, value in options.items()}),
    "image": ("image", str),
    "clone_from": ("cloneFrom", str),
    "backing": ("backingStore", lambda store: _STORES[store.lower()]),
    "snapshot": ("backingStore", lambda is_snapshot: "OVERLAY" if is_snapshot else None),
    "size": ("rootDiskSize", _mib),
    "memory": ("memory", _mib),
    "cpuset": ("cpuset", lambda cpus: cpu_list(str(cpus))),
    "cpushare": ("cpuShares", int),
    "autostart": ("autostart", bool),
    "network_profile": ("networkProfile", str),
}
_NIC_KEYS = {"link": "bridge", "hwaddr": "mac", "mac": "mac", "ipv4": "ipv4", "ipv6": "ipv6", "gateway": "ipv4Gateway"}


def _find(context: MinionContext, name: str, kind: str, wanted: str) -> Mapping[str, Any]:
    known = context.option(f"lxc.{kind}") or {}
    if not isinstance(known.get(wanted), Mapping):
        raise HostError(Code.INVALID, f'{name}: the host has no lxc.{kind} "{wanted}". {nearest(wanted, known)}')
    return cast(Mapping[str, Any], known[wanted])


def _unsupported(name: str, key: str, value: object) -> HostError:
    return HostError(Code.INVALID, f"{name}: its `{key}: {value}` is not supported; use a profile without it")


def network_profile(context: MinionContext, name: str) -> list[GuestNic]:
    nics = []
    for _, given in sorted(_find(context, "networkProfile", "network_profile", name).items()):
        for key, value in given.items():
            if (key not in _NIC_KEYS and (key, value) not in (("type", "veth"), ("flags", "up"))) or "\n" in str(value):
                raise _unsupported("networkProfile", key, value)
        nic = {_NIC_KEYS[key]: str(value) for key, value in given.items() if key in _NIC_KEYS}
        nics.append(cast(GuestNic, {key: value if key == "bridge" else value.lower() for key, value in nic.items()}))
    return nics


def container_profile(context: MinionContext, wanted: GuestProperties) -> GuestProperties:
    """What the program leaves to its profile."""
    found: dict[str, Any] = {}
    for key, value in (
        _find(context, "profile", "container_profile", wanted["profile"]).items() if "profile" in wanted else ()
    ):
        try:
            name, convert = _CONTAINER_KEYS[key]
            found |= {} if convert(value) is None else {name: convert(value)}
        except (LookupError, ValueError, TypeError, AttributeError):
            raise _unsupported("profile", key, value) from None
    if any(name in wanted and cast(Any, wanted)[name] != found.get(name) for name in SOURCES):
        found = {name: value for name, value in found.items() if name not in (*SOURCES, "templateOptions")}
    return cast(GuestProperties, {name: value for name, value in found.items() if name not in wanted})
