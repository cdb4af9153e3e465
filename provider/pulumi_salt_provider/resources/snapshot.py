"""The Snapshot resource. Its id is its guest's id and its name."""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

from pulumi_salt_host.drivers.registry import DRIVERS
from pulumi_salt_host.guests import snapshots
from pulumi_salt_host.plan.planner import property_step
from pulumi_salt_host.plan.rules import BOOKKEEPING
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import SnapshotList
from pulumi_salt_host.protocol.words import nearest
from pulumi_salt_provider.errors import InvalidInputs, ProviderError
from pulumi_salt_provider.fleet.hosts import Hosts, Located
from pulumi_salt_provider.framework.handler import Changes, Handler, Live
from pulumi_salt_provider.framework.objects import ObjectResource
from pulumi_salt_provider.framework.resource import FACTS, Request, Resource, Services, Stored
from pulumi_salt_provider.framework.values import Values, as_paths
from pulumi_salt_provider.models.snapshot import Snapshot
from pulumi_salt_provider.transport.caller import Caller

_GUEST_ID = "__guestId"
_MAY_BE_SECRET = {"guest", "description", "includeMemory"}


def _live(host: str, listed: SnapshotList, name: str, inputs: Values) -> Live | None:
    snapshot = next((snapshot for snapshot in listed["snapshots"] if snapshot["name"] == name), None)
    secret = {*listed.get("secret", {}).get(name, []), *(["guest"] if listed.get("hasSecretGuestName") else [])}
    # By its id if its name is secret: the CLI cannot generate a program in which a secret refers to another resource.
    guest = inputs.plain.get("guest", listed["guestId"] if "guest" in secret else listed["guestName"])
    paths = [[key] for key in secret - {"guest"}] + (
        [[FACTS, "guestName"]] if "guest" in secret | inputs.secret else []
    )
    facts = {"machine": listed["machine"], "guestName": listed["guestName"], "driver": listed["driver"]}
    properties = {**(snapshot or {}), "host": host, "guest": guest, "guestId": listed["guestId"]}
    return Live(f"{listed['guestId']}/{name}", properties, facts, as_paths(paths)) if snapshot else None


