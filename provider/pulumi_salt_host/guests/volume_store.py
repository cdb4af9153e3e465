"""What a driver does for the Volume resource. Names, ownership and who may hold a volume are not its business."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from typing import ClassVar, TypedDict

from pulumi_salt_host.core.task import Task
from pulumi_salt_host.guests.driver import Driver, Guest
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.properties import GuestProperties, VolumeContentType, VolumeProperties


class Storage(TypedDict, total=False):
    """Where a volume's data lies. It is kept in the volume's note, and a driver may add keys of its own."""

    # What a guest's disk gets as its `path`, or a mount as its `source`.
    path: str
    diskFormat: str
    # The file system that its folder was on, to tell a deleted file from one that is not mounted.
    mount: str
    # It is not whole yet.
    provisional: bool


def paths_held_by(guest: GuestProperties) -> set[str]:
    disks = (disk["path"] for disk in guest.get("disks", []) if "path" in disk)
    return {*disks, *(mount["source"] for mount in guest.get("mounts", []))}


class VolumeStore(ABC):
    content_type: ClassVar[VolumeContentType]

    def __init__(self, driver: Driver, task: Task) -> None:
        self.driver = driver
        self.task = task

    @abstractmethod
    def validate(self, wanted: VolumeProperties) -> None:
        """Refuses what `make` would fail on. It changes nothing, and downloads no image."""

    @abstractmethod
    def place(self, volume_id: str, wanted: VolumeProperties) -> Storage:
        """Chooses a path that nothing has had, and makes nothing: the note must have it first."""

    @abstractmethod
    def make(self, storage: Storage, wanted: VolumeProperties) -> None:
        """Blank, or with the contents of `image`. What it adds to `storage` is saved."""

    @abstractmethod
    def measure(self, storage: Storage) -> VolumeProperties | None:
        """Its `size` and `storagePool`. None only if it is known to be gone: what cannot be seen raises."""

    @abstractmethod
    def grow(self, storage: Storage, size: int, holders: Sequence[Guest]) -> None:
        """Its holders are locked, and go on running."""

    @abstractmethod
    def delete(self, storage: Storage) -> None:
        """No guest holds it. It may be half made, or gone. It refuses while anything else uses the storage."""

    def holders(self, paths: Collection[str]) -> dict[str, list[str]]:
        """By path: the ids of the guests that have it, running or not, whoever gave it to them."""
        found: dict[str, list[str]] = {path: [] for path in paths}
        for guest_id, view, _ in self.driver.inventory(self.task) if paths else ():
            if isinstance(view, HostError):
                raise HostError(
                    Code.FAILED,
                    f"a guest cannot be read, so the provider cannot tell whether it holds the volume: {view.message}",
                )
            for path in paths_held_by(view["properties"]) & found.keys():
                found[path].append(guest_id)
        return found

    def check_growth(self, storage: Storage, size: int, holders: Sequence[Guest]) -> None:  # noqa: B027
        """Refuses what `grow` would fail on, and changes nothing."""

    def check_move(self, storage: Storage, pool: str, holders: Sequence[Guest]) -> None:
        """Refuses what `move` would fail on, and changes nothing."""
        title = self.driver.declaration.title
        raise HostError(Code.REFUSED, f"storagePool: a volume on {title} cannot change its pool; take the change back")

    def move(self, storage: Storage, pool: str, holders: Sequence[Guest], save: Callable[[], None]) -> None:
        """Changes `storage` in place, and saves it before it makes or deletes anything. Its holders are locked."""
        self.check_move(storage, pool, holders)

    def tidy(self, storage: Storage, holders: Sequence[Guest], save: Callable[[], None]) -> None:  # noqa: B027
        """Finishes or undoes a `move` that was cut short. Each update and deletion begins with it."""

    def existing(self, path: str) -> Storage:
        """For an import of a data disk. It changes nothing."""
        title = self.driver.declaration.title
        raise HostError(Code.REFUSED, f"on {title} only a volume that the provider has made can be imported")

    def make_ready(self, storage: Storage, guest: Guest) -> None:  # noqa: B027
        """Before a guest that did not hold it gets it."""
