"""Against a made-up minion, whose answers come when the test says."""

import asyncio
from contextlib import nullcontext

import pytest

from pulumi_salt_host.protocol.errors import HostError
from pulumi_salt_provider.transport import salt_functions
from pulumi_salt_provider.transport.salt_functions import SaltFunctions


class LateMinion:
    """Answers each question `lag` questions later, and ends the job with the thirtieth."""

    def __init__(self, lag, has_the_job=True):
        self.adapter, self.lag, self.has_the_job = self, lag, has_the_job
        self.published, self.returns = [], {}

    def watching(self, minion):
        return nullcontext(self.returns)

    async def listen(self):
        pass

    async def publish(self, minion, function, arguments):
        self.published.append(function)
        if (due := len(self.published) - self.lag) > 0 and self.published[due - 1] == "saltutil.find_job":
            self.returns[str(due)] = {"return": {"pid": 1} if self.has_the_job else {}}
        if len(self.published) > 30:
            self.returns["1"] = {"return": "done"}
        return str(len(self.published))


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """Time passes only in sleeps."""
    now = [0.0]

    async def sleep(seconds):
        now[0] += seconds

    monkeypatch.setattr(salt_functions, "time", type("Clock", (), {"monotonic": lambda: now[0]}))
    monkeypatch.setattr(salt_functions, "asyncio", type("Sleeper", (), {"sleep": sleep}))


def run(minion):
    return asyncio.run(SaltFunctions(minion, "web").run("state.apply"))["return"]


@pytest.mark.parametrize("lag", [0, 1, 3])
def test_a_busy_minion_is_not_silent(lag):
    assert (run(minion := LateMinion(lag)), minion.published.count("state.apply")) == ("done", 1)


@pytest.mark.parametrize(
    ("minion", "message"), [(LateMinion(100), "fell silent"), (LateMinion(0, has_the_job=False), "lost state.apply 3")]
)
def test_a_minion_that_is_silent_or_loses_the_job_fails(minion, message):
    with pytest.raises(HostError, match=message):
        run(minion)


@pytest.mark.parametrize(("should_be_up", "pings"), [(True, 3), (False, 6)])
def test_a_minion_that_should_be_up_is_pinged_less_often_than_one_that_boots(should_be_up, pings):
    assert not asyncio.run(SaltFunctions(minion := LateMinion(0), "web").answers(15, should_be_up))
    assert minion.published == ["test.ping"] * pings
