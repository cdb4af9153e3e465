"""Tells the master whether this minion can hold guests. It stands alone, since every minion may load it."""

import contextlib
import importlib
import os
import sys
from typing import Any

_PACKAGE = "pulumi_salt_host"
_SIGNS = {"libvirt": "/etc/libvirt", "lxc": "/etc/lxc", "smartos": "/usr/sbin/vmadm"}

# Salt lets a synced package be found only while it loads this file.
with contextlib.suppress(Exception):
    if getattr(sys.modules.get(_PACKAGE), "is_outdated", bool)():
        for _name in [name for name in sys.modules if name.partition(".")[0] == _PACKAGE]:
            del sys.modules[_name]
        importlib.invalidate_caches()
    importlib.import_module(_PACKAGE)


def drivers() -> dict[str, list[str]]:
    opts: Any = globals()["__opts__"]
    settings = opts.get("pulumi")
    settings = settings if isinstance(settings, dict) else {}
    found = [name for name, path in _SIGNS.items() if name in settings or os.path.exists(path)]
    # Grains are all that the daemon itself loads of ours. A job that fails to import the same tells why.
    if found and opts.get("__cli") == "salt-minion":
        with contextlib.suppress(Exception):
            importlib.import_module(f"{_PACKAGE}.salt.preloading").preload(found)
    return {"pulumi_drivers": found + (["endpoints"] if settings.get("endpoints") else [])}
