"""The parts that `run` can start."""

from collections.abc import Callable
from dataclasses import dataclass, field

from lab import hypervisor
from lab.host import Host


@dataclass
class Site:
    """What the parts build on and add to."""

    local: Host
    """Where the command runs. Other hosts nest inside its namespaces, so that it sees their processes."""
    environment: dict[str, str]
    """The command's."""
    hosts: dict[str, dict[str, str]] = field(default_factory=dict)
    """`hosts` in the lab's JSON file."""


def start_embedded(site: Site) -> None:
    hypervisor.start(site.local)
    site.hosts[site.local.name] = hypervisor.describe(site.local)
    site.environment["LIBVIRT_DEFAULT_URI"] = "qemu:///system"


# They start in this order, whatever the order on the command line.
PARTS: dict[str, Callable[[Site], None]] = {"embedded": start_embedded}
