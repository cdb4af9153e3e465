"""One connection to libvirt, and what the host offers through it."""

import platform
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TypeVar
from xml.etree.ElementTree import Element

from pulumi_salt_host.core.bridges import Link, linux_bridges, open_vswitch_bridges
from pulumi_salt_host.core.context import MinionContext, fingerprint
from pulumi_salt_host.drivers.libvirt import networks_xml
from pulumi_salt_host.drivers.libvirt.bindings import libvirt
from pulumi_salt_host.drivers.libvirt.deadlines import Deadlines
from pulumi_salt_host.drivers.libvirt.markup import attribute, parse
from pulumi_salt_host.drivers.libvirt.sharing import Sharing
from pulumi_salt_host.drivers.libvirt.storage import Storage
from pulumi_salt_host.drivers.libvirt.template import MACHINES
from pulumi_salt_host.drivers.libvirt.usage import SYSTEM_URI, Usage
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.properties import GuestNic, GuestProperties
from pulumi_salt_host.storage.image_cache import ImageCache
from pulumi_salt_host.storage.image_reading import DISKS

T = TypeVar("T")


class Hypervisor:
    def __init__(self, context: MinionContext) -> None:
        self.settings = settings = context.settings.get("libvirt") or {}
        self.uri: str = settings.get("uri") or SYSTEM_URI
        self.default_pool: str = settings.get("pool") or "default"
        try:
            self.connection = libvirt.open(self.uri)
        except libvirt.libvirtError as error:
            if not (settings or Path("/etc/libvirt").exists()):
                raise HostError(Code.NO_DRIVER, "the host has no libvirt daemon; install one there") from None
            raise HostError(
                Code.UNREACHABLE,
                f"libvirt does not answer at {self.uri} ({error}). Start it, or set pulumi:libvirt:uri",
            ) from None
        self.context = context
        self.storage = Storage(self.connection)
        self.images = ImageCache(context, self.storage, DISKS)
        self.deadlines = Deadlines(self.uri)
        self.host_fingerprint = fingerprint(self.uri)
        self.sharing = Sharing(self.storage, context.state_folder, self.host_fingerprint)

    @property
    def memory_ratio(self) -> float:
        return self.context.memory_ratio

    def close(self) -> None:
        self.deadlines.close()
        self.connection.close()

    def usage(self) -> Usage:
        return Usage(self.connection, self.uri, self.storage, self.deadlines, self.context.state_folder)

    def arch_of(self, wanted: GuestProperties) -> str:
        return wanted.get("arch") or ("aarch64" if platform.machine() == "aarch64" else "x86_64")

    def accelerator(self, arch: str = "x86_64") -> str:
        guest = self._capabilities.find(f"guest/arch[@name='{arch}']")
        if guest is None:
            package = "qemu-system-arm" if arch == "aarch64" else "qemu-system-x86"
            raise HostError(Code.INVALID, f"arch: the host has no QEMU for {arch}; install its package {package}")
        return "qemu" if guest.find("domain[@type='kvm']") is None else "kvm"

    def capabilities_of(self, arch: str) -> Element:
        """What a machine that we define can have here."""
        asked = None, arch, MACHINES.get(arch), self.accelerator(arch)
        return self._once_in_job(f"capabilities {arch}", lambda: parse(self.connection.getDomainCapabilities(*asked)))

    @property
    def _capabilities(self) -> Element:
        return self._once_in_job("capabilities", lambda: parse(self.connection.getCapabilities()))

    def _once_in_job(self, subject: str, ask: Callable[[], T]) -> T:
        return self.context.connections.shared(f"libvirt {self.uri} {subject}", ask)

    def networks(self) -> dict[str, bool]:
        """Whether each can tag VLANs."""
        return {
            network.name(): attribute(parse(network.XMLDesc()), "virtualport", "type") == "openvswitch"
            for network in self.connection.listAllNetworks()
        }

    def bridges(self) -> dict[str, bool]:
        """Whether each can tag VLANs."""
        return dict.fromkeys(linux_bridges(), False) | dict.fromkeys(self._switches, True)

    def link_of(self, nic: GuestNic) -> Link:
        """With its own tag, or else its network's."""
        if "network" not in nic:
            return Link(nic["bridge"], self.is_open_vswitch(nic), nic.get("vlan", 0))
        link = networks_xml.link_of(parse(self.connection.networkLookupByName(nic["network"]).XMLDesc()))
        return link._replace(vlan=nic.get("vlan") or link.vlan)

    def is_open_vswitch(self, nic: GuestNic) -> bool:
        return "bridge" in nic and nic["bridge"] in self._switches

    @cached_property
    def _switches(self) -> list[str]:
        return open_vswitch_bridges()
