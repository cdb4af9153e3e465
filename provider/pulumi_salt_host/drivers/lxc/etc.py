"""The files in a container's /etc that follow from its name and its `dns`."""

import hashlib
import os
import secrets
import stat
from contextlib import suppress
from pathlib import Path

from pulumi_salt_host.cloudinit.seed import hostname
from pulumi_salt_host.contract.errors import Code, HostError
from pulumi_salt_host.contract.properties import GuestDns

# By name: the lines to write, and how those begin that they replace.
Files = dict[str, tuple[list[str], tuple[str, ...]]]
_LONGEST_KEPT = 65536


def files_for(name: str, dns: GuestDns | None) -> Files:
    files: Files = {"hostname": ([hostname(name)], ("",))}
    if dns:
        lines = [f"nameserver {server}" for server in dns.get("servers", [])]
        lines += [f"search {' '.join(domains)}"] if (domains := dns.get("searchDomains")) else []
        given = {"nameserver": "servers" in dns, "search": "searchDomains" in dns, "domain": "searchDomains" in dns}
        files["resolv.conf"] = lines, tuple(word for word in given if given[word])
    return files


def digest(files: Files) -> str:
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


def write(tree: Path, name: str, lines: list[str], in_place_of: tuple[str, ...]) -> None:
    """Keeps the lines that begin otherwise. It follows no link, since the container's root may have made it."""
    try:
        etc = os.open(tree / "etc", os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except OSError as error:
        raise HostError(Code.FAILED, f"cannot write its /etc/{name}: /etc: {error.strerror}") from None
    temporary, owner = f".{name}.{secrets.token_hex(4)}", os.fstat(etc)
    try:
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, dir_fd=etc), "w") as file:
            os.fchown(file.fileno(), owner.st_uid, owner.st_gid)
            os.fchmod(file.fileno(), 0o644)
            kept = [line for line in _lines_of(etc, name) if not line.startswith(in_place_of)]
            file.writelines(f"{line}\n" for line in kept + lines)
        os.replace(temporary, name, src_dir_fd=etc, dst_dir_fd=etc)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(temporary, dir_fd=etc)
        os.close(etc)
