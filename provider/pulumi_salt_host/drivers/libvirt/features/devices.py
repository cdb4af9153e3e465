"""The host's PCI, USB and mediated devices that a machine has."""

from collections.abc import Collection
from contextlib import AbstractContextManager
from functools import partial
from xml.etree.ElementTree import Element

from pulumi_salt_host.drivers.libvirt.definition import Definition
from pulumi_salt_host.drivers.libvirt.domain import Domain, look_up
from pulumi_salt_host.drivers.libvirt.features import devices_xml as xml
from pulumi_salt_host.drivers.libvirt.features.base import Feature
from pulumi_salt_host.drivers.libvirt.features.devices_held import assignments, behind, host_devices
from pulumi_salt_host.drivers.libvirt.features.devices_sysfs import CHIPSET, Sysfs
from pulumi_salt_host.drivers.libvirt.markup import attribute, drop, element, parse, render
from pulumi_salt_host.drivers.libvirt.view import Reading
from pulumi_salt_host.plan.changes import Change, Kind
from pulumi_salt_host.plan.device_choice import choose_devices, whose
from pulumi_salt_host.plan.devices import match_devices
from pulumi_salt_host.plan.planner import Plan
from pulumi_salt_host.protocol.devices import Assignment, DeviceKind, kind_of
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import Intent
from pulumi_salt_host.protocol.properties import VirtualMachineDevice

_ADDITIONS = (Kind.DEVICE_ADD, Kind.USB_ADD)
_REMOVALS = (Kind.DEVICE_REMOVE, Kind.USB_REMOVE)


def _sources(assigned: list[Assignment]) -> dict[str, DeviceKind]:
    return {source: kind_of(each["device"]) for each in assigned for source in each["sources"]}


def _find(source: str, config: Definition, definition: Definition) -> Element | None:
    found = xml.hostdevs(definition, config).get(source)
    return found.element if found else None


