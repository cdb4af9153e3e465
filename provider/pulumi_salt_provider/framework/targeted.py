"""An object that is kept the same on one host, or on every host that matches a target."""

import asyncio
import uuid
from collections.abc import Awaitable, Collection, Mapping
from dataclasses import replace
from typing import Any, ClassVar

from pulumi_salt_host.drivers.registry import OWN_DRIVERS
from pulumi_salt_host.plan.planner import Step, property_step
from pulumi_salt_host.plan.rules import BOOKKEEPING, Impact
from pulumi_salt_host.plan.unknowns import UNKNOWN, has_unknown
from pulumi_salt_host.protocol.errors import HostError
from pulumi_salt_host.protocol.objects import ObjectView
from pulumi_salt_host.protocol.words import nearest, quoted, stack_of
from pulumi_salt_host.salt.master.stacks import Listing
from pulumi_salt_provider.errors import InvalidInputs, ProviderError
from pulumi_salt_provider.fleet.objects import require_same_machine, view_in
from pulumi_salt_provider.fleet.planned import Offer
from pulumi_salt_provider.framework.handler import Changes, Handler, Live
from pulumi_salt_provider.framework.members import Found, Member, MemberCalls, merged, on_each, reachable_members
from pulumi_salt_provider.framework.naming import filled
from pulumi_salt_provider.framework.resource import Request, Services, Stored
from pulumi_salt_provider.framework.values import Values, as_paths, to_mib, to_text
from pulumi_salt_provider.models.base import Mark
from pulumi_salt_provider.models.shapes import marked, properties_of

_WHERE = ("host", "target")


