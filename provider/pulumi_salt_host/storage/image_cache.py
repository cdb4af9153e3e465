"""Our own copy of each image. A copy lasts as long as something depends on it."""

import hashlib
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Protocol, TypedDict

from pulumi_salt_host.core.context import MinionContext
from pulumi_salt_host.core.files import file_name, locked, read_json, write_json
from pulumi_salt_host.core.task import Task
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.image_ids import ImageId, image_id, is_image_with
from pulumi_salt_host.protocol.properties import GuestProperties
from pulumi_salt_host.protocol.words import algorithm_of, as_checksum
from pulumi_salt_host.storage import image_requests
from pulumi_salt_host.storage.checksums import expected_checksum
from pulumi_salt_host.storage.image_reading import ISOS, ImageKind, Reading
from pulumi_salt_host.storage.image_sources import Source, source_of

FORMAT = 1
FILE_STEM = "pulumi-salt-image"
# How a user begins that is an Image.
KEPT_BY = "Image "
_RESERVED = "reserved"
_RESERVED_SECONDS = 24 * 3600


class CachedImage(TypedDict, total=False):
    format: int
    path: str
    version: str
    # The root disks that depend on it or are about to, the Images that keep it, and reservations.
    users: list[str]
    # These are missing until the copy is whole.
    digest: str
    diskFormat: str
    size: int
    # Its file's length and time of change, by which a write to it is seen.
    stamp: str
    # Only in a copy of an Image: both sums of the published file, and the SHA-256 of the file that is stored.
    sums: list[str]
    storedDigest: str
    # An Image of another host on its pool may keep it, so it is that host's to delete.
    isLent: bool


class Storage(Protocol):
    def pool_of(self, path: str) -> str | None: ...
    def new_path(self, pool: str, stem: str, extension: str) -> str: ...
    def exists(self, path: str) -> bool: ...
    def store(self, path: str, chunks: Iterable[bytes]) -> None: ...
    def delete(self, path: str) -> None: ...


def reservation(token: str) -> str:
    """A user that stands in until a disk or an Image claims the copy. It ends by itself, in case none does."""
    return f"{_RESERVED} {file_name(token)} {int(time.time()) + _RESERVED_SECONDS}"


def _is_reservation(user: str) -> bool:
    return user.startswith(f"{_RESERVED} ")


def _outlasts(user: str, released: str) -> bool:
    if not _is_reservation(user):
        return user != released
    _, token, end = user.split()
    return not released.startswith(f"{_RESERVED} {token} ") and time.time() < int(end)


def _is_copy_of(entry: CachedImage, version: str) -> bool:
    return "digest" in entry and (
        version in (entry["digest"], *entry.get("sums", []))
        or file_name(version) == entry["version"]
        or is_image_with(version, entry["digest"])
    )


def _entries(context: MinionContext) -> Iterator[CachedImage]:
    paths = sorted((context.state_folder / "images").glob("*.json"))
    return filter(None, (read_json(path, FORMAT) for path in paths))


def size_of_copy(context: MinionContext, image: ImageId) -> int | None:
    """None if this machine has none."""
    for entry in (entry for entry in _entries(context) if _is_copy_of(entry, str(image))):
        with suppress(FileNotFoundError):
            if entry.get("stamp") == _stamp(entry["path"]):
                return entry["size"]
    return None


def _stamp(path: str) -> str:
    with suppress(PermissionError):
        status = os.stat(path)
        return f"{status.st_size} {status.st_mtime_ns}"
    return ""


def _digest_of(path: str, algorithm: str, checkpoint: Callable[[], None] = lambda: None) -> str:
    digest = hashlib.new(algorithm)
    with open(path, "rb") as file:
        for chunk in iter(lambda: file.read(1024**2), b""):
            checkpoint()
            digest.update(chunk)
    return as_checksum(digest.hexdigest())


def _make_read_only(path: str) -> None:
    """`virsh blockcommit` writes into the lowest file of a chain, unless it is told another."""
    with suppress(PermissionError, FileNotFoundError):
        if (mode := stat.S_IMODE(os.stat(path).st_mode)) & 0o222:
            os.chmod(path, mode & ~0o222)


