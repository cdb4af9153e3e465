"""Applies a State to its minions in batches, and takes it off those that it leaves."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field

from pulumi_salt_host.plan.rules import Impact
from pulumi_salt_host.plan.states import above, mark_of, pending, unnamed
from pulumi_salt_host.protocol.errors import SILENCE, Code, HostError
from pulumi_salt_host.protocol.states import StateRun, StateSpec
from pulumi_salt_host.salt.states.operations import apply_states, forget_states
from pulumi_salt_provider.errors import ProviderError
from pulumi_salt_provider.framework.resource import Request, Services
from pulumi_salt_provider.models import urns
from pulumi_salt_provider.resources.state import outlook as words
from pulumi_salt_provider.resources.state.outlook import Outlook
from pulumi_salt_provider.transport.caller import Caller


def refusal(tested: StateRun, named: list[str] | None, limit: Impact) -> str | None:
    if "errors" in tested:
        return words.failures(tested)
    if states := above(tested, limit.name):
        gravest = max(Impact[state["impact"]] for state in states).name
        return f"{words.labels(states)} is above maxImpact {limit.name}; set that to {gravest}, or take the change back"
    if states := unnamed(tested, named):
        return f"states would change that the preview did not name: {words.labels(states)}. Preview again"
    return None


@dataclass
class Applying:
    services: Services
    request: Request
    state_id: str
    batch: str
    runs: dict[str, StateRun] = field(default_factory=dict)
    left: list[str] = field(default_factory=list)

    async def apply(
        self,
        outlooks: Mapping[str, Outlook],
        spec: StateSpec,
        revision: str,
        named: Mapping[str, list[str] | None],
        limit: Impact,
    ) -> None:
        async def on(minion: str, caller: Caller) -> None:
            if outlooks[minion].lacks_package:
                self.request.status(f"syncing the host package to {minion}")
                await self.services.minions.bring_package(minion)
            applied = await caller.call(
                apply_states, self.state_id, self.request.urn, revision, spec, named[minion], limit.name
            )
            if "run" not in applied:
                raise ProviderError(f"{refusal(applied['tested'], named[minion], limit)}. Nothing was applied there")
            run = self.runs[minion] = applied["run"]
            self.services.minions.configured.add(minion)
            foreseen = set(map(mark_of, pending(applied["tested"])))
            if surprises := [state for state in run.get("changed", []) if mark_of(state) not in foreseen]:
                self.request.tell(
                    "warning", f"on {minion}, test mode did not foresee these changes: {words.labels(surprises)}"
                )
            _require_success(run)

        await self._in_batches([minion for minion, each in outlooks.items() if each.is_due], len(outlooks), on)

    async def leave(self, named: Mapping[str, list[str] | None], last: StateSpec | None, limit: Impact | None) -> None:
        """A delete has no `limit`, as with any resource."""

        async def forget(minion: str, caller: Caller) -> None:
            applied = await caller.call(
                forget_states, self.state_id, last, named[minion], None if limit is None else limit.name
            )
            if "heir" in applied:
                heir = urns.name_of(applied["heir"])
                reason = f'the State "{heir}" has taken over these states there'
                self.request.tell("warning", f"onDelete is not applied to {minion}, since {reason}")
            elif applied and "run" not in applied and limit is not None:
                raise ProviderError(f"{refusal(applied['tested'], named[minion], limit)}. Nothing was applied there")
            _require_success(applied.get("run", {}))

        async def on(minion: str, caller: Caller) -> None:
            try:
                # A guest that is gone has taken its key along.
                if await self.services.minions.is_accepted(minion):
                    await forget(minion, caller)
            except HostError as error:
                # Without the package it has no note, as after a rebuild.
                if error.code is not Code.INCOMPATIBLE and (last or error.code not in SILENCE):
                    raise
                if error.code in SILENCE:
                    self.request.tell(
                        "warning",
                        f"{minion} does not answer, so its stored copy of this State, which includes the State's "
                        "pillar, stays on it",
                    )
            self.left.append(minion)

        await self._in_batches(list(named), len(named), on, self.batch if last else "100%")

    async def _in_batches(
        self, minions: list[str], total: int, work: Callable[[str, Caller], Awaitable[None]], batch: str | None = None
    ) -> None:
        async def attempt(minion: str) -> str | None:
            def report(status: str) -> None:
                self.request.status(
                    status if total == 1 else f"{minion} ({minions.index(minion) + 1} of {len(minions)}): {status}"
                )

            try:
                await work(minion, self.services.dispatcher.at(minion, None, self.request.timeout, report))
            except (HostError, ProviderError) as error:
                return f'minion "{minion}": ' + str(error).removeprefix(f'host "{minion}": ')
            return None

        untouched = list(minions)
        for some in words.batches(minions, batch or self.batch, total):
            del untouched[: len(some)]
            if failures := list(filter(None, await asyncio.gather(*map(attempt, some)))):
                raise ProviderError("\n".join(failures + [f"Not begun: {words.listed(untouched)}"] * bool(untouched)))
            if untouched and self.services.dispatcher.is_cancelled:
                raise ProviderError(
                    f"cancelled before it reached {words.listed(untouched)}; run the same command again to finish"
                )


def _require_success(run: StateRun) -> None:
    if "errors" in run or run.get("failed"):
        raise ProviderError(words.failures(run))
