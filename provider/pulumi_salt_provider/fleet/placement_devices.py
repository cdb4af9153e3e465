"""Whether a host has devices for all the guests of a run. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass

from pulumi_salt_host.plan.device_choice import choose_devices, with_holder
from pulumi_salt_host.protocol.devices import DeviceHolder, HostDevice, selector_of
from pulumi_salt_host.protocol.errors import HostError
from pulumi_salt_host.protocol.properties import VirtualMachineDevice
from pulumi_salt_host.protocol.words import described


@dataclass(frozen=True)
class Wish:
    urn: str
    devices: Sequence[VirtualMachineDevice]
    guest_id: str | None = None

    def is_own(self, holder: DeviceHolder) -> bool:
        """The host may have been asked after this run had made the guest."""
        return holder["id"] == self.guest_id or holder["owner"] == self.urn


def _refusals(wishes: Sequence[Wish], devices: Sequence[HostDevice]) -> dict[str, str]:
    """By URN. Creates run side by side, so at worst one that takes any device comes before one that names it."""
    ids, refusals = {device["id"] for device in devices}, {}
    for wish in sorted(wishes, key=lambda wish: not any(selector_of(device) in ids for device in wish.devices)):
        try:
            choice = choose_devices(wish.devices, devices, wish.is_own)
        except HostError as error:
            refusals[wish.urn] = error.message
        else:
            devices = with_holder(devices, choice, {"id": wish.guest_id or "", "name": "", "owner": wish.urn})
    return refusals


def device_problem(wish: Wish, others: Sequence[Wish], devices: Sequence[HostDevice]) -> str | None:
    """`others` are the guests that this run has put on that host."""
    refusals = _refusals([*others, wish], devices)
    if wish.urn in refusals:
        return refusals[wish.urn]
    for urn in sorted(refusals.keys() - _refusals(others, devices).keys()):
        return (
            f"devices: this guest could take a device that {described(urn)} needs; give the devices of both guests "
            "by address, or both by VENDOR:PRODUCT or type"
        )
    return None
