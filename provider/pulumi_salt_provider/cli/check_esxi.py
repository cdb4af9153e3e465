"""`pulumi-salt check-esxi`: tries the provider on a real ESXi host, and prints a report that can be passed on."""

import asyncio
import json
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from pulumi_salt_host import __version__
from pulumi_salt_host.drivers.esxi.check.operations import examine_esxi, try_esxi_machine
from pulumi_salt_host.drivers.esxi.declaration import ESXI
from pulumi_salt_host.protocol.errors import HostError
from pulumi_salt_provider.cli.progress import progress
from pulumi_salt_provider.transport.dispatcher import Dispatcher


@contextmanager
def _cleaning_up_on_interrupt(dispatcher: Dispatcher) -> Iterator[None]:
    """Embedded Salt would end with this process, before it has deleted the machine."""
    loop = asyncio.get_running_loop()

    def interrupt(*_: object) -> None:
        signal.signal(signal.SIGINT, usual)
        print(
            "pulumi-salt: deleting the test VM first. Press Ctrl-C again to quit and leave it on the host",
            file=sys.stderr,
        )
        loop.call_soon_threadsafe(dispatcher.cancel)

    usual = signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)


async def check_esxi(dispatcher: Dispatcher, host: str, datastore: str | None, read_only: bool, as_json: bool) -> bool:
    caller = dispatcher.at(host, ESXI.name)
    with progress("reading the host"):
        findings = await caller.call(examine_esxi)
    try:
        if not read_only:
            with progress("creating, changing and deleting a small test VM"), _cleaning_up_on_interrupt(dispatcher):
                findings += await caller.call(try_esxi_machine, datastore)
    except HostError as error:
        # Its message names the host, so it is no part of the report.
        print(f"pulumi-salt: {error}", file=sys.stderr)
        findings.append(("FAIL", f"try a machine: it gave no result ({error.code.value}); see standard error"))
    if as_json:
        listed = [{"status": mark.lower(), "message": text} for mark, text in findings]
        print(json.dumps({"version": __version__, "findings": listed}, indent=2))
    else:
        print(f"pulumi-salt {__version__} check-esxi", *(f"  {mark:<4}  {text}" for mark, text in findings), sep="\n")
    return all(mark != "FAIL" for mark, _ in findings)
