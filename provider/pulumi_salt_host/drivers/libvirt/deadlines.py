"""Calls that wait for a guest's agent or its QEMU. Either may hang, and libvirt then waits for ever."""

import threading
from collections.abc import Callable
from concurrent import futures
from contextlib import suppress
from typing import Any, Literal, TypeVar

from pulumi_salt_host.drivers.libvirt.bindings import libvirt

T = TypeVar("T")
Party = Literal["agent", "qemu"]
SECONDS = 5


class Unanswered(Exception):
    pass


class Deadlines:
    """Each call has a connection to itself, since libvirt serves only five calls of one client at once."""

    def __init__(self, uri: str) -> None:
        self._uri = uri
        self._idle: list[libvirt.virConnect] = []
        self._overdue: dict[tuple[str, Party], futures.Future[Any]] = {}

    def call(self, guest_id: str, party: Party, call: Callable[[libvirt.virDomain], T]) -> T:
        """One that is overdue cannot be taken back. Until it ends, that party is not waited for again."""
        # The agent is reached through QEMU.
        for each in (party, "qemu"):
            if (earlier := self._overdue.get((guest_id, each))) and not earlier.done():
                raise Unanswered
        result: futures.Future[T] = futures.Future()
        threading.Thread(target=self._perform, args=(guest_id, call, result), daemon=True).start()
        if not futures.wait([result], SECONDS).done:
            self._overdue[guest_id, party] = result
            raise Unanswered
        return result.result()

    def close(self) -> None:
        while self._idle:
            with suppress(libvirt.libvirtError):
                self._idle.pop().close()

    def _connection(self) -> libvirt.virConnect:
        try:
            return self._idle.pop()
        except IndexError:
            return libvirt.open(self._uri)

    def _perform(self, guest_id: str, call: Callable[[libvirt.virDomain], T], result: "futures.Future[T]") -> None:
        try:
            connection = self._connection()
            value = call(connection.lookupByUUIDString(guest_id))
        except Exception as error:
            result.set_exception(error)
        else:
            self._idle.append(connection)
            result.set_result(value)
