"""The ids that an unprivileged container's users have on the host."""

import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pulumi_salt_host.drivers.lxc import btrfs
from pulumi_salt_host.drivers.lxc.config import Config
from pulumi_salt_host.protocol.errors import Code, HostError

KEY = "lxc.idmap"
_CAPABILITIES = "security.capability"
_IDS = 65536


@dataclass(frozen=True)
class IdMap:
    ranges: tuple[tuple[str, int, int, int], ...]
    """Each is `u` or `g`, the first id inside, the first outside, and how many."""

    @classmethod
    def of(cls, config: Config) -> "IdMap":
        fields = (value.split() for value in config.values(KEY) if value)
        return cls(tuple((kind, int(inside), int(outside), int(size)) for kind, inside, outside, size in fields))

    @classmethod
    def for_root(cls) -> "IdMap":
        return cls(tuple((kind, 0, _first_subordinate(f"/etc/sub{kind}id"), _IDS) for kind in "ug"))

    @property
    def lines(self) -> list[str]:
        return [f"{KEY} = {' '.join(map(str, fields))}" for fields in self.ranges]

    def reversed(self) -> "IdMap":
        return IdMap(tuple((kind, outside, inside, size) for kind, inside, outside, size in self.ranges))

    def outside(self, kind: str, number: int) -> int:
        for its_kind, inside, outside, size in self.ranges:
            if its_kind == kind and inside <= number < inside + size:
                return outside + number - inside
        return number

    def shift(self, tree: Path) -> None:
        """For a tree that nothing else is using."""
        if self.ranges:
            with btrfs.writable(tree):
                self._shift(tree)

    def _shift(self, tree: Path) -> None:
        seen = set()
        for path in _walk(tree):
            status = os.lstat(path)
            if (status.st_dev, status.st_ino) in seen:
                continue
            if status.st_nlink > 1:
                seen.add((status.st_dev, status.st_ino))
            is_file = stat.S_ISREG(status.st_mode)
            capabilities = os.getxattr(path, _CAPABILITIES) if is_file and _CAPABILITIES in os.listxattr(path) else None
            os.lchown(path, self.outside("u", status.st_uid), self.outside("g", status.st_gid))
            # A change of owner clears these two.
            if is_file and status.st_mode & (stat.S_ISUID | stat.S_ISGID):
                os.chmod(path, stat.S_IMODE(status.st_mode))
            if capabilities:
                os.setxattr(path, _CAPABILITIES, capabilities)


def _walk(tree: Path) -> Iterator[str]:
    yield str(tree)
    for folder, subfolders, files in os.walk(tree):
        yield from (os.path.join(folder, name) for name in subfolders + files)


def _first_subordinate(path: str) -> int:
    lines = Path(path).read_text().splitlines() if os.path.exists(path) else []
    for user, first, size in (line.split(":") for line in lines if line.count(":") == 2):
        if user in ("root", "0") and int(size) >= _IDS:
            return int(first)
    raise HostError(
        Code.INVALID,
        f"unprivileged: {path} on the host gives root no {_IDS} ids; "
        "run `usermod --add-subuids 1000000-1065535 --add-subgids 1000000-1065535 root` there",
    )
