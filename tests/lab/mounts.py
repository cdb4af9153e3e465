"""Hides the machine's folders behind the lab's own."""

import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from lab import checkout, linux

# No kvm: tests must behave the same on every machine.
DEVICES = {
    "null": (1, 3),
    "zero": (1, 5),
    "full": (1, 7),
    "random": (1, 8),
    "urandom": (1, 9),
    "tty": (5, 0),
    "ptmx": (5, 2),
    "net/tun": (10, 200),
    "loop-control": (10, 237),
}
LOOP_DEVICES = 256
DEVICE_LINKS = {"fd": "", "stdin": "0", "stdout": "1", "stderr": "2"}


def needed_folders() -> set[Path]:
    """What the command needs even if it lies in a folder that the lab hides, such as /var/lib."""
    folders = {checkout.ROOT, Path.cwd(), Path(sys.base_prefix).resolve()}
    if outer_lab := os.environ.get("LAB"):
        folders.add(Path(outer_lab).parent)
    return {folder for folder in folders if folder.is_dir()}


@contextmanager
def covering(target: Path, keep: Iterable[Path]) -> Iterator[None]:
    """Surrounds a mount over `target`, and brings back those folders of `keep` that it hides."""
    hidden = {folder: os.open(folder, os.O_PATH) for folder in sorted(keep) if target in folder.parents}
    yield
    for folder, descriptor in hidden.items():
        folder.mkdir(parents=True, exist_ok=True)
        linux.bind(f"/proc/self/fd/{descriptor}", folder)
        os.close(descriptor)


def cover_with_memory(target: Path, keep: Iterable[Path]) -> None:
    with covering(target, keep):
        linux.mount("lab", target, "tmpfs", options="mode=755")


def open_to_other_users(folders: Iterable[Path]) -> None:
    """The checkout or its Python may lie in root's home. A closed folder on the way gives place to an open one."""
    for closed in sorted({step for folder in folders for step in (folder, *folder.parents)}):
        if not closed.stat().st_mode & stat.S_IXOTH:
            entries = {entry: os.open(entry, os.O_PATH) for entry in closed.iterdir() if entry.exists()}
            linux.mount("lab", closed, "tmpfs", options="mode=755")
            for entry, descriptor in entries.items():
                entry.mkdir() if stat.S_ISDIR(os.fstat(descriptor).st_mode) else entry.touch()
                linux.bind(f"/proc/self/fd/{descriptor}", entry)
                os.close(descriptor)


def make_private(folder: Path, changes: Path) -> None:
    """What this mount namespace writes to the folder goes to `changes`."""
    for name in ("upper", "work"):
        (changes / name).mkdir(parents=True)
    linux.mount("lab", folder, "overlay", options=f"lowerdir={folder},upperdir={changes}/upper,workdir={changes}/work")


def add_programs(root: Path) -> None:
    """Unpacked packages appear in /usr as if they were installed. What the machine has itself comes first."""
    with covering(Path("/usr"), needed_folders()):
        linux.mount("lab", "/usr", "overlay", options=f"lowerdir=/usr:{root}/usr")


def replace_system(root: Path) -> None:
    """Another release's programs and settings in place of the machine's. The lab's own Python stays."""
    python = {Path(sys.executable).resolve(), Path(os.__file__).resolve().parent}
    kept = {path: os.open(path, os.O_PATH) for path in python if Path("/usr") in path.parents}
    for name in ("usr", "etc"):
        linux.bind(root / name, f"/{name}")
    for path, descriptor in kept.items():
        path.mkdir(exist_ok=True) if stat.S_ISDIR(os.fstat(descriptor).st_mode) else path.touch()
        linux.bind(f"/proc/self/fd/{descriptor}", path)


def replace_dev(keep: Iterable[Path]) -> None:
    dev = Path("/dev")
    cover_with_memory(dev, {*keep, dev / "pts"})
    for name in ("net", "shm"):
        (dev / name).mkdir(exist_ok=True)
    (dev / "shm").chmod(0o1777)
    for name, numbers in DEVICES.items():
        os.mknod(dev / name, stat.S_IFCHR, os.makedev(*numbers))
        (dev / name).chmod(0o666)
    for number in range(LOOP_DEVICES):
        os.mknod(dev / f"loop{number}", stat.S_IFBLK | 0o600, os.makedev(7, number))
    for name, descriptor in DEVICE_LINKS.items():
        (dev / name).symlink_to(Path("/proc/self/fd", descriptor))
