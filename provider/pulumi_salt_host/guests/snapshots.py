"""Operations on a guest's snapshots. A new one is unconfirmed at first, as a new guest is."""

import uuid
from collections.abc import Sequence

from pulumi_salt_host.core.task import Task
from pulumi_salt_host.guests.driver import Driver, Guest
from pulumi_salt_host.guests.locking import existing_guest
from pulumi_salt_host.guests.records import Record, new_record
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import SnapshotList
from pulumi_salt_host.protocol.properties import SnapshotProperties


def _guest_id(driver: Driver, id_or_name: str) -> str:
    try:
        return str(uuid.UUID(id_or_name))
    except ValueError:
        if guest_id := driver.id_of(id_or_name):
            return guest_id
    raise HostError(Code.ABSENT, f'guest: the host has none named "{id_or_name}"')


def _find(guest: Guest, name: str) -> SnapshotProperties | None:
    return next((snapshot for snapshot in guest.snapshots.all() if snapshot["name"] == name), None)


def _listed(driver: Driver, guest: Guest, record: Record, snapshots: list[SnapshotProperties]) -> SnapshotList:
    name = guest.view()["properties"]["name"]
    return {
        "guestId": guest.record["id"],
        "guestName": name,
        "driver": driver.name,
        "machine": driver.host_fingerprint,
        "snapshots": snapshots,
        "secret": record.get("snapshotSecrets", {}),
        "hasSecretGuestName": ["name"] in record["secretPaths"],
    }


def _note_secrets(driver: Driver, record: Record, name: str, secret: Sequence[str]) -> None:
    noted = record.get("snapshotSecrets", {})
    if noted.get(name, []) != list(secret):
        record["snapshotSecrets"] = {key: names for key, names in {**noted, name: list(secret)}.items() if names}
        driver.records.save(record)


def _read_back(driver: Driver, guest: Guest, name: str) -> SnapshotList:
    if found := _find(guest, name):
        return _listed(driver, guest, guest.record, [found])
    raise HostError(Code.ABSENT, f'the guest has no snapshot "{name}". Run `pulumi refresh`')


def list_snapshots(driver: Driver, task: Task, guest: str) -> SnapshotList:
    found = driver.guest(new_record(_guest_id(driver, guest), driver.name), task)
    if not found.exists():
        raise HostError(Code.ABSENT, f'the host has no guest "{guest}"')
    return _listed(driver, found, driver.records.load(found.record["id"]) or found.record, found.snapshots.all())


def create_snapshot(
    driver: Driver, task: Task, owner: str, wanted: SnapshotProperties, secret: Sequence[str] = ()
) -> SnapshotList:
    with existing_guest(driver, task, _guest_id(driver, wanted["guest"])) as guest:
        unconfirmed = guest.record.setdefault("unconfirmedSnapshots", {})
        name = wanted["name"]
        for earlier in [other for other, its_owner in unconfirmed.items() if its_owner == owner]:
            if _find(guest, earlier) and earlier == name:
                _note_secrets(driver, guest.record, name, secret)
                return _read_back(driver, guest, name)
            if _find(guest, earlier):
                guest.snapshots.delete(earlier)
            del unconfirmed[earlier]
        if _find(guest, name):
            raise HostError(Code.CONFLICT, f'the guest already has a snapshot named "{name}"')
        unconfirmed[name] = owner
        driver.records.save(guest.record)
        _note_secrets(driver, guest.record, name, secret)
        task.report("taking the snapshot")
        guest.snapshots.take(wanted)
        return _read_back(driver, guest, name)


def confirm_snapshot(driver: Driver, task: Task, guest_id: str, name: str) -> None:
    with existing_guest(driver, task, guest_id) as guest:
        guest.record.get("unconfirmedSnapshots", {}).pop(name, None)
        driver.records.save(guest.record)


def update_snapshot(
    driver: Driver, task: Task, guest_id: str, name: str, description: str, secret: Sequence[str] = ()
) -> SnapshotList:
    with existing_guest(driver, task, guest_id) as guest:
        _read_back(driver, guest, name)
        # The old description is there until the new one is written.
        before = guest.record.get("snapshotSecrets", {}).get(name, [])
        _note_secrets(driver, guest.record, name, sorted({*before, *secret}))
        guest.snapshots.describe(name, description)
        _note_secrets(driver, guest.record, name, secret)
        return _read_back(driver, guest, name)


def delete_snapshot(driver: Driver, task: Task, guest_id: str, name: str) -> None:
    with existing_guest(driver, task, guest_id) as guest:
        if _find(guest, name):
            guest.snapshots.delete(name)
        if _find(guest, name):
            raise HostError(Code.FAILED, f'the hypervisor reported success, but still has the snapshot "{name}"')
        _note_secrets(driver, guest.record, name, ())
