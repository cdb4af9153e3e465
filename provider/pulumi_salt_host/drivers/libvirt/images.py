"""Images in libvirt's pools. Other hosts read them through the connection that migrations use."""

import socket
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from pathlib import Path

from pulumi_salt_host.core.task import Task
from pulumi_salt_host.drivers.libvirt import transfer
from pulumi_salt_host.drivers.libvirt.bindings import libvirt
from pulumi_salt_host.drivers.libvirt.driver import LibvirtDriver
from pulumi_salt_host.drivers.libvirt.images_of_guests import RootDisk
from pulumi_salt_host.drivers.libvirt.pools.files import STREAM_BYTES
from pulumi_salt_host.guests.driver import Guest
from pulumi_salt_host.guests.image_store import ImageStore, free_at
from pulumi_salt_host.guests.kept_images import KeptImages
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.image_ids import GOLDEN
from pulumi_salt_host.protocol.images import Loan
from pulumi_salt_host.protocol.words import nearest
from pulumi_salt_host.storage.formats import MIB, DiskImage, inspect_image
from pulumi_salt_host.storage.image_reading import DISKS, ImageKind
from pulumi_salt_host.storage.unpacking import Unpacker


class PoolImages(ImageStore):
    def __init__(self, driver: LibvirtDriver, task: Task) -> None:
        self._hypervisor = driver.hypervisor
        super().__init__(driver, task, DISKS, ImageKind(Unpacker.disk, inspect_image), self._hypervisor.storage)

    def pool_for(self, *candidates: str | None) -> str:
        return self._hypervisor.storage.files_pool(*candidates, self._hypervisor.default_pool)

    def own_pool(self, image_format: str, given: str | None, *usual: str | None) -> str:
        storage = self._hypervisor.storage
        name = self.pool_for(given) if given else self.pool_for(*usual)
        for pool_name in filter(None, (given, name)):
            storage.require_pool(pool_name)
        if image_format == GOLDEN and name not in storage.folders:
            reason = "other hosts can read a golden image only from a pool of files"
            raise HostError(Code.INVALID, f"storagePool: {reason}; name one. {nearest('', storage.folders)}")
        return name

    def free_in(self, pool: str) -> int:
        found = self._hypervisor.storage.pool(pool)
        return found.room()[1] // MIB if found.handle else free_at(Path(found.folder))

    def uri(self, path: str) -> str | None:
        if self._hypervisor.storage.volume(path) is None:
            return None
        return self._hypervisor.settings.get("migration_uri") or f"qemu+ssh://{socket.getfqdn()}/system?no_tty=1"

    def borrowed(self, loan: Loan) -> Iterator[bytes]:
        if not (uri := loan["uri"]):
            yield from super().borrowed(loan)
            return
        transfer.check_uri(uri, self._hypervisor.settings.get("migration_uri") or "")
        try:
            there = libvirt.open(uri)
        except libvirt.libvirtError as error:
            raise HostError(
                Code.FAILED,
                f"this host cannot reach the other host's libvirt at {uri} ({error}). "
                "Give root access there, or set pulumi:libvirt:migration_uri on that host",
            ) from None
        with closing(there):
            stream = there.newStream()
            there.storageVolLookupByPath(loan["path"]).download(stream, 0, 0)
            try:
                while chunk := stream.recv(STREAM_BYTES):
                    yield chunk
            except BaseException:
                with suppress(libvirt.libvirtError):
                    stream.abort()
                raise
            stream.finish()

    def ask_peers(self, paths: Collection[str]) -> None:
        self._hypervisor.sharing.ask(paths, self.task)

    def is_used(self, path: str) -> bool:
        sharing = self._hypervisor.sharing
        is_elsewhere = not sharing.is_settled(path, self.task) or any(sharing.users(path, self.task))
        return bool(is_elsewhere or self._hypervisor.usage().user_of(path))

    def check_guest(self, guest: Guest, is_as_it_will_be: bool) -> None:
        RootDisk(self._hypervisor, guest.record, self.task).check(is_as_it_will_be)

    def pool_of_guest(self, guest: Guest) -> str | None:
        return RootDisk(self._hypervisor, guest.record, self.task).pool()

    def room_for_guest(self, guest: Guest) -> int:
        return RootDisk(self._hypervisor, guest.record, self.task).allocation()

    def copy_root(self, guest: Guest, path: str) -> DiskImage:
        return RootDisk(self._hypervisor, guest.record, self.task).copy_to(path)


def handler(driver: LibvirtDriver, task: Task) -> KeptImages:
    return KeptImages(PoolImages(driver, task))
