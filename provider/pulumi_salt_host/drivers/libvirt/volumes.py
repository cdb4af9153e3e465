"""A machine's own volumes in libvirt's pools."""

import os

from pulumi_salt_host.contract.errors import Code, HostError
from pulumi_salt_host.contract.messages import Intent
from pulumi_salt_host.contract.properties import GuestProperties
from pulumi_salt_host.drivers.libvirt.hypervisor import Hypervisor
from pulumi_salt_host.guests.records import Record, Records, Volume
from pulumi_salt_host.guests.volumes import OwnVolumes, check_root_size, disk_name, new_origin
from pulumi_salt_host.task import Task


class Volumes(OwnVolumes):
    def __init__(self, hypervisor: Hypervisor, records: Records, record: Record, task: Task) -> None:
        super().__init__(records, record)
        self._hypervisor = hypervisor
        self._storage = hypervisor.storage
        self._task = task

    def enter(self, volume: Volume, guest_name: str, pool: str) -> Volume:
        extension = "iso" if volume["role"] == "seed" else "qcow2"
        volume["path"] = self._storage.new_path(pool, f"{guest_name}-{disk_name(volume)}", extension)
        self._record["volumes"].append(volume)
        self.save()
        return volume

    def make_blank(self, volume: Volume, guest_name: str, pool: str, size: int) -> Volume:
        self.enter(volume, guest_name, pool)
        self._storage.make(volume["path"], "raw" if volume["role"] == "seed" else "qcow2", size)
        return volume

    def stage_root(self, intent: Intent, before: GuestProperties, pool: str) -> Volume:
        """A new root disk, no smaller than the one before."""
        wanted, images = intent["wanted"], self._hypervisor.images
        guest: GuestProperties = {**before, **wanted}
        volume = self.enter({"role": "root", "provisional": True}, guest["name"], pool)
        checksum, image = wanted.get("imageChecksum"), None
        if not checksum and guest["image"] == before.get("image") and "imageChecksum" in before:
            # The same image as before, even if its source has changed or gone.
            image = images.claim(before["imageChecksum"], pool, volume["path"])
        image = image or images.obtain(guest["image"], wanted, pool, volume["path"], self._task)
        check_root_size(intent, image["size"])
        size = max(image["size"], before.get("rootDiskSize", 0), wanted.get("rootDiskSize", 0))
        self._storage.make(volume["path"], "qcow2", size, (image["path"], image["diskFormat"]))
        volume["origin"] = new_origin(guest, image["digest"])
        self.save()
        return volume

    def delete(self, volumes: list[Volume]) -> None:
        usage = self._hypervisor.usage()
        for volume in volumes:
            path = volume["path"]
            self.require_reach(path)
            if user := usage.user_of(path):
                self._task.notes.append(f"{path} is kept, since {user} uses it")
            else:
                self._storage.delete(path)
                if not path.startswith("/") or self._storage.exists(path):
                    self._task.notes.append(f"{path} is kept, since it is in no storage pool and is no file")
            if volume["role"] == "root":
                self._hypervisor.images.release(path, usage.user_of)
            self.give_up(volume)

    def require_reach(self, path: str) -> None:
        """A file that cannot be seen must not pass for one that is deleted."""
        folder = os.path.dirname(path)
        if pool := self._storage.inactive_folders.get(folder):
            raise HostError(Code.FAILED, f'the pool "{pool}" holds {path} and is not active; start it')
