"""One create, update or deletion of an instance: its volume, its guest, its engine, and the master's note of it."""

import uuid
from collections.abc import Collection
from typing import cast

from pulumi_salt_host.protocol.databases import KeptBackup, KeptOnMaster
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_provider.errors import ProviderError
from pulumi_salt_provider.fleet.databases import INSTANCE, FoundBackup
from pulumi_salt_provider.framework.resource import Request, Services
from pulumi_salt_provider.framework.values import Values
from pulumi_salt_provider.resources.database_instance import rules, state
from pulumi_salt_provider.resources.database_instance.parts import Parts
from pulumi_salt_provider.resources.database_instance.server import Server
from pulumi_salt_provider.resources.database_instance.state import Instance

_UNFINISHED = "its last `up` did not finish"


class Writing:
    def __init__(self, services: Services, parts: Parts, request: Request) -> None:
        self._databases = services.databases
        self._parts = parts
        self._request = request
        self._server = Server(services, request)

    async def note(self, now: Instance, news: Values, is_confirmed: bool = True) -> None:
        outputs = now.guest.outputs.plain if now.guest else {}
        home = now.volume.outputs.plain["currentHost"] if now.volume else self._parts.host_of_new(self._request, news)
        note = KeptOnMaster(
            kind=INSTANCE,
            name=news.plain["name"],
            owner=self._request.urn,
            engine=now.origin["engine"],
            origin=now.origin,
            host=outputs.get("host", home),
            generation=now.facts["generation"],
            secretPaths=state.picked(news, ["name"]).listed_secrets,
        )
        more = {
            "minion": outputs.get("minionId"),
            "volume": now.volume and now.volume.id,
            "source": now.facts.get("source"),
            "hasData": now.facts.get("hasData"),
        }
        note.update(cast(KeptOnMaster, {key: value for key, value in more.items() if value}))
        was_confirmed = now.id not in (await self._databases.notes())[1]
        if note != await self._databases.note_of(now.id) or was_confirmed != is_confirmed:
            await self._databases.note(now.id, note, is_confirmed)

    async def converge(
        self, now: Instance, news: Values, ignored: Collection[str], changes_volume: bool, may_restart: bool
    ) -> None:
        """`now` has as much as was done, also after a failure."""
        parts, request, note = self._parts, self._request, await self._databases.note_of(now.id)
        is_taken_over = bool(note and note["owner"] != request.urn)
        if note and "lastBackup" in note:
            await self.note(now, news)
        told, now.status = rules.told(now.live, state.wanted_of(news), may_restart), _UNFINISHED
        await parts.put_volume(request, now, news, changes_volume or is_taken_over)
        if now.guest is None:
            await parts.read_volume(request, now)
            await parts.read_guest(request, now)
        host = now.guest and now.guest.outputs.plain["host"]
        await parts.put_guest(request, now, news, ignored, is_taken_over)
        if now.guest and now.guest.outputs.plain["host"] != host:
            await parts.read_volume(request, now)
        await self._server.converge(now, news, told)
        now.origin = state.origin_of(news)

    async def delete(self, now: Instance, name: Values, leaves_a_backup: bool) -> None:
        parts, request = self._parts, self._request
        known = now.guest
        await parts.read_volume(request, now)
        await parts.read_guest(request, now)
        keeps_volume = leaves_a_backup and now.volume is not None and not await self._last_backup(now, name)
        # One that is gone has left its key and its address.
        now.guest = now.guest or known
        await parts.delete_guest(request, now)
        await self._server.leave_source(now)
        if keeps_volume and now.volume:
            place = f"{now.volume.outputs.plain['currentHost']}/{now.volume.id}"
            request.tell(
                "warning", f"its volume is kept in place of a last backup: pulumi import salt:index:Volume data {place}"
            )
        else:
            await parts.delete_volume(request, now)
        await self._databases.note(now.id, None)

    async def _last_backup(self, now: Instance, name: Values) -> bool:
        """Whether nothing is lost with the volume."""
        databases, note = self._databases, await self._databases.note_of(now.id)
        if not (now.guest and now.guest.outputs.plain["powerState"] == "RUNNING"):
            if note and "lastBackup" in note:
                self._tell_of(await databases.backup(note["lastBackup"], "its last backup"))
                return True
            self._request.tell("warning", "no last backup can be taken, since its guest does not run")
            return not now.facts.get("hasData") and now.guest is None
        kept = KeptBackup(
            name=f"{name.plain['name']}-last",
            owner=self._request.urn,
            instance=now.id,
            instanceName=name.plain["name"],
            engine=now.origin["engine"],
            isLast=True,
            secretPaths=[["name"], ["instance"]] if "name" in name.secret else [],
        )
        wanted = FoundBackup(now.guest.outputs.plain["host"], str(uuid.uuid4()), kept)
        try:
            taken = await databases.take_backup(
                databases.reach(self._request.timeout, self._request.status), now.minion, wanted, is_last=True
            )
            self._tell_of(taken := await databases.confirm_backup(taken, {}))
        except (HostError, ProviderError) as error:
            code = error.code if isinstance(error, HostError) else None
            if code is Code.CANCELLED:
                raise ProviderError(
                    f"{error}. The instance refuses clients until you run `pulumi refresh` and `up`"
                ) from None
            if code is Code.ABSENT and not now.facts.get("hasData"):
                return True
            self._request.tell("warning", f"its last backup failed: {error}")
            return False
        if note:
            await databases.note(now.id, {**note, "lastBackup": taken.id})
        return True

    def _tell_of(self, backup: FoundBackup) -> None:
        place = f'{backup.kept["path"]} on "{backup.host}"'
        self._request.tell(
            "warning", f'its last backup is {place}. A new instance starts from it with restorePoint "{backup.id}"'
        )
