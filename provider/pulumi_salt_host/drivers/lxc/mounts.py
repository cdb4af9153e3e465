"""The host's folders that are bound into a container."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from pulumi_salt_host.drivers.lxc.config import Config, split
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.properties import ContainerMount

KEY = "lxc.mount.entry"
# Templates bind these at their own places. They are part of the system, and no mounts of the program's.
_SYSTEM = re.compile(r"/((usr/)?lib(32|64)?|(sys|proc|dev)/.*)")


def unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


def _escape(path: str) -> str:
    return path.replace("\\", "\\134").replace(" ", "\\040")


def _bound(entry: str) -> ContainerMount | None:
    # Other scripts have spaces of their own, which LXC takes for part of a path.
    fields = [*map(unescape, re.findall(r"[^ \t]+", entry)), "", "", "", ""]
    options = fields[3].split(",")
    if not fields[0].startswith("/") or not {"bind", "rbind"} & set(options):
        return None
    return {
        "source": os.path.normpath(fields[0]),
        "target": os.path.normpath("/" + fields[1].lstrip("/")),
        "readOnly": "ro" in options,
    }


def mount_of(key: str, entry: str) -> ContainerMount | None:
    mount = _bound(entry) if key == KEY else None
    is_system = mount and mount["source"] == mount["target"] and _SYSTEM.fullmatch(mount["source"])
    return None if is_system and "x-pulumi" not in entry else mount


def mounts_of(config: Config) -> list[ContainerMount]:
    return [mount for line in config.loaded if (mount := mount_of(*split(line)))]


def sources(config: Config) -> Iterator[Path]:
    """Of every bind mount, whoever wrote it."""
    entries = [value for key, value in map(split, config.loaded + config.raw) if key == KEY]
    if (fstab := config.get("lxc.mount.fstab")) and os.path.isfile(fstab):
        entries += Path(fstab).read_text(errors="replace").splitlines()
    return (Path(mount["source"]).resolve() for mount in map(_bound, entries) if mount)


def check(mounts: list[ContainerMount], folder: Path) -> None:
    for source in (Path(mount["source"]) for mount in mounts):
        if not source.exists():
            raise HostError(Code.INVALID, f"mounts: the host has no {source}; make it first")
        if source.resolve().is_relative_to(folder.resolve()):
            raise HostError(Code.INVALID, f"mounts: {source} would be deleted with the container; put it elsewhere")


def replace(config: Config, mounts: list[ContainerMount]) -> None:
    lines = {str(sorted(mount.items())): line for line in config.loaded if (mount := mount_of(*split(line)))}
    config.drop(lambda key, entry: mount_of(key, entry) is not None)
    # A mount comes after the one that it lies in.
    for mount in sorted(mounts, key=lambda mount: mount["target"]):
        source, is_read_only = mount["source"], mount.get("readOnly", False)
        options = ["bind", f"create={'dir' if os.path.isdir(source) else 'file'}"]
        options += ["ro"] * is_read_only + ["x-pulumi"] * bool(_SYSTEM.fullmatch(source))
        entry = f"{KEY} = {_escape(source)} {_escape(mount['target'][1:])} none {','.join(options)} 0 0"
        config.lines.append(lines.get(str(sorted({**mount, "readOnly": is_read_only}.items())), entry))
