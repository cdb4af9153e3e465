"""Sessions and answers that the items of one job share."""

import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")


class Connections:
    def __init__(self) -> None:
        self._opened: dict[str, Any] = {}
        self._opening: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._finding = threading.Lock()

    def shared(self, key: str, connect: Callable[[], T]) -> T:
        """A failure is shared too: a hundred logins with a wrong password would lock the account."""
        with self._finding:
            opening = self._opening[key]
        with opening:
            if key not in self._opened:
                try:
                    self._opened[key] = connect()
                except Exception as error:
                    self._opened[key] = error
        if isinstance(self._opened[key], Exception):
            raise self._opened[key]
        connection: T = self._opened[key]
        return connection

    def close(self) -> None:
        for connection in (each for each in self._opened.values() if hasattr(each, "close")):
            # The job's work is done, and a session that is left expires.
            with suppress(Exception):
                connection.close()
