"""A guest against the program's other guests, and against those that its host has."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import cast

from pulumi_salt_host.plan.declaration import Problem
from pulumi_salt_host.plan.nics import nics_after
from pulumi_salt_host.plan.unknowns import known_part
from pulumi_salt_host.protocol.errors import HostError
from pulumi_salt_host.protocol.messages import GuestView
from pulumi_salt_host.protocol.properties import GuestProperties
from pulumi_salt_host.protocol.words import described, format_size, stack_of
from pulumi_salt_provider.errors import InvalidInputs
from pulumi_salt_provider.fleet.claims import Claim, Holder, claims_of, clashes
from pulumi_salt_provider.framework.naming import filled
from pulumi_salt_provider.framework.resource import Request, Services
from pulumi_salt_provider.framework.values import Values
from pulumi_salt_provider.models.any_guest import AnyGuest
from pulumi_salt_provider.resources.guests.diff import UpdatePlan
from pulumi_salt_provider.transport.once import Once


def _report(request: Request, found: Iterable[tuple[bool, Problem]]) -> None:
    problems = []
    for is_sure, (name, reason) in found:
        if is_sure:
            problems.append((name, reason))
        else:
            request.tell("warning", f"{name}: {reason}")
    if problems:
        raise InvalidInputs(*problems)


def _is_up(guest: GuestProperties) -> bool:
    return guest.get("powerState") != "STOPPED"


class Conflicts:
    def __init__(self, kind: str, services: Services) -> None:
        self._kind = kind
        self._services = services
        self._claims = services.claims
        self._once = Once()
        # By host, and by id or URN.
        self._memory: dict[str, dict[str, int]] = {}

    def enter_new(self, request: Request, inputs: Values, host: str) -> None:
        guest = cast(GuestProperties, known_part(inputs.with_unknowns(AnyGuest)))
        if "name" in filled(inputs):
            guest.pop("name", None)
        claims, is_up = claims_of(guest, self._kind), _is_up(guest) and "powerState" not in inputs.unknown
        self._enter(request, Holder(f'the resource "{request.name}"', host, is_up, claims), claims)

    def enter_existing(self, request: Request, news: Values, ahead: UpdatePlan) -> None:
        live, wanted = ahead.view["properties"], ahead.intent["wanted"]
        changed = {step.change.property for step in ahead.plan.steps}
        guest = cast(GuestProperties, {name: value for name, value in live.items() if name not in changed})
        guest.update(cast(GuestProperties, {name: value for name, value in wanted.items() if name in changed}))
        if "nics" in changed and "nics" in wanted:
            guest["nics"] = nics_after(live["nics"], wanted["nics"])
        claims, is_up = claims_of(guest, self._kind), _is_up(guest) and "powerState" not in news.unknown
        new = claims if "host" in changed else claims - claims_of(live, self._kind) if changed else frozenset()
        new |= {claim for claim in claims if claim.property == "nics" and is_up and not _is_up(live)}
        self._enter(request, Holder(f'the resource "{request.name}"', guest.get("host", ""), is_up, new), claims)

    async def check_host(self, request: Request) -> None:
        """Its host refuses names and disks itself. This stack's guests count as the program has them, or will go."""
        own = self._claims.holder(request.urn)
        if not (own and (new := sorted(claim for claim in own.new if claim.property == "nics"))):
            return
        holders = await self._once.ask(own.host, lambda: self._holders(own.host, stack_of(request.urn)))
        in_program = self._services.planned.diffed.values()
        for claim in new:
            others = (holder for guest_id, holder in holders[claim] if guest_id not in in_program)
            _report(request, clashes(claim, own, others))

    async def warn_of_memory(self, request: Request, host: str, guest: str, size: int, room: int) -> None:
        """`guest` is its id or URN. It runs with that much."""
        running = await self._guests(self._kind, host)
        sizes = self._memory.setdefault(host, {})
        if not sizes:
            sizes |= {view["id"]: view["properties"]["memory"] for view in running if _is_up(view["properties"])}
        has_grown, sizes[guest] = size > sizes.get(guest, 0), size
        if has_grown and (total := sum(sizes.values())) > room:
            amounts = f"{format_size(total)} in all, and the host has only {format_size(room)}"
            request.tell("warning", f'memory: the machines that run on "{host}" would have {amounts}')

    def _enter(self, request: Request, holder: Holder, claims: frozenset[Claim]) -> None:
        _report(request, self._claims.enter(request.urn, holder, claims))

    async def _guests(self, kind: str, host: str) -> list[GuestView]:
        # It may lack that driver. Silence is told by the validation.
        with suppress(HostError):
            return list((await self._services.hosts[kind].inventory(host))["guests"].values())
        return []

    async def _holders(self, host: str, stack: str) -> dict[Claim, list[tuple[str, Holder]]]:
        holders: dict[Claim, list[tuple[str, Holder]]] = defaultdict(list)
        for views in await asyncio.gather(*(self._guests(kind, host) for kind in self._services.hosts)):
            for view in (view for view in views if stack_of(view["facts"].get("owner", "")) != stack):
                guest, owner = view["properties"], view["facts"].get("owner")
                holder = Holder(described(owner) if owner else f'the guest "{guest["name"]}"', host, _is_up(guest))
                for claim in claims_of(guest, "", view["facts"].get("addresses")):
                    holders[claim].append((view["id"], holder))
        return holders
