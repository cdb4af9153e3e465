"""Asks all of a stack's hosts when a refresh begins. The engine tells only of the few resources that it reads."""

from collections.abc import Collection, Mapping
from contextlib import suppress

from pulumi_salt_host.core.files import file_name
from pulumi_salt_host.protocol.errors import HostError
from pulumi_salt_host.protocol.words import stack_of
from pulumi_salt_host.salt.master.stacks import KEPT_DAYS, Listing, note_listings, stack_listings
from pulumi_salt_provider.fleet.hosts import Hosts
from pulumi_salt_provider.fleet.objects import HostObjects
from pulumi_salt_provider.transport.background import spawn
from pulumi_salt_provider.transport.dispatcher import Dispatcher
from pulumi_salt_provider.transport.once import Once


class StackHosts:
    """A run that reads one resource, as `refresh --target` does, asks no other host. One listing is not noted."""

    def __init__(self, dispatcher: Dispatcher, hosts: Mapping[str, Hosts], objects: HostObjects) -> None:
        self._dispatcher = dispatcher
        self._hosts = hosts
        self._objects = objects
        self._once = Once()
        self._used: set[Listing] = set()
        self._reads = 0
        self._noted: set[Listing] = set()
        self._is_noting = False

    async def read_ahead(self, urn: str, listings: Collection[Listing]) -> None:
        """Before a resource is read from those."""
        if self._dispatcher.adapter.is_embedded or not listings:
            return
        known = await self._once.ask("listings", lambda: self._ask_master(urn))
        self._reads += 1
        if self._reads == 2:
            for listing in known:
                spawn(self._list(*listing))
        self.note(urn, listings)

    def note(self, urn: str, listings: Collection[Listing]) -> None:
        """Nothing waits for it. What is lost at the end of a run, the next refresh notes."""
        self._used.update(listings)
        is_news = len(self._used) > 1 and not self._noted.issuperset(listings)
        if is_news and not (self._is_noting or self._dispatcher.adapter.is_embedded):
            self._is_noting = True
            spawn(self._tell_master(urn))

    async def _ask_master(self, urn: str) -> list[Listing]:
        stack = file_name(stack_of(urn))
        try:
            known = await self._dispatcher.beside_hello(lambda master, share: master.call(stack_listings, stack, share))
        except HostError:
            # An older runner lacks it. Any other failure comes again with the read.
            self._is_noting = True
            return []
        self._noted |= {(host, driver, kind) for host, driver, kind, age in known if age < KEPT_DAYS / 2}
        return [(host, driver, kind) for host, driver, kind, _ in known]

    async def _tell_master(self, urn: str) -> None:
        # After a failure it is not tried again.
        with suppress(HostError):
            while news := sorted(self._used - self._noted):
                self._noted.update(news)
                await self._dispatcher.at(None).call(note_listings, file_name(stack_of(urn)), news)
            self._is_noting = False

    async def _list(self, host: str, driver: str, kind: str) -> None:
        """Whoever needs it gets the same answer. An error is not kept, since this run may yet make that host."""
        try:
            if kind in self._hosts:
                await self._hosts[kind].inventory(host)
            else:
                await self._objects.listed(host, driver, kind)
        except HostError:
            self._hosts[kind].note_write(host) if kind in self._hosts else self._objects.note_write(host, driver, kind)
