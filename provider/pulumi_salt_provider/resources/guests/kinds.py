"""What differs between the kinds of guest, beyond their models and their drivers' rules."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from pulumi_salt_host.protocol.messages import SOURCES
from pulumi_salt_provider.framework.naming import filled
from pulumi_salt_provider.framework.values import Values
from pulumi_salt_provider.models.container import Container
from pulumi_salt_provider.models.guest import Guest
from pulumi_salt_provider.models.virtual_machine import VirtualMachine
from pulumi_salt_provider.resources.guests.state import wanted_of


@dataclass(frozen=True)
class GuestKind:
    model: type[Guest]
    driver: str
    failures: Callable[[Values, bool], Iterator[tuple[str, str]]]
    """Of properties that do not go together, for a guest that is new or not."""
    unused_sizes: Callable[[Values], Iterator[str]]
    """Why a size from a flavor has no effect."""


def _machine_failures(inputs: Values, is_new: bool) -> Iterator[tuple[str, str]]:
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


def _may_have_a_size(inputs: Values) -> bool:
    if "backingStore" in inputs.plain:
        return "backingStore" in inputs.unknown or wanted_of(inputs)["backingStore"] == "LOOP"
    return "profile" in inputs.plain


def _container_failures(inputs: Values, is_new: bool) -> Iterator[tuple[str, str]]:
    given = inputs.plain
    sources = [name for name in SOURCES if name in given]
    if len(sources) > 1:
        yield sources[1], f"give it or {sources[0]}, not both"
    if is_new and not sources and "profile" not in given:
        yield "template", "a new container needs a root; give template, image or cloneFrom"
    if "templateOptions" in given and not given.keys() & {"template", "profile"}:
        yield "templateOptions", "give template with it"
    if "networkProfile" in given and "nics" in given:
        yield "networkProfile", "give it or nics, not both"
    if "storagePool" in given:
        yield "storagePool", "a container has no pool; remove it, and name another LXC path as an endpoint"
    if wanted_of(inputs).get("backingStore") == "OVERLAY" and sources not in ([], ["cloneFrom"]):
        yield "backingStore", f"OVERLAY lies on another container; give cloneFrom in place of {sources[0]}"
    if wanted_of(inputs).get("backingStore") == "OVERLAY" and wanted_of(inputs).get("unprivileged") and is_new:
        yield "backingStore", "an unprivileged container cannot be an OVERLAY; use DIR"
    if is_new and "rootDiskSize" in given and "rootDiskSize" not in filled(inputs) and not _may_have_a_size(inputs):
        yield "rootDiskSize", "only the backingStore LOOP has a size; set that, or remove rootDiskSize"


def _container_unused_sizes(inputs: Values) -> Iterator[str]:
    if "rootDiskSize" in filled(inputs) and "rootDiskSize" not in inputs.unknown and not _may_have_a_size(inputs):
        yield "the flavor's rootDiskSize is not enforced: only the backingStore LOOP has a size"


MACHINE = GuestKind(VirtualMachine, "libvirt", _machine_failures, lambda inputs: iter(()))
CONTAINER = GuestKind(Container, "lxc", _container_failures, _container_unused_sizes)
