"""What one host tells another of a container that is to move, and what either has against that."""

import os
import shutil
from pathlib import Path
from typing import TypedDict

from pulumi_salt_host.core.programs import run
from pulumi_salt_host.drivers.lxc import btrfs, folders, mounts, quotas
from pulumi_salt_host.drivers.lxc.config import split
from pulumi_salt_host.drivers.lxc.container import Container
from pulumi_salt_host.drivers.lxc.declaration import LIES_ON_ANOTHER
from pulumi_salt_host.drivers.lxc.host import LxcHost
from pulumi_salt_host.drivers.lxc.owners import IdMap
from pulumi_salt_host.drivers.lxc.root import Root
from pulumi_salt_host.drivers.lxc.volumes import VolumeFolder, has_xfs
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.properties import BackingStore
from pulumi_salt_host.protocol.words import format_size, quoted
from pulumi_salt_host.storage.formats import MIB

# Each host has its own of these, and they hold no data.
_OF_THE_MACHINE = ("/dev", "/proc", "/run", "/sys")


class Outline(TypedDict):
    name: str
    folder: str
    store: BackingStore
    # Within its folder, as are the subvolumes, each with whether it is read-only.
    root: str
    subvolumes: dict[str, bool]
    # In MiB: its limit on Btrfs, what its folder takes, and each volume by its path.
    quota: int | None
    used: int
    volumes: dict[str, int]
    isUnprivileged: bool
    # The host's files that its config names, and those among them that hold its data.
    needed: list[str]
    written: list[str]


def refusal(reason: str) -> HostError:
    return HostError(Code.REFUSED, f"host: the container cannot be migrated, since {reason}")


def _holds_data(path: Path) -> bool:
    return (path.is_dir() or path.is_file()) and not any(map(path.is_relative_to, _OF_THE_MACHINE))


def outline_of(host: LxcHost, container: Container, volumes: list[VolumeFolder]) -> Outline:
    config, folder = container.config(), container.folder
    root = Root.required(config, "host")
    if root.lower:
        raise refusal(f"{LIES_ON_ANOTHER}; set hostUpdatePolicy to REPLACE")
    if not root.payload.resolve().is_relative_to(folder.resolve()):
        raise refusal(f"its root {root.payload} lies outside its folder; move it by hand")
    if names := [path.parent.name for path in folder.glob("snaps/*/config")]:
        raise refusal(f"it would lose its snapshots, which LXC lists as {quoted(names)}; delete those first")
    host.require_unused(folder, container, "host: a move")
    for tree in (folder, *(volume.data for volume in volumes)):
        folders.require_no_mounts(tree)
    own = {str(volume.data) for volume in volumes}
    bound = [mount for mount in mounts.of_the_host(config) if mount["source"] not in own]
    included = (value for key, value in map(split, config.lines + config.raw) if key == "lxc.include")
    return {
        "name": container.name,
        "folder": str(folder),
        "store": root.store,
        "root": str(root.payload.resolve().relative_to(folder.resolve())),
        "subvolumes": {str(path.relative_to(folder)): btrfs.is_read_only(path) for path in btrfs.nested(folder)},
        "quota": root.size() if root.store == "BTRFS" else None,
        "used": _used(folder),
        "volumes": {str(volume.data): volume.size() for volume in volumes},
        "isUnprivileged": bool(IdMap.of(config).ranges),
        "needed": [*(mount["source"] for mount in bound), *(p for p in included if not Path(p).is_relative_to(folder))],
        "written": [m["source"] for m in bound if not m["readOnly"] and _holds_data(Path(m["source"]))],
    }


def _used(folder: Path) -> int:
    try:
        return int(run("du", "--summarize", "--block-size=1M", "--", f"{folder}/").split()[0])
    except HostError:
        # A file has gone while it counted. The copy itself finds a disk that is too full.
        return 0


def check_arrival(host: LxcHost, guest_id: str, outline: Outline) -> None:
    if guest_id in host.containers():
        raise refusal("the new host has this container too; remove the copy that is not wanted with `lxc-destroy`")
    if os.path.lexists(host.path / outline["name"]):
        raise refusal(f'the new host has another container named "{outline["name"]}"; rename one')
    for path in (path for path in outline["needed"] if not os.path.exists(path)):
        raise refusal(f"the new host has no {path}, which its config names; make that first")
    if outline["isUnprivileged"] and (reason := host.closed_to_unprivileged()):
        raise refusal(f"on the new host {reason} there")
    if outline["store"] == "BTRFS" and not btrfs.holds(host.path):
        raise refusal(f"its backingStore is BTRFS, and the new host's {host.path} is not on Btrfs; name another")
    if outline["quota"]:
        quotas.require(host.path)
    if outline["volumes"] and not has_xfs():
        raise refusal("its volumes are XFS file systems; install xfsprogs on the new host")
    size, free = outline["used"] + sum(outline["volumes"].values()), shutil.disk_usage(host.path).free // MIB
    if size > free:
        raise refusal(f"it needs {format_size(size)}, and the new host has {format_size(free)} free; make room there")
