"""What hosts have under one driver. Each is asked once in a process, however many guests it has."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

from pulumi_salt_host.drivers.registry import DRIVERS, OWN_DRIVERS
from pulumi_salt_host.guests import operations as guests
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import (
    GuestView,
    HostDescription,
    Inventory,
    Item,
    PeerAnswers,
    SharedFile,
)
from pulumi_salt_host.protocol.words import quoted
from pulumi_salt_provider.errors import ProviderError
from pulumi_salt_provider.fleet.images import Images
from pulumi_salt_provider.transport.caller import Caller
from pulumi_salt_provider.transport.dispatcher import Dispatcher
from pulumi_salt_provider.transport.once import Once

T = TypeVar("T")
Located = tuple[str, GuestView]


def _in(inventory: Inventory, host: str, guest_id: str) -> Located | None:
    view, unreadable = inventory["guests"].get(guest_id), inventory["unreadable"]
    if failure := unreadable.get(guest_id) or (None if view else unreadable.get("")):
        raise ProviderError(f'host "{host}" cannot read the guest: {failure["message"]}')
    return (host, view) if view else None


def _is_up(located: Located) -> bool:
    return located[1]["properties"]["powerState"] != "STOPPED"


async def from_each(hosts: list[str], ask: Callable[[str], Awaitable[T]]) -> tuple[dict[str, T], dict[str, str]]:
    """The answers, and why each other host that may have this driver gave none."""
    answers, silent = {}, {}
    for host, answer in zip(hosts, await asyncio.gather(*map(ask, hosts), return_exceptions=True), strict=True):
        if not isinstance(answer, BaseException):
            answers[host] = answer
        elif not isinstance(answer, HostError):
            raise answer
        elif answer.code is not Code.NO_DRIVER:
            silent[host] = f"{answer.message.rstrip('.')}."
    return answers, silent


class Hosts:
    def __init__(self, dispatcher: Dispatcher, guest_kind: str) -> None:
        self.guest_kind = guest_kind
        self.driver = OWN_DRIVERS[guest_kind]
        self._dispatcher = dispatcher
        self.images = Images(dispatcher, self.driver, self.writing, self.describe)
        self._once = Once()
        self._names: dict[str, tuple[Inventory, dict[str, list[GuestView]]]] = {}

    def at(self, host: str) -> Caller:
        return self._dispatcher.at(host, self.driver)

    def writing(self, host: str, timeout: float | None, on_progress: Callable[[str], None]) -> Caller:
        """For a write that may need the word of the hosts that share this one's storage."""
        return Caller(lambda function, item: self.send(host, function, item, on_progress), self.driver, timeout)

    async def describe(self, host: str) -> HostDescription:
        return await self._once.ask((host, "describe"), lambda: self.at(host).call(guests.describe))

    async def inventory(self, host: str) -> Inventory:
        return await self._once.ask((host, "inventory"), lambda: self.at(host).call(guests.inventory))

    def note_write(self, host: str) -> None:
        self._once.pop((host, "inventory"), None)

    async def find(self, guest_id: str, host: str, machine: str | None, was_up: bool = False) -> Located | None:
        """None only if it is absent: its own host says so, and so does each other that could have it."""
        if not await self._dispatcher.has_host(host) and (moved := await self.elsewhere(guest_id, host)):
            return moved
        inventory = await self.inventory(host)
        found = _in(inventory, host, guest_id)
        if found and was_up and not _is_up(found):
            return await self.up_elsewhere(guest_id, host) or found
        if found := found or await self._forwarded(guest_id, host) or await self.elsewhere(guest_id, host):
            return found
        if inventory.get("mayOmit"):
            await self.at(host).call(guests.require_absence, guest_id)
        if machine not in (None, inventory["machine"], inventory.get("formerMachine")):
            raise ProviderError(
                f'another machine or endpoint answers as "{host}" than the one that had this guest, so nobody knows '
                "whether it exists. Point the provider at the original host; if that host is gone for good, run "
                "`pulumi state delete`"
            )
        return None

    async def _forwarded(self, guest_id: str, host: str) -> Located | None:
        """A host that a note names must answer."""
        visited = {host}
        while (host := (await self.inventory(host)).get("movedTo", {}).get(guest_id, "")) and host not in visited:
            visited.add(host)
            if not await self._dispatcher.has_host(host):
                break
            if found := _in(await self.inventory(host), host, guest_id):
                return found
        return None

    async def up_elsewhere(self, guest_id: str, host: str) -> Located | None:
        """A migration by hand leaves a stopped definition on the host that it came from."""
        found = await self.elsewhere(guest_id, host)
        return found if found and _is_up(found) else None

    async def elsewhere(self, guest_id: str, host: str) -> Located | None:
        """A copy that runs is surely the guest. Anything less takes the word of every host."""
        others, silent = await from_each(await self._peers_of(host), self.inventory)
        found = [located for other, inventory in others.items() if (located := _in(inventory, other, guest_id))]
        running = list(filter(_is_up, found))
        if silent and not running and not await self._is_remote(host):
            first, reason = next(iter(silent.items()))
            if await self._dispatcher.is_presumed_host(first):
                reason += (
                    " The master's cache of grains does not tell whether that minion is a host; if it is none, run "
                    "saltutil.refresh_grains on it and on the hosts."
                )
            raise ProviderError(
                f"it may have been moved to {quoted(silent)}, so the guest is left as it is. {reason} If that host is "
                "gone for good, delete its key with salt-key, or leave it out of the setting hosts."
            )
        return self._only(running or found, guest_id)

    async def send(self, host: str, function: str, item: Item, on_progress: Callable[[str], None]) -> Any:
        """A host that may share a file with others has them asked first, and one that lacks an Image is brought it."""
        if not self._dispatcher.adapter.is_embedded:
            item["peers"] = {"files": {}, "silent": {}}
        while True:
            try:
                return await self.images.answering(host, function, item, on_progress)
            except HostError as error:
                if error.code is not Code.SHARED:
                    raise
                on_progress("asking the other hosts who uses its files")
                item["peers"] = await self._ask_peers(host, error.details, item["peers"])

    async def _ask_peers(self, host: str, files: list[SharedFile], earlier: PeerAnswers) -> PeerAnswers:
        """Which other hosts reach these files of that host's, and who uses them there."""
        answers, silent = await from_each(
            await self._peers_of(host), lambda peer: self.at(peer).call(guests.file_users, files)
        )
        paths = (file["path"] for file in files)
        found = {path: {peer: uses[path] for peer, uses in answers.items() if path in uses} for path in paths}
        return {"files": earlier["files"] | found, "silent": earlier["silent"] | silent}

    async def _peers_of(self, host: str) -> list[str]:
        return [other for other in await self._dispatcher.hosts_with(self.driver) if other != host]

    async def _is_remote(self, host: str) -> bool:
        """No minion's own hypervisor can have a guest of such a host."""
        driver = (await self.inventory(host)).get("driver") if await self._dispatcher.has_host(host) else None
        return driver in DRIVERS and DRIVERS[driver].is_remote

    async def named(self, import_id: str) -> Located:
        """By `HOST/NAME`, or by a name that only one host has. An id serves as a name."""
        host, _, name = import_id.rpartition("/")
        inventories = {host: await self.inventory(host)} if host else await self._answering()
        found = [(place, view) for place, each in inventories.items() for view in self._by_name(place, each)[name]]
        if located := self._only(found, name):
            return located
        problems = [f["message"] for inventory in inventories.values() for f in inventory["unreadable"].values()]
        place = f'host "{host}" has no' if host else "no host that answers has a"
        unreadable = f" Some guests cannot be read: {'; '.join(problems[:3])}" if problems else ""
        raise ProviderError(f'{place} guest "{name}". The import id is HOST/NAME.{unreadable}')

    def _by_name(self, host: str, inventory: Inventory) -> Mapping[str, list[GuestView]]:
        """And by id. Kept, or importing a whole host would take the square of its size."""
        if host not in self._names or self._names[host][0] is not inventory:
            self._names[host] = inventory, defaultdict(list)
            for view in inventory["guests"].values():
                for name in {view["id"], view["properties"]["name"]}:
                    self._names[host][1][name].append(view)
        return self._names[host][1]

    @staticmethod
    def _only(found: list[Located], name: str) -> Located | None:
        if len(found) > 1:
            hosts = ", ".join(host for host, _ in found)
            raise ProviderError(
                f'several hosts have the guest "{name}": {hosts}. To import one, give HOST/NAME. If they are copies '
                "of one guest, remove all but one"
            )
        return found[0] if found else None

    async def _answering(self) -> dict[str, Inventory]:
        answers, silent = await from_each(await self._peers_of(""), self.inventory)
        if silent and not answers:
            raise ProviderError(next(iter(silent.values())))
        return answers
