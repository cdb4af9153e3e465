"""The dispatcher and the host's job runner, over a stand-in for Salt that loses what it is told to."""

import asyncio
import base64
import json
import random
import threading
import time
import zlib
from dataclasses import replace
from types import SimpleNamespace

import pytest
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from pulumi_salt_host.protocol import clock
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.operations import find, operations_in
from pulumi_salt_host.protocol.wire import KeyAgreement, Seal
from pulumi_salt_host.salt.answering import Answerer
from pulumi_salt_host.salt.master import master
from pulumi_salt_host.salt.master.master import Master
from pulumi_salt_host.salt.spool import Spool
from pulumi_salt_provider.transport.bundling import Bundler
from pulumi_salt_provider.transport.channel import Patience
from pulumi_salt_provider.transport.dispatcher import Dispatcher
from support import calls

KEY = rsa.generate_private_key(65537, 2048)
PEM = serialization.Encoding.PEM
PRIVATE = KEY.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
PUBLIC = KEY.public_key().public_bytes(PEM, serialization.PublicFormat.SubjectPublicKeyInfo).decode()
HASTY = Patience(response=1.5, repeat=0.5, read=3, write=3, pause=0.01)
FLAVORS = {"big": {"vcpus": 8}}
LONG = base64.b64encode(random.Random(1).randbytes(400_000)).decode()


class LossySalt:
    is_embedded = False

    def __init__(self, folder):
        self.jobs, self.runs, self.performed, self.traffic = [], [], [], []
        self.runner, self._master = (
            operations_in(master),
            Master({"pki_dir": folder, "pulumi_flavors": FLAVORS}),
        )
        self.loses = lambda tag: False
        self.misses, self.delay = lambda: False, 0
        self.answer = self.hosts = None
        self.gate = threading.Event()
        self._answerer = Answerer(self._perform, lambda: PRIVATE, Spool(folder), self._emit)

    async def listen(self, listener):
        self._listener, self._loop = listener, asyncio.get_running_loop()

    async def run(self, function, request):
        self.runs.append(request)
        return self._answerer.answer(request)

    async def publish(self, minion, function, arguments):
        def job():
            answer = self.answer or self._answerer.answer(arguments["request"])
            self._deliver("salt/job/1/ret/kvm1", {"fun_args": [arguments], "return": answer})

        self.jobs.append(arguments["request"])
        if not self.misses():
            threading.Timer(self.delay, job).start()

    def _perform(self, item, on_progress):
        if item["operation"] == "hello":
            return {"key": PUBLIC, "minions": {"kvm1": PUBLIC}}
        if item["operation"] == "list_hosts":
            return self.hosts
        if item["operation"].endswith("_flavors"):
            return find(self.runner, item, False)(self._master, None, **item["arguments"])
        self.performed.append(item["id"])
        if item["operation"] == "wait":
            self.gate.wait(30)
        if item["operation"] == "fail":
            raise HostError(Code.ABSENT, "gone")
        return item["arguments"]

    def _emit(self, tag, event):
        self._deliver(tag, {"data": event})

    def _deliver(self, tag, data):
        self.traffic.append(json.dumps(data))
        if not self.loses(tag) and not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._listener, tag, {"id": "kvm1", **data})


@pytest.fixture
def salt(tmp_path):
    return LossySalt(tmp_path)


def run(salt, scenario, patience=None):
    async def main():
        return await asyncio.wait_for(scenario(Dispatcher(salt, patience)), 60)

    return asyncio.run(main())


def test_requests_that_wait_share_a_job_and_fail_alone(salt):
    async def scenario(dispatcher):
        asked = [calls.read(dispatcher, "kvm1", "echo", number=number) for number in range(49)]
        return await asyncio.gather(*asked, calls.read(dispatcher, "kvm1", "fail"), return_exceptions=True)

    *results, failure = run(salt, scenario)
    assert results == [{"number": number} for number in range(49)]
    assert (failure.code, failure.message, len(salt.jobs)) == (Code.ABSENT, 'host "kvm1": gone', 1)


def test_a_round_that_has_split_shares_one_job_again(salt):
    async def worker(dispatcher, delay):
        await asyncio.sleep(delay)
        for _ in range(6):
            await calls.read(dispatcher, "kvm1", "echo")
            # As the engine, which checks the next resource first.
            await asyncio.sleep(0.012)

    salt.delay = 0.15
    run(salt, lambda dispatcher: asyncio.gather(worker(dispatcher, 0), worker(dispatcher, 0.1)))
    assert len(salt.jobs) < 12


