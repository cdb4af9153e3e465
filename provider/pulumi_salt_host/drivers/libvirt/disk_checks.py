"""What a host's pools and disks have against a create or a plan. Nothing is changed here."""

from collections.abc import Iterator, Mapping
from typing import Any, cast

from pulumi_salt_host.drivers.libvirt.disks import Disks
from pulumi_salt_host.drivers.libvirt.domain import Domain, look_up
from pulumi_salt_host.drivers.libvirt.hypervisor import Hypervisor
from pulumi_salt_host.drivers.libvirt.layout import Slot
from pulumi_salt_host.drivers.libvirt.pools.base import BlockPool
from pulumi_salt_host.drivers.libvirt.room import Need, check_room, check_unit
from pulumi_salt_host.drivers.libvirt.snapshots import Snapshots, refuse_if_held
from pulumi_salt_host.drivers.libvirt.storage import Storage
from pulumi_salt_host.drivers.libvirt.view import disk_size
from pulumi_salt_host.plan.changes import REBUILD_KINDS, Kind
from pulumi_salt_host.plan.planner import Plan
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import EPHEMERAL_DISK, ROOT_DISK, Intent
from pulumi_salt_host.storage.formats import MIB

_SIZE_OF = {ROOT_DISK: "rootDiskSize", EPHEMERAL_DISK: "ephemeralDiskSize"}


def _wanted_sizes(intent: Intent) -> dict[str, int]:
    """In bytes, by disk."""
    wanted = cast(Mapping[str, Any], intent["wanted"])
    sizes = {disk["name"]: disk["size"] for disk in wanted.get("disks", []) if "size" in disk and "path" not in disk}
    sizes |= {disk: wanted[name] for disk, name in _SIZE_OF.items() if wanted.get(name)}
    return {disk: size * MIB for disk, size in sizes.items()}


def _check_size(storage: Storage, intent: Intent, disk: str, pool: str) -> None:
    name, size = _SIZE_OF.get(disk, "disks"), _wanted_sizes(intent).get(disk)
    # A flavor's size is only a minimum.
    if size and name not in intent.get("filled", []):
        check_unit(storage, name, pool, size)


def _check_root_mode(storage: Storage, intent: Intent, pool: str) -> None:
    if intent["wanted"].get("rootDiskMode") == "LINKED" and isinstance(storage.pool(pool), BlockPool):
        cure = "remove it, or name a pool of files"
        raise HostError(Code.INVALID, f'rootDiskMode: a root disk in the pool "{pool}" is always FULL; {cure}')


def _replaced_disks(intent: Intent, hypervisor: Hypervisor, disks: Disks) -> list[str]:
    handle = intent.get("replaces") and look_up(hypervisor.connection.lookupByUUIDString, intent["replaces"])
    slots = disks.slots(Domain(handle, hypervisor.deadlines).config()) if handle else {}
    return [slot.path for name, slot in slots.items() if name in (*_SIZE_OF, *intent.get("disposable", []))]


def check_new_disks(intent: Intent, hypervisor: Hypervisor, disks: Disks, image_size: int = 0) -> None:
    """`image_size` is in MiB. A preview leaves out a pool that is unknown, or that the same run makes."""
    wanted, storage = intent["wanted"], hypervisor.storage
    home = wanted.get("storagePool")
    pools = dict.fromkeys(_SIZE_OF, home) | {d["name"]: d.get("storagePool", home) for d in wanted.get("disks", [])}
    sizes = _wanted_sizes(intent)
    sizes[ROOT_DISK] = max(sizes.get(ROOT_DISK, 0), image_size * MIB)
    needs = []
    for disk, size in sizes.items():
        if pool := pools[disk]:
            _check_size(storage, intent, disk, pool)
            needs.append(Need("storagePool" if disk in _SIZE_OF else "disks", pool, size))
    if home:
        _check_root_mode(storage, intent, home)
    check_room(storage, needs, _replaced_disks(intent, hypervisor, disks))


def moved_disks(plan: Plan, slots: Mapping[str, Slot]) -> dict[str, str]:
    """The pool that each goes to."""
    moved = {change.disk: change.after["storagePool"] for change in plan.changes(Kind.DISK_MOVE)}
    for change in plan.changes(Kind.PROPERTY):
        if change.property == "storagePool":
            moved |= {name: change.after for name in _SIZE_OF if name in slots and name not in plan.wipes}
    return moved


