"""The volumes among a guest's disks and mounts."""

from collections.abc import Mapping
from typing import Any, cast

from pulumi_salt_host.protocol.properties import GuestProperties

# The lists whose items can name a volume, each with the key that has an item's path.
PATH_KEYS = {"disks": "path", "mounts": "source"}
# They say how a volume may be taken from a guest while its own program is not heard.
SETTINGS_OF_A_HOLDER = ("maxImpact", "hotplug", "shutdownTimeout", "forceStop")


def _items(guest: Mapping[str, Any], name: str) -> list[dict[str, Any]]:
    return [item for item in guest[name] if isinstance(item, dict)] if isinstance(guest.get(name), list) else []


def named_volumes(guest: Mapping[str, Any]) -> list[str]:
    """Those that are known."""
    return [item["volume"] for name in PATH_KEYS for item in _items(guest, name) if isinstance(item.get("volume"), str)]


def volume_paths(guest: Mapping[str, Any]) -> dict[str, str]:
    """By id."""
    items = ((item, key) for name, key in PATH_KEYS.items() for item in _items(guest, name))
    return {item["volume"]: item[key] for item, key in items if "volume" in item and key in item}


def with_volumes(live: GuestProperties, ids: Mapping[str, str]) -> GuestProperties:
    """`ids` are by path. A volume's size and pool are its own resource's business."""

    def marked(item: dict[str, Any], key: str) -> dict[str, Any]:
        if item.get(key) not in ids:
            return item
        return {k: value for k, value in item.items() if k not in ("size", "storagePool")} | {"volume": ids[item[key]]}

    lists = {name: [marked(i, key) for i in _items(live, name)] for name, key in PATH_KEYS.items() if name in live}
    return cast(GuestProperties, {**live, **lists})


def with_paths(wanted: GuestProperties, paths: Mapping[str, str]) -> GuestProperties:
    """`paths` are by id."""

    def located(item: dict[str, Any], key: str) -> dict[str, Any]:
        return item | {key: paths[item["volume"]]} if item.get("volume") in paths else item

    lists = {name: [located(i, key) for i in _items(wanted, name)] for name, key in PATH_KEYS.items() if name in wanted}
    return cast(GuestProperties, {**wanted, **lists}) if paths else wanted


def as_given(item: Mapping[str, Any]) -> dict[str, Any]:
    """A live disk or mount as a program names it."""
    return {key: value for key, value in item.items() if "volume" not in item or key not in PATH_KEYS.values()}
