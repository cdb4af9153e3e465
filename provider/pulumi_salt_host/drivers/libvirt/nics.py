"""Changes to a guest's NICs."""

import secrets
import time
from typing import cast
from xml.etree.ElementTree import Element

from pulumi_salt_host.core.task import Task
from pulumi_salt_host.drivers.libvirt import template
from pulumi_salt_host.drivers.libvirt.domain import LIVE, Domain
from pulumi_salt_host.drivers.libvirt.hypervisor import Hypervisor
from pulumi_salt_host.drivers.libvirt.markup import child, render
from pulumi_salt_host.guests.records import Record, Records
from pulumi_salt_host.plan.nics import ADDRESS_KEYS
from pulumi_salt_host.protocol.properties import GuestNic

_UNPLUGGED_SECONDS = 1


class Nics:
    def __init__(self, hypervisor: Hypervisor, records: Records, record: Record, task: Task) -> None:
        self._hypervisor = hypervisor
        self._records = records
        self._record = record
        self._task = task

    def remember(self, nic: GuestNic) -> None:
        """What libvirt has no place for."""
        kept = {key: value for key, value in nic.items() if key in ("name", *ADDRESS_KEYS)}
        self._record["nics"][nic["mac"]] = cast(GuestNic, kept)
        self._records.save(self._record)

    def device(self, wanted: GuestNic) -> Element:
        nic: GuestNic = {"mac": f"52:54:00:{secrets.token_bytes(3).hex(':')}", **wanted}
        self.remember(nic)
        return template.nic_device(nic, self._hypervisor.is_open_vswitch(nic))

    def remove(self, domain: Domain, mac: str) -> None:
        domain.detach(f"the NIC {mac}", lambda definition: definition.interfaces.get(mac), self._task)
        self._record["nics"].pop(mac, None)

    def relink(self, domain: Domain, nic: GuestNic) -> None:
        is_open_vswitch = self._hypervisor.is_open_vswitch(nic)
        if domain.is_active():
            # As if its cable were moved, so that the guest asks for an address on the new network.
            interface = domain.live().interfaces[nic["mac"]]
            before = self._with_cable(interface, "up")
            domain.handle.updateDeviceFlags(self._with_cable(interface, "down"), LIVE)
            try:
                time.sleep(_UNPLUGGED_SECONDS)
                template.set_link(interface, nic, is_open_vswitch)
                domain.handle.updateDeviceFlags(self._with_cable(interface, "up"), LIVE)
            except BaseException:
                domain.handle.updateDeviceFlags(before, LIVE)
                raise
        with domain.editing() as config:
            template.set_link(config.interfaces[nic["mac"]], nic, is_open_vswitch)

    @staticmethod
    def _with_cable(interface: Element, state: str) -> str:
        child(interface, "link").set("state", state)
        return render(interface)
