"""Copies of a container's root, kept where and as `lxc-snapshot` keeps them.

That command is not used: it fails without a word, and its restore has a moment with no root.
"""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from itertools import count
from pathlib import Path

from pulumi_salt_host.core.files import make_folder, read_json, write_file, write_json
from pulumi_salt_host.drivers.lxc import folders, root
from pulumi_salt_host.drivers.lxc.config import Config
from pulumi_salt_host.drivers.lxc.container import Container
from pulumi_salt_host.drivers.lxc.root import Root
from pulumi_salt_host.guests.records import Origin
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.properties import SnapshotProperties
from pulumi_salt_host.protocol.words import nearest

FORMAT = 1
_NAME = "pulumi-salt.name"
# From when the container gets another root than the one that the snapshot is a copy of.
_ORIGIN = "pulumi-salt.origin.json"


def _text(path: Path, default: str) -> str:
    return path.read_bytes().decode(errors="replace") if path.exists() else default


def scratch_of(workspace: Path) -> Path:
    return workspace.with_name(f"{workspace.name}.snapshot")


class Snapshots:
    def __init__(
        self, container: Container, workspace: Path, held_still: Callable[[], AbstractContextManager[None]]
    ) -> None:
        self._container = container
        self._folder = container.folder / "snaps"
        self._scratch = scratch_of(workspace)
        self._held_still = held_still

    def folders(self) -> dict[str, Path]:
        return {_text(path.parent / _NAME, path.parent.name): path.parent for path in self._folder.glob("*/config")}

    def all(self) -> list[SnapshotProperties]:
        return [
            {"name": name, "description": _text(folder / "comment", ""), "includeMemory": False}
            for name, folder in self.folders().items()
        ]

    def validate(self, wanted: SnapshotProperties) -> None:
        if wanted.get("includeMemory"):
            raise HostError(Code.REFUSED, "includeMemory: a container's snapshot holds only its root; leave it out")
        Root.required(self._container.config(), "guest")

    def take(self, wanted: SnapshotProperties) -> None:
        config = self._container.config()
        live = Root.required(config, "guest")
        final = next(path for n in count() if not (path := self._folder / f"snap{n}").exists())
        folders.remove(self._scratch)
        try:
            make_folder(self._scratch)
            with self._held_still():
                live.copy_to(Root.inside(self._scratch, live.store).payload)
            config.set(root.KEY, Root.inside(final, live.store, live.lower).setting)
            config.write(self._scratch / "config")
            files = {
                _NAME: wanted["name"],
                "comment": wanted.get("description", ""),
                "ts": time.strftime("%Y:%m:%d %H:%M:%S"),
            }
            for name, text in files.items():
                write_file(self._scratch / name, text.encode())
            make_folder(self._folder)
            self._scratch.rename(final)
        finally:
            folders.remove(self._scratch)

    def describe(self, name: str, description: str) -> None:
        write_file(self.folders()[name] / "comment", description.encode())

    def delete(self, name: str) -> None:
        folder = self.folders()[name]
        Root.required(Config.read(folder / "config"), "name")
        folders.require_no_mounts(folder)
        folders.remove(self._scratch)
        make_folder(self._scratch.parent)
        folder.rename(self._scratch)
        folders.remove(self._scratch)

    def origin_of(self, name: str, present: Origin) -> Origin:
        noted = read_json(self.folders()[name] / _ORIGIN, FORMAT)
        return noted["origin"] if noted and noted["origin"].get("instance") != present.get("instance") else present

    def note_origin(self, present: Origin) -> None:
        for name, folder in self.folders().items():
            if self.origin_of(name, present) is present:
                write_json(folder / _ORIGIN, {"format": FORMAT, "origin": present})

    def root_of(self, name: str, live: Root, present: Origin) -> Root:
        known = self.folders()
        if name not in known:
            raise HostError(
                Code.INVALID, f'restoreSnapshot: the guest has no snapshot "{name}". {nearest(name, known)}'
            )
        saved = Root.required(Config.read(known[name] / "config"), "restoreSnapshot")
        is_older = self.origin_of(name, present) is not present
        if saved.store != live.store or (saved.lower != live.lower and not is_older):
            raise HostError(Code.REFUSED, f'restoreSnapshot: "{name}" is on another backing store; restore it by hand')
        return saved
