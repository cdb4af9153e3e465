"""A machine's own volumes in libvirt's pools."""

from collections.abc import Callable, Collection

from pulumi_salt_host.core.task import Task
from pulumi_salt_host.drivers.libvirt import clone_variables
from pulumi_salt_host.drivers.libvirt.clone_source import Source
from pulumi_salt_host.drivers.libvirt.domain import look_up
from pulumi_salt_host.drivers.libvirt.hypervisor import Hypervisor
from pulumi_salt_host.drivers.libvirt.images_of_guests import RootDisk
from pulumi_salt_host.drivers.libvirt.layout import Slot
from pulumi_salt_host.drivers.libvirt.pools.base import format_by_name
from pulumi_salt_host.drivers.libvirt.room import check_room
from pulumi_salt_host.guests.records import Origin, Record, Records, Volume
from pulumi_salt_host.guests.volumes import OwnVolumes, check_root_size, disk_name, new_origin
from pulumi_salt_host.plan.clones import root_source
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import Intent
from pulumi_salt_host.protocol.properties import GuestProperties

_FILES = {"seed": "iso", "export": "qcow2"}


class Volumes(OwnVolumes):
    def __init__(self, hypervisor: Hypervisor, records: Records, record: Record, task: Task) -> None:
        super().__init__(records, record)
        self._hypervisor = hypervisor
        self._storage = hypervisor.storage
        self._task = task

    def retire(self, volume: Volume) -> None:
        super().retire(volume)
        volume["former"] = True
        if volume["role"] == "root":
            volume["origin"] = self._record["origin"]

    def files_pool(self, pool: str | None) -> str:
        return self._storage.files_pool(pool, self._hypervisor.default_pool)

    def enter(self, volume: Volume, guest_name: str, pool: str) -> Volume:
        """What must be a file goes to the pool for such, unless this one takes files."""
        stem = f"{guest_name}-{disk_name(volume)}"
        if extension := _FILES.get(volume["role"]):
            volume["path"] = self._storage.new_path(self.files_pool(pool), stem, extension)
        else:
            volume["path"] = self._storage.new_disk_path(pool, stem)
        self._note_mount(volume)
        self._record["volumes"].append(volume)
        self.save()
        return volume

    def make_blank(self, volume: Volume, guest_name: str, pool: str, size: int) -> Volume:
        self.enter(volume, guest_name, pool)
        self._storage.make(volume["path"], format_by_name(volume["path"]) or "raw", size, task=self._task)
        return volume

    def stage_root(self, intent: Intent, before: GuestProperties, pool: str) -> Volume:
        """A new root disk, no smaller than the one before."""
        guest = root_source(before, intent["wanted"])
        if not guest.keys() & {"image", "cloneFrom"} and (before or "rootDiskSize" not in guest):
            raise HostError(Code.INVALID, "image: there is nothing to make the VM's root disk from; give an image")
        volume = self.enter({"role": "root", "provisional": True}, guest["name"], pool)
        digest, more = None, Origin()
        if "image" in guest:
            digest = self._make_from_image(volume, guest["image"], intent, before, pool)
        elif "cloneFrom" in guest:
            more = self._make_clone(volume, guest, intent, before, pool)
        else:
            disk_format = self._storage.pool(pool).disk_format
            self._storage.make(volume["path"], disk_format, guest["rootDiskSize"], task=self._task)
        volume["origin"] = {**new_origin(guest, digest), **more}
        self.save()
        return volume

    def _make_from_image(self, volume: Volume, source: str, intent: Intent, before: GuestProperties, pool: str) -> str:
        """Returns the image's digest."""
        wanted, images = intent["wanted"], self._hypervisor.images
        disk_format, cache = self._storage.pool(pool).disk_format, self.files_pool(pool)
        checksum, image = wanted.get("imageChecksum"), None
        if not checksum and source == before.get("image") and "imageChecksum" in before:
            # The same image as before, even if its source has changed or gone.
            image = images.claim(before["imageChecksum"], cache, volume["path"])
        image = image or images.obtain(source, wanted, cache, volume["path"], self._task)
        check_root_size(intent, image["size"])
        size = max(image["size"], before.get("rootDiskSize", 0), wanted.get("rootDiskSize", 0))
        is_full = wanted.get("rootDiskMode") == "FULL" or cache != pool
        with images.held(image):
            backing = None if is_full else (image["path"], image["diskFormat"])
            self._storage.make(volume["path"], disk_format, size, backing, self._task)
            if is_full:
                self._task.report("copying the image")
                self._storage.fill(volume["path"], image["path"], image["diskFormat"], size, self._task)
        return image["digest"]

    def _make_clone(
        self, volume: Volume, guest: GuestProperties, intent: Intent, before: GuestProperties, pool: str
    ) -> Origin:
        """Returns what else has come with the disk."""
        source, files = Source(self._hypervisor, self._records, self._task, guest["cloneFrom"]), self.files_pool(pool)
        with source.held(self._record["id"]):
            source.require_rest(is_waiting=True)
            source.check(intent, guest)
            size = max(source.size, before.get("rootDiskSize", 0), guest.get("rootDiskSize", 0))
            check_room(self._storage, source.needs(pool, files, size))
            copy = volume
            if files != pool and source.needs_file():
                copy = self.enter({"role": "export", "provisional": True}, guest["name"], pool)
            copy["copyOf"] = source.id
            self.save()
            self._task.report("copying its source")
            source.copy_to(copy["path"], size)
            del copy["copyOf"]
            variables = clone_variables.packed(source.domain, guest)
        if copy is not volume:
            self._storage.make(volume["path"], "raw", size, task=self._task)
            self._storage.pour(copy["path"], "qcow2", volume["path"], "raw", self._task)
            self._storage.delete(copy["path"])
            self.give_up(copy)
        return {"uefiVariables": variables} if variables else {}

    def owns(self, slot: Slot) -> bool:
        """One that its definition marks as not this guest's alone is given up."""
        is_shared = not slot.disk.is_this_guests_alone or self._storage.is_namesake(slot.disk)
        if slot.volume in self._record["volumes"] and is_shared:
            self.give_up(slot.volume)
        return slot.volume in self._record["volumes"]

    def follow(self, slots: Collection[Slot]) -> None:
        """Notes what has become of each disk, while the definition still tells."""
        for slot in slots:
            if slot.volume:
                slot.volume.pop("overlays", None)
                if slot.overlays:
                    slot.volume["overlays"] = slot.overlays
        for volume in self._record["volumes"]:
            if not self._storage.block_pool(volume["path"]) and self._storage.exists(volume["path"]):
                self._note_mount(volume)

    def ask_peers(self, volumes: Collection[Volume]) -> None:
        """About all that deleting them may take."""
        paths = {path for volume in volumes for path in (volume["path"], *volume.get("overlays", []))}
        images = [self._hypervisor.images.used_by(volume["path"]) for volume in volumes if volume["role"] == "root"]
        self._hypervisor.sharing.ask(paths | {image["path"] for image in images if image}, self._task)
        for host, user in (found for path in paths for found in self._hypervisor.sharing.users(path, self._task)):
            if user["guestId"] == self._record["id"] and user["isUp"] and "move" not in self._record:
                raise HostError(Code.STOPPED, f'it runs on "{host}" now, from the same disks. Run `pulumi refresh`')

    def delete(self, volumes: list[Volume]) -> None:
        usage = self._hypervisor.usage()

        def user_of(path: str) -> str | None:
            # A stopped definition that a migration left behind is this very guest.
            elsewhere = (
                f'{user["description"]} on "{host}"'
                for host, user in self._hypervisor.sharing.users(path, self._task)
                if user["guestId"] != self._record["id"] or user["isUp"] or "move" in self._record
            )
            return usage.user_of(path) or next(elsewhere, None)

        for volume in volumes:
            self.require_reach(volume)
            self._end_copy_into(volume)
            for path in (*self._overlays_of(volume), volume["path"]):
                if user := user_of(path) or self._storage.holder_of(path, self._task):
                    self._task.notes.append(f"{path} is kept, since {user} uses it")
                    continue
                self._storage.delete(path)
                if not self._storage.block_pool(path) and (not path.startswith("/") or self._storage.exists(path)):
                    self._task.notes.append(f"{path} is kept, since it is in no storage pool and is no file")
            if volume["role"] == "root":
                self.release_image(volume["path"], user_of)
            self.give_up(volume)

    def release_image(self, root: str, user_of: Callable[[str], str | None]) -> None:
        def is_used(path: str) -> bool:
            is_unasked = not self._hypervisor.sharing.is_settled(path, self._task)
            # Another host may have built on it since the last scan.
            return bool(is_unasked or user_of(path) or self._hypervisor.usage().user_of(path))

        self._hypervisor.images.release(root, is_used)

    def require_reach(self, volume: Volume) -> None:
        self._storage.require_reach(volume["path"], volume.get("mount"))

    def _end_copy_into(self, volume: Volume) -> None:
        if "copyOf" in volume and look_up(self._hypervisor.connection.lookupByUUIDString, volume["copyOf"]):
            RootDisk(self._hypervisor, {"id": volume["copyOf"]}, self._task).end_backup(volume["path"])

    def _overlays_of(self, volume: Volume) -> list[str]:
        """Those that still lie on it. Another file may have taken the name of one."""
        return [path for path in volume.get("overlays", []) if volume["path"] in self._storage.chain_of(path)]

    def _note_mount(self, volume: Volume) -> None:
        if mount := self._storage.mount_of(volume["path"]):
            volume["mount"] = mount
