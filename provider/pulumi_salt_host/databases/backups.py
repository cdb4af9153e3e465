"""The backups that a host keeps: a note for each, and a file of SQL in gzip."""

import datetime
import os
import shutil
import uuid
from pathlib import Path

from pulumi_salt_host.core.context import MinionContext
from pulumi_salt_host.core.files import make_folder, read_json, write_json
from pulumi_salt_host.core.streams import pieces
from pulumi_salt_host.core.task import Task
from pulumi_salt_host.databases import streams
from pulumi_salt_host.protocol.databases import Address, KeptBackup
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.operations import reads, writes

FORMAT = 1
# The folder may share its file system with guests' disks.
_LEFT_FREE = 512 * 1024**2
# It tells a folder whose backup was deleted from a mount point that is empty.
_MARKER = ".pulumi-salt"


class _Backups:
    def __init__(self, context: MinionContext) -> None:
        self._notes = context.state_folder / "database-backups"
        self.folder = Path(context.settings.get("backup_dir") or self._notes)

    def all(self) -> dict[str, KeptBackup]:
        found = {path.stem: read_json(path, FORMAT) for path in self._notes.glob("*.json")}
        return {backup_id: note["backup"] for backup_id, note in found.items() if note}

    def get(self, backup_id: str) -> KeptBackup:
        if (note := read_json(self._note(backup_id), FORMAT)) is None:
            raise HostError(Code.ABSENT, "the host no longer has this backup. Run `pulumi refresh`")
        backup: KeptBackup = note["backup"]
        return backup

    def put(self, backup_id: str, backup: KeptBackup) -> KeptBackup:
        write_json(self._note(backup_id), {"format": FORMAT, "backup": backup})
        return backup

    def delete(self, backup_id: str, backup: KeptBackup) -> None:
        Path(backup["path"]).unlink(missing_ok=True)
        self._note(backup_id).unlink(missing_ok=True)

    def _note(self, backup_id: str) -> Path:
        return self._notes / f"{uuid.UUID(backup_id)}.json"


@reads
def list_backups(context: MinionContext, task: Task) -> dict[str, KeptBackup]:
    """Without those whose file is gone or has lost a part."""

    def is_whole(backup: KeptBackup) -> bool:
        path = Path(backup["path"])
        if not (path.exists() or (path.parent / _MARKER).exists()):
            cure = f"mount its file system or, if the backups are gone for good, make the empty file {_MARKER} there"
            raise HostError(
                Code.FAILED,
                f"{path.parent} held backups, but a backup and the folder's marker file are missing; {cure}",
            )
        return path.exists() and path.stat().st_size == backup["bytes"]

    return {key: each for key, each in _Backups(context).all().items() if each["unconfirmed"] or is_whole(each)}


@writes
def receive_backup(
    context: MinionContext, task: Task, backup_id: str, backup: KeptBackup, token: str, at: Address
) -> KeptBackup:
    """It stays unconfirmed, since only the instance knows whether its dump has succeeded."""
    backups = _Backups(context)
    with task.lock(f"backups of {backup['owner']}", "waiting for an earlier backup"):
        for left_id, left in backups.all().items():
            if left["unconfirmed"] and left["owner"] == backup["owner"]:
                backups.delete(left_id, left)
        path = make_folder(backups.folder) / f"{uuid.UUID(backup_id)}.sql.gz"
        (path.parent / _MARKER).touch()
        now = datetime.datetime.now(datetime.timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
        backup = backups.put(
            backup_id, {**backup, "path": str(path), "createdAt": now, "bytes": 0, "unconfirmed": True}
        )
        try:
            with (
                streams.BACKUPS.connected(task, token, at["addresses"], at["caCertificate"]) as stream,
                open(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600), "wb") as file,
            ):
                for piece in pieces(task, stream.read, "receiving the backup"):
                    if shutil.disk_usage(path.parent).free < _LEFT_FREE:
                        raise HostError(Code.FAILED, f"{path.parent} has no room; free some, or set pulumi:backup_dir")
                    file.write(piece)
                file.flush()
                os.fsync(file.fileno())
        except BaseException:
            backups.delete(backup_id, backup)
            raise
        return backups.put(backup_id, {**backup, "bytes": path.stat().st_size})


@writes
def confirm_backup(context: MinionContext, task: Task, backup_id: str, changes: KeptBackup) -> KeptBackup:
    backups = _Backups(context)
    with task.lock(f"backup {backup_id}", "waiting for another change to this backup"):
        return backups.put(backup_id, {**backups.get(backup_id), **changes, "unconfirmed": False})


@writes
def send_backup(context: MinionContext, task: Task, backup_id: str, token: str, at: Address) -> None:
    with (
        open(_Backups(context).get(backup_id)["path"], "rb") as file,
        streams.BACKUPS.connected(task, token, at["addresses"], at["caCertificate"]) as stream,
    ):
        stream.writelines(pieces(task, file.read, "sending the backup"))


@writes
def delete_backup(context: MinionContext, task: Task, backup_id: str) -> None:
    backups = _Backups(context)
    with task.lock(f"backup {backup_id}", "waiting for another change to this backup"):
        if backup := backups.all().get(backup_id):
            backups.delete(backup_id, backup)
