"""The Flavor resource, and the functions that look flavors up."""

import uuid
from collections.abc import Collection, Mapping
from typing import Any

from pulumi_salt_host.drivers.nova.declaration import SECRECY_SPEC
from pulumi_salt_host.plan.rules import Impact
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import SIZES, StoredFlavor
from pulumi_salt_host.protocol.words import nearest
from pulumi_salt_provider.errors import InvalidInputs, ProviderError
from pulumi_salt_provider.fleet.flavors import Flavors
from pulumi_salt_provider.framework.naming import Naming, filled, with_name
from pulumi_salt_provider.framework.resource import FACTS, Difference, Request, Services, Stored
from pulumi_salt_provider.framework.values import (
    UNKNOWN,
    Path,
    Values,
    as_paths,
    respelt,
    to_mib,
    to_text,
    with_secrets,
)
from pulumi_salt_provider.models.flavor import Flavor, GetFlavor, GetFlavors
from pulumi_salt_provider.models.shapes import properties_of

_GIB = 1024


def _declared(flavor: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flavor.items() if name in properties_of(Flavor)}


def _secrets(flavor: Mapping[str, Any]) -> frozenset[Path]:
    return as_paths(flavor.get("secretPaths", []))


def _outputs(flavor: Mapping[str, Any], machine: str, inputs: Values, old: Stored | None = None) -> Values:
    plain = respelt(Flavor, _declared(flavor), inputs) | {FACTS: {"machine": machine}}
    plain |= {"host": inputs.plain["host"]} if "host" in inputs.plain else {}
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


def _check_for_nova(wanted: dict[str, Any]) -> None:
    for name in ("rootDiskSize", "ephemeralDiskSize"):
        if wanted.get(name, 0) % _GIB:
            raise InvalidInputs((name, "Nova counts disks in whole GiB; round it"))
    if SECRECY_SPEC in wanted.get("extraSpecs", {}):
        raise InvalidInputs(("extraSpecs", f'on Nova the provider keeps "{SECRECY_SPEC}" itself; remove it'))


async def _flavors_at(services: Services, host: str | None) -> Flavors:
    return await services.clouds.flavors(host) if host else services.flavors


