"""Questions that a run asks once, however many of its resources want the answer."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, TypeVar, cast

T = TypeVar("T")


class Once(dict[Hashable, asyncio.Task[Any]]):
    async def ask(self, key: Hashable, question: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """One who gives up does not cancel it for the others."""
        if key not in self:
            self[key] = asyncio.create_task(question())
        return cast(T, self[key].result() if self[key].done() else await asyncio.shield(self[key]))
