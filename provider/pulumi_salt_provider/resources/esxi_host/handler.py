"""The EsxiHost resource. Its id is as a rule the hardware UUID, and its plan is its host's."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pulumi_salt_host.drivers.esxi.declaration import ESXI
from pulumi_salt_host.drivers.esxi.host import operations
from pulumi_salt_host.drivers.esxi.host.differences import differences, effective, restorable
from pulumi_salt_host.drivers.esxi.host.messages import HostPlan, another_machine
from pulumi_salt_host.plan.planner import Plan, Step, property_step
from pulumi_salt_host.plan.rules import BOOKKEEPING, Impact
from pulumi_salt_host.protocol.errors import HostError
from pulumi_salt_host.protocol.merging import merged
from pulumi_salt_provider.errors import InvalidInputs, ProviderError
from pulumi_salt_provider.framework import consent
from pulumi_salt_provider.framework.handler import Changes, Handler, Live
from pulumi_salt_provider.framework.resource import Request, Services, Stored
from pulumi_salt_provider.framework.values import Values
from pulumi_salt_provider.models.esxi_host import EsxiHost
from pulumi_salt_provider.resources.esxi_host import messages, state
from pulumi_salt_provider.transport.caller import Caller


class EsxiHostHandler(Handler):
    model = EsxiHost

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._told: dict[str, Impact] = {}

    async def check(self, request: Request, inputs: Values, olds: Values) -> Values:
        if not olds.plain and "host" not in inputs.unknown:
            # No Diff follows, and a new entry changes a machine that is already in use.
            plan = await self._at(inputs).call(operations.plan_host, state.intent_of(request.urn, inputs))
            self._accept(plan)
            whole = Plan(tuple(self._tell(request, [messages.told(s, inputs.secret) for s in plan["steps"]], inputs)))
            found = consent.judged(whole, inputs, self.services.max_impact, (), True)
            if found.problems:
                raise ProviderError("\n".join(found.problems))
            found.tell(request)
        return inputs

    async def plan(
        self, request: Request, old: Stored, news: Values, ignored: Collection[str], checked: bool
    ) -> Changes:
        intent, has_work = state.intent_of(request.urn, news, old, ignored), checked and old.facts["unfinished"]
        wanted = effective(intent["wanted"], intent["held"], old.facts["optionTypes"])
        changes = differences(state.known_settings(old), wanted, intent["memory"]["made"], intent["held"])
        is_moved = "host" not in news.unknown and news.plain["host"] != old.inputs.plain["host"]
        notes = {"host": "host is another way to the same machine"} if is_moved else {}
        if checked and "host" not in news.unknown and (changes or has_work or is_moved):
            plan = await self._at(news).call(operations.plan_host, intent)
            is_another = plan["id"] != await self._id_of(old, plan, is_moved)
            if is_another and not is_moved:
                raise ProviderError(f'host "{news.plain["host"]}": {another_machine(old.id, plan["id"])}')
            if is_another:
                why = "it gets these settings, and the old one is let go"
                return Changes(
                    [replace(property_step("host", "host is another machine", Impact.REPLACE, why), consented=True)]
                )
            self._accept(plan)
            # Where the state has no value, as after an import, the host alone decides.
            stale = {c["path"][0] for c in changes if c["before"] is not None} - {c["path"][0] for c in plan["steps"]}
            notes |= {name: f"{name} is already so on the host" for name in sorted(stale)}
            changes, has_work = plan["steps"], has_work or plan["unfinished"]
        steps = [messages.told(change, news.secret | old.outputs.secret) for change in changes]
        steps += [property_step(name, note, reason=BOOKKEEPING) for name, note in notes.items()]
        steps += [property_step("", "work that was cut short is finished")] if has_work else []
        return Changes(self._tell(request, steps, news), has_work)

    async def create(self, request: Request, inputs: Values) -> Live:
        return await self._apply(request, None, inputs, ())

    async def confirm(self, request: Request, made: Live, inputs: Values) -> Live:
        # After one Ctrl-C, a second may keep the state from ever having the baseline.
        if not self.services.dispatcher.is_cancelled:
            await self._close_journal(inputs, made.id, request.urn)
        return made

    async def read(self, old: Stored) -> Live:
        known = state.known_settings(old)
        declared = merged(known, state.declared(old.inputs))
        view = await self._at(old.inputs).call(operations.read_host, old.id, old.facts["entry"], declared)
        if "rootPassword" in known:
            view["settings"]["rootPassword"] = known["rootPassword"]
        is_unfinished = old.facts["unfinished"] or view["unfinished"]
        live = state.live_of(
            view, state.memory_of(old), old.inputs.plain["host"], is_unfinished, old.inputs, old.outputs
        )
        return replace(live, inputs=state.live_inputs(old.inputs, view))

    async def find(self, import_id: str) -> Live:
        view = await self.services.dispatcher.at(import_id, ESXI.name).call(operations.read_host)
        live = state.live_of(view, {"baseline": {}, "made": []}, import_id, False)
        return replace(live, inputs=state.imported_inputs(import_id, view))

    async def update(self, request: Request, old: Stored, news: Values, ignored: Collection[str]) -> Live:
        live = await self._apply(request, old, news, ignored)
        await self._close_journal(news, old.id, old.facts["entry"])
        return live

    async def delete(self, request: Request, old: Stored) -> None:
        host = self._at(old.inputs, request)
        if old.inputs.typed(EsxiHost).get("deletionPolicy") == "RESTORE":
            await host.call(operations.restore_host, old.id, old.facts["entry"], state.memory_of(old))
            if "rootPassword" in old.inputs.plain:
                request.tell("warning", "rootPassword stays as it is, since the one before it could not be read")
            return
        try:
            await host.call(operations.release_host, old.id, old.facts["entry"])
        except HostError as error:
            # A host that is gone for good must not keep its entry in the state.
            request.tell(
                "warning",
                "its settings stay as they are, and the host could not be checked for work that an interrupted "
                f"update left unfinished: {error}",
            )

    def after_update(self, old: Stored, wanted: dict[str, Any]) -> dict[str, Any]:
        return {name: merged(old.outputs.plain.get(name), value) for name, value in wanted.items()}

    def comparable(self, stored: Stored) -> dict[str, Any]:
        return {name: value for name, value in state.known_settings(stored).items() if name != "datastores"}

    def foresee(self, request: Request, object_id: str, outputs: Values | None) -> None:
        if outputs and isinstance(groups := outputs.plain.get("portGroups"), dict):
            for host in (outputs.plain["host"], object_id):
                self.services.planned.note(host, "networks", groups)

    async def _id_of(self, old: Stored, plan: HostPlan, is_moved: bool) -> str:
        """That of the machine in the state. An earlier release may have stored a hardware UUID that others share."""
        if plan.get("sharedId") != old.id:
            return old.id
        if not is_moved:
            return plan["id"]
        return (await self._at(old.inputs).call(operations.read_host, None, old.facts["entry"], {}))["id"]

    def _accept(self, plan: HostPlan) -> None:
        if plan["refusals"]:
            raise InvalidInputs(*((name, f"{reason}.") for name, reason in plan["refusals"]))
        changes = {step["path"][0]: step["after"] for step in plan["steps"]}
        if "licenseKey" in changes or changes.get("maintenanceMode") is False:
            self.services.dispatcher.hosts_ahead.add(plan["id"])

    def _tell(self, request: Request, steps: list[Step], news: Values) -> list[Step]:
        """With the worst cases. The write will do no more than this."""
        steps += map(messages.worst_case, state.unknown_settings(news))
        self._told[request.urn] = Plan(tuple(steps)).impact
        return steps

    async def _apply(self, request: Request, old: Stored | None, news: Values, ignored: Collection[str]) -> Live:
        host, intent = news.plain["host"], state.intent_of(request.urn, news, old, ignored)
        limits = (consent.limit_of(news, self.services.max_impact), self._told.get(request.urn), Impact.REBOOT)
        ceiling = min(limit for limit in limits if limit is not None)
        written = await self._at(news, request).call(
            operations.apply_host, old.id if old else None, intent, ceiling.name
        )
        view, memory, failure = written["view"], written["memory"], written["failure"]
        password = intent["wanted"].get("rootPassword") if written["hasPassword"] else None
        if password := password or (old and state.known_settings(old).get("rootPassword")):
            view["settings"]["rootPassword"] = password
        if not failure:
            memory["baseline"] = restorable(memory["baseline"], state.declared(news))
            if "rootPassword" not in news.plain:
                view["settings"].pop("rootPassword", None)
        live = state.live_of(view, memory, host, bool(failure), news, *([old.outputs] if old else []))
        return replace(live, failure=f'host "{host}": {failure["message"]}' if failure else None)

    async def _close_journal(self, inputs: Values, hardware_id: str, owner: str) -> None:
        # One that stays only makes the next refresh ask for an update.
        with suppress(HostError):
            await self._at(inputs).call(operations.confirm_host, hardware_id, owner)

    def _at(self, inputs: Values, request: Request | None = None) -> Caller:
        limits = (request.timeout, request.status) if request else ()
        return self.services.dispatcher.at(inputs.plain["host"], ESXI.name, *limits)
