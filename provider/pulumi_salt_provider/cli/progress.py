"""Says on standard error what takes long."""

import asyncio
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_SECONDS = 2


@contextmanager
def progress(doing: str) -> Iterator[None]:
    """Quiet for work that ends soon."""

    async def tell() -> None:
        waited = _SECONDS
        await asyncio.sleep(waited)
        while True:
            print(f"pulumi-salt: {doing} ({waited}s)", file=sys.stderr, flush=True)
            await asyncio.sleep(waited)
            waited *= 2

    telling = asyncio.create_task(tell())
    try:
        yield
    finally:
        telling.cancel()
