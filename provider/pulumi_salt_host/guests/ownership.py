"""One guest has one owner: the resource that last wrote it, or the one of that stack that has imported it since."""

from pulumi_salt_host.core.task import Task
from pulumi_salt_host.guests.driver import Driver
from pulumi_salt_host.guests.locking import existing_guest
from pulumi_salt_host.guests.records import Record, owner_of
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import Known
from pulumi_salt_host.protocol.operations import writes
from pulumi_salt_host.protocol.words import described, stack_of


def reason_to_keep(record: Record, known: Known) -> str | None:
    """Why a deletion only drops its entry from the state. It raises for another stack's guest."""
    owner = owner_of(record)
    if owner and known.get("stacks") and stack_of(owner) not in known["stacks"]:
        raise HostError(
            Code.REFUSED,
            f"the guest belongs to {described(owner)}, so it is not deleted. To forget it here, "
            "run `pulumi state delete`. If that stack has given it up, "
            f"run `pulumi-salt disown HOST/{record['id']}`, and then run this again",
        )
    heir = record.get("importedAs")
    if heir and "entry" in known and known["entry"] != heir["entry"] and known["resource"] != heir["resource"]:
        return f"not deleted, since it has been imported as {described(heir['resource'])}"
    return None


@writes
def note_import(driver: Driver, task: Task, guest_id: str, entry: str, resource: str | None) -> None:
    """Without a resource, that entry has left the state."""
    with existing_guest(driver, task, guest_id) as guest:
        if resource:
            guest.record["importedAs"] = {"entry": entry, "resource": resource}
        elif "importedAs" in guest.record and guest.record["importedAs"]["entry"] == entry:
            del guest.record["importedAs"]
        driver.records.save(guest.record)


@writes
def disown(driver: Driver, task: Task, guest_id: str) -> None:
    with existing_guest(driver, task, guest_id) as guest:
        guest.record.pop("importedAs", None)
        guest.record["resource"] = ""
        driver.records.save(guest.record)
