"""Swaps a machine's root disk, and keeps the old one while a snapshot or a rollback needs it."""

from collections.abc import Collection

from pulumi_salt_host.core.task import Task
from pulumi_salt_host.drivers.libvirt import clone_variables, template
from pulumi_salt_host.drivers.libvirt.definition import Definition, Disk
from pulumi_salt_host.drivers.libvirt.disks import Disks
from pulumi_salt_host.drivers.libvirt.domain import Domain
from pulumi_salt_host.drivers.libvirt.features.secure_boot import has_secure_boot
from pulumi_salt_host.drivers.libvirt.layout import Slot
from pulumi_salt_host.drivers.libvirt.markup import drop, parse, render
from pulumi_salt_host.drivers.libvirt.pools.base import format_by_name
from pulumi_salt_host.drivers.libvirt.snapshots import Snapshots
from pulumi_salt_host.drivers.libvirt.storage import Storage
from pulumi_salt_host.drivers.libvirt.volumes import Volumes
from pulumi_salt_host.guests import rollback
from pulumi_salt_host.guests.records import Origin, Record, Volume
from pulumi_salt_host.guests.volumes import origin_of, top_of
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import EPHEMERAL_DISK, ROOT_DISK


def files_of(volume: Volume) -> set[str]:
    return {volume["path"], *volume.get("overlays", [])}


class Roots:
    def __init__(
        self, domain: Domain, storage: Storage, disks: Disks, volumes: Volumes, record: Record, task: Task
    ) -> None:
        self._domain = domain
        self._storage = storage
        self._disks = disks
        self._volumes = volumes
        self._record = record
        self._task = task
        self._snapshots = Snapshots(domain, storage)

    def swap_in_staged(self) -> None:
        self._require_stop("rebuild")
        with self._domain.editing() as config:
            slots = self._disks.slots(config)
            named = {name: self._volumes.named(name, name, provisional=True) for name in (ROOT_DISK, EPHEMERAL_DISK)}
            staged = {name: volume["path"] for name, volume in named.items() if volume and name in slots}
            self._note_old_root(config, {name: slots[name] for name in staged})
            for name, path in staged.items():
                if not self._volumes.owns(slots[name]):
                    self._task.notes.append(f"{slots[name].top} is kept, since the provider did not make it")
                for disk in self._drives_of(slots[name], config):
                    self._storage.set_source(disk.element, path, format_by_name(path) or "raw")
                    drop(disk.element, "shareable")
            if seed := self._volumes.named("seed", "seed", provisional=True):
                template.add_seed_drive(config, seed["path"])

    def check_former(self) -> None:
        for path in self._record["rollback"]["paths"]:
            if not self._storage.exists(path):
                raise HostError(Code.FAILED, f"the VM's old disk {path} is missing; put it back, or remove rollback")

    def put_back(self) -> None:
        self._require_stop("rollback")
        self.recall(self._record["rollback"]["paths"])
        with self._domain.editing() as config:
            slots = self._disks.slots(config)
            for name, xml in self._record["rollback"]["disks"].items():
                for disk in self._drives_of(slots[name], config) if name in slots else ():
                    template.copy_source(parse(xml), disk.element)
        self._volumes.follow_swap(self._attached())
        # A root that is not ours has no volume to bring its origin back.
        if rollback.is_pending(self._record):
            if new := self._volumes.named(ROOT_DISK, "root"):
                self._volumes.retire(new)
            self._record["origin"] = self._record["rollback"]["origin"]
            self._volumes.save()
        self._drop_seed()

    def recall(self, paths: Collection[str]) -> None:
        for volume in self._record["volumes"]:
            if volume.get("former") and files_of(volume) & {*paths}:
                volume["isRecalled"] = True
        self._volumes.save()

    def origin_in_snapshot(self, name: str) -> Origin:
        held, roots = self._snapshots.paths(name), (v for v in self._record["volumes"] if v["role"] == "root")
        return origin_of(next((root for root in roots if files_of(root) & held), None), self._record)

    def tidy(self) -> None:
        self._volumes.follow_swap(self._attached())
        self._drop_seed()
        unused = [volume for volume in self._record["volumes"] if volume.get("provisional")]
        if former := [volume for volume in unused if volume.get("former")]:
            needed = {*self._snapshots.paths(), *self._record.get("rollback", {}).get("paths", [])}
            for volume in former:
                volume.pop("isRecalled", None)
                if volume.get("isDisplaced") and not files_of(volume) & needed:
                    self._task.notes.append(f"{top_of(volume)} is kept, since it was swapped out by hand")
                    self._volumes.give_up(volume)
            former = [v for v in former if not (files_of(v) & needed or v.get("isDisplaced"))]
            unused = [volume for volume in unused if not volume.get("former")] + self._unless_in_doubt(former)
        self._volumes.delete(unused)

    def _unless_in_doubt(self, former: list[Volume]) -> list[Volume]:
        """While a host that may use them is silent, they are left to a later write."""
        try:
            self._volumes.ask_peers(former)
        except HostError as error:
            if error.code is Code.SHARED:
                raise
            return []
        return former

    def _note_old_root(self, config: Definition, leaving: dict[str, Slot]) -> None:
        # The firmware drops the entries of a disk that is gone, and a clone brings its own.
        is_kept = "rollback" in self._record or self._snapshots.holding()
        if is_kept and (variables := clone_variables.packed(self._domain, {"secureBoot": has_secure_boot(config)})):
            self._record["origin"]["uefiVariables"] = variables
        if way_back := rollback.note_old_root(self._record):
            way_back["disks"] = {name: render(slot.disk.element) for name, slot in leaving.items()}
            way_back["paths"] = [slot.top for slot in leaving.values() if slot.volume or slot.top.startswith("/")]
        self._volumes.save()

    def _drop_seed(self) -> None:
        """cloud-init would take a system that we did not make for a new one, and give it new SSH keys."""
        if "instance" in self._record["origin"] or not (seed := self._volumes.named("seed", "seed")):
            return
        with self._domain.editing() as config:
            for drive in (drive for drive in config.drives if self._storage.path_of(drive) == seed["path"]):
                config.devices.remove(drive.element)
            if template.ignition_file(config) == seed["path"]:
                template.set_ignition_file(config, None)
        self._volumes.retire(seed)
        self._volumes.save()

    def _attached(self) -> set[str]:
        live, config = self._domain.live(), self._domain.config()
        paths = {path for drive in (*live.drives, *config.drives) for path in self._storage.chain(drive)}
        return {*paths, template.ignition_file(config) or ""}

    def _drives_of(self, slot: Slot, config: Definition) -> list[Disk]:
        return [disk for disk in config.disks if self._storage.path_of(disk) == slot.top]

    def _require_stop(self, action: str) -> None:
        if self._domain.power_state() != "STOPPED":
            raise HostError(Code.FAILED, f"something started the VM before its {action}; run this again")
