"""One job for many hosts: the real provider and the host package's sealing, over a salt-api of our own making."""

import asyncio
import json
import threading
import time
from dataclasses import replace

import pytest

from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.wire import PAGE_CHARACTERS
from pulumi_salt_host.salt.answering import own_part
from pulumi_salt_host.salt.master import stacks
from pulumi_salt_provider.transport.channel import Patience
from pulumi_salt_provider.transport.choice import make_adapter
from pulumi_salt_provider.transport.dispatcher import Dispatcher
from support import calls, simulated_fleet
from support.engine import provider
from support.hypervisor import wait_until
from support.simulated_fleet import as_the_engine, import_all

HASTY = Patience(response=1.5, repeat=0.5, read=0)


@pytest.fixture
def fleet_of(tmp_path, request):
    def make(*size):
        manager = simulated_fleet.simulated_fleet(tmp_path, *size)
        request.addfinalizer(lambda: manager.__exit__(None, None, None))
        return manager.__enter__()

    return make


def inventories(fleet, patience=None):
    """Each host's guests, or its error."""

    async def ask(dispatcher, host):
        try:
            return list((await calls.read(dispatcher, host, "inventory"))["guests"])
        except HostError as error:
            return error.code

    async def ask_all():
        dispatcher = Dispatcher(adapter := make_adapter(fleet.settings, {}), patience)
        answers = await asyncio.gather(*(ask(dispatcher, host) for host in fleet.guests))
        await adapter.close()
        return dict(zip(fleet.guests, answers, strict=True))

    return asyncio.run(ask_all())


def imported(fleet, tmp_path):
    with provider(fleet.settings) as run:
        reads = import_all(lambda request: run.call("Read", request), fleet)
        files = tmp_path / "pulumi-salt-stacks"
        wait_until(lambda: [len(stacks._noted(file)) for file in files.glob("*.json")] == [len(fleet.guests)], 20)
    return reads


def refresh(fleet, reads):
    """The minions of each job."""
    fleet.publishes.clear()
    with provider(fleet.settings) as run:
        assert [found.id for found in as_the_engine(lambda read: run.call("Read", read), reads)] == [
            r.id for r in reads
        ]
    return fleet.publishes


def test_each_host_gets_its_own_answer_from_jobs_that_salt_can_carry(fleet_of, monkeypatch):
    fleet, sizes, call = fleet_of(200), [], simulated_fleet.SimulatedFleet.call
    monkeypatch.setattr(fleet, "call", lambda low: sizes.append(len(json.dumps(low["kwarg"]))) or call(fleet, low))
    assert inventories(fleet) == fleet.guests
    assert sorted(host for hosts in fleet.publishes for host in hosts) == sorted(fleet.guests)
    assert (len(fleet.publishes) <= 4, max(sizes) < PAGE_CHARACTERS + 1024) == (True, True)


def test_a_return_repeats_no_other_hosts_request_unless_proxies_share_the_job():
    each = {"one": {"job": "1", "body": "a"}, "two": {"job": "2", "body": "b"}}
    alone, shared = ({"protocol": 2, "each": each} for _ in range(2))
    own = {"protocol": 1, "job": "1", "body": "a"}
    assert (own_part(alone, "one", True), alone["each"]) == (own, {"one": {"job": "1"}})
    assert (own_part(shared, "one", False), shared["each"]) == (own, each)


def test_an_older_package_is_asked_again_alone(fleet_of, monkeypatch):
    fleet = fleet_of(3)
    monkeypatch.setattr(simulated_fleet, "own_part", lambda it, m, own: it if m == "host1" else own_part(it, m, own))
    assert inventories(fleet) == fleet.guests
    assert fleet.publishes == [["host0", "host1", "host2"], ["host1"]]


def test_a_silent_host_fails_alone_and_only_it_is_asked_again(fleet_of, monkeypatch):
    fleet, run = fleet_of(3), simulated_fleet.SimulatedFleet._run
    monkeypatch.setattr(fleet, "_run", lambda minion, request: minion == "host1" or run(fleet, minion, request))
    assert inventories(fleet, replace(HASTY, response=3, repeat=2)) == fleet.guests | {"host1": Code.UNREACHABLE}
    assert {tuple(hosts) for hosts in fleet.publishes[1:]} == {("host1",)}


def test_returns_that_queue_up_in_salt_api_are_no_silence(fleet_of, monkeypatch):
    fleet, run = fleet_of(30), simulated_fleet.SimulatedFleet._run
    monkeypatch.setattr(fleet, "_run", lambda minion, request: time.sleep(0.1) or run(fleet, minion, request))
    assert inventories(fleet, replace(HASTY, response=2, repeat=1)) == fleet.guests
    assert len(fleet.publishes) == 1


@pytest.mark.parametrize("order", ["by-host", "in-turn"])
def test_a_refresh_asks_all_hosts_of_its_stack_at_once_and_no_other(fleet_of, tmp_path, order):
    fleet = fleet_of(12, 8)
    reads, own = imported(fleet, tmp_path), sorted(fleet.guests)
    fleet.guests["stranger"] = []
    jobs = refresh(fleet, reads if order == "by-host" else [read for n in range(8) for read in reads[n::8]])
    assert (sorted(host for hosts in jobs for host in hosts), len(jobs) <= 2) == (own, True)
    assert refresh(fleet, reads[:1]) == [["host0"]]


@pytest.mark.parametrize("note", [None, "{", '{"format": 1, "listings": [["gone", "libvirt", "VirtualMachine", 1e9]]}'])
def test_a_note_that_is_lost_damaged_or_wrong_costs_only_jobs(fleet_of, tmp_path, note):
    fleet = fleet_of(3)
    reads = imported(fleet, tmp_path)
    (file,) = tmp_path.glob("pulumi-salt-stacks/*.json")
    file.write_text(note) if note else file.unlink()
    assert sorted(host for hosts in refresh(fleet, reads) for host in hosts) == sorted(fleet.guests)


def test_a_refresh_does_not_wait_for_a_host_that_its_stack_has_left(fleet_of, tmp_path, monkeypatch):
    fleet, run, was_asked = fleet_of(3), simulated_fleet.SimulatedFleet._run, threading.Event()
    reads = imported(fleet, tmp_path)
    monkeypatch.setattr(
        fleet, "_run", lambda minion, it: was_asked.set() if minion == "host2" else run(fleet, minion, it)
    )
    refresh(fleet, reads[:2])
    assert was_asked.wait(5)
