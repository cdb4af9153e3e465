"""Notes of the data disks that a guest has left behind, so that `pulumi-salt list --orphans` can name them."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from pulumi_salt_host.core.files import file_name, read_json, write_json
from pulumi_salt_host.core.task import Task
from pulumi_salt_host.guests.attachments import notes_by_path
from pulumi_salt_host.guests.driver import Driver
from pulumi_salt_host.guests.records import Record, Volume, owner_of
from pulumi_salt_host.guests.volumes import top_of
from pulumi_salt_host.protocol.errors import HostError
from pulumi_salt_host.protocol.operations import reads
from pulumi_salt_host.protocol.survey import Remains

FORMAT = 1


def _folder(driver: Driver) -> Path:
    return driver.context.state_folder / "kept-disks" / file_name(driver.host_fingerprint)


def note(driver: Driver, record: Record, volumes: Iterable[Volume], deleted: Collection[str]) -> None:
    for volume in volumes:
        if volume["role"] == "data" and not volume.get("provisional") and volume["name"] not in deleted:
            kept = {"format": FORMAT, "path": top_of(volume), "owner": owner_of(record)}
            # A full disk must not stop a deletion.
            with suppress(OSError):
                write_json(_folder(driver) / f"{file_name(top_of(volume))}.json", kept)


@reads
def list_kept_disks(driver: Driver, task: Task) -> list[Remains]:
    """A disk that another guest has taken keeps its note, for when that lets go of it. So does a Volume."""
    owners = {}
    for file in sorted(_folder(driver).glob("*.json")):
        with suppress(HostError):
            if kept := read_json(file, FORMAT):
                owners[kept["path"]] = kept["owner"]
    paths = driver.unused_disks(owners.keys() - notes_by_path(driver).keys()) if owners else []
    return [
        {"id": "", "owner": owners[path], "paths": [path], "isFromMove": False, "isKept": True}
        for path in sorted(paths)
    ]
