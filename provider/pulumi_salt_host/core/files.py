"""Files that survive a crash and two writers."""

import hashlib
import json
import os
import stat
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pulumi_salt_host.protocol.errors import Code, HostError


def file_name(text: str) -> str:
    """A name that is safe in any folder, whatever the text."""
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def make_folder(folder: Path) -> Path:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def read_json(path: Path, newest_format: int) -> Any:
    """None if there is no such file. One that cannot be understood is an error, never an empty one."""
    try:
        content = json.loads(path.read_bytes())
        is_newer = content["format"] > newest_format
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError):
        raise HostError(Code.FAILED, f"{path} is damaged; restore it from a backup") from None
    if is_newer:
        raise HostError(
            Code.INCOMPATIBLE,
            f"{path} was written by a newer pulumi-salt; upgrade pulumi-salt, and run `pulumi-salt install`",
        )
    return content


def write_json(path: Path, content: object) -> None:
    write_file(path, json.dumps(content, indent=1).encode())


def write_file(path: Path, content: bytes, mode: int = 0o600) -> None:
    """A file that exists keeps its owner and mode."""
    descriptor, temporary = tempfile.mkstemp(dir=make_folder(path.parent), suffix=".tmp")
    try:
        with open(descriptor, "wb") as file:
            os.fchmod(descriptor, mode)
            with suppress(FileNotFoundError, PermissionError):
                old = path.stat()
                os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
                os.fchown(descriptor, old.st_uid, old.st_gid)
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        os.replace(temporary, path)
    except BaseException:
        os.unlink(temporary)
        raise
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def _try_lock(path: Path) -> int | None:
    # Only now: the plugin imports this module too, and Windows has no fcntl.
    import fcntl

    descriptor = os.open(path, os.O_CREAT | os.O_RDWR, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # The last holder may have removed the file between our open and our lock.
        if os.stat(path).st_ino == os.fstat(descriptor).st_ino:
            return descriptor
    except (BlockingIOError, FileNotFoundError):
        pass
    os.close(descriptor)
    return None


@contextmanager
def locked(state_folder: Path, subject: str, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Excludes threads and processes alike. The kernel frees the lock of a process that dies."""
    path = make_folder(state_folder / "locks") / file_name(subject)
    while (descriptor := _try_lock(path)) is None:
        on_wait()
        time.sleep(0.05)
    try:
        yield
    finally:
        path.unlink(missing_ok=True)
        os.close(descriptor)
