"""The virtual machines on a network, and how those that run are plugged in again after its restart."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from pulumi_salt_host.core import bridges
from pulumi_salt_host.core.bridges import Link
from pulumi_salt_host.drivers.libvirt.bindings import libvirt
from pulumi_salt_host.drivers.libvirt.definition import nic_of
from pulumi_salt_host.drivers.libvirt.domain import LIVE, Domain
from pulumi_salt_host.drivers.libvirt.hypervisor import Hypervisor
from pulumi_salt_host.drivers.libvirt.markup import attribute, render
from pulumi_salt_host.drivers.libvirt.nics import UNPLUGGED_SECONDS, can_move, set_running_link, with_cable
from pulumi_salt_host.protocol.properties import GuestNic


@dataclass(frozen=True)
class MachineNic:
    domain: Domain
    guest: str
    nic: GuestNic
    """As its saved definition has it, if that has it on this network."""
    interface: Element | None
    """While it runs with it."""

    @property
    def tap(self) -> str | None:
        return None if self.interface is None else attribute(self.interface, "target", "dev")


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
        yield from (MachineNic(domain, config.name, nic, running.get(mac)) for mac, nic in nics.items())


def immovable(nics: list[MachineNic], link: Link) -> list[str]:
    """The names of those that run, and that libvirt cannot give that link."""
    return sorted({each.guest for each in nics if each.interface is not None and not can_move(each.interface, link)})


def reconnect(nics: list[MachineNic], link: Link, is_another: bool) -> None:
    """On what `is_another` network to them, guests see their cables moved, so that they ask for addresses again."""
    running = [(each, each.interface) for each in nics if each.interface is not None and can_move(each.interface, link)]
    cabled = [(each, it) for each, it in running if is_another and attribute(it, "link", "state") != "down"]
    try:
        for each, interface in running:
            own = link._replace(vlan=each.nic.get("vlan") or link.vlan)
            before = attribute(interface, "source", "bridge"), nic_of(interface).get("vlan", 0)
            if "network" in each.nic:
                set_running_link(interface, each.nic, own, portgroup=attribute(interface, "source", "portgroup"))
            if (each, interface) in cabled:
                each.domain.handle.updateDeviceFlags(with_cable(interface, "down"), LIVE)
            elif before != (own.bridge, own.vlan):
                each.domain.handle.updateDeviceFlags(render(interface), LIVE)
            # libvirt takes a bridge of the same name for the one that the tap was on.
            if not link.is_open_vswitch and each.tap:
                bridges.plug(each.tap, own, attribute(interface, "port", "isolated") == "yes")
        time.sleep(UNPLUGGED_SECONDS if cabled else 0)
    finally:
        for each, interface in cabled:
            each.domain.handle.updateDeviceFlags(with_cable(interface, "up"), LIVE)
