"""The Flavor resource, and the functions that look flavors up."""

import re
import uuid
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from pulumi_salt_host.drivers.registry import DRIVERS
from pulumi_salt_host.guests.flavors import create_flavor, delete_flavor, update_flavor
from pulumi_salt_host.plan.planner import property_step
from pulumi_salt_host.plan.rules import Impact
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import SIZES
from pulumi_salt_host.protocol.words import UUID, nearest
from pulumi_salt_provider.errors import InvalidInputs, ProviderError
from pulumi_salt_provider.fleet.flavors import Flavors, has_secret_name
from pulumi_salt_provider.framework.handler import Changes, Handler, Live
from pulumi_salt_provider.framework.objects import ObjectResource
from pulumi_salt_provider.framework.resource import Request, Resource, Services, Stored
from pulumi_salt_provider.framework.values import Values, as_paths, to_mib, to_text
from pulumi_salt_provider.models.flavor import Flavor, FlavorSizes, GetFlavor, GetFlavors
from pulumi_salt_provider.models.shapes import properties_of
from pulumi_salt_provider.transport.caller import Caller


def _own(flavor: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flavor.items() if name in properties_of(FlavorSizes)}


def _live(flavor: Mapping[str, Any], machine: str, host: str | None) -> Live:
    properties = _own(flavor) | ({"host": host} if host else {})
    return Live(flavor["flavorId"], properties, {"machine": machine}, as_paths(flavor.get("secretPaths", [])))


async def _flavors_at(services: Services, host: str | None) -> Flavors:
    return await services.clouds.flavors(host) if host else services.flavors


