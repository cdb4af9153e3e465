"""The VirtualMachine resource."""

from collections.abc import Iterator

from pulumi_salt_provider.framework.resource import Resource, Services
from pulumi_salt_provider.framework.values import Values
from pulumi_salt_provider.models.virtual_machine import VirtualMachine
from pulumi_salt_provider.resources.guests.check import GuestKind
from pulumi_salt_provider.resources.guests.resource import GuestResource
from pulumi_salt_provider.resources.guests.state import wanted_of


def _is_blank(inputs: Values) -> bool:
    return not inputs.plain.keys() & {"image", "cloneFrom"}


def _doubts(inputs: Values) -> Iterator[str]:
    """No Diff hears of `--replace`, so only this tells what takes the place of a machine that had a system."""
    if _is_blank(inputs):
        yield "the new machine's root disk is blank, since neither image nor cloneFrom is given"


def _problems(inputs: Values, is_new: bool) -> Iterator[tuple[str, str]]:
    wanted = wanted_of(inputs)
    for name in ("vcpus", "memory"):
        if is_new and name not in inputs.plain:
            yield name, f"a new VM needs this size; set {name} or flavor"
    if {"image", "cloneFrom"} <= inputs.plain.keys():
        yield "cloneFrom", "give it or image, not both"
    if is_new and _is_blank(inputs) and "rootDiskSize" not in inputs.plain:
        cure = "give a URL or a path on the host, cloneFrom, or rootDiskSize for a blank root disk"
        yield "image", f"a new machine needs one; {cure}"
    if wanted.get("rootDiskMode") == "LINKED" and ("cloneFrom" in inputs.plain or (is_new and _is_blank(inputs))):
        yield "rootDiskMode", "only a root disk from an image can be LINKED; remove it"
    if wanted.get("vcpus", 0) > wanted.get("maxVcpus", float("inf")):
        yield "maxVcpus", "it is below vcpus; raise it"
    if wanted.get("memory", 0) > wanted.get("maxMemory", float("inf")):
        yield "maxMemory", "it is below memory; raise it"


def resource(services: Services) -> Resource:
    return GuestResource(GuestKind(VirtualMachine, _problems, doubts=_doubts), services)
