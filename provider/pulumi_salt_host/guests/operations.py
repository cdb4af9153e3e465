"""Creating, reading, updating and deleting guests, with the rules of identity."""

import uuid

from pulumi_salt_host.core.task import Task
from pulumi_salt_host.guests import attachments, enrolment, kept_disks, power, reservations, rollback
from pulumi_salt_host.guests.consent import consented, heed_state, narrow_consent
from pulumi_salt_host.guests.converge import Convergence
from pulumi_salt_host.guests.driver import Driver, Guest, MayGoOn, SharesFiles
from pulumi_salt_host.guests.locking import existing_guest, found_guest, guest_lock
from pulumi_salt_host.guests.ownership import reason_to_keep
from pulumi_salt_host.guests.recording import record_membership
from pulumi_salt_host.guests.records import Record, new_record, owner_of
from pulumi_salt_host.guests.validation import new_guest, require_free
from pulumi_salt_host.plan.volumes import named_volumes
from pulumi_salt_host.protocol.concealing import conceal, without_password
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import (
    Ceiling,
    Facts,
    FileUse,
    GuestView,
    HostDescription,
    Intent,
    Inventory,
    SharedFile,
    WriteResult,
    as_failure,
)
from pulumi_salt_host.protocol.operations import reads, writes
from pulumi_salt_host.protocol.properties import GuestProperties

# A guest from a create that was cut short may be in use by now, so resuming it loses no data.
_RESUME_CEILING: Ceiling = {"impact": "REBOOT", "wipes": [], "removes": None}
# A create that ends this soon confirms its own guest. Its provider is as sure to be there as after a confirming job.
_QUICK_SECONDS = 3


def for_provider(driver: Driver, view: GuestView, record: Record | None) -> GuestView:
    facts: Facts = {**view["facts"], "machine": driver.host_fingerprint, "recorded": "lastRequest" in (record or {})}
    view = {**view, "properties": without_password(view["properties"], view["id"])}
    if record is None:
        return {**view, "facts": facts}
    view = attachments.annotated(driver, view, record)
    if "unconfirmedBy" in record:
        facts["unconfirmed"] = True
    if owner := owner_of(record):
        facts["owner"] = owner
    if record.get("groups"):
        facts["groups"] = record["groups"]
    if record.get("away"):
        facts["away"] = True
    if rollback.is_pending(record):
        facts["mayRollBack"] = True
    if record.get("staleMinion"):
        facts["staleMinion"] = True
    if "move" in record:
        facts["moving"] = True
    if record["secretPaths"]:
        facts["secretPaths"] = record["secretPaths"]
    properties = conceal(view["properties"], record["secretPaths"], record["digestKey"])
    if "minion" in properties:
        properties["minionId"], facts["minionKey"] = properties["minion"]["id"], record["minionKey"]["public"]
        facts["hasSecretMinion"] = any(path[0] == "minion" for path in record["secretPaths"])
    return {"id": view["id"], "properties": properties, "facts": facts}


@reads
def describe(driver: Driver, task: Task) -> HostDescription:
    return driver.describe()


@reads
def inventory(driver: Driver, task: Task) -> Inventory:
    found: Inventory = {
        "machine": driver.host_fingerprint,
        "driver": driver.name,
        "guests": {},
        "unreadable": {},
        "movedTo": {},
        "mayOmit": driver.declaration.lists_may_omit,
    }
    for guest_id, view, record in driver.inventory(task):
        if isinstance(view, HostError):
            found["unreadable"][guest_id] = as_failure(view)
        else:
            found["guests"][guest_id] = for_provider(driver, view, record)
    if driver.former_fingerprint:
        found["formerMachine"] = driver.former_fingerprint
    found["movedTo"] = driver.records.forwarded()
    return found


@reads
def file_users(driver: Driver, task: Task, files: list[SharedFile]) -> dict[str, FileUse]:
    """Of another host's files, those that this one reaches too."""
    return driver.file_users(files) if isinstance(driver, SharesFiles) else {}


