"""Chooses a host. Pure."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from pulumi_salt_host.protocol.properties import VirtualMachineDevice
from pulumi_salt_host.protocol.words import format_size, quoted, stack_of
from pulumi_salt_provider.errors import InvalidInputs

# So that containers without a limit do not all go to one host.
_LEAST_WEIGHT = 64
_NAMES_SHOWN = 10
# `pulumi-salt summary` reads the host after it.
PLACED = "it is placed on "
DRAINED = "it is drained"
# Among a guest's groups: its spread group once more, if `up` may move it to spread that.
MOVES_FOR = "movesFor"


@dataclass(frozen=True)
class Tenant:
    """A guest that is on a host, or is about to be."""

    name: str
    host: str = ""
    driver: str = ""
    vcpus: int = 0
    memory: int = 0
    groups: Mapping[str, str] = field(default_factory=dict)
    devices: Sequence[VirtualMachineDevice] = ()
    """All that it wants, if it gets any in this run. Its host tells those that it has."""
    disks: Mapping[str, int] = field(default_factory=dict)
    """What it has still to get on its host, by pool. The host's usual pool has no name."""
    may_double_up: bool = False
    id: str = ""

    def shares(self, relation: str, other: "Tenant") -> bool:
        return relation in self.groups and self.groups[relation] == other.groups.get(relation)


@dataclass(frozen=True)
class Candidate:
    host: str
    vcpus: int = 0
    memory: int = 0
    problem: str | None = None
    pools: Mapping[str, int] = field(default_factory=dict)
    """What is free in each."""
    usual_pool: str = ""
    thick_pools: Collection[str] = ()


def groups_of(urn: str, placement: Mapping[str, object]) -> dict[str, str]:
    """Their names begin with the stack's, since other stacks share the hosts."""
    return {name: f"{stack_of(urn)}::{placement[name]}" for name in ("spread", "together") if name in placement}


def group_name(group: str) -> str:
    return group.split("::", 2)[2]


def _pools_too_small(guest: Tenant, candidate: Candidate, tenants: Sequence[Tenant]) -> Iterator[tuple[str, int, int]]:
    """Each with what is free, and what the guest needs."""

    def by_pool(*guests: Tenant) -> Counter[str]:
        sizes: Counter[str] = Counter()
        for pool, size in (disk for each in guests for disk in each.disks.items()):
            sizes[pool or candidate.usual_pool] += size
        return sizes

    taken = by_pool(*tenants)
    for pool, size in by_pool(guest).items():
        if pool in candidate.pools and max(size, 1) > (free := max(candidate.pools[pool] - taken[pool], 0)):
            yield pool, free, size


def _obstacle(guest: Tenant, candidate: Candidate, tenants: Sequence[Tenant], partners: Sequence[Tenant]) -> str | None:
    if candidate.problem:
        return candidate.problem
    if partners and all(partner.host != candidate.host for partner in partners):
        return f'the together group "{group_name(guest.groups["together"])}" is on "{partners[0].host}"'
    for tenant in tenants:
        if guest.shares("spread", tenant) and not guest.may_double_up:
            return f'it has "{tenant.name}" of the spread group "{group_name(guest.groups["spread"])}"'
        if (tenant.name, tenant.driver) == (guest.name, guest.driver):
            return f'it has a guest named "{guest.name}"'
    free = candidate.memory - sum(tenant.memory for tenant in tenants)
    if guest.memory > free:
        return f"it has {format_size(max(free, 0))} of memory free, and this needs {format_size(guest.memory)}"
    for pool, free, size in _pools_too_small(guest, candidate, tenants):
        if not candidate.pools[pool]:
            return f'its pool "{pool}" is full'
        if pool in candidate.thick_pools:
            return f'its pool "{pool}" has {format_size(free)} free, and this needs {format_size(max(size, 1))}'
    return None


def _no_room(obstacles: Mapping[str, str | None]) -> InvalidInputs:
    hosts_by_reason: dict[str | None, list[str]] = {}
    for host, reason in sorted(obstacles.items()):
        hosts_by_reason.setdefault(reason, []).append(host)
    lines = [
        f"\n  {quoted(hosts[:_NAMES_SHOWN])}{f' and {more} more' if more > 0 else ''}: {reason}"
        for reason, hosts in hosts_by_reason.items()
        for more in [len(hosts) - _NAMES_SHOWN]
    ]
    is_for_spread = any("of the spread group" in str(reason) for reason in hosts_by_reason)
    cure = "set spreadPolicy to PREFERRED" if is_for_spread else "relax the guest's requirements"
    return InvalidInputs(("placement", f"no host fits; add one, make room, or {cure}.{''.join(lines)}"))


def _by_host(tenants: Sequence[Tenant]) -> dict[str, list[Tenant]]:
    by_host: dict[str, list[Tenant]] = defaultdict(list)
    for tenant in tenants:
        by_host[tenant.host].append(tenant)
    return by_host


def obstacles_to(guest: Tenant, candidates: Sequence[Candidate], tenants: Sequence[Tenant]) -> dict[str, str | None]:
    """By host."""
    by_host = _by_host(tenants)
    # Partners on a host that is being drained will follow.
    drained = [candidate.host for candidate in candidates if candidate.host == guest.host and candidate.problem]
    partners = [tenant for tenant in tenants if guest.shares("together", tenant) and tenant.host not in drained]
    return {c.host: _obstacle(guest, c, by_host[c.host], partners) for c in candidates}


def choose(guest: Tenant, candidates: Sequence[Candidate], tenants: Sequence[Tenant]) -> str:
    """`guest.host` is where it is now, or its forerunner. It stays there, unless another has fewer of its group."""
    by_host, obstacles = _by_host(tenants), obstacles_to(guest, candidates, tenants)

    def room(candidate: Candidate) -> tuple[int, ...]:
        there = by_host[candidate.host]
        return (
            -sum(guest.shares("spread", tenant) for tenant in there),
            candidate.host == guest.host,
            # A thin disk may be larger than its pool, but is better off where it is not.
            not any(_pools_too_small(guest, candidate, there)),
            candidate.memory - sum(max(tenant.memory, _LEAST_WEIGHT) for tenant in there),
            candidate.vcpus - sum(tenant.vcpus for tenant in there),
        )

    if fitting := [candidate for candidate in candidates if not obstacles[candidate.host]]:
        return max(fitting, key=room).host
    raise _no_room(obstacles)


def moves_to_spread(members: Sequence[Tenant], movable: Collection[str], hosts: Collection[str]) -> dict[str, str]:
    """The fewest that even a group out over the hosts that fit: the new host of each, by id.

    Members that are about to leave a drained host have no host. The answer does not depend on their order, so that
    every preview names the same guests.
    """
    counts = Counter(dict.fromkeys(hosts, 0))
    counts.update(member.host for member in members if member.host)
    waiting = sorted((m for m in members if m.id in movable and m.host), key=lambda m: (m.name, m.id))
    moves: dict[str, str] = {}

    def emptiest() -> str:
        return min(sorted(hosts), key=counts.__getitem__)

    for _ in (member for member in members if hosts and not member.host):
        counts[emptiest()] += 1
    while hosts and waiting:
        member, host = max(reversed(waiting), key=lambda member: counts[member.host]), emptiest()
        if counts[member.host] - counts[host] < 2:
            break
        waiting.remove(member)
        counts.update({member.host: -1, host: 1})
        moves[member.id] = host
    return moves
