"""The libvirt driver."""

import os
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from pulumi_salt_host.core.task import Task
from pulumi_salt_host.drivers.libvirt.bindings import libvirt
from pulumi_salt_host.drivers.libvirt.clone_source import Source, source_domain
from pulumi_salt_host.drivers.libvirt.domain import StoppedDomain, look_up
from pulumi_salt_host.drivers.libvirt.features.devices_held import host_devices
from pulumi_salt_host.drivers.libvirt.features.registry import read_guest
from pulumi_salt_host.drivers.libvirt.guest import LibvirtGuest
from pulumi_salt_host.drivers.libvirt.hypervisor import Hypervisor
from pulumi_salt_host.drivers.libvirt.markup import parse
from pulumi_salt_host.drivers.libvirt.pools.base import BlockPool
from pulumi_salt_host.drivers.libvirt.room import Need, check_room
from pulumi_salt_host.guests.driver import Driver
from pulumi_salt_host.guests.file_records import FileRecords
from pulumi_salt_host.guests.records import Record, new_record
from pulumi_salt_host.guests.volumes import check_root_size
from pulumi_salt_host.plan.clones import inherited, root_source
from pulumi_salt_host.protocol.devices import HostDevice
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import FileUse, GuestView, HostDescription, Intent, SharedFile
from pulumi_salt_host.protocol.objects import VOLUME
from pulumi_salt_host.protocol.properties import GuestProperties
from pulumi_salt_host.protocol.survey import Capacity
from pulumi_salt_host.protocol.words import format_size
from pulumi_salt_host.storage.formats import MIB, inspect_image
from pulumi_salt_host.storage.image_probing import probe
from pulumi_salt_host.storage.image_reading import DISKS, ImageKind, read_through
from pulumi_salt_host.storage.image_sources import source_of
from pulumi_salt_host.storage.unpacking import Unpacker

# So that guests whose agents hang are waited for side by side. libvirt has 20 workers for all its clients.
_READERS = 8
_STOPPED = libvirt.VIR_CONNECT_LIST_DOMAINS_SHUTOFF | libvirt.VIR_CONNECT_LIST_DOMAINS_NO_MANAGEDSAVE


