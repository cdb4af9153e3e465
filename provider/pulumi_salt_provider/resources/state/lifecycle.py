"""The State resource. Its minions tell what differs, where `ObjectResource` would compare properties."""

import asyncio
import secrets
import uuid
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, cast

from pulumi_salt_host.plan.rules import BOOKKEEPING, Impact
from pulumi_salt_host.plan.states import pending
from pulumi_salt_host.plan.unknowns import UNKNOWN
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.states import KeptState, StateSpec
from pulumi_salt_host.salt.master.states import begin_state, list_states, note_state
from pulumi_salt_host.salt.states.operations import export_states
from pulumi_salt_provider.errors import InvalidInputs, ProviderError
from pulumi_salt_provider.fleet.minions import require_one_naming
from pulumi_salt_provider.framework import consent, first_look
from pulumi_salt_provider.framework.drift import DRIFT
from pulumi_salt_provider.framework.naming import Naming
from pulumi_salt_provider.framework.resource import (
    FACTS,
    Difference,
    PartialFailure,
    Request,
    Resource,
    Services,
    Stored,
)
from pulumi_salt_provider.framework.values import Values, as_paths
from pulumi_salt_provider.models.base import Mark
from pulumi_salt_provider.models.shapes import marked
from pulumi_salt_provider.models.state import State
from pulumi_salt_provider.resources.state import outlook as words
from pulumi_salt_provider.resources.state.applying import Applying, refusal
from pulumi_salt_provider.resources.state.outlook import Named, Outlook
from pulumi_salt_provider.resources.state.testing import Testing

_SPEC = ("sls", "saltenv", "pillar", "triggers")
_NAMING = ("minion", "target")


@dataclass(frozen=True)
class _Assessment:
    outlooks: dict[str, Outlook]
    leaving: dict[str, Outlook]
    """Each with what `onDelete` would do there."""
    is_respecified: bool
    named: Named
    """By the preview, or without one by this very assessment."""

    @property
    def stopped(self) -> list[str]:
        return [minion for minion, each in self.outlooks.items() if each.is_stopped]

    @property
    def has_work(self) -> bool:
        return bool(self.leaving) or any(each.is_due for each in self.outlooks.values())


def _spec(inputs: Values) -> StateSpec:
    given = {name: value for name, value in inputs.typed(State).items() if name in _SPEC}
    return cast(StateSpec, given | {"secretPaths": [path for path in inputs.listed_secrets if path[0] in _SPEC]})


def _last(inputs: Values) -> StateSpec | None:
    return {**_spec(inputs), "sls": names} if (names := inputs.typed(State).get("onDelete")) else None


def _changed(old: Stored, news: Values) -> list[str]:
    before, after = old.inputs.with_unknowns(State), news.with_unknowns(State)
    secrecy = {path[0] for path in old.inputs.secret_paths ^ news.secret_paths} & after.keys()
    return sorted(name for name in {*before, *after} if before.get(name) != after.get(name) or name in secrecy)


def _kept(request: Request, inputs: Values, minions: Collection[str]) -> KeptState:
    given = {name: value for name, value in inputs.typed(State).items() if name in _NAMING}
    secret = [path for path in inputs.listed_secrets if path[0] in _NAMING]
    return {
        "name": request.name,
        "owner": request.urn,
        "given": given,
        "minions": sorted(minions),
        "secretPaths": secret,
    }


def _outputs(inputs: Values, minions: Any, results: Any, facts: dict[str, Any]) -> Values:
    derived = as_paths([["minions"], ["results"]] if "minion" in inputs.secret else [])
    settings = {name: v for name, v in inputs.with_unknowns(State).items() if name in ("maxImpact", "batch")}
    plain = inputs.public | settings | {"minions": minions, "results": results, FACTS: facts}
    return Values(plain, inputs.secret_paths | derived)


