"""Tells the master whether this minion can hold guests. It stands alone, since every minion may load it."""

import os
from typing import Any

_SIGNS = {"libvirt": "/etc/libvirt", "lxc": "/etc/lxc", "smartos": "/usr/sbin/vmadm"}


def drivers() -> dict[str, list[str]]:
    settings: Any = globals()["__opts__"].get("pulumi")
    settings = settings if isinstance(settings, dict) else {}
    found = [name for name, path in _SIGNS.items() if name in settings or os.path.exists(path)]
    return {"pulumi_drivers": found + (["endpoints"] if settings.get("endpoints") else [])}
