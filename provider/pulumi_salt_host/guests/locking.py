"""A guest, held for one task."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from pulumi_salt_host.core.task import Task
from pulumi_salt_host.guests.consent import heed_state
from pulumi_salt_host.guests.driver import Driver, Guest
from pulumi_salt_host.guests.records import new_record
from pulumi_salt_host.protocol.errors import Code, HostError


def guest_lock(task: Task, guest_id: str) -> AbstractContextManager[None]:
    return task.lock(f"guest {guest_id}", "waiting for another operation on the guest")


def arrival_lock(task: Task, guest_id: str) -> AbstractContextManager[None]:
    """Not the guest's, which the sender holds if both hosts are endpoints of one minion."""
    return task.lock(f"arrival {guest_id}", "waiting for a migration that is under way")


def found_guest(driver: Driver, task: Task, guest_id: str, despite_move: bool = True) -> Guest:
    """Without its lock, so only to look at."""
    record = driver.records.load(guest_id)
    if record and "move" in record and not despite_move:
        raise HostError(Code.MOVING, f'a move between here and "{record["move"]["peer"]}" was cut short')
    guest = driver.guest(record or new_record(guest_id, driver.name), task)
    if not guest.exists():
        raise HostError(Code.ABSENT, "the host no longer has this guest. Run `pulumi refresh`")
    if record is None:
        # Before as well, so that it looks past the data disks.
        heed_state(guest.record, task.known)
        guest.adopt()
    heed_state(guest.record, task.known)
    return guest


@contextmanager
def existing_guest(driver: Driver, task: Task, guest_id: str, despite_move: bool = True) -> Iterator[Guest]:
    with guest_lock(task, guest_id):
        yield found_guest(driver, task, guest_id, despite_move)
