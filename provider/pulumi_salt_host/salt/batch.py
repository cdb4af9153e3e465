"""Runs the items of one job side by side, and reports on them while they run."""

import logging
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any

from pulumi_salt_host.protocol.clock import read_clocks
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import Item, Outcome, Report, as_failure
from pulumi_salt_host.salt.once import run_once
from pulumi_salt_host.salt.spool import Spool

REPORT_SECONDS = 0.2
# Most jobs end sooner, and each event costs salt-api as much as a return does.
FIRST_REPORT_SECONDS = 1
HEARTBEAT_SECONDS = 2

Perform = Callable[[Item, Callable[[str], None]], Any]
_log = logging.getLogger(__name__)


def _outcome(item: Item, perform: Perform, on_progress: Callable[[str], None]) -> Outcome:
    try:
        return {"result": perform(item, on_progress)}
    except HostError as error:
        return {"failure": as_failure(error)}
    except Exception as error:
        # Its text may hold a secret, so that goes only into the sealed answer.
        _log.error("%s in %s:\n%s", type(error), item["operation"], "".join(traceback.format_tb(error.__traceback__)))
        place = traceback.extract_tb(error.__traceback__)[-1]
        message = f"{item['operation']} failed: {error!r} at {place.filename}:{place.lineno}"
        return {"failure": as_failure(HostError(Code.FAILED, message))}


def run_batch(
    items: list[Item], perform: Perform, send: Callable[[Report], None], spool: Spool, quiet: float
) -> Report:
    """`send` is called from this thread alone. What it returns holds every outcome again."""
    outcomes: dict[str, Outcome] = {}
    progress: dict[str, str] = {}
    all_done = threading.Event()

    def run(item: Item) -> None:
        def on_progress(status: str) -> None:
            progress[item["id"]] = status

        outcomes[item["id"]] = run_once(item, spool, lambda: _outcome(item, perform, on_progress))
        if len(outcomes) == len(items):
            all_done.set()

    for item in items:
        threading.Thread(target=run, args=(item,), daemon=True).start()
    reported: set[str] = set()
    next_heartbeat, pause = time.monotonic() + quiet, max(REPORT_SECONDS, min(quiet, FIRST_REPORT_SECONDS))
    while items and not all_done.wait(pause):
        pause = REPORT_SECONDS
        finished = {name: outcome for name, outcome in outcomes.copy().items() if name not in reported}
        news = {name: progress.pop(name) for name in list(progress)}
        if finished or news or time.monotonic() >= next_heartbeat:
            send({"progress": news, "outcomes": finished, "clocks": read_clocks()})
            reported.update(finished)
            next_heartbeat = time.monotonic() + HEARTBEAT_SECONDS
    return {"outcomes": outcomes, "clocks": read_clocks()}
