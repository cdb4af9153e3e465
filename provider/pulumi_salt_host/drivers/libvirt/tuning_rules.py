"""At what impact libvirt changes how a machine is tuned. Pure, as a part of the declaration."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, TypeVar, cast

from pulumi_salt_host.plan.changes import REBUILD_KINDS, Change, Kind
from pulumi_salt_host.plan.common_rules import MACHINE_RULES, not_hot_pluggable
from pulumi_salt_host.plan.rules import Impact, Judge, Rule, Rules, Situation, reboot
from pulumi_salt_host.plan.tuning import irreversible, topology_vcpus
from pulumi_salt_host.plan.tuning_keys import KINDS_OF_KEY, UNTOLD, items_of
from pulumi_salt_host.protocol.messages import ROOT_DISK
from pulumi_salt_host.protocol.properties import GuestProperties

T = TypeVar("T", bound=Mapping[str, Any])
_HOT_PLUG_BUSES = ("VIRTIO", "SCSI", "USB")
# The others are plain PCI cards, and the ports that take hot-plug are PCI Express.
_HOT_PLUG_MODELS = ("VIRTIO", "E1000E")
_FOR_INSTALLERS = {"bus": "SATA", "model": "E1000E"}

TUNING_SUPPORTS = (
    *("cpuset", "cpuTopology", "hugepages", "rootDisk"),
    *(f"{name}.{key}" for name, keys in KINDS_OF_KEY.items() for key in keys),
)


def usual_devices(guest: Mapping[str, Any]) -> Mapping[str, str]:
    """Installers other than Linux's have no virtio drivers. Only the program's `osType` counts, not an import's."""
    return _FOR_INSTALLERS if guest.get("osType", "LINUX") != "LINUX" else {}


def with_usual(key: str, device: T, wanted: GuestProperties) -> T:
    """A new disk or NIC, with its `bus` or `model`."""
    return cast(T, {key: usual_devices(wanted).get(key, UNTOLD[key]), **device})


def _new(situation: Situation, change: Change) -> dict[str, Any]:
    """A disk or NIC that is added."""
    return {**UNTOLD, **usual_devices(situation.wanted), **(change.after or {})}


def _disk_after(situation: Situation, change: Change) -> dict[str, Any]:
    """One that the machine has."""
    changes = [other for other in situation.changes if not other.unknown]
    renamed = (c.disk for c in changes if c.kind is Kind.DISK_RENAME and c.after["name"] == change.disk)
    name = next(renamed, change.disk)
    disks = (*situation.live.get("disks", []), {"name": ROOT_DISK, **situation.live.get("rootDisk", {})})
    tuned = (c.after for c in changes if c.kind is Kind.DISK_TUNING and c.disk == change.disk)
    return {**UNTOLD, **next((disk for disk in disks if disk["name"] == name), {}), **next(tuned, {})}


def _disk_problem(disk: Mapping[str, Any]) -> str | None:
    if disk.get("bus") == "NVME":
        return "libvirt has no bus NVME; give VIRTIO, SCSI or SATA"
    if disk.get("readOnly") and disk.get("bus") in ("SATA", "IDE"):
        return f"a disk on {disk['bus']} cannot be readOnly; give it the bus VIRTIO or SCSI"
    return None


def _nic_problem(nic: Mapping[str, Any]) -> str | None:
    return "the model OTHER is only for a NIC that has it; give another" if nic.get("model") == "OTHER" else None


def _topology_problem(guest: Mapping[str, Any]) -> str | None:
    if not (room := topology_vcpus(guest)):
        return None
    if guest.get("vcpus", 0) > room:
        return f"it has room for {room} vCPUs, and vcpus is {guest['vcpus']}; give more sockets or cores"
    if guest.get("maxVcpus", room) != room:
        return f"the topology makes {room} vCPUs, and maxVcpus is {guest['maxVcpus']}; remove maxVcpus"
    return None


