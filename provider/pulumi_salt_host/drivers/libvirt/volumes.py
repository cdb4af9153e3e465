"""The volumes that are a guest's own. Each is in its record before it exists, and until it is gone."""

import os
import uuid
from collections.abc import Collection

from pulumi_salt_host.contract.errors import Code, HostError
from pulumi_salt_host.contract.messages import Intent
from pulumi_salt_host.contract.properties import GuestProperties
from pulumi_salt_host.contract.words import format_size
from pulumi_salt_host.drivers.libvirt.hypervisor import Hypervisor
from pulumi_salt_host.drivers.libvirt.layout import disk_name
from pulumi_salt_host.guests.records import Record, Records, Volume
from pulumi_salt_host.task import Task


def check_root_size(intent: Intent, image_size: int) -> None:
    """libvirt accepts an overlay that cuts its image short."""
    size = intent["wanted"].get("rootDiskSize", image_size)
    if size < image_size and "rootDiskSize" not in intent.get("filled", []):
        raise HostError(
            Code.INVALID,
            f"rootDiskSize: {format_size(size)} is less than the image's {format_size(image_size)}; raise it",
        )


class Volumes:
    def __init__(self, hypervisor: Hypervisor, records: Records, record: Record, task: Task) -> None:
        self._hypervisor = hypervisor
        self._storage = hypervisor.storage
        self._records = records
        self._record = record
        self._task = task

    def save(self) -> None:
        self._records.save(self._record)

    def named(self, name: str, role: str, provisional: bool = False) -> Volume | None:
        for volume in reversed(self._record["volumes"]):
            if (disk_name(volume), volume["role"], volume.get("provisional", False)) == (name, role, provisional):
                return volume
        return None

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
        image = image or images.obtain(guest["image"], checksum, pool, volume["path"], self._task)
        check_root_size(intent, image["size"])
        size = max(image["size"], before.get("rootDiskSize", 0), wanted.get("rootDiskSize", 0))
        self._storage.make(volume["path"], "qcow2", size, (image["path"], image["diskFormat"]))
        declared: GuestProperties = {"image": guest["image"], "imageChecksum": image["digest"]}
        if "userData" in guest:
            declared["userData"] = guest["userData"]
        instance, user_data = str(uuid.uuid4()), guest.get("userData", "")
        volume["origin"] = {"declared": declared, "instance": instance, "seededUserData": user_data}
        self.save()
        return volume

    def give_up(self, volume: Volume) -> None:
        self._record["volumes"].remove(volume)
        self.save()

    def tidy(self, attached: Collection[str]) -> None:
        volumes = self._record["volumes"]
        for volume in [v for v in volumes if v.get("provisional") and v["path"] in attached]:
            del volume["provisional"]
            self._record["origin"] = volume.pop("origin", self._record["origin"])
            for old in volumes:
                if old["role"] == volume["role"] != "data" and old["path"] not in attached:
                    old["provisional"] = True
            self.save()
        self.delete([volume for volume in volumes if volume.get("provisional")])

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
