"""The EsxiHost resource. Its id is the hardware UUID."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

from pulumi_salt_host.drivers.esxi.host.differences import differences, effective, restorable
from pulumi_salt_host.drivers.esxi.host.messages import HostIntent, HostPlan, HostView, HostWrite, another_machine
from pulumi_salt_host.plan.rules import Impact
from pulumi_salt_host.protocol.errors import HostError
from pulumi_salt_host.protocol.merging import merged
from pulumi_salt_host.protocol.wire import APPLY
from pulumi_salt_provider.errors import InvalidInputs, ProviderError
from pulumi_salt_provider.framework.naming import Naming
from pulumi_salt_provider.framework.resource import Difference, PartialFailure, Request, Services, Stored
from pulumi_salt_provider.framework.values import Values, with_secrets
from pulumi_salt_provider.models.esxi_host import EsxiHost
from pulumi_salt_provider.resources.esxi_host import messages, state
from pulumi_salt_provider.transport.dispatcher import new_item


def _recorded(old: Stored, news: Values, may_update: bool) -> dict[str, str]:
    """What changes in the state alone, by property."""
    before, after = old.inputs.typed(EsxiHost), news.typed(EsxiHost)
    # An import has no policies to compare with, and the engine keeps the program's without an update.
    names = ("host",) if old.facts.get("imported") else state.STEERING
    notes = {name: f"{name} changes: only recorded" for name in names if before.get(name) != after.get(name)}
    if "host" in notes:
        notes["host"] = "host is another way to the same machine: only recorded"
    exposed = news.exposed_in(old.outputs) & old.outputs.public.keys() if may_update else set()
    notes |= {name: f"{name} is marked secret" for name in sorted(exposed)}
    return {name: note for name, note in notes.items() if name not in news.unknown}


class EsxiHostResource:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._dispatcher = services.dispatcher
        self._told: dict[str, Impact] = {}

    async def check(self, request: Request, news: Values, olds: Values, naming: Naming) -> Values:
        inputs = state.with_marked_secrets(news)
        host = inputs.typed(EsxiHost).get("host")
        if host is None or host == olds.plain.get("host"):
            return inputs
        try:
            await self._dispatcher.require_host(host)
        except HostError as error:
            raise InvalidInputs(("host", error.message)) from None
        if not olds.plain:
            # No Diff follows, and a new entry changes a machine that is already in use.
            plan = await self._plan(host, state.intent_of(request.urn, inputs))
            if problems := self._problems(plan, inputs, inputs.secret):
                raise InvalidInputs(*problems)
            self._told[request.urn], line = messages.summary(plan["steps"], inputs.unknown, (), inputs.secret)
            if line:
                request.tell("info" if self._told[request.urn] is Impact.LIVE else "warning", line)
        return inputs

    async def diff(
        self, request: Request, old: Stored, news: Values, ignored: Collection[str], checked: bool
    ) -> Difference:
        intent = state.intent_of(request.urn, news, old, ignored)
        wanted = effective(intent["wanted"], intent["held"], old.facts["optionTypes"])
        steps = differences(state.known_settings(old), wanted, intent["memory"]["made"], intent["held"])
        notes = _recorded(old, news, self._services.updates_after_import or not old.facts.get("imported"))
        properties = {*notes, *news.unknown}
        if not checked:
            return Difference(properties | {change["path"][0] for change in steps})

        secret, problems, has_work = news.secret | old.outputs.secret, [], bool(old.facts["unfinished"])
        is_moved = news.plain["host"] != old.inputs.plain["host"]
        if "host" not in news.unknown and (steps or has_work or is_moved):
            plan = await self._plan(news.plain["host"], intent)
            if plan["id"] != old.id:
                return self._replacement(old, news, plan["id"])
            # Where the state has no value, as after an import, the host alone decides.
            planned = {change["path"][0] for change in plan["steps"]}
            stale = {change["path"][0] for change in steps if change["before"] is not None} - planned
            notes |= {name: f"{name} is already so on the host: only recorded" for name in sorted(stale)}
            steps, has_work = plan["steps"], has_work or plan["unfinished"]
            problems = [f"{name}: {reason}" for name, reason in self._problems(plan, news, secret)]
        remarks = [*notes.values(), *(["work that was cut short is finished"] if has_work else [])]
        impact, line = messages.summary(steps, news.unknown, remarks, secret)
        if line:
            self._told[request.urn] = impact
        properties |= {*notes, *(change["path"][0] for change in steps)}
        return Difference(properties, has_work=has_work, impact=impact, summary=line, problems=problems)

    def preview_create(self, request: Request, inputs: Values) -> Values:
        return Values({"host": inputs.plain["host"]}, inputs.secret_paths)

    async def create(self, request: Request, inputs: Values) -> tuple[str, Values]:
        return await self._apply(request, None, inputs, ())

    async def read(self, request: Request, old: Stored) -> Stored:
        memory, known = state.memory_of(old), state.known_settings(old)
        view = await self._view(
            old.inputs.plain["host"],
            hardware_id=old.id,
            owner=old.facts["entry"],
            declared=merged(known, state.declared(old.inputs)),
        )
        if "rootPassword" in known:
            view["settings"]["rootPassword"] = known["rootPassword"]
        facts = {"unfinished": old.facts["unfinished"] or view["unfinished"], "imported": old.facts.get("imported")}
        outputs = state.outputs_of(view, memory, old.inputs, old.outputs, **{k: bool(v) for k, v in facts.items()})
        return Stored(old.id, state.live_inputs(old.inputs, view), outputs)

    async def adopt(self, request: Request, import_id: str) -> Stored:
        view = await self._view(import_id)
        inputs = state.imported_inputs(import_id, view)
        outputs = state.outputs_of(
            view, {"baseline": {}, "made": []}, inputs, Values(), unfinished=False, imported=True
        )
        return Stored(view["id"], inputs, outputs)

    def preview_update(self, request: Request, old: Stored, news: Values, ignored: Collection[str]) -> Values:
        outputs = merged(old.outputs.plain, news.typed(EsxiHost)) | {name: news.plain[name] for name in news.unknown}
        return with_secrets(outputs, news, old.outputs)

    async def update(self, request: Request, old: Stored, news: Values, ignored: Collection[str]) -> Values:
        return (await self._apply(request, old, news, ignored))[1]

    async def delete(self, request: Request, old: Stored) -> None:
        host, entry = old.inputs.plain["host"], {"hardware_id": old.id, "owner": old.facts["entry"]}
        if old.inputs.typed(EsxiHost).get("deletionPolicy") == "RESTORE":
            await self._write(request, host, "restore_host", memory=state.memory_of(old), **entry)
            if "rootPassword" in old.inputs.plain:
                request.tell("warning", "rootPassword stays as it is, since the one before it could not be read")
            return
        try:
            await self._write(request, host, "release_host", **entry)
        except HostError as error:
            # A host that is gone for good must not keep its entry in the state.
            request.tell(
                "warning", f"its settings stay as they are, and it was not checked for unfinished work: {error}"
            )

    def _limit(self, news: Values) -> Impact | None:
        if "maxImpact" in news.unknown:
            return None
        own = news.typed(EsxiHost).get("maxImpact")
        return Impact[own] if own else self._services.max_impact

    def _problems(self, plan: HostPlan, news: Values, secret: Collection[str]) -> list[tuple[str, str]]:
        refusals = [(name, f"{reason}.") for name, reason in plan["refusals"]]
        return refusals or messages.over_limit(plan["steps"], self._limit(news), secret)

    def _replacement(self, old: Stored, news: Values, found: str) -> Difference:
        if news.plain["host"] == old.inputs.plain["host"]:
            raise ProviderError(f'host "{news.plain["host"]}": {another_machine(old.id, found)}')
        what, limit = "host is another machine: it gets these settings, and the old one is let go", self._limit(news)
        problems = [] if limit in (None, Impact.REPLACE) else [messages.above(Impact(limit), Impact.REPLACE, what)]
        return Difference(["host"], ["host"], impact=Impact.REPLACE, summary=f"REPLACE: {what}", problems=problems)

    async def _apply(
        self, request: Request, old: Stored | None, news: Values, ignored: Collection[str]
    ) -> tuple[str, Values]:
        host, intent = news.plain["host"], state.intent_of(request.urn, news, old, ignored)
        limits = (self._limit(news), self._told.get(request.urn), Impact.REBOOT)
        ceiling = min(limit for limit in limits if limit is not None)
        written: HostWrite = await self._write(
            request, host, "apply_host", hardware_id=old and old.id, host_intent=intent, ceiling=ceiling.name
        )
        view, memory, failure = written["view"], written["memory"], written["failure"]
        password = intent["wanted"].get("rootPassword") if written["hasPassword"] else None
        if password := password or (old and state.known_settings(old).get("rootPassword")):
            view["settings"]["rootPassword"] = password
        if not failure:
            memory["baseline"] = restorable(memory["baseline"], state.declared(news))
            if "rootPassword" not in news.plain:
                view["settings"].pop("rootPassword", None)
        outputs = state.outputs_of(view, memory, news, old.outputs if old else Values(), unfinished=bool(failure))
        if not old:
            # Or the entry that this one replaces would restore the host over it.
            self._services.delete_guard.claim(view["id"], request.urn)
        # A journal that stays only makes the next refresh ask for an update.
        with suppress(HostError):
            await self._dispatcher.write(
                host, "confirm_host", driver="esxi", hardware_id=view["id"], owner=intent["owner"]
            )
        if failure:
            raise PartialFailure(f'host "{host}": {failure["message"]}', view["id"], outputs)
        return view["id"], outputs

    async def _view(self, host: str, **arguments: Any) -> HostView:
        view: HostView = await self._dispatcher.read(host, "read_host", driver="esxi", **arguments)
        return view

    async def _plan(self, host: str, intent: HostIntent) -> HostPlan:
        plan: HostPlan = await self._dispatcher.read(host, "plan_host", driver="esxi", host_intent=intent)
        return plan

    async def _write(self, request: Request, host: str, operation: str, **arguments: Any) -> Any:
        item = new_item(operation, {"driver": "esxi", **arguments}, request.timeout)
        return await self._dispatcher.call(host, APPLY, item, request.status)
