"""How the cost grows with the number of real minions."""

import statistics

from bench.guests import refresh
from bench.measuring import against_floor, alternating, count, report, spread, timed
from support.master import salt_on_all

FEW, MANY = 2, 50


def growth(fleet):
    hosts = fleet.grow_to(MANY)
    few, many = (fleet.stack(100, hosts[:size]) for size in (FEW, MANY))
    for stack in (few, many):
        stack.up()

    def with_its_cost(work, *arguments):
        before = fleet.master_seconds()
        return work(*arguments), fleet.master_seconds() - before

    def ping(size):
        return timed(lambda: _require_all(salt_on_all(hosts[:size], "test.ping"), size))

    runs = alternating(
        *(lambda stack=stack: with_its_cost(refresh, stack) for stack in (few, many)),
        *(lambda size=size: with_its_cost(ping, size) for size in (FEW, MANY)),
    )
    times, costs = zip(*(zip(*side, strict=True) for side in runs), strict=True)
    against_floor(f"refresh, 100 VMs on {MANY} minions, against {FEW}", times[1], times[0], 2)
    count("… its jobs, for all minions", fleet.publishes(lambda: refresh(many)), 3)
    each = (statistics.median(costs[1]) - statistics.median(costs[0])) / (MANY - FEW)
    work = "… the CPU of the master and salt-api"
    report(
        work, spread(costs[1]), spread(costs[0]), f"{each:.3f} s for each further host", "at most 0.03", each <= 0.03
    )
    more = statistics.median(times[3]) - statistics.median(times[2])
    report(f"Salt's own `test.ping` on {MANY}, against {FEW}", spread(times[3]), spread(times[2]), f"{more:+.1f} s")


def _require_all(answers, size):
    assert list(answers.values()) == [True] * size, answers
