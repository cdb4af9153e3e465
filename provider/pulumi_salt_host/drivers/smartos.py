"""A SmartOS node's zones and virtual machines, read-only."""

import ipaddress
import json
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, TypeVar, cast

from pulumi_salt_host.core.context import machine_memory, machine_threads
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.survey import DriverSurvey, GuestSummary, SmartosNode

T = TypeVar("T")

_MACHINE_BRANDS = ("kvm", "bhyve")
_UP = ("running", "stopping", "shutting_down")
_SECONDS = 120
_FROM_VMADM = {"hostname": "hostname", "brand": "brand", "vmadmState": "state", "cpuCap": "cpu_cap"}
_FROM_SYSINFO = {
    "platformVersion": "Live Image",
    "sdcVersion": "SDC Version",
    "cpuVirtualization": "CPU Virtualization",
}


def _addresses(nic: dict[str, Any]) -> Iterator[str]:
    for setting in nic.get("ips") or [nic.get("ip", "")]:
        # Or it is "dhcp" or "addrconf".
        with suppress(ValueError):
            yield str(ipaddress.ip_interface(setting).ip)


def summary_of(zone: dict[str, Any]) -> GuestSummary:
    is_machine, nics = zone.get("brand") in _MACHINE_BRANDS, zone.get("nics", [])
    is_up = zone.get("state") in _UP
    summary: GuestSummary = {
        "id": zone["uuid"],
        "name": zone.get("alias") or zone["uuid"],
        "kind": "VirtualMachine" if is_machine else "Container",
        "powerState": "RUNNING" if is_up else "STOPPED",
        # A zone's cap is in percent of one CPU. A machine's own cap includes its emulator.
        "vcpus": int(zone.get("vcpus", 1)) if is_machine else -(-int(zone.get("cpu_cap", 0)) // 100),
        "memory": int(zone.get("ram" if is_machine else "max_physical_memory", 0)),
        "ipAddresses": [address for nic in nics if is_up for address in _addresses(nic)],
        "macAddresses": [nic["mac"] for nic in nics if "mac" in nic],
        "managed": False,
    }
    return cast(GuestSummary, summary | {name: zone[key] for name, key in _FROM_VMADM.items() if zone.get(key)})


def node_of(sysinfo: dict[str, Any]) -> SmartosNode:
    node = cast(SmartosNode, {name: str(sysinfo[key]) for name, key in _FROM_SYSINFO.items() if sysinfo.get(key)})
    # Today's platforms call every node "VM Capable", whatever its CPUs.
    node["runsMachines"] = bool(sysinfo.get("VM Capable")) and node.get("cpuVirtualization", "none") != "none"
    return node


def _ask(name: str, command: list[str], read: Callable[[Any], T]) -> T:
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=_SECONDS)
        if done.returncode:
            raise ValueError(done.stderr.strip() or f"exit status {done.returncode}")
        return read(json.loads(done.stdout))
    except (OSError, ValueError, LookupError, TypeError, AttributeError, subprocess.TimeoutExpired) as error:
        raise HostError(Code.FAILED, f"{name} failed: {error}") from None


def survey() -> DriverSurvey:
    if not (vmadm := shutil.which("vmadm") or shutil.which("/usr/sbin/vmadm")):
        raise HostError(Code.NO_DRIVER, "the host has no vmadm")
    found: DriverSurvey = {
        "capacity": {"vcpus": machine_threads(), "memory": machine_memory(), "pools": []},
        "guests": _ask("vmadm lookup", [vmadm, "lookup", "-j"], lambda zones: list(map(summary_of, zones))),
    }
    try:
        found["node"] = _ask("sysinfo", [shutil.which("sysinfo") or "/usr/bin/sysinfo"], node_of)
    except HostError as error:
        found["problem"] = error.message
    return found
