"""What a driver does. Order, policies, identity and repair are the same for all, and are not its business."""

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any, Protocol, runtime_checkable

from pulumi_salt_host.core.context import MinionContext
from pulumi_salt_host.core.noted_objects import NotedObjects
from pulumi_salt_host.core.notes import FileNotes, Notes
from pulumi_salt_host.core.objects import Handler
from pulumi_salt_host.core.task import Task
from pulumi_salt_host.guests.records import Origin, Record, Records
from pulumi_salt_host.plan.changes import Change
from pulumi_salt_host.plan.declaration import Declaration
from pulumi_salt_host.plan.planner import Plan
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import FileUse, GuestView, HostDescription, Intent, KeptFlavor, SharedFile
from pulumi_salt_host.protocol.properties import GuestProperties, PowerState, SnapshotProperties
from pulumi_salt_host.protocol.survey import Capacity


class MayGoOn(HostError):
    """From `define`: the hypervisor may still be making the guest, which the next create then takes up."""


class Snapshots(Protocol):
    def all(self) -> list[SnapshotProperties]: ...
    def validate(self, wanted: SnapshotProperties) -> None: ...
    def take(self, wanted: SnapshotProperties) -> None: ...
    def describe(self, name: str, description: str) -> None: ...
    def delete(self, name: str) -> None: ...


class Migration(Protocol):
    """The driver's part in a move. What it must remember goes into the record's `move`."""

    def outline(self) -> dict[str, Any]:
        """For a preview: as `describe`, but it changes nothing and tells no secret."""

    def check_arrival(self, outline: dict[str, Any]) -> None:
        """Refuses what `receive` is sure to, and changes nothing."""

    def describe(self) -> dict[str, Any]:
        """On the source: what the other host needs. It refuses what cannot be moved."""

    def receive(self, described: dict[str, Any]) -> dict[str, Any]:
        """Makes room for it, and returns the route."""

    def send(self, route: dict[str, Any]) -> None:
        """The other host gets its definition only once it has all of its data."""

    def come_to_rest(self) -> None:
        """Waits for a transfer that is under way, and puts what has arrived on disk."""

    def is_as_sent(self) -> bool: ...

    def keep(self) -> None:
        """On the host that has it in the end."""

    def let_go(self) -> None:
        """On the other."""


class Guest(Protocol):
    """One guest, locked for one task. It saves its record before it makes anything."""

    record: Record

    @property
    def snapshots(self) -> Snapshots: ...

    @property
    def migration(self) -> Migration: ...

    def exists(self) -> bool: ...

    def view(self) -> GuestView:
        """Read anew, with its secrets in clear."""

    def validate(self, intent: Intent) -> None:
        """Refuses what `define` would fail on, but for its image. What the guest that it replaces has is free.

        In a preview, any property but the name may be missing.
        """

    def define(self, intent: Intent) -> None:
        """Makes it, stopped, with its disks and NICs."""

    def adopt(self) -> None:
        """Starts the record of an imported guest."""

    def check(self, plan: Plan, intent: Intent) -> None:
        """Refuses what the plan would fail on, but for a new root's image. It changes nothing."""

    def prepare(self, plan: Plan, intent: Intent) -> None:
        """Does what is slow, and leaves the guest as it is."""

    def apply(self, change: Change, intent: Intent) -> None: ...

    def rebuild(self) -> None:
        """Swaps in the disks that `prepare` made."""

    def publish_settings(self) -> None:
        """Offers the guest its name, addresses and keys as the record has them."""

    def start_minion(self) -> None:
        """Installs and starts it in a running guest, unless the guest does so itself."""

    def tidy(self) -> None:
        """Deletes the provisional volumes that the guest does not have."""

    def power_state(self) -> PowerState: ...
    def start(self, paused: bool) -> None: ...
    def pause(self) -> None: ...
    def ask_to_stop(self) -> None: ...
    def cut_power(self) -> None: ...

    def signs_of_life(self) -> set[str]:
        """What shows that its system has booted."""

    def addresses(self) -> list[str]:
        """Those of this boot."""

    def check_deletion(self) -> None:
        """Refuses, while it still runs, what would fail or do harm."""

    def export_image(self) -> str | None:
        """None if nothing is left to make one of."""

    def delete(self, disposable: Collection[str]) -> None:
        """Also finishes the deletion of a guest that no longer exists."""


@runtime_checkable
class Listens(Protocol):
    """A migration whose route says `listens`."""

    def take(self) -> None:
        """On the other host, beside `send`. It has the arrival's lock, and not the guest's."""


