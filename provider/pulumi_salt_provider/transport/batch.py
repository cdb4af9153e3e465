"""Requests that travel in one job, sent again in a new job until each has its answer."""

import asyncio
import math
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from cryptography.exceptions import InvalidTag

from pulumi_salt_host.protocol.clock import later
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import Item, Outcome, Report
from pulumi_salt_host.protocol.operations import APPLY, UNTIMED
from pulumi_salt_host.protocol.wire import Envelope, Event, Request, Seal, paginate
from pulumi_salt_provider.transport.channel import Channel, Job, Silence

# Of jobs that began and fell silent. Each new one starts the clock again.
_MOST_DEATHS = 4


class NoAnswer(HostError):
    """From a minion, while its master answers."""


@dataclass(frozen=True)
class Call:
    item: Item
    outcome: "asyncio.Future[Outcome]"
    on_progress: Callable[[str], None]
    ends_at: float = math.inf
    """When its caller gives up."""


class Batch:
    def __init__(
        self, channel: Channel, target: str | None, function: str, public_key: str | None, calls: list[Call]
    ) -> None:
        self._channel = channel
        self._target = target
        self._function = function
        self._calls = {call.item["id"]: call for call in calls}
        self._key: str | None
        self._seal, self._key = Seal.for_recipient(public_key) if public_key else (Seal(), None)
        self._jobs: list[Job] = []
        self._began = time.monotonic()
        self._deaths = 0
        self._may_begin_until = 0.0

    @property
    def is_heard(self) -> bool:
        return any(job.heard_at for job in self._jobs)

    @property
    def holds_up_the_next(self) -> bool:
        """Each job is a process on the minion, so requests wait for one to begin, and for a while for it to end."""
        return not self.is_heard or time.monotonic() - self._began < self._channel.patience.company

    async def run(self) -> None:
        """Raises what keeps the calls that are still open from an answer."""
        sending = asyncio.create_task(self._send_until_answered())
        answered = asyncio.create_task(asyncio.wait([call.outcome for call in self._calls.values()]))
        try:
            await asyncio.wait([sending, answered], return_when=asyncio.FIRST_COMPLETED)
            if sending.done():
                sending.result()
        finally:
            sending.cancel()
            answered.cancel()
            for job in self._jobs:
                self._channel.close_job(job)

    async def _send_until_answered(self) -> None:
        patience = self._channel.patience
        while items := [call.item for call in self._calls.values() if not call.outcome.done()]:
            try:
                await self._send(items)
            except (Silence, HostError) as error:
                if isinstance(error, HostError) and error.code is not Code.UNREACHABLE:
                    raise
                silent = time.monotonic() - max([self._began, *(job.heard_at or 0 for job in self._jobs)])
                limit = max(patience.response, patience.write if self._function == APPLY else patience.read)
                # A master that has answered before may be restarting.
                may_return = self.is_heard if isinstance(error, Silence) else self._channel.has_heard(None)
                self._deaths += isinstance(error, Silence) and bool(self._jobs[-1].heard_at)
                if silent > limit or not may_return or self._deaths > _MOST_DEATHS:
                    # A request may still be on its way.
                    await asyncio.sleep(self._may_begin_until - time.monotonic())
                    raise self._given_up(error, silent) from None
                await asyncio.sleep(patience.pause)

    def _given_up(self, error: Exception, seconds: float) -> HostError:
        outcome = " The change may still be under way; run this again to finish it." if self._function == APPLY else ""
        if isinstance(error, HostError):
            return HostError(error.code, error.message + (outcome and f".{outcome}"))
        return NoAnswer(
            Code.UNREACHABLE,
            f"the minion did not answer for {seconds:.0f}s. Check that it runs and is connected to this master "
            f"(`pulumi-salt doctor`). If it is only slow, raise responseTimeout.{outcome}",
        )

    async def _send(self, items: list[Item]) -> None:
        *earlier, last = paginate(self._seal.close(list(map(self._with_deadline, items))))
        request: Request = {"operations": sorted({item["operation"] for item in items}), "body": last}
        if self._key:
            request["key"] = self._key
        for page in earlier:
            await self._exchange({"keep": page})
            request.setdefault("follows", []).append(self._jobs[-1].id)
        envelope = await self._exchange(request)
        pages = [(await self._exchange({"fetch": name}))["body"] for name in envelope.get("pages", [])]
        self._absorb(self._seal.open("".join(pages) or envelope["body"]))
        if any(not self._calls[item["id"]].outcome.done() for item in items):
            raise HostError(
                Code.INCOMPATIBLE,
                "the minion's answer left a request out, so its host package may be out of date. Run "
                "`pulumi-salt install`",
            )

    async def _exchange(self, request: Request) -> Envelope:
        reports: dict[int, dict[int, str]] = {}

        def on_event(event: Event) -> None:
            pages = reports.setdefault(event["report"], {})
            pages[event["page"]] = event["body"]
            if len(pages) == event["pages"]:
                del reports[event["report"]]
                with suppress(ValueError, InvalidTag, zlib.error):
                    self._absorb(self._seal.open("".join(page for _, page in sorted(pages.items()))))

        self._jobs.append(job := self._channel.open_job(self._target, on_event))
        return await self._channel.exchange(job, self._function, request)

    def _with_deadline(self, item: Item) -> Item:
        ahead = self._channel.clocks.get(self._target)
        if self._function != APPLY or not ahead or self._channel.adapter.is_embedded or item["operation"] in UNTIMED:
            return item
        until = min(time.monotonic() + self._channel.patience.response, self._calls[item["id"]].ends_at)
        self._may_begin_until = max(self._may_begin_until, until)
        return {**item, "deadline": later(ahead, until), "sent": later(ahead, time.monotonic())}

    def _absorb(self, report: Report) -> None:
        self._channel.clocks[self._target] = later(report.get("clocks", []), -time.monotonic())
        for item_id, outcome in report.get("outcomes", {}).items():
            if not self._calls[item_id].outcome.done():
                self._calls[item_id].outcome.set_result(outcome)
        for item_id, status in report.get("progress", {}).items():
            if not self._calls[item_id].outcome.done():
                self._calls[item_id].on_progress(status)
