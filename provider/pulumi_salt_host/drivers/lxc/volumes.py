"""A volume on disk: a file with an XFS file system, which is mounted on the host for containers to bind.

They bind a folder inside that file system. So while it is not mounted their source is missing, and they cannot start.
"""

import fcntl
import os
import re
import shlex
import shutil
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pulumi_salt_host.core.files import write_file
from pulumi_salt_host.core.programs import run
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.storage.formats import MIB

FOLDER = ".pulumi-salt-volumes"
HOOK = "lxc.hook.pre-start"
_IS_HOOK = re.compile(rf"/bin/sh .*/{re.escape(FOLDER)}/[^/]+/mount\.sh'?")
_SCRIPT = """\
#!/bin/sh
# Mounts this volume. LXC runs it before it starts a container that has the volume.
set -e
PATH=/usr/sbin:/usr/bin:/sbin:/bin
cd "$(dirname "$0")"
exec 9<.
flock 9
mkdir -p mount
mountpoint -q mount || mount -t xfs -o loop,nosuid,nodev ./disk.img ./mount
"""
# From linux/posix_acl_xattr.h.
_ACL, _ACL_VERSION, _ACL_ENTRY, _NO_ID = "system.posix_acl_access", 2, "<HHI", 2**32 - 1
_OWNER, _USER, _GROUP, _MASK, _OTHERS = 1, 2, 4, 16, 32
_RELEASE_SECONDS = 3


def has_xfs() -> bool:
    return bool(shutil.which("mkfs.xfs", path=f"{os.environ.get('PATH', '')}:/usr/sbin:/sbin"))


def is_hook(key: str, value: str) -> bool:
    return key == HOOK and bool(_IS_HOOK.fullmatch(value))


@dataclass(frozen=True)
class VolumeFolder:
    folder: Path

    @classmethod
    def holding(cls, source: str | Path) -> "VolumeFolder | None":
        """The volume that a mount's source is, or lies in."""
        found = (cls(folder) for folder in Path(source).parents if folder.parent.name == FOLDER)
        return next((volume for volume in found if Path(source).is_relative_to(volume.data)), None)

    @property
    def file(self) -> Path:
        return self.folder / "disk.img"

    @property
    def point(self) -> Path:
        return self.folder / "mount"

    @property
    def data(self) -> Path:
        return self.point / "data"

    @property
    def hook(self) -> str:
        return f"{HOOK} = /bin/sh {shlex.quote(str(self._script))}"

    @property
    def _script(self) -> Path:
        return self.folder / "mount.sh"

    @property
    def _growing(self) -> Path:
        """It has the size from before a growth, until the file system has followed its file."""
        return self.folder / "growing"

    def make(self, size: int) -> None:
        self.folder.mkdir()
        self.folder.chmod(0o711)
        write_file(self._script, _SCRIPT.encode(), 0o700)
        self.file.touch(0o600)
        self._allocate(size)
        run("mkfs.xfs", "-q", "-K", self.file)
        self.mount()
        self.point.chmod(0o700)
        self.data.mkdir()
        self.data.chmod(0o755)

    def mount(self) -> None:
        try:
            run("/bin/sh", self._script)
        except HostError as error:
            raise HostError(Code.FAILED, f"the volume {self.file} cannot be mounted: {error.message}") from None

    def size(self) -> int:
        length = self.file.stat().st_size
        with suppress(FileNotFoundError):
            return int(self._growing.read_text())
        return length // MIB

    def grow(self, size: int) -> None:
        self.mount()
        write_file(self._growing, str(self.size()).encode())
        self._allocate(size)
        for device in self.devices():
            run("losetup", "--set-capacity", device)
        run("xfs_growfs", "-d", self.point)
        self._growing.unlink()

    def admit(self, user: int) -> None:
        """LXC binds it as the container's root user, who has to get through. No other user of the host does."""
        self.mount()
        with self._locked():
            known = os.getxattr(self.point, _ACL)[4:] if _ACL in os.listxattr(self.point) else b""
            users = {user, *(number for tag, _, number in struct.iter_unpack(_ACL_ENTRY, known) if tag == _USER)}
            entries = [(_OWNER, 7, _NO_ID), *((_USER, 1, number) for number in sorted(users))]
            entries += [(_GROUP, 0, _NO_ID), (_MASK, 1, _NO_ID), (_OTHERS, 0, _NO_ID)]
            packed = (struct.pack(_ACL_ENTRY, *entry) for entry in entries)
            os.setxattr(self.point, _ACL, struct.pack("<I", _ACL_VERSION) + b"".join(packed))
        self.sync()

    def sync(self) -> None:
        run("sync", "--file-system", self.point)

    def devices(self) -> list[str]:
        """A loop device lasts for as long as anything has its file system, in whichever namespace."""
        return run("losetup", "--noheadings", "--output=NAME", "--associated", self.file).split()

    def delete(self) -> None:
        if not self.folder.exists():
            return
        with self._locked():
            if is_free := self._unmount():
                for file in sorted(self.folder.iterdir(), key=lambda file: file != self.file):
                    file.unlink()
                self.folder.rmdir()
        if not is_free:
            self.mount()
            raise HostError(
                Code.IN_USE,
                f"the volume is not deleted, since something on its host still uses {self.data}; stop whatever uses it",
            )

    def _unmount(self) -> bool:
        if os.path.ismount(self.point):
            try:
                run("umount", self.point)
            except HostError:
                return False
        # This also takes the mount from namespaces that merely inherited it.
        with suppress(FileNotFoundError):
            self.point.rmdir()
        deadline = time.monotonic() + _RELEASE_SECONDS
        while self.file.exists() and self.devices():
            if time.monotonic() > deadline:
                return False
            time.sleep(0.05)
        return True

    def _allocate(self, size: int) -> None:
        """All of it at once: in a sparse file on a full disk, XFS would lose writes that it has accepted."""
        with self.file.open("r+b") as file:
            before = os.fstat(file.fileno()).st_size
            try:
                if size * MIB > before:
                    os.posix_fallocate(file.fileno(), before, size * MIB - before)
            except OSError as error:
                file.truncate(before)
                raise HostError(Code.FAILED, f"size: {self.folder.parent}: {error.strerror}; make room there") from None
            os.fsync(file.fileno())

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """As its script does."""
        descriptor = os.open(self.folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)
