"""Moves a machine between two hosts, and tidies up after a move that was cut short."""

from collections.abc import Awaitable, Callable
from typing import Any, Literal, Protocol

from pulumi_salt_host.protocol.errors import HostError
from pulumi_salt_host.protocol.messages import Ceiling, Intent, MoveStatus
from pulumi_salt_provider.errors import ProviderError
from pulumi_salt_provider.fleet.hosts import Located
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


class Write(Protocol):
    def __call__(self, host: str, operation: str, /, **arguments: Any) -> Awaitable[Any]: ...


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
        return "unclear" if target["isUp"] else "source"
    return "target" if source["isAsSent"] else "unclear"


class Mover:
    def __init__(self, dispatcher: Dispatcher, write: Write, warn: Callable[[str], None], guest_id: str) -> None:
        self._dispatcher = dispatcher
        self._write = write
        self._warn = warn
        self._id = guest_id

    async def move(self, source: str, target: str, intent: Intent, ceiling: Ceiling) -> Located:
        """Raises unless it is on the target."""
        key, failure = await self._dispatcher.key_of(target), None
        handover = await self._write(
            source, "begin_move", guest_id=self._id, to=target, key=key, intent=intent, ceiling=ceiling
        )
        try:
            route = await self._write(target, "receive_guest", guest_id=self._id, source=source, handover=handover)
            await self._write(source, "send_guest", guest_id=self._id, route=route)
        except HostError as error:
            failure = error
        cause = failure.message if failure else "the migration broke off"
        try:
            found = await self.settle(source)
        except (HostError, ProviderError) as error:
            raise ProviderError(f"{cause if failure else 'it was sent'}. Then: {error}") from None
        if found and found[0] == target:
            return found
        raise ProviderError(f'{cause}. It stays on "{source}"' if found else f"{cause}. Run `pulumi refresh`")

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
            both = "both have it; keep the one with the newer data, and run `virsh undefine` on the other"
            raise ProviderError(f'its move from "{source}" to "{target}" was cut short, and {silence or both}')
        winner, loser = (source, target) if verdict == "source" else (target, source)
        try:
            if not silence and there is not _GONE:
                await self._write(loser, "let_go", guest_id=self._id, to=winner)
        except HostError as error:
            silence = error.message
        if silence:
            self._warn(f'"{loser}" may still hold disks of it; each `up` of it tries to remove them. {silence}')
        return winner, (await self._write(winner, "keep_guest", guest_id=self._id, is_tidy=not silence))["guest"]

    async def _status(self, host: str) -> MoveStatus:
        status: MoveStatus = await self._write(host, "move_status", guest_id=self._id)
        return status