class LibvirtDriver(Driver):
    """It has a connection of its own, since a slow call holds up others on that."""

    def connect(self) -> None:
        self.hypervisor = self._hypervisor = Hypervisor(self.context)
        self.host_fingerprint = self._hypervisor.host_fingerprint
        self.records = FileRecords(self.context.state_folder, self.name)

    def describe(self) -> HostDescription:
        return {
            **self.offering({"storagePool": self._hypervisor.default_pool, "nics": [{"network": "default"}]}),
            "pools": sorted(self._hypervisor.storage.active),
            "networks": self._hypervisor.networks(),
            "bridges": self._hypervisor.bridges(),
        }

    def capacity(self) -> Capacity:
        _, memory, threads, *_ = self._hypervisor.connection.getInfo()
        storage = self._hypervisor.storage
        thick = [name for name, pool in storage.active.items() if pool.is_thick]
        return {"vcpus": threads, "memory": memory, "pools": storage.pools(), "thickPools": thick}

    def devices(self) -> list[HostDevice]:
        return host_devices(self._hypervisor, self.records)

    def inventory(self, task: Task) -> Iterator[tuple[str, GuestView | HostError, Record | None]]:
        def read(guest_id: str) -> tuple[str, GuestView | HostError, Record | None] | None:
            try:
                record = self.records.load(guest_id)
                known = record or new_record(guest_id, self.name)
                # It may have been deleted since the listing.
                with suppress(libvirt.libvirtError):
                    if handle := stopped.get(guest_id):
                        domain = StoppedDomain(handle, self._hypervisor.deadlines, guest_id in autostarted)
                        return guest_id, read_guest(domain, known, self._hypervisor.storage), record
                guest = self.guest(known, task)
                return (guest_id, guest.view(), record) if guest.exists() else None
            except (libvirt.libvirtError, HostError, OSError) as error:
                return guest_id, self.explain(error) or HostError(Code.FAILED, str(error)), None

        def listed(flags: int) -> dict[str, libvirt.virDomain]:
            return {domain.UUIDString(): domain for domain in self._hypervisor.connection.listAllDomains(flags)}

        self._hypervisor.images.protect_all()
        ids, stopped, autostarted = map(listed, (0, _STOPPED, libvirt.VIR_CONNECT_LIST_DOMAINS_AUTOSTART))
        with ThreadPoolExecutor(_READERS) as readers:
            yield from filter(None, readers.map(read, ids))

    def id_of(self, name: str) -> str | None:
        found = look_up(self._hypervisor.connection.lookupByName, name)
        return str(found.UUIDString()) if found else None

    def profile_of(self, wanted: GuestProperties) -> GuestProperties:
        """A clone's source stands in for one."""
        if "cloneFrom" not in wanted:
            return {}
        domain = source_domain(self._hypervisor, wanted["cloneFrom"])
        record = self.records.load(guest_id := domain.handle.UUIDString()) or new_record(guest_id, self.name)
        source = read_guest(domain, record, self._hypervisor.storage)["properties"]
        # The view leaves virtio untold, which another osType would not get by itself. A q35 has no IDE.
        bus = source.get("rootDisk", {}).get("bus", "VIRTIO")
        return inherited({**source, "rootDisk": {"bus": "SATA" if bus in ("IDE", "USB") else bus}})

    def check_image(self, intent: Intent, task: Task) -> None:
        if "image" in intent["wanted"]:
            check_root_size(intent, read_through(intent["wanted"], self.context, DISKS, task).size)
        elif "cloneFrom" in intent["wanted"]:
            self._check_clone(intent, {}, task, is_waiting=True)

    def probe_image(self, intent: Intent, before: GuestProperties, task: Task) -> None:
        wanted = intent["wanted"]
        guest = root_source({"storagePool": self._hypervisor.default_pool, **before}, wanted)
        if "cloneFrom" in guest:
            self._check_clone(intent, before, task, is_waiting=False)
        if "image" not in guest:
            return
        digest = wanted.get("imageChecksum") or (guest["image"] == before.get("image") and before.get("imageChecksum"))
        storage = self._hypervisor.storage
        in_blocks = isinstance(storage.active.get(guest["storagePool"]), BlockPool)
        cache = storage.files_pool(self._hypervisor.default_pool) if in_blocks else guest["storagePool"]
        # The copy may go with the guest that is replaced.
        if digest and not intent.get("replaces"):
            for copy in self._hypervisor.images.copies(digest, cache):
                self._check_root(intent, before, copy["size"], task)
                return
        image = probe({**wanted, "image": guest["image"]}, self.context, ImageKind(Unpacker.disk, inspect_image), task)
        self._check_root(intent, before, image.size, task)
        for pool in storage.pools():
            if pool["name"] == cache and pool["free"] < image.stored:
                sizes = f"{format_size(pool['free'])} free, and a copy of the image takes {format_size(image.stored)}"
                version = source_of(guest["image"], self.context).version()
                if not any(self._hypervisor.images.copies(digest or version, pool["name"])):
                    raise HostError(Code.REFUSED, f'storagePool: the pool "{pool["name"]}" has {sizes}; make room')

    def _check_clone(self, intent: Intent, before: GuestProperties, task: Task, is_waiting: bool) -> None:
        guest, storage = root_source(before, intent["wanted"]), self._hypervisor.storage
        source = Source(self._hypervisor, self.records, task, guest["cloneFrom"])
        source.require_other_than(self.id_of(before["name"]) if before else None)
        source.check(intent, guest)
        source.require_rest(is_waiting)
        task.notes += source.doubts(guest)
        # A preview leaves out a pool that the same run makes.
        if pool := guest.get("storagePool"):
            size = max(source.size, before.get("rootDiskSize", 0), guest.get("rootDiskSize", 0))
            needs = list(source.needs(pool, storage.files_pool(pool, self._hypervisor.default_pool), size))
            if not before and storage.pool(pool).is_thick:
                # Together with its other disks, and less those of the guest that it replaces.
                self.guest(new_record("", self.name), task).check_disks(intent, source.size)
                needs = [need for need in needs if need.pool != pool]
            check_room(storage, needs)

    def _check_root(self, intent: Intent, before: GuestProperties, image_size: int, task: Task) -> None:
        check_root_size(intent, image_size)
        pool = self._hypervisor.storage.active.get(intent["wanted"].get("storagePool", ""))
        if not (pool and pool.is_thick and image_size > intent["wanted"].get("rootDiskSize", 0)):
            return
        if before:
            check_room(self._hypervisor.storage, [Need("image", pool.name, image_size * MIB)])
        else:
            self.guest(new_record("", self.name), task).check_disks(intent, image_size)

    def unused_disks(self, paths: Collection[str]) -> list[str]:
        usage = self._hypervisor.usage()
        return [path for path in paths if self._hypervisor.storage.exists(path) and not usage.user_of(path)]

    def file_users(self, files: list[SharedFile]) -> dict[str, FileUse]:
        uses = self._hypervisor.sharing.answer(files, self._hypervisor.usage())
        kept = set(map(os.path.basename, self._hypervisor.images.kept_by_images()))
        for path in (path for path in uses if os.path.basename(path) in kept):
            uses[path]["users"].append({"description": "an Image", "guestId": None, "isUp": False})
        return uses

    def guest(self, record: Record, task: Task) -> LibvirtGuest:
        return LibvirtGuest(self._hypervisor, self.records, self.notes(VOLUME), record, task)

    def warnings(self) -> Iterator[str]:
        labels = parse(self._hypervisor.connection.getCapabilities()).findall("host/secmodel[model='dac']/baselabel")
        if any(str(label.text).startswith("+0:") for label in labels):
            cure = "Remove `user` from /etc/libvirt/qemu.conf, or give each machine rootDiskMode: FULL"
            yield f"QEMU runs as root, so `virsh blockcommit` can write into an image that guests share. {cure}"

    def explain(self, error: Exception) -> HostError | None:
        if isinstance(error, libvirt.libvirtError):
            return HostError(Code.FAILED, f"libvirt: {error}")
        return super().explain(error)

    def close(self) -> None:
        self._hypervisor.close()
