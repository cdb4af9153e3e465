"""The Container resource."""

from collections.abc import Iterator

from pulumi_salt_host.protocol.messages import SOURCES
from pulumi_salt_provider.framework.naming import filled
from pulumi_salt_provider.framework.resource import Resource, Services
from pulumi_salt_provider.framework.values import Values
from pulumi_salt_provider.models.container import Container
from pulumi_salt_provider.resources.guests.check import GuestKind
from pulumi_salt_provider.resources.guests.resource import GuestResource
from pulumi_salt_provider.resources.guests.state import wanted_of

_SIZED = "only the backingStore LOOP has a size, or BTRFS with quotas"


def _may_have_a_size(inputs: Values) -> bool:
    if "backingStore" in inputs.plain:
        return "backingStore" in inputs.unknown or wanted_of(inputs)["backingStore"] in ("LOOP", "BTRFS")
    return "profile" in inputs.plain


def _problems(inputs: Values, is_new: bool) -> Iterator[tuple[str, str]]:
    given = inputs.plain
    sources = [name for name in SOURCES if name in given]
    if len(sources) > 1:
        yield sources[1], f"give it or {sources[0]}, not both"
    if is_new and not sources and "profile" not in given:
        yield "template", "a new container needs a root; give template, image or cloneFrom"
    if "templateOptions" in given and not given.keys() & {"template", "profile"}:
        yield "templateOptions", "these are the options of a template; give template with it"
    if "networkProfile" in given and "nics" in given:
        yield "networkProfile", "give it or nics, not both"
    if wanted_of(inputs).get("backingStore") == "OVERLAY" and sources not in ([], ["cloneFrom"]):
        yield (
            "backingStore",
            f"an OVERLAY root is layered on another container; give cloneFrom in place of {sources[0]}",
        )
    if wanted_of(inputs).get("backingStore") == "OVERLAY" and wanted_of(inputs).get("unprivileged") and is_new:
        yield "backingStore", "an unprivileged container cannot be an OVERLAY; use DIR"
    if is_new and "rootDiskSize" in given and "rootDiskSize" not in filled(inputs) and not _may_have_a_size(inputs):
        yield "rootDiskSize", f"{_SIZED}; set one of them, or remove rootDiskSize"


def _unused_sizes(inputs: Values) -> Iterator[str]:
    if "rootDiskSize" in filled(inputs) and "rootDiskSize" not in inputs.unknown and not _may_have_a_size(inputs):
        yield f"the flavor's rootDiskSize is not enforced: {_SIZED}"


def resource(services: Services) -> Resource:
    return GuestResource(GuestKind(Container, _problems, _unused_sizes), services)
