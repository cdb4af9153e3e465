"""Takes a volume from the guest that holds it, for another guest of its stack, and gives it back if that fails."""

from typing import Any, TypedDict

from pulumi_salt_host.core.notes import Note
from pulumi_salt_host.core.task import Task
from pulumi_salt_host.guests import attachments
from pulumi_salt_host.guests.converge import Convergence
from pulumi_salt_host.guests.driver import Driver, Guest
from pulumi_salt_host.guests.locking import existing_guest, found_guest
from pulumi_salt_host.guests.records import owner_of
from pulumi_salt_host.guests.volume_objects import guest_label, storage_of, volumes_of
from pulumi_salt_host.plan.volumes import PATH_KEYS, SETTINGS_OF_A_HOLDER
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import Ceiling, Intent
from pulumi_salt_host.protocol.operations import reads, writes
from pulumi_salt_host.protocol.properties import GuestProperties
from pulumi_salt_host.protocol.words import described, stack_of

# With these alone, each of its other disks and mounts stays as it is.
_IDENTIFYING = ("name", "path", "volume", "source", "target", "readOnly")


class VolumeClaim(TypedDict):
    volume: str
    # The URN of the resource that is to get it.
    taker: str
    # The holder's, if this run has found that its program lets go. Or else those of its last update count.
    holderSettings: GuestProperties | None
    # The provider's maxImpact.
    defaultLimit: str | None


class Release(TypedDict):
    # As a message names it.
    holder: str
    isForerunner: bool
    # In any order of the engine's steps, which may differ between a preview and its `up`.
    mayStop: bool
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


def _require_own_stack(guest: Guest, items: list[dict[str, Any]], name: str, note: Note, taker: str) -> None:
    owner, path = owner_of(guest.record), storage_of(note).get("path")
    is_by_hand = any(item[PATH_KEYS[name]] == path and "volume" not in item for item in items)
    if is_by_hand or not owner or stack_of(owner) != stack_of(taker):
        whose = f", which belongs to {described(owner)}" if owner else ""
        held = f"the volume {note['id']} is held by {guest_label(guest)}{whose}"
        raise HostError(Code.REFUSED, f"{name}: {held}. Remove it there first")


def _release(driver: Driver, task: Task, guest: Guest, claim: VolumeClaim) -> tuple[Convergence, Release]:
    record, label = guest.record, guest_label(guest)
    live: dict[str, Any] = dict(attachments.annotated(driver, guest.view(), record)["properties"])
    name = next(name for name in PATH_KEYS if name in live)
    _require_own_stack(guest, live[name], name, volumes_of(driver, task).note(claim["volume"]), claim["taker"])
    settings = record.get("holderSettings", {}) if claim["holderSettings"] is None else claim["holderSettings"]
    items = [{key: value for key, value in item.items() if key in _IDENTIFYING} for item in live[name]]
    before: Any = {name: items, **{key: value for key, value in settings.items() if key in SETTINGS_OF_A_HOLDER}}
    wanted: Any = {**before, name: [item for item in items if item.get("volume") != claim["volume"]]}
    if is_forerunner := owner_of(record) == claim["taker"]:
        # It is about to be deleted.
        wanted |= {"powerState": "STOPPED", "forceStop": True}
    elif claim["holderSettings"] is None:
        # Its own program has not let go, so it may be writing. A shutdown leaves the file system clean.
        wanted["hotplug"] = False
    may_stop = is_forerunner or (settings.get("maxImpact") or claim["defaultLimit"]) != "LIVE"
    convergence = _convergence(driver, task, guest, wanted, may_stop=True)
    if (stops := convergence.plan().stops) and not may_stop:
        cure = "Remove it there in an `up` of its own, or raise that guest's maxImpact"
        raise HostError(Code.REFUSED, f"{name}: {label} holds the volume, and must restart to let go of it. {cure}")
    release: Release = {
        "holder": label,
        "isForerunner": is_forerunner,
        "mayStop": stops or (may_stop and live["powerState"] != "STOPPED"),
        "before": before | {"powerState": live["powerState"]},
    }
    return _convergence(driver, task, guest, wanted, stops), release


@reads
def preview_release(driver: Driver, task: Task, guest_id: str, claim: VolumeClaim) -> Release:
    convergence, release = _release(driver, task, found_guest(driver, task, guest_id), claim)
    convergence.preview(is_moving=False)
    return release


@writes
def release_volume(driver: Driver, task: Task, guest_id: str, claim: VolumeClaim) -> Release:
    with existing_guest(driver, task, guest_id, despite_move=False) as guest:
        convergence, release = _release(driver, task, guest, claim)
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
