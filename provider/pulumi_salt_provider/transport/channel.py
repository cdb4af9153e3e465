"""One job at a time to a minion or the runner: publishing it, and hearing of it or not."""

import asyncio
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, cast

from pulumi_salt_host.contract.errors import Code, HostError
from pulumi_salt_host.contract.messages import as_error
from pulumi_salt_host.contract.wire import APPLY, EVENT_PREFIX, PROTOCOL, Envelope, Event, Request
from pulumi_salt_provider.transport.adapter import Adapter

_TICK_SECONDS = 0.1


@dataclass(frozen=True)
class Patience:
    """Seconds of silence. A job that runs sends a heartbeat every two."""

    # For a minion that has not been heard in this process. A ping tells a dead one from one that is
    # still looking for a function that it lacks.
    ping: float = 1.5
    first_read: float = 10
    # A refresh waits this long for each host that is down.
    first_inventory: float = 4
    first_write: float = 20
    # For one that has.
    repeat: float = 12
    read: float = 30
    write: float = 120
    pause: float = 1
    # The longest that a slow guest holds up the next job.
    company: float = 2


class Silence(Exception):
    """The job or its answer may be lost."""


@dataclass
class Job:
    id: str
    target: str | None
    on_event: Callable[[Event], None]
    returned: "asyncio.Future[Any]"
    heard_at: float | None = None


def _envelope(answer: Any, function: str) -> Envelope:
    if not (isinstance(answer, dict) and "protocol" in answer):
        said = " ".join(str(answer).split())[-300:]
        raise HostError(
            Code.INCOMPATIBLE,
            f"{function} is missing or broken there (Salt said: {said}). "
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
        self._jobs: dict[str, Job] = {}
        self._heard: set[str | None] = set()
        self._watchers: dict[str, list[dict[str, Mapping[str, Any]]]] = {}
        self._listening = False
        self._last_event = 0.0
        self._connecting = asyncio.Lock()

    def has_heard(self, target: str | None) -> bool:
        return target in self._heard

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
            self._hear(job)
        else:
            await self.listen()
            await self.adapter.publish(job.target, function, {"request": request})
            answer = await self._await_return(job, job.target, self._first_wait(function, request))
        return _envelope(answer, function)

    def _first_wait(self, function: str, request: Request) -> float:
        if function == APPLY:
            return self.patience.first_write
        is_inventory = request.get("operations") == ["inventory"]
        return self.patience.first_inventory if is_inventory else self.patience.first_read

    async def _await_return(self, job: Job, minion: str, first_wait: float) -> Any:
        patience, published, pinged = self.patience, time.monotonic(), False
        while not (await asyncio.wait([job.returned], timeout=_TICK_SECONDS))[0]:
            silent = time.monotonic() - (job.heard_at or published)
            if self.adapter.is_embedded:
                continue
            if self.has_heard(minion):
                if silent > patience.repeat:
                    # A firewall may have dropped the stream without a word.
                    self._listening &= time.monotonic() - self._last_event < patience.repeat
                    raise Silence
            elif silent > first_wait:
                raise Silence
            elif silent > patience.ping and not pinged:
                pinged = True
                # The ACL need not allow it.
                with suppress(HostError):
                    await self.adapter.publish(minion, "test.ping", {})
        return job.returned.result()

    def _hear(self, job: Job) -> None:
        job.heard_at = time.monotonic()
        self._heard.add(job.target)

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
                self._heard.add(data["id"])
                for returns in self._watchers.get(data["id"], []):
                    returns[tag.split("/")[2]] = data
                job = self._jobs[data["fun_args"][0]["request"]["job"]]
                if job.target == data["id"] and not job.returned.done():
                    self._hear(job)
                    job.returned.set_result(data["return"])