def tuning_limits(wanted: GuestProperties, is_new: bool) -> Iterator[tuple[str, str]]:
    usual = usual_devices(wanted)
    found = [("cpuTopology", _topology_problem(wanted))]
    if is_new:
        found += [
            (name, _disk_problem({**usual, **d})) for name in ("rootDisk", "disks") for d in items_of(wanted, name)
        ]
        found += [("nics", _nic_problem(nic)) for nic in wanted.get("nics", [])]
    return ((name, problem) for name, problem in dict.fromkeys(found) if problem)


def _too_few_vcpus(situation: Situation, change: Change) -> str | None:
    return _topology_problem({"vcpus": situation.live["vcpus"], **situation.wanted})


def _grows_read_only(situation: Situation, change: Change) -> str | None:
    is_rebuilt = change.disk == ROOT_DISK and any(other.kind in REBUILD_KINDS for other in situation.changes)
    if situation.live["powerState"] == "STOPPED" or is_rebuilt or not _disk_after(situation, change)["readOnly"]:
        return None
    return "a read-only disk grows only while its machine is stopped; stop that first, or remove readOnly"


def _no_root(situation: Situation, change: Change) -> str | None:
    is_missing = change.property == "rootDisk" and "rootDiskMode" not in situation.live
    return "the VM has no root disk; remove rootDisk" if is_missing and "rootDiskSize" not in situation.live else None


def _untunable(situation: Situation, change: Change) -> str | None:
    return _no_root(situation, change) or _disk_problem(_disk_after(situation, change))


def _cold_disk(situation: Situation, change: Change) -> str | None:
    bus = _new(situation, change)["bus"]
    return None if bus in _HOT_PLUG_BUSES else f"a disk on {bus} cannot be added while it runs"


def _cold_nic(situation: Situation, change: Change) -> str | None:
    model = _new(situation, change)["model"]
    return None if model in _HOT_PLUG_MODELS else f"a NIC of the model {model} cannot be added while it runs"


def _unless_cold(kind: Kind, rule: Rule, cold: Judge, refusal: Judge) -> Rule:
    def for_unknowns(situation: Situation) -> Rule | None:
        """The planner asks for no reason to reboot where a value is unknown, such as the id of a new Volume."""
        reasons = (cold(situation, change) for change in situation.changes if change.unknown and change.kind is kind)
        return next((reboot(reason, refusal) for reason in reasons if reason), None)

    return replace(
        rule, reboot_reason=lambda s, c: cold(s, c) or rule.reboot_reason(s, c), refusal=refusal, instead=for_unknowns
    )


def with_tuning(rules: Rules) -> Rules:
    """A disk or NIC comes and goes live only if its bus or model allows that."""
    judges: dict[Kind, tuple[Judge, Judge]] = {
        Kind.DISK_ADD: (_cold_disk, lambda s, c: _disk_problem(_new(s, c))),
        Kind.DISK_DETACH: (not_hot_pluggable, rules[Kind.DISK_DETACH].refusal),
        Kind.NIC_ADD: (_cold_nic, lambda s, c: rules[Kind.NIC_ADD].refusal(s, c) or _nic_problem(c.after)),
    }
    return {**rules, **_RULES, **{kind: _unless_cold(kind, rules[kind], *each) for kind, each in judges.items()}}


_RULES: Rules = {
    "cpuTopology": reboot("the topology is set at start", _too_few_vcpus),
    Kind.DISK_TUNING: reboot("a disk's bus, cache and access are set at start", _untunable),
    Kind.DISK_THROTTLE: Rule(Impact.LIVE, refusal=_no_root),
    Kind.NIC_TUNING: reboot(
        "a NIC's model and MTU are set at start", lambda s, c: _nic_problem(c.after) or irreversible(c)
    ),
    Kind.NIC_THROTTLE: Rule(Impact.LIVE),
    Kind.DISK_DELETE: replace(MACHINE_RULES[Kind.DISK_DELETE], reboot_reason=not_hot_pluggable),
    Kind.DISK_GROW: replace(MACHINE_RULES[Kind.DISK_GROW], refusal=_grows_read_only),
}