class FlavorHandler(Handler):
    model = Flavor

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        # Where each checked resource is.
        self._places: dict[str, Flavors] = {}

    async def check(self, request: Request, inputs: Values, olds: Values) -> Values:
        if "host" not in inputs.unknown:
            place = self._places[request.urn] = await _flavors_at(self.services, inputs.plain.get("host"))
            known: Any = inputs.typed(Flavor)
            if place.driver and (problems := list(DRIVERS[place.driver].flavor_problems(known))):
                raise InvalidInputs(*problems)
        return inputs

    async def plan(
        self, request: Request, old: Stored, news: Values, ignored: Collection[str], checked: bool
    ) -> Changes:
        steps, place = (await super().plan(request, old, news, ignored, checked)).steps, self._places.get(request.urn)
        if "host" in old.outputs.plain.keys() - news.plain.keys():
            steps.append(property_step("host", "host is removed"))
        # A cloud cannot change a flavor.
        fixed = {"name", *SIZES} if "host" in old.outputs.plain else set()
        if not (place and place.driver and (await place.catalog())["machine"] == old.facts["machine"]):
            fixed.add("host")
        anew: Any = {"impact": Impact.REPLACE, "reason": "a new flavor takes its place", "consented": True}
        return Changes([replace(step, **anew) if step.change.property in fixed else step for step in steps])

    async def validate(self, request: Request, inputs: Values, old: Stored, may_write: bool) -> None:
        """A cloud tells only by a trial, which the real create removes as it does any that is unconfirmed."""
        if may_write:
            is_taken = inputs.plain["name"] == old.outputs.plain["name"]
            await self.create(
                request, Values(inputs.plain | ({"name": str(uuid.uuid4())} if is_taken else {}), inputs.secret_paths)
            )

    async def preview_create(self, request: Request, inputs: Values) -> None:
        if not (place := self._places.get(request.urn)):
            return
        # A create takes the place of an unconfirmed one.
        unconfirmed = (await place.catalog()).get("unconfirmed", [])
        for other in (flavor for flavor in await place.in_catalog() if flavor["flavorId"] not in unconfirmed):
            if other["name"] == inputs.plain["name"] and "name" not in inputs.unknown:
                raise HostError(Code.CONFLICT, f'name: the {place.source} already has a flavor "{other["name"]}"')

    async def create(self, request: Request, inputs: Values) -> Live:
        flavor_id, place = str(uuid.uuid4()), await self._at(inputs)
        await place.call(create_flavor, flavor_id, request.urn, self._to_keep(inputs))
        return Live(flavor_id, {}, {})

    async def confirm(self, request: Request, made: Live, inputs: Values) -> Live:
        # In a cloud, its own description takes the place of the mark that it is unconfirmed.
        return await self._update(
            made.id, inputs, ({"description": ""} if "host" in inputs.plain else {}) | self._to_keep(inputs)
        )

    async def read(self, old: Stored) -> Live | None:
        flavors = await _flavors_at(self.services, host := old.outputs.plain.get("host"))
        machine = (await flavors.catalog())["machine"]
        found = next((flavor for flavor in await flavors.in_catalog() if flavor["flavorId"] == old.id), None)
        if found is None and old.facts["machine"] not in (machine, (await flavors.catalog()).get("formerMachine")):
            raise ProviderError(
                f"this is not the {flavors.source} that has the flavor, so nobody knows whether it exists. Point the "
                "provider at the master or cloud that has it; if that is gone for good, run `pulumi state delete`"
            )
        return _live(found, machine, host) if found else None

    async def find(self, import_id: str) -> Live:
        host, _, name = import_id.rpartition("/")
        place = await _flavors_at(self.services, host)
        flavors = await place.in_catalog()
        if found := next((flavor for key in ("flavorId", "name") for flavor in flavors if flavor[key] == name), None):
            return _live(found, (await place.catalog())["machine"], host)
        names = [flavor["name"] for flavor in flavors if not has_secret_name(flavor)]
        raise ProviderError(f'the {place.source} has no flavor "{name}". {nearest(name, names)}')

    async def update(self, request: Request, old: Stored, news: Values, ignored: Collection[str]) -> Live:
        return await self._update(old.id, news, self._to_keep(news, ignored))

    async def delete(self, request: Request, old: Stored) -> None:
        await (await self._at(old.outputs)).call(delete_flavor, old.id, old.facts["machine"])
        (await _flavors_at(self.services, old.outputs.plain.get("host"))).note_change(old.id, None)

    def identity(self, stored: Stored) -> str:
        """Many clouds have a flavor with the id 1."""
        return stored.id if re.fullmatch(UUID, stored.id) else f"{stored.facts['machine']} {stored.id}"

    def foresee(self, request: Request, object_id: str, outputs: Values | None) -> None:
        if place := self._places.get(request.urn):
            usual = {"ephemeralDiskSize": 0} if place.driver else {}
            flavor = to_mib(Flavor, _own(outputs.plain)) | {"secretPaths": outputs.listed_secrets} if outputs else None
            place.note_change(object_id, flavor and usual | flavor)

    def _to_keep(self, inputs: Values, ignored: Collection[str] = ()) -> Any:
        return self.wanted(inputs, ignored) | {"secretPaths": inputs.listed_secrets}

    async def _update(self, flavor_id: str, inputs: Values, wanted: Any) -> Live:
        stored = await (await self._at(inputs)).call(update_flavor, flavor_id, wanted)
        return _live(stored["flavor"], stored["machine"], inputs.plain.get("host"))

    async def _at(self, values: Values) -> Caller:
        host = values.plain.get("host")
        return self.services.dispatcher.at(host, (await _flavors_at(self.services, host)).driver)


def resource(services: Services) -> Resource:
    return ObjectResource(FlavorHandler(services))


def _found(flavor: Mapping[str, Any]) -> Values:
    shown = {name: value for name, value in flavor.items() if name != "secretPaths"}
    return Values(to_text(Flavor, shown), as_paths(flavor.get("secretPaths", [])))


async def get_flavor(services: Services, arguments: Values) -> Values:
    given = arguments.typed(GetFlavor)
    flavors = await _flavors_at(services, given.pop("host", None))
    if len(given) != 1:
        raise InvalidInputs(("name", "give name or flavorId, and not both"))
    return _found(await flavors.find(*given.values()))


async def get_flavors(services: Services, arguments: Values) -> Values:
    place = await _flavors_at(services, arguments.typed(GetFlavors).get("host"))
    flavors = [_found(flavor) for flavor in await place.visible()]
    secret = [["flavors"]] if any(flavor.secret for flavor in flavors) else []
    return Values({"flavors": [flavor.plain for flavor in flavors]}, as_paths(secret))
