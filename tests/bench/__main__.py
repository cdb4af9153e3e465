"""Runs the named groups of rows, or all. It fails only on a count or a failure, never on a time."""

import asyncio
import os
import statistics
import sys

from bench import bare, peers
from bench.fleet import Fleet
from bench.measuring import against_floor, against_peer, alternating, ratio, report, spread, timed
from bench.without_cli import import_preview_and_refresh
from pulumi_salt_provider.transport.channel import Patience
from pulumi_salt_provider.transport.choice import make_adapter
from pulumi_salt_provider.transport.dispatcher import Dispatcher
from support import calls
from support.master import salt, wait_for_minions

HOSTS = ["kvm1", "kvm2"]
LEAN = """<domain type='qemu'>NAME<memory unit='MiB'>64</memory><os><type>hvm</type></os>
<devices><interface type='network'><source network='default'/></interface></devices></domain>"""


def preview(stack):
    return timed(stack.run, "preview", "--expect-no-changes")


def refresh(stack):
    return timed(stack.refresh, "--expect-no-changes")


def count(work, found, most):
    assert report(work, "", "", f"{found} jobs", f"at most {most}", found <= most)


def one(fleet):
    ours, floor = fleet.pair(1, HOSTS)
    against_floor("preview, 1 VM", *alternating(lambda: preview(ours), lambda: preview(floor)), 1.5)


def thousand(fleet):
    ours, floor = fleet.pair(1000, HOSTS)
    against_floor("preview, 1,000 VMs", *alternating(lambda: preview(ours), lambda: preview(floor)), 1.2)
    count("the same, for all minions", sum(fleet.jobs(lambda: preview(ours), HOSTS)), 0)

    def with_one_down():
        with fleet.lab.stopped("kvm2", "salt-minion"):
            seconds = timed(ours.refresh, fails=True)
        wait_for_minions("kvm2")
        return seconds

    refreshes = (lambda stack=stack: refresh(stack) for stack in (floor, fleet.with_floor(ours), ours))
    down, idle, echoed, up = alternating(with_one_down, *refreshes)
    against_floor("refresh, 1,000 VMs on 2 hosts", up, idle, 2)
    share = f"{ratio(echoed, idle):.2f} times the floor"
    report("the same state, with the floor's provider", spread(echoed), spread(idle), share)
    count("the same, for each host", max(fleet.jobs(lambda: refresh(ours), HOSTS)), 3)
    more, wait = statistics.median(down) - statistics.median(up), Patience.response
    report(
        "the same, with one host down", spread(down), spread(up), f"{more:+.1f} s", f"at most +{wait} s", more <= wait
    )


def creating(fleet):
    kvm1, first = fleet.hypervisors["kvm1"], fleet.stack(100, HOSTS[:1])
    (jobs,) = fleet.jobs(first.up, HOSTS[:1])
    template = bare.as_template(kvm1.machine(first.state()["vm0"]["id"]))

    def ours(*flags):
        fleet.clear()
        return timed(fleet.stack(100, HOSTS[:1]).up, *flags)

    def floor():
        fleet.clear()
        return timed(fleet.stack(100, HOSTS[:1], is_floor=True).up) + timed(
            bare.create, kvm1, template, fleet.lab.image, 100
        )

    usual, least, at_once = alternating(ours, floor, lambda: ours("--parallel=100"))
    against_floor("up, 100 new VMs; the floor includes libvirt's calls", usual, least, 1.5)
    count("the same", jobs, 50)
    share = f"{ratio(at_once, least):.2f} times the floor"
    report("the same, with `--parallel 100`", spread(at_once), spread(least), share)


def crowd(fleet):
    def create():
        fleet.clear()
        seconds = timed(fleet.stack(200, HOSTS).up, "--parallel=200")
        assert [(len(fleet.hypervisors[host].guests()), salt(host, "test.ping")) for host in HOSTS] == [(100, True)] * 2
        return seconds

    report("up, 200 new VMs, `--parallel 200`", spread(*alternating(create)), "", "no failure", "no failure", True)


def others(fleet):
    stack, kvm1 = fleet.stack(100, HOSTS[:1]), fleet.hypervisors["kvm1"]
    stack.up("--parallel=64")

    async def inventory():
        dispatcher = Dispatcher(adapter := make_adapter({}, os.environ))
        assert len((await calls.read(dispatcher, "kvm1", "inventory"))["guests"]) == 100
        await adapter.close()

    def full_info(minion):
        assert len(salt(minion, "virt.full_info", seconds=600)["vm_info"]) == 100

    with peers.old_minion(fleet, kvm1) as old:
        times = alternating(lambda: timed(asyncio.run, inventory()), lambda: timed(full_info, old))
    against_peer("read 100 guests, against `virt.full_info`", *times)
    times = alternating(lambda: refresh(stack), lambda: timed(peers.read_with_ansible, fleet, kvm1))
    against_peer("refresh, 100 VMs, against Ansible", *times)


def ten_thousand(fleet):
    sizes = dict(zip(HOSTS, (1000, 10_000), strict=True))
    ids = {h: [bare.define(fleet.hypervisors[h], LEAN).UUIDString() for _ in range(n)] for h, n in sizes.items()}
    runs = alternating(*(lambda host=host: import_preview_and_refresh(host, ids[host]) for host in HOSTS))
    (small, _), (large, peaks) = (zip(*side, strict=True) for side in runs)
    growth = ratio(large, small)
    work = "provider CPU, 10,000 guests against 1,000"
    report(work, spread(large), spread(small), f"{growth:.1f} times", "at most 11", growth <= 11)
    report("the same, peak memory", "", "", f"{max(peaks):.0f} MiB", "at most 300", max(peaks) <= 300)


def growth(fleet):
    """Last, since its minions stay."""
    hosts, stacks = fleet.grow_to(20), {}
    for size in (2, 5, 10, 20):
        stacks[size] = fleet.stack(100, hosts[:size])
        stacks[size].up("--parallel=100")

    def refresh_and_its_cost(stack):
        before = fleet.master_seconds()
        return refresh(stack), fleet.master_seconds() - before

    runs = alternating(*(lambda stack=stack: refresh_and_its_cost(stack) for stack in stacks.values()))
    times, costs = zip(*(zip(*side, strict=True) for side in runs), strict=True)
    for (size, stack), seconds, cost in zip(stacks.items(), times, costs, strict=True):
        jobs = fleet.jobs(lambda stack=stack: refresh(stack), hosts)
        result = f"{ratio(seconds, times[0]):.2f} times that on 2; {sum(jobs)} jobs; the master's CPU {spread(cost)}"
        assert report(
            f"refresh, 100 VMs on {size} minions", spread(seconds), "", result, "at most 3 jobs each", max(jobs) <= 3
        )


GROUPS = {group.__name__: group for group in (one, thousand, creating, crowd, others, ten_thousand, growth)}

if __name__ == "__main__":
    fleet, names = Fleet(), sys.argv[1:] or list(GROUPS)
    print("| Work | Ours | Against | Result | Goal | Met |\n| --- | --- | --- | --- | --- | --- |")
    for name in names:
        fleet.clear()
        GROUPS[name](fleet)
