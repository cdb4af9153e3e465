"""Check for a guest: its name, its flavor's sizes, and whether its host can have it."""

from typing import Any

from pulumi_salt_host.drivers import FAMILY, LIMITS
from pulumi_salt_host.plan.fit import host_problems, with_defaults
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import SIZES, HostDescription
from pulumi_salt_host.protocol.properties import GuestProperties
from pulumi_salt_provider.errors import InvalidInputs, ProviderError
from pulumi_salt_provider.fleet.flavors import has_secret_name
from pulumi_salt_provider.framework.naming import FILLED, filled
from pulumi_salt_provider.framework.resource import Services
from pulumi_salt_provider.framework.values import UNKNOWN, Values, as_paths, to_text
from pulumi_salt_provider.models.any_guest import AnyGuest
from pulumi_salt_provider.models.shapes import properties_of
from pulumi_salt_provider.resources.guests import in_cloud
from pulumi_salt_provider.resources.guests.kinds import GuestKind
from pulumi_salt_provider.resources.guests.state import FLAVOR_ID, wanted_of


async def _flavor(services: Services, inputs: Values, olds: Values, is_in_cloud: bool) -> dict[str, Any]:
    if "flavor" not in inputs.plain:
        return {}
    if "flavor" in inputs.unknown:
        return dict.fromkeys(("flavorId", *SIZES), UNKNOWN)
    try:
        if is_in_cloud:
            return await in_cloud.cloud_flavor(services, inputs, olds)
        return await services.flavors.find(inputs.plain["flavor"])
    except InvalidInputs:
        raise
    except ProviderError as error:
        # A host that is still to come may be a cloud that has it.
        if "host" in inputs.unknown:
            return dict.fromkeys(("flavorId", *SIZES), UNKNOWN)
        raise InvalidInputs(("flavor", str(error))) from None


async def fill_in(services: Services, kind: GuestKind, inputs: Values, olds: Values) -> Values:
    """With the flavor's sizes among the inputs, a redefined flavor shows as an ordinary diff."""
    inputs.typed(kind.model)
    cloud = await in_cloud.cloud_of(services, inputs, olds) if kind.driver == FAMILY["nova"] else None
    flavor = await _flavor(services, inputs, olds, cloud is not None)
    added = to_text(
        AnyGuest, {name: flavor[name] for name in SIZES if name in flavor and name in properties_of(kind.model)}
    )
    added = {name: value for name, value in added.items() if name not in inputs.plain}
    notes = {FILLED: [*filled(inputs), *added]} | ({FLAVOR_ID: flavor["flavorId"]} if flavor else {})
    secret = as_paths(path for path in flavor.get("secretPaths", []) if path[0] in added)
    # A server tells its flavor by name, even if it was given the id.
    secret |= {("flavor",)} if cloud and has_secret_name(flavor) else set()
    # The id of a flavor that is built in or configured holds its name.
    secret |= {(FLAVOR_ID,)} if "flavor" in inputs.secret else set()
    whole = Values(inputs.plain | added | notes, inputs.secret_paths | secret)
    return in_cloud.resolved(whole, olds, cloud, flavor.get("name", UNKNOWN)) if cloud else whole


def check_whole(kind: GuestKind, inputs: Values, is_new: bool, is_embedded: bool) -> None:
    failures = list(kind.failures(inputs, is_new))
    if is_embedded and is_new and "host" not in inputs.plain:
        failures.append(("host", 'no master is set; set one, or give "local" for this machine with embedded Salt'))
    if "imageChecksum" in inputs.plain and "image" not in inputs.plain:
        failures.append(("imageChecksum", "give image with it"))
    if failures:
        raise InvalidInputs(*failures)


def new_guest_problems(inputs: Values, description: HostDescription) -> list[tuple[str, str]]:
    wanted = wanted_of(inputs)
    # A profile may give others than the host's usual NICs.
    if not inputs.plain.keys() & {"profile", "networkProfile"}:
        wanted = with_defaults(wanted, description)
    found = (*LIMITS[description["driver"]](wanted, True), *host_problems(wanted, description))
    return [failure for failure in found if failure[0] not in inputs.unknown]


async def check_host(services: Services, kind: GuestKind, host: str, inputs: Values, olds: Values) -> None:
    """Asks no host about a guest that stays where it is, on the networks and pools that it has."""
    wanted, before, hosts = wanted_of(inputs), wanted_of(olds), services.hosts[kind.driver]
    if "host" in wanted and host != before.get("host"):
        try:
            await services.dispatcher.require_host(host)
        except HostError as error:
            if error.code is Code.INVALID:
                raise InvalidInputs(("host", error.message)) from None
            raise
    if olds.plain:
        new: GuestProperties = {
            "nics": [nic for nic in wanted.get("nics", []) if nic not in before.get("nics", [])],
            "disks": [d for d in wanted.get("disks", []) if "storagePool" in d and d not in before.get("disks", [])],
        }
        if "template" in wanted and before.get("template") not in (None, wanted["template"]):
            new["template"] = wanted["template"]
        failures = list(host_problems(new, await hosts.describe(host))) if any(new.values()) else []
    else:
        failures = new_guest_problems(inputs, await hosts.describe(host))
    if failures:
        raise InvalidInputs(*failures)
