"""How a host gets, keeps and lets go of its copies of Images.

Here they lie on the minion, as they are published. A driver with pools of its own keeps them there.
"""

import errno
import os
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, cast

from pulumi_salt_host.core.task import Task
from pulumi_salt_host.guests.driver import Driver, Guest
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.image_ids import ARCHIVE, GOLDEN, ImageId
from pulumi_salt_host.protocol.images import Loan
from pulumi_salt_host.protocol.properties import GuestProperties
from pulumi_salt_host.protocol.words import format_size
from pulumi_salt_host.storage import archives
from pulumi_salt_host.storage.carried_files import CarriedFile
from pulumi_salt_host.storage.checksums import expected_checksum
from pulumi_salt_host.storage.formats import HEAD_BYTES, MIB, DiskImage, in_mib
from pulumi_salt_host.storage.image_cache import CachedImage, ImageCache, Storage, reservation
from pulumi_salt_host.storage.image_probing import Probed, probe
from pulumi_salt_host.storage.image_reading import ImageKind, Reading
from pulumi_salt_host.storage.image_sources import source_of
from pulumi_salt_host.storage.summing import SummedFile, Sums

_SUMS = ("sha256", "sha512")


def _as_image(source: str, checksum: str | None) -> GuestProperties:
    if not checksum:
        return {"image": source}
    return (
        {"image": source, "imageSums": checksum} if "://" in checksum else {"image": source, "imageChecksum": checksum}
    )


def free_at(folder: Path) -> int:
    """In MiB. The folder may be made only with its first file."""
    return shutil.disk_usage(next(filter(Path.exists, (folder, *folder.parents)))).free // MIB


@contextmanager
def as_source() -> Iterator[None]:
    """What reads an image blames a guest's properties."""
    try:
        yield
    except HostError as error:
        name, _, rest = error.message.partition(": ")
        if own := {"image": "source", "imageChecksum": "checksum"}.get(name):
            raise HostError(error.code, f"{own}: {rest}") from None
        raise


