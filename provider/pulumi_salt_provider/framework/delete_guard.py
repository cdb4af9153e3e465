"""Which state entries still stand for a thing in this run.

After an `import` option is added or respelt, or the same thing is imported under a new name, the engine
deletes the old entry by the id that the new one has. The two may belong to different provider processes,
so all those of one engine share a folder. Each has a file in it, and holds a lock for as long as it lives.
"""

import json
import os
import secrets
import shutil
import stat
import tempfile
from functools import cached_property
from pathlib import Path

from filelock import FileLock, Timeout

from pulumi_salt_host.core.files import file_name
from pulumi_salt_provider.errors import ProviderError


def _is_held(path: Path) -> bool:
    try:
        with FileLock(path, timeout=0):
            return False
    except Timeout:
        return True


def own_folder() -> Path:
    if not hasattr(os, "geteuid"):
        # On Windows each user has a temporary folder.
        (folder := Path(tempfile.gettempdir(), "pulumi-salt")).mkdir(exist_ok=True)
        return folder
    (folder := Path(tempfile.gettempdir(), f"pulumi-salt-runs-{os.geteuid()}")).mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if status.st_uid != os.geteuid() or not stat.S_ISDIR(status.st_mode):
        raise ProviderError(
            f"{folder} is where the provider keeps temporary files, but it is another user's; remove it, or set TMPDIR"
        )
    return folder


class DeleteGuard:
    def __init__(self, engine_address: str) -> None:
        self._engine_address = engine_address
        self._entries: dict[str, set[str]] = {}
        self._read_up_to: dict[Path, int] = {}

    def claim(self, kind: str, identity: str, entry: str) -> None:
        with self._own_file.open("ab") as file:
            file.write(json.dumps([f"{kind} {identity}", entry]).encode() + b"\n")

    def entries(self, kind: str, identity: str) -> set[str]:
        for path in self._own_file.parent.glob("*.claims"):
            with path.open("rb") as file:
                file.seek(self._read_up_to.setdefault(path, 0))
                for line in (line for line in file if line.endswith(b"\n")):
                    claimed_id, entry = json.loads(line)
                    self._entries.setdefault(claimed_id, set()).add(entry)
                    self._read_up_to[path] += len(line)
        return self._entries.get(f"{kind} {identity}", set())

    @cached_property
    def _own_file(self) -> Path:
        folder = own_folder()
        with FileLock(folder / "guard"):
            for run in folder.glob("run-*"):
                if not any(map(_is_held, run.glob("*.lock"))):
                    shutil.rmtree(run, ignore_errors=True)
            (run := folder / f"run-{file_name(self._engine_address)}").mkdir(exist_ok=True)
            own = run / f"{secrets.token_hex(8)}.claims"
            self._lock = FileLock(own.with_suffix(".lock"), thread_local=False)
            self._lock.acquire()
        return own