def test_slow_items_hold_up_no_other_in_their_job_or_a_later_one(salt):
    async def scenario(dispatcher):
        slow = []
        for _ in range(5):
            slow.append(asyncio.create_task(calls.write(dispatcher, "kvm1", "wait")))
            await calls.write(dispatcher, "kvm1", "echo")
        assert not any(task.done() for task in slow)
        salt.gate.set()
        return await asyncio.gather(*slow)

    assert run(salt, scenario) == [{}] * 5


def test_a_lost_answer_is_asked_for_again_and_its_write_is_not_repeated(salt):
    async def scenario(dispatcher):
        await calls.read(dispatcher, "kvm1", "echo")
        salt.performed.clear()
        salt.loses = lambda tag: len(salt.jobs) < 3
        return await calls.write(dispatcher, "kvm1", "echo", text="once")

    assert run(salt, scenario, HASTY) == {"text": "once"}
    assert (len(salt.jobs) > 2, len(salt.performed)) == (True, 1)


@pytest.mark.parametrize("operation", ["echo", "fail"])
def test_a_copy_of_a_write_that_comes_after_a_later_one_does_nothing(salt, operation):
    async def scenario(dispatcher):
        await asyncio.gather(calls.write(dispatcher, "kvm1", operation), return_exceptions=True)
        first = salt.jobs[-1]
        await calls.write(dispatcher, "kvm1", "echo")
        performed = list(salt.performed)
        salt._answerer.answer(first)
        return performed

    assert run(salt, scenario) == salt.performed


@pytest.mark.parametrize("ahead", [-1e6, 1e6])
def test_a_write_that_was_given_up_does_not_start_whatever_its_hosts_clocks_say(salt, monkeypatch, ahead):
    shifted = SimpleNamespace(monotonic=lambda: time.monotonic() + ahead, time=lambda: time.time() - ahead)
    monkeypatch.setattr(clock, "time", shifted)

    async def scenario(dispatcher):
        await calls.write(dispatcher, "kvm1", "echo")
        salt.performed.clear()
        salt.jobs.clear()
        salt.misses = lambda: True
        with pytest.raises(HostError, match="may still be under way"):
            await calls.write(dispatcher, "kvm1", "echo")
        for request in salt.jobs:
            salt._answerer.answer(request)

    run(salt, scenario, HASTY)
    assert (bool(salt.jobs), salt.performed) == (True, [])


def test_a_write_that_expired_while_its_sender_waits_is_sent_again(salt):
    async def scenario(dispatcher):
        await calls.read(dispatcher, "kvm1", "echo")
        # As if that answer had been long on its way.
        dispatcher.channel.clocks["kvm1"] = clock.later(dispatcher.channel.clocks["kvm1"], -60)
        return await calls.write(dispatcher, "kvm1", "echo", text="late")

    assert (run(salt, scenario), len(salt.jobs), len(salt.performed)) == ({"text": "late"}, 3, 2)


def test_long_messages_arrive_whole_and_sealed_without_events(salt):
    salt.loses = lambda tag: "/ret/" not in tag
    assert run(salt, lambda dispatcher: calls.read(dispatcher, "kvm1", "echo", text=LONG)) == {"text": LONG}
    assert max(map(len, salt.traffic)) < 200 * 1024
    assert "key" in next(request for request in salt.jobs if "body" in request)


def test_a_dead_minion_is_waited_for_once(salt):
    async def scenario(dispatcher):
        for _ in range(3):
            with pytest.raises(HostError, match='host "kvm1": the minion did not answer'):
                await calls.read(dispatcher, "kvm1", "echo")

    salt.loses = lambda tag: True
    run(salt, scenario, replace(HASTY, read=0))
    assert len({request["job"] for request in salt.jobs}) == 1


def test_a_minion_that_is_heard_again_is_asked_again(salt):
    async def scenario(dispatcher):
        with pytest.raises(HostError, match="raise responseTimeout"):
            await calls.write(dispatcher, "kvm1", "echo")
        salt.misses = lambda: False
        salt._listener("salt/job/2/ret/kvm1", {"id": "kvm1"})
        return await calls.read(dispatcher, "kvm1", "echo", text="back")

    salt.misses = lambda: True
    assert run(salt, scenario, HASTY) == {"text": "back"}


