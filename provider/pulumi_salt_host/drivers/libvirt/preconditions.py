"""What only the host can know to stand in the way of a create or a plan. It is asked before anything is changed."""

from collections.abc import Iterable, Mapping
from typing import Any

from pulumi_salt_host.drivers.libvirt.disk_checks import check_new_disks, check_planned_disks
from pulumi_salt_host.drivers.libvirt.disks import Disks
from pulumi_salt_host.drivers.libvirt.domain import Domain, look_up
from pulumi_salt_host.drivers.libvirt.hypervisor import Hypervisor
from pulumi_salt_host.drivers.libvirt.markup import attribute, element, parse, render
from pulumi_salt_host.drivers.libvirt.properties import PROPERTIES, given
from pulumi_salt_host.drivers.libvirt.sizing import MOST_VCPUS, most_memory
from pulumi_salt_host.drivers.libvirt.snapshots import Snapshots, refuse_if_held
from pulumi_salt_host.guests.records import Record
from pulumi_salt_host.plan.changes import REBUILD_KINDS, Kind
from pulumi_salt_host.plan.planner import Plan
from pulumi_salt_host.protocol.concealing import is_secret
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import ROOT_DISK, Intent
from pulumi_salt_host.protocol.properties import GuestNic, GuestProperties
from pulumi_salt_host.protocol.words import format_size
from pulumi_salt_host.storage.formats import MIB

_SHORTER_SOCKET_PATHS = 9_007_000
# libvirt's messages hold 4 MiB of text, and the rest of the definition needs some of that.
_MOST_METADATA = 4 * MIB - 64 * 1024


def _check_name(hypervisor: Hypervisor, name: str) -> None:
    """libvirt puts its first 20 characters into the path of the agent's socket, which holds 107 bytes."""
    most = 36 if hypervisor.connection.getLibVersion() < _SHORTER_SOCKET_PATHS else 54
    if len(name[:20].encode()) > most:
        cure = "shorten it, or begin it with ASCII letters"
        raise HostError(Code.INVALID, f"name: this host takes at most {most} bytes in its first 20 characters; {cure}")


def _check_metadata(metadata: dict[str, str], intent: Intent) -> None:
    """Secret values are not in the definition."""
    entries = (e for e in metadata.items() if not is_secret(["metadata", e[0]], intent.get("secretPaths", [])))
    if sum(len(render(element("entry", key=key, value=value)).encode()) for key, value in entries) > _MOST_METADATA:
        raise HostError(Code.INVALID, "metadata: libvirt takes less than 4 MiB in all; shorten the metadata")


def _check_sizes(hypervisor: Hypervisor, wanted: Mapping[str, Any]) -> None:
    """What could not even be defined."""
    for name in (name for name in ("memory", "maxMemory") if wanted.get(name, 0) > most_memory(0)):
        bits = attribute(parse(hypervisor.connection.getCapabilities()), "host/cpu/maxphysaddr", "bits")
        if bits and wanted[name] > (most := most_memory(int(bits))):
            raise HostError(Code.INVALID, f"{name}: the host's CPU can address {format_size(most)}; give less")
    for name in ("vcpus", "maxVcpus"):
        if wanted.get(name, 0) > MOST_VCPUS:
            raise HostError(Code.INVALID, f"{name}: a machine on libvirt has at most {MOST_VCPUS}; give fewer")


