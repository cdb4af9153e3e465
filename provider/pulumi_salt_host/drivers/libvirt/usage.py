"""Who needs a file. libvirt deletes a volume without asking that, even under a running guest."""

import os
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element
from xml.parsers.expat import ExpatError

from pulumi_salt_host.drivers.libvirt.bindings import libvirt
from pulumi_salt_host.drivers.libvirt.deadlines import Deadlines
from pulumi_salt_host.drivers.libvirt.definition import Disk
from pulumi_salt_host.drivers.libvirt.domain import Domain
from pulumi_salt_host.drivers.libvirt.file_links import FileLinks
from pulumi_salt_host.drivers.libvirt.markup import parse
from pulumi_salt_host.drivers.libvirt.storage import Storage
from pulumi_salt_host.storage.file_memo import FileMemo
from pulumi_salt_host.storage.references import paths_in

SYSTEM_URI = "qemu:///system"
_DEFINITIONS = "/etc/libvirt/qemu"
# Words for people and other programs, which QEMU never opens.
_NOTES = ("metadata", "description", "title")


class User(NamedTuple):
    description: str
    guest_id: str | None = None
    is_up: bool = False
    overlay: str | None = None
    """Its path, if the user is a file."""


Users = dict[str, list[User]]
_scanning = threading.Lock()
_last_scans: dict[tuple[str, bool], tuple[float, Users]] = {}


def resolved(path: str) -> str:
    return os.path.realpath(path) if path.startswith("/") else path


class Usage:
    """As it is when first asked."""

    def __init__(
        self, connection: libvirt.virConnect, uri: str, storage: Storage, deadlines: Deadlines, state_folder: Path
    ) -> None:
        self._state_folder = state_folder
        self._deadlines = deadlines
        self._uri = uri
        self._connection = connection
        self._storage = storage

    def user_of(self, path: str, other_than: str | None = None) -> str | None:
        for user in self.by_file.get(resolved(path), []):
            is_there = user.overlay is None or self._storage.exists(user.overlay)
            if is_there and not (other_than and user.guest_id == other_than):
                return user.description
        return None

    @cached_property
    def by_file(self) -> Users:
        return self._scanned(is_whole=True)

    @cached_property
    def guests_by_file(self) -> Users:
        """It spares reading every file of every pool."""
        return self._scanned(is_whole=False)

    def _scanned(self, is_whole: bool) -> Users:
        """A scan looks at every guest. One that began after the question answers it as well as a new one."""
        asked, key = time.monotonic(), (self._uri, is_whole)
        with _scanning:
            if key not in _last_scans or _last_scans[key][0] <= asked:
                _last_scans[key] = time.monotonic(), self._scan(is_whole)
            return _last_scans[key][1]

    def _scan(self, is_whole: bool) -> Users:
        memo = FileMemo(self._state_folder / "cache" / ("files.json" if is_whole else "guests.json"))
        files = FileLinks(self._storage, memo)
        users: Users = {}
        overlays = ((User(path, overlay=path), named) for path in self._pool_files() if (named := files.named_by(path)))
        for user, paths in (*self._guests(memo), *((*self._loop_devices(), *overlays) if is_whole else ())):
            for path in files.reached_from(paths):
                users.setdefault(path, []).append(user)
        memo.save()
        return users

    def _guests(self, memo: FileMemo) -> Iterator[tuple[User, Collection[str]]]:
        def listed(flag: int) -> dict[str, libvirt.virDomain]:
            return {handle.UUIDString(): handle for handle in self._connection.listAllDomains(flag)}

        # In one call, so that none is missed by starting or stopping meanwhile.
        guests = listed(0)
        with_snapshots = listed(libvirt.VIR_CONNECT_LIST_DOMAINS_HAS_SNAPSHOT)
        saved = listed(libvirt.VIR_CONNECT_LIST_DOMAINS_MANAGEDSAVE)
        asked = with_snapshots | saved | listed(libvirt.VIR_CONNECT_LIST_DOMAINS_ACTIVE)
        for guest_id in guests.keys() - asked.keys():
            stored = self._stored(handle := guests[guest_id], memo)
            if stored[:1] == [guest_id]:
                yield User(f'the guest "{handle.name()}"', guest_id), stored[1:]
            else:
                asked[guest_id] = handle
        for guest_id, handle in asked.items():
            domain, is_up = Domain(handle, self._deadlines), handle.ID() != -1
            try:
                config = domain.config()
                documents = [config.root, *([domain.live().root] if is_up or guest_id in saved else [])]
                for snapshot in handle.listAllSnapshots() if guest_id in with_snapshots else ():
                    documents.append(parse(snapshot.getXMLDesc()))
            except libvirt.libvirtError as error:
                if error.get_error_code() != libvirt.VIR_ERR_NO_DOMAIN:
                    raise
            else:
                paths = [path for document in documents for path in self._paths_in(document)]
                yield User(f'the guest "{config.name}"', guest_id, is_up), paths

    def _stored(self, handle: libvirt.virDomain, memo: FileMemo) -> list[str]:
        """A stopped guest's id and then its paths, for as long as libvirt's file of it is untouched. Else empty."""

        def read(path: str) -> list[str]:
            # They differ once the file is edited by hand, until libvirt restarts and loads that.
            roots = [parse(Path(path).read_text("utf-8")), Domain(handle, self._deadlines).config().root]
            sources = (source for root in roots for source in root.iter("source"))
            # Where such a disk lies depends on the pools of the moment.
            if any(source.attrib.keys() & {"volume", "protocol"} for source in sources):
                return []
            return [roots[0].findtext("uuid", ""), *{path for root in roots for path in self._paths_in(root)}]

        path = f"{_DEFINITIONS}/{handle.name()}.xml"
        try:
            return memo.read(path, os.stat(path), read) if self._uri == SYSTEM_URI else []
        except (OSError, ValueError, ExpatError, libvirt.libvirtError):
            return []

    def _paths_in(self, element: Element) -> Iterator[str]:
        """Anywhere, since libvirt has dozens of places for one, and QEMU's own arguments have more."""
        for text in (element.text or "", *element.attrib.values()):
            if "/" in text:
                yield from paths_in(text)
        for child in element:
            if child.tag == "source" and child.attrib.keys() & {"volume", "protocol"}:
                yield self._storage.path_of(Disk(element))
                if pool := self._storage.active.get(child.get("pool", "")):
                    yield f"{pool.folder}/{child.get('volume')}"
            if child.tag not in _NOTES:
                yield from self._paths_in(child)

    def _loop_devices(self) -> Iterator[tuple[User, set[str]]]:
        for file in Path("/sys/block").glob("loop*/loop/backing_file"):
            with suppress(OSError):
                yield User(f"/dev/{file.parents[1].name}"), {file.read_text().strip()}

    def _pool_files(self) -> Iterator[str]:
        for pool, folder in self._storage.folders.items():
            try:
                names = [entry.name for entry in os.scandir(folder) if entry.is_file()]
            except FileNotFoundError:
                names = []
            except PermissionError:
                names = self._connection.storagePoolLookupByName(pool).listVolumes()
            yield from (f"{folder}/{name}" for name in names)
