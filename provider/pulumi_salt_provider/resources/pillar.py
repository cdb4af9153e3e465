"""The Pillar resource."""

import asyncio
import uuid
from collections.abc import Collection
from typing import Any

from pulumi_salt_host.plan.planner import property_step
from pulumi_salt_host.plan.unknowns import UNKNOWN
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.states import SECRET_PATHS, KeptPillar
from pulumi_salt_host.protocol.words import nearest
from pulumi_salt_host.salt.master import pillars
from pulumi_salt_host.salt.states.operations import refresh_pillar
from pulumi_salt_provider.errors import InvalidInputs, ProviderError
from pulumi_salt_provider.fleet.minions import require_one_naming
from pulumi_salt_provider.framework.handler import Changes, Handler, Live
from pulumi_salt_provider.framework.objects import ObjectResource
from pulumi_salt_provider.framework.resource import Request, Resource, Services, Stored
from pulumi_salt_provider.framework.values import Values, as_paths
from pulumi_salt_provider.models.state import Pillar
from pulumi_salt_provider.resources.state.outlook import listed
from pulumi_salt_provider.transport.once import Once
from pulumi_salt_provider.transport.salt_functions import ask_all

_NAMING = {"minion", "target"}
_AT_ONCE = 64
# The master tells a reader only that its data is another.
_CHANGED = {"changed on the master": True}


def _live(pillar_id: str, kept: KeptPillar, machine: str, data: Any) -> Live:
    properties = {"name": kept["name"], **kept["given"], "minions": kept["minions"]}
    secret = [*kept["secretPaths"], *([["minions"]] if ["minion"] in kept["secretPaths"] else [])]
    return Live(pillar_id, properties | {"data": data}, {"machine": machine}, as_paths(secret))


class PillarHandler(Handler):
    model = Pillar
    named_within = ()

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._master = services.dispatcher.at(None)
        self._once = Once()
        self._turns = asyncio.Semaphore(_AT_ONCE)

    async def check(self, request: Request, inputs: Values, olds: Values) -> Values:
        require_one_naming(given := inputs.with_unknowns(Pillar))
        if self.services.dispatcher.adapter.is_embedded:
            raise ProviderError(
                "only a master serves pillar, and Salt runs embedded. Set apiUrl or masterConfig, or put the data in "
                "the `pillar` of a State"
            )
        if isinstance(given["data"], dict) and SECRET_PATHS in given["data"]:
            raise InvalidInputs(("data", f"the key {SECRET_PATHS} is the provider's; give another"))
        if problem := (await self._listed())["problem"]:
            raise ProviderError(f"the master: {problem}")
        return inputs

    async def plan(
        self, request: Request, old: Stored, news: Values, ignored: Collection[str], checked: bool
    ) -> Changes:
        steps = (await super().plan(request, old, news, ignored, checked)).steps
        steps += [
            property_step(name, f"{name} is removed") for name in _NAMING & old.outputs.plain.keys() - news.plain.keys()
        ]
        if checked and not news.unknown & _NAMING:
            before, after = {*old.outputs.plain["minions"]}, {*await self.minions_of(news, old)}
            for minions, what in ((after - before, "is served to"), (before - after, "is taken from")):
                steps += [property_step("", f"it {what} {listed(sorted(minions))}")] if minions else []
            if "target" in news.plain and self.services.minions.expects_more:
                request.tell("info", "LIVE: it is served also to the new guests that match")
        return Changes(steps, has_work=bool(steps))

    async def preview_create(self, request: Request, inputs: Values) -> None:
        found = await self._listed()
        for other in (other for each, other in found["pillars"].items() if each not in found["unconfirmed"]):
            if other["name"] == inputs.plain["name"]:
                raise HostError(Code.CONFLICT, f'name: the master already has a Pillar "{other["name"]}"')

    async def create(self, request: Request, inputs: Values) -> Live:
        pillar_id = str(uuid.uuid4())
        await self._master.call(pillars.create_pillar, pillar_id, await self._to_keep(request, inputs))
        return Live(pillar_id, {}, {})

    async def confirm(self, request: Request, made: Live, inputs: Values) -> Live:
        return await self._write(request, made.id, await self._to_keep(request, inputs), [])

    async def read(self, old: Stored) -> Live | None:
        found = await self._listed()
        if (kept := found["pillars"].get(old.id)) is None:
            if found["machine"] != old.facts["machine"]:
                raise ProviderError(
                    "this is not the master that has the Pillar. Point the provider at that master; if it is gone for "
                    "good, run `pulumi state delete`"
                )
            return None
        data = old.outputs.plain["data"]
        is_same = pillars.data_digest(data, kept["digest"].split(":")[1]) == kept["digest"]
        return _live(old.id, kept, found["machine"], data if is_same else _CHANGED)

    async def find(self, import_id: str) -> Live:
        found = await self._listed()
        for pillar_id in (each for each, kept in found["pillars"].items() if import_id in (each, kept["name"])):
            kept = await self._master.call(pillars.export_pillar, pillar_id)
            return _live(pillar_id, kept, found["machine"], kept["data"])
        names = [kept["name"] for kept in found["pillars"].values() if ["name"] not in kept["secretPaths"]]
        raise ProviderError(f'the master has no Pillar "{import_id}". {nearest(import_id, names)}')

    async def update(self, request: Request, old: Stored, news: Values, ignored: Collection[str]) -> Live:
        wanted = await self._to_keep(request, news, old)
        for name in {"name", "data"} & {*(wanted if "*" in ignored else ignored)}:
            wanted.pop(name)
        return await self._write(request, old.id, wanted, old.outputs.plain["minions"])

    async def delete(self, request: Request, old: Stored) -> None:
        await self._refresh(request, await self._master.call(pillars.delete_pillar, old.id, old.facts["machine"]))

    async def minions_of(self, inputs: Values, old: Stored | None) -> list[str]:
        return await self.services.minions.named_by(inputs.typed(Pillar), old.outputs.plain["minions"] if old else ())

    async def _listed(self) -> pillars.PillarList:
        return await self._once.ask(None, lambda: self._master.call(pillars.list_pillars))

    async def _to_keep(self, request: Request, inputs: Values, old: Stored | None = None) -> Any:
        given = inputs.typed(Pillar)
        return {
            "name": given["name"],
            "data": given["data"],
            "owner": request.urn,
            "secretPaths": inputs.listed_secrets,
            "given": {name: given[name] for name in _NAMING & given.keys()},
            "minions": await self.minions_of(inputs, old),
        }

    async def _write(self, request: Request, pillar_id: str, wanted: KeptPillar, before: list[str]) -> Live:
        kept = await self._master.call(pillars.update_pillar, pillar_id, wanted)
        await self._refresh(request, {*before, *kept["minions"]})
        return _live(pillar_id, kept, (await self._listed())["machine"], kept["data"])

    async def _refresh(self, request: Request, minions: Collection[str]) -> None:
        """A state run compiles the pillar anew in any case, so one that is missed only has an old `pillar.get`."""
        dispatcher = self.services.dispatcher

        async def has_refreshed(minion: str) -> bool:
            try:
                async with self._turns:
                    try:
                        await dispatcher.at(minion).call(refresh_pillar)
                    except HostError as error:
                        if error.code is not Code.INCOMPATIBLE:
                            raise
                        return bool(await ask_all(dispatcher.channel, [minion], "saltutil.refresh_pillar", wait=True))
            except HostError:
                return False
            return True

        self.services.minions.note_change(minions)
        accepted = sorted({*minions} & {*await dispatcher.hosts()})
        request.status("refreshing the minions' pillar")
        done = await asyncio.gather(*map(has_refreshed, accepted))
        if missed := [minion for minion, is_done in zip(accepted, done, strict=True) if not is_done]:
            request.tell(
                "warning", f"the pillar was not refreshed on {listed(missed)}; run saltutil.refresh_pillar there"
            )


