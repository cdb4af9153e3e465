"""A rebuild's way back. The manual's changes.md has what a user sees of it.

The record's `rollback` is saved before the guest is stopped, and names the old root before that is swapped out. One
call swaps, either way, and the root that the guest has tells which origin holds. So a crash leaves one of the two.
"""

import copy
from typing import cast

from pulumi_salt_host.core.task import Task
from pulumi_salt_host.guests import enrolment, power, readiness, undoing
from pulumi_salt_host.guests.driver import Driver, Guest, KeepsFormerRoots
from pulumi_salt_host.guests.records import Origin, Record, Rollback
from pulumi_salt_host.plan.changes import REBUILD_KINDS
from pulumi_salt_host.plan.planner import Plan, plan_change
from pulumi_salt_host.protocol.concealing import reveal
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import ORIGIN_PROPERTIES, Intent
from pulumi_salt_host.protocol.properties import GuestProperties, PowerState


def is_pending(record: Record) -> bool:
    """The guest has a new root, and the old one is kept."""
    old = record["rollback"].get("origin") if "rollback" in record else None
    return old is not None and old.get("instance") != record["origin"].get("instance")


def drop_unless_pending(record: Record) -> None:
    if not is_pending(record):
        record.pop("rollback", None)


def require_settled(record: Record, refusal: str = "host: the guest cannot be migrated") -> None:
    if is_pending(record):
        raise HostError(
            Code.REFUSED,
            f"{refusal}, since its old root is kept until its new system is back. Let it start with `pulumi up "
            "--refresh` first, or remove rollback in an `up` of its own",
        )


def begin(guest: Guest, plan: Plan, intent: Intent) -> None:
    """After an earlier attempt, the way back still leads to what was before that."""
    record, before = guest.record, guest.view()["properties"]
    undo = undoing.undo_of(plan, before)
    if "rollback" in record:
        record["rollback"]["settings"] = {**undo["settings"], **record["rollback"]["settings"]}
        record["rollback"]["tuning"][:0] = undo["tuning"]
    else:
        record["rollback"] = cast(Rollback, undo)
        record["rollback"]["heldVolumes"] = record.get("heldVolumes", [])
        record["health"] = {"signs": [], "hasAddress": True, "conditions": []}
        if before["powerState"] == "RUNNING":
            signs, conditions = sorted(guest.signs_of_life()), readiness.holding(guest, intent)
            record["health"] = {"signs": signs, "hasAddress": bool(before["ipAddresses"]), "conditions": conditions}


def note_old_root(record: Record) -> Rollback | None:
    """For a driver, just before it swaps. None if this root is not the one to go back to."""
    if "rollback" not in record or is_pending(record):
        return None
    record["rollback"]["origin"] = copy.deepcopy(record["origin"])
    return record["rollback"]


def needs_rebuild(driver: Driver, guest: Guest, origin: Origin, intent: Intent) -> list[str]:
    """The properties in which a root of that origin is not what the program wants."""
    view = guest.view()
    others = {name: value for name, value in view["properties"].items() if name not in ORIGIN_PROPERTIES}
    view["properties"] = reveal(cast(GuestProperties, {**others, **origin.get("declared", {})}), intent["wanted"])
    if "imageId" in origin:
        view["facts"]["imageId"] = origin["imageId"]
    if origin.get("instance") != guest.record["origin"].get("instance"):
        intent = {**intent, "assumed": {}, "unrecorded": []}
    return [change.property for change in plan_change(view, intent, driver.declaration.rules).changes(*REBUILD_KINDS)]


def put_back(driver: Driver, guest: Guest, task: Task, wanted: GuestProperties, target: PowerState) -> None:
    """A guest that runs is away afterwards. No time limit or Ctrl-C ends it halfway."""
    record, rollback, keeper = guest.record, guest.record["rollback"], cast(KeepsFormerRoots, guest)
    if is_pending(record):
        keeper.check_former_root()
        task.report("putting the guest's old root back")
        rollback["isBegun"], record["owedPower"], record["away"] = True, target, target == "RUNNING"
        driver.records.save(record)
        # A system that has booted may have its data disks mounted.
        grace = power.shutdown_seconds(wanted, task) if guest.signs_of_life() else 0
        power.stop(guest, task, min(grace, task.timeout / 2) if task.timeout else grace, force=True)
        keeper.put_back_root()
    enrolment.follow_root(record)
    if guest.power_state() == "STOPPED":
        guest.publish_settings()
        _undo_settings(driver, guest, task, rollback)
    del record["rollback"]
    driver.records.save(record)
    power.bring_up(guest, target)
    record.pop("owedPower", None)
    driver.records.save(record)


def _undo_settings(driver: Driver, guest: Guest, task: Task, rollback: Rollback) -> None:
    # Another container may hold a volume that it has let go of.
    if {*rollback["heldVolumes"]} - {*guest.record.get("heldVolumes", [])}:
        rollback["settings"].pop("mounts", None)
    try:
        undoing.undo(driver, guest, rollback, is_checked=True)
    except Exception as error:
        task.notes.append(
            "the guest keeps its new settings, "
            f"since the old ones could not be put back: {(driver.explain(error) or error).args[0]}"
        )
