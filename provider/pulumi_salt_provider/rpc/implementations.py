"""The code behind each token. It is imported at its first use, since every phase of a run starts the plugin anew."""

from collections.abc import Awaitable, Callable

from pulumi_salt_provider.errors import ProviderError
from pulumi_salt_provider.framework.resource import Resource, Services
from pulumi_salt_provider.framework.values import Values
from pulumi_salt_provider.models.tokens import token

Function = Callable[[Services, Values], Awaitable[Values]]


def resource(kind: str, services: Services) -> Resource:
    if kind in (token("VirtualMachine"), token("Container")):
        from pulumi_salt_provider.resources.guests.kinds import CONTAINER, MACHINE
        from pulumi_salt_provider.resources.guests.resource import GuestResource

        return GuestResource(CONTAINER if kind == token("Container") else MACHINE, services)
    if kind == token("Flavor"):
        from pulumi_salt_provider.resources.flavor import FlavorResource

        return FlavorResource(services)
    if kind == token("Snapshot"):
        from pulumi_salt_provider.resources.snapshot import SnapshotResource

        return SnapshotResource(services)
    if kind == token("EsxiHost"):
        from pulumi_salt_provider.resources.esxi_host.handler import EsxiHostResource

        return EsxiHostResource(services)
    raise ProviderError(f"this provider has no resource {kind}; upgrade it")


def function(name: str) -> Function:
    from pulumi_salt_provider.resources import flavor, fleet_functions

    functions: dict[str, Function] = {
        token("getFlavor"): flavor.get_flavor,
        token("getFlavors"): flavor.get_flavors,
        token("getHosts"): fleet_functions.get_hosts,
        token("getGuests"): fleet_functions.get_guests,
        token("getMinions"): fleet_functions.get_minions,
    }
    if name not in functions:
        raise ProviderError(f"this provider has no function {name}; upgrade it")
    return functions[name]