@reads
def require_absence(driver: Driver, task: Task, guest_id: str) -> None:
    if driver.guest(new_record(guest_id, driver.name), task).exists():
        raise HostError(Code.FAILED, "the host has the guest, but left it out of its list; try again")


def _converge(driver: Driver, guest: Guest, task: Task, intent: Intent, ceiling: Ceiling) -> WriteResult:
    """A failure is part of the result once the engine has something new to store."""
    record = guest.record
    result: WriteResult = {}
    if record.get("lastRequest") != task.id:
        convergence = Convergence(driver, guest, task, intent, ceiling)
        try:
            convergence.run()
        except Exception as error:
            failure = driver.explain(error)
            if (
                failure is None
                or failure.code is Code.SHARED
                or not (convergence.has_begun or "unconfirmedBy" in record)
            ):
                raise
            result["failure"] = as_failure(failure)
        record["lastRequest"], record["lastResult"] = task.id, {**result, "notes": task.notes}
        if told := result.get("failure"):
            # Without the lines of its console, since a record may lie in a cloud's metadata.
            record["lastResult"]["failure"] = {**told, "message": told["message"].partition("\n")[0]}
        driver.records.save(record)
    return {**record["lastResult"], **result, "guest": for_provider(driver, guest.view(), record)}


def _discard(driver: Driver, task: Task, guest: Guest, disposable: list[str]) -> None:
    guest.record["deleting"], disposable = True, attachments.without_volumes(driver, disposable, guest.record)
    guest.record.pop("rollback", None)
    driver.records.save(guest.record)
    kept_disks.note(driver, guest.record, guest.record["volumes"], disposable)
    reservations.withdraw(driver, task, guest.record["id"])
    guest.delete(disposable)
    driver.records.forward(guest.record["id"], None)
    driver.records.forget(guest.record["id"])


def _discard_unused(driver: Driver, task: Task, guest: Guest) -> None:
    _discard(driver, task, guest, [volume["name"] for volume in guest.record["volumes"] if "name" in volume])


def _resume(driver: Driver, task: Task, guest_id: str, intent: Intent) -> WriteResult | None:
    with guest_lock(task, guest_id):
        record = driver.records.load(guest_id)
        if record is None or "unconfirmedBy" not in record:
            return None
        guest = driver.guest(record, task)
        is_unused = not record.get("started") and record.get("lastRequest") != task.id
        if is_unused and (not guest.exists() or guest.power_state() == "STOPPED"):
            _discard_unused(driver, task, guest)
            return None
        if not guest.exists():
            return None
        record["unconfirmedBy"] = task.id
        driver.records.save(record)
        return _converge(driver, guest, task, intent, _RESUME_CEILING)


def _define(driver: Driver, task: Task, record: Record, intent: Intent) -> Guest:
    name = intent["wanted"]["name"]
    with task.lock(f"name {driver.host_fingerprint} {name}", "waiting for another create of that name"):
        require_free(driver, name)
        guest = driver.guest(record, task)
        guest.validate(intent)
        attachments.take_up(driver, task, guest, intent)
        if not driver.declaration.is_remote:
            record["sizes"] = {"vcpus": intent["wanted"].get("vcpus", 0), "memory": intent["wanted"].get("memory", 0)}
        driver.records.save(record)
        try:
            guest.define(reservations.ahead(driver, task, record["id"], intent, {}))
            record.pop("sizes", None)
        except MayGoOn:
            raise
        except Exception:
            _discard_unused(driver, task, guest)
            raise
    return guest


