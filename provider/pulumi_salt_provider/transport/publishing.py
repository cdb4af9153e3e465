"""Requests that leave for several minions at one moment share a job, each sealed for its own minion."""

import asyncio
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.wire import PAGE_CHARACTERS, SHARED_PROTOCOL, Request
from pulumi_salt_provider.transport.adapter import Adapter
from pulumi_salt_provider.transport.background import spawn

_TICK_SECONDS = 0.002
_MOST_SECONDS = 0.3


@dataclass
class Departure:
    """The requests of one Salt function that leave together."""

    requests: dict[str, Request] = field(default_factory=dict)
    published: dict[str, "asyncio.Future[None]"] = field(default_factory=dict)
    last_return: float = 0
    """When one of its minions last answered."""


def _in_pages(requests: dict[str, Request]) -> list[dict[str, Request]]:
    pages: list[dict[str, Request]] = []
    room = 0
    for minion, request in requests.items():
        if (size := len(minion) + len(json.dumps(request))) > room:
            pages.append({})
            room = PAGE_CHARACTERS
        pages[-1][minion], room = request, room - size
    return pages


def _shared(requests: dict[str, Request]) -> Request:
    each: dict[str, Any] = {
        minion: {name: value for name, value in request.items() if name not in ("protocol", "operations")}
        for minion, request in requests.items()
    }
    operations = {name for request in requests.values() for name in request.get("operations", [])}
    return {"protocol": SHARED_PROTOCOL, "operations": sorted(operations), "each": each}


class Publisher:
    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter
        self.asked_alone: set[str] = set()
        """The minions whose package is older than shared jobs."""
        self._open: dict[str, Departure] = {}
        self._expected = 0

    @contextmanager
    def expecting(self) -> Iterator[None]:
        """Surrounds the gathering of a request, which the others briefly wait for."""
        self._expected += 1
        try:
            yield
        finally:
            self._expected -= 1

    async def publish(self, minion: str, function: str, request: Request) -> Departure:
        departure = self._open.get(function)
        if self._adapter.is_embedded or minion in self.asked_alone or (departure and minion in departure.requests):
            await self._adapter.publish([minion], function, {"request": request})
            return Departure()
        if departure is None:
            departure = self._open[function] = Departure()
            spawn(self._send_soon(function, departure))
        departure.requests[minion] = request
        published = departure.published[minion] = asyncio.get_running_loop().create_future()
        await published
        return departure

    async def _send_soon(self, function: str, departure: Departure) -> None:
        count, end = 0, time.monotonic() + _MOST_SECONDS
        while (count != (count := len(departure.requests)) or self._expected) and time.monotonic() < end:
            await asyncio.sleep(_TICK_SECONDS)
        del self._open[function]
        pages, departure.requests = _in_pages(departure.requests), {}
        await asyncio.gather(*(self._send(function, page, departure) for page in pages))

    async def _send(self, function: str, requests: dict[str, Request], departure: Departure) -> None:
        minions, failure = list(requests), None
        try:
            request = _shared(requests) if minions[1:] else requests[minions[0]]
            await self._adapter.publish(minions, function, {"request": request})
        except Exception as error:
            # The master refuses a job whole, and does not tell for which minion the right is missing.
            if isinstance(error, HostError) and error.code is Code.FORBIDDEN and minions[1:]:
                await asyncio.gather(*(self._send(function, {m: requests[m]}, departure) for m in minions))
                return
            failure = error
        for published in (each for minion in minions if not (each := departure.published.pop(minion)).done()):
            published.set_exception(failure) if failure else published.set_result(None)
