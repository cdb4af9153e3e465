"""Makes a root file system in a container's workspace: from a template, an archive or another container."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import cast

from pulumi_salt_host.core.programs import run
from pulumi_salt_host.core.task import Task
from pulumi_salt_host.drivers.lxc import btrfs, folders, mounts, quotas
from pulumi_salt_host.drivers.lxc.config import Config
from pulumi_salt_host.drivers.lxc.container import Container
from pulumi_salt_host.drivers.lxc.host import SHARED, LxcHost
from pulumi_salt_host.drivers.lxc.owners import IdMap
from pulumi_salt_host.drivers.lxc.root import Root
from pulumi_salt_host.guests.records import Origin
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import ORIGIN_PROPERTIES
from pulumi_salt_host.protocol.properties import GuestProperties
from pulumi_salt_host.protocol.words import format_size
from pulumi_salt_host.storage.archives import POOL
from pulumi_salt_host.storage.formats import MIB

USER_NAMESPACE = f"lxc.include = {SHARED}/config/userns.conf"
_LEAST_LOOP = 1024
# What belongs to one container, and not to the system that it was made from.
_ITS_OWN = re.compile(
    r"lxc\.(rootfs\.(path|mount)|uts\.name|idmap|start\..*|net(\..*)?|cgroup2?\.(cpu|cpuset|memory)\..*)|"
)


def system_lines(config: Config) -> list[str]:
    kept = Config(config.lines)
    kept.drop(lambda key, value: bool(_ITS_OWN.fullmatch(key) or mounts.is_for_a_mount(key, value)))
    return [line for line in kept.lines if line != USER_NAMESPACE]


def lower_root(source: Container, is_unprivileged: bool) -> Root:
    """For an overlay to lie on."""
    lower = Root.required(source.config(), "cloneFrom")
    if lower.store != "DIR" or IdMap.of(source.config()).ranges or is_unprivileged:
        raise HostError(
            Code.INVALID,
            "cloneFrom: the backingStore OVERLAY needs a source container on DIR, "
            "and both containers must be privileged; set backingStore to DIR for a full copy",
        )
    return lower


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except HostError as error:
        if error.code in (Code.CANCELLED, Code.TIMEOUT):
            raise
        raise HostError(error.code, f"{name}: {error.message}") from None


class Builder:
    def __init__(self, host: LxcHost, workspace: Path, folder: Path, ids: IdMap, task: Task) -> None:
        """`folder` is the one that the container has, or will have."""
        self._host = host
        self._scratch = workspace
        self._folder = folder
        self._ids = ids
        self._task = task
        self._tree = workspace / "build" / folder.name / "rootfs"

    def build(self, wanted: GuestProperties, root: Root, origin: Origin, exact_size: bool) -> None:
        """Fills in `origin`."""
        declared = cast(GuestProperties, {name: value for name, value in wanted.items() if name in ORIGIN_PROPERTIES})
        origin["declared"] = declared
        root.payload.parent.mkdir(parents=True, exist_ok=True)
        self._tree.parent.parent.mkdir(parents=True, exist_ok=True)
        if root.store == "OVERLAY":
            self._overlay(wanted, root, origin)
            return
        as_subvolume = root.store == "BTRFS"
        if "cloneFrom" in wanted:
            origin["configLines"] = self._clone(wanted["cloneFrom"], as_subvolume)
        elif "template" in wanted:
            origin["configLines"] = self._template(wanted["template"], wanted.get("templateOptions", {}), as_subvolume)
        elif "image" in wanted:
            declared["imageChecksum"] = self._unpack(wanted, origin["instance"], as_subvolume)
            origin["configLines"] = [f"lxc.include = {SHARED}/config/common.conf"]
        else:
            raise HostError(Code.INVALID, "profile: the profile names no template, image or clone_from; give one")
        if (self._tree / "etc").is_symlink() or not (self._tree / "etc").is_dir():
            raise HostError(
                Code.INVALID, "image: the unpacked root has no /etc at its top level; give a root file system"
            )
        self._ids.shift(self._tree)
        if root.store == "LOOP":
            self._into_file(root.payload, wanted.get("rootDiskSize"), exact_size)
        else:
            if as_subvolume and "rootDiskSize" in wanted:
                self._limit(wanted["rootDiskSize"], exact_size)
            self._tree.rename(root.payload)

    def _template(self, template: str, options: dict[str, str], as_subvolume: bool) -> list[str]:
        made, base = self._tree.parent, self._scratch / "base.conf"
        Config(["lxc.net.0.type = empty"]).write(base)
        arguments = [part for name, value in options.items() for part in (f"--{name}", value) if part]
        create = ["lxc-create", f"--lxcpath={made.parent}", f"--name={made.name}", f"--config={base}"]
        create.append("--bdev=btrfs" if as_subvolume else "--bdev=dir")
        with _blaming("template or templateOptions" if options else "template"):
            status = f"running the template {template}"
            run(*create, f"--template={template}", "--", *arguments, task=self._task, status=status)
        config = Config.read(made / "config")
        # Its other files, such as an fstab, are not taken along.
        config.drop(lambda key, value: str(made) in value and f"{made}/rootfs/" not in value)
        config.move(made, self._folder)
        return system_lines(config)

    def _unpack(self, wanted: GuestProperties, user: str, as_subvolume: bool) -> str:
        archive = self._host.images.obtain(wanted["image"], wanted, POOL, user, self._task)
        self._tree.parent.mkdir(parents=True)
        btrfs.create(self._tree) if as_subvolume else self._tree.mkdir()
        self._tree.chmod(0o755)
        with _blaming("image"):
            folders.extract(archive["path"], self._tree, self._task)
        return archive["digest"]

    def _clone(self, id_or_name: str, as_subvolume: bool) -> list[str]:
        source = self._host.stopped_source(id_or_name)
        config = source.config()
        alone = self._task.lock(f"root of {source.folder}", "waiting for another clone")
        with alone, Root.required(config, "cloneFrom").mounted(self._scratch) as tree:
            folders.copy(tree, self._tree, self._task, f'copying "{source.name}"', as_subvolume)
        IdMap.of(config).reversed().shift(self._tree)
        config.move(source.folder / "rootfs", self._folder / "rootfs")
        return system_lines(config)

    def _overlay(self, wanted: GuestProperties, root: Root, origin: Origin) -> None:
        if "cloneFrom" not in wanted:
            raise HostError(Code.INVALID, "backingStore: OVERLAY lies on another container; give cloneFrom")
        source = self._host.stopped_source(wanted["cloneFrom"])
        if source.folder == self._folder:
            raise HostError(Code.INVALID, "cloneFrom: that is the container itself; name another")
        lower = lower_root(source, bool(self._ids.ranges))
        root.payload.mkdir()
        root.payload.chmod(0o755)
        origin["configLines"], origin["lower"] = system_lines(source.config()), str(lower.payload)

    def _limit(self, size: int, exact: bool) -> None:
        """A flavor's size is the least that it gets, and does not count where quotas are off."""
        if exact:
            quotas.check(self._tree, size)
        if btrfs.has_quotas(self._tree):
            quotas.limit(self._tree, max(size, quotas.needed(self._tree)))

    def _into_file(self, path: Path, size: int | None, exact: bool) -> None:
        # With room for the file system's own tables.
        needed = int(run("du", "--summarize", "--block-size=1M", "--", self._tree).split()[0]) * 5 // 4 + 8
        if size and size < needed and exact:
            raise HostError(Code.INVALID, f"rootDiskSize: its files need {format_size(needed)}; raise it")
        path.touch(0o600)
        os.truncate(path, max(size or _LEAST_LOOP, needed) * MIB)
        owner = f"root_owner={self._ids.outside('u', 0)}:{self._ids.outside('g', 0)}"
        run(
            "mkfs.ext4",
            "-qF",
            "-b4096",
            "-E",
            owner,
            "-d",
            self._tree,
            path,
            task=self._task,
            status="making its file system",
        )
