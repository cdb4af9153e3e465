"""What a driver does. Order, policies, identity and repair are the same for all, and are not its business."""

from collections.abc import Collection, Iterator
from typing import Protocol

from pulumi_salt_host.contract.errors import HostError
from pulumi_salt_host.contract.messages import GuestView, HostDescription, Intent
from pulumi_salt_host.contract.properties import GuestProperties, PowerState, SnapshotProperties
from pulumi_salt_host.guests.records import Record, Records
from pulumi_salt_host.plan.changes import Change
from pulumi_salt_host.plan.planner import Plan
from pulumi_salt_host.plan.rules import Rules
from pulumi_salt_host.task import Task


class Snapshots(Protocol):
    def all(self) -> list[SnapshotProperties]: ...
    def take(self, wanted: SnapshotProperties) -> None: ...
    def describe(self, name: str, description: str) -> None: ...
    def delete(self, name: str) -> None: ...


class Guest(Protocol):
    """One guest, locked for one task. It saves its record before it makes anything."""

    record: Record

    @property
    def snapshots(self) -> Snapshots: ...

    def exists(self) -> bool: ...

    def view(self) -> GuestView:
        """Read anew, with its secrets in clear."""

    def define(self, intent: Intent) -> None:
        """Makes it, stopped, with its disks and NICs."""

    def adopt(self) -> None:
        """Starts the record of an imported guest."""

    def prepare(self, plan: Plan, intent: Intent) -> None:
        """Does what is slow or may be refused, and leaves the guest as it is."""

    def apply(self, change: Change, intent: Intent) -> None: ...

    def rebuild(self) -> None:
        """Swaps in the disks that `prepare` made."""

    def publish_settings(self) -> None:
        """Offers the guest its name, addresses and keys as the record has them."""

    def tidy(self) -> None:
        """Deletes the provisional volumes that the guest does not have."""

    def power_state(self) -> PowerState: ...
    def start(self, paused: bool) -> None: ...
    def pause(self) -> None: ...
    def ask_to_stop(self) -> None: ...
    def cut_power(self) -> None: ...

    def signs_of_life(self) -> set[str]:
        """What shows that its system has booted."""

    def check_deletion(self) -> None:
        """Refuses, while it still runs, what would fail or do harm."""

    def export_image(self) -> str | None:
        """None if nothing is left to make one of."""

    def delete(self, disposable: Collection[str]) -> None:
        """Also finishes the deletion of a guest that no longer exists."""


class Driver(Protocol):
    name: str
    rules: Rules
    machine: str
    records: Records

    def describe(self) -> HostDescription: ...
    def inventory(self, task: Task) -> Iterator[tuple[str, GuestView | HostError, Record | None]]: ...
    def profile_of(self, wanted: GuestProperties) -> GuestProperties: ...
    def id_of(self, name: str) -> str | None: ...
    def check_image(self, intent: Intent, task: Task) -> None: ...
    def guest(self, record: Record, task: Task) -> Guest: ...

    def explain(self, error: Exception) -> HostError | None:
        """The error of the driver's client, as ours."""

    def close(self) -> None: ...
