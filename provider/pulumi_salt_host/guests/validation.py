"""Refuses what a create, an update or a move would fail on. Nothing here changes a guest."""

import uuid
from contextlib import suppress

from pulumi_salt_host.core.task import Task
from pulumi_salt_host.guests import attachments, rollback, volume_moves
from pulumi_salt_host.guests.consent import narrow_consent
from pulumi_salt_host.guests.converge import Convergence
from pulumi_salt_host.guests.driver import Driver
from pulumi_salt_host.guests.locking import found_guest
from pulumi_salt_host.guests.records import new_record, owner_of
from pulumi_salt_host.plan.fit import with_defaults
from pulumi_salt_host.plan.volumes import named_volumes
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import Ceiling, Intent, Previewed
from pulumi_salt_host.protocol.operations import reads
from pulumi_salt_host.protocol.properties import GuestProperties
from pulumi_salt_host.protocol.words import described


def new_guest(driver: Driver, intent: Intent) -> GuestProperties:
    description, declaration = driver.describe(), driver.declaration
    wanted = with_defaults({**driver.profile_of(intent["wanted"]), **intent["wanted"]}, description)
    for name, reason in (*declaration.problems(wanted, True), *declaration.host_problems(wanted, description)):
        raise HostError(Code.INVALID, f"{name}: {reason}")
    return wanted


def require_free(driver: Driver, name: str, *own: str | None) -> None:
    if (other := driver.id_of(name)) and other not in own:
        owner = ""
        with suppress(HostError):
            owner = owner_of(driver.records.load(other) or {})
        whose = f", which belongs to {described(owner)}" if owner else ""
        raise HostError(Code.CONFLICT, f'name: the host already has a guest named "{name}"{whose}')


def _validate(driver: Driver, task: Task, intent: Intent, resumable: list[str]) -> None:
    replaced = intent["replaces"]
    wanted = attachments.resolved(driver, task, intent, [replaced], is_ahead=True)["wanted"]
    if "name" in wanted:
        require_free(driver, wanted["name"], replaced, *resumable)
    paths = {disk.get("path") for disk in wanted.get("disks", []) if "volume" not in disk}
    for volume in ((paths and replaced and driver.records.load(replaced)) or {}).get("volumes", []):
        if volume["path"] in paths and (volume["role"] != "data" or volume["name"] in intent.get("disposable", [])):
            raise HostError(Code.INVALID, f"disks: {volume['path']} is deleted with the old guest; give a copy")
    guest = driver.guest(new_record(str(uuid.uuid4()), driver.name), task)
    guest.validate({**intent, "wanted": {"name": guest.record["id"], **wanted}})


@reads
def validate_guest(driver: Driver, task: Task, intent: Intent) -> None:
    """Before the guest that it replaces is deleted. It reads the image through."""
    intent = {**intent, "wanted": new_guest(driver, intent)}
    if intent.get("replaces"):
        resumable = [r["id"] for r in driver.records.readable(intent["resource"]) if "unconfirmedBy" in r]
        _validate(driver, task, intent, resumable)
    driver.check_image(intent, task)


def _previewed(driver: Driver, task: Task) -> Previewed:
    key = f"capacity {driver.name} {driver.host_fingerprint}"
    capacity = driver.context.connections.shared(key, driver.capacity)
    return {
        "warnings": task.notes,
        "memory": int(capacity["memory"] * max(1, driver.context.memory_ratio)),
        "pools": {pool["name"]: pool["size"] for pool in capacity["pools"]},
    }


def _may_clash(wanted: GuestProperties) -> bool:
    return "name" in wanted or any("path" in disk for disk in wanted.get("disks", []))


def depends_on_resource(intent: Intent) -> bool:
    """Whether `preview_create` may answer otherwise for another resource that wants the same."""
    wanted = intent["wanted"]
    return "replaces" in intent or _may_clash(wanted) or bool(wanted.get("devices") or named_volumes(wanted))


@reads
def preview_create(driver: Driver, task: Task, intent: Intent) -> Previewed:
    """`intent` lacks what is unknown, and what an earlier step of the run would change."""
    profile = driver.profile_of(intent["wanted"])
    for name, reason in driver.declaration.host_problems(profile, driver.describe()) if profile else ():
        raise HostError(Code.INVALID, f"profile: its {name}: {reason}")
    wanted: GuestProperties = {**profile, **intent["wanted"]}
    may_clash = _may_clash(wanted)
    own = list(driver.records.readable(intent["resource"])) if may_clash else []
    resumable = [r["id"] for r in own if "unconfirmedBy" in r or r["id"] == task.known.get("undelivered")]
    replaced = intent.get("replaces") or next(iter(resumable), "")
    if may_clash and not replaced:
        # Nothing tells whether an option has the engine delete the old one first.
        namesake = "name" in wanted and driver.id_of(wanted["name"])
        record = (namesake and driver.records.load(namesake)) or {}
        resources = owner_of(record), record.get("importedAs", {}).get("resource")
        if namesake and (namesake == task.known.get("forerunner") or intent["resource"] in resources):
            task.notes.append(
                "the host already has this resource's earlier guest under the same name. "
                "Unless this run deletes that first, `up` fails"
            )
            replaced = namesake
        replaced = replaced or task.known.get("forerunner") or next((each["id"] for each in own), "")
    intent = {**intent, "wanted": wanted, "replaces": replaced}
    _validate(driver, task, intent, resumable)
    driver.probe_image(intent, {}, task)
    return _previewed(driver, task)


@reads
def preview_update(
    driver: Driver, task: Task, guest_id: str, intent: Intent, ceiling: Ceiling, is_moving: bool
) -> Previewed:
    guest = found_guest(driver, task, guest_id)
    # The update first tidies that move up, and may find the guest elsewhere.
    if "move" in guest.record:
        return _previewed(driver, task)
    intent = attachments.resolved(driver, task, intent, [guest_id], is_ahead=True)
    attachments.spare_volumes(driver, intent, ceiling, guest.record)
    narrow_consent(intent, ceiling, guest.record, task.known)
    Convergence(driver, guest, task, intent, ceiling).preview(is_moving)
    if is_moving:
        volume_moves.pack(driver, task, guest)
    return {**_previewed(driver, task), "outline": guest.migration.outline() if is_moving else {}}


@reads
def preview_departure(driver: Driver, task: Task, guest_id: str) -> dict[str, object]:
    """For a move that nothing forces. Returns the outline for `preview_arrival`."""
    guest = found_guest(driver, task, guest_id, despite_move=False)
    rollback.require_settled(guest.record)
    volume_moves.pack(driver, task, guest)
    return guest.migration.outline()


@reads
def preview_arrival(driver: Driver, task: Task, guest_id: str, outline: dict[str, object], intent: Intent) -> Previewed:
    """`intent` has what the guest gets once it is here."""
    driver.guest(new_record(guest_id, driver.name), task).migration.check_arrival(outline)
    intent = {**intent, "replaces": guest_id}
    _validate(driver, task, intent, [])
    driver.probe_image(intent, {}, task)
    return _previewed(driver, task)
