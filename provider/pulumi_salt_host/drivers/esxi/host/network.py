"""Switches, port groups, DNS and vMotion."""

from typing import Any

from pyVmomi import vim

from pulumi_salt_host.drivers.esxi.host.managers import Managers
from pulumi_salt_host.drivers.esxi.host.messages import Settings

_DEFAULT_MTU = 1500
# A host sizes its switches by itself, but the field is required.
_PORTS = 128
FIRST_INTERFACE = "vmk0"


def _switches(managers: Managers) -> dict[str, Any]:
    return {switch.name: switch for switch in managers.items("networkSystem", "networkInfo.vswitch")}


def _group_specs(managers: Managers) -> dict[str, Any]:
    return {group.spec.name: group.spec for group in managers.items("networkSystem", "networkInfo.portgroup")}


def _uplinks(spec: Any) -> list[str]:
    return list(getattr(spec.bridge, "nicDevice", ()))


def read_switches(managers: Managers, declared: Any) -> Settings:
    return {
        name: {"uplinks": _uplinks(switch.spec), "mtu": switch.mtu or switch.spec.mtu or _DEFAULT_MTU}
        for name, switch in _switches(managers).items()
    }


def read_port_groups(managers: Managers, declared: Any) -> Settings:
    specs = _group_specs(managers)
    return {name: {"virtualSwitch": spec.vswitchName, "vlan": spec.vlanId} for name, spec in specs.items()}


def _link(spec: Any, uplinks: list[str]) -> None:
    """The rest of the teaming policy stays: it may name only uplinks that the switch has."""
    added = [name for name in uplinks if name not in _uplinks(spec)]
    if not uplinks:
        spec.bridge = None
    elif isinstance(spec.bridge, vim.host.VirtualSwitch.BondBridge):
        spec.bridge.nicDevice = uplinks
    else:
        spec.bridge = vim.host.VirtualSwitch.BondBridge(nicDevice=uplinks)
    if order := spec.policy and spec.policy.nicTeaming and spec.policy.nicTeaming.nicOrder:
        order.activeNic = [name for name in order.activeNic if name in uplinks] + added
        order.standbyNic = [name for name in order.standbyNic if name in uplinks]


def _write_switch(managers: Managers, name: str, change: Settings) -> None:
    switch = _switches(managers).get(name)
    spec = switch.spec if switch else vim.host.VirtualSwitch.Specification(numPorts=_PORTS)
    spec.mtu = change.get("mtu", switch.mtu if switch else None)
    if "uplinks" in change:
        _link(spec, list(dict.fromkeys(change["uplinks"])))
    system = managers["networkSystem"]
    (system.UpdateVirtualSwitch if switch else system.AddVirtualSwitch)(vswitchName=name, spec=spec)


def write_switches(managers: Managers, changes: Settings, live: Settings) -> None:
    # An uplink is freed before another switch takes it.
    for name, change in changes.items():
        before = live.get(name, {}).get("uplinks", [])
        if (kept := [uplink for uplink in before if uplink in change.get("uplinks", before)]) != before:
            _write_switch(managers, name, {"uplinks": kept})
    for name, change in changes.items():
        _write_switch(managers, name, change)


def write_port_groups(managers: Managers, changes: Settings, live: Settings) -> None:
    system, specs = managers["networkSystem"], _group_specs(managers)
    for name, change in changes.items():
        spec = specs.get(name) or vim.host.PortGroup.Specification(name=name, vlanId=0, policy=vim.host.NetworkPolicy())
        spec.vlanId = change.get("vlan", spec.vlanId)
        if "virtualSwitch" not in change:
            system.UpdatePortGroup(pgName=name, portgrp=spec)
            continue
        if name in specs:
            system.RemovePortGroup(pgName=name)
            # Its order of uplinks names those of the old switch.
            if spec.policy.nicTeaming:
                spec.policy.nicTeaming.nicOrder = None
        spec.vswitchName = change["virtualSwitch"]
        system.AddPortGroup(portgrp=spec)


def free_uplinks(managers: Managers, switch: str) -> None:
    if _uplinks(_switches(managers)[switch].spec):
        _write_switch(managers, switch, {"uplinks": []})


def read_dns(managers: Managers, declared: Any) -> Settings | None:
    if (config := managers.value("networkSystem", "dnsConfig")) is None:
        return None
    return {
        "hostname": config.hostName,
        "domain": config.domainName,
        "servers": [address for address in config.address if address],
        "searchDomains": [domain for domain in config.searchDomain if domain],
        "dhcp": config.dhcp,
    }


def write_dns(managers: Managers, changes: Settings, live: Settings) -> None:
    # The rest cannot be set along with DHCP, and a lease may not replace all of it.
    if changes.get("dhcp") and len(changes) > 1:
        write_dns(managers, changes | {"dhcp": False}, live)
    dns = live | {"dhcp": False} | changes
    config = vim.host.DnsConfig(
        dhcp=dns["dhcp"],
        virtualNicDevice=management_interfaces(managers)[0] if dns["dhcp"] else None,
        hostName=dns["hostname"],
        domainName=dns["domain"],
        address=dns["servers"],
        searchDomain=dns["searchDomains"],
    )
    managers["networkSystem"].UpdateDnsConfig(config=config)


def _selected(managers: Managers, traffic: str) -> list[str]:
    config = managers["virtualNicManager"] and managers["virtualNicManager"].QueryNetConfig(nicType=traffic)
    return sorted(nic.device for nic in config.candidateVnic if nic.key in config.selectedVnic) if config else []


def management_interfaces(managers: Managers) -> list[str]:
    return _selected(managers, "management") or [FIRST_INTERFACE]


def read_vmotion(managers: Managers, declared: Settings) -> Settings:
    if not (devices := _selected(managers, "vmotion")):
        return {"enabled": False}
    return {"enabled": True, "device": declared["device"] if declared.get("device") in devices else devices[0]}


def write_vmotion(managers: Managers, changes: Settings, live: Settings) -> None:
    manager, vmotion = managers["virtualNicManager"], live | changes
    for device in _selected(managers, "vmotion"):
        manager.DeselectVnicForNicType(nicType="vmotion", device=device)
    if vmotion["enabled"]:
        manager.SelectVnicForNicType(nicType="vmotion", device=vmotion.get("device", FIRST_INTERFACE))