class FlavorResource:
    def __init__(self, services: Services) -> None:
        self._services = services
        # Where each checked resource is, for the previews that follow.
        self._places: dict[str, Flavors] = {}

    async def check(self, request: Request, news: Values, olds: Values, naming: Naming) -> Values:
        inputs = with_name(request.name, news, olds, naming)
        wanted = inputs.typed(Flavor)
        if "host" in inputs.plain:
            _check_for_nova(wanted)
        if "host" not in inputs.unknown:
            self._places[request.urn] = await _flavors_at(self._services, wanted.get("host"))
        return inputs

    async def diff(
        self, request: Request, old: Stored, news: Values, ignored: Collection[str], checked: bool
    ) -> Difference:
        live = to_mib(Flavor, old.outputs.public)
        changed = [name for name, value in _wanted(news, ignored).items() if value != live.get(name)]
        changed += ["host"] if "host" in live.keys() - news.plain.keys() else []
        # Nova cannot change a flavor.
        replaces = [name for name in changed if name in ("name", *SIZES) and "host" in live]
        if "host" in changed and not await self._is_same_cloud(request, old):
            replaces.append("host")
        changed += sorted(news.exposed_in(old.outputs) - set(changed))
        hidden = news.secret | old.outputs.secret | news.unknown | {"description", "extraSpecs"}
        parts = [
            f"{name} changes"
            if name in hidden
            else f"{name} {old.outputs.plain.get(name, 'none')} → {news.plain.get(name, 'none')}"
            for name in changed
        ]
        if not (replaces and checked):
            return Difference(changed, summary=f"LIVE: {'; '.join(parts)}" if parts else "")
        summary, limit = f"REPLACE: {'; '.join(parts)}: a new flavor takes its place", self._services.max_impact
        is_allowed = limit in (None, Impact.REPLACE) or set(replaces) <= news.unknown
        problems = [] if is_allowed else [f"{summary}. That is above the provider's maxImpact."]
        if "host" not in replaces and request.urn in self._places:
            self._places[request.urn].note_change(old.id, None)
        keeps_its_name = not filled(news) and not {"name", "host"} & set(replaces)
        return Difference(changed, replaces, keeps_its_name, False, Impact.REPLACE, summary, problems)

    def preview_create(self, request: Request, inputs: Values) -> Values:
        self._foresee(
            request, f"new {request.urn}", {"ephemeralDiskSize": 0} if "host" in inputs.plain else {}, _to_keep(inputs)
        )
        return Values(inputs.public | dict.fromkeys(filled(inputs), UNKNOWN), inputs.secret_paths)

    async def create(self, request: Request, inputs: Values) -> tuple[str, Values]:
        flavor_id, wanted, host = str(uuid.uuid4()), _to_keep(inputs), inputs.plain.get("host")
        try:
            stored: StoredFlavor = await self._write(
                host, "create_flavor", flavor_id=flavor_id, owner=request.urn, wanted=wanted
            )
        except HostError as error:
            if error.code is Code.CONFLICT:
                command = request.import_command("/".join(filter(None, (host, wanted["name"]))))
                raise ProviderError(f"{error.message}. Give another name, or take it over: {command}") from None
            raise
        if host:
            # Its own description takes the place of the mark that it is unconfirmed.
            stored = await self._write(host, "update_flavor", flavor_id=flavor_id, wanted={"description": "", **wanted})
        else:
            await self._write(None, "confirm_flavor", flavor_id=flavor_id)
        (await _flavors_at(self._services, host)).note_change(flavor_id, dict(stored["flavor"]))
        return flavor_id, _outputs(stored["flavor"], stored["machine"], inputs)

    async def read(self, request: Request, old: Stored) -> Stored | None:
        flavors = await _flavors_at(self._services, old.outputs.plain.get("host"))
        machine = (await flavors.catalog())["machine"]
        found = next((flavor for flavor in await flavors.in_catalog() if flavor["flavorId"] == old.id), None)
        if found is None and machine != old.facts["machine"]:
            raise ProviderError(
                f"this is not the {flavors.source} that has the flavor, so nobody knows whether it exists. Reach the "
                "one that has it; if that is gone for good, run `pulumi state delete`"
            )
        if found is None:
            return None
        outputs = _outputs(found, machine, old.inputs, old)
        live_inputs = {name: outputs.plain[name] for name in old.inputs.public if name in outputs.plain}
        notes = {name: value for name, value in old.inputs.plain.items() if name not in old.inputs.public}
        return Stored(old.id, Values(live_inputs | notes, old.inputs.secret_paths), outputs)

    async def adopt(self, request: Request, import_id: str) -> Stored:
        host, _, name = import_id.rpartition("/")
        place = await _flavors_at(self._services, host)
        flavors = await place.in_catalog()
        for key in ("flavorId", "name"):
            if found := next((flavor for flavor in flavors if flavor[key] == name), None):
                inputs = Values(to_text(Flavor, _declared(found)) | ({"host": host} if host else {}), _secrets(found))
                return Stored(found["flavorId"], inputs, _outputs(found, (await place.catalog())["machine"], inputs))
        names = [flavor["name"] for flavor in flavors if ("name",) not in _secrets(flavor)]
        raise ProviderError(f'the {place.source} has no flavor "{name}". {nearest(name, names)}')

    def preview_update(self, request: Request, old: Stored, news: Values, ignored: Collection[str]) -> Values:
        flavor = to_mib(Flavor, old.outputs.public) | _wanted(news, ignored)
        outputs = _outputs(flavor, old.facts["machine"], news, old)
        self._foresee(request, old.id, flavor, {"secretPaths": outputs.listed_secrets})
        return outputs

    async def update(self, request: Request, old: Stored, news: Values, ignored: Collection[str]) -> Values:
        host = news.plain.get("host")
        stored: StoredFlavor = await self._write(
            host, "update_flavor", flavor_id=old.id, wanted=_to_keep(news, ignored)
        )
        (await _flavors_at(self._services, host)).note_change(old.id, dict(stored["flavor"]))
        return _outputs(stored["flavor"], stored["machine"], news, old)

    async def delete(self, request: Request, old: Stored) -> None:
        host = old.outputs.plain.get("host")
        await self._write(host, "delete_flavor", flavor_id=old.id, machine=old.facts["machine"])
        (await _flavors_at(self._services, host)).note_change(old.id, None)

    def _foresee(self, request: Request, flavor_id: str, flavor: dict[str, Any], more: dict[str, Any]) -> None:
        if request.urn in self._places:
            self._places[request.urn].note_change(flavor_id, flavor | more)

    async def _is_same_cloud(self, request: Request, old: Stored) -> bool:
        place = self._places.get(request.urn)
        return bool(place and place.source == "cloud" and (await place.catalog())["machine"] == old.facts["machine"])

    async def _write(self, host: str | None, operation: str, **arguments: Any) -> Any:
        return await self._services.dispatcher.write(host, operation, driver=host and "nova", **arguments)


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