def _check_move(name: str, slot: Slot, domain: Domain, storage: Storage) -> None:
    subject, action = "storagePool" if name in _SIZE_OF else "disks", f'moving disk "{name}"'
    if not (slot.volume and slot.disk.is_this_guests_alone and storage.can_be_copied(slot.disk, domain.live())):
        reason = "is encrypted, shared or on several targets" if slot.volume else "was not made by the provider"
        raise HostError(Code.REFUSED, f'{subject}: disk "{name}" {reason}; move it by hand, then refresh')
    if slot.overlays:
        raise HostError(Code.REFUSED, f'{subject}: disk "{name}" has an external snapshot; commit that snapshot first')
    refuse_if_held(subject, action, Snapshots(domain, storage).holding(slot.path))
    storage.require_reach(slot.path, slot.volume.get("mount"))


def _needs(plan: Plan, intent: Intent, domain: Domain, storage: Storage, disks: Disks) -> Iterator[Need]:
    slots, wanted = disks.slots(domain.live()), _wanted_sizes(intent)
    home = intent["wanted"].get("storagePool") or disks.home_pool(domain.live())
    moved = {name: pool for name, pool in moved_disks(plan, slots).items() if storage.pool_of(slots[name].path) != pool}
    rebuilt = plan.wipes & slots.keys() & _SIZE_OF.keys() if plan.changes(*REBUILD_KINDS) else set()
    rebuilt -= {change.disk for change in plan.changes(Kind.DISK_DELETE)}

    def size_in(pool: str, name: str) -> int:
        _check_size(storage, intent, name, pool)
        return max(wanted.get(name, 0), (disk_size(domain, slots[name], storage) or 0) * MIB)

    for name, pool in moved.items():
        _check_move(name, slots[name], domain, storage)
        size, data = size_in(pool, name), storage.allocation(storage.chain(slots[name].disk))
        yield Need("storagePool" if name in _SIZE_OF else "disks", pool, size, min(size, data))
    if rebuilt:
        _check_root_mode(storage, intent, home)
    # The old disks are there until the new ones are whole.
    yield from (Need("storagePool", home, size_in(home, name)) for name in sorted(rebuilt))
    for change in plan.changes(Kind.DISK_ADD):
        if "path" not in change.after and not disks.comes_back(change.disk):
            _check_size(storage, intent, change.disk, pool := change.after.get("storagePool") or home)
            yield Need(change.property, pool, change.after["size"] * MIB)
    for change in plan.changes(Kind.DISK_GROW):
        if change.disk not in moved and change.disk not in rebuilt:
            slot = slots[change.disk]
            holder = storage.at(slot.top)
            if storage.is_namesake(slot.disk):
                raise HostError(
                    Code.REFUSED, f"{change.property}: {slot.top} is in no pool; grow it by hand, then refresh"
                )
            if problem := holder.growth_problem(slot.top, slot.disk.format):
                raise HostError(Code.REFUSED, f"{change.property}: {problem}")
            if holder.is_thick:
                _check_size(storage, intent, change.disk, holder.name)
                # A run that was cut short may have grown it for a QEMU that does not know yet.
                if (more := change.after * MIB - holder.allocation(slot.top)) > 0:
                    yield Need(change.property, holder.name, more, grown=slot.top)


def check_planned_disks(plan: Plan, intent: Intent, domain: Domain, hypervisor: Hypervisor, disks: Disks) -> None:
    storage = hypervisor.storage
    if plan.changes(Kind.DISK_MOVE, Kind.PROPERTY, Kind.DISK_ADD, Kind.DISK_GROW, *REBUILD_KINDS):
        needs = list(_needs(plan, intent, domain, storage, disks))
        slots = disks.slots(domain.live())
        deleted = [slots[change.disk].path for change in plan.changes(Kind.DISK_DELETE)]
        # An update first deletes what an earlier one has left. A rebuild's disks are made before any other goes.
        leaving = disks.left_over() + ([] if plan.changes(*REBUILD_KINDS) else deleted)
        check_room(storage, needs, leaving)
