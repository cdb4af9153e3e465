"""One virtual machine on ESXi."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any, cast

from pyVmomi import vim

from pulumi_salt_host.core.context import MinionContext
from pulumi_salt_host.core.task import Task
from pulumi_salt_host.drivers.esxi import boot, devices, drives, tuning
from pulumi_salt_host.drivers.esxi.clones import Source
from pulumi_salt_host.drivers.esxi.datastores import Datastores, datastore_of, folder_of
from pulumi_salt_host.drivers.esxi.declaration import cpu_problems, usual_devices
from pulumi_salt_host.drivers.esxi.disks import Disks
from pulumi_salt_host.drivers.esxi.first_boot import FirstBoot, check_ignition
from pulumi_salt_host.drivers.esxi.inventory import Machines, as_options, unreadable
from pulumi_salt_host.drivers.esxi.machine import RECORD_KEY, Machine, Slot, escaped
from pulumi_salt_host.drivers.esxi.media import Media, check_medium
from pulumi_salt_host.drivers.esxi.passthrough import Passthrough
from pulumi_salt_host.drivers.esxi.restrictions import Restrictions
from pulumi_salt_host.drivers.esxi.session import Session
from pulumi_salt_host.drivers.esxi.snapshots import Snapshots
from pulumi_salt_host.drivers.esxi.systems import SCSI_CONTROLLERS, guest_id_for
from pulumi_salt_host.drivers.esxi.view import read_guest, rounded_memory, shows_minion_key
from pulumi_salt_host.drivers.esxi.volumes import Volumes, lasting_folder
from pulumi_salt_host.guests.carried_records import packed
from pulumi_salt_host.guests.driver import Migration
from pulumi_salt_host.guests.records import Record
from pulumi_salt_host.plan.changes import REBUILD_KINDS, Change, Kind
from pulumi_salt_host.plan.clones import root_source
from pulumi_salt_host.plan.differences import assumed_properties
from pulumi_salt_host.plan.nics import only_told
from pulumi_salt_host.plan.planner import Plan
from pulumi_salt_host.plan.system import first_boot_order, needs_uefi
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import EPHEMERAL_DISK, ROOT_DISK, GuestView, Intent
from pulumi_salt_host.protocol.properties import GuestNic, GuestProperties, OsType, PowerState, VirtualMachineCdrom
from pulumi_salt_host.protocol.words import cpus_in, hostname, quoted

_HELD_BY_SNAPSHOTS = (*REBUILD_KINDS, Kind.DISK_GROW, Kind.DISK_DETACH, Kind.DISK_DELETE, Kind.DISK_TUNING)
_NEW_MEDIA = (Kind.CDROM_ADD, Kind.CDROM_MEDIUM)
_KEY_NOTE = (
    "this update takes its minion's key out of guestinfo, where any user of the guest could read it. "
    "If one may have done so, replace the machine, which gives it a new key"
)


def _os_type(wanted: GuestProperties) -> OsType:
    """New devices follow the program's word alone, so that a program without one gets what it always got."""
    return wanted.get("osType", "LINUX")


