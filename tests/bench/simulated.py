"""More hosts than one machine can run."""

import tempfile
import time
from contextlib import ExitStack

from bench.measuring import alternating, count, memory, ratio, report, spread
from bench.without_cli import measured
from support.simulated_fleet import as_the_engine, import_all, simulated_fleet


def _refreshing(fleet):
    reads = []

    def adopt(provider):
        reads.extend(import_all(provider.Read, fleet))
        # For its last note to reach the master.
        time.sleep(1)

    def refresh():
        fleet.publishes.clear()
        return measured(lambda provider: as_the_engine(provider.Read, reads), fleet.settings)

    measured(adopt, fleet.settings)
    return refresh


def thousand_hosts(_):
    with ExitStack() as stack:
        few, many = (stack.enter_context(simulated_fleet(tempfile.mkdtemp(), hosts, 5)) for hosts in (100, 1000))
        runs = alternating(_refreshing(few), _refreshing(many))
    (small, _), (large, peaks) = (zip(*side, strict=True) for side in runs)
    growth = ratio(large, small)
    work = "provider CPU, a refresh of 1,000 simulated hosts against 100"
    report(work, spread(large), spread(small), f"{growth:.1f} times", "at most 10", growth <= 10)
    memory("… its peak memory", peaks, 300)
    count("… its jobs, for all hosts", len(many.publishes), 10)
