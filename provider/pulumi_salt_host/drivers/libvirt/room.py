"""Whether pools can take the disks that are to be made, grown or moved. Sizes are in bytes."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from pulumi_salt_host.drivers.libvirt.storage import Storage
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.words import format_size
from pulumi_salt_host.storage.formats import MIB, in_mib


@dataclass(frozen=True)
class Need:
    property: str
    pool: str
    size: int
    """What a pool whose disks are thick gives up."""
    data: int = 0
    """What is written at once, which a thin one gives up."""
    grown: str = ""
    """The path of the disk, if it exists."""


def check_room(storage: Storage, needs: Iterable[Need], leaving: Collection[str] = ()) -> None:
    """`leaving` has the disks that are deleted first."""
    by_pool: dict[str, list[Need]] = {}
    for need in needs:
        by_pool.setdefault(need.pool, []).append(need)
    for name, its_needs in by_pool.items():
        pool = storage.pool(name)
        needed = sum(pool.rounded(need.size) if pool.is_thick else need.data for need in its_needs)
        if max(needed, 1) <= (free := pool.free()):
            continue
        free += storage.allocation(path for path in leaving if storage.at(path) is pool and pool.exists(path))
        free += sum(
            pool.left_over(path) for path in {*leaving, *(n.grown for n in its_needs)} if storage.at(path) is pool
        )
        if max(needed, 1) > free:
            amounts = f"it has {format_size(free // MIB)} free"
            amounts += f", and {format_size(in_mib(needed))} are needed" * bool(needed)
            cure = "make room, or name another pool"
            raise HostError(Code.REFUSED, f'{its_needs[-1].property}: the pool "{name}" is full: {amounts}; {cure}')


def check_unit(storage: Storage, name: str, pool: str, size: int) -> None:
    """A disk that came out larger than the program says would have to shrink at the next `up`."""
    if (rounded := storage.pool(pool).rounded(size)) != size:
        unit = format_size(in_mib(storage.pool(pool).unit))
        cure = f"give {format_size(in_mib(rounded))}"
        raise HostError(Code.INVALID, f'{name}: each disk in the pool "{pool}" is a multiple of {unit}; {cure}')
