"""Our own copy of each image. A copy lasts as long as something depends on it."""

import hashlib
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Protocol, TypedDict

from pulumi_salt_host.core.context import MinionContext
from pulumi_salt_host.core.files import file_name, locked, read_json, write_json
from pulumi_salt_host.core.task import Task
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.properties import GuestProperties
from pulumi_salt_host.protocol.words import algorithm_of, as_checksum
from pulumi_salt_host.storage.checksums import expected_checksum
from pulumi_salt_host.storage.image_reading import ImageKind, Reading
from pulumi_salt_host.storage.image_sources import Source, source_of

FORMAT = 1


class CachedImage(TypedDict, total=False):
    format: int
    path: str
    version: str
    # The root disks that depend on it, or are about to.
    users: list[str]
    # These are missing until the copy is whole.
    digest: str
    diskFormat: str
    size: int
    # Its file's length and time of change, by which a write to it is seen.
    stamp: str


class Storage(Protocol):
    def pool_of(self, path: str) -> str | None: ...
    def new_path(self, pool: str, stem: str, extension: str) -> str: ...
    def exists(self, path: str) -> bool: ...
    def store(self, path: str, chunks: Iterable[bytes]) -> None: ...
    def delete(self, path: str) -> None: ...


def _stamp(path: str) -> str:
    with suppress(PermissionError):
        status = os.stat(path)
        return f"{status.st_size} {status.st_mtime_ns}"
    return ""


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
        """`wanted` has its checksum, if any."""
        source, checksum = source_of(image, self._context), expected_checksum(wanted, image, self._context)
        version = checksum or source.version()
        with task.lock(f"image {pool} {version}", "waiting for the image, which another guest is fetching"):
            return self.claim(version, pool, user) or self._fetch(source, checksum, version, pool, user, task)

    def claim(self, version: str, pool: str, user: str) -> CachedImage | None:
        """`version` may be a digest."""
        with locked(self._context.state_folder, "images"):
            for entry in self.copies(version, pool):
                if self._is_unchanged(entry):
                    entry["users"].append(user)
                    write_json(self._file(entry), entry)
                    return entry
        return None

    def copies(self, version: str, pool: str) -> Iterator[CachedImage]:
        for entry in filter(None, self._entries()):
            if (
                "digest" in entry
                and (version == entry["digest"] or file_name(version) == entry["version"])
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
            known = read_json(self._file(entry), FORMAT) or {}
            write_json(self._file(entry), {**entry, "users": sorted({*known.get("users", []), user})})

    def release(self, user: str, is_used: Callable[[str], object]) -> None:
        with locked(self._context.state_folder, "images"):
            for entry in self._entries():
                if user in entry["users"]:
                    entry["users"].remove(user)
                    write_json(self._file(entry), entry)
                if not entry["users"] and self._storage.pool_of(entry["path"]) is not None:
                    with _flocked(entry["path"], exclusive=True) as is_free:
                        if is_free and not is_used(entry["path"]):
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
            if entry and "digest" in entry and "stamp" not in entry:
                _make_read_only(entry["path"])

    def _is_unchanged(self, entry: CachedImage) -> bool:
        """A QEMU that runs as root can write it all the same."""
        path = entry["path"]
        if "stamp" not in entry and os.access(path, os.R_OK):
            _make_read_only(path)
            digest = hashlib.new(algorithm_of(entry["digest"]))
            with open(path, "rb") as file:
                for chunk in iter(lambda: file.read(1024**2), b""):
                    digest.update(chunk)
            entry["stamp"] = _stamp(path) if as_checksum(digest.hexdigest()) == entry["digest"] else "changed"
            write_json(self._file(entry), entry)
        return entry.get("stamp", _stamp(path)) == _stamp(path)

    def _fetch(
        self, source: Source, checksum: str | None, version: str, pool: str, user: str, task: Task
    ) -> CachedImage:
        path = self._storage.new_path(pool, "pulumi-salt-image", "img")
        # Entered first, so that releasing the user also removes a copy that broke off.
        entry: CachedImage = {"format": FORMAT, "path": path, "version": file_name(version), "users": [user]}
        task.report("fetching the image")
        with source.open() as content:
            write_json(self._file(entry), entry)
            reading = Reading(content, checksum, self._kind, self._context, task)
            self._storage.store(path, reading.chunks())
        entry.update({"digest": reading.digest, "diskFormat": reading.image.format, "size": reading.image.size})
        _make_read_only(path)
        entry["stamp"] = _stamp(path)
        write_json(self._file(entry), entry)
        return entry

    def _file(self, entry: CachedImage) -> Path:
        return self._folder / f"{file_name(entry['path'])}.json"

    def _entries(self) -> Iterator[CachedImage]:
        return (read_json(path, FORMAT) for path in sorted(self._folder.glob("*.json")))
