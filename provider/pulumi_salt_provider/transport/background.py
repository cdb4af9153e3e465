"""Work that nothing awaits."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

_Result = TypeVar("_Result")
# The event loop holds its tasks only weakly.
_running: set[asyncio.Task[Any]] = set()


def spawn(work: Coroutine[Any, Any, _Result]) -> asyncio.Task[_Result]:
    _running.add(task := asyncio.create_task(work))
    task.add_done_callback(_running.discard)
    return task