def _make(driver: Driver, task: Task, guest_id: str, owner: str, intent: Intent) -> WriteResult:
    wanted = new_guest(driver, intent)
    record = new_record(guest_id, driver.name)
    record.update({"owner": owner, "unconfirmedBy": task.id, "owedPower": wanted["powerState"]})
    record["secretPaths"] = intent.get("secretPaths", [])
    record_membership(record, intent)
    if "restoreSnapshot" in wanted:
        # A new guest has no snapshot to go back to.
        record["properties"]["restoreSnapshot"] = wanted["restoreSnapshot"]
    intent = {**intent, "wanted": wanted}
    with guest_lock(task, record["id"]):
        guest = _define(driver, task, record, intent)
        if "minion" not in wanted or driver.declaration.guests_make_keys:
            return _converge(driver, guest, task, intent, _RESUME_CEILING)
        # It starts once its key is accepted.
        result = _converge(
            driver, guest, task, {**intent, "wanted": {**wanted, "powerState": "STOPPED"}}, _RESUME_CEILING
        )
        record["owedPower"] = result["guest"]["facts"]["owedPower"] = wanted["powerState"]
        driver.records.save(record)
        return result


def _reopen(driver: Driver, task: Task, guest_id: str, owner: str) -> None:
    """It was confirmed, but its id never reached the engine."""
    with guest_lock(task, guest_id):
        record = driver.records.load(guest_id)
        if not record or (not record.pop("selfConfirmed", False) and task.known.get("isNotedEarly")):
            return
        if owner_of(record) == owner and "importedAs" not in record and "unconfirmedBy" not in record:
            # As if it had run, so that it is never discarded.
            record.update({"unconfirmedBy": task.id, "started": True})
            driver.records.save(record)


def _confirm_if_quick(driver: Driver, task: Task, result: WriteResult) -> None:
    view = result["guest"]
    if view["id"] != task.known.get("notedId") or "failure" in result or view["facts"].get("away"):
        return
    with guest_lock(task, view["id"]):
        record = driver.records.load(view["id"])
        if record and task.was_sent_within(_QUICK_SECONDS) and record.pop("unconfirmedBy", None) == task.id:
            driver.records.save({**record, "selfConfirmed": True})
            del view["facts"]["unconfirmed"]


@writes
def create(driver: Driver, task: Task, owner: str, intent: Intent) -> WriteResult:
    """The guest stays unconfirmed, unless it was quick. Only such a guest is ever taken up by another create."""
    with task.lock(f"owner {owner}", "waiting for an earlier create of this guest"):
        if "undelivered" in task.known:
            _reopen(driver, task, task.known["undelivered"], owner)
        own = list(driver.records.readable(owner))
        new_id = task.known.get("notedId") or str(uuid.uuid4())
        if earlier := next((record for record in own if record["id"] == new_id), None):
            # An earlier job of this very create has died, perhaps after it confirmed the guest.
            _reopen(driver, task, new_id, owner)
            earlier["unconfirmedBy"], new_id = task.id, str(uuid.uuid4())
        unconfirmed = [record["id"] for record in own if "unconfirmedBy" in record]
        with attachments.attaching(driver, task, intent, unconfirmed) as intent:
            resumed = (_resume(driver, task, guest_id, intent) for guest_id in unconfirmed)
            result = next(filter(None, resumed), None) or _make(driver, task, new_id, owner, intent)
        twins = [driver.guest(record, task) for record in own if "unconfirmedBy" not in record]
        result["twins"] = {t.record["id"]: t.view()["properties"]["name"] for t in twins if t.exists()}
        _confirm_if_quick(driver, task, result)
        return result


@writes
def finish_create(driver: Driver, task: Task, guest_id: str, request: str, intent: Intent) -> WriteResult:
    """For a new guest that waits for its minion key to be accepted."""
    intent = attachments.resolved(driver, task, intent, [guest_id])
    with existing_guest(driver, task, guest_id) as guest:
        if guest.record.get("unconfirmedBy") not in (request, task.id):
            raise _taken_over()
        guest.record["unconfirmedBy"] = task.id
        driver.records.save(guest.record)
        return _converge(driver, guest, task, intent, _RESUME_CEILING)


def _taken_over() -> HostError:
    return HostError(Code.CONFLICT, "another run of this stack has taken the new guest over; let that run finish")


@writes
def minion_key(driver: Driver, task: Task, guest_id: str) -> str:
    """The public half of the key that it has, or will get when it is enrolled."""
    with existing_guest(driver, task, guest_id) as guest:
        key = enrolment.public_key(guest.record)
        driver.records.save(guest.record)
        return key


