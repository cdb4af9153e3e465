"""The minions that States and Pillars name, and what this run has done or will do to each."""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.states import PendingPillar
from pulumi_salt_host.salt.master.targets import match_minions
from pulumi_salt_host.salt.states.operations import test_states
from pulumi_salt_provider.errors import InvalidInputs
from pulumi_salt_provider.transport.dispatcher import Dispatcher
from pulumi_salt_provider.transport.once import Once
from pulumi_salt_provider.transport.salt_functions import SaltFunctions


def require_one_naming(inputs: Mapping[str, Any]) -> None:
    if ("minion" in inputs) == ("target" in inputs):
        raise InvalidInputs(("minion", "give minion or target, and not both"))


class Minions:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._once = Once()
        self.changes: Counter[str] = Counter()
        """How often each one's guest or pillar has changed, after which an earlier test no longer holds."""
        self.untestable: dict[str, str] = {}
        """Why a preview cannot tell what each will be like."""
        self.pending: dict[str, list[PendingPillar]] = defaultdict(list)
        self.configured: set[str] = set()
        """Those that a State has changed, or would have but for the preview."""
        self.stopped: set[str] = set()
        """Those whose guests the program keeps stopped or paused."""
        self.new: set[str] = set()
        """Those whose guests this run has made."""
        self.expects_more = False
        """A preview has made a guest."""

    def note_change(self, minions: Iterable[str]) -> None:
        self.changes.update(minions)

    async def named_by(self, given: Mapping[str, Any], before: Iterable[str] = ()) -> list[str]:
        """One that was named `before` stays while the master's cache has lost its grains."""
        if "minion" in given:
            return [given["minion"]]
        if self._dispatcher.adapter.is_embedded:
            raise InvalidInputs(
                ("target", 'a target needs a master to resolve it; with embedded Salt, give the minion "local"')
            )
        master, target = self._dispatcher.at(None), given["target"]
        key = (target, self.changes.total())
        matching, unknown = await self._once.ask(key, lambda: master.call(match_minions, target))
        return sorted({*matching} | {*unknown} & {*before})

    async def is_accepted(self, minion: str) -> bool:
        return minion in await self._dispatcher.hosts()

    async def bring_package(self, minion: str) -> None:
        """From the file server, as a highstate would."""
        await self._once.ask(("package", minion), lambda: self._sync(minion))

    async def _sync(self, minion: str) -> None:
        salt, cure = SaltFunctions(self._dispatcher.channel, minion), f"Run `pulumi-salt install {minion}`"
        try:
            await salt.run("saltutil.sync_utils", refresh=False)
            await salt.run("saltutil.sync_modules")
        except HostError as error:
            raise HostError(
                error.code,
                f'"{minion}" lacks this host package. {cure}, or fix the error that stopped the sync: {error.message}',
            ) from None
        # The minion loads it a moment later.
        end = time.monotonic() + self._dispatcher.channel.patience.repeat
        while True:
            try:
                await self._dispatcher.at(minion).call(test_states, {}, [])
                return
            except HostError as error:
                if time.monotonic() > end and error.code is not Code.INCOMPATIBLE:
                    raise
                if time.monotonic() > end:
                    reason = f'"{minion}" lacks this host package, and so does the file server. {cure}'
                    raise HostError(Code.INCOMPATIBLE, f"{reason} ({error.message})") from None
            await asyncio.sleep(1)