class TargetedHandler(Handler):
    named_within = _WHERE
    driver: ClassVar[str] = OWN_DRIVERS["VirtualMachine"]
    offer: ClassVar[Offer | None] = None
    """What guests that come later in a run can name it as."""
    changing: ClassVar[tuple[str, ...]] = ()
    """The outputs that change by themselves, and so are no drift."""

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self.kind = self.model.__name__
        self.hosts: dict[str, list[str]] = {}
        """By URN: where each resource that was checked belongs, unless that is unknown."""
        self._may_interrupt: set[str] = set()

    def defaults(self, wanted: Mapping[str, Any]) -> dict[str, Any]:
        """For a new one, and for a property that the program drops. One that has no default here is unset."""
        return {}

    def to_send(self, inputs: Values, old: Stored | None, ignored: Collection[str] = ()) -> tuple[Any, list[str]]:
        """The properties for a host, and the names of those that it is to unset."""
        given = {name: value for name, value in self.wanted(inputs, ignored).items() if name not in _WHERE}
        if old is None:
            return self.defaults(given) | given | {"secretPaths": inputs.listed_secrets}, []
        for name in filled(inputs):
            given.pop(name, None)
        dropped, usual = self._dropped(old, inputs), self.defaults(to_mib(self.model, old.outputs.public) | given)
        given |= {name: usual[name] for name in dropped if name in usual}
        return given | {"secretPaths": inputs.listed_secrets}, [name for name in dropped if name not in usual]

    async def hosts_for(self, inputs: Values) -> list[str]:
        if sum(name in inputs.plain for name in _WHERE) != 1:
            raise InvalidInputs(("host", "give host or target, and not both"))
        if "host" in inputs.plain:
            return [inputs.plain["host"]]
        if hosts := await self.services.survey.matching(inputs.plain["target"], self.driver):
            return hosts
        raise InvalidInputs(
            ("target", f"no host with {self.driver} matches it; correct the target, or add such a host")
        )

    async def check(self, request: Request, inputs: Values, olds: Values) -> Values:
        if not inputs.unknown & {*_WHERE}:
            self.hosts[request.urn] = await self.hosts_for(inputs)
        return inputs

    async def plan(
        self, request: Request, old: Stored, news: Values, ignored: Collection[str], checked: bool
    ) -> Changes:
        wanted, unset = self.to_send(news, old, ignored)
        steps = self.property_steps(old, news, wanted, unset)
        if any(step.impact is Impact.REPLACE and not step.change.unknown for step in steps):
            # Its deletion is refused while anything uses it, and takes no data.
            return Changes([replace(step, consented=True) for step in steps])
        hosts = self.hosts.get(request.urn) if checked else None
        if hosts and not has_unknown(wanted):
            steps = await self._as_hosts_judge(request, old, hosts, steps, wanted, unset)
        if any(step.impact > Impact.LIVE for step in steps):
            self._may_interrupt.add(request.urn)
        return Changes([*steps, *self._host_steps(old, news, hosts)])

    def property_steps(
        self, old: Stored, news: Values, wanted: Mapping[str, Any], unset: Collection[str]
    ) -> list[Step]:
        live, uneven = to_mib(self.model, old.outputs.public), old.facts.get("uneven", [])
        after = {name: value for name, value in wanted.items() if name != "secretPaths"} | dict.fromkeys(unset)
        shown = to_text(self.model, {name: value for name, value in after.items() if value is not None}) | news.plain
        return [
            self.step(old, news, name, shown.get(name, "none"))
            for name, value in after.items()
            if value != live.get(name) or name in uneven
        ]

    async def validate(self, request: Request, inputs: Values, old: Stored, may_write: bool) -> None:
        await self._calls(request).validate(await self.hosts_for(inputs), self.to_send(inputs, None)[0], old)

    async def preview_create(self, request: Request, inputs: Values) -> None:
        if not inputs.unknown:
            with request.warning_of_silence():
                await self._calls(request).validate(self.hosts[request.urn], self.to_send(inputs, None)[0], None)

    async def create(self, request: Request, inputs: Values) -> Live:
        hosts, (wanted, _), object_id = await self.hosts_for(inputs), self.to_send(inputs, None), str(uuid.uuid4())
        # So that no host is changed if another refuses.
        await self._calls(request).validate(hosts if len(hosts) > 1 else [], wanted, None)
        found, errors = await on_each({host: self._calls(request).create(host, object_id, wanted) for host in hosts})
        if not found:
            raise errors[0]
        return self.live(next(iter(found.values()))[0]["id"], found, inputs, None, stack_of(request.urn), errors)

    async def confirm(self, request: Request, made: Live, inputs: Values) -> Live:
        members: dict[str, Member] = made.facts["members"]
        await asyncio.gather(*(self._calls(request).confirm(host, member["id"]) for host, member in members.items()))
        return made

    def listings(self, stored: Stored) -> list[Listing]:
        return [(host, self.driver, self.kind) for host in stored.facts["members"]]

    async def read(self, old: Stored) -> Live | None:
        async def read(host: str, member: Member) -> ObjectView | None:
            listed = await self.services.objects.listed(host, self.driver, self.kind)
            if (view := view_in(listed, host, member["id"])) is None:
                require_same_machine(listed, host, member["machine"])
            return view

        members = await reachable_members(self.services, old)
        views = await asyncio.gather(*(read(host, member) for host, member in members.items()))
        found = {host: (members[host], view) for host, view in zip(members, views, strict=True) if view}
        return self.live(old.id, found, old.inputs, old, old.facts.get("stack", "")) if found else None

    async def find(self, import_id: str) -> Live:
        """By `HOST/NAME` or `TARGET/NAME`, or from every host that has that id."""
        where, _, name = import_id.rpartition("/")
        given = {"host" if await self.services.dispatcher.has_host(where) else "target": where or "*"}
        found: Found = {}
        for host in await self.hosts_for(Values(given)):
            listed = await self.services.objects.listed(host, self.driver, self.kind)
            names = {view["properties"]["name"]: view for view in listed["objects"].values()}
            if view := view_in(listed, host, name) or (names.get(name) if where else None):
                found[host] = {"machine": listed["machine"], "id": view["id"]}, view
            elif "host" in given:
                raise ProviderError(f'host "{host}" has no {self.kind} "{name}". {nearest(name, names)}')
        if not found:
            raise ProviderError(f'no host has the {self.kind} "{name}". The import id is HOST/NAME or TARGET/NAME')
        return self.live(next(iter(found.values()))[0]["id"], found, Values(given), None, "")

    async def update(self, request: Request, old: Stored, news: Values, ignored: Collection[str]) -> Live:
        hosts, members = await self.hosts_for(news), await reachable_members(self.services, old)
        wanted, unset = self.to_send(news, old, ignored)
        work: dict[str, Awaitable[tuple[Member, ObjectView] | None]] = {}
        for host in hosts:
            if host in members:
                work[host] = self._calls(request).update(
                    host, members[host], wanted, unset, request.urn in self._may_interrupt
                )
            else:
                work[host] = self._calls(request).add(host, old.id, self._whole(old, wanted, unset))
        found, errors = await on_each(work)
        # It leaves a host only once all others have it. Another name for a machine that keeps it is no other host.
        kept = [member for member, _ in found.values()]
        leaving = [host for host, member in members.items() if host not in hosts and member not in kept]
        if not errors:
            left, errors = await on_each({host: self._calls(request).leave(host, old) for host in leaving})
            found |= left
            leaving = []
        if errors:
            # A host that failed is as the state has it, or further. Either way the next `up` converges.
            notes = {*_WHERE, "hosts", *marked(self.model, Mark.SETTING)}
            stated = {n: value for n, value in to_mib(self.model, old.outputs.public).items() if n not in notes}
            for host in (*leaving, *(error.details for error in errors if error.details in members)):
                view: Any = {"id": members[host]["id"], "properties": stated, "secretPaths": [], "facts": {}}
                found[host] = members[host], view
        if not any("owner" in view for _, view in found.values()):
            raise errors[0]
        return self.live(old.id, found, news, old, stack_of(request.urn), errors)

    async def delete(self, request: Request, old: Stored) -> None:
        _, errors = await on_each(
            {host: self._calls(request).delete(host, old) for host in await reachable_members(self.services, old)}
        )
        if errors:
            raise ProviderError("\n".join(error.message for error in errors))

    def live(
        self,
        object_id: str,
        found: Found,
        inputs: Values,
        old: Stored | None,
        stack: str,
        errors: Collection[HostError] = (),
    ) -> Live:
        found = dict(sorted(found.items()))
        before = (to_mib(self.model, old.outputs.public), old.facts.get("uneven", [])) if old else ({}, [])
        properties, uneven = merged([view for _, view in found.values()], *before)
        properties |= {name: inputs.plain[name] for name in _WHERE if name in inputs.plain} | {"hosts": list(found)}
        facts = {"members": {host: member for host, (member, _) in found.items()}, "uneven": uneven, "stack": stack}
        secret = as_paths(path for _, view in found.values() for path in view["secretPaths"])
        return Live(object_id, properties, facts, secret, failure="\n".join(e.message for e in errors) or None)

    def after_update(self, old: Stored, wanted: dict[str, Any]) -> dict[str, Any]:
        dropped = (
            () if old.facts.get("imported") else self.wanted(old.inputs, filled(old.inputs)).keys() - wanted.keys()
        )
        return wanted | dict.fromkeys((*dropped, "hosts"), UNKNOWN)

    def comparable(self, stored: Stored) -> dict[str, Any]:
        return {name: value for name, value in stored.outputs.public.items() if name not in self.changing}

    def foresee(self, request: Request, object_id: str, outputs: Values | None) -> None:
        if self.offer and outputs and isinstance(name := outputs.plain.get("name"), str):
            for host in self.hosts.get(request.urn, []):
                self.services.planned.note(host, self.offer, [name])

    def _calls(self, request: Request) -> MemberCalls:
        return MemberCalls(self.services, request, self.kind, self.driver)

    def _dropped(self, old: Stored, news: Values) -> list[str]:
        """An import gives all that it finds, which the program never set."""
        given = () if old.facts.get("imported") else self.wanted(old.inputs, filled(old.inputs))
        return [name for name in given if name not in news.plain and name not in _WHERE]

    def _whole(self, old: Stored, wanted: Mapping[str, Any], unset: Collection[str]) -> dict[str, Any]:
        """For a host that is added. What the program leaves out, it gets as the others have it."""
        inputs = properties_of(self.model).keys() - {*_WHERE, *marked(self.model, Mark.SETTING)}
        given = {name: value for name, value in to_mib(self.model, old.outputs.public).items() if name in inputs}
        return {name: value for name, value in given.items() if name not in unset} | dict(wanted)

    def _host_steps(self, old: Stored, news: Values, hosts: list[str] | None) -> list[Step]:
        name, members = next((name for name in _WHERE if name in news.plain), "host"), old.facts["members"]
        if name in news.unknown:
            return [property_step(name, f"{name} is not known yet, at worst", reason="no interruption", unknown=True)]
        added = [host for host in hosts or () if host not in members]
        removed = [host for host in members if hosts is not None and host not in hosts]
        steps = [property_step(name, f"it is made on {quoted(added)}")] if added else []
        if removed:
            steps.append(property_step(name, f"it is removed from {quoted(removed)}, unless a guest there uses it"))
        if not steps and news.plain.get(name) != old.outputs.plain.get(name):
            steps.append(property_step(name, f"{name} changes", reason=BOOKKEEPING))
        return steps

    async def _as_hosts_judge(
        self, request: Request, old: Stored, hosts: list[str], steps: list[Step], wanted: Any, unset: list[str]
    ) -> list[Step]:
        """A change is a REBOOT exactly when it cuts a running guest off."""
        members: dict[str, Member] = old.facts["members"]
        added = [host for host in hosts if host not in members]
        with request.advising_import(f"TARGET/{old.outputs.plain['name']}"):
            await self._calls(request).validate(added, self._whole(old, wanted, unset), None, own_id=old.id)
        staying = {host: members[host] for host in hosts if steps and host in members}
        names = await self._calls(request).interrupted(staying, wanted, unset)
        grave = [step for step in steps if step.impact is Impact.REBOOT] or steps
        if not names:
            return [replace(step, impact=Impact.LIVE, reason="") if step in grave else step for step in steps]
        reason = f"{grave[0].reason or 'it is restarted'}, which cuts off {', '.join(names)}"
        return [
            replace(s, impact=Impact.REBOOT, reason=reason if s is grave[0] else "") if s in grave else s for s in steps
        ]
