"""A machine's CD drives, and what is in them."""

from functools import cached_property
from xml.etree.ElementTree import Element

from pulumi_salt_host.drivers.libvirt import template
from pulumi_salt_host.drivers.libvirt.bindings import libvirt
from pulumi_salt_host.drivers.libvirt.definition import Definition, Disk
from pulumi_salt_host.drivers.libvirt.domain import LIVE, Domain
from pulumi_salt_host.drivers.libvirt.features.base import Feature
from pulumi_salt_host.drivers.libvirt.features.cdrom_drives import cdrom_drives
from pulumi_salt_host.drivers.libvirt.features.cdrom_media import Media
from pulumi_salt_host.drivers.libvirt.markup import drop, render
from pulumi_salt_host.drivers.libvirt.storage import Storage
from pulumi_salt_host.drivers.libvirt.view import Reading
from pulumi_salt_host.guests.records import Medium, Record
from pulumi_salt_host.plan.changes import Change, Kind
from pulumi_salt_host.plan.planner import Plan
from pulumi_salt_host.protocol.concealing import is_secret
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import Intent
from pulumi_salt_host.protocol.properties import VirtualMachineCdrom


def _medium_in(name: str, drive: Disk, record: Record, storage: Storage) -> Medium | None:
    """If it is ours."""
    path = storage.path_of(drive)
    return next(
        (m for m in record.get("media", [])[::-1] if (m["declared"]["name"], m.get("path")) == (name, path)), None
    )


def _cdroms(domain: Definition, record: Record, storage: Storage) -> list[VirtualMachineCdrom]:
    def told(name: str, drive: Disk) -> VirtualMachineCdrom:
        if medium := _medium_in(name, drive, record, storage):
            return medium["declared"] if storage.exists(medium["path"]) else {"name": name}
        is_loaded = drive.has_local_source or drive.element.find("source[@protocol]") is not None
        return {"name": name, "image": storage.path_of(drive)} if is_loaded else {"name": name}

    return [told(name, drive) for name, drive in cdrom_drives(domain, record, storage).items()]


def _load(drive: Element, path: str | None) -> None:
    template.set_source(drive, "file", template.seed_source(path or ""), "raw")
    if path is None:
        drop(drive, "source")
    for target in drive.findall("target"):
        target.attrib.pop("tray", None)


class Cdroms(Feature):
    applies = (Kind.CDROM_ADD, Kind.CDROM_REMOVE, Kind.CDROM_MEDIUM, "cdroms")

    @cached_property
    def _media(self) -> Media:
        return Media(self.hypervisor, self.volumes, self.record, self.task)

    @staticmethod
    def read(reading: Reading) -> None:
        if now := _cdroms(reading.live, reading.record, reading.storage):
            reading.properties["cdroms"] = now
        if reading.config is not reading.live and now != _cdroms(reading.config, reading.record, reading.storage):
            reading.facts["pending"].append("cdroms")

    def validate(self, intent: Intent) -> None:
        for cdrom in intent["wanted"].get("cdroms", []):
            self._media.probe(cdrom, intent["wanted"].get("storagePool"))

    def define(self, config: Definition, intent: Intent) -> None:
        for cdrom in intent["wanted"].get("cdroms", []):
            _load(template.add_cdrom(config, cdrom["name"]), self._media.path_of(cdrom, self.disks.home_pool(config)))

    def check(self, domain: Domain, plan: Plan, intent: Intent) -> None:
        for change in plan.changes(Kind.CDROM_ADD, Kind.CDROM_MEDIUM):
            self._media.probe(change.after, self.disks.home_pool(domain.config()))
            if domain.power_state() == "PAUSED" and not (domain.is_active() or plan.stops):
                raise HostError(Code.REFUSED, "cdroms: the VM's memory is saved to a file; start or stop the VM first")

    def prepare(self, domain: Domain, plan: Plan, intent: Intent) -> None:
        for change in plan.changes(Kind.CDROM_ADD, Kind.CDROM_MEDIUM):
            self._media.path_of(change.after, self.disks.home_pool(domain.config()))

    def apply(self, domain: Domain, change: Change, intent: Intent) -> None:
        if change.kind is Kind.PENDING:
            self._keep_running_drives(domain)
            return
        name = (change.after or change.before)["name"]
        path = change.after and self._media.path_of(change.after, self.disks.home_pool(domain.config()))
        if change.kind is Kind.CDROM_MEDIUM and domain.is_active():
            _load(drive := self._drives(domain.live())[name].element, path)
            # A system that has mounted the CD locks the tray.
            domain.handle.updateDeviceFlags(render(drive), LIVE | libvirt.VIR_DOMAIN_DEVICE_MODIFY_FORCE)
        with domain.editing() as config:
            saved = self._drives(config).get(name)
            if change.kind is not Kind.CDROM_REMOVE:
                _load(saved.element if saved else template.add_cdrom(config, name), path)
            elif saved:
                config.devices.remove(saved.element)

    def follow(self, domain: Domain) -> None:
        if self.record.get("media"):
            held = [medium for each in (domain.live(), domain.config()) for medium in self._media_in(each)]
            self._media.release(lambda medium: medium in held)

    def delete(self) -> None:
        self._media.release(lambda medium: False)

    def describe_move(self, domain: Domain, is_preview: bool) -> list[Medium] | None:
        if is_preview and is_secret(["cdroms"], self.record["secretPaths"]):
            return None
        return [*self._media_in(domain.live()), *self._media_in(domain.config())] or None

    def check_arrival(self, described: list[Medium]) -> None:
        for medium in described:
            try:
                self._media.probe({**medium["declared"], "checksum": medium["digest"]}, None)
            except HostError as error:
                cure = "The new host fetches the same CD for itself, so put that there, or empty the drive first"
                raise HostError(error.code, f"{error.message}. {cure}") from None

    def receive(self, described: list[Medium]) -> dict[str, str]:
        self.record["media"] = [medium for medium in self.record["media"] if medium in described]
        paths = {}
        for medium in self.record["media"]:
            old = medium.pop("path")
            self._media.fetch(medium, {**medium["declared"], "checksum": medium["digest"]}, None)
            paths[old] = medium["path"]
        return paths

    def _drives(self, domain: Definition) -> dict[str, Disk]:
        return cdrom_drives(domain, self.record, self.hypervisor.storage)

    def _media_in(self, domain: Definition) -> list[Medium]:
        drives = self._drives(domain).items()
        return [m for name, drive in drives if (m := _medium_in(name, drive, self.record, self.hypervisor.storage))]

    def _keep_running_drives(self, domain: Domain) -> None:
        with domain.editing() as config:
            for drive in self._drives(config).values():
                config.devices.remove(drive.element)
            for drive in self._drives(domain.live()).values():
                # `follow` gives it its place again, which another device may have by now.
                drop(drive.element, "boot")
                config.devices.append(drive.element)
