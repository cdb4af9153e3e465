"""One virtual machine on libvirt."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from functools import cached_property, partial
from typing import cast

from pulumi_salt_host.core.notes import Notes
from pulumi_salt_host.core.task import Task
from pulumi_salt_host.drivers.libvirt import pending, preconditions, properties, resizing, settings, template
from pulumi_salt_host.drivers.libvirt.addresses import leases
from pulumi_salt_host.drivers.libvirt.bindings import libvirt
from pulumi_salt_host.drivers.libvirt.disk_checks import check_new_disks, moved_disks
from pulumi_salt_host.drivers.libvirt.disk_moves import DiskMoves
from pulumi_salt_host.drivers.libvirt.disks import Disks
from pulumi_salt_host.drivers.libvirt.domain import Domain, look_up
from pulumi_salt_host.drivers.libvirt.features.console_log import SerialLog
from pulumi_salt_host.drivers.libvirt.features.console_screen import screenshot
from pulumi_salt_host.drivers.libvirt.features.registry import FEATURES, read_guest
from pulumi_salt_host.drivers.libvirt.former_roots import Roots, files_of
from pulumi_salt_host.drivers.libvirt.hypervisor import Hypervisor
from pulumi_salt_host.drivers.libvirt.layout import Slot
from pulumi_salt_host.drivers.libvirt.markup import attribute, child, render
from pulumi_salt_host.drivers.libvirt.migration import Migration
from pulumi_salt_host.drivers.libvirt.new_domain import NewDomain
from pulumi_salt_host.drivers.libvirt.nics import Nics
from pulumi_salt_host.drivers.libvirt.ownership import restore_ownership
from pulumi_salt_host.drivers.libvirt.seed import attach_seed, mend_seed, seed_inputs, write_seed
from pulumi_salt_host.drivers.libvirt.snapshots import Snapshots
from pulumi_salt_host.drivers.libvirt.tuning_rules import with_usual
from pulumi_salt_host.drivers.libvirt.volume_moves import VolumeMove, paths_of
from pulumi_salt_host.drivers.libvirt.volumes import Volumes
from pulumi_salt_host.guests.consent import is_adopted, root_key
from pulumi_salt_host.guests.records import Origin, Record, Records, Volume, has_former_volumes
from pulumi_salt_host.guests.volume_objects import storage_of
from pulumi_salt_host.guests.volumes import disk_name, top_of
from pulumi_salt_host.plan.changes import REBUILD_KINDS, Change, Kind
from pulumi_salt_host.plan.differences import assumed_properties
from pulumi_salt_host.plan.nics import static_addresses
from pulumi_salt_host.plan.planner import Plan
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import EPHEMERAL_DISK, ROOT_DISK, GuestView, Intent
from pulumi_salt_host.protocol.properties import PowerState

_PACKETS_FROM_GUEST = 5


class LibvirtGuest:
    def __init__(
        self, hypervisor: Hypervisor, records: Records, volume_notes: Notes, record: Record, task: Task
    ) -> None:
        self._volume_notes = volume_notes
        self._first_seed: object = None
        self.record = record
        self._hypervisor = hypervisor
        self._storage = hypervisor.storage
        self._records = records
        self._task = task
        self._volumes = Volumes(hypervisor, records, record, task)
        self._disks = Disks(hypervisor, self._volumes, record, task)
        self._nics = Nics(hypervisor, records, record, task)
        self._features = {
            name: feature(hypervisor, records, record, task, self._volumes, self._disks)
            for name, feature in FEATURES.items()
        }

    @cached_property
    def _domain(self) -> Domain:
        return Domain(self._hypervisor.connection.lookupByUUIDString(self.record["id"]), self._hypervisor.deadlines)

    @property
    def _moves(self) -> DiskMoves:
        return DiskMoves(self._hypervisor, self._domain, self._disks, self._volumes, self.record, self._task)

    @property
    def _roots(self) -> Roots:
        return Roots(self._domain, self._storage, self._disks, self._volumes, self.record, self._task)

    @property
    def snapshots(self) -> Snapshots:
        former = {path for volume in self.record["volumes"] if volume.get("former") for path in files_of(volume)}
        return Snapshots(self._domain, self._storage, self._held_still, former)

    @property
    def migration(self) -> Migration:
        return Migration(self._hypervisor, self._volumes, self.record, self._task, self._features)

    def exists(self) -> bool:
        if handle := look_up(self._hypervisor.connection.lookupByUUIDString, self.record["id"]):
            Domain(handle, self._hypervisor.deadlines).require_definition()
        return handle is not None

    def view(self) -> GuestView:
        try:
            return read_guest(self._domain, self.record, self._storage)
        except libvirt.libvirtError:
            # It may have started or stopped between two of the calls.
            return read_guest(self._domain, self.record, self._storage)

    def validate(self, intent: Intent) -> None:
        preconditions.check_new(intent, self._hypervisor, self._disks)
        for feature in self._features.values():
            feature.validate(intent)

    def check_disks(self, intent: Intent, image_size: int) -> None:
        """Of a new guest, once its image's size is known."""
        check_new_disks(intent, self._hypervisor, self._disks, image_size)

    def define(self, intent: Intent) -> None:
        wanted, record = intent["wanted"], self.record
        name, pool, disks = wanted["name"], wanted["storagePool"], list(wanted.get("disks", []))
        nvram = self._storage.new_path(self._volumes.files_pool(pool), name, "nvram")
        arch = self._hypervisor.arch_of(wanted)
        domain = template.new_domain(record["id"], wanted, arch, self._hypervisor.accelerator(arch), nvram)
        for property_name, value in properties.given(wanted):
            properties.PROPERTIES[property_name].write(domain, value)
        root = self._volumes.stage_root(intent, {}, pool)
        record["origin"] = root.pop("origin")
        del root["provisional"]
        self._task.report("defining it")
        domain.devices.append(
            self._disks.attached_as(root["path"], ROOT_DISK, "vda", self._storage.pool(pool).disk_format)
        )
        if size := wanted.get("ephemeralDiskSize"):
            disks.insert(0, {"name": EPHEMERAL_DISK, "size": size})
        for disk in disks:
            domain.devices.append(self._disks.device(disk, domain)[0])
        domain.devices.extend([self._nics.device(nic) for nic in wanted["nics"]])
        if "dns" in wanted:
            record["properties"]["dns"] = wanted["dns"]
        if "sshKeys" in wanted:
            record["properties"]["sshKeys"] = wanted["sshKeys"]
        seed = self._volumes.make_blank({"role": "seed"}, name, pool, 0)
        attach_seed(seed["path"], domain, record, self._storage)
        write_seed(seed["path"], domain, record, self._storage)
        self._first_seed = deepcopy(seed_inputs(domain, record))
        for feature in self._features.values():
            feature.define(domain, intent)
        self._records.save(record)
        defined = self._hypervisor.connection.defineXMLFlags(render(domain.root), libvirt.VIR_DOMAIN_DEFINE_VALIDATE)
        self._domain = NewDomain(defined, self._hypervisor.deadlines)

    def adopt(self) -> None:
        root = self._disks.slots(self._domain.live()).get(ROOT_DISK)
        if root and root.disk.is_this_guests_alone and not self._storage.is_namesake(root.disk):
            path = next((path for path in root.chain if root_key(path) == self._task.known.get("rootKey")), root.path)
            self.record["volumes"].append({"role": "root", "path": path})

    def check(self, plan: Plan, intent: Intent) -> None:
        preconditions.check_plan(plan, intent, self.record, self._domain, self._hypervisor, self._disks)
        for feature in self._features.values():
            feature.check(self._domain, plan, intent)
        slots = self._disks.slots(self._domain.live())
        self._volumes.follow(slots.values())
        self._require_disks(slots, plan, intent)
        moved = moved_disks(plan, slots)
        imported = {note["details"].get("path") for note in self._volume_notes.all().values()} if moved else set()
        for name in (name for name in moved if slots[name].path in imported):
            cure = "give its id as `volume`, and change the storagePool of the Volume"
            raise HostError(Code.REFUSED, f'disks: disk "{name}" has been imported as a volume; {cure}')
        is_swapped = plan.changes(Kind.RESTORE) and has_former_volumes(self.record)
        leaving = {*plan.wipes, *moved, *((ROOT_DISK, EPHEMERAL_DISK) if is_swapped else ())}
        self._volumes.ask_peers([volume for volume in self.record["volumes"] if disk_name(volume) in leaving])

    def prepare(self, plan: Plan, intent: Intent) -> None:
        for feature in self._features.values():
            feature.prepare(self._domain, plan, intent)
        if not plan.changes(*REBUILD_KINDS):
            return
        before = assumed_properties(self.view(), intent)
        name, pool = before["name"], intent["wanted"].get("storagePool") or self._disks.home_pool(self._domain.live())
        self._volumes.stage_root(intent, before, pool)
        if EPHEMERAL_DISK in plan.wipes:
            blank: Volume = {"role": "ephemeral", "provisional": True}
            self._volumes.make_blank(blank, name, pool, before["ephemeralDiskSize"])
        if not self._volumes.named("seed", "seed"):
            self._volumes.make_blank({"role": "seed", "provisional": True}, name, pool, 0)

    def apply(self, change: Change, intent: Intent) -> None:
        domain = self._domain
        # Any other change may go past its handle, as one to a disk's file does.
        if isinstance(domain, NewDomain) and change.property not in ("autostart", "metadata"):
            domain.stop_repeating()
        if feature := next((each for each in self._features.values() if each.is_for(change)), None):
            feature.apply(domain, change, intent)
            return
        match change.kind:
            case Kind.RESTORE:
                self._roots.recall(self.snapshots.paths(change.after))
                self.snapshots.revert(change.after)
            case Kind.PENDING:
                self._keep_running_state(change.property)
            case Kind.RENAME:
                self._rename(change.after)
            case Kind.PROPERTY if change.property in properties.PROPERTIES:
                with domain.editing() as config:
                    properties.PROPERTIES[change.property].write(config, change.after)
            case Kind.VCPUS_GROW if domain.is_active():
                resizing.add_vcpus(domain, change.after)
                self._note_offline("CPUs", "chcpu --enable")
            case Kind.MEMORY_GROW if domain.is_active():
                resizing.add_memory(domain, change.after, self._task)
                self._note_offline("memory", "chmem --enable")
            case Kind.HEADROOM | Kind.VCPUS_GROW | Kind.VCPUS_SHRINK | Kind.MEMORY_GROW | Kind.MEMORY_SHRINK:
                resizing.resize_stopped(
                    domain, intent["wanted"], "owner" in self.record and domain.config().arch == "x86_64"
                )
            case Kind.NIC_ADD:
                self._nics.add(domain, with_usual("model", change.after, intent["wanted"]))
            case Kind.NIC_REMOVE:
                self._nics.remove(domain, change.before["mac"])
            case Kind.NIC_RELINK:
                self._nics.relink(domain, change.after)
            case Kind.NIC_RENAME | Kind.NIC_ADDRESS:
                # A new NIC got its addresses when it was added.
                if change.before:
                    self._nics.remember(change.after)
            case Kind.DISK_ADD:
                self._disks.add(domain, with_usual("bus", change.after, intent["wanted"]))
            case Kind.DISK_DETACH | Kind.DISK_DELETE:
                self._disks.remove(domain, change.disk, delete=change.kind is Kind.DISK_DELETE)
            case Kind.DISK_RENAME:
                self._disks.rename(domain, change.before["path"], change.after["name"])
            case Kind.DISK_GROW:
                self._disks.grow(domain, change.disk, change.after)
            case Kind.DISK_MOVE:
                self._moves.move_disk(change.disk, change.after["storagePool"])
            case Kind.PROPERTY if change.property == "storagePool":
                self._moves.move_root(change.after)
            case Kind.ROOT_COPY:
                self._disks.flatten_root(domain)
            case Kind.METADATA:
                settings.store_metadata(domain, change.after, self.record, self._records)
            case Kind.PROPERTY if change.property == "autostart":
                domain.handle.setAutostart(change.after)
            case _:
                raise HostError(Code.REFUSED, f"libvirt cannot do this: {change.summary}")

    def rebuild(self) -> None:
        self._roots.swap_in_staged()

    def origin_in_snapshot(self, name: str) -> Origin:
        return self._roots.origin_in_snapshot(name)

    def check_former_root(self) -> None:
        self._roots.check_former()

    def put_back_root(self) -> None:
        self._roots.put_back()

    def publish_settings(self) -> None:
        settings.keep_secrets_apart(self._domain, self.record, self._records)
        if (seed := self._volumes.named("seed", "seed")) and not self._has_new_seed():
            mend_seed(seed, self._domain, self.record, self._storage)
        for feature in self._features.values():
            feature.follow(self._domain)

    def start_minion(self) -> None:
        """cloud-init does."""

    def tidy(self) -> None:
        if "owedNic" in self.record:
            self._nics.plug_back(self._domain)
        self._settle_moves()
        if any(volume.get("provisional") for volume in self.record["volumes"]):
            self._roots.tidy()

    def power_state(self) -> PowerState:
        return self._domain.power_state()

    def start(self, paused: bool) -> None:
        if (seed := self._volumes.named("seed", "seed")) and self.power_state() == "STOPPED":
            mend_seed(seed, self._domain, self.record, self._storage)
            if "onlinesGrowth" not in self.record:
                self.record["onlinesGrowth"] = True
                self._records.save(self.record)
        if self.power_state() == "STOPPED" and (former := leases(self._domain)) != self.record.get("formerLeases", {}):
            self.record["formerLeases"] = former
            self._records.save(self.record)
        if self.power_state() == "STOPPED" and self._has_moved_root():
            try:
                self._moves.move_nvram(self._disks.home_pool(self._domain.config()))
            except (HostError, OSError, libvirt.libvirtError) as error:
                # It starts just as well with them where they are.
                self._task.notes.append(
                    f"the VM's UEFI variables could not be moved to the pool of its root disk: {error}"
                )
            self._moves.move_ignition_file(self._disks.home_pool(self._domain.config()))
        for feature in self._features.values() if self.power_state() == "STOPPED" else ():
            feature.before_start(self._domain)
        restore_ownership(self._domain, self._storage)
        self._domain.start(paused)

    def pause(self) -> None:
        self._domain.handle.suspend()

    def ask_to_stop(self) -> None:
        self._domain.ask_to_stop()

    def cut_power(self) -> None:
        self._domain.cut_power()

    def signs_of_life(self) -> set[str]:
        domain = self._domain
        if not domain.is_active():
            return set()
        live = domain.live()
        if live.agent_connected:
            return {"agent", "traffic"}
        taps = [attribute(interface, "target", "dev") for interface in live.interfaces.values()]
        with suppress(libvirt.libvirtError):
            # Without a NIC there is nothing to wait for.
            if not taps or any(tap and domain.handle.interfaceStats(tap)[_PACKETS_FROM_GUEST] > 0 for tap in taps):
                return {"traffic"}
        return set()

    def addresses(self) -> list[str]:
        """A lease and an entry of the ARP table outlive the boot that got them."""
        view, signs = self.view(), self.signs_of_life()
        if "agent" in signs and not view["facts"].get("agentSilent"):
            return view["properties"]["ipAddresses"]
        former = self.record.get("formerLeases", {})
        # One that never ends cannot be seen to be renewed.
        old = {lease for lease, end in leases(self._domain).items() if end and former.get(lease) == end}
        old -= {f"{nic['mac']} {a.ip}" for nic in view["properties"]["nics"] for a in static_addresses(nic)}
        found = {f"{mac} {address}" for mac, each in view["facts"]["addresses"].items() for address in each}
        return sorted(each.partition(" ")[2] for each in found - old) if signs else []

    def console_log(self) -> bytes:
        return cast(SerialLog, self._features["serialLog"]).content(self._domain)

    def cloud_init_errors(self) -> list[str] | None:
        return cast(SerialLog, self._features["serialLog"]).cloud_init_errors(self._domain)

    def screenshot(self) -> bytes:
        return screenshot(self._domain)

    def check_deletion(self) -> None:
        for volume in self.record["volumes"]:
            self._volumes.require_reach(volume)
        if self.exists():
            self._settle_moves()
            self._volumes.follow(self._disks.slots(self._domain.config()).values())
        self._volumes.ask_peers(self.record["volumes"])

    def export_image(self) -> str:
        if self.record.get("deleting") and (done := self._volumes.named("export", "export")):
            return done["path"]
        if self.exists() and (slot := self._disks.slots(self._domain.config()).get(ROOT_DISK)):
            name, path, disk_format = self._domain.config().name, slot.top, slot.disk.format
        elif root := self._volumes.named(ROOT_DISK, "root"):
            name, path = self.record["id"], top_of(root)
            disk_format = self._storage.likely_format(path)
        else:
            raise HostError(
                Code.REFUSED, "deletionPolicy: the VM has no root disk to keep an image of; set the policy to DELETE"
            )
        self._task.report("keeping an image of its root disk")
        pool = self._storage.pool_of(path) or self._hypervisor.default_pool
        export = self._volumes.enter({"role": "export", "provisional": True}, name, pool)
        self._storage.copy(path, disk_format, export["path"])
        del export["provisional"]
        return export["path"]

    def delete(self, disposable: Collection[str]) -> None:
        kept = {}
        if self.exists():
            if self._domain.is_active():
                raise HostError(Code.FAILED, "something started the VM again before it was deleted; run this again")
            slots = self._disks.slots(self._domain.config())
            self._volumes.follow(slots.values())
            kept = {slot.top: name for name, slot in slots.items() if not self._volumes.owns(slot)}
            if (root := slots.get(ROOT_DISK)) and root.volume and is_adopted(root.volume, self.record):
                root.volume["provisional"] = True
            self._volumes.save()
            self.snapshots.delete_in_pools()
            self._domain.undefine()
            if self.exists():
                raise HostError(Code.FAILED, "libvirt reported success, but still has the guest")
        # Such a name is not of our making, so another file may have taken it since the guest let go of it.
        for volume in [v for v in self.record["volumes"] if is_adopted(v, self.record) and not v.get("provisional")]:
            kept |= {volume["path"]: ROOT_DISK} if self._storage.exists(volume["path"]) else {}
            self._volumes.give_up(volume)
        for feature in self._features.values():
            feature.delete()
        doomed, retained = self._volumes.at_deletion(disposable)
        kept |= retained
        self._volumes.delete(doomed)
        self._task.notes += [f'disk "{name}" is kept at {path}' for path, name in kept.items()]

    def _settle_moves(self) -> None:
        """Also those of the Volume resources that it holds, while it can still tell which copy it has."""
        self._moves.settle()
        for note in filter(None, map(self._volume_notes.load, self.record.get("heldVolumes", []))):
            if "copyPath" not in note["details"]:
                continue
            # Without the volume, this guest's lock does not keep its mover out.
            drives = [*self._domain.live().drives, *self._domain.config().drives]
            if {*map(self._storage.path_of, drives)} & {*paths_of(storage_of(note))}:
                save = partial(self._volume_notes.save, note)
                VolumeMove(self._hypervisor, self._task, storage_of(note), self._domain, save).settle()
                self.record["borrowed"] = sorted({*self.record.get("borrowed", []), note["details"]["path"]})

    def _has_new_seed(self) -> bool:
        """Whether this create has just written it, and would write the same again."""
        is_new = isinstance(self._domain, NewDomain) and self._domain.is_repeating
        return is_new and self._first_seed == seed_inputs(self._domain.config(), self.record)

    def _has_moved_root(self) -> bool:
        return any(volume["role"] == "root" and "formerPaths" in volume for volume in self.record["volumes"])

    @contextmanager
    def _held_still(self) -> Iterator[None]:
        """If this process dies meanwhile, the next write lets it run again."""
        if self.power_state() == "RUNNING":
            self.record["owedPower"] = "RUNNING"
            self._records.save(self.record)
            self.pause()
        try:
            yield
        finally:
            if self.record.get("owedPower") == "RUNNING" and self._domain.is_active():
                self._domain.start(paused=False)
                del self.record["owedPower"]
                self._records.save(self.record)

    def _require_disks(self, slots: dict[str, Slot], plan: Plan, intent: Intent) -> None:
        """The planner sees no size, and so no change, where a disk's file is missing."""
        wanted = intent["wanted"]
        sized = {disk["name"] for disk in wanted.get("disks", []) if "size" in disk}
        sized |= {name for name in (ROOT_DISK, EPHEMERAL_DISK) if wanted.get(f"{name}DiskSize")}
        for name in () if self._domain.is_active() else sorted(sized & slots.keys() - plan.wipes):
            if slots[name].volume and not self._storage.exists(slots[name].top):
                cure = "Put it back, or remove the disk from the program" if name != ROOT_DISK else "Put it back"
                raise HostError(Code.FAILED, f'the file of its disk "{name}", {slots[name].top}, is missing. {cure}')

    def _note_offline(self, what: str, command: str) -> None:
        if "onlinesGrowth" not in self.record:
            self._task.notes.append(
                f"the VM has not booted with the provider's rule that brings added {what} online. "
                f"If its system does not do that by itself, run `{command}` in the VM, or restart the VM"
            )

    def _keep_running_state(self, name: str) -> None:
        domain = self._domain
        if name in ("vcpus", "maxVcpus"):
            resizing.keep_vcpus(domain)
        elif name in ("memory", "maxMemory"):
            resizing.keep_memory(domain)
        elif name == "nics":
            pending.keep_nics(domain)
        elif name == "metadata":
            settings.store_metadata(domain, settings.current_metadata(domain, self.record), self.record, self._records)
        else:
            pending.keep_disks(domain, self._disks, ephemeral=name != "disks")

    def _rename(self, name: str) -> None:
        with self._domain.editing() as config:
            # libvirt would look for its UEFI variables under the new name.
            if nvram := self._domain.nvram():
                child(child(config.root, "os"), "nvram").text = nvram
        self._domain.handle.rename(name)
