"""Alternating runs, and the lines that report them."""

import os
import statistics
import time

RUNS = int(os.environ.get("BENCH_RUNS", "5"))
# For the rows whose runs take half a minute or more.
SLOW_RUNS = 3


def timed(work, *arguments, **options):
    start = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - start


def alternating(*sides, is_slow=False):
    """Each side returns one measurement. The result has a list for each."""
    runs = min(RUNS, SLOW_RUNS) if is_slow else RUNS
    return list(zip(*([side() for side in sides] for _ in range(runs)), strict=True))


def spread(values):
    return f"{statistics.median(values):.2f} ({min(values):.2f} to {max(values):.2f})"


def ratio(values, others):
    return statistics.median(values) / statistics.median(others)


def report(work, ours, other, result, goal="", is_met=True):
    verdict = goal and ("yes" if is_met else "**no**")
    print(f"| {work} | {ours} | {other} | {result} | {goal} | {verdict} |", flush=True)
    return is_met


def against_floor(work, ours, floor, most=None):
    found = ratio(ours, floor)
    goal, is_met = (f"at most {most}", found <= most) if most else ("", True)
    report(work, spread(ours), spread(floor), f"{found:.2f} times", goal, is_met)


def count(work, found, most, unit="jobs"):
    assert report(work, "", "", f"{found} {unit}", f"at most {most}", found <= most)


def memory(work, peaks, most):
    report(work, "", "", f"{max(peaks):.0f} MiB", f"at most {most}", max(peaks) <= most)


def against_peer(work, ours, peer):
    found = ratio(peer, ours)
    report(work, spread(ours), spread(peer), f"{found:.1f} times faster", "at least 10", found >= 10)