@writes
def confirm(driver: Driver, task: Task, guest_id: str, request: str) -> None:
    with existing_guest(driver, task, guest_id) as guest:
        if guest.record["lastRequest"] != request or guest.record.pop("unconfirmedBy", request) != request:
            raise _taken_over()
        driver.records.save(guest.record)


def _require_as_expected(guest: Guest, task: Task, was_up: bool) -> None:
    """A migration by hand leaves a stopped definition behind, which must not pass for the guest."""
    is_our_doing = guest.record.keys() & {"owedPower", "deleting"} or guest.record.get("lastRequest") == task.id
    if was_up and not is_our_doing and guest.power_state() == "STOPPED":
        raise HostError(Code.STOPPED, "it has stopped since the last refresh")


@writes
def update(
    driver: Driver,
    task: Task,
    guest_id: str,
    intent: Intent,
    ceiling: Ceiling,
    was_up: bool = False,
    despite_move: bool = False,
) -> WriteResult:
    # It may be gone, or in a move, which the provider must hear of before any volume is taken for it.
    if named_volumes(intent["wanted"]):
        _require_as_expected(found_guest(driver, task, guest_id, despite_move), task, was_up)
    with (
        attachments.attaching(driver, task, intent, [guest_id]) as intent,
        existing_guest(driver, task, guest_id, despite_move) as guest,
    ):
        _require_as_expected(guest, task, was_up)
        guest.record.pop("unconfirmedBy", None)
        guest.record.pop("selfConfirmed", None)
        guest.record.pop("deleting", None)
        attachments.spare_volumes(driver, intent, ceiling, guest.record)
        narrow_consent(intent, ceiling, guest.record, task.known)
        return _converge(driver, guest, task, intent, ceiling)


def _keep_image(guest: Guest, task: Task) -> None:
    if path := guest.export_image():
        task.notes.append(f"an image of the guest's root disk is kept at {path}")


@writes
def delete(
    driver: Driver,
    task: Task,
    guest_id: str,
    settings: GuestProperties,
    disposable: list[str],
    was_up: bool = False,
    despite_move: bool = False,
) -> WriteResult:
    with existing_guest(driver, task, guest_id, despite_move) as guest:
        if reason := reason_to_keep(guest.record, task.known):
            return {"keptBecause": reason}
        _require_as_expected(guest, task, was_up)
        guest.check_deletion()
        if settings.get("deletionPolicy") == "SNAPSHOT":
            refusal = "deletionPolicy: no image can be kept while the guest has both its old and its new root disk"
            rollback.require_settled(guest.record, refusal)
        task.checkpoint()
        # Even so gracefully: disks that are kept should be clean.
        power.stop(guest, task, power.shutdown_seconds(settings, task), force=True)
        if settings.get("deletionPolicy") == "SNAPSHOT":
            _keep_image(guest, task)
        _discard(driver, task, guest, consented(disposable, guest.record, task.known))
    return {"notes": task.notes}


@writes
def delete_remains(
    driver: Driver, task: Task, guest_id: str, machine: str, settings: GuestProperties, disposable: list[str]
) -> WriteResult:
    """For a guest that no host has. Until the provider knows that, another host may be using its disks."""
    if machine not in (driver.host_fingerprint, driver.former_fingerprint or None):
        raise HostError(Code.CONFLICT, "another machine answers under this host's name")
    with guest_lock(task, guest_id):
        if record := driver.records.load(guest_id):
            guest = driver.guest(record, task)
            if guest.exists():
                raise HostError(Code.CONFLICT, "the guest has come back; run this again")
            if reason := reason_to_keep(record, task.known):
                return {"keptBecause": reason}
            heed_state(record, task.known)
            if isinstance(driver, SharesFiles):
                guest.check_deletion()
            if settings.get("deletionPolicy") == "SNAPSHOT" and not record.get("deleting"):
                _keep_image(guest, task)
            _discard(driver, task, guest, consented(disposable, record, task.known))
    return {"notes": task.notes}
