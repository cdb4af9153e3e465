"""The virtual machines on a network, and how those that run are plugged in again after its restart."""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from pulumi_salt_host.core import bridges
from pulumi_salt_host.core.bridges import Link
from pulumi_salt_host.drivers.libvirt.bindings import libvirt
from pulumi_salt_host.drivers.libvirt.definition import nic_of
from pulumi_salt_host.drivers.libvirt.domain import LIVE, Domain
from pulumi_salt_host.drivers.libvirt.hypervisor import Hypervisor
from pulumi_salt_host.drivers.libvirt.markup import attribute, render
from pulumi_salt_host.drivers.libvirt.networks_xml import link_of
from pulumi_salt_host.drivers.libvirt.nics import UNPLUGGED_SECONDS, can_move, set_running_link, with_cable
from pulumi_salt_host.protocol.errors import HostError
from pulumi_salt_host.protocol.properties import GuestNic


@dataclass(frozen=True)
class MachineNic:
    domain: Domain
    guest: str
    nic: GuestNic
    """As its saved definition has it, if that has it on this network."""
    saved: Element | None
    interface: Element | None
    """While it runs with it."""

    @property
    def tap(self) -> str | None:
        return None if self.interface is None else attribute(self.interface, "target", "dev")

    @property
    def has_link(self) -> bool:
        return self.interface is not None and attribute(self.interface, "link", "state") != "down"

    def can_move(self, link: Link) -> bool:
        return self.interface is None or can_move(self.interface, link)


def nics_on(hypervisor: Hypervisor, name: str, own_bridge: str | None) -> Iterator[MachineNic]:
    """`own_bridge` goes with the network, so a NIC that names it is on the network too."""

    def is_on_it(nic: GuestNic) -> bool:
        return nic.get("network") == name or nic.get("bridge", "") == own_bridge

    for handle in hypervisor.connection.listAllDomains():
        domain = Domain(handle, hypervisor.deadlines)
        try:
            config, running = domain.config(), domain.live().interfaces if domain.is_active() else {}
        except libvirt.libvirtError as error:
            if error.get_error_code() == libvirt.VIR_ERR_NO_DOMAIN:
                continue
            raise
        running = {mac: interface for mac, interface in running.items() if is_on_it(nic_of(interface))}
        nics = {mac: nic_of(interface) for mac, interface in running.items()}
        nics |= {nic["mac"]: nic for nic in config.nics if is_on_it(nic)}
        for mac, nic in nics.items():
            yield MachineNic(domain, config.name, nic, config.interfaces.get(mac), running.get(mac))


def _has_own_tags(each: MachineNic, interface: Element, network: Element) -> bool:
    """Or its port group has, which libvirt would drop."""
    name = attribute(interface, "source", "portgroup")
    groups = [g for g in network.findall("portgroup") if (g.get("name") == name if name else g.get("default") == "yes")]
    return any(holder.find("vlan") is not None for holder in (interface if each.saved is None else each.saved, *groups))


def _plug(each: MachineNic, interface: Element, network: Element, is_pulled: bool) -> None:
    link, before = link_of(network), (attribute(interface, "source", "bridge"), nic_of(interface).get("vlan", 0))
    tags = interface.findall("vlan") if _has_own_tags(each, interface, network) else []
    if "network" in each.nic:
        set_running_link(
            interface, each.nic, link._replace(vlan=0) if tags else link, attribute(interface, "source", "portgroup")
        )
        interface.extend(tags)
    if is_pulled:
        each.domain.handle.updateDeviceFlags(with_cable(interface, "down"), LIVE)
    elif before != (link.bridge, nic_of(interface).get("vlan", 0)):
        each.domain.handle.updateDeviceFlags(render(interface), LIVE)
    # libvirt takes a bridge of the same name for the one that the tap was on.
    if not link.is_open_vswitch and each.tap:
        bridges.plug(each.tap, link, attribute(interface, "port", "isolated") == "yes")


def reconnect(nics: list[MachineNic], network: Element, pulled: Collection[str]) -> list[str]:
    """Returns what failed. The NICs whose MACs are `pulled` see their cables moved, and ask for addresses again."""
    running, failures = [(each, each.interface) for each in nics if each.interface is not None], []

    @contextmanager
    def attempt(each: MachineNic) -> Iterator[None]:
        try:
            yield
        except (libvirt.libvirtError, HostError) as error:
            # It may have stopped or gone meanwhile.
            with suppress(libvirt.libvirtError):
                if each.domain.is_active():
                    failures.append(f"The NIC {each.nic['mac']}: {error}")

    for each, interface in running:
        with attempt(each):
            _plug(each, interface, network, each.nic["mac"] in pulled)
    time.sleep(UNPLUGGED_SECONDS if pulled else 0)
    for each, interface in ((each, interface) for each, interface in running if each.nic["mac"] in pulled):
        with attempt(each):
            each.domain.handle.updateDeviceFlags(with_cable(interface, "up"), LIVE)
    return failures
