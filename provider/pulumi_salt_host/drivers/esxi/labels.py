"""What the program said of a machine's devices, where ESXi has no place for it.

The labels are no part of the record. They change in the one call that changes a device, so that no crash parts the two,
and a snapshot takes them back with the devices.
"""

import json
from typing import TypedDict

from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.properties import BootDevice, VirtualMachineCdrom, VirtualMachineDevice

LABELS_KEY = "pulumiSalt.labels"


class DriveLabel(TypedDict):
    given: VirtualMachineCdrom
    # The file on a datastore that was put in for it, or empty.
    file: str


class BootLabel(TypedDict, total=False):
    given: list[BootDevice]
    # ESXi's order names devices, so it lacks the kinds that the machine had none of.
    written: list[BootDevice]
    # It had no order, and the firmware tried every kind.
    fallsBack: bool


class Labels(TypedDict, total=False):
    # By place, such as "sata0:1".
    drives: dict[str, DriveLabel]
    # The place of the drive for its cloud-init CD.
    seed: str
    boot: BootLabel
    # By the PCI address or the USB pattern that the machine has.
    devices: dict[str, VirtualMachineDevice]
    # The program gave one, which with one core in each socket looks like none.
    hasTopology: bool
    # Its memory reservation in MiB, from before we reserved all of it.
    formerReservation: int


def parsed(text: str | None) -> Labels:
    try:
        labels: Labels = {**json.loads(text or "{}")}  # type: ignore[typeddict-item]
    except (ValueError, TypeError):
        raise HostError(
            Code.FAILED, f"the VM's advanced setting {LABELS_KEY} is damaged; remove that setting"
        ) from None
    return labels


def as_option(labels: Labels) -> dict[str, str]:
    kept = {key: value for key, value in labels.items() if value != {}}
    return {LABELS_KEY: json.dumps(kept, separators=(",", ":")) if kept else ""}
