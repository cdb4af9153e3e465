"""Where each volume is, and which guests of this run name it or let go of it."""

import asyncio
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass

from pulumi_salt_host.drivers.registry import OWN_DRIVERS
from pulumi_salt_host.protocol.objects import VOLUME, ObjectView
from pulumi_salt_host.protocol.properties import GuestProperties
from pulumi_salt_host.protocol.words import quoted
from pulumi_salt_provider.errors import ProviderError
from pulumi_salt_provider.fleet.objects import HostObjects, require_same_machine, view_in
from pulumi_salt_provider.transport.dispatcher import Dispatcher

# The engine diffs resources that do not depend on each other within moments.
_DIFF_SECONDS = 3


@dataclass(frozen=True)
class Whereabouts:
    host: str
    driver: str
    """As a request names it."""
    machine: str


@dataclass(frozen=True)
class FoundVolume:
    at: Whereabouts
    view: ObjectView


@dataclass(frozen=True)
class Holder:
    """A guest with volumes, as this run has diffed it."""

    name: str
    keeps: frozenset[str]
    settings: GuestProperties


class Volumes:
    def __init__(self, dispatcher: Dispatcher, objects: HostObjects) -> None:
        self._dispatcher = dispatcher
        self._objects = objects
        self.stated: dict[str, Whereabouts] = {}
        """By id: where the state has each volume that this run has met."""
        self.imported: dict[str, FoundVolume] = {}
        """The disks that this run has imported. An account that only reads leaves no note of them on a host."""
        self.named_by: dict[str, dict[str, str]] = defaultdict(dict)
        """By volume: the name of each resource that names it, by URN."""
        self._holders: dict[str, Holder] = {}
        self._diffed: dict[str, asyncio.Event] = defaultdict(asyncio.Event)

    def note_holder(self, guest_id: str, holder: Holder) -> None:
        self._holders[guest_id] = holder
        self._diffed[guest_id].set()

    async def holder(self, guest_id: str, waits: bool) -> Holder | None:
        """None if it has left the program, is not targeted, or depends on the resource that asks."""
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self._diffed[guest_id].wait(), _DIFF_SECONDS if waits else 0)
        return self._holders.get(guest_id)

    async def find(self, volume_id: str, near: Whereabouts | None = None) -> FoundVolume | None:
        """None only if it is absent. Each host that it has left keeps a note of where it went."""
        at, visited = near or self.stated.get(volume_id), set()
        while at and at.host not in visited and await self._dispatcher.has_host(at.host):
            visited.add(at.host)
            listed = await self._objects.listed(at.host, at.driver, VOLUME)
            if view := view_in(listed, at.host, volume_id):
                return FoundVolume(Whereabouts(at.host, at.driver, listed["machine"]), view)
            if volume_id in listed["movedTo"]:
                at = Whereabouts(listed["movedTo"][volume_id], at.driver, "")
            elif at.machine or volume_id in listed["noted"]:
                require_same_machine(listed, at.host, at.machine or listed["machine"])
                return self.imported.get(volume_id)
        found = self.imported.get(volume_id) or await self._search(volume_id)
        if at and not found and (visited - {at.host} or at.machine):
            raise ProviderError(
                f'the volume was last on "{at.host}", but that host has no record of the volume, or is no longer a '
                "minion. Bring the host back, or restore the record, which libvirt and LXC hosts keep in their "
                "state_dir; if the volume is gone for good, run `pulumi state delete`"
            )
        return found

    async def _search(self, volume_id: str) -> FoundVolume | None:
        silent: dict[str, str] = {}
        for driver in OWN_DRIVERS.values():
            lists, unheard = await self._objects.everywhere(driver, VOLUME)
            silent |= unheard
            for host, listed in lists.items():
                if view := view_in(listed, host, volume_id):
                    return FoundVolume(Whereabouts(host, driver, listed["machine"]), view)
        if silent:
            raise ProviderError(f"the volume {volume_id} may be on {quoted(silent)}. {next(iter(silent.values()))}")
        return None

    def note_write(self, at: Whereabouts) -> None:
        self._objects.note_write(at.host, at.driver, VOLUME)
