"""The docs' table of impacts: what the planner says to one example of each kind of change."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, get_args

from pulumi_salt_host.drivers.registry import DRIVERS
from pulumi_salt_host.plan.changes import Kind
from pulumi_salt_host.plan.planner import DEFAULT_POLICIES, UNGOVERNED_KINDS, Step, plan_change, policy_name
from pulumi_salt_host.protocol import properties
from pulumi_salt_host.protocol.messages import GuestView, Intent
from pulumi_salt_host.protocol.properties import ON_CHANGE, PowerState

POWER_STATES: tuple[PowerState, ...] = ("RUNNING", "PAUSED", "STOPPED")
_NIC = {"name": "front", "network": "default", "mac": "52:54:00:00:00:01"}
_DISK = {"name": "data", "size": 1024, "storagePool": "default"}
_SCRATCH = {"name": "scratch", "size": 1024}
_CDROM = {"name": "install"}
_DEVICE = {"name": "gpu", "pci": "0000:01:00.0"}
_USB = {"name": "key", "usb": "1050:0407"}
_GUEST: dict[str, Any] = {
    **{"name": "web", "host": "kvm1", "storagePool": "default"},
    **{"vcpus": 2, "maxVcpus": 16, "memory": 1024, "maxMemory": 65536, "rootDiskSize": 1024},
    **{"image": "/a", "imageChecksum": "sha256:a", "ephemeralDiskSize": 1024, "nics": [_NIC]},
    **{"minion": {"id": "web"}, "rootDiskMode": "LINKED"},
    **{"schedulerHints": {}, "availabilityZone": "east", "cdroms": [_CDROM], "devices": [_DEVICE, _USB]},
    "disks": [_DISK | {"path": "/data"}, _SCRATCH | {"path": "/scratch"}],
}
_CONTAINER = {"mounts": [], "lxcConfig": [], "ephemeralDiskSize": 0}
# By the keys of a driver's rules.
EXAMPLES: dict[Kind | str, dict[str, Any]] = {
    **{name: {name: "another"} for name in ON_CHANGE},
    "cpuTopology": {"cpuTopology": {"cores": 4}},
    "console": {"console": {}},
    Kind.NETWORK_PROFILE: {"networkProfile": "front"},
    Kind.MOUNTS: {"mounts": [{"source": "/srv", "target": "/srv"}]},
    Kind.LXC_CONFIG: {"lxcConfig": ["lxc.tty.max = 1"]},
    Kind.DISK_LIMIT: {"rootDiskSize": 1024},
    Kind.RESTORE: {"restoreSnapshot": "safe"},
    Kind.PENDING: {"vcpus": 2},
    Kind.RECORD: {"userData": "first"},
    Kind.RENAME: {"name": "www"},
    Kind.HEADROOM: {"maxVcpus": 32},
    Kind.MEMORY_GROW: {"memory": 2048},
    Kind.MEMORY_SHRINK: {"memory": 512},
    Kind.VCPUS_GROW: {"vcpus": 4},
    Kind.VCPUS_SHRINK: {"vcpus": 1},
    Kind.NIC_REMOVE: {"nics": []},
    Kind.NIC_RELINK: {"nics": [{"mac": _NIC["mac"], "bridge": "other"}]},
    Kind.NIC_ADD: {"nics": [_NIC, {"bridge": "other"}]},
    Kind.NIC_RENAME: {"nics": [_NIC | {"name": "back"}]},
    Kind.NIC_ADDRESS: {"nics": [_NIC | {"ipv4": "192.0.2.1/24"}]},
    Kind.DNS: {"dns": {"servers": ["192.0.2.1"]}},
    Kind.SSH_KEYS: {"sshKeys": ["key"]},
    Kind.MINION: {"minion": {"id": "www"}},
    Kind.MINION_CONFIG: {"minion": {"grains": {"role": "web"}}},
    Kind.MINION_STEPS: {"minion": {"highstate": True}},
    Kind.DISK_DETACH: {"disks": [_SCRATCH]},
    Kind.DISK_DELETE: {"disks": [_DISK]},
    Kind.DISK_ADD: {"disks": [_DISK, _SCRATCH, {"name": "more", "size": 1}]},
    Kind.DISK_RENAME: {"disks": [{"name": "other", "path": "/data"}, _SCRATCH]},
    Kind.ROOT_COPY: {"rootDiskMode": "FULL"},
    Kind.IMAGE: {"image": "/b"},
    Kind.USER_DATA: {"userData": "new"},
    Kind.METADATA: {"metadata": {"a": "b"}},
    Kind.START: {"powerState": "RUNNING"},
    Kind.STOP: {"powerState": "STOPPED"},
    Kind.PAUSE: {"powerState": "PAUSED"},
    Kind.DISK_GROW: {"rootDiskSize": 2048},
    Kind.DISK_SHRINK: {"rootDiskSize": 512},
    Kind.DISK_MOVE: {"disks": [_DISK | {"storagePool": "fast"}, _SCRATCH]},
    Kind.FLAVOR: {"flavor": "large", "vcpus": 2},
    Kind.SECURITY_GROUPS: {"securityGroups": ["web"]},
    Kind.HOST: {"host": "kvm2"},
    Kind.CDROM_REMOVE: {"cdroms": []},
    Kind.CDROM_ADD: {"cdroms": [_CDROM, {"name": "drivers"}]},
    Kind.CDROM_MEDIUM: {"cdroms": [_CDROM | {"image": "/a.iso"}]},
    Kind.DEVICE_REMOVE: {"devices": [_USB]},
    Kind.USB_REMOVE: {"devices": [_DEVICE]},
    Kind.DEVICE_RENAME: {"devices": [_DEVICE | {"name": "card"}, _USB]},
    Kind.USB_ADD: {"devices": [_DEVICE, _USB, {"name": "ups", "usb": "051d:0002"}]},
    Kind.DEVICE_ADD: {"devices": [_DEVICE, _USB, {"name": "nic", "pci": "0000:02:00.0"}]},
    Kind.TPM_ADD: {"tpm": True},
    Kind.TPM_REMOVE: {"tpm": False},
    Kind.DISK_TUNING: {"rootDisk": {"cache": "NONE"}},
    Kind.DISK_THROTTLE: {"rootDisk": {"iops": 100}},
    Kind.NIC_TUNING: {"nics": [_NIC | {"model": "E1000E"}]},
    Kind.NIC_THROTTLE: {"nics": [_NIC | {"bandwidth": "100Mbit/s"}]},
}
_HEADER = """\
<!-- Written by `make generate`. -->