class PillarResource(ObjectResource):
    """A previewed change goes into the tests of the States that come after it."""

    _handler: PillarHandler

    async def preview_create(self, request: Request, inputs: Values) -> Values:
        outputs = await super().preview_create(request, inputs)
        minions = await self._note_pending(request, None, inputs)
        if minions is not UNKNOWN and "target" in inputs.plain:
            request.tell("info", f"LIVE: it is served to {listed(minions) or 'no minion'}")
        return outputs

    async def preview_update(self, request: Request, old: Stored, news: Values, ignored: Collection[str]) -> Values:
        outputs = await super().preview_update(request, old, news, ignored)
        plain = {name: value for name, value in outputs.plain.items() if name not in _NAMING - news.plain.keys()}
        return Values(plain | {"minions": await self._note_pending(request, old, news)}, outputs.secret_paths)

    async def _note_pending(self, request: Request, old: Stored | None, news: Values) -> Any:
        """Returns the minions that will have it."""
        if news.unknown & _NAMING:
            return UNKNOWN
        fleet, after = self.services.minions, await self._handler.minions_of(news, old)
        had, data = (old.outputs.plain["minions"], old.outputs.plain["data"]) if old else ([], {})
        if not (fleet.expects_more or (after and await fleet.is_accepted(after[0]))):
            request.tell(
                "warning", "this Pillar names no minion that the master has accepted; check its minion or target"
            )
        if "data" in news.unknown:
            fleet.untestable |= dict.fromkeys(after, "a Pillar of it is not known yet")
        secret = [path[1:] for path in news.listed_secrets if path[0] == "data"]
        for minion in {*had, *after} - fleet.untestable.keys():
            sides = data if minion in had else {}, news.typed(Pillar).get("data", {}) if minion in after else {}
            if sides[0] != sides[1]:
                paths = [[key] for key in sides[1]] if [] in secret else secret
                fleet.pending[minion].append({"before": sides[0], "after": sides[1], "secretPaths": paths})
                fleet.note_change([minion])
        return UNKNOWN if "target" in news.plain and fleet.expects_more else after


def resource(services: Services) -> Resource:
    return PillarResource(PillarHandler(services))
