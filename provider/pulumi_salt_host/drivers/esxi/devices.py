"""The parts of a reconfiguration that add, change and remove devices."""

import secrets
from typing import Any

from pyVmomi import vim

from pulumi_salt_host.drivers.esxi.machine import Machine, escaped
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.properties import GuestNic

_Device = vim.vm.device
# The controller itself has unit 7.
_UNITS = [unit for unit in range(16) if unit != 7]
_BUSES = 4


def change(operation: str, device: Any) -> Any:
    """Without a file operation, so that a disk's file is never made or destroyed by it."""
    return _Device.VirtualDeviceSpec(operation=operation, device=device)


def _temporary_key() -> int:
    return -1 - secrets.randbelow(2**30)


def new_controller(bus: int) -> Any:
    return _Device.ParaVirtualSCSIController(key=_temporary_key(), busNumber=bus, sharedBus="noSharing")


def disk_at(path: str, size: int, controller: int, unit: int) -> Any:
    backing = _Device.VirtualDisk.FlatVer2BackingInfo(fileName=path, diskMode="persistent", thinProvisioned=True)
    return _Device.VirtualDisk(
        key=_temporary_key(), controllerKey=controller, unitNumber=unit, capacityInKB=size * 1024, backing=backing
    )


def adding_disk(machine: Machine, path: str, size: int) -> list[Any]:
    controllers = machine.devices(_Device.VirtualSCSIController)
    taken = {(device.controllerKey, device.unitNumber) for device in machine.devices(_Device.VirtualDevice)}
    for controller, unit in ((controller, unit) for controller in controllers for unit in _UNITS):
        if (controller.key, unit) not in taken:
            return [change("add", disk_at(path, size, controller.key, unit))]
    for bus in sorted(set(range(_BUSES)) - {controller.busNumber for controller in controllers}):
        controller = new_controller(bus)
        return [change("add", controller), change("add", disk_at(path, size, controller.key, 0))]
    raise HostError(Code.REFUSED, f"disks: ESXi has room for {_BUSES * len(_UNITS)} on a machine; remove one")


def growing(disk: Any, size: int) -> Any:
    disk.capacityInKB, disk.capacityInBytes = size * 1024, size * 1024**2
    return change("edit", disk)


def port_group(nic: GuestNic) -> Any:
    return _Device.VirtualEthernetCard.NetworkBackingInfo(deviceName=escaped(nic["network"]))


def new_mac() -> str:
    """In the range that VMware keeps for those set by hand. cloud-init must be told it before the first start."""
    return f"00:50:56:{secrets.randbelow(2**22).to_bytes(3, 'big').hex(':')}"


def new_card(nic: GuestNic) -> Any:
    return _Device.VirtualVmxnet3(
        key=_temporary_key(),
        addressType="manual",
        macAddress=nic["mac"],
        backing=port_group(nic),
        connectable=_Device.VirtualDevice.ConnectInfo(startConnected=True, connected=True, allowGuestControl=True),
    )
