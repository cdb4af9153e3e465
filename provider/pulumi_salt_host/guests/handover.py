"""Takes a volume from the guest that holds it, for another guest of its stack, and gives it back if that fails."""

from typing import Any, TypedDict, cast

from pulumi_salt_host.core.task import Task
from pulumi_salt_host.guests import attachments
from pulumi_salt_host.guests.converge import Convergence
from pulumi_salt_host.guests.driver import Driver, Guest
from pulumi_salt_host.guests.locking import existing_guest, found_guest
from pulumi_salt_host.guests.records import owner_of
from pulumi_salt_host.guests.volume_objects import guest_label, storage_of, volumes_of
from pulumi_salt_host.plan.rules import Impact
from pulumi_salt_host.plan.volumes import PATH_KEYS, SETTINGS_OF_A_HOLDER
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import Ceiling, Intent
from pulumi_salt_host.protocol.operations import reads, writes
from pulumi_salt_host.protocol.properties import GuestProperties
from pulumi_salt_host.protocol.words import described, stack_of


class Release(TypedDict):
    holder: str
    """As a message names it."""
    isForerunner: bool
    stops: bool
    # What it had, and how it ran.
    before: GuestProperties


def _convergence(driver: Driver, task: Task, guest: Guest, wanted: GuestProperties, may_stop: bool) -> Convergence:
    record = guest.record
    # Or its next update would revert it once more.
    if "restoreSnapshot" in record["properties"]:
        wanted = {**wanted, "restoreSnapshot": record["properties"]["restoreSnapshot"]}
    intent: Intent = {"wanted": wanted, "secretPaths": [path for path in record["secretPaths"] if path[0] in wanted]}
    ceiling: Ceiling = {"impact": "REBOOT" if may_stop else "LIVE", "wipes": [], "removes": None}
    return Convergence(driver, guest, task, intent, ceiling)


def _release(
    driver: Driver, task: Task, guest: Guest, volume_id: str, taker: str, settings: GuestProperties | None
) -> tuple[Convergence, Release]:
    record, label, owner = guest.record, guest_label(guest), owner_of(guest.record)
    live: dict[str, Any] = dict(attachments.annotated(driver, guest.view(), record)["properties"])
    name = next(name for name in PATH_KEYS if name in live)
    path = storage_of(volumes_of(driver, task).note(volume_id)).get("path")
    is_by_hand = any(item[PATH_KEYS[name]] == path and "volume" not in item for item in live[name])
    if is_by_hand or not owner or stack_of(owner) != stack_of(taker):
        whose = f", which belongs to {described(owner)}" if owner else ""
        cure = "Remove it there first, or make the volume shareable"
        raise HostError(Code.REFUSED, f"{name}: the volume {volume_id} is held by {label}{whose}. {cure}")
    given = settings if settings is not None else record.get("holderSettings", {})
    # A disk of its own must stay matched by name, as its program has it.
    kept = ("name", "path", "volume", "source", "target", "readOnly")
    items = [{key: value for key, value in item.items() if key in kept} for item in live[name]]
    before: Any = {name: items, **{key: value for key, value in given.items() if key in SETTINGS_OF_A_HOLDER}}
    wanted = {**before, name: [item for item in items if item.get("volume") != volume_id]}
    if is_forerunner := owner == taker:
        # It is about to be deleted, and a shutdown leaves the file system on the volume clean.
        wanted |= {"powerState": "STOPPED", "forceStop": True}
    may_stop = is_forerunner or Impact[given.get("maxImpact", "REBOOT")] > Impact.LIVE
    stops = _convergence(driver, task, guest, cast(GuestProperties, wanted), True).plan().stops
    if stops and not may_stop:
        cure = "Remove it there in an `up` of its own, or raise that guest's maxImpact"
        raise HostError(Code.REFUSED, f"{name}: {label} holds the volume, and must restart to let go of it. {cure}")
    before["powerState"] = live["powerState"]
    release: Release = {"holder": label, "isForerunner": is_forerunner, "stops": stops, "before": before}
    return _convergence(driver, task, guest, cast(GuestProperties, wanted), may_stop), release


@reads
def preview_release(
    driver: Driver, task: Task, guest_id: str, volume_id: str, taker: str, settings: GuestProperties | None
) -> Release:
    convergence, release = _release(driver, task, found_guest(driver, task, guest_id), volume_id, taker, settings)
    convergence.preview(is_moving=False)
    return release


@writes
def release_volume(
    driver: Driver, task: Task, guest_id: str, volume_id: str, taker: str, settings: GuestProperties | None
) -> Release:
    """`taker` is a URN. `settings` are the holder's in this run, or else those of its last update count."""
    with existing_guest(driver, task, guest_id, despite_move=False) as guest:
        convergence, release = _release(driver, task, guest, volume_id, taker, settings)
        convergence.run()
        return release


@writes
def return_volume(driver: Driver, task: Task, guest_id: str, wanted: GuestProperties) -> None:
    """`wanted` is what its release told."""
    with (
        attachments.attaching(driver, task, {"wanted": wanted}, [guest_id]) as intent,
        existing_guest(driver, task, guest_id, despite_move=False) as guest,
    ):
        _convergence(driver, task, guest, intent["wanted"], may_stop=True).run()
