"""Changes to a guest's CPUs and memory."""

from pulumi_salt_host.core.task import Task
from pulumi_salt_host.drivers.libvirt import pinning, sizing, template
from pulumi_salt_host.drivers.libvirt.domain import LIVE, Domain
from pulumi_salt_host.drivers.libvirt.markup import render
from pulumi_salt_host.protocol.properties import GuestProperties

_BALLOON_SECONDS = 30


def resize_stopped(domain: Domain, wanted: GuestProperties, is_ours: bool) -> None:
    """All sizes at once, since each limits another."""
    with domain.editing() as config:
        sizing.set_sizes(config, sizing.resized(sizing.Sizes.of(config), wanted, is_ours))


def add_vcpus(domain: Domain, vcpus: int) -> None:
    before = domain.live()
    domain.handle.setVcpusFlags(vcpus, LIVE)
    pinning.pin_added(domain, before)
    keep_vcpus(domain)


def add_memory(domain: Domain, memory: int, task: Task) -> None:
    live = domain.live()
    if memory > live.plugged_memory:
        domain.handle.attachDeviceFlags(render(template.memory_module(memory - live.plugged_memory)), LIVE)
    if domain.live().memory < memory:
        domain.handle.setMemoryFlags(memory * 1024, LIVE)
        status = "waiting for the VM to take the new memory size"
        task.wait(status, lambda: domain.live().memory >= memory, _BALLOON_SECONDS, harmless=False)
    keep_memory(domain)


def keep_vcpus(domain: Domain) -> None:
    """For the next boot, as they are now."""
    live = domain.live()
    with domain.editing() as config:
        sizing.set_vcpus(config, live.vcpus, live.max_vcpus)


def keep_memory(domain: Domain) -> None:
    """For the next boot, as it is now."""
    live = domain.live()
    with domain.editing() as config:
        sizing.set_memory(config, live.memory, live.plugged_memory, live.max_memory)
