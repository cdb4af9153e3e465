"""What only the host can know to stand in a plan's way. It is asked before anything is changed."""

from pulumi_salt_host.drivers.libvirt.disks import Disks
from pulumi_salt_host.drivers.libvirt.domain import Domain, look_up
from pulumi_salt_host.drivers.libvirt.hypervisor import Hypervisor
from pulumi_salt_host.drivers.libvirt.properties import PROPERTIES
from pulumi_salt_host.drivers.libvirt.snapshots import Snapshots
from pulumi_salt_host.plan.changes import REBUILD_KINDS, Kind
from pulumi_salt_host.plan.planner import Plan
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import ROOT_DISK
from pulumi_salt_host.protocol.words import quoted


def _refuse_if_held(name: str, action: str, snapshots: list[str]) -> None:
    if snapshots:
        raise HostError(
            Code.REFUSED, f"{name}: {action} would break the snapshot {quoted(snapshots)}; delete that first"
        )


def check_plan(plan: Plan, domain: Domain, hypervisor: Hypervisor, disks: Disks) -> None:
    slots, snapshots = disks.slots(domain.live()), Snapshots(domain, hypervisor.storage)
    for change in plan.changes(Kind.RESTORE):
        snapshots.check_revert(change.after)
    for change in plan.changes(Kind.RENAME):
        _refuse_if_held("name", "a rename", snapshots.holding())
        if look_up(hypervisor.connection.lookupByName, change.after):
            raise HostError(Code.REFUSED, f'name: the host already has a guest named "{change.after}"')
    for change in plan.changes(*REBUILD_KINDS):
        _refuse_if_held(change.property, "a rebuild", snapshots.holding())
        if ROOT_DISK not in slots:
            raise HostError(Code.REFUSED, f"{change.property}: it has no root disk to rebuild; replace it")
    if plan.changes(Kind.ROOT_COPY) and not plan.changes(*REBUILD_KINDS):
        _refuse_if_held("rootDiskMode", "copying its image in", snapshots.holding())
        if slots[ROOT_DISK].overlays:
            raise HostError(Code.REFUSED, "rootDiskMode: its root disk has an external snapshot; commit that first")
    for change in plan.changes(Kind.DISK_DETACH, Kind.DISK_DELETE):
        _refuse_if_held(change.property, f'removing disk "{change.disk}"', snapshots.holding(slots[change.disk].path))
    for change in plan.changes(Kind.DISK_ADD):
        if "path" in change.after:
            disks.check_existing(change.after["path"])
    for change in plan.changes(Kind.DISK_GROW):
        slot = slots[change.disk]
        if slot.disk.element.get("type") == "block" or not slot.path.startswith("/"):
            raise HostError(Code.REFUSED, f"{change.property}: {slot.path} is no file; grow it by hand, then refresh")
    for change in plan.changes(Kind.NIC_ADD, Kind.NIC_RELINK) if domain.is_active() else ():
        if (name := change.after.get("network")) and not hypervisor.connection.networkLookupByName(name).isActive():
            raise HostError(Code.REFUSED, f'nics: the network "{name}" is not active; start it')
    for change in plan.changes(Kind.PROPERTY):
        if change.property in PROPERTIES:
            PROPERTIES[change.property].check(hypervisor, change.after)