class EsxiGuest:
    def __init__(
        self, context: MinionContext, session: Session, machines: Machines, record: Record, task: Task
    ) -> None:
        self.record = record
        self._context = context
        self._settings = context.settings["esxi"]
        self._session = session
        self._machines = machines
        self._task = task
        self._datastores = Datastores(session)
        self._volumes = Volumes(context, machines, self._datastores, record, task)
        self._disks = Disks(machines, self._datastores, self._volumes, record, task)
        self._media = Media(context, machines, self._datastores, record, task)
        self._passthrough = Passthrough(machines)

    @property
    def _machine(self) -> Machine:
        if machine := self._machines.find(self.record["id"]):
            return machine
        raise HostError(Code.FAILED, "something else has removed the machine meanwhile. Run `pulumi refresh`")

    @property
    def snapshots(self) -> Snapshots:
        return Snapshots(self._session, self._machine, Restrictions(self._session, self._task).check_write)

    @property
    def migration(self) -> Migration:
        raise HostError(Code.REFUSED, "ESXi cannot migrate without vCenter; set hostUpdatePolicy to REPLACE")

    def exists(self) -> bool:
        if self._machines.find(self.record["id"]):
            return True
        # One whose files are out of reach does not tell its UUID.
        for machine in self._machines.all():
            if not machine.is_readable and machine.id in ("", self.record["id"]):
                raise unreadable(machine)
        return False

    def view(self) -> GuestView:
        return read_guest(self._machine, self.record)

    def validate(self, intent: Intent) -> None:
        wanted = intent["wanted"]
        Restrictions(self._session, self._task).check_new_machine(wanted)
        check_ignition(wanted)
        for disk in wanted.get("disks", []):
            if "path" in disk:
                self._disks.check_existing(disk["path"], intent.get("replaces", ""))
        for cdrom in wanted.get("cdroms", []):
            check_medium(cdrom, self._datastores, self._context, self._task)
        self._check_source(intent, wanted)
        self._check_cpus(wanted)
        self._passthrough.choose(wanted.get("devices", []), [intent.get("replaces", "")])

    def define(self, intent: Intent) -> None:
        """Without disks at first, since its record must name each before it is made."""
        wanted, record = intent["wanted"], self.record
        disks = list(wanted.get("disks", []))
        if "dns" in wanted:
            record["properties"]["dns"] = wanted["dns"]
        if "sshKeys" in wanted:
            record["properties"]["sshKeys"] = wanted["sshKeys"]
        self._task.report("defining it")
        self._create(wanted)
        for device in wanted.get("devices", []):
            self._passthrough.add(self._machine, device, wanted["devices"], self._task)
        root = self._volumes.stage_root(intent, {}, folder_of(self._machine.vmx_path))
        self._disks.attach(self._machine, root["path"], wanted.get("rootDisk", {}), _os_type(wanted))
        self.tidy()
        if size := wanted.get("ephemeralDiskSize"):
            disks.insert(0, {"name": EPHEMERAL_DISK, "size": size})
        for disk in disks:
            self._disks.add(self._machine, disk, _os_type(wanted))
        for cdrom in wanted.get("cdroms", []):
            file = self._medium(cdrom)
            drives.add(self._machines, self._machine, cdrom, file)
        order = first_boot_order(wanted)
        # Among several buses, the firmware might pick another disk.
        if order != ["DISK"] or any("bus" in disk for disk in (wanted.get("rootDisk", {}), *disks)):
            boot.set_order(self._machines, self._machine, record, order)
        self._volumes.save()
        # Now, since it is started even after a later step has failed, and then cannot get the drive.
        FirstBoot(self._machines, self._datastores, self._machine, record).publish()

    def adopt(self) -> None:
        if root := self._machine.slots(self.record).get(ROOT_DISK):
            self.record["volumes"].append({"role": "root", "path": root.path})

    def check(self, plan: Plan, intent: Intent) -> None:
        machine, view = self._machine, self.view()
        changed = {step.change.property for step in plan.steps}
        needs_root = plan.changes(*REBUILD_KINDS, Kind.DISK_TUNING) or changed & {"bootOrder", "rootDisk"}
        if needs_root and ROOT_DISK not in machine.slots(self.record):
            raise HostError(Code.REFUSED, "it is unclear which disk the VM boots from; set its boot order on the host")
        rebuilt = (
            root_source(assumed_properties(view, intent), intent["wanted"]) if plan.changes(*REBUILD_KINDS) else {}
        )
        Restrictions(self._session, self._task).check_update(plan, rebuilt.get("image"))
        self._check_source(intent, rebuilt)
        check_ignition(rebuilt)
        self._tell_of_exposed_key(machine, plan)
        if changed & {"vcpus", "cpuset", "cpuTopology"}:
            # A topology that the program does not give follows vcpus.
            self._check_cpus({**view["properties"], "cpuTopology": {}, **intent["wanted"]})
        for change in plan.changes(*_NEW_MEDIA):
            check_medium(change.after, self._datastores, self._context, self._task)
        self._passthrough.check(machine, plan)
        for change in plan.changes(Kind.RENAME):
            self._require_free(change.after)
        for change in plan.changes(Kind.RESTORE):
            self.snapshots.check_revert(change.after)
        for change in plan.changes(Kind.DISK_ADD):
            if "path" in change.after:
                self._disks.check_existing(change.after["path"])
        for change in plan.changes(*_HELD_BY_SNAPSHOTS)[:1]:
            if names := [snapshot["name"] for snapshot in self.snapshots.all()]:
                reason = f"ESXi cannot do that while it has the snapshot {quoted(names)}; delete that first"
                raise HostError(Code.REFUSED, f"{change.summary}: {reason}")

    def prepare(self, plan: Plan, intent: Intent) -> None:
        if plan.changes(*REBUILD_KINDS):
            before, folder = assumed_properties(self.view(), intent), self._disks.home_folder(self._machine)
            self._volumes.stage_root(intent, before, folder)
            if EPHEMERAL_DISK in plan.wipes:
                size = before["ephemeralDiskSize"]
                self._volumes.make_blank({"role": "ephemeral", "provisional": True}, before["name"], folder, size)
        for change in plan.changes(*_NEW_MEDIA):
            self._medium(change.after)

    def apply(self, change: Change, intent: Intent) -> None:
        machine, os_type = self._machine, _os_type(intent["wanted"])
        match change.kind:
            case Kind.RESTORE:
                self.snapshots.revert(change.after)
            case Kind.RENAME:
                self._session.finish(machine.handle.Rename(escaped(change.after)))
            case Kind.VCPUS_GROW | Kind.VCPUS_SHRINK:
                has_odd_sockets = change.after % machine.cores_per_socket
                cores = 1 if has_odd_sockets else None
                self._machines.reconfigure(machine, numCPUs=change.after, numCoresPerSocket=cores)
            case Kind.MEMORY_GROW | Kind.MEMORY_SHRINK:
                self._machines.reconfigure(machine, memoryMB=self._memory(change.after))
            case Kind.NIC_ADD:
                card = self._card(change.after, os_type)
                self._volumes.save()
                self._machines.reconfigure(machine, deviceChange=[card])
            case Kind.NIC_REMOVE:
                card = machine.nics[change.before["mac"]]
                self._machines.reconfigure(machine, deviceChange=[devices.change("remove", card)])
                self.record["nics"].pop(change.before["mac"], None)
            case Kind.NIC_RELINK:
                card = machine.nics[change.after["mac"]]
                card.backing = devices.port_group(change.after)
                self._machines.reconfigure(machine, deviceChange=[devices.change("edit", card)])
            case Kind.NIC_TUNING:
                card = machine.nics[change.after["mac"]]
                self._machines.reconfigure(machine, deviceChange=devices.swapping_card(card, change.after["model"]))
            case Kind.NIC_RENAME | Kind.NIC_ADDRESS:
                # A new NIC got its addresses when it was added.
                if change.before:
                    self.record["nics"][change.after["mac"]] = only_told(change.after)
            case Kind.DISK_ADD:
                if change.after.get("bus", "SCSI") != "SCSI":
                    self._name_boot_disk()
                self._disks.add(machine, change.after, os_type)
            case Kind.DISK_THROTTLE:
                self._disks.tune(machine, change.disk, change.after, os_type)
            case Kind.DISK_TUNING:
                self._name_boot_disk()
                self._disks.tune(machine, change.disk, change.after, os_type)
                boot.follow_devices(self._machines, self._machine, self.record)
            case Kind.DISK_DETACH | Kind.DISK_DELETE:
                self._disks.remove(machine, change.disk, delete=change.kind is Kind.DISK_DELETE)
            case Kind.DISK_RENAME:
                self._disks.rename(machine, change.disk, change.after["name"])
            case Kind.DISK_GROW:
                self._disks.grow(machine, change.disk, change.after)
            case Kind.METADATA:
                self.record["properties"]["metadata"] = change.after
            case Kind.CDROM_ADD:
                drives.add(self._machines, machine, change.after, self._medium(change.after))
            case Kind.CDROM_MEDIUM:
                drives.change_medium(self._machines, machine, change.after, self._medium(change.after))
            case Kind.CDROM_REMOVE:
                drives.remove(self._machines, machine, change.before["name"])
            case Kind.DEVICE_ADD | Kind.USB_ADD:
                self._passthrough.add(machine, change.after, intent["wanted"].get("devices", []), self._task)
            case Kind.DEVICE_REMOVE | Kind.USB_REMOVE:
                self._passthrough.remove(machine, change)
            case Kind.DEVICE_RENAME:
                self._passthrough.rename(machine, change)
            case Kind.TPM_REMOVE:
                tpms = machine.devices(vim.vm.device.VirtualTPM)
                self._machines.reconfigure(machine, deviceChange=[devices.change("remove", tpm) for tpm in tpms])
            case _:
                self._set(machine, change)

    def _set(self, machine: Machine, change: Change) -> None:
        machines, value = self._machines, change.after
        match change.property:
            case "autostart":
                machines.set_autostart(machine, value)
            case "bootOrder":
                boot.set_order(machines, machine, self.record, value)
            case "secureBoot":
                machines.reconfigure(machine, bootOptions=vim.vm.BootOptions(efiSecureBootEnabled=value))
            case "osType":
                # Its controllers and NICs stay: the system that is installed knows those.
                hot_add = False if value == "OTHER" else None
                guest_id = guest_id_for(value, self._settings.get("guest_id"))
                machines.reconfigure(machine, guestId=guest_id, cpuHotAddEnabled=hot_add, memoryHotAddEnabled=hot_add)
            case "cpuset":
                tuning.set_affinity(machines, machine, sorted(cpus_in(value)))
            case "cpuTopology":
                tuning.set_topology(machines, machine, value)
            case "hugepages":
                tuning.set_hugepages(machines, machine, value)
            case _:
                raise HostError(Code.REFUSED, f"ESXi cannot do this: {change.summary}")

    def rebuild(self) -> None:
        if (machine := self._machine).power_state != "STOPPED":
            raise HostError(Code.FAILED, "something started the VM before its rebuild; run this again")
        self._disks.swap_in_staged(machine)

    def publish_settings(self) -> None:
        if (machine := self._machine).power_state == "STOPPED":
            boot.follow_devices(self._machines, machine, self.record)
        FirstBoot(self._machines, self._datastores, self._machine, self.record).publish()
        self._machines.delete_own_files(self._machine)

    def start_minion(self) -> None:
        """cloud-init does."""

    def tidy(self) -> None:
        if any(volume.get("provisional") for volume in self.record["volumes"]):
            self._volumes.tidy({slot.path for slot in self._machine.slots(self.record).values()})
        machine = self._machine
        if machine.has_snapshots and self.snapshots.drop_passing():
            machine = self._machine
        self._media.tidy(machine)

    def power_state(self) -> PowerState:
        return self._machine.power_state

    def start(self, paused: bool) -> None:
        handle = self._machine.handle
        self._session.finish(handle.PowerOn(), handle)
        if paused:
            self.pause()

    def pause(self) -> None:
        self._machines.suspend(self._machine)

    def ask_to_stop(self) -> None:
        # Its Tools may not be up yet, or it may be on its way down.
        with suppress(vim.fault.ToolsUnavailable, vim.fault.InvalidState, vim.fault.TaskInProgress):
            self._machine.handle.ShutdownGuest()

    def cut_power(self) -> None:
        with suppress(vim.fault.InvalidPowerState):
            self._session.finish(self._machine.handle.PowerOff())

    def signs_of_life(self) -> set[str]:
        machine = self._machine
        return set() if machine.power_state != "RUNNING" else {"power", "tools"} if machine.has_tools else {"power"}

    def addresses(self) -> list[str]:
        """The host remembers what Tools told in an earlier boot."""
        return self.view()["properties"]["ipAddresses"] if "tools" in self.signs_of_life() else []

    def screenshot(self) -> bytes:
        if (machine := self._machine).power_state != "RUNNING":
            raise HostError(Code.REFUSED, "it is not running, and so has no screen; start it")
        return self._session.http("GET", "/screen", {"id": machine.handle._GetMoId()})

    def check_deletion(self) -> None:
        for volume in self.record["volumes"]:
            self._datastores.require_reach(volume["path"])
        for path in sorted(self._machine.snapshot_files):
            if user := self._machines.user_of(path, other_than=self.record["id"]):
                raise HostError(
                    Code.REFUSED,
                    f"{user} has a disk that is based on a snapshot of this VM, and would be ruined; "
                    "delete that machine first",
                )

    def export_image(self) -> str:
        if self.record.get("deleting") and (done := self._volumes.named("export", "export")):
            return done["path"]
        machine = self._machine
        if not (root := machine.slots(self.record).get(ROOT_DISK)):
            raise HostError(
                Code.REFUSED, "deletionPolicy: the VM has no root disk to keep an image of; set the policy to DELETE"
            )
        self._task.report("keeping an image of its root disk")
        folder = lasting_folder(datastore_of(root.path))
        export = self._volumes.enter({"role": "export", "provisional": True}, machine.name, folder)
        self._datastores.copy(root.disk.backing.fileName, export["path"])
        del export["provisional"]
        return export["path"]

    def delete(self, disposable: Collection[str]) -> None:
        """ESXi destroys every disk that a machine or its snapshots have, so those that stay are taken out first."""
        if not (machine := self._machines.find(self.record["id"])):
            return
        if machine.power_state != "STOPPED":
            raise HostError(Code.FAILED, "something started the VM again before it was deleted; run this again")
        self.snapshots.delete_all()
        if self.record.get("uploadedMedia"):
            # Its record goes with it, so it lets go of its media first.
            loaded = [devices.change("remove", drive) for drive in machine.devices(vim.vm.device.VirtualCdrom)]
            self._machines.reconfigure(machine, deviceChange=loaded)
        self.tidy()
        machine = self._machine
        (doomed, kept), slots = self._volumes.at_deletion(disposable), machine.slots(self.record)
        staying = {
            name: slot
            for name, slot in slots.items()
            if slot.volume not in doomed or self._machines.user_of(slot.path, other_than=machine.id)
        }
        going = [slot.volume for name, slot in slots.items() if slot.volume and name not in staying]
        self._volumes.delete([volume for volume in doomed if volume not in going])
        kept |= {slot.path: name for name, slot in staying.items()}
        folder = folder_of(machine.vmx_path)
        # ESXi would leave them, and its CD has its secrets.
        self._machines.delete_own_files(machine, all_of_them=True)
        if self._datastores.disks_in(folder).keys() - {volume["path"] for volume in going}:
            # Its record goes with it, so that comes last.
            self._detach([slot for name, slot in slots.items() if name not in staying])
            self._volumes.delete(going)
            machine.handle.Unregister()
            self._task.notes.append(f"the VM's folder {folder} is kept, since it holds other disks")
        else:
            self._detach(list(staying.values()))
            if len(self._machine.disks) != len(going):
                raise HostError(Code.FAILED, "ESXi reported success, but the machine still has disks that must stay")
            self._session.finish(machine.handle.Destroy())
        if self._machines.find(self.record["id"]):
            raise HostError(Code.FAILED, "ESXi reported success, but still has the machine")
        self._task.notes += [f'disk "{name}" is kept at {path}' for path, name in kept.items()]

    def _detach(self, slots: list[Slot]) -> None:
        if slots:
            self._machines.reconfigure(self._machine, deviceChange=[devices.change("remove", s.disk) for s in slots])

    def _create(self, wanted: GuestProperties) -> None:
        session, record = self._session, self.record
        source = Source(self._machines, wanted["cloneFrom"]) if "cloneFrom" in wanted else None
        guest_id = guest_id_for(wanted.get("osType"), source.guest_id if source else self._settings.get("guest_id"))
        hot_add = wanted.get("hotplug", True) and wanted.get("osType") != "OTHER"
        controller = SCSI_CONTROLLERS[_os_type(wanted)]
        if source and isinstance(source.controller, vim.vm.device.VirtualSCSIController):
            controller = type(source.controller)
        parts = [devices.change("add", devices.new_controller(controller, 0))]
        parts += [self._card(nic, _os_type(wanted)) for nic in wanted["nics"]]
        folder = f"[{wanted['storagePool']}] {hostname(wanted['name'])}-{record['id'][:8]}"
        spec = vim.vm.ConfigSpec(
            name=escaped(wanted["name"]),
            uuid=record["id"],
            guestId=guest_id,
            firmware="efi" if needs_uefi(wanted) else "bios",
            numCPUs=wanted["vcpus"],
            numCoresPerSocket=1,
            memoryMB=self._memory(wanted["memory"]),
            cpuHotAddEnabled=hot_add,
            memoryHotAddEnabled=hot_add,
            files=vim.vm.FileInfo(vmPathName=f"{folder}/{hostname(wanted['name'])}.vmx"),
            deviceChange=parts,
        )
        spec.extraConfig = as_options({RECORD_KEY: packed(record)})
        machines, pool = session.place_for_machines()
        session.finish(machines.CreateVm(spec, pool, session.host))

    def _memory(self, size: int) -> int:
        self.record["properties"]["memory"] = size
        return rounded_memory(size)

    def _medium(self, cdrom: VirtualMachineCdrom) -> str:
        return self._media.stage(cdrom, datastore_of(self._machine.vmx_path))

    def _name_boot_disk(self) -> None:
        boot.name_disk(self._machines, self._machine, self.record)

    def _check_source(self, intent: Intent, guest: GuestProperties) -> None:
        if "cloneFrom" in guest:
            source = Source(self._machines, guest["cloneFrom"])
            source.check(intent, guest, self.record["id"])
            self._task.notes += [warning for warning in source.warnings() if warning not in self._task.notes]

    def _tell_of_exposed_key(self, machine: Machine, plan: Plan) -> None:
        """A state from an earlier release does not know of it."""
        stays_suspended = machine.power_state == "PAUSED" and not (plan.stops or plan.changes(Kind.START))
        is_taken_out = "instance" in self.record["origin"] and shows_minion_key(machine) and not stays_suspended
        if is_taken_out and _KEY_NOTE not in self._task.notes:
            self._task.notes.append(_KEY_NOTE)

    def _check_cpus(self, guest: GuestProperties) -> None:
        for name, reason in cpu_problems(guest):
            raise HostError(Code.INVALID, f"{name}: {reason}")
        (count,) = self._session.read(self._session.host, "hardware.cpuInfo.numCpuThreads").values()
        if guest.get("vcpus", 0) > count:
            raise HostError(
                Code.INVALID, f"vcpus: ESXi starts no machine with more than the host's {count}; give fewer"
            )
        if max(cpus_in(guest.get("cpuset", "")), default=0) >= count:
            raise HostError(Code.INVALID, f"cpuset: the host has the CPUs 0-{count - 1}; give some of those")

    def _card(self, given: GuestNic, os_type: OsType) -> Any:
        nic = cast(GuestNic, {"mac": devices.new_mac(), **usual_devices({"osType": os_type}), **given})
        self.record["nics"][nic["mac"]] = only_told(nic)
        return devices.change("add", devices.new_card(nic))

    def _require_free(self, name: str) -> None:
        if any(machine.name == name for machine in self._machines.all()):
            raise HostError(Code.CONFLICT, f'the host already has a guest named "{name}"')
