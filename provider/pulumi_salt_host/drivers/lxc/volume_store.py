"""Volumes that containers mount. They lie in the LXC path, beside the containers."""

import os
import secrets
import shutil
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import cast

from pulumi_salt_host.core.task import Task
from pulumi_salt_host.drivers.lxc import folders, mounts
from pulumi_salt_host.drivers.lxc.container import Container
from pulumi_salt_host.drivers.lxc.driver import LxcDriver
from pulumi_salt_host.drivers.lxc.volumes import FOLDER, VolumeFolder, has_xfs
from pulumi_salt_host.guests.driver import Guest
from pulumi_salt_host.guests.volume_objects import VolumeObjects
from pulumi_salt_host.guests.volume_store import Storage, VolumeStore
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.properties import GuestProperties, VolumeProperties
from pulumi_salt_host.protocol.words import format_size
from pulumi_salt_host.storage.archives import POOL
from pulumi_salt_host.storage.formats import MIB
from pulumi_salt_host.storage.image_probing import probe
from pulumi_salt_host.storage.image_reading import PROBED_ARCHIVES
from pulumi_salt_host.storage.mounts import Mounts

# mkfs.xfs makes none that is smaller.
_LEAST_SIZE = 300


class _Storage(Storage, total=False):
    # The fingerprint of the LXC path, which changes while its file system is not mounted.
    machine: str


def _volume(storage: Storage) -> VolumeFolder:
    if volume := VolumeFolder.holding(storage["path"]):
        return volume
    raise HostError(
        Code.FAILED, f"{storage['path']} is not the path of a volume; restore the volume's record from a backup"
    )


def _mounted_devices(container: Container) -> set[int]:
    """A running container keeps a mount that has left its config."""
    with suppress(FileNotFoundError, ProcessLookupError):
        if pid := container.status()[1]:
            lines = Path(f"/proc/{pid}/mountinfo").read_bytes().split(b"\n")
            return {os.makedev(*map(int, line.split(b" ")[2].split(b":"))) for line in lines if line}
    return set()


class LxcVolumeStore(VolumeStore):
    content_type = "FILESYSTEM"

    def __init__(self, driver: LxcDriver, task: Task) -> None:
        super().__init__(driver, task)
        self._host = driver.host
        self._folder = driver.host.path / FOLDER

    def validate(self, wanted: VolumeProperties) -> None:
        if "storagePool" in wanted:
            raise HostError(Code.INVALID, "storagePool: LXC has no pools; remove it, and name a path as an endpoint")
        if not has_xfs():
            raise HostError(Code.INVALID, "host: a volume for containers is an XFS file system; install xfsprogs there")
        if wanted.get("size", _LEAST_SIZE) < _LEAST_SIZE:
            raise HostError(Code.INVALID, f"size: a volume for containers needs {format_size(_LEAST_SIZE)}; raise it")
        self._require_room(wanted.get("size", 0))
        if "image" in wanted:
            probe(cast(GuestProperties, wanted), self.driver.context, PROBED_ARCHIVES, self.task)

    def place(self, volume_id: str, wanted: VolumeProperties) -> Storage:
        volume = VolumeFolder(self._folder / f"{volume_id}-{secrets.token_hex(4)}")
        storage: _Storage = {"path": str(volume.data), "machine": self.driver.host_fingerprint}
        return storage

    def make(self, storage: Storage, wanted: VolumeProperties) -> None:
        volume = _volume(storage)
        self._folder.mkdir(exist_ok=True)
        # The root user of an unprivileged container passes through.
        self._folder.chmod(0o711)
        storage["mount"] = Mounts().identity(str(self._folder)) or ""
        volume.make(wanted["size"])
        if "image" in wanted:
            user, image = volume.folder.name, cast(GuestProperties, wanted)
            archive = self._host.images.obtain(wanted["image"], image, POOL, user, self.task)
            try:
                folders.extract(archive["path"], volume.data, self.task)
            except HostError as error:
                if error.code is not Code.FAILED:
                    raise
                raise HostError(
                    Code.INVALID,
                    f"image: give a complete archive whose files fit in the volume's size. {error.message}",
                ) from None
            self._release_image(volume)
        volume.sync()

    def measure(self, storage: Storage) -> VolumeProperties | None:
        volume = _volume(storage)
        with suppress(FileNotFoundError):
            return {"size": volume.size()}
        self._require_reach(storage)
        return None

    def check_growth(self, storage: Storage, size: int, holders: Sequence[Guest]) -> None:
        self._require_room(size - _volume(storage).file.stat().st_size // MIB)

    def grow(self, storage: Storage, size: int, holders: Sequence[Guest]) -> None:
        _volume(storage).grow(size)

    def delete(self, storage: Storage) -> None:
        volume = _volume(storage)
        if not volume.file.exists():
            self._require_reach(storage)
        volume.delete()
        self._release_image(volume)

    def holders(self, paths: Collection[str]) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {path: [] for path in paths}
        volumes = {path: volume for path in paths if (volume := VolumeFolder.holding(path))}
        devices = {path: each.point.stat().st_dev for path, each in volumes.items() if os.path.ismount(each.point)}
        for guest_id, container in self._host.containers().items() if volumes else ():
            if not (container.folder / "config").exists():
                continue
            sources, mounted = list(mounts.sources(container.config())), _mounted_devices(container) if devices else ()
            for path, volume in volumes.items():
                if devices.get(path) in mounted or any(s.is_relative_to(volume.folder.resolve()) for s in sources):
                    found[path].append(guest_id)
        return found

    def existing(self, path: str) -> Storage:
        """One whose note is lost."""
        volume = VolumeFolder.holding(path)
        if not (volume and volume.folder.parent == self._folder and str(volume.data) == path):
            raise HostError(
                Code.REFUSED, f"{path} is not the folder of a Volume; give it to a container as the source of a mount"
            )
        mount = Mounts().identity(str(self._folder)) or ""
        storage: _Storage = {"path": path, "machine": self.driver.host_fingerprint, "mount": mount}
        return storage

    def _require_room(self, size: int) -> None:
        place = self._folder if self._folder.exists() else self._host.path
        if size > (free := shutil.disk_usage(place).free // MIB):
            raise HostError(
                Code.INVALID,
                f"size: it needs {format_size(size)} more, and {place} has {format_size(free)} free; make room there",
            )

    def _require_reach(self, storage: Storage) -> None:
        """A file on a disk that is not mounted must not pass for one that is deleted."""
        folder, machine, table = str(self._folder), self.driver.host_fingerprint, Mounts()
        is_another = "mount" in storage and os.path.lexists(folder) and table.identity(folder) != storage["mount"]
        if is_another or table.is_missing(folder) or cast(_Storage, storage).get("machine", machine) != machine:
            raise HostError(Code.FAILED, f"{folder} is not on the file system that had the volume; mount that")

    def _release_image(self, volume: VolumeFolder) -> None:
        self._host.images.release(volume.folder.name, is_used=lambda path: False)


def handler(driver: LxcDriver, task: Task) -> VolumeObjects:
    return VolumeObjects(LxcVolumeStore(driver, task))
