"""Lets the guests of a spread group be interrupted or moved one at a time."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

from pulumi_salt_host.protocol.survey import GuestSummary
from pulumi_salt_provider.errors import ProviderError
from pulumi_salt_provider.fleet.placement import group_name
from pulumi_salt_provider.fleet.survey import Survey
from pulumi_salt_provider.transport.dispatcher import Dispatcher

# For the engine to begin the update of a guest that an earlier run left away.
_ARRIVAL_SECONDS = 15


@dataclass(frozen=True)
class Member:
    group: str
    guest_id: str
    name: str
    is_away: bool
    is_interrupted: bool
    is_moving: bool = False


class Rolling:
    def __init__(self, dispatcher: Dispatcher, survey: Survey) -> None:
        self._dispatcher = dispatcher
        self._survey = survey
        self._turns: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._failed: dict[str, str] = {}
        self._updates: dict[str, asyncio.Event] = {}
        self._absent: dict[str, GuestSummary] = {}

    def note_absence(self, guest: GuestSummary) -> None:
        """From the state, since its host may be silent, or an endpoint."""
        self._absent[guest["id"]] = guest

    @asynccontextmanager
    async def updating(self, member: Member, status: Callable[[str], None]) -> AsyncIterator[None]:
        """Surrounds an update, which must end only once the guest is back."""
        ended = self._updates[member.guest_id] = asyncio.Event()
        takes_turns = member.is_interrupted or member.is_moving
        turn = self._turns[member.group] if takes_turns else asyncio.Lock()
        try:
            if takes_turns:
                status("waiting for its turn, since a spread group is updated one guest at a time")
            if member.is_interrupted:
                await self._await_absentees(member)
            async with turn:
                self._require_go(member)
                try:
                    yield
                except BaseException:
                    if member.is_interrupted or member.is_away:
                        self._failed.setdefault(member.group, member.name)
                    raise
        finally:
            ended.set()

    def _require_go(self, member: Member) -> None:
        if self._dispatcher.is_cancelled:
            raise ProviderError("cancelled before this guest's turn in its spread group. Nothing was changed")
        if member.is_interrupted and (failed := self._failed.get(member.group)):
            raise ProviderError(
                f'not changed, since "{failed}" of the group "{group_name(member.group)}" failed. Fix that guest\'s '
                "error, and run `pulumi up` again"
            )

    async def _await_absentees(self, member: Member) -> None:
        """Those that an earlier run interrupted, and did not see come back."""
        hosts = (await self._survey.at_first_sight()).found.values()
        seen = {guest["id"]: guest for surveys in hosts for survey in surveys for guest in survey.get("guests", [])}
        absent = [
            guest
            for guest in (self._absent | seen).values()
            if guest.get("away") and not guest.get("unconfirmed") and guest["groups"].get("spread") == member.group
        ]
        if any(guest["id"] == member.guest_id for guest in absent):
            return
        end = time.monotonic() + _ARRIVAL_SECONDS
        for guest in absent:
            while guest["id"] not in self._updates and time.monotonic() < end:
                await asyncio.sleep(0.1)
            if guest["id"] not in self._updates:
                raise ProviderError(
                    f'not changed, since "{guest["name"]}" of its group is not back from an earlier change. '
                    f"Bring it back first: pulumi up --refresh --target '{guest.get('owner')}'"
                )
            await self._updates[guest["id"]].wait()
