"""Gathers the requests that wait for a host into one job, and keeps few jobs in flight."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import Catalog, Hello, Item, Outcome, as_error
from pulumi_salt_host.protocol.operations import APPLY, READ, UNTIMED
from pulumi_salt_host.protocol.survey import KnownHosts
from pulumi_salt_host.protocol.wire import KeyAgreement, SealedAnswer
from pulumi_salt_host.protocol.words import BEHIND_SYNDICS, nearest
from pulumi_salt_host.salt import jobs
from pulumi_salt_host.salt.master import keys
from pulumi_salt_host.salt.master.hosts import list_hosts
from pulumi_salt_host.salt.master.master import list_flavors, sealed_flavors
from pulumi_salt_provider.transport.adapter import Adapter
from pulumi_salt_provider.transport.background import spawn
from pulumi_salt_provider.transport.batch import Batch, Call, NoAnswer
from pulumi_salt_provider.transport.caller import Caller
from pulumi_salt_provider.transport.channel import Channel, Patience
from pulumi_salt_provider.transport.embedded import LOCAL
from pulumi_salt_provider.transport.once import Once

# A job leaves once no request has come for the first of these, or after the second.
_GATHER_SECONDS = (0.02, 0.3)
_MOST_ITEMS = 100
_READ_SECONDS = 300
_GRACE_SECONDS = 15
_MOST_EXPIRIES = 10


@dataclass
class _Lane:
    waiting: list[Call] = field(default_factory=list)
    running: list[Batch] = field(default_factory=list)
    is_gathering: bool = False
    busy_at: float = 0
    """A job leaves a moment after this."""


def _unheeded(status: str) -> None:
    pass


def _named(target: str | None, error: HostError) -> HostError:
    place = "the master" if target is None else f'host "{target}"'
    return HostError(error.code, f"{place}: {error.message}", error.details)


class Dispatcher:
    """A target is a minion's id, or None for the runner."""

    def __init__(self, adapter: Adapter, patience: Patience | None = None, host_target: str | None = None) -> None:
        self.adapter = adapter
        self.host_target = host_target
        """The setting `hosts`."""
        self.channel = Channel(adapter, patience or Patience())
        self.is_cancelled = False
        """Whether the engine has asked for all work to end."""
        self.hosts_ahead: set[str] = set()
        """The fingerprints of the hosts that this run gives a licence, or takes out of maintenance mode."""
        self._lanes: dict[tuple[str | None, str], _Lane] = {}
        self._hello: asyncio.Task[Hello] | None = None
        self._once = Once()
        self._silent: dict[str | None, tuple[float, HostError]] = {}
        self._writing: dict[str, str] = {}
        self._clock_reads: dict[str, asyncio.Task[Any]] = {}

    async def hosts(self) -> list[str]:
        return sorted(await self._minions())

    async def likely_hosts(self, with_guests: bool = False) -> list[str]:
        """The minions that can hold guests. An enrolled guest counts only if asked for, or if `hosts` names it."""
        if self.adapter.is_embedded:
            return [LOCAL]
        hosts = (await self._once.ask("hosts", self.read_known_hosts))["hosts"]
        guests = set(() if with_guests or self.host_target else (await self.hello()).get("guests", ()))
        return [host for host in hosts if host not in guests]

    async def hosts_with(self, driver: str) -> list[str]:
        """The likely hosts, without those whose grain says that they lack it."""
        hosts = await self.likely_hosts()
        drivers = self._once["hosts"].result().get("drivers", {}) if self._once else {}
        return [host for host in hosts if driver in drivers.get(host, [driver])]

    async def is_presumed_host(self, host: str) -> bool:
        """Whether it is among the likely hosts only because the master knows too little of it."""
        return not self.adapter.is_embedded and host in (await self._once.ask("hosts", self.read_known_hosts))["others"]

    async def read_known_hosts(self) -> KnownHosts:
        try:
            known = await self.at(None).call(list_hosts, self.host_target)
        except HostError as error:
            if error.code is not Code.INCOMPATIBLE or self.host_target:
                raise
            # An older runner lacks it.
            return {"hosts": await self.hosts(), "others": [], "drivers": {}}
        minions = await self._minions()
        return {**known, "hosts": [host for host in known["hosts"] if host in minions]}

    async def _minions(self) -> Collection[str]:
        return [LOCAL] if self.adapter.is_embedded else (await self.hello())["minions"]

    async def has_host(self, host: str) -> bool:
        known = await self._minions()
        return host in known or host.partition("@")[2] in known

    async def key_of(self, host: str) -> str | None:
        """The public key of its minion. Embedded Salt has none."""
        if self.adapter.is_embedded:
            return None
        minions = (await self.hello())["minions"]
        return minions.get(host) or minions.get(host.partition("@")[2])

    async def note_minion(self, minion: str, key: str) -> None:
        """One whose key was accepted in this run."""
        hello = await self.hello()
        hello["minions"][minion] = key
        hello["guests"].append(minion)
        self._silent.pop(minion, None)

    async def require_host(self, host: str) -> None:
        if await self.has_host(host):
            return
        known = await self.hosts()
        if self.adapter.is_embedded:
            raise HostError(
                Code.INVALID,
                f'no master is set, so the only host is "{LOCAL}", not "{host}". '
                "Set apiUrl (SALTAPI_URL) or masterConfig (SALT_MASTER_CONFIG)",
            )
        syndics = f" {BEHIND_SYNDICS}" if (await self.hello()).get("hasSyndics") else ""
        raise HostError(Code.INVALID, f'the master has accepted no minion "{host}". {nearest(host, known)}{syndics}')

    async def hello(self) -> Hello:
        return await asyncio.shield(self._greet())

    def _greet(self) -> "asyncio.Task[Hello]":
        self._hello = self._hello or spawn(self._directly(None).call(keys.hello))
        return self._hello

    async def catalog(self) -> Catalog:
        """Beside the hello if that is still to go, since a runner call is most of what a small preview costs."""
        catalog: Catalog | None = None
        if not (self.adapter.is_embedded or self._hello):
            # An older runner lacks it. Any other failure comes again below.
            with suppress(HostError):
                catalog = await self.beside_hello(lambda master, share: master.call(sealed_flavors, share))
        return catalog or await self.at(None).call(list_flavors)

    async def beside_hello(self, ask: Callable[[Caller, str], Awaitable[SealedAnswer]]) -> Any:
        """For an open question to the runner, whose answer is sealed to the share that `ask` is given."""
        agreement = KeyAgreement()
        self._greet()
        answer = await ask(self._directly(None), agreement.share)
        return agreement.seal_with(answer["share"]).open(answer["body"])

    def at(
        self,
        target: str | None,
        driver: str | None = None,
        timeout: float | None = None,
        on_progress: Callable[[str], None] = _unheeded,
    ) -> Caller:
        return Caller(partial(self.call, target, on_progress=on_progress), driver, timeout)

    def with_write_access(self, target: str | None, timeout: float | None = None) -> Caller:
        """For a read that does more for who may write."""

        async def send(function: str, item: Item) -> Any:
            return await self.call(target, APPLY, item)

        return Caller(send, None, timeout)

    def _directly(self, target: str | None) -> Caller:
        """For the calls that others wait for."""
        return Caller(partial(self._call, target, on_progress=_unheeded))

    async def call(
        self, target: str | None, function: str, item: Item, on_progress: Callable[[str], None] = _unheeded
    ) -> Any:
        if target is not None:
            await self.require_host(target)
            # A minion's own id may have an @ too.
            if target not in await self._minions():
                item["endpoint"], _, target = target.partition("@")
        if not self.adapter.is_embedded:
            await self.hello()
        if function == READ and self.hosts_ahead:
            item["known"] = {**item.get("known", {}), "hostsAhead": sorted(self.hosts_ahead)}
        if function == APPLY and target is not None and item["operation"] not in UNTIMED:
            await self._learn_clocks(target)
            self._writing[item["id"]] = target
        reading = _READ_SECONDS + self.channel.patience.response
        # The host keeps the time limit where it safely can. This is for a host that hangs.
        limit = 2 * item["timeout"] + _GRACE_SECONDS if item["timeout"] else None
        limit = limit or (reading if function == READ and item["operation"] != "check_image" else None)
        try:
            return await asyncio.wait_for(self._call(target, function, item, on_progress, limit), limit)
        except asyncio.TimeoutError:
            self.cancel([item["id"]])
            message = f"{item['operation']} has not ended after {limit:g}s, and may still be under way"
            raise _named(target, HostError(Code.TIMEOUT, message)) from None
        finally:
            self._writing.pop(item["id"], None)

    async def _learn_clocks(self, minion: str) -> None:
        """Any answer tells them. So no write is ever sent to a minion that has been silent all along."""
        if self.adapter.is_embedded or minion in self.channel.clocks:
            return
        if minion not in self._clock_reads or self._clock_reads[minion].done():
            self._clock_reads[minion] = spawn(self._directly(minion).call(jobs.about))
        try:
            await asyncio.shield(self._clock_reads[minion])
        except HostError as error:
            raise HostError(error.code, f"{error.message.rstrip('.')}. Nothing was changed.") from None

    def cancel(self, item_ids: list[str] | None = None) -> None:
        """Asks hosts to stop those writes, or all, at the next safe point."""

        async def ask(host: str, item_id: str) -> None:
            with suppress(HostError):
                await self.at(host).call(jobs.cancel, [item_id])

        self.is_cancelled |= item_ids is None
        for item_id in self._writing.keys() & (self._writing if item_ids is None else item_ids):
            spawn(ask(self._writing.pop(item_id), item_id))

    async def _outcome(self, target: str | None, function: str, call: Call) -> Outcome:
        lane = self._lanes.setdefault((target, function), _Lane())
        lane.waiting.append(call)
        lane.busy_at = max(lane.busy_at, time.monotonic())
        if not lane.is_gathering:
            lane.is_gathering = True
            spawn(self._gather(target, function, lane))
        return await call.outcome

    async def _call(
        self,
        target: str | None,
        function: str,
        item: Item,
        on_progress: Callable[[str], None],
        limit: float | None = None,
    ) -> Any:
        loop, ends_at = asyncio.get_running_loop(), time.monotonic() + (limit or math.inf)
        try:
            for _ in range(_MOST_EXPIRIES):
                outcome = await self._outcome(target, function, Call(item, loop.create_future(), on_progress, ends_at))
                if "failure" not in outcome or outcome["failure"]["code"] != Code.EXPIRED:
                    break
            if "failure" in outcome:
                raise as_error(outcome["failure"])
        except HostError as error:
            host = f"{item['endpoint']}@{target}" if item["endpoint"] else target
            raise error if target is None and self.adapter.is_embedded else _named(host, error) from None
        return outcome["result"]

    async def _gather(self, target: str | None, function: str, lane: _Lane) -> None:
        while lane.waiting:
            while any(batch.holds_up_the_next for batch in lane.running):
                await asyncio.sleep(_GATHER_SECONDS[0] / 2)
                # The engine needs a moment to follow that job up. Or a round that has split would stay so for good.
                lane.busy_at = time.monotonic() + _GATHER_SECONDS[0]
            with self.channel.publisher.expecting():
                await self._await_company(lane)
            calls, lane.waiting = lane.waiting[:_MOST_ITEMS], lane.waiting[_MOST_ITEMS:]
            spawn(self._run(target, function, lane, calls))
        lane.is_gathering = False

    async def _await_company(self, lane: _Lane) -> None:
        count, end = 0, time.monotonic() + _GATHER_SECONDS[1]
        while count != (count := len(lane.waiting)) and time.monotonic() < end:
            # Nothing more can come while every other request waits for the hello.
            is_greeting = self._hello and not self._hello.done()
            await asyncio.sleep(0 if is_greeting else lane.busy_at + _GATHER_SECONDS[0] - time.monotonic())

    async def _run(self, target: str | None, function: str, lane: _Lane, calls: list[Call]) -> None:
        try:
            self._fail_if_silent(target)
            lane.running.append(batch := Batch(self.channel, target, function, self._public_key(target), calls))
            try:
                await batch.run()
            except HostError as error:
                if error.code is Code.UNREACHABLE:
                    self._silent[target] = (time.monotonic(), error)
                raise
            finally:
                lane.running.remove(batch)
        except Exception as error:
            for call in calls:
                if not call.outcome.done():
                    call.outcome.set_exception(error)

    def _fail_if_silent(self, target: str | None) -> None:
        """Or each resource on a dead host would wait in its turn. A master gets another chance after a while."""
        if target in self._silent:
            since, error = self._silent[target]
            holds = isinstance(error, NoAnswer) or time.monotonic() - since < self.channel.patience.read
            if holds and not self.channel.has_heard(target, since):
                raise error

    def _public_key(self, target: str | None) -> str | None:
        """None only for the first call, which fetches the keys, and inside this process."""
        if self.adapter.is_embedded or not (self._hello and self._hello.done()):
            return None
        hello = self._hello.result()
        return hello["key"] if target is None else hello["minions"][target]
