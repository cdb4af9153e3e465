"""The hosts that keep one object. Its facts have them as `members`: each machine's fingerprint, and the id there."""

import asyncio
from collections.abc import Awaitable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, TypedDict

from pulumi_salt_host.drivers.registry import DRIVERS
from pulumi_salt_host.guests import objects
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.objects import ObjectVerdict, ObjectView
from pulumi_salt_host.protocol.words import stack_of
from pulumi_salt_provider.fleet.hosts import Hosts
from pulumi_salt_provider.fleet.objects import naming_drivers_with
from pulumi_salt_provider.framework.resource import Request, Services, Stored
from pulumi_salt_provider.transport.caller import Caller


class Member(TypedDict):
    machine: str
    id: str


Found = dict[str, tuple[Member, ObjectView]]


def merged(views: list[ObjectView], before: Mapping[str, Any], was_uneven: Collection[str]) -> tuple[Any, list[str]]:
    """One value for each property, and the names of those that differ between hosts. A value that drifted wins."""
    properties, uneven = {}, []
    for name in dict.fromkeys(name for view in views for name in view["properties"]):
        values = [view["properties"].get(name) for view in views]
        if any(value != values[0] for value in values):
            uneven.append(name)
            values.sort(key=lambda value: (value == before.get(name)) != (name in was_uneven))
        properties[name] = values[0]
    return {name: value for name, value in properties.items() if value is not None}, uneven


async def reachable_members(services: Services, old: Stored) -> dict[str, Member]:
    """Without the hosts whose keys the master has deleted. If none were left, silence would pass for absence."""
    members: dict[str, Member] = old.facts["members"]
    return {host: member for host, member in members.items() if await services.dispatcher.has_host(host)} or members


async def on_each(work: Mapping[str, Awaitable[tuple[Member, ObjectView] | None]]) -> tuple[Found, list[HostError]]:
    """Each error has its host as its details."""
    found, errors = {}, []
    for host, outcome in zip(work, await asyncio.gather(*work.values(), return_exceptions=True), strict=True):
        if isinstance(outcome, HostError):
            errors.append(HostError(outcome.code, outcome.message, host))
        elif isinstance(outcome, BaseException):
            raise outcome
        elif outcome:
            found[host] = outcome
    return found, errors


@dataclass(frozen=True)
class MemberCalls:
    """What one request of the engine's asks of those hosts."""

    services: Services
    request: Request
    kind: str
    driver: str

    async def validate(self, hosts: list[str], wanted: Any, replaced: Stored | None, own_id: str | None = None) -> None:
        """A new one on each. `replaced` is deleted first."""

        async def validate(host: str) -> ObjectVerdict:
            if own_id and own_id in (await self.services.objects.listed(host, self.driver, self.kind))["objects"]:
                return {"interrupted": [], "warnings": []}
            former = replaced.facts["members"].get(host, {}).get("id") if replaced else None
            with naming_drivers_with(self.kind):
                return await self._hosts.at(host).call(
                    objects.validate_new_object, self.kind, self.request.urn, wanted, former
                )

        self._warn(await asyncio.gather(*map(validate, hosts)))

    async def interrupted(self, members: Mapping[str, Member], wanted: Any, unset: list[str]) -> list[str]:
        """Has each validate an update, and returns the running guests that it would cut off."""
        asked = (
            self._hosts.at(host).call(objects.validate_object_update, self.kind, member["id"], wanted, unset)
            for host, member in members.items()
        )
        self._warn(verdicts := await asyncio.gather(*asked))
        return [f'{name} on "{host}"' for host, v in zip(members, verdicts, strict=True) for name in v["interrupted"]]

    async def create(self, host: str, object_id: str, wanted: Any) -> tuple[Member, ObjectView]:
        machine = (await self._hosts.describe(host))["machine"]
        with naming_drivers_with(self.kind):
            view = await self._writing(host).call(objects.create_object, self.kind, object_id, self.request.urn, wanted)
        return {"machine": machine, "id": view["id"]}, view

    async def confirm(self, host: str, object_id: str) -> None:
        await self._hosts.at(host).call(objects.confirm_object, self.kind, object_id)

    async def add(self, host: str, object_id: str, wanted: Any) -> tuple[Member, ObjectView]:
        member, view = await self.create(host, object_id, wanted)
        await self.confirm(host, member["id"])
        return member, view

    async def update(
        self, host: str, member: Member, wanted: Any, unset: list[str], may_interrupt: bool
    ) -> tuple[Member, ObjectView]:
        return member, await self._writing(host).call(
            objects.update_object, self.kind, member["id"], self.request.urn, wanted, unset, may_interrupt
        )

    async def delete(self, host: str, old: Stored) -> None:
        member, stacks = old.facts["members"][host], [old.facts.get("stack", ""), stack_of(self.request.urn)]
        await self._writing(host).call(objects.delete_object, self.kind, member["id"], member["machine"], stacks)

    async def leave(self, host: str, old: Stored) -> tuple[Member, ObjectView] | None:
        """Its guests may move off later in this run, so being in use is no failure."""
        try:
            await self.delete(host, old)
        except HostError as error:
            if error.code is not Code.IN_USE:
                raise
            self.request.tell("warning", f"{error.message}. Each `up` tries again")
            member = old.facts["members"][host]
            return member, (await self.services.objects.listed(host, self.driver, self.kind))["objects"][member["id"]]
        return None

    @property
    def _hosts(self) -> Hosts:
        return self.services.hosts[DRIVERS[self.driver].guest_kind]

    def _writing(self, host: str) -> Caller:
        self.services.objects.note_write(host, self.driver, self.kind)
        return self._hosts.writing(host, self.request.timeout, self.request.status)

    def _warn(self, verdicts: list[ObjectVerdict]) -> None:
        for warning in dict.fromkeys(warning for verdict in verdicts for warning in verdict["warnings"]):
            self.request.tell("warning", warning)
