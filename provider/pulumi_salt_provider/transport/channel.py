"""One job at a time to a minion or the runner: publishing it, and hearing of it or not."""

import asyncio
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, cast

from pulumi_salt_host.protocol.clock import Reading
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import as_error
from pulumi_salt_host.protocol.operations import READ
from pulumi_salt_host.protocol.wire import EVENT_PREFIX, PROTOCOL, Envelope, Event, Request
from pulumi_salt_provider.transport.adapter import Adapter
from pulumi_salt_provider.transport.publishing import Departure, Publisher

# salt-api passes returns on one by one. While those of a shared job come this fast, a missing one may be queued.
_BACKLOG_SECONDS = 1


@dataclass(frozen=True)
class Patience:
    """Seconds of silence. A job that runs sends a heartbeat every two."""

    # Until a job begins.
    response: float = 30
    # Until it is published again: a minion misses jobs while it connects, and after the master has rotated its key.
    repeat: float = 12
    # In all, once it has begun, or while a master that has answered before is down.
    read: float = 30
    write: float = 120
    pause: float = 1
    # The longest that a slow guest holds up the next job.
    company: float = 2

    @property
    def first_repeat(self) -> float:
        return min(self.repeat, self.response / 2)

    def quiet(self, function: str) -> float:
        """Until a job's first heartbeat. A write that is known to have begun gets more patience."""
        seconds = round(self.first_repeat / 3, 2)
        return seconds if function == READ else min(seconds, 1)


class Silence(Exception):
    """The job or its answer may be lost."""


@dataclass
class Job:
    id: str
    target: str | None
    on_event: Callable[[Event], None]
    returned: "asyncio.Future[Any]"
    heard_at: float | None = None
    departure: Departure = field(default_factory=Departure)


# In place of the answer of a package that is older than shared jobs.
_NOT_SHARED = object()


def _is_envelope(answer: Any) -> bool:
    return isinstance(answer, dict) and "protocol" in answer


def _said(answer: Any) -> str:
    return " ".join(str(answer).split())[-300:]


def _envelope(answer: Any, function: str) -> Envelope:
    if not _is_envelope(answer):
        raise HostError(
            Code.INCOMPATIBLE,
            f"{function} is missing or broken there (Salt said: {_said(answer)}). "
            "Run `pulumi-salt install`, then `pulumi-salt doctor`",
        )
    if answer["protocol"] != PROTOCOL:
        raise HostError(
            Code.INCOMPATIBLE,
            f"its package, version {answer.get('version')}, speaks protocol {answer['protocol']} and this "
            f"provider {PROTOCOL}. Run `pulumi-salt install`",
        )
    if "failure" in answer:
        raise as_error(answer["failure"])
    return cast(Envelope, answer)


