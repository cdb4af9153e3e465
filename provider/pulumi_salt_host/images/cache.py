"""Our own copy of each image. A copy lasts as long as something depends on it."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Protocol, TypedDict

from pulumi_salt_host.contract.properties import GuestProperties
from pulumi_salt_host.files import file_name, locked, read_json, write_json
from pulumi_salt_host.images.checksums import expected_checksum
from pulumi_salt_host.images.reading import ImageKind, Reading
from pulumi_salt_host.images.sources import Source, source_of
from pulumi_salt_host.site import Site
from pulumi_salt_host.task import Task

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


class Storage(Protocol):
    def pool_of(self, path: str) -> str | None: ...
    def new_path(self, pool: str, stem: str, extension: str) -> str: ...
    def exists(self, path: str) -> bool: ...
    def store(self, path: str, chunks: Iterable[bytes]) -> None: ...
    def delete(self, path: str) -> None: ...


class ImageCache:
    def __init__(self, site: Site, storage: Storage, kind: ImageKind) -> None:
        self._kind = kind
        self._site = site
        self._storage = storage
        self._folder = site.state_folder / "images"

    def obtain(self, image: str, wanted: GuestProperties, pool: str, user: str, task: Task) -> CachedImage:
        """`wanted` has its checksum, if any."""
        source, checksum = source_of(image, self._site), expected_checksum(wanted, image, self._site)
        version = checksum or source.version()
        with task.lock(f"image {pool} {version}", "waiting for the image, which another guest is fetching"):
            return self.claim(version, pool, user) or self._fetch(source, checksum, version, pool, user, task)

    def claim(self, version: str, pool: str, user: str) -> CachedImage | None:
        """`version` may be a digest."""
        with locked(self._site.state_folder, "images"):
            for entry in self._entries():
                if (
                    "digest" in entry
                    and (version == entry["digest"] or file_name(version) == entry["version"])
                    and self._storage.pool_of(entry["path"]) == pool
                    and self._storage.exists(entry["path"])
                ):
                    entry["users"].append(user)
                    write_json(self._file(entry), entry)
                    return entry
        return None

    def used_by(self, user: str) -> CachedImage | None:
        with locked(self._site.state_folder, "images"):
            return next((entry for entry in self._entries() if user in entry["users"]), None)

    def share(self, entry: CachedImage, user: str) -> None:
        """Another host's copy in a pool that both have. Whichever is the last to need it deletes it."""
        with locked(self._site.state_folder, "images"):
            known = read_json(self._file(entry), FORMAT) or {}
            write_json(self._file(entry), {**entry, "users": sorted({*known.get("users", []), user})})

    def release(self, user: str, is_used: Callable[[str], object]) -> None:
        with locked(self._site.state_folder, "images"):
            for entry in self._entries():
                if user in entry["users"]:
                    entry["users"].remove(user)
                    write_json(self._file(entry), entry)
                is_reachable = self._storage.pool_of(entry["path"]) is not None
                if not entry["users"] and is_reachable and not is_used(entry["path"]):
                    self._storage.delete(entry["path"])
                    self._file(entry).unlink()

    def _fetch(
        self, source: Source, checksum: str | None, version: str, pool: str, user: str, task: Task
    ) -> CachedImage:
        path = self._storage.new_path(pool, "pulumi-salt-image", "img")
        # Entered first, so that releasing the user also removes a copy that broke off.
        entry: CachedImage = {"format": FORMAT, "path": path, "version": file_name(version), "users": [user]}
        task.report("fetching the image")
        with source.open() as content:
            write_json(self._file(entry), entry)
            reading = Reading(content, checksum, self._kind, self._site, task)
            self._storage.store(path, reading.chunks())
        entry.update({"digest": reading.digest, "diskFormat": reading.image.format, "size": reading.image.size})
        write_json(self._file(entry), entry)
        return entry

    def _file(self, entry: CachedImage) -> Path:
        return self._folder / f"{file_name(entry['path'])}.json"

    def _entries(self) -> Iterator[CachedImage]:
        return (read_json(path, FORMAT) for path in sorted(self._folder.glob("*.json")))