class Devices(Feature):
    applies = (*_ADDITIONS, *_REMOVALS, Kind.DEVICE_RENAME, "devices")
    # What it ran with when this write began. The host did without those, whatever it does with them during a restart.
    _running_with: Collection[str] = ()

    @staticmethod
    def read(reading: Reading) -> None:
        live, config = reading.live, reading.config
        if had := xml.hostdevs(live, config):
            found, reading.facts["deviceAliases"] = assignments(had, reading.record)
            reading.properties["devices"] = [each["device"] for each in found]
        if live is not config and had.keys() != xml.hostdevs(config).keys():
            reading.facts["pending"].append("devices")
        if live is not config and (ports := xml.free_usb_ports(live)):
            reading.facts["freeUsbPorts"] = ports

    def validate(self, intent: Intent) -> None:
        if not (wanted := intent["wanted"].get("devices")):
            return
        earlier = self.records.readable(intent["resource"]) if "resource" in intent else ()
        going = {intent.get("replaces", ""), *(record["id"] for record in earlier if "unconfirmedBy" in record)}
        try:
            self._choose(wanted, going=going)
        except HostError:
            if "forerunner" not in self.task.known:
                raise
            self._choose(wanted, going={*going, self.task.known["forerunner"]})
            self.task.notes.append(
                "the VM that this one replaces still has a device that this one needs. "
                "Unless this run deletes that first, `up` fails"
            )

    def define(self, config: Definition, intent: Intent) -> None:
        if not (wanted := intent["wanted"].get("devices")):
            return
        # Until it is defined, its record keeps others from them.
        with self._choosing():
            self._remember(assigned := self._choose(wanted))
        for source, kind in _sources(assigned).items():
            xml.add_hostdev(config, kind, source)
            # So that it has as many spare ports as any machine.
            config.devices.extend([] if kind == "usb" else [element("controller", type="pci", model="pcie-root-port")])

    def check(self, domain: Domain, plan: Plan, intent: Intent) -> None:
        config = domain.config()
        had, saved = xml.hostdevs(domain.live(), config), xml.hostdevs(config)
        self._running_with = had.keys() if domain.is_active() else ()
        if plan.changes(*_ADDITIONS):
            self._choose(intent["wanted"]["devices"], had)
        for change in plan.changes(Kind.RESTORE):
            self._check_revert(domain, change.after, saved)
        starts = plan.stops or (plan.changes(Kind.START) and not domain.is_active())
        if starts and not plan.changes(Kind.STOP):
            leaving = [change.before for change in plan.changes(*_REMOVALS)]
            gone = _sources([each for each in assignments(had, self.record)[0] if each["device"] in leaving])
            # What was added by hand for the next start stays only if the program leaves its devices alone.
            coming = had if "devices" in intent["wanted"] else saved
            self._check_start({source: hostdev for source, hostdev in coming.items() if source not in gone})

    def apply(self, domain: Domain, change: Change, intent: Intent) -> None:
        """The first change makes them all, since a function of a card may pass from one entry to another."""
        if change.kind is Kind.PENDING:
            self._keep_running_state(domain)
            return
        with self._choosing():
            config, is_active = domain.config(), domain.is_active()
            had = xml.hostdevs(domain.live(), config)
            assigned = self._choose(intent["wanted"]["devices"], had, is_active=is_active)
            # With the old ones, which keep their names if this is cut short.
            self._remember(assigned + self.record.get("devices", []))
            sources = _sources(assigned)
            added = {source: kind for source, kind in sources.items() if source not in had}
            removed = {source: hostdev.kind for source, hostdev in had.items() if source not in sources}
            if is_active:
                self._change_running(domain, config, added, removed)
            elif added or removed:
                with domain.editing() as config:
                    for source in removed:
                        config.devices.remove(xml.hostdevs(config)[source].element)
                    for source, kind in added.items():
                        xml.add_hostdev(config, kind, source)
            self._remember(assigned)

    def before_start(self, domain: Domain) -> None:
        had = xml.hostdevs(domain.config())
        self._check_start(had)
        for each in self.record.get("devices", []):
            if "usb" in each["device"] and each["sources"][0] in had:
                self._follow_usb(domain, each)

    def _choosing(self) -> AbstractContextManager[None]:
        subject = f"devices {self.hypervisor.host_fingerprint}"
        return self.task.lock(subject, "waiting for another guest to get its devices")

    def _remember(self, assigned: list[Assignment]) -> None:
        self.record["devices"] = assigned
        if not assigned:
            del self.record["devices"]
        self.records.save(self.record)

    def _choose(
        self,
        wanted: list[VirtualMachineDevice],
        had: xml.Hostdevs | None = None,
        going: Collection[str] = (),
        is_active: bool = False,
    ) -> list[Assignment]:
        """`going` are the guests that are deleted first."""
        before, aliases = assignments(had or {}, self.record)
        matches = match_devices([each["device"] for each in before], wanted, aliases)
        kept = {name: each for name, device in matches.items() for each in before if each["device"] == device}
        devices, own = host_devices(self.hypervisor, self.records), {self.record["id"], *going}
        for each in (each for source in self._running_with for each in behind(source, self.record, devices)):
            each.pop("problem", None)
        places = {
            name: next((d["address"] for d in behind(each["sources"][0], self.record, devices)), "")
            for name, each in kept.items()
        }
        choice = choose_devices(wanted, devices, lambda holder: holder["id"] in own, places)
        assigned: list[Assignment] = []
        for device in wanted:
            old, chosen = kept.get(device["name"]), choice.get(device["name"], [])
            if old and (is_active or not chosen or "pci" not in device):
                assigned.append({**old, "device": device})
                continue
            # A card that stays keeps the functions that it has, and gains only those of another entry.
            others = {xml.source_of(d, devices) for name in choice.keys() - {device["name"]} for d in choice[name]}
            found = {xml.source_of(each, devices): each["address"] for each in chosen}
            if old:
                found = dict(zip(old["sources"], old["addresses"], strict=False)) | found
                found = {s: address for s, address in found.items() if s in (had or {}) and s not in others}
            assigned.append({"device": device, "addresses": list(found.values()), "sources": list(found)})
        return assigned

    def _change_running(
        self, domain: Domain, config: Definition, added: dict[str, DeviceKind], removed: dict[str, DeviceKind]
    ) -> None:
        if {*added.values(), *removed.values()} - {"usb"}:
            raise HostError(Code.FAILED, "something started the VM before its devices were changed; run this again")
        for source in removed:
            domain.detach(f"the USB device {source}", partial(_find, source, config), self.task)
        for source, kind in added.items():
            domain.attach(xml.new_hostdev(kind, source))

    def _keep_running_state(self, domain: Domain) -> None:
        with domain.editing() as config:
            running, saved = xml.hostdevs(domain.live(), config), xml.hostdevs(config)
            for source in saved.keys() - running.keys():
                config.devices.remove(saved[source].element)
            for source in running.keys() - saved.keys():
                drop(running[source].element, "alias", "address")
                config.devices.append(running[source].element)

    def _follow_usb(self, domain: Domain, assigned: Assignment) -> None:
        """The device at its port may have another number by now, or have got a twin."""
        (old,), plugged = assigned["sources"], Sysfs().usb()
        found = behind(old, self.record, plugged)
        if len(found) == 1 and (new := xml.source_of(found[0], plugged)) != old and not old.startswith("@"):
            before = self.record["devices"]
            followed: Assignment = {**assigned, "addresses": [found[0]["address"]], "sources": [new]}
            self._remember([*before, followed])
            with domain.editing() as config:
                xml.set_usb_source(xml.hostdevs(config)[old].element, new)
            self._remember([followed if each is assigned else each for each in before])

    def _check_start(self, had: xml.Hostdevs) -> None:
        """The host may have begun to use a device since the guest got it. libvirt would take it all the same."""
        devices = host_devices(self.hypervisor, self.records) if had else []
        # A hook of libvirt's may make or free any other at the start.
        ours = _sources(self.record.get("devices", []))
        for source, (_, hostdev) in had.items():
            found = behind(source, self.record, devices)
            if source in ours and not found and attribute(hostdev, "source", "startupPolicy") != "optional":
                cure = "put it back, or remove it from devices"
                raise HostError(Code.REFUSED, f"devices: it cannot start, since the host lacks {source}; {cure}")
            for device in () if source in self._running_with else found:
                cannot = f"devices: the VM cannot start with {device['address']}, since"
                if source in ours and device.get("problem", CHIPSET) != CHIPSET:
                    raise HostError(Code.REFUSED, f"{cannot} {device['problem']}")
                for holder in (holder for holder in device["holders"] if holder["id"] != self.record["id"]):
                    other = look_up(self.hypervisor.connection.lookupByUUIDString, holder["id"])
                    if other and other.isActive():
                        raise HostError(
                            Code.REFUSED, f"{cannot} {whose(holder)} runs with that device; stop that guest first"
                        )

    def _check_revert(self, domain: Domain, snapshot: str, had: xml.Hostdevs) -> None:
        """A revert brings back the devices of its time."""
        then = parse(domain.handle.snapshotLookupByName(snapshot).getXMLDesc()).find("domain")
        returning = xml.hostdevs(Definition(render(then))) if then is not None else {}
        returning = {source: hostdev for source, hostdev in returning.items() if source not in had}
        devices = host_devices(self.hypervisor, self.records) if returning else []
        for device in (device for source in returning for device in behind(source, self.record, devices)):
            brings = f'restoreSnapshot: "{snapshot}" has the device {device["address"]}'
            for holder in (holder for holder in device["holders"] if holder["id"] != self.record["id"]):
                raise HostError(
                    Code.REFUSED,
                    f"{brings}, which belongs to {whose(holder)} now; remove the device from that guest first",
                )
            if device.get("problem", CHIPSET) != CHIPSET:
                raise HostError(Code.REFUSED, f"{brings}, which cannot be given, since {device['problem']}")
