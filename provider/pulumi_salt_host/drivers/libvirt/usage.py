"""Who needs a file. libvirt deletes a volume without asking that, even under a running guest."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

from pulumi_salt_host.drivers.libvirt.bindings import libvirt
from pulumi_salt_host.drivers.libvirt.deadlines import Deadlines
from pulumi_salt_host.drivers.libvirt.definition import Definition
from pulumi_salt_host.drivers.libvirt.domain import Domain
from pulumi_salt_host.drivers.libvirt.storage import Storage
from pulumi_salt_host.images.formats import backing_file

# By file: each user's name, and its path if it is an overlay.
Users = dict[str, list[tuple[str, str | None]]]
_scanning = threading.Lock()
_last_scans: dict[str, tuple[float, Users]] = {}


class Usage:
    """As it is when first asked."""

    def __init__(self, connection: libvirt.virConnect, uri: str, storage: Storage, deadlines: Deadlines) -> None:
        self._deadlines = deadlines
        self._uri = uri
        self._connection = connection
        self._storage = storage

    def user_of(self, path: str) -> str | None:
        """A domain that has it, or a file that is an overlay of it."""
        return next((name for name, user in self._users.get(os.path.realpath(path), []) if self._remains(user)), None)

    def _remains(self, overlay: str | None) -> bool:
        return overlay is None or self._storage.exists(overlay)

    @cached_property
    def _users(self) -> Users:
        """A scan reads every guest. One that began after the question answers it as well as a new one."""
        asked, uri = time.monotonic(), self._uri
        with _scanning:
            if uri not in _last_scans or _last_scans[uri][0] <= asked:
                _last_scans[uri] = time.monotonic(), self._scan()
            return _last_scans[uri][1]

    def _scan(self) -> Users:
        users: Users = {}
        unread = list(self._pool_files())
        for domain in self._definitions():
            for path in map(self._storage.path_of, domain.drives):
                users.setdefault(os.path.realpath(path), []).append((f'the guest "{domain.name}"', None))
                unread.append(path)
        read = set()
        while unread:
            path = unread.pop()
            if path not in read and (backing := self._backing(path)):
                users.setdefault(os.path.realpath(backing), []).append((path, path))
                unread.append(backing)
            read.add(path)
        return users

    def _definitions(self) -> Iterator[Definition]:
        for handle in self._connection.listAllDomains():
            try:
                yield (domain := Domain(handle, self._deadlines)).config()
                if handle.ID() != -1:
                    yield domain.live()
            except libvirt.libvirtError as error:
                if error.get_error_code() != libvirt.VIR_ERR_NO_DOMAIN:
                    raise

    def _pool_files(self) -> Iterator[str]:
        for pool, folder in self._storage.folders.items():
            try:
                names = [entry.name for entry in os.scandir(folder) if entry.is_file()]
            except FileNotFoundError:
                names = []
            except PermissionError:
                names = self._connection.storagePoolLookupByName(pool).listVolumes()
            yield from (f"{folder}/{name}" for name in names)

    def _backing(self, path: str) -> str | None:
        # It may be gone by now, or be no file at all.
        with suppress(OSError):
            if backing := backing_file(self._storage.head(path)):
                return os.path.join(os.path.dirname(path), backing)
        return None