class ImageStore:
    def __init__(
        self, driver: Driver, task: Task, stored: ImageKind, probed: ImageKind, storage: Storage | None = None
    ) -> None:
        self.driver = driver
        self.task = task
        self.storage = storage or archives.Archives(driver.context.state_folder)
        self.cache = ImageCache(driver.context, self.storage, stored)
        self._stored = stored
        self._probed = probed

    def pool_for(self, *candidates: str | None) -> str:
        """The first that can hold a copy, or else the host's usual place."""
        return archives.POOL

    def own_pool(self, image_format: str, given: str | None, *usual: str | None) -> str:
        """Where an Image keeps its copy. It refuses a pool that the host lacks."""
        if given:
            title = self.driver.declaration.title
            raise HostError(Code.INVALID, f"storagePool: for {title} an image is kept on the minion; remove it")
        return archives.POOL

    def free_in(self, pool: str) -> int:
        return free_at(self.driver.context.state_folder)

    def require_room(self, pool: str, least: int) -> None:
        """Thin disks that share the room would stop their guests."""
        if least and (free := self.free_in(pool)) < least:
            sizes = f"{format_size(free)} free, and a copy of the image takes {format_size(least)}"
            raise HostError(Code.REFUSED, f"{self._place(pool)} has {sizes}; make room")

    def uri(self, path: str) -> str | None:
        """Where other hosts can read that copy."""
        return None

    def borrowed(self, loan: Loan) -> Iterator[bytes]:
        return CarriedFile(self.driver.context.state_folder, loan["path"]).take()

    def ask_peers(self, paths: Collection[str]) -> None:
        """Before those copies are deleted."""

    def is_used(self, path: str) -> bool:
        """By anything that the cache does not know of."""
        return False

    def measure(self, path: str, found: DiskImage) -> int:
        return found.size

    def check_guest(self, guest: Guest, is_as_it_will_be: bool) -> None:
        """Refuses what `copy_root` would fail on. An earlier step of the run may start or stop the guest."""
        raise HostError(Code.REFUSED, "fromGuest: only libvirt and LXC have that; give source")

    def pool_of_guest(self, guest: Guest) -> str | None:
        return None

    def room_for_guest(self, guest: Guest) -> int:
        """The most that its copy takes, or 0 if only the copy can tell."""
        return 0

    def copy_root(self, guest: Guest, path: str) -> DiskImage:
        """To a new file, as of one moment, and without what proves to be that guest."""
        raise NotImplementedError

    def probe(self, source: str, checksum: str | None) -> Probed:
        return probe(_as_image(source, checksum), self.driver.context, self._probed, self.task)

    def fetch(self, source: str, checksum: str | None, pool: str, token: str) -> CachedImage:
        """Each way to a copy reserves it under the token."""
        context = self.driver.context
        expected = expected_checksum(_as_image(source, checksum), source, context)

        def fill(path: str) -> CachedImage:
            published, stored = Sums(*_SUMS), Sums("sha256")
            self.task.report("fetching the image")
            with source_of(source, context).open() as content:
                summed = replace(content, file=cast(BinaryIO, SummedFile(content.file, published)))
                reading = Reading(summed, expected, self._stored, context, self.task)
                self.storage.store(path, stored.passing(reading.chunks()))
            found = replace(reading.image, size=self.measure(path, reading.image))
            return _described(published.checksums, stored.checksums[0], found)

        known = expected and self.cache.claim_verified(expected, pool, reservation(token))
        return known or self._add(pool, token, fill)

    def take(self, guest: Guest, pool: str, token: str) -> CachedImage:
        def fill(path: str) -> CachedImage:
            found, sums = self.copy_root(guest, path), Sums(*_SUMS)
            self.task.report("taking its checksum")
            with open(path, "rb") as file:
                for chunk in self._chunks_of(file):
                    sums.add(chunk)
                os.fsync(file.fileno())
            return _described(sums.checksums, sums.checksums[0], found)

        self.require_room(pool, self.room_for_guest(guest))
        return self._add(pool, token, fill)

    def provide(self, image: ImageId, source: str | None, loan: Loan | None, pool: str, token: str) -> CachedImage:
        """From this host's own copies if it can, else from the loan, else from the source. ABSENT asks for a loan."""
        with self.task.lock(f"image {pool} {image.checksum}", "waiting for the image, which is being fetched"):
            self.cache.verify_again(str(image), self.task)
            if found := self.cache.claim_verified(str(image), pool, reservation(token)):
                return found
            if own := self.loan_of(image):
                with open(own["path"], "rb") as file:
                    return self._copy(image, own, self._chunks_of(file), pool, token)
            if loan:
                return self._copy(image, loan, self.borrowed(loan), pool, token)
            if not source:
                raise HostError(Code.ABSENT, "the host has no whole copy of the image")
            try:
                with as_source():
                    return self.fetch(source, image.checksum, pool, token)
            except HostError as error:
                if error.code not in (Code.INVALID, Code.FAILED):
                    raise
                raise HostError(Code.ABSENT, error.message) from None

    def loan_of(self, image: ImageId) -> Loan | None:
        for entry in sorted(self.cache.verified(str(image)), key=lambda entry: not self.uri(entry["path"])):
            return {
                "driver": self.driver.name,
                "path": entry["path"],
                "digest": entry["storedDigest"],
                "length": os.path.getsize(entry["path"]),
                "stored": in_mib(os.stat(entry["path"]).st_blocks * 512),
                "sums": entry["sums"],
                "size": entry["size"],
                "uri": self.uri(entry["path"]),
            }
        return None

    def let_go(self, user: str, but: str | None = None) -> None:
        self.ask_peers([path for path in self.cache.kept_only_for(user) if path != but])
        self.cache.release(user, self.is_used, but)

    def _copy(self, image: ImageId, loan: Loan, chunks: Iterator[bytes], pool: str, token: str) -> CachedImage:
        def fill(path: str) -> CachedImage:
            stored = Sums("sha256")
            self.storage.store(path, self._reporting(stored.passing(chunks), loan["length"]))
            # Only a file that was unpacked has another sum than the id tells.
            expected = image.checksum if image.format in (GOLDEN, ARCHIVE) else loan["digest"]
            if stored.checksums != [expected] or ImageId.of(image.format, image.key, loan["sums"]) != image:
                raise HostError(Code.FAILED, f"the copy of {loan['path']} does not have its checksum")
            with open(path, "rb") as file:
                found = self._stored.inspect(file.read(HEAD_BYTES), loan["length"], loan["path"])
            return _described(loan["sums"], expected, replace(found, size=loan["size"]))

        self.require_room(pool, loan["stored"])
        return self._add(pool, token, fill)

    def _add(self, pool: str, token: str, fill: Callable[[str], CachedImage]) -> CachedImage:
        try:
            return self.cache.add(pool, reservation(token), fill)
        except Exception as error:
            self.cache.release(reservation(token), self.is_used)
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise HostError(
                    Code.REFUSED, f"{self._place(pool)} has no room for a copy of the image; make room"
                ) from None
            raise

    def _place(self, pool: str) -> str:
        return str(self.driver.context.state_folder) if pool == archives.POOL else f'storagePool: the pool "{pool}"'

    def _reporting(self, chunks: Iterator[bytes], length: int) -> Iterator[bytes]:
        received = 0
        for chunk in chunks:
            received += len(chunk)
            self.task.report(f"copying the image: {100 * received // max(length, 1)}%")
            self.task.checkpoint()
            yield chunk

    def _chunks_of(self, file: BinaryIO) -> Iterator[bytes]:
        while chunk := file.read(MIB):
            self.task.checkpoint()
            yield chunk


def _described(sums: list[str], stored: str, found: DiskImage) -> CachedImage:
    return {"digest": sums[0], "sums": sums, "storedDigest": stored, "diskFormat": found.format, "size": found.size}