# The impact of each change

These tables show, for each driver, what a change does to a guest that is running, paused or stopped. A policy in
italics is the default. [Changes](../topics/changes.md) explains the four impacts, when growth is not `LIVE`, and which
changes need your consent.
"""
_COLUMNS = "| Change | Policy | Running | Paused | Stopped | Why |\n| --- | --- | --- | --- | --- | --- |\n"


def judged(wanted: Any, power: PowerState, kind: Kind | str | None, driver: str) -> Step | None:
    """None if the guest is as wanted."""
    declared = DRIVERS[driver]
    live: Any = _GUEST | (_CONTAINER if declared.guest_kind == "Container" else {}) | {"powerState": power}
    live["tpm"] = kind is Kind.TPM_REMOVE
    view: GuestView = {"id": "", "properties": live, "facts": {"seeded": True, "freePorts": 8, "freeMemorySlots": 8}}
    view["facts"].update({"ownDisks": ["data", "scratch"], "pending": ["vcpus"] if kind is Kind.PENDING else []})
    view["facts"].update({"sizeless": kind is Kind.DISK_LIMIT, "hotAdd": ["vcpus", "memory"], "freeUsbPorts": 8})
    if kind is Kind.NIC_ADD and declared.is_remote:
        wanted = wanted | {"nics": [_NIC, {"network": "other"}]}
    intent: Intent = {"wanted": wanted, "disposable": ["scratch"], "restartsMinion": True}
    if Kind.FLAVOR in declared.rules:
        view["facts"].update({"flavor": "small", "imageId": "first"})
    if "flavor" in wanted:
        intent["flavorName"] = wanted["flavor"]
    intent["unrecorded"] = ["userData"] if kind is Kind.RECORD else []
    (step,) = plan_change(view, intent, declared.rules).steps or (None,)
    return step


def cell(step: Step | None) -> str:
    return "" if step is None else "refused" if step.refusal else step.impact.name


@dataclass(frozen=True)
class _Case:
    title: str
    kind: Kind | str
    wanted: dict[str, Any]
    rule: Kind | str
    """It occurs only on drivers that have this rule."""


def _cases() -> Iterator[_Case]:
    for kind in Kind:
        if kind is Kind.DISK_GROW:
            # A policy governs only the root disk's size, and on Nova a flavor does too.
            yield _Case("the root disk grows", kind, EXAMPLES[kind], kind)
            yield _Case("a data disk grows", kind, {"disks": [_DISK | {"size": 2048}, _SCRATCH]}, Kind.DISK_ADD)
        elif kind is not Kind.PROPERTY:
            yield _Case(kind.value, kind, EXAMPLES[kind], kind)
    yield from (_Case(f"`{name}` changes", name, EXAMPLES[name], name) for name in ON_CHANGE)


def _rows(case: _Case, driver: str) -> Iterator[list[str]]:
    kind = case.kind

    def steps(policies: dict[str, str]) -> list[Step | None]:
        return [judged(case.wanted | policies, power, kind, driver) for power in POWER_STATES]

    change = next(filter(None, steps({}))).change
    name = None if kind in UNGOVERNED_KINDS else policy_name(change)
    for policy in get_args(getattr(properties, name[0].upper() + name[1:])) if name else [None]:
        found = steps({name: str(policy)} if name else {})
        if kind is Kind.PAUSE:
            found[2] = None
        shown = f"*{policy}*" if name and policy == DEFAULT_POLICIES[name] else policy
        reason = next((step.reason for step in found if step and step.reason), "")
        if all(step.refusal for step in found if step):
            reason = next(step.refusal for step in found if step and step.refusal)
        yield [case.title, f"`{name}`: {shown}" if name else "", *map(cell, found), reason]


def _overview() -> str:
    def usual(case: _Case, driver: str) -> str:
        if case.rule not in DRIVERS[driver].rules:
            return ""
        return next(filter(None, (cell(judged(case.wanted, power, case.kind, driver)) for power in POWER_STATES)))

    rows = [["Change", *DRIVERS], ["---"] * (len(DRIVERS) + 1)]
    rows += [[case.title, *(usual(case, driver) for driver in DRIVERS)] for case in _cases()]
    lead = "On a running guest, under the default policies. An empty cell is a change that cannot occur there."
    return f"\n## What each driver supports\n\n{lead}\n\n" + "".join(f"| {' | '.join(row)} |\n" for row in rows)


def impact_table() -> str:
    parts = [_HEADER, _overview()]
    for name, driver in DRIVERS.items():
        rows = (row for case in _cases() if case.rule in driver.rules for row in _rows(case, name))
        title = "Containers" if driver.guest_kind == "Container" else f"Virtual machines on {driver.title}"
        parts += [f"\n## {title}\n\n{_COLUMNS}", *(f"| {' | '.join(row)} |\n" for row in rows)]
    return "".join(parts)
