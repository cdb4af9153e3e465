"""A cgroup of the lab's own below the caller's, in each hierarchy. Inside, the lab sees no other."""

import os
import secrets
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from lab import linux

MOUNTS = Path("/sys/fs/cgroup")
REMOVAL_SECONDS = 5


@dataclass(frozen=True)
class Hierarchy:
    mount_point: Path
    controllers: str
    """Empty on cgroup v2."""
    folder: Path
    """The lab's cgroup, as the caller sees it."""


def make() -> list[Hierarchy]:
    """None at all where they cannot be made: only containers need them."""
    name, made = f"pulumi-salt-lab-{secrets.token_hex(4)}", []
    try:
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, own = line.split(":", 2)
            is_only_v2 = (MOUNTS / "cgroup.controllers").exists()
            mount_point = MOUNTS if is_only_v2 else MOUNTS / (controllers.removeprefix("name=") or "unified")
            if mount_point.is_dir() and not (is_only_v2 and controllers):
                folder = mount_point / own.lstrip("/") / name
                folder.mkdir()
                made.append(Hierarchy(mount_point, controllers, folder))
                for file in ("cpuset.cpus", "cpuset.mems") if "cpuset" in controllers.split(",") else ():
                    (folder / file).write_text((folder.parent / file).read_text())
    except OSError as error:
        print(f"lab: containers will not start, since it cannot have a cgroup: {error}", file=sys.stderr)
        remove(made)
        return []
    return made


def enter(hierarchies: list[Hierarchy]) -> None:
    """While the machine's /sys is still mounted."""
    for hierarchy in hierarchies:
        (hierarchy.folder / "cgroup.procs").write_text("0")
    linux.unshare(linux.CLONE_NEWCGROUP)


def mount(hierarchies: list[Hierarchy]) -> None:
    """On the lab's own /sys."""
    if hierarchies and hierarchies[0].mount_point != MOUNTS:
        linux.mount("lab", MOUNTS, "tmpfs", options="mode=755")
    for hierarchy in hierarchies:
        hierarchy.mount_point.mkdir(exist_ok=True)
        controllers = hierarchy.controllers
        options = f"none,{controllers}" if controllers.startswith("name=") else controllers
        linux.mount("cgroup", hierarchy.mount_point, "cgroup" if controllers else "cgroup2", options=options)
        if hierarchy.mount_point == MOUNTS:
            # On v2, a cgroup that hands its controllers on can hold no process itself.
            (MOUNTS / "init.scope").mkdir()
            (MOUNTS / "init.scope/cgroup.procs").write_text("0")


def thaw() -> None:
    """In the lab, as it ends: on cgroup v1 a frozen process cannot die."""
    for state in MOUNTS.glob("freezer/**/freezer.state"):
        with suppress(OSError):
            state.write_text("THAWED")


def remove(hierarchies: list[Hierarchy]) -> None:
    """The kernel takes a moment to let go of the last processes."""
    deadline = time.monotonic() + REMOVAL_SECONDS
    for hierarchy in hierarchies:
        while hierarchy.folder.exists() and time.monotonic() < deadline:
            for folder, _, _ in os.walk(hierarchy.folder, topdown=False):
                with suppress(OSError):
                    os.rmdir(folder)
            time.sleep(0.001)