@contextmanager
def _flocked(path: str, exclusive: bool) -> Iterator[bool]:
    """On the copy itself, which all hosts on its pool see. False if it is wanted alone and another has it."""
    import fcntl

    with ExitStack() as stack:
        is_free = True
        try:
            # NFS gives an exclusive lock only to a writer.
            file = stack.enter_context(open(path, "r+b" if exclusive and os.access(path, os.W_OK) else "rb"))
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB if exclusive else fcntl.LOCK_SH)
        except BlockingIOError:
            is_free = False
        except OSError:
            # It is gone or closed to this user, or its file system has no locks.
            pass
        yield is_free


class ImageCache:
    def __init__(self, context: MinionContext, storage: Storage, kind: ImageKind) -> None:
        self._kind = kind
        self._context = context
        self._storage = storage
        self._folder = context.state_folder / "images"

    def obtain(self, image: str, wanted: GuestProperties, pool: str, user: str, task: Task) -> CachedImage:
        """`wanted` has its checksum, if any. It raises for an Image until the provider has brought that."""
        if kept := image_id(image):
            image_requests.require_format(kept, self._kind.formats)
            if not (found := self.claim(image, pool, user)):
                raise image_requests.lacking(kept, pool)
            return {**found, "digest": wanted.get("imageChecksum", kept.checksum)}
        source, checksum = source_of(image, self._context), expected_checksum(wanted, image, self._context)
        version = checksum or source.version()
        with task.lock(f"image {pool} {version}", "waiting for the image, which another guest is fetching"):
            return self.claim(version, pool, user) or self._fetch(source, checksum, version, pool, user, task)

    def claim(self, version: str, pool: str, user: str) -> CachedImage | None:
        """`version` may be a digest, or the id of an Image."""
        with locked(self._context.state_folder, "images"):
            for entry in self.copies(version, pool):
                if self._is_unchanged(entry):
                    self._add_user(entry, user)
                    return {**entry, "digest": version} if version in entry.get("sums", []) else entry
        return None

    def copies(self, version: str, pool: str) -> Iterator[CachedImage]:
        for entry in self._entries():
            if (
                _is_copy_of(entry, version)
                # Or a CD would pass for a disk once it has been fetched, and a disk for a CD.
                and (entry.get("diskFormat") == "iso") == (self._kind is ISOS)
                and self._storage.pool_of(entry["path"]) == pool
                and self._storage.exists(entry["path"])
            ):
                yield entry

    def used_by(self, user: str) -> CachedImage | None:
        with locked(self._context.state_folder, "images"):
            return next((entry for entry in self._entries() if user in entry["users"]), None)

    def share(self, entry: CachedImage, user: str) -> None:
        """Another host's copy in a pool that both have. Whichever is the last to need it deletes it."""
        with locked(self._context.state_folder, "images"):
            known: CachedImage = read_json(self._file(entry), FORMAT) or CachedImage()
            shared: CachedImage = {**entry, "users": sorted({*known.get("users", []), user})}
            if "sums" in known:
                shared = {**known, "users": shared["users"]}
            elif shared.pop("sums", None):
                shared["isLent"] = True
            write_json(self._file(entry), shared)

    def release(self, user: str, is_used: Callable[[str], object], but: str | None = None) -> None:
        """`but` is the path of a copy that keeps this user."""
        with locked(self._context.state_folder, "images"):
            for entry in (entry for entry in self._entries() if entry["path"] != but):
                if (users := [other for other in entry["users"] if _outlasts(other, user)]) != entry["users"]:
                    entry["users"] = users
                    write_json(self._file(entry), entry)
                if not users and entry.get("isLent"):
                    self._file(entry).unlink()
                elif not users and self._storage.pool_of(entry["path"]) is not None:
                    with _flocked(entry["path"], exclusive=True) as is_free:
                        if is_free and not ("digest" in entry and is_used(entry["path"])):
                            self._storage.delete(entry["path"])
                            self._file(entry).unlink()

    @contextmanager
    def held(self, entry: CachedImage) -> Iterator[None]:
        """Until a disk names it, since another host on its pool does not see our entry."""
        with _flocked(entry["path"], exclusive=False):
            if not self._storage.exists(entry["path"]):
                raise HostError(Code.FAILED, "image: another host deleted its copy just now; run this again")
            yield

    def protect_all(self) -> None:
        """The first release left its copies open to writes."""
        for entry in self._entries():
            if "digest" in entry and "stamp" not in entry:
                _make_read_only(entry["path"])

    def kept_by_images(self) -> list[str]:
        """The paths of the copies that no disk may depend on, and that must stay all the same."""
        return [entry["path"] for entry in self._entries() if any(user.startswith(KEPT_BY) for user in entry["users"])]

    def kept_only_for(self, user: str) -> list[str]:
        """The paths of the whole copies that would go with it."""
        own = (entry for entry in self._entries() if not all(_outlasts(other, user) for other in entry["users"]))
        return [e["path"] for e in own if "digest" in e and not any(_outlasts(other, user) for other in e["users"])]

    def verified(self, version: str) -> Iterator[CachedImage]:
        """The copies of an Image, in any pool, that are as they were when their sums were taken."""
        return (entry for entry in self._summed(version) if entry["stamp"] == _stamp(entry["path"]))

    def verify_again(self, version: str, task: Task) -> None:
        """A copy that was touched, or restored from a backup, may have its content all the same."""
        for entry in self._summed(version):
            if (stamp := _stamp(entry["path"])) != entry["stamp"]:
                task.report("checking its copy")
                if _digest_of(entry["path"], "sha256", task.checkpoint) == entry["storedDigest"]:
                    _make_read_only(entry["path"])
                    self._amend(entry, {"stamp": stamp})

    def claim_verified(self, version: str, pool: str, user: str) -> CachedImage | None:
        with locked(self._context.state_folder, "images"):
            for entry in self.verified(version):
                if self._storage.pool_of(entry["path"]) == pool:
                    self._add_user(entry, user)
                    return entry
        return None

    def add_user(self, entry: CachedImage, user: str) -> None:
        with locked(self._context.state_folder, "images"):
            self._add_user(self._current(entry), user)

    def add(self, pool: str, user: str, fill: Callable[[str], CachedImage]) -> CachedImage:
        """`fill` makes the file at that path, and returns what it has found out."""
        path = self._storage.new_path(pool, FILE_STEM, "img")
        # Entered first, so that releasing the user also removes a copy that broke off.
        entry: CachedImage = {"format": FORMAT, "path": path, "version": "", "users": [user]}
        write_json(self._file(entry), entry)
        found = fill(path)
        _make_read_only(path)
        return self._amend(entry, {**found, "stamp": _stamp(path)})

    def _amend(self, entry: CachedImage, news: CachedImage) -> CachedImage:
        with locked(self._context.state_folder, "images"):
            amended: CachedImage = {**self._current(entry), **news}
            write_json(self._file(entry), amended)
        return amended

    def _current(self, entry: CachedImage) -> CachedImage:
        known: CachedImage | None = read_json(self._file(entry), FORMAT)
        if known is None:
            raise HostError(Code.FAILED, "image: the host's copy was deleted just now; run this again")
        return known

    def _summed(self, version: str) -> Iterator[CachedImage]:
        for entry in self._entries():
            is_ours = "sums" in entry and self._storage.pool_of(entry["path"]) is not None
            if is_ours and _is_copy_of(entry, version) and self._storage.exists(entry["path"]):
                yield entry

    def _add_user(self, entry: CachedImage, user: str) -> None:
        others = (other for other in entry["users"] if _is_reservation(user) or not _is_reservation(other))
        entry["users"] = list(dict.fromkeys([*others, user]))
        write_json(self._file(entry), entry)

    def _is_unchanged(self, entry: CachedImage) -> bool:
        """A QEMU that runs as root can write it all the same."""
        path = entry["path"]
        if "stamp" not in entry and os.access(path, os.R_OK):
            _make_read_only(path)
            is_whole = _digest_of(path, algorithm_of(entry["digest"])) == entry["digest"]
            entry["stamp"] = _stamp(path) if is_whole else "changed"
            write_json(self._file(entry), entry)
        return entry.get("stamp", _stamp(path)) == _stamp(path)

    def _fetch(
        self, source: Source, checksum: str | None, version: str, pool: str, user: str, task: Task
    ) -> CachedImage:
        def fill(path: str) -> CachedImage:
            reading = Reading(content, checksum, self._kind, self._context, task)
            self._storage.store(path, reading.chunks())
            found = reading.image
            return {
                "version": file_name(version),
                "digest": reading.digest,
                "diskFormat": found.format,
                "size": found.size,
            }

        task.report("fetching the image")
        with source.open() as content:
            return self.add(pool, user, fill)

    def _file(self, entry: CachedImage) -> Path:
        return self._folder / f"{file_name(entry['path'])}.json"

    def _entries(self) -> Iterator[CachedImage]:
        return _entries(self._context)
