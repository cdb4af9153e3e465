"""The host's devices that are passed to a virtual machine."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field, model_validator

from pulumi_salt_host.protocol.words import UUID
from pulumi_salt_provider.models.base import Default, Model
from pulumi_salt_provider.models.scalars import DeviceName, Line

_IDS = re.compile(r"\[?(?:0x)?([0-9a-f]{4}) *: *(?:0x)?([0-9a-f]{4})\]?")
# As lspci prints it, or as libvirt names it: pci_0000_3b_00_0.
_PCI_ADDRESS = re.compile(r"(?:pci_)?(?:([0-9a-f]{1,5})[:_])?([0-9a-f]{1,2})[:_]([01]?[0-9a-f])[._]([0-7])")
_USB_PORT = re.compile(r"[1-9][0-9]{0,2}-[1-9][0-9]{0,2}(\.[1-9][0-9]{0,2}){0,6}")
_USB_NUMBER = re.compile(r"([0-9]{1,3})\.([0-9]{1,3})")


def _ids(text: str) -> str | None:
    found = _IDS.fullmatch(text)
    return f"{found[1]}:{found[2]}" if found else None


def _pci(text: str) -> str:
    if found := _PCI_ADDRESS.fullmatch(text := text.strip().lower()):
        return "{:04x}:{:02x}:{:02x}.{:x}".format(*(int(part or "0", 16) for part in found.groups()))
    if ids := _ids(text):
        return ids
    raise ValueError('give an address such as "0000:3b:00.0", or a vendor and product such as "10de:2204"')


def _usb(text: str) -> str:
    if found := _USB_NUMBER.fullmatch(text := text.strip().lower()):
        return f"{int(found[1]):03}.{int(found[2]):03}"
    if known := text if _USB_PORT.fullmatch(text) else _ids(text):
        return known
    raise ValueError('give a vendor and product such as "046d:c52b", or a port such as "1-4.2"')


def _mdev(text: str) -> str:
    if re.fullmatch(UUID, (text := text.strip()).lower()):
        return text.lower()
    if re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,127}", text):
        return text
    raise ValueError('give a UUID, or a type such as "nvidia-256"')


class VirtualMachineDevice(Model):
    """A host device that is passed through to a VM. Give exactly one of `pci`, `usb` and `mdev`."""

    name: DeviceName
    """A name of your choice that identifies this entry among the VM's devices."""

    pci: Annotated[Line, AfterValidator(_pci)] | None = None
    """A PCI address such as `0000:3b:00.0`, or `VENDOR:PRODUCT` for any free device with those ids. The card's other
    functions in the same IOMMU group, such as a GPU's audio, are passed through with it."""

    usb: Annotated[Line, AfterValidator(_usb)] | None = None
    """A USB device: `VENDOR:PRODUCT` for any free device with those ids, a port such as `1-4.2`, or a bus and device
    number such as `001.005`."""

    mdev: Annotated[Line, AfterValidator(_mdev)] | None = None
    """The UUID of a mediated device that exists on the host, or a type such as `nvidia-256` for any free mediated
    device of that type."""

    @model_validator(mode="after")
    def _of_one_kind(self) -> "VirtualMachineDevice":
        if [self.pci, self.usb, self.mdev].count(None) != 2:
            raise ValueError("give exactly one of pci, usb and mdev")
        return self


def _distinct(devices: list[VirtualMachineDevice]) -> list[VirtualMachineDevice]:
    if len({device.name for device in devices}) < len(devices):
        raise ValueError("two devices have the same name; give each its own")
    return devices


class MachineDevices(Model):
    devices: Annotated[
        Annotated[list[VirtualMachineDevice], AfterValidator(_distinct)] | None, Field(max_length=64), Default([])
    ] = None
    """The host's PCI, USB and mediated devices to pass through to the VM, in any order. No other guest gets these
    devices, even while this VM is stopped."""
