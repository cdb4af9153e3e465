"""Calls that come at one moment share one HTTP request, which costs salt-api more than the call in it does."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

Low = Mapping[str, Any]
_WAIT_SECONDS = 0.005
# salt-api carries them out in turn, within the time limit of one request.
_MOST_CALLS = 20


class Bundler:
    def __init__(self, send: Callable[[list[Low]], Awaitable[list[Any]]]) -> None:
        """`send` returns one answer for each call."""
        self._send = send
        self._open: tuple[list[Low], asyncio.Task[list[Any]]] | None = None

    async def call(self, low: Low) -> Any:
        if self._open is None or len(self._open[0]) == _MOST_CALLS:
            lows: list[Low] = []
            self._open = lows, asyncio.create_task(self._send_soon(lows))
        lows, answers = self._open
        place = len(lows)
        lows.append(low)
        return (await asyncio.shield(answers))[place]

    async def _send_soon(self, lows: list[Low]) -> list[Any]:
        await asyncio.sleep(_WAIT_SECONDS)
        if self._open and self._open[0] is lows:
            self._open = None
        return await self._send(lows)
