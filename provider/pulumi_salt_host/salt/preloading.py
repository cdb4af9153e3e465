"""Imports this package into the minion's daemon. Each job is a fork of that, and would otherwise import it anew."""

import importlib
import os
from collections.abc import Collection

import pulumi_salt_host


def _stamps(paths: Collection[str]) -> list[int] | None:
    try:
        return [os.stat(path).st_ctime_ns for path in paths]
    except OSError:
        return None


def preload(drivers: Collection[str]) -> None:
    """Only a copy that `pulumi-salt install` made, since only its loaders drop one that `is_outdated`."""
    if not hasattr(pulumi_salt_host, "synced_digest") or hasattr(pulumi_salt_host, "is_outdated"):
        return
    # Before the imports, since a sync may be under way.
    folders = os.walk(pulumi_salt_host.__path__[0])
    paths = [os.path.join(folder, name) for folder, _, names in folders for name in names if name.endswith(".py")]
    stamps = _stamps(paths)
    vars(pulumi_salt_host)["is_outdated"] = lambda: stamps is None or _stamps(paths) != stamps

    importlib.import_module("pulumi_salt_host.salt.on_minion")
    if "lxc" in drivers:
        importlib.import_module("pulumi_salt_host.drivers.lxc.driver")
    if "libvirt" in drivers:
        importlib.import_module("pulumi_salt_host.drivers.libvirt.bindings").end_helper()
        importlib.import_module("pulumi_salt_host.drivers.libvirt.driver")
