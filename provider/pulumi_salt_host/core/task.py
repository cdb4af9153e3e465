"""One item of a batch while it runs: its progress, its notes, and the limits on its waits."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pulumi_salt_host.core.files import file_name, locked, make_folder
from pulumi_salt_host.protocol.clock import has_passed, later, require_in_time
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import Item, Known

_CANCEL_MARK_SECONDS = 24 * 3600


def _cancel_mark(state_folder: Path, item_id: str) -> Path:
    return state_folder / "cancelled" / file_name(item_id)


def cancel(state_folder: Path, item_id: str) -> None:
    """Through a file, since the item runs in another of Salt's processes."""
    mark = _cancel_mark(state_folder, item_id)
    for old in make_folder(mark.parent).iterdir():
        if old.stat().st_mtime < time.time() - _CANCEL_MARK_SECONDS:
            old.unlink(missing_ok=True)
    mark.touch()


class Task:
    def __init__(
        self, item: Item, state_folder: Path, on_progress: Callable[[str], None], may_write: bool = True
    ) -> None:
        self.may_write = may_write
        self.id = item["id"]
        self.timeout = timeout = item["timeout"]
        self.known: Known = item.get("known", {})
        self.peers = item.get("peers")
        """None if there are no other hosts to ask."""
        self._begin_by = item.get("deadline")
        self._sent = item.get("sent")
        self.notes: list[str] = []
        self._deadline = time.monotonic() + timeout if timeout else None
        self._state_folder = state_folder
        self._on_progress = on_progress
        self._status = ""

    def was_sent_within(self, seconds: float) -> bool:
        return self._sent is not None and not has_passed(later(self._sent, seconds))

    def report(self, status: str) -> None:
        if status != self._status:
            self._status = status
            self._on_progress(status)

    def checkpoint(self) -> None:
        """Gives up if asked to. Call it only where that leaves the guest no worse off."""
        doing = f" while {self._status}" if self._status else ""
        if _cancel_mark(self._state_folder, self.id).exists():
            raise HostError(Code.CANCELLED, f"cancelled{doing}")
        if self._deadline and time.monotonic() > self._deadline:
            raise HostError(Code.TIMEOUT, f"the time limit of {self.timeout:g}s (customTimeouts) passed{doing}")

    def wait(self, status: str, done: Callable[[], object], seconds: float, *, harmless: bool) -> bool:
        """Whether it was done in time. Only a harmless wait is cut short."""
        end = time.monotonic() + seconds
        pause = 0.02
        while not done():
            self.report(status)
            if harmless:
                self.checkpoint()
            if time.monotonic() > end:
                return False
            time.sleep(pause)
            pause = min(pause * 1.5, 0.5)
        return True

    @contextmanager
    def lock(self, subject: str, status: str) -> Iterator[None]:
        """A write begins when it has its first."""

        def on_wait() -> None:
            self.report(status)
            self.checkpoint()

        with locked(self._state_folder, subject, on_wait):
            require_in_time(self._begin_by)
            self._begin_by = None
            yield
