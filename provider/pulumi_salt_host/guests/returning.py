"""What follows an update, once the provider knows whether the guest is back."""

from pulumi_salt_host.core.task import Task
from pulumi_salt_host.guests import console, enrolment, power, readiness, rollback
from pulumi_salt_host.guests.driver import Driver
from pulumi_salt_host.guests.locking import existing_guest, found_guest
from pulumi_salt_host.guests.operations import for_provider
from pulumi_salt_host.guests.recording import record_return
from pulumi_salt_host.guests.records import has_former_volumes
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import Intent, WriteResult, as_failure
from pulumi_salt_host.protocol.operations import writes


@writes
def minion_files(driver: Driver, task: Task, guest_id: str) -> dict[str, str]:
    """Without its key. A config may hold secrets, so a reader does not get it."""
    files = enrolment.files_in_etc(found_guest(driver, task, guest_id).record)
    return {name: text for name, text in files.items() if name in enrolment.SETTINGS_FILES}


@writes
def note_return(driver: Driver, task: Task, guest_id: str) -> None:
    with existing_guest(driver, task, guest_id) as guest:
        record = guest.record
        if record.get("rollback", {}).get("isBegun"):
            raise HostError(Code.CONFLICT, "another run has begun to roll the guest's rebuild back; run this again")
        record_return(record)
        record.pop("staleMinion", None)
        if record.pop("health", None):
            record.pop("owedPower", None)
        # The old root is let go of first, so that a repeat finds it whether or not it was deleted.
        has_old_root = record.pop("rollback", None) or has_former_volumes(record)
        driver.records.save(record)
        if has_old_root:
            guest.tidy()


@writes
def roll_back(driver: Driver, task: Task, guest_id: str, intent: Intent) -> WriteResult:
    """Unless its update has done so. Then it waits until the old system is as it was."""
    with existing_guest(driver, task, guest_id) as guest:
        result: WriteResult = {"notes": task.notes}
        if not (health := guest.record.get("health")):
            raise HostError(Code.CONFLICT, "another run has already kept or rolled back the guest's rebuild")
        if "rollback" in guest.record:
            rollback.put_back(driver, guest, task, intent["wanted"], "RUNNING")
        guest.tidy()
        try:
            with console.showing_last_lines(driver, guest, intent):
                guest.start_minion()
                needs_address = health["hasAddress"] and intent["wanted"].get("waitForIp", True)
                power.wait_for_return(guest, task, {*health["signs"]}, needs_address)
                readiness.wait_until_ready(
                    guest, task, {**intent, "wanted": {**intent["wanted"], "waitFor": health["conditions"]}}
                )
        except HostError as error:
            result["failure"] = as_failure(error)
        return {**result, "guest": for_provider(driver, guest.view(), guest.record)}
