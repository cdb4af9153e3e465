"""The files in a container's /etc that follow from its name, its `dns` and its `minion`."""

import hashlib
import os
import secrets
import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.properties import GuestDns
from pulumi_salt_host.protocol.words import hostname

# By name: the lines to write, and how those begin that they replace.
Files = dict[str, tuple[list[str], tuple[str, ...]]]
_LONGEST_KEPT = 65536


def files_for(name: str, dns: GuestDns | None, minion_files: dict[str, str]) -> Files:
    files: Files = {"hostname": ([hostname(name)], ("",))}
    if dns:
        lines = [f"nameserver {server}" for server in dns.get("servers", [])]
        lines += [f"search {' '.join(domains)}"] if (domains := dns.get("searchDomains")) else []
        given = {"nameserver": "servers" in dns, "search": "searchDomains" in dns, "domain": "searchDomains" in dns}
        files["resolv.conf"] = lines, tuple(word for word in given if given[word])
    return files | {path: (text.removesuffix("\n").split("\n"), ("",)) for path, text in minion_files.items()}


def digest(files: object) -> str:
    return hashlib.sha256(repr(files).encode()).hexdigest()


def _lines_of(etc: int, name: str) -> list[str]:
    with suppress(OSError):
        # Only a plain file is opened: a container's root could put a device there.
        handle = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=etc)
        try:
            if stat.S_ISREG(os.fstat(handle).st_mode):
                with open(f"/proc/self/fd/{handle}", errors="replace") as file:
                    return file.read(_LONGEST_KEPT).splitlines()
        finally:
            os.close(handle)
    return []


def _open_folder(tree: Path, folders: list[str], may_make: bool = True) -> int:
    """Those under /etc are made if need be, for its owner alone."""
    flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
    parent = os.open(tree / "etc", flags)
    for name in folders:
        try:
            with suppress(FileExistsError):
                if may_make:
                    owner = os.fstat(parent)
                    os.mkdir(name, 0o700, dir_fd=parent)
                    os.chown(name, owner.st_uid, owner.st_gid, dir_fd=parent, follow_symlinks=False)
            inner = os.open(name, flags, dir_fd=parent)
        finally:
            os.close(parent)
        parent = inner
    return parent


def _look(tree: Path, folders: list[str], look: Callable[[int], list[str]]) -> list[str] | None:
    try:
        folder = _open_folder(tree, folders, may_make=False)
    except OSError:
        return None
    try:
        return look(folder)
    finally:
        os.close(folder)


def names_in(tree: Path, folder: str) -> list[str] | None:
    """None if it has no such folder."""
    return _look(tree, folder.split("/"), os.listdir)


def read(tree: Path, path: str) -> list[str]:
    *folders, name = path.split("/")
    return _look(tree, folders, lambda folder: _lines_of(folder, name)) or []


def write(tree: Path, path: str, lines: list[str], in_place_of: tuple[str, ...], mode: int | None = None) -> None:
    """Keeps the lines that begin otherwise. It follows no link, since the container's root may have made it."""
    *folders, name = path.split("/")
    try:
        etc = _open_folder(tree, folders)
    except OSError as error:
        raise HostError(Code.FAILED, f"cannot write its /etc/{path}: {error.filename}: {error.strerror}") from None
    temporary, owner = f".{name}.{secrets.token_hex(4)}", os.fstat(etc)
    try:
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=etc), "w") as file:
            os.fchown(file.fileno(), owner.st_uid, owner.st_gid)
            os.fchmod(file.fileno(), mode or (0o600 if folders else 0o644))
            kept = [line for line in _lines_of(etc, name) if not line.startswith(in_place_of)]
            file.writelines(f"{line}\n" for line in kept + lines)
        os.replace(temporary, name, src_dir_fd=etc, dst_dir_fd=etc)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(temporary, dir_fd=etc)
        os.close(etc)


def remove(tree: Path, path: str) -> bool:
    """Whether it was there."""
    *folders, name = path.split("/")
    if not os.path.lexists(tree / "etc" / path):
        return False
    folder = _open_folder(tree, folders)
    try:
        os.unlink(name, dir_fd=folder)
    finally:
        os.close(folder)
    return True
