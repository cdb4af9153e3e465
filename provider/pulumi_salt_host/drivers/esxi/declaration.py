"""What a standalone ESXi host supports and can change in a virtual machine, and at what impact."""

import re
from collections.abc import Iterator
from functools import partial

from pulumi_salt_host.plan.changes import Change, Kind
from pulumi_salt_host.plan.common_rules import MACHINE_RULES, image_limits, not_hot_pluggable
from pulumi_salt_host.plan.declaration import Declaration
from pulumi_salt_host.plan.fit import host_problems
from pulumi_salt_host.plan.rules import Impact, Rule, Rules, Situation, refused
from pulumi_salt_host.protocol.properties import GuestProperties
from pulumi_salt_host.protocol.words import format_size

_DISK_PATH = re.compile(r"\[[^]]+\] (?!\s*/)(?!(\s*|.*/)\.\.(/|$)).+\.vmdk")
_LONGEST_NAME = 80
_MOST_NICS = 10
# It is kept in the machine's .vmx file, three times.
_MOST_USER_DATA = 64 * 1024


def is_disk_path(text: str) -> bool:
    return bool(_DISK_PATH.fullmatch(text))


def image_problems(wanted: GuestProperties) -> Iterator[tuple[str, str]]:
    if not is_disk_path(wanted.get("image", "")):
        yield from ((name, f'{cure}, or "[DATASTORE] PATH.vmdk"') for name, cure in image_limits(wanted))
    elif wanted.keys() & {"imageChecksum", "imageSums"}:
        yield "imageChecksum", "a disk on a datastore has none; remove it"


def limits(wanted: GuestProperties, is_new: bool) -> Iterator[tuple[str, str]]:
    if wanted.get("rootDiskMode") == "LINKED":
        yield "rootDiskMode", "on ESXi a root disk is always a full copy; remove it"
    yield from image_problems(wanted)
    if len(wanted.get("name", "")) > _LONGEST_NAME:
        yield "name", f"ESXi takes at most {_LONGEST_NAME} characters; shorten it"
    if len(wanted.get("userData", "").encode()) > _MOST_USER_DATA:
        yield "userData", "ESXi takes at most 64 KiB; shorten it"
    if len(wanted.get("nics", [])) > _MOST_NICS:
        yield "nics", f"ESXi takes at most {_MOST_NICS}; remove some"
    if any("bridge" in nic or nic.get("vlan") for nic in wanted.get("nics", [])):
        yield "nics", "a NIC on ESXi joins a port group, which has the VLAN; give only network"
    if any("path" in disk and not is_disk_path(disk["path"]) for disk in wanted.get("disks", [])):
        yield "disks", 'give a path as "[DATASTORE] PATH.vmdk"'


def _no_cpu_hot_add(situation: Situation, change: Change) -> str | None:
    if "vcpus" not in situation.facts.get("hotAdd", []):
        return "CPU hot-add is off"
    cores = situation.facts.get("coresPerSocket", 1)
    return f"only whole sockets of {cores} cores can be added while it runs" if change.after % cores else None


def _no_memory_hot_add(situation: Situation, change: Change) -> str | None:
    facts = situation.facts
    if "memory" not in facts.get("hotAdd", []):
        return "memory hot-add is off"
    if change.after > facts.get("memoryLimit", change.after):
        return f"it can only grow to {format_size(facts['memoryLimit'])} while it runs"
    step = facts.get("memoryStep", 1)
    return f"only multiples of {step}MiB can be added while it runs" if (change.after - change.before) % step else None


RULES: Rules = {
    **MACHINE_RULES,
    Kind.ROOT_COPY: Rule(Impact.LIVE, "a root disk on ESXi is full already"),
    Kind.RENAME: Rule(Impact.LIVE, "its hostname follows at its next boot"),
    Kind.MEMORY_GROW: Rule(Impact.LIVE, hardware=True, reboot_reason=_no_memory_hot_add),
    Kind.VCPUS_GROW: Rule(Impact.LIVE, hardware=True, reboot_reason=_no_cpu_hot_add),
    Kind.DISK_RENAME: Rule(Impact.LIVE),
    Kind.DISK_GROW: Rule(Impact.LIVE, hardware=True, reboot_reason=not_hot_pluggable),
    Kind.PAUSE: Rule(Impact.REBOOT, "it is suspended"),
    Kind.HOST: refused("ESXi cannot migrate without vCenter; keep its host, or set hostUpdatePolicy to REPLACE"),
}

ESXI = Declaration(
    name="esxi",
    title="ESXi",
    guest_kind="VirtualMachine",
    supports=(
        *("storagePool", "imageChecksum", "rootDiskMode", "ephemeralDiskSize", "disks", "firmware"),
        *("userData", "sshKeys", "dns", "minion", "autostart", "restoreSnapshot"),
    ),
    rules=RULES,
    limits=limits,
    host_problems=partial(host_problems, pool_noun="datastore"),
    objects={"Image": "images", "Volume": "volume_store"},
    settings=(
        *("address", "username", "password", "next_password", "credstore", "thumbprint", "ca_bundle", "insecure"),
        *("datastore", "network", "guest_id"),
    ),
    client="pyvmomi",
    is_remote=True,
    reserves_memory=True,
    operations=["pulumi_salt_host.drivers.esxi.host.operations"],
)
