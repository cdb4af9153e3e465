"""One LXC path, and what the host offers to its containers."""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from pulumi_salt_host.core.context import MinionContext, fingerprint
from pulumi_salt_host.core.programs import run
from pulumi_salt_host.drivers.lxc import identity, mounts
from pulumi_salt_host.drivers.lxc.config import Config
from pulumi_salt_host.drivers.lxc.container import Container
from pulumi_salt_host.drivers.lxc.root import Root
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.words import nearest
from pulumi_salt_host.storage.archives import Archives
from pulumi_salt_host.storage.image_cache import ImageCache
from pulumi_salt_host.storage.image_reading import ARCHIVES

SHARED = Path("/usr/share/lxc")
# Beside an old root that is kept for a rollback: a link to what it lies on.
FORMER_LOWER = "lower"


class LxcHost:
    def __init__(self, context: MinionContext) -> None:
        if not shutil.which("lxc-start"):
            raise HostError(Code.NO_DRIVER, "the host has no LXC; install the package lxc on it")
        self.context = context
        self.settings = context.settings.get("lxc") or {}
        chosen = self.settings.get("path")
        self.path = Path(os.path.expanduser(chosen or run("lxc-config", "lxc.lxcpath")))
        if not (self.path.is_absolute() and self.path.is_dir()):
            code = Code.UNREACHABLE if chosen else Code.NO_DRIVER
            raise HostError(code, f"the host has no LXC path {self.path}; make or mount it, or set pulumi:lxc:path")
        self.images = ImageCache(context, Archives(context.state_folder), ARCHIVES)

    @cached_property
    def fingerprint(self) -> str:
        """With its birth, since an empty mount point must not pass for the file system that belongs there."""
        path = self.path.resolve()
        return fingerprint(f"{path} {identity.births(path)[path]}")

    @cached_property
    def defaults(self) -> Config:
        """What lxc-create starts from."""
        path = Path(run("lxc-config", "lxc.default_config"))
        return Config.read(path) if path.is_file() else Config()

    def containers(self) -> dict[str, Container]:
        """By id."""
        return {guest_id: Container(folder) for guest_id, folder in identity.folders_by_id(self.path).items()}

    def workspace(self, guest_id: str) -> Path:
        """Beside the containers, so that a rename brings in what was made there."""
        return self.path / ".pulumi-salt" / guest_id

    def closed_to_unprivileged(self) -> str | None:
        """An unprivileged container's root is a stranger to the host, and has to pass through each folder."""
        path = self.path.resolve()
        for folder in (path, *path.parents):
            if not (folder.stat().st_mode & stat.S_IXOTH or "system.posix_acl_access" in os.listxattr(folder)):
                return (
                    f"an unprivileged container cannot start, since it may not enter {folder}. Run `chmod o+x {folder}`"
                )
        return None

    def templates(self) -> list[str]:
        return sorted(path.name.removeprefix("lxc-") for path in SHARED.glob("templates/lxc-*"))

    def bridges(self) -> dict[str, bool]:
        """Whether each can tag VLANs."""
        return {
            path.parent.name: (filtering := path / "vlan_filtering").exists() and filtering.read_text().strip() == "1"
            for path in Path("/sys/class/net").glob("*/bridge")
        }

    def stopped_source(self, id_or_name: str) -> Container:
        known = self.containers()
        by_name = {container.name: container for container in known.values()}
        if not (source := known.get(id_or_name) or by_name.get(id_or_name)):
            raise HostError(Code.INVALID, f'cloneFrom: the host has no "{id_or_name}". {nearest(id_or_name, by_name)}')
        if source.power_state() != "STOPPED":
            raise HostError(Code.REFUSED, f'cloneFrom: "{source.name}" runs, and its copy could be torn; stop it first')
        return source

    def require_unused(self, folder: Path, owner: Container, action: str) -> None:
        """By any container as a mount, or by another as its root."""
        for container, config in self._configs():
            root = Root.of(config) if container != owner else None
            paths = [*mounts.sources(config), *filter(None, (root.payload, root.lower) if root else ())]
            # The snapshots of an overlay that was rebuilt lie on its earlier source.
            for path in container.folder.glob("snaps/*/config") if root and root.lower else ():
                if (saved := Root.of(Config.read(path))) and saved.lower:
                    paths.append(saved.lower)
            if used := next((path for path in paths if path.resolve().is_relative_to(folder.resolve())), None):
                raise HostError(
                    Code.REFUSED,
                    f'{action} would take {used} from the container "{container.name}"; remove it there first',
                )

        for link in self.path.glob(f".pulumi-salt/*/{FORMER_LOWER}"):
            if link.resolve().is_relative_to(folder.resolve()):
                reason = (
                    "would take the source of an overlay that is kept until its rebuilt container has come back; "
                    "let that container start"
                )
                raise HostError(Code.REFUSED, f"{action} {reason} first")

    def _configs(self) -> Iterator[tuple[Container, Config]]:
        for path in self.path.glob("*/config"):
            with suppress(FileNotFoundError):
                yield Container(path.parent), Config.read(path)
