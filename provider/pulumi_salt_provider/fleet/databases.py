"""Where instances and their backups are, the way between the two, and what this run knows of each."""

import asyncio
import secrets
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any

from pulumi_salt_host.databases import backups
from pulumi_salt_host.databases import instance_operations as instances
from pulumi_salt_host.protocol.databases import Address, KeptBackup, KeptOnMaster
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import Item
from pulumi_salt_host.protocol.words import nearest
from pulumi_salt_host.salt.master.databases import begin_database, list_database_notes, note_database
from pulumi_salt_provider.errors import InvalidInputs, ProviderError
from pulumi_salt_provider.fleet.minions import Minions
from pulumi_salt_provider.transport.caller import Caller
from pulumi_salt_provider.transport.dispatcher import Dispatcher
from pulumi_salt_provider.transport.once import Once

INSTANCE = "DatabaseInstance"
Reach = Callable[[str], Caller]


@dataclass(frozen=True)
class FoundBackup:
    host: str
    own_id: str
    kept: KeptBackup

    @property
    def id(self) -> str:
        return f"{self.host}/{self.own_id}"


async def _together(*sides: Awaitable[Any]) -> list[Any]:
    """One side of a stream that fails takes the other with it. Both may know why."""
    tasks = [asyncio.ensure_future(side) for side in sides]
    await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
    await asyncio.wait(tasks, timeout=5)
    errors = [error for task in tasks if task.done() and (error := task.exception())]
    for task in tasks:
        task.cancel()
    if len(errors) > 1 and isinstance(errors[0], HostError):
        raise HostError(errors[0].code, "; ".join(map(str, errors)))
    if errors:
        raise errors[0]
    return [task.result() for task in tasks]


class Databases:
    def __init__(self, dispatcher: Dispatcher, minions: Minions) -> None:
        self._dispatcher = dispatcher
        self._minions = minions
        self._once = Once()
        self._dumping: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self.to_come: dict[str, set[str]] = defaultdict(set)
        """The databases that a preview would make, by minion."""
        self.for_replicas: dict[str, dict[str, Any]] = {}
        """By instance: what its program says that a replica must know."""

    def reach(self, timeout: float | None = None, status: Callable[[str], None] = lambda text: None) -> Reach:
        """A minion that lacks this host package is given it."""

        def at(minion: str) -> Caller:
            caller = self._dispatcher.at(minion, None, timeout, status)

            async def send(function: str, item: Item) -> Any:
                end = None
                while True:
                    try:
                        return await caller.send(function, {**item, "id": secrets.token_hex(16)})
                    except HostError as error:
                        if error.code is not Code.INCOMPATIBLE or (end and time.monotonic() > end):
                            raise
                    await self._minions.bring_package(minion)
                    end = end or time.monotonic() + self._dispatcher.channel.patience.repeat
                    await asyncio.sleep(1)

            return replace(caller, send=send)

        return at

    async def notes(self) -> tuple[dict[str, KeptOnMaster], list[str]]:
        """With the ids of those that are unconfirmed."""
        return await self._once.ask("notes", lambda: self._dispatcher.at(None).call(list_database_notes))

    async def note_of(self, object_id: str) -> KeptOnMaster | None:
        return (await self.notes())[0].get(object_id)

    async def note(self, object_id: str, kept: KeptOnMaster | None, is_confirmed: bool = True) -> None:
        notes, unconfirmed = await self.notes()
        if kept and not is_confirmed:
            await self._dispatcher.at(None).call(begin_database, object_id, kept)
        else:
            await self._dispatcher.at(None).call(note_database, object_id, kept)
        unconfirmed[:] = {*unconfirmed} - {object_id} if is_confirmed else {*unconfirmed, object_id}
        notes.pop(object_id, None)
        notes.update({object_id: kept} if kept else {})

    async def instance(self, name: str, given_as: str) -> tuple[str, KeptOnMaster]:
        """By its id or its name."""
        notes, unconfirmed = await self.notes()
        known = {
            key: n for key, n in notes.items() if n["kind"] == INSTANCE and "minion" in n and key not in unconfirmed
        }
        found = [(key, note) for key, note in known.items() if name.strip() in (key, note["name"])]
        if len(found) > 1:
            raise InvalidInputs(
                (given_as, f"several instances have that name; give one of {[key for key, _ in found]}")
            )
        if not found:
            names = (note["name"] for note in known.values() if ["name"] not in note["secretPaths"])
            raise InvalidInputs((given_as, f'there is no instance "{name}". {nearest(name, names)}'))
        return found[0]

    async def backups_on(self, host: str) -> list[FoundBackup]:
        listed = await self._once.ask(("backups", host), lambda: self.reach()(host).call(backups.list_backups))
        return [FoundBackup(host, key, kept) for key, kept in listed.items() if not kept["unconfirmed"]]

    async def backup(self, name: str, given_as: str) -> FoundBackup:
        """By its id, or by `HOST/NAME`."""
        host, _, own = name.strip().partition("/")
        if not own:
            raise InvalidInputs((given_as, "give a backup's id, or HOST/NAME"))
        there = await self.backups_on(host)
        found = [each for each in there if own in (each.own_id, each.kept["name"])]
        if len(found) > 1:
            raise InvalidInputs(
                (given_as, f"several backups have that name; give one of {[each.id for each in found]}")
            )
        if not found:
            names = (each.kept["name"] for each in there if ["name"] not in each.kept["secretPaths"])
            raise InvalidInputs((given_as, f'host "{host}" has no backup "{own}". {nearest(own, names)}'))
        return found[0]

    async def take_backup(self, reach: Reach, minion: str, wanted: FoundBackup, is_last: bool = False) -> FoundBackup:
        """It stays unconfirmed."""
        instance, token = wanted.kept["instance"], secrets.token_hex(32)
        async with self._dumping[instance]:
            at = await reach(minion).call(instances.prepare_dump, instance, is_last)
            asked: KeptBackup = {**wanted.kept, "engineVersion": at["version"]}
            sent, kept = await _together(
                reach(minion).call(instances.send_dump, instance, token),
                reach(wanted.host).call(backups.receive_backup, wanted.own_id, asked, token, at),
            )
        if sent != kept["bytes"]:
            raise ProviderError(
                f"the backup has {sent} bytes, but {kept['bytes']} reached the host that stores it; try again"
            )
        return replace(wanted, kept=kept)

    async def confirm_backup(self, backup: FoundBackup, changes: KeptBackup) -> FoundBackup:
        kept = await self.reach()(backup.host).call(backups.confirm_backup, backup.own_id, changes)
        self._once.pop(("backups", backup.host), None)
        return replace(backup, kept=kept)

    async def delete_backup(self, backup_id: str) -> None:
        host, _, own_id = backup_id.partition("/")
        await self.reach()(host).call(backups.delete_backup, own_id)
        self._once.pop(("backups", host), None)

    async def restore(self, reach: Reach, backup: FoundBackup, minion: str, instance: str, at: Address) -> None:
        token = secrets.token_hex(32)
        await _together(
            reach(minion).call(instances.load_dump, instance, token, backup.kept["engineVersion"]),
            reach(backup.host).call(backups.send_backup, backup.own_id, token, at),
        )