class SnapshotHandler(Handler):
    model = Snapshot
    named_within = ("host", "guest")

    async def check(self, request: Request, inputs: Values, olds: Values) -> Values:
        wanted = inputs.typed(Snapshot)
        if "name" in inputs.secret:
            raise InvalidInputs(
                ("name", "a snapshot's name is part of the id, which is never secret; give a name that is not a secret")
            )
        if not olds.plain:
            request.tell("info", "a guest that runs is paused while its snapshot is taken")
        elif wanted.keys() >= {"host", "guest"} and wanted["guest"] != olds.plain.get("guest"):
            # It may be the same guest under a new name. In a preview, the host does not know that name yet.
            with suppress(HostError):
                found = await self._listed(wanted["host"], wanted["guest"])
                return Values(inputs.plain | {_GUEST_ID: found["guestId"]}, inputs.secret_paths)
        return inputs

    async def plan(
        self, request: Request, old: Stored, news: Values, ignored: Collection[str], checked: bool
    ) -> Changes:
        guest, own = news.plain["guest"], (old.outputs.plain["guestId"], old.facts["guestName"])
        steps = (
            await super().plan(request, old, news, [*ignored, *(["guest"] if guest in own else [])], checked)
        ).steps
        for place, step in enumerate(steps):
            if step.change.property == "guest" and news.plain.get(_GUEST_ID) == own[0]:
                steps[place] = property_step("guest", "guest is the same one by another name", reason=BOOKKEEPING)
            elif step.change.property == "guest" and checked:
                steps[place] = replace(step, consented=await self._goes_with_its_guest(old, news))
        return Changes(steps)

    async def validate(self, request: Request, inputs: Values, old: Stored, may_write: bool) -> None:
        wanted = self.wanted(inputs)
        if wanted["guest"] not in self.services.planned.changed:
            listed = await self._listed(wanted["host"], wanted["guest"])
            own = old.outputs.plain["name"] if listed["guestId"] == old.outputs.plain["guestId"] else None
            await self._at(request, wanted["host"], listed["driver"]).call(snapshots.validate_snapshot, wanted, own)

    async def preview_create(self, request: Request, inputs: Values) -> None:
        wanted = self.wanted(inputs)
        if not inputs.unknown and wanted["guest"] not in self.services.planned.changed:
            with request.warning_of_silence():
                host = self._at(
                    request, wanted["host"], (await self._listed(wanted["host"], wanted["guest"]))["driver"]
                )
                await host.call(snapshots.validate_snapshot, wanted, None, request.urn)

    async def create(self, request: Request, inputs: Values) -> Live:
        wanted, secret = self.wanted(inputs), sorted(inputs.secret & _MAY_BE_SECRET)
        host = self._at(request, wanted["host"], (await self._listed(wanted["host"], wanted["guest"]))["driver"])
        return self._written(await host.call(snapshots.create_snapshot, request.urn, wanted, secret), inputs)

    async def confirm(self, request: Request, made: Live, inputs: Values) -> Live:
        host = self.services.dispatcher.at(inputs.plain["host"], made.facts["driver"])
        await host.call(snapshots.confirm_snapshot, *made.id.split("/", 1))
        return made

    async def read(self, old: Stored) -> Live | None:
        guest_id, name = old.id.split("/", 1)
        if not (found := await self._guest_of(old)):
            return None
        listed = await self.services.dispatcher.at(found[0], old.facts["driver"]).call(
            snapshots.list_snapshots, guest_id
        )
        return _live(found[0], listed, name, old.inputs)

    async def find(self, import_id: str) -> Live:
        host, _, rest = import_id.partition("/")
        guest, _, name = rest.partition("/")
        if not name:
            raise ProviderError("the import id of a snapshot is HOST/GUEST/NAME")
        listed = await self._listed(host, guest)
        if live := _live(host, listed, name, Values()):
            return live
        names = [snapshot["name"] for snapshot in listed["snapshots"]]
        raise ProviderError(f'the guest has no snapshot "{name}". {nearest(name, names)}')

    async def update(self, request: Request, old: Stored, news: Values, ignored: Collection[str]) -> Live:
        (guest_id, name), wanted = old.id.split("/", 1), self.wanted(news)
        description = wanted.get("description", old.outputs.plain["description"])
        secret = sorted((news.secret | (old.outputs.secret - wanted.keys())) & _MAY_BE_SECRET)
        host = self._at(request, wanted["host"], old.facts["driver"])
        return self._written(await host.call(snapshots.update_snapshot, guest_id, name, description, secret), news)

    async def delete(self, request: Request, old: Stored) -> None:
        async def delete_on(host: str) -> None:
            # An old root may go with it, which other hosts may use.
            caller = self._hosts(old).writing(host, request.timeout, request.status)
            await caller.call(snapshots.delete_snapshot, *old.id.split("/", 1))

        try:
            await delete_on(host := old.outputs.plain["host"])
        except HostError as error:
            if error.code is not Code.ABSENT:
                raise
            self._hosts(old).note_write(host)
            if moved := await self._guest_of(old):
                await delete_on(moved[0])

    async def _goes_with_its_guest(self, old: Stored, news: Values) -> bool:
        """Then it needs no consent of its own: that guest is gone, or the new one is its replacement."""
        if "guest" in news.unknown or old.outputs.plain["guestId"] in self.services.planned.replaced:
            return True
        if (before := await self._guest_of(old)) and _GUEST_ID in news.plain:
            after = (await self._hosts(old).inventory(news.plain["host"]))["guests"].get(news.plain[_GUEST_ID])
            return bool(after and after["facts"].get("owner", "") == before[1]["facts"].get("owner"))
        return before is None

    async def _listed(self, host: str, guest: str) -> SnapshotList:
        """Under whichever driver has the guest."""
        asked = (hosts.at(host).call(snapshots.list_snapshots, guest) for hosts in self.services.hosts.values())
        answers = await asyncio.gather(*asked, return_exceptions=True)
        found = [answer for answer in answers if not isinstance(answer, BaseException)]
        if len(found) > 1:
            raise ProviderError(f'guest: both a virtual machine and a container are named "{guest}"; give its id')
        if not found:
            less_telling, errors = (
                {Code.NO_DRIVER: 2, Code.ABSENT: 1},
                [e for e in answers if isinstance(e, BaseException)],
            )
            raise min(errors, key=lambda error: less_telling.get(error.code, 0) if isinstance(error, HostError) else 0)
        return found[0]

    async def _guest_of(self, old: Stored) -> Located | None:
        return await self._hosts(old).find(
            old.outputs.plain["guestId"], old.outputs.plain["host"], old.facts["machine"]
        )

    def _hosts(self, old: Stored) -> Hosts:
        return self.services.hosts[DRIVERS[old.facts["driver"]].guest_kind]

    def _at(self, request: Request, host: str, driver: str) -> Caller:
        return self.services.dispatcher.at(host, driver, request.timeout, request.status)

    @staticmethod
    def _written(listed: SnapshotList, inputs: Values) -> Live:
        live = _live(inputs.plain["host"], listed, listed["snapshots"][0]["name"], inputs)
        assert live
        return live


def resource(services: Services) -> Resource:
    return ObjectResource(SnapshotHandler(services))
