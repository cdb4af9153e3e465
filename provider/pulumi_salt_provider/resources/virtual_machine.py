"""The VirtualMachine resource."""

from collections.abc import Iterator

from pulumi_salt_provider.framework.resource import Resource, Services
from pulumi_salt_provider.framework.values import Values
from pulumi_salt_provider.models.virtual_machine import VirtualMachine
from pulumi_salt_provider.resources.guests.check import GuestKind
from pulumi_salt_provider.resources.guests.resource import GuestResource
from pulumi_salt_provider.resources.guests.state import wanted_of


def _problems(inputs: Values, is_new: bool) -> Iterator[tuple[str, str]]:
    wanted = wanted_of(inputs)
    for name in ("vcpus", "memory"):
        if is_new and name not in inputs.plain:
            yield name, "give it, or a flavor"
    if is_new and "image" not in inputs.plain:
        yield "image", "a new machine needs one; give a URL, or a path on the host"
    if wanted.get("vcpus", 0) > wanted.get("maxVcpus", float("inf")):
        yield "maxVcpus", "it is below vcpus; raise it"
    if wanted.get("memory", 0) > wanted.get("maxMemory", float("inf")):
        yield "maxMemory", "it is below memory; raise it"


def resource(services: Services) -> Resource:
    return GuestResource(GuestKind(VirtualMachine, _problems), services)
