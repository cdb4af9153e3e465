"""The Flavor resource, and the functions that look flavors up."""

import uuid
from collections.abc import Collection, Mapping
from typing import Any

from pulumi_salt_host.contract.errors import Code, HostError
from pulumi_salt_host.contract.messages import StoredFlavor
from pulumi_salt_host.contract.words import nearest
from pulumi_salt_provider.errors import InvalidInputs, ProviderError
from pulumi_salt_provider.models.flavor import Flavor, GetFlavor, GetFlavors
from pulumi_salt_provider.models.shapes import properties_of
from pulumi_salt_provider.resources.base import FACTS, Difference, Services, Step, Stored
from pulumi_salt_provider.resources.naming import Naming, filled, with_name
from pulumi_salt_provider.resources.values import (
    UNKNOWN,
    Path,
    Values,
    as_paths,
    respelt,
    to_mib,
    to_text,
    with_secrets,
)


def _declared(flavor: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flavor.items() if name in properties_of(Flavor)}


def _secrets(flavor: Mapping[str, Any]) -> frozenset[Path]:
    return as_paths(flavor.get("secretPaths", []))


def _outputs(flavor: Mapping[str, Any], machine: str, inputs: Values, old: Stored | None = None) -> Values:
    plain = respelt(Flavor, _declared(flavor), inputs) | {FACTS: {"machine": machine}}
    # For what the program gives, its word counts; for the rest, the catalog's.
    remembered = {path for path in _secrets(flavor) if path[0] not in inputs.plain}
    return Values(plain, with_secrets(plain, inputs, old.outputs if old else Values()).secret_paths | remembered)


def _wanted(inputs: Values, ignored: Collection[str] = ()) -> dict[str, Any]:
    wanted = inputs.typed(Flavor) | dict.fromkeys(inputs.unknown, UNKNOWN)
    return {name: value for name, value in wanted.items() if name not in ignored and "*" not in ignored}


def _to_keep(inputs: Values, ignored: Collection[str] = ()) -> dict[str, Any]:
    return _wanted(inputs, ignored) | {"secretPaths": inputs.listed_secrets}


def _found(flavor: Mapping[str, Any]) -> Values:
    shown = {name: value for name, value in flavor.items() if name != "secretPaths"}
    return Values(to_text(Flavor, shown), _secrets(flavor))


class FlavorResource:
    def __init__(self, services: Services) -> None:
        self._flavors = services.flavors
        self._dispatcher = services.dispatcher

    async def check(self, step: Step, news: Values, olds: Values, naming: Naming) -> Values:
        inputs = with_name(step.name, news, olds, naming)
        inputs.typed(Flavor)
        return inputs

    async def diff(self, step: Step, old: Stored, news: Values, ignored: Collection[str], checked: bool) -> Difference:
        live = to_mib(Flavor, old.outputs.public)
        changed = [name for name, value in _wanted(news, ignored).items() if value != live.get(name)]
        changed += sorted(news.exposed_in(old.outputs) - set(changed))
        hidden = news.secret | old.outputs.secret | news.unknown | {"description", "extraSpecs"}
        parts = [
            f"{name} changes"
            if name in hidden
            else f"{name} {old.outputs.plain.get(name, 'none')} → {news.plain[name]}"
            for name in changed
        ]
        return Difference(changed, summary=f"LIVE: {'; '.join(parts)}" if parts else "")

    def preview_create(self, step: Step, inputs: Values) -> Values:
        self._flavors.note_change(f"new {step.urn}", _to_keep(inputs))
        return Values(inputs.public | dict.fromkeys(filled(inputs), UNKNOWN), inputs.secret_paths)

    async def create(self, step: Step, inputs: Values) -> tuple[str, Values]:
        flavor_id, wanted = str(uuid.uuid4()), _to_keep(inputs)
        try:
            stored: StoredFlavor = await self._dispatcher.write(
                None, "create_flavor", flavor_id=flavor_id, owner=step.urn, wanted=wanted
            )
        except HostError as error:
            if error.code is Code.CONFLICT:
                command = step.import_command(wanted["name"])
                raise ProviderError(f"{error.message}. Give another name, or take it over: {command}") from None
            raise
        await self._dispatcher.write(None, "confirm_flavor", flavor_id=flavor_id)
        self._flavors.note_change(flavor_id, dict(stored["flavor"]))
        return flavor_id, _outputs(stored["flavor"], stored["machine"], inputs)

    async def read(self, step: Step, old: Stored) -> Stored | None:
        machine = (await self._flavors.catalog())["machine"]
        found = next((flavor for flavor in await self._flavors.in_catalog() if flavor["flavorId"] == old.id), None)
        if found is None and machine != old.facts["machine"]:
            raise ProviderError(
                "this is not the catalog that has the flavor, so nobody knows whether it exists. Reach the master "
                "that has it; if that is gone for good, run `pulumi state delete`"
            )
        if found is None:
            return None
        outputs = _outputs(found, machine, old.inputs, old)
        live_inputs = {name: outputs.plain[name] for name in old.inputs.public if name in outputs.plain}
        notes = {name: value for name, value in old.inputs.plain.items() if name not in old.inputs.public}
        return Stored(old.id, Values(live_inputs | notes, old.inputs.secret_paths), outputs)

    async def adopt(self, step: Step, import_id: str) -> Stored:
        flavors = await self._flavors.in_catalog()
        for key in ("flavorId", "name"):
            if found := next((flavor for flavor in flavors if flavor[key] == import_id), None):
                inputs = Values(to_text(Flavor, _declared(found)), _secrets(found))
                machine = (await self._flavors.catalog())["machine"]
                return Stored(found["flavorId"], inputs, _outputs(found, machine, inputs))
        names = [flavor["name"] for flavor in flavors if ("name",) not in _secrets(flavor)]
        raise ProviderError(f'the catalog has no flavor "{import_id}". {nearest(import_id, names)}')

    def preview_update(self, step: Step, old: Stored, news: Values, ignored: Collection[str]) -> Values:
        flavor = to_mib(Flavor, old.outputs.public) | _wanted(news, ignored)
        outputs = _outputs(flavor, old.facts["machine"], news, old)
        self._flavors.note_change(old.id, flavor | {"secretPaths": outputs.listed_secrets})
        return outputs

    async def update(self, step: Step, old: Stored, news: Values, ignored: Collection[str]) -> Values:
        stored: StoredFlavor = await self._dispatcher.write(
            None, "update_flavor", flavor_id=old.id, wanted=_to_keep(news, ignored)
        )
        self._flavors.note_change(old.id, dict(stored["flavor"]))
        return _outputs(stored["flavor"], stored["machine"], news, old)

    async def delete(self, step: Step, old: Stored) -> None:
        await self._dispatcher.write(None, "delete_flavor", flavor_id=old.id, machine=old.facts["machine"])
        self._flavors.note_change(old.id, None)


async def get_flavor(services: Services, arguments: Values) -> Values:
    given = arguments.typed(GetFlavor)
    if len(given) != 1:
        raise InvalidInputs(("name", "give name or flavorId, and not both"))
    return _found(await services.flavors.find(*given.values()))


async def get_flavors(services: Services, arguments: Values) -> Values:
    arguments.typed(GetFlavors)
    flavors = [_found(flavor) for flavor in await services.flavors.visible()]
    secret = [["flavors"]] if any(flavor.secret for flavor in flavors) else []
    return Values({"flavors": [flavor.plain for flavor in flavors]}, as_paths(secret))