class StateResource(Resource):
    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._testing = Testing(services)
        self._master = services.dispatcher.at(None)
        self._assessed: dict[str, _Assessment] = {}

    async def check(self, request: Request, news: Values, olds: Values, naming: Naming) -> Values:
        require_one_naming(given := news.with_unknowns(State))
        if "batch" in given and "target" not in given:
            raise InvalidInputs(("batch", "only a State with a target runs in batches; remove batch, or give target"))
        self._assessed.pop(request.urn, None)
        return Values(news.public, news.secret_paths)

    async def diff(
        self, request: Request, old: Stored, news: Values, ignored: Collection[str], checked: bool
    ) -> Difference:
        changed = _changed(old, news)
        if old.facts.get("imported") and not self.services.updates_after_import:
            changed = [name for name in changed if name not in marked(State, Mark.SETTING)]
        if not checked:
            return Difference(changed, has_work=bool(old.facts.get("drifted")))
        if changed:
            # The update tests it, beside other resources.
            return Difference(changed)
        found = await self._assess(request, old, news)
        return Difference(has_work=found.has_work or found.stopped != old.facts.get("stopped", []))

    async def validate(self, request: Request, inputs: Values, old: Stored, may_write: bool) -> None:
        """Before `onDelete` runs for a replacement."""
        await self._assess(request, None, inputs)

    async def preview_create(self, request: Request, inputs: Values) -> Values:
        return await self._preview(request, None, inputs)

    async def preview_update(self, request: Request, old: Stored, news: Values, ignored: Collection[str]) -> Values:
        return await self._preview(request, old, news)

    async def create(self, request: Request, inputs: Values) -> tuple[str, Values]:
        found = await self._approved(request, None, inputs)
        state_id, minions = await self._master.call(
            begin_state, str(uuid.uuid4()), _kept(request, inputs, found.outlooks)
        )
        before = Stored(state_id, inputs, Values({"minions": minions, "results": {}}))
        return state_id, await self._write(request, before, inputs, found)

    async def update(self, request: Request, old: Stored, news: Values, ignored: Collection[str]) -> Values:
        found = await self._approved(request, old, news)
        await self._master.call(note_state, old.id, _kept(request, news, [*found.outlooks, *found.leaving]))
        return await self._write(request, old, news, found)

    async def read(self, request: Request, old: Stored) -> Stored | None:
        async def drift_on(minion: str) -> str:
            if not await self.services.minions.is_accepted(minion):
                return "the master no longer has its key"
            try:
                tested = await self._testing.as_applied(request.urn, minion, old.id)
            except HostError as error:
                if error.code is not Code.INCOMPATIBLE:
                    raise
                tested = None
            if not tested or tested["revision"] != old.facts["revision"]:
                return "it is not applied in full"
            return words.failures(tested) if "errors" in tested else words.changes(tested) if pending(tested) else ""

        minions = [minion for minion in old.outputs.plain["minions"] if minion not in old.facts.get("stopped", [])]
        drifts = {
            m: text for m, text in zip(minions, await asyncio.gather(*map(drift_on, minions)), strict=True) if text
        }
        if drifts:
            request.tell("info", f"{DRIFT}: {words.grouped(drifts, 'minion' in old.inputs.plain)}")
        facts = {name: v for name, v in old.facts.items() if name != "drifted"} | ({"drifted": True} if drifts else {})
        return Stored(old.id, old.inputs, Values(old.outputs.plain | {FACTS: facts}, old.outputs.secret_paths))

    async def adopt(self, request: Request, import_id: str) -> Stored:
        states, _ = await self._master.call(list_states)
        if not (kept := states.get(import_id.strip().lower())) or not kept["minions"]:
            cure = "give the id that `pulumi-salt list --json` tells. States that were applied by hand need no import"
            raise ProviderError(f'the master knows of no State "{import_id}"; {cure}')
        state_id = import_id.strip().lower()
        spec, revision = await self.services.dispatcher.at(kept["minions"][0]).call(export_states, state_id)
        secret = as_paths(spec.pop("secretPaths") + kept["secretPaths"])
        inputs = Values({**kept["given"], **spec}, secret)
        return Stored(state_id, inputs, _outputs(inputs, kept["minions"], {}, {"revision": revision, "imported": True}))

    async def delete(self, request: Request, old: Stored) -> None:
        batch = old.inputs.typed(State).get("batch", words.DEFAULT_BATCH)
        minions = dict.fromkeys(old.outputs.plain["minions"])
        await Applying(self.services, request, old.id, batch).leave(minions, _last(old.inputs), None)
        await self._master.call(note_state, old.id, None)

    def comparable(self, stored: Stored) -> dict[str, Any]:
        """`read` tells of drift itself."""
        return {}

    def _limit(self, news: Values) -> Impact:
        limit = consent.limit_of(news, self.services.max_impact)
        return Impact.REPLACE if consent.is_undecided(news) else Impact.REBOOT if limit is None else limit

    async def _preview(self, request: Request, old: Stored | None, news: Values) -> Values:
        if unknown := sorted(news.unknown & {*_SPEC, *_NAMING}):
            first_look.first(request.urn, None)
            request.tell("info", f"LIVE: any state may change, since {unknown[0]} is not known yet")
            self.services.minions.configured |= {news.plain.get("minion", "")}
            return _outputs(news, UNKNOWN, UNKNOWN, old.facts if old else {})
        found = await self._assess(request, old, news)
        self.services.minions.configured |= {minion for minion, each in found.outlooks.items() if each.is_due}
        may_grow = "target" in news.plain and self.services.minions.expects_more
        results = old.outputs.plain["results"] if old and not found.has_work else UNKNOWN
        return _outputs(news, UNKNOWN if may_grow else list(found.outlooks), results, old.facts if old else {})

    async def _assess(self, request: Request, old: Stored | None, news: Values) -> _Assessment:
        """Once in each run of the provider, which tells what it finds and refuses what cannot be done."""
        if request.urn in self._assessed:
            return self._assessed[request.urn]
        minions, changed = await self._minions(news, old), _changed(old, news) if old else []
        is_respecified = not old or bool({*changed} & {*_SPEC})
        state_id, revision = old.id if old else None, old.facts["revision"] if old and not is_respecified else None
        request.status("testing its states")
        tests = (self._testing.outlook(request.urn, minion, state_id, _spec(news), revision) for minion in minions)
        outlooks = dict(zip(minions, await asyncio.gather(*tests), strict=True))
        leavers = sorted({*old.outputs.plain["minions"]} - {*minions}) if old else []
        lasts = await asyncio.gather(*(self._outlook_of_leaving(request, minion, news) for minion in leavers))
        leaving = dict(zip(leavers, lasts, strict=True))
        both = outlooks | leaving
        refusals = {m: why for m, each in both.items() if (why := refusal(each.tested, None, self._limit(news)))}
        if refusals:
            raise ProviderError(words.grouped(refusals, is_one=False))
        found = _Assessment(outlooks, leaving, is_respecified, first_look.first(request.urn, words.named(both)))
        self._tell(request, news, found, changed)
        self._assessed[request.urn] = found
        return found

    async def _outlook_of_leaving(self, request: Request, minion: str, news: Values) -> Outlook:
        if not ("onDelete" in news.plain and await self.services.minions.is_accepted(minion)):
            return Outlook(is_applied=True)
        if "onDelete" in news.unknown or not (last := _last(news)):
            return Outlook(untested="onDelete is not known yet")
        return await self._testing.outlook(request.urn, minion, None, last, None)

    async def _minions(self, news: Values, old: Stored | None) -> list[str]:
        minions = await self.services.minions.named_by(news.typed(State), old.outputs.plain["minions"] if old else ())
        if self.services.minions.expects_more:
            return minions
        if not minions:
            raise InvalidInputs(("target", "no minion matches it; correct the target"))
        try:
            await self.services.dispatcher.require_host(minions[0])
        except HostError as error:
            raise InvalidInputs(("minion", error.message)) if error.code is Code.INVALID else error from None
        return minions

    def _tell(self, request: Request, news: Values, found: _Assessment, changed: list[str]) -> None:
        is_one = "minion" in news.plain and not found.leaving
        due = {minion: each for minion, each in (found.outlooks | found.leaving).items() if each.is_due}
        clauses = [words.grouped({minion: words.forecast(each) for minion, each in due.items()}, is_one)]
        if found.leaving:
            clauses.append(
                f"it leaves {words.listed(list(found.leaving))}" + ", which gets onDelete" * ("onDelete" in news.plain)
            )
        if "target" in news.plain and self.services.minions.expects_more:
            clauses.append("any state may change on the new guests that match")
        if summary := "; ".join(filter(None, clauses)) or (changed and f"{', '.join(changed)}: {BOOKKEEPING}"):
            impact = words.impact(due.values())
            Difference(impact=impact, summary=f"{impact.name}: {summary}").tell(request)
        if found.stopped:
            request.tell("warning", f"it is not tested on {words.listed(found.stopped)}, whose guest is kept stopped")
        for minion, each in due.items():
            if each.silence:
                request.tell("warning", f"`up` fails unless the minion answers: {each.silence}")
            elif each.tested.get("failed"):
                request.tell("warning", f"on {minion}, in test mode {words.failures(each.tested)}")

    async def _approved(self, request: Request, old: Stored | None, news: Values) -> _Assessment:
        """Before any minion is changed."""
        found = await self._assess(request, old, news)
        first_look.forget(request.urn)
        problems = {
            minion: each.silence or refusal(each.tested, self._named(found, minion), self._limit(news)) or ""
            for minion, each in (found.outlooks | found.leaving).items()
        }
        if problems := {minion: problem.rstrip(".") for minion, problem in problems.items() if problem}:
            raise ProviderError(f"{words.grouped(problems, is_one=False)}. Nothing was applied")
        return found

    def _named(self, found: _Assessment, minion: str) -> list[str] | None:
        if found.named is None or (minion not in found.named and minion in self.services.minions.new):
            return None
        return found.named.get(minion, [])

    async def _write(self, request: Request, old: Stored, news: Values, found: _Assessment) -> Values:
        revision = secrets.token_hex(8) if found.is_respecified else old.facts["revision"]
        applying = Applying(self.services, request, old.id, news.typed(State).get("batch", words.DEFAULT_BATCH))
        leaving, failure = sorted({*old.outputs.plain["minions"]} - {*found.outlooks}), None
        try:
            named = {minion: self._named(found, minion) for minion in found.outlooks}
            await applying.apply(found.outlooks, _spec(news), revision, named, self._limit(news))
            # One that a create has only taken up was named by no preview.
            named = {minion: self._named(found, minion) if minion in found.leaving else None for minion in leaving}
            await applying.leave(named, _last(news), self._limit(news))
        except ProviderError as error:
            failure = str(error)
        minions = sorted({*found.outlooks, *leaving} - {*applying.left})
        runs = {minion: each.tested for minion, each in found.outlooks.items() if not each.is_due} | applying.runs
        # After a failed update the engine keeps the old inputs, which the old revision stands for.
        facts = {"revision": old.facts.get("revision", revision) if failure else revision}
        facts |= {"stopped": found.stopped} if found.stopped else {}
        outputs = _outputs(news, minions, {minion: words.counts(run) for minion, run in runs.items()}, facts)
        # A second Ctrl-C may come before the engine has saved it, and the next create must then take it up.
        if not self.services.dispatcher.is_cancelled:
            await self._master.call(note_state, old.id, _kept(request, news, minions))
        if failure:
            raise PartialFailure(failure, old.id, outputs)
        return outputs
