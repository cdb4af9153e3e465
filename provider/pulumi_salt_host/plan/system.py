"""Which settings of a machine's system do not go together, on any driver."""

from collections.abc import Iterator

from pulumi_salt_host.plan.changes import Change
from pulumi_salt_host.plan.rules import Situation, reboot
from pulumi_salt_host.protocol.messages import SOURCES
from pulumi_salt_host.protocol.properties import BootDevice, GuestProperties

_IN_THE_CONFIG = "Ignition runs only at first boot; set that in the Ignition config"


def _no_uefi(situation: Situation, change: Change) -> str | None:
    is_refused = change.after is True and situation.live.get("firmware") == "BIOS"
    return "it boots by BIOS; set firmware to UEFI too, which needs a replacement" if is_refused else None


SECURE_BOOT = reboot("Secure Boot is set at start", _no_uefi)


def needs_uefi(wanted: GuestProperties) -> bool:
    return bool(wanted.get("firmware") == "UEFI" or wanted.get("secureBoot") or wanted.get("arch") == "aarch64")


def first_boot_order(wanted: GuestProperties) -> list[BootDevice]:
    """A blank disk boots nothing. The network comes only without a CD, since a server there may install unasked."""
    if "bootOrder" in wanted:
        return wanted["bootOrder"]
    if wanted.keys() & set(SOURCES):
        return ["DISK"]
    return ["DISK", "CDROM"] if wanted.get("cdroms") else ["DISK", "CDROM", "NETWORK"]


def system_limits(wanted: GuestProperties) -> Iterator[tuple[str, str]]:
    if wanted.get("firmware") == "BIOS" and needs_uefi(wanted):
        yield "firmware", f"{'secureBoot' if wanted.get('secureBoot') else 'aarch64'} needs UEFI; set firmware to UEFI"
    if wanted.get("userDataFormat") == "IGNITION":
        yield from ((name, _IN_THE_CONFIG) for name in ("minion", "dns") if name in wanted)
        if any(nic.get(family, "dhcp") != "dhcp" for nic in wanted.get("nics", []) for family in ("ipv4", "ipv6")):
            yield "nics", f"give them no addresses, since {_IN_THE_CONFIG}"