class Channel:
    """A target is a minion's id, or None for the runner."""

    def __init__(self, adapter: Adapter, patience: Patience) -> None:
        self.adapter = adapter
        self.patience = patience
        self.publisher = Publisher(adapter)
        self._jobs: dict[str, Job] = {}
        self._heard: dict[str | None, float] = {}
        self.clocks: dict[str | None, Reading] = {}
        """How far each target's clocks are at least ahead of our monotonic one. Empty for an older package."""
        self._watchers: dict[str, list[dict[str, Mapping[str, Any]]]] = {}
        self._has_runner = False
        self._listening = False
        self._last_event = 0.0
        self._connecting = asyncio.Lock()

    def has_heard(self, target: str | None, since: float = 0) -> bool:
        return self._heard.get(target, -1) >= since

    def open_job(self, target: str | None, on_event: Callable[[Event], None]) -> Job:
        job = Job(uuid.uuid4().hex, target, on_event, asyncio.get_running_loop().create_future())
        self._jobs[job.id] = job
        return job

    def close_job(self, job: Job) -> None:
        del self._jobs[job.id]

    @contextmanager
    def watching(self, minion: str) -> Iterator[Mapping[str, Mapping[str, Any]]]:
        """Each of its returns from now on, by job id. One may come before its job's id is known."""
        returns: dict[str, Mapping[str, Any]] = {}
        self._watchers.setdefault(minion, []).append(returns)
        try:
            yield returns
        finally:
            self._watchers[minion] = [other for other in self._watchers[minion] if other is not returns]

    async def listen(self) -> None:
        async with self._connecting:
            if not self._listening:
                await self.adapter.listen(self._on_event)
                self._listening = True

    async def exchange(self, job: Job, function: str, request: Request) -> Envelope:
        request = {"protocol": PROTOCOL, "job": job.id, **request}
        if job.target is None:
            answer = await self.adapter.run(function, request)
            # Callers would take a passing fault of salt-api for an older runner, and make do with less.
            if self._has_runner and not _is_envelope(answer):
                raise HostError(
                    Code.UNREACHABLE,
                    f"{function} has stopped answering (Salt said: {_said(answer)}). Look at the logs of salt-master "
                    "and salt-api, and run `pulumi-salt doctor`",
                )
            self._has_runner = _is_envelope(answer)
            self._hear(job)
        else:
            request["quiet"] = 0 if self.adapter.is_embedded else self.patience.quiet(function)
            while (answer := await self._await_return(job, job.target, function, request)) is _NOT_SHARED:
                self.publisher.asked_alone.add(job.target)
                job.returned, job.heard_at = asyncio.get_running_loop().create_future(), None
        return _envelope(answer, function)

    async def _await_return(self, job: Job, minion: str, function: str, request: Request) -> Any:
        """Each repeat has the same id, so that the answer to any of them will do."""

        async def publish() -> float:
            await self.listen()
            job.departure = await self.publisher.publish(minion, function, request)
            return time.monotonic()

        patience, first = self.patience, await publish()
        # Each repeat costs a slow minion a process, so they come ever more seldom.
        next_repeat = patience.first_repeat

        def seconds_left() -> float:
            due = job.heard_at + patience.repeat if job.heard_at else first + next_repeat
            return max(due, job.departure.last_return + _BACKLOG_SECONDS) - time.monotonic()

        while not (await asyncio.wait([job.returned], timeout=None if self.adapter.is_embedded else seconds_left()))[0]:
            if seconds_left() > 0:
                continue
            silent = time.monotonic() - (job.heard_at or first)
            # A firewall may have dropped the stream without a word.
            self._listening &= time.monotonic() - self._last_event < patience.repeat
            if job.heard_at or silent >= patience.response:
                raise Silence
            next_repeat = min(2 * next_repeat, patience.response)
            await publish()
        return job.returned.result()

    def _hear(self, job: Job) -> None:
        job.heard_at = self._heard[job.target] = time.monotonic()

    def _on_event(self, tag: str, data: Mapping[str, Any]) -> None:
        """Any minion can put anything on the bus."""
        self._last_event = time.monotonic()
        with suppress(LookupError, TypeError, AttributeError):
            if tag.startswith(EVENT_PREFIX):
                job = self._jobs[tag.removeprefix(EVENT_PREFIX)]
                if job.target == data["id"]:
                    self._hear(job)
                    job.on_event(data["data"])
            elif tag.startswith("salt/job/") and tag.endswith(f"/ret/{data['id']}"):
                self._heard[data["id"]] = time.monotonic()
                for returns in self._watchers.get(data["id"], []):
                    returns[tag.split("/")[2]] = data
                self._on_return(data["id"], data["fun_args"][0]["request"], data["return"])

    def _on_return(self, minion: str, request: Request, answer: Any) -> None:
        is_shared = "each" in request
        job = self._jobs[(request["each"][minion] if is_shared else request)["job"]]
        if job.target == minion and not job.returned.done():
            self._hear(job)
            job.departure.last_return = time.monotonic()
            failure = answer.get("failure", {}) if is_shared and isinstance(answer, dict) else {}
            job.returned.set_result(_NOT_SHARED if failure.get("code") == Code.INCOMPATIBLE else answer)
