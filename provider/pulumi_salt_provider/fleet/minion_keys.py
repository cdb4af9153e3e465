"""The master's keys for enrolled guests."""

from collections.abc import Mapping
from contextlib import suppress

from pulumi_salt_host.drivers.registry import DRIVERS
from pulumi_salt_host.protocol.errors import HostError
from pulumi_salt_host.protocol.keys import is_same_key
from pulumi_salt_host.protocol.messages import LedgerEntry, MinionKeys
from pulumi_salt_host.salt.master.minion_keys import accept_minion_key, delete_minion_keys, list_minion_keys
from pulumi_salt_provider.errors import InvalidInputs, ProviderError
from pulumi_salt_provider.fleet.hosts import Hosts
from pulumi_salt_provider.transport.dispatcher import Dispatcher
from pulumi_salt_provider.transport.once import Once


class Keys:
    def __init__(self, dispatcher: Dispatcher, hosts: Mapping[str, Hosts]) -> None:
        self._dispatcher = dispatcher
        self._hosts = hosts
        self._once = Once()
        self._claimed: dict[str, str] = {}

    async def is_accepted(self, minion: str, key: str) -> bool:
        return is_same_key(await self._dispatcher.key_of(minion), key)

    async def salt_series(self) -> str:
        """The master's major version. Salt supports no minion that is newer."""
        return (await self._dispatcher.hello())["installation"]["salt"].partition(".")[0]

    async def adoptable(self, minion: str) -> str | None:
        """An accepted key that no guest of ours has."""
        return None if minion in (await self._keys())["ours"] else await self._dispatcher.key_of(minion)

    async def require_free(self, minion: str, urn: str, guest_id: str | None) -> None:
        """`guest_id` is the guest that may hold it: the one to enrol, or one that is deleted first."""
        if self._claimed.setdefault(minion, urn) != urn:
            other = self._claimed[minion].rpartition("::")[2]
            raise InvalidInputs(("minion", f'the resource "{other}" has the id "{minion}" too; give another minion.id'))
        keys = await self._keys()
        if minion not in keys["states"]:
            return
        entry = keys["ours"].get(minion)
        if not (entry and (entry["guest"] == guest_id or entry["resource"] == urn)):
            reason = f'the master has another key for "{minion}", which is {keys["states"][minion]}'
            cure = f"Give another minion.id, or run `salt-key --delete {minion}` if that machine is gone"
            raise InvalidInputs(("minion", f"{reason}. {cure}"))

    async def forerunners(self, urn: str, minion: str) -> list[str]:
        """Guests of that resource that are gone and left their keys. It raises if one that is not has the id."""
        entries = {name: entry for name, entry in (await self._keys())["ours"].items() if entry["resource"] == urn}
        spent = {name: entry["guest"] for name, entry in entries.items() if await self._is_spent(entry)}
        if minion in entries.keys() - spent.keys():
            holder = f'an earlier guest of this resource on "{entries[minion]["host"]}" has the id "{minion}"'
            raise ProviderError(f"minion: {holder}. Set deleteBeforeReplace, import that guest, or give another id")
        return list(spent.values())

    async def accept(self, minion: str, entry: LedgerEntry, in_place_of: list[str]) -> None:
        await self._dispatcher.at(None).call(accept_minion_key, minion, entry, in_place_of)
        await self._dispatcher.note_minion(minion, entry["key"])

    async def delete(self, guest_id: str, known: dict[str, str], spared: str | None = None) -> None:
        await self._dispatcher.at(None).call(delete_minion_keys, guest_id, known, spared)

    async def _keys(self) -> MinionKeys:
        if self._dispatcher.adapter.is_embedded:
            raise InvalidInputs(("minion", "embedded Salt has no master to join; set apiUrl or masterConfig"))
        return await self._once.ask("keys", lambda: self._dispatcher.at(None).call(list_minion_keys))

    async def _is_spent(self, entry: LedgerEntry) -> bool:
        """Its guest is known to be gone, or is one that the next create takes up or discards."""
        with suppress(HostError, ProviderError):
            found = await self._hosts[DRIVERS[entry["driver"]].guest_kind].find(entry["guest"], entry["host"], None)
            return found is None or bool(found[1]["facts"].get("unconfirmed"))
        return False