@runtime_checkable
class RestoresRoots(Protocol):
    """A guest whose snapshot may be from before a rebuild."""

    def origin_in_snapshot(self, name: str) -> Origin: ...


@runtime_checkable
class KeepsFormerRoots(RestoresRoots, Protocol):
    """A guest whose old root outlasts a rebuild while a snapshot or its record's `rollback` needs it."""

    def check_former_root(self) -> None:
        """Refuses if that of the rollback is lost."""

    def put_back_root(self) -> None:
        """Of a stopped guest. It deletes nothing, and can be repeated after a crash."""


@runtime_checkable
class HasConsoleLog(Protocol):
    def console_log(self) -> bytes:
        """The end of what the guest wrote to its console, as it wrote it. It refuses if this one keeps no log."""


@runtime_checkable
class HasScreen(Protocol):
    def screenshot(self) -> bytes:
        """A PNG."""


@runtime_checkable
class TellsCloudInit(Protocol):
    def cloud_init_errors(self) -> list[str] | None:
        """None until cloud-init has ended in this boot. They may hold secrets."""


@runtime_checkable
class SharesFiles(Protocol):
    """A driver whose guests' files other hosts may reach."""

    def file_users(self, files: list[SharedFile]) -> dict[str, FileUse]: ...


class Driver(ABC):
    """For one task."""

    host_fingerprint: str
    former_fingerprint = ""
    """What earlier releases knew the host by."""
    records: Records
    neighbours: Callable[[], Iterable[tuple[Declaration, Callable[[], AbstractContextManager["Driver"]]]]] = tuple
    """The other drivers whose guests run on this machine, each with what opens it."""

    def __init__(self, context: MinionContext, declaration: Declaration) -> None:
        self.context = context
        self.declaration = declaration
        self.name = declaration.name
        self.connect()

    @abstractmethod
    def connect(self) -> None: ...
    @abstractmethod
    def describe(self) -> HostDescription: ...
    @abstractmethod
    def capacity(self) -> Capacity: ...
    @abstractmethod
    def inventory(self, task: Task) -> Iterator[tuple[str, GuestView | HostError, Record | None]]: ...
    @abstractmethod
    def id_of(self, name: str) -> str | None: ...
    @abstractmethod
    def check_image(self, intent: Intent, task: Task) -> None:
        """Reads it through."""

    @abstractmethod
    def probe_image(self, intent: Intent, before: GuestProperties, task: Task) -> None:
        """Downloads none. `before` is the guest that is rebuilt, or empty."""

    @abstractmethod
    def guest(self, record: Record, task: Task) -> Guest: ...

    def offering(self, defaults: GuestProperties) -> HostDescription:
        """The description of a host that has nothing for guests to name."""
        return {
            "driver": self.name,
            "machine": self.host_fingerprint,
            "defaults": defaults,
            "templates": [],
            "pools": [],
            "networks": {},
            "bridges": {},
            "masters": list(self.context.masters),
        }

    def profile_of(self, wanted: GuestProperties) -> GuestProperties:
        return {}

    def flavors(self, task: Task) -> AbstractContextManager[Handler[KeptFlavor]]:
        raise HostError(Code.NO_DRIVER, "the host has no flavors of its own")

    def objects(self, kind: str, task: Task) -> NotedObjects[Any]:
        if kind not in self.declaration.objects:
            raise HostError(Code.NO_DRIVER, f"{self.declaration.title} has no {kind}")
        module = importlib.import_module(f"pulumi_salt_host.drivers.{self.name}.{self.declaration.objects[kind]}")
        handler: NotedObjects[Any] = module.handler(self, task)
        return handler

    def notes(self, kind: str) -> Notes:
        return FileNotes(self.context.state_folder / "objects" / self.name / kind)

    def unused_disks(self, paths: Collection[str]) -> list[str]:
        """Those that exist, and that no guest has."""
        return []

    def grains(self) -> dict[str, Any]:
        """For a proxy minion."""
        return {}

    def warnings(self) -> Iterable[str]:
        """For `pulumi-salt doctor`."""
        return ()

    def explain(self, error: Exception) -> HostError | None:
        """The error of the driver's client, as ours."""
        if isinstance(error, OSError):
            return HostError(Code.FAILED, str(error))
        return error if isinstance(error, HostError) else None

    def close(self) -> None:  # noqa: B027
        """A shared connection ends with the job."""
