"""Which hosts each stack has used, so that a refresh can ask them all at once. A wrong entry costs only time."""

import time
from contextlib import suppress
from pathlib import Path

from pulumi_salt_host.core.files import file_name, locked, read_json, write_json
from pulumi_salt_host.core.task import Task
from pulumi_salt_host.protocol.errors import HostError
from pulumi_salt_host.protocol.operations import reads
from pulumi_salt_host.protocol.wire import SealedAnswer, sealed_to
from pulumi_salt_host.salt.master.master import Master

FORMAT = 1
KEPT_DAYS = 30
_DAY_SECONDS = 24 * 3600
Listing = tuple[str, str, str]
"""A host, a driver, and the kind of resource that is listed there."""


def _file(master: Master, stack: str) -> Path:
    return Path(master.opts["cachedir"], "pulumi-salt-stacks", f"{file_name(stack)}.json")


def _today() -> int:
    return int(time.time() // _DAY_SECONDS)


def _noted(file: Path) -> dict[Listing, int]:
    """With the day on which each was last noted."""
    with suppress(HostError, LookupError, TypeError, ValueError):
        noted = {(host, driver, kind): day for host, driver, kind, day in read_json(file, FORMAT)["listings"]}
        return {listing: day for listing, day in noted.items() if _today() - day <= KEPT_DAYS}
    return {}


@reads
def stack_listings(master: Master, task: Task, stack: str, share: str) -> SealedAnswer:
    """Each with its age in days. `stack` is a digest, since the question is open."""
    return sealed_to(share, [[*listing, _today() - day] for listing, day in _noted(_file(master, stack)).items()])


@reads
def note_listings(master: Master, task: Task, stack: str, listings: list[Listing]) -> None:
    """A read, since a refresh with a read-only login must be able to note them too."""
    file = _file(master, stack)
    with locked(file.parent, "stacks"):
        noted = _noted(file) | {(host, driver, kind): _today() for host, driver, kind in listings}
        write_json(file, {"format": FORMAT, "listings": [[*listing, day] for listing, day in noted.items()]})
        for old in file.parent.glob("*.json"):
            if old.stat().st_mtime < time.time() - KEPT_DAYS * _DAY_SECONDS:
                old.unlink()