@pytest.mark.parametrize(("missed", "delay"), [(1, 0), (2, 0), (0, 1.2)], ids=["missed", "missed-twice", "slow"])
def test_a_minion_that_misses_a_job_or_is_slow_to_begin_each_is_not_dead(salt, missed, delay):
    salt.misses, salt.delay = lambda: len(salt.jobs) <= missed, delay
    patience = replace(HASTY, response=10)
    assert run(salt, lambda dispatcher: calls.read(dispatcher, "kvm1", "echo", text="a"), patience) == {"text": "a"}


@pytest.mark.parametrize(
    "answer", ["Traceback (most recent call last): …", "VALUE_TRIMMED", True, {"a": 1}, {"protocol": 99}]
)
def test_what_is_no_envelope_of_ours_says_what_to_run(salt, answer):
    salt.answer = answer
    with pytest.raises(HostError, match="Run `pulumi-salt install`"):
        run(salt, lambda dispatcher: calls.read(dispatcher, "kvm1", "echo"))


def failing_after_the_hello(salt, failures):
    answers, run_on_master = iter(["HTTP 500"] * failures), salt.run

    async def run_or_fail(function, request):
        return next(answers, None) or await run_on_master(function, request)

    async def scenario(dispatcher):
        await dispatcher.hello()
        salt.run = run_or_fail
        return await dispatcher.read_known_hosts()

    return scenario


def test_a_passing_fault_of_salt_api_does_not_make_every_minion_a_host(salt):
    salt.hosts = {"hosts": [], "others": ["kvm1"], "drivers": {}}
    assert run(salt, failing_after_the_hello(salt, 2), HASTY) == salt.hosts


def test_a_runner_that_stops_answering_is_given_up(salt):
    with pytest.raises(HostError, match=r"the master: .* has stopped answering \(Salt said: HTTP 500\)"):
        run(salt, failing_after_the_hello(salt, 10_000), replace(HASTY, response=0.2, read=0.2))


def test_a_job_that_keeps_dying_is_given_up(salt):
    async def scenario(dispatcher):
        with pytest.raises(HostError, match="may still be under way"):
            await calls.write(dispatcher, "kvm1", "wait")

    # Each job's first heartbeat arrives before the next job is sent.
    heard = set()
    salt.loses = lambda tag: tag in heard or heard.add(tag)
    run(salt, scenario, replace(HASTY, response=3, write=30, repeat=1))
    salt.gate.set()
    assert len(salt.jobs) >= 5


@pytest.mark.parametrize(
    ("is_greeted", "is_older", "calls"),
    [
        (False, False, [(["hello", "sealed_flavors"], False)]),
        (False, True, [(["hello", "sealed_flavors"], False), (["list_flavors"], True)]),
        (True, False, [(["hello"], False), (["list_flavors"], True)]),
    ],
    ids=["first", "older-runner", "after-the-hello"],
)
def test_the_catalog_comes_with_the_hello_where_it_can(salt, is_greeted, is_older, calls):
    async def scenario(dispatcher):
        if is_greeted:
            await dispatcher.hello()
        return (await dispatcher.catalog())["configured"], await dispatcher.hosts()

    if is_older:
        del salt.runner["sealed_flavors"]
    assert run(salt, scenario) == (FLAVORS, ["kvm1"])
    assert [(request["operations"], "key" in request) for request in salt.runs] == calls


def test_only_the_asker_can_open_that_catalog(tmp_path):
    asker = KeyAgreement()
    answer = master.sealed_flavors(Master({"pki_dir": tmp_path, "pulumi_flavors": FLAVORS}), None, asker.share)
    assert asker.seal_with(answer["share"]).open(answer["body"])["configured"] == FLAVORS
    for seal in (Seal(), KeyAgreement().seal_with(answer["share"])):
        with pytest.raises((zlib.error, InvalidTag)):
            seal.open(answer["body"])


def test_calls_of_one_moment_are_bundled_and_each_gets_its_own_answer():
    sizes = []

    async def send(lows):
        sizes.append(len(lows))
        return [-low for low in lows]

    async def scenario():
        bundler = Bundler(send)
        return [*await asyncio.gather(*map(bundler.call, range(45))), await bundler.call(45)]

    assert asyncio.run(scenario()) == [-number for number in range(46)]
    assert sizes == [20, 20, 5, 1]