def _check_memory(hypervisor: Hypervisor, size: int) -> None:
    """Linux gives one process no more than its memory and swap."""
    import psutil

    memory = hypervisor.connection.getInfo()[1]
    if size > max(memory * hypervisor.memory_ratio, memory + psutil.swap_memory().total // MIB):
        raise HostError(
            Code.REFUSED,
            f"memory: {format_size(size)} is more than the host's {format_size(memory)}; give less, or name a "
            "larger host. If the host overcommits that far, raise pulumi:memory_ratio on it",
        )


def _check_networks(hypervisor: Hypervisor, nics: Iterable[GuestNic]) -> None:
    for name in sorted({nic["network"] for nic in nics if "network" in nic}):
        if not hypervisor.connection.networkLookupByName(name).isActive():
            raise HostError(Code.REFUSED, f'nics: the network "{name}" is not active; start it')


def _check_running(plan: Plan, wanted: GuestProperties, domain: Domain, hypervisor: Hypervisor) -> None:
    """What matters only to a machine that runs on, or is started."""
    is_started = plan.stops or (plan.changes(Kind.START) and not domain.is_active())
    if not (is_started or domain.is_active()):
        return
    nics = [change.after for change in plan.changes(Kind.NIC_ADD, Kind.NIC_RELINK)]
    # A revert brings NICs of its own.
    if is_started and not plan.changes(Kind.RESTORE):
        leaving = {change.before["mac"] for change in plan.changes(Kind.NIC_REMOVE, Kind.NIC_RELINK)}
        nics += [nic for nic in domain.config().nics if nic["mac"] not in leaving]
    _check_networks(hypervisor, nics)
    if plan.changes(Kind.MEMORY_GROW, Kind.START):
        _check_memory(hypervisor, wanted.get("memory", 0))


def check_new(intent: Intent, hypervisor: Hypervisor, disks: Disks) -> None:
    wanted = intent["wanted"]
    _check_name(hypervisor, wanted["name"])
    _check_sizes(hypervisor, wanted)
    _check_metadata(wanted.get("metadata", {}), intent)
    for name, value in given(wanted):
        PROPERTIES[name].check(hypervisor, hypervisor.arch_of(wanted), value)
    check_new_disks(intent, hypervisor, disks)
    for disk in wanted.get("disks", []):
        if "path" in disk:
            disks.check_existing(disk, intent.get("replaces"))
    if wanted.get("powerState", "STOPPED") != "STOPPED":
        _check_networks(hypervisor, wanted.get("nics", []))
        _check_memory(hypervisor, wanted.get("memory", 0))


def check_plan(
    plan: Plan, intent: Intent, record: Record, domain: Domain, hypervisor: Hypervisor, disks: Disks
) -> None:
    slots, snapshots = disks.slots(domain.live()), Snapshots(domain, hypervisor.storage)
    for change in plan.changes(Kind.RESTORE):
        snapshots.check_revert(change.after)
    for change in plan.changes(Kind.RENAME):
        refuse_if_held("name", "a rename", snapshots.holding())
        if look_up(hypervisor.connection.lookupByName, change.after):
            raise HostError(Code.REFUSED, f'name: the host already has a guest named "{change.after}"')
    for change in plan.changes(*REBUILD_KINDS):
        if ROOT_DISK not in slots:
            raise HostError(Code.REFUSED, f"{change.property}: the VM has no root disk to rebuild; replace the VM")
        # Only a root of ours is kept for its snapshots, and libvirt 9 cannot revert to an external one.
        is_ours = slots[ROOT_DISK].volume and slots[ROOT_DISK].disk.is_this_guests_alone
        refuse_if_held(change.property, "a rebuild", snapshots.external() if is_ours else snapshots.holding())
    if any(change.property == "storagePool" for change in plan.changes(Kind.PROPERTY)):
        # Its cloud-init CD moves too, which the snapshots of an older root have.
        refuse_if_held("storagePool", f'moving disk "{ROOT_DISK}"', snapshots.holding())
    if plan.changes(Kind.ROOT_COPY) and not plan.changes(*REBUILD_KINDS):
        refuse_if_held("rootDiskMode", "copying its image in", snapshots.holding())
        if slots[ROOT_DISK].overlays:
            raise HostError(
                Code.REFUSED, "rootDiskMode: the VM's root disk has an external snapshot; commit that snapshot first"
            )
    for change in plan.changes(Kind.DISK_DETACH, Kind.DISK_DELETE):
        refuse_if_held(change.property, f'removing disk "{change.disk}"', snapshots.holding(slots[change.disk].path))
    for change in plan.changes(Kind.DISK_ADD):
        if "path" in change.after:
            disks.check_existing(change.after)
    check_planned_disks(plan, intent, domain, hypervisor, disks)
    for change in plan.changes(Kind.METADATA):
        _check_metadata(change.after, intent)
    if "instance" in record["origin"]:
        for change in plan.changes(Kind.RENAME):
            _check_name(hypervisor, change.after)
    if intent["wanted"].get("powerState") != "STOPPED":
        _check_running(plan, intent["wanted"], domain, hypervisor)
    if "owner" in record:
        growth = plan.changes(Kind.VCPUS_GROW, Kind.MEMORY_GROW, Kind.HEADROOM)
        _check_sizes(hypervisor, {change.property: change.after for change in growth})
    for change in plan.changes(Kind.PROPERTY):
        if change.property in PROPERTIES:
            PROPERTIES[change.property].check(hypervisor, domain.config().arch, change.after)
