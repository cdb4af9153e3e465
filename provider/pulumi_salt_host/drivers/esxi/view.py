"""Reads a machine back. Create, read and update all end here."""

import ipaddress

from pyVmomi import vim

from pulumi_salt_host.drivers.esxi.datastores import datastore_of
from pulumi_salt_host.drivers.esxi.machine import Machine, Slot, unescaped
from pulumi_salt_host.guests.records import Record
from pulumi_salt_host.guests.volumes import origin_of
from pulumi_salt_host.protocol.messages import EPHEMERAL_DISK, ROOT_DISK, Facts, GuestView
from pulumi_salt_host.protocol.properties import GuestNic, GuestProperties
from pulumi_salt_host.storage.formats import in_mib

_MEMORY_UNIT = 4


def rounded_memory(size: int) -> int:
    return -(-size // _MEMORY_UNIT) * _MEMORY_UNIT


def size_of(slot: Slot) -> int:
    return in_mib(slot.disk.capacityInKB * 1024)


def nics_of(machine: Machine, record: Record) -> list[GuestNic]:
    nics: list[GuestNic] = []
    for mac, card in machine.nics.items():
        nics.append({**record["nics"].get(mac, {}), "mac": mac})
        if network := getattr(card.backing, "deviceName", None):
            nics[-1]["network"] = unescaped(network)
    return nics


def _addresses(machine: Machine) -> dict[str, list[str]]:
    """As VMware Tools tell them."""
    told = {(nic.macAddress or "").lower(): nic.ipAddress for nic in machine.values.get("guest.net", [])}
    found = {}
    for mac in machine.nics if machine.power_state == "RUNNING" else ():
        addresses = sorted(map(ipaddress.ip_address, told.get(mac, [])), key=lambda address: address.version)
        found[mac] = [str(address) for address in addresses if not address.is_link_local]
    return found


def _facts(machine: Machine, slots: dict[str, Slot], record: Record) -> Facts:
    values, buses = machine.values, {bus.key for bus in machine.devices(vim.vm.device.VirtualSCSIController)}
    switches = {"vcpus": "config.cpuHotAddEnabled", "memory": "config.memoryHotAddEnabled"}
    facts: Facts = {
        "pending": [],
        "seeded": "instance" in record["origin"],
        "ownDisks": [name for name, slot in slots.items() if slot.volume],
        "fixedDisks": [name for name, slot in slots.items() if slot.disk.controllerKey not in buses],
        "addresses": _addresses(machine),
        "hotAdd": [name for name, path in switches.items() if values.get(path)],
        "coresPerSocket": values.get("config.hardware.numCoresPerSocket") or 1,
    }
    if limit := values.get("config.hotPlugMemoryLimit"):
        facts.update({"memoryLimit": limit, "memoryStep": values.get("config.hotPlugMemoryIncrementSize") or 1})
    if "owedPower" in record:
        facts["owedPower"] = record["owedPower"]
    return facts


def read_guest(machine: Machine, record: Record) -> GuestView:
    slots, nics, memory = machine.slots(record), nics_of(machine, record), machine.values["config.hardware.memoryMB"]
    facts, asked = _facts(machine, slots, record), record["properties"].get("memory", memory)
    root, ephemeral = slots.pop(ROOT_DISK, None), slots.pop(EPHEMERAL_DISK, None)
    properties: GuestProperties = {
        "metadata": {},
        **origin_of(root.volume if root else None, record).get("declared", {}),
        **record["properties"],
        "name": machine.name,
        "driver": record["driver"],
        "powerState": machine.power_state,
        "rootDiskMode": "FULL",
        "autostart": machine.autostart,
        "firmware": "UEFI" if machine.values.get("config.firmware") == "efi" else "BIOS",
        "vcpus": machine.values["config.hardware.numCPU"],
        "memory": asked if rounded_memory(asked) == memory else memory,
        "storagePool": datastore_of(root.path if root else machine.vmx_path),
        "ephemeralDiskSize": size_of(ephemeral) if ephemeral else 0,
        "disks": [
            {"name": name, "path": slot.path, "size": size_of(slot), "storagePool": datastore_of(slot.path)}
            for name, slot in slots.items()
        ],
        "nics": nics,
        "macAddresses": list(machine.nics),
        "ipAddresses": [address for found in facts["addresses"].values() for address in found],
    }
    if root:
        properties["rootDiskSize"] = size_of(root)
    return {"id": record["id"], "properties": properties, "facts": facts}
