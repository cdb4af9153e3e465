"""The EsxiHost resource. Its id is the hardware UUID."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

from pulumi_salt_host.contract.errors import HostError
from pulumi_salt_host.contract.esxi import HostIntent, HostPlan, HostView, HostWrite, another_machine
from pulumi_salt_host.contract.merging import merged
from pulumi_salt_host.contract.wire import APPLY
from pulumi_salt_host.plan.host_settings import differences, effective, restorable
from pulumi_salt_host.plan.rules import Impact
from pulumi_salt_provider.errors import InvalidInputs, ProviderError
from pulumi_salt_provider.models.esxi_host import EsxiHost
from pulumi_salt_provider.resources.base import Difference, PartialFailure, Services, Step, Stored
from pulumi_salt_provider.resources.esxi_host import state, telling
from pulumi_salt_provider.resources.naming import Naming
from pulumi_salt_provider.resources.values import Values, with_secrets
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

    async def check(self, step: Step, news: Values, olds: Values, naming: Naming) -> Values:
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
            plan = await self._plan(host, state.intent_of(step.urn, inputs))
            if objections := self._objections(plan, inputs, inputs.secret):
                raise InvalidInputs(*objections)
            self._told[step.urn], line = telling.summary(plan["steps"], inputs.unknown, (), inputs.secret)
            if line:
                step.tell("info" if self._told[step.urn] is Impact.LIVE else "warning", line)
        return inputs

    async def diff(self, step: Step, old: Stored, news: Values, ignored: Collection[str], checked: bool) -> Difference:
        intent = state.intent_of(step.urn, news, old, ignored)
        wanted = effective(intent["wanted"], intent["held"], old.facts["optionTypes"])
        steps = differences(state.known_settings(old), wanted, intent["memory"]["made"], intent["held"])
        notes = _recorded(old, news, self._services.updates_after_import or not old.facts.get("imported"))
        properties = {*notes, *news.unknown}
        if not checked:
            return Difference(properties | {change["path"][0] for change in steps})

        secret, objections, has_work = news.secret | old.outputs.secret, [], bool(old.facts["unfinished"])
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
            objections = [f"{name}: {reason}" for name, reason in self._objections(plan, news, secret)]
        remarks = [*notes.values(), *(["work that was cut short is finished"] if has_work else [])]
        impact, line = telling.summary(steps, news.unknown, remarks, secret)
        if line:
            self._told[step.urn] = impact
        properties |= {*notes, *(change["path"][0] for change in steps)}
        return Difference(properties, has_work=has_work, impact=impact, summary=line, objections=objections)

    def preview_create(self, step: Step, inputs: Values) -> Values:
        return Values({"host": inputs.plain["host"]}, inputs.secret_paths)

    async def create(self, step: Step, inputs: Values) -> tuple[str, Values]:
        return await self._apply(step, None, inputs, ())

    async def read(self, step: Step, old: Stored) -> Stored:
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

    async def adopt(self, step: Step, import_id: str) -> Stored:
        view = await self._view(import_id)
        inputs = state.imported_inputs(import_id, view)
        outputs = state.outputs_of(
            view, {"baseline": {}, "made": []}, inputs, Values(), unfinished=False, imported=True
        )
        return Stored(view["id"], inputs, outputs)

    def preview_update(self, step: Step, old: Stored, news: Values, ignored: Collection[str]) -> Values:
        outputs = merged(old.outputs.plain, news.typed(EsxiHost)) | {name: news.plain[name] for name in news.unknown}
        return with_secrets(outputs, news, old.outputs)

    async def update(self, step: Step, old: Stored, news: Values, ignored: Collection[str]) -> Values:
        return (await self._apply(step, old, news, ignored))[1]

    async def delete(self, step: Step, old: Stored) -> None:
        host, entry = old.inputs.plain["host"], {"hardware_id": old.id, "owner": old.facts["entry"]}
        if old.inputs.typed(EsxiHost).get("deletionPolicy") == "RESTORE":
            await self._write(step, host, "restore_host", memory=state.memory_of(old), **entry)
            if "rootPassword" in old.inputs.plain:
                step.tell("warning", "rootPassword stays as it is, since the one before it could not be read")
            return
        try:
            await self._write(step, host, "release_host", **entry)
        except HostError as error:
            # A host that is gone for good must not keep its entry in the state.
            step.tell("warning", f"its settings stay as they are, and it was not checked for unfinished work: {error}")

    def _limit(self, news: Values) -> Impact | None:
        if "maxImpact" in news.unknown:
            return None
        own = news.typed(EsxiHost).get("maxImpact")
        return Impact[own] if own else self._services.max_impact

    def _objections(self, plan: HostPlan, news: Values, secret: Collection[str]) -> list[tuple[str, str]]:
        refusals = [(name, f"{reason}.") for name, reason in plan["refusals"]]
        return refusals or telling.over_limit(plan["steps"], self._limit(news), secret)

    def _replacement(self, old: Stored, news: Values, found: str) -> Difference:
        if news.plain["host"] == old.inputs.plain["host"]:
            raise ProviderError(f'host "{news.plain["host"]}": {another_machine(old.id, found)}')
        what, limit = "host is another machine: it gets these settings, and the old one is let go", self._limit(news)
        objections = [] if limit in (None, Impact.REPLACE) else [telling.above(Impact(limit), Impact.REPLACE, what)]
        return Difference(["host"], ["host"], impact=Impact.REPLACE, summary=f"REPLACE: {what}", objections=objections)

    async def _apply(
        self, step: Step, old: Stored | None, news: Values, ignored: Collection[str]
    ) -> tuple[str, Values]:
        host, intent = news.plain["host"], state.intent_of(step.urn, news, old, ignored)
        limits = (self._limit(news), self._told.get(step.urn), Impact.REBOOT)
        ceiling = min(limit for limit in limits if limit is not None)
        written: HostWrite = await self._write(
            step, host, "apply_host", hardware_id=old and old.id, host_intent=intent, ceiling=ceiling.name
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
            self._services.claims.claim(view["id"], step.urn)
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

    async def _write(self, step: Step, host: str, operation: str, **arguments: Any) -> Any:
        item = new_item(operation, {"driver": "esxi", **arguments}, step.timeout)
        return await self._dispatcher.call(host, APPLY, item, step.status)
