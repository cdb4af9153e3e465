"""Moves a guest between two hosts, and tidies up after a move that was cut short."""

import asyncio
from collections.abc import Callable
from typing import Literal

from pulumi_salt_host.guests import moves
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import Ceiling, Intent, MoveStatus
from pulumi_salt_provider.errors import ProviderError
from pulumi_salt_provider.fleet.hosts import Located
from pulumi_salt_provider.transport.caller import Caller
from pulumi_salt_provider.transport.dispatcher import Dispatcher

_GONE: MoveStatus = {
    "has": False,
    "isUp": False,
    "peer": None,
    "isSource": False,
    "wasSent": False,
    "isAsSent": False,
    "hasWon": False,
}


def keeper(source: MoveStatus | None, target: MoveStatus | None) -> Literal["source", "target", "neither", "unclear"]:
    """None is a host that is silent. The other's copy is deleted, so any doubt is `unclear`."""
    if source and source["has"] and source["hasWon"]:
        return "unclear" if target and target["isUp"] else "source"
    if target and target["has"] and target["hasWon"]:
        return "unclear" if source and source["isUp"] else "target"
    if source is None:
        return "target" if target and target["isUp"] else "unclear"
    is_still_there = source["has"] and (source["isUp"] or not source["wasSent"])
    if target is None:
        return "source" if is_still_there else "unclear"
    if not (source["has"] and target["has"]):
        return "source" if source["has"] else "target" if target["has"] else "neither"
    if is_still_there:
        return "unclear" if target["isUp"] or target.get("hasRun") else "source"
    return "target" if source["isAsSent"] else "unclear"


class Mover:
    def __init__(
        self, dispatcher: Dispatcher, at: Callable[[str], Caller], warn: Callable[[str], None], guest_id: str
    ) -> None:
        self._dispatcher = dispatcher
        self._at = at
        self._warn = warn
        self._id = guest_id

    async def move(self, source: str, target: str, intent: Intent, ceiling: Ceiling) -> Located:
        """Raises unless it is on the target."""
        key, failures, taking = await self._dispatcher.key_of(target), [], None
        handover = await self._at(source).call(moves.begin_move, self._id, target, key, intent, ceiling)
        try:
            route = await self._at(target).call(moves.receive_guest, self._id, source, handover)
            if route.get("listens"):
                taking = asyncio.create_task(self._take(target, route["token"]))
            await self._at(source).call(moves.send_guest, self._id, route)
        except HostError as error:
            failures.append(error.message)
        try:
            # This also ends a wait for a sender that has failed.
            found = await self.settle(source)
        except (HostError, ProviderError) as error:
            raise ProviderError(
                f"{failures[0] if failures else 'the guest was sent to its new host'}. Then: {error}"
            ) from None
        failures += await taking if taking else []
        if found and found[0] == target:
            return found
        cause = ". ".join(failures) or "the migration broke off"
        raise ProviderError(f'{cause}. It stays on "{source}"' if found else f"{cause}. Run `pulumi refresh`")

    async def _take(self, target: str, token: str) -> list[str]:
        """Returns why it failed, unless the sender did first."""
        try:
            await self._at(target).call(moves.take_guest, self._id, token)
        except HostError as error:
            return [] if error.code is Code.CANCELLED else [error.message]
        return []

    async def settle(self, host: str) -> Located | None:
        """Where it is, if the host has a part in a move of it."""
        here = await self._status(host)
        if not (peer := here["peer"]):
            return None
        there, silence = None, ""
        try:
            there = await self._status(peer) if await self._dispatcher.has_host(peer) else _GONE
        except HostError as error:
            silence = error.message
        source, target = (host, peer) if here["isSource"] else (peer, host)
        verdict = keeper(here, there) if here["isSource"] else keeper(there, here)
        if verdict == "neither":
            return None
        if verdict == "unclear":
            both = (
                "both have it; keep the copy with the newer data, and run `virsh undefine` or `lxc-destroy` on the "
                "other"
            )
            raise ProviderError(f'its move from "{source}" to "{target}" was cut short, and {silence or both}')
        winner, loser = (source, target) if verdict == "source" else (target, source)
        try:
            if not silence and there is not _GONE:
                await self._at(loser).call(moves.let_go, self._id, to=winner)
        except HostError as error:
            silence = error.message
        if silence:
            self._warn(
                f'"{loser}" may still hold disks of this guest from a migration; each `up` tries to remove them. '
                f"{silence}"
            )
        return winner, (await self._at(winner).call(moves.keep_guest, self._id, is_tidy=not silence))["guest"]

    async def _status(self, host: str) -> MoveStatus:
        return await self._at(host).call(moves.move_status, self._id)
