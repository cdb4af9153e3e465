"""Freezes a guest's file systems for a moment. A process of its own thaws them if this one dies or stalls."""

import subprocess
import sys
from collections.abc import Iterator
from concurrent import futures
from contextlib import contextmanager, suppress

from pulumi_salt_host.drivers.libvirt.bindings import libvirt
from pulumi_salt_host.drivers.libvirt.domain import Domain
from pulumi_salt_host.drivers.libvirt.system_python import PYTHONS
from pulumi_salt_host.protocol.errors import Code, HostError

# Freezing writes out all that the guest has cached.
FREEZE_SECONDS = 60
FROZEN_SECONDS = 10
# It reads "f" once the guest is frozen, and "t" once it is thawed. It may run on Python 3.6.
_WATCHDOG = """\
import os, select, sys, time
import libvirt
uri, guest, *limits = sys.argv[1:]
os.write(1, b"r")
for seconds in limits:
    word = os.read(0, 1) if select.select([0], [], [], float(seconds))[0] else b""
    if word == b"t":
        sys.exit()
    if not word:
        break
end = time.monotonic() + 600
while time.monotonic() < end:
    try:
        domain = libvirt.open(uri).lookupByUUIDString(guest)
        if domain.isActive():
            domain.fsThaw()
        break
    except libvirt.libvirtError as error:
        if error.get_error_code() == libvirt.VIR_ERR_NO_DOMAIN:
            break
        time.sleep(1)
"""


def _start_watchdog(uri: str, guest_id: str) -> "subprocess.Popen[bytes]":
    for python in (*PYTHONS, sys.executable):
        with suppress(OSError):
            watchdog = subprocess.Popen(
                [python, "-I", "-c", _WATCHDOG, uri, guest_id, str(FREEZE_SECONDS), str(FROZEN_SECONDS)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                start_new_session=True,
            )
            if watchdog.stdout and watchdog.stdout.read(1):
                return watchdog
            watchdog.communicate()
    raise HostError(Code.FAILED, "no Python on the host has the module libvirt. Install the package python3-libvirt")


def _tell(watchdog: "subprocess.Popen[bytes]", word: bytes) -> None:
    assert watchdog.stdin
    with suppress(OSError):
        watchdog.stdin.write(word)


def _is_refusal(error: libvirt.libvirtError, domain: Domain) -> bool:
    """The agent itself has said no. libvirt gives a connection that broke the same code."""
    refusals = (libvirt.VIR_ERR_INTERNAL_ERROR, getattr(libvirt, "VIR_ERR_AGENT_COMMAND_FAILED", -1))
    with suppress(libvirt.libvirtError):
        return error.get_error_code() in refusals and domain.is_active()
    return False


def _freeze(domain: Domain, watchdog: "subprocess.Popen[bytes]", name: str) -> int:
    """Returns how many file systems it has frozen. libvirt would wait for ever for an agent that hangs."""
    pool = futures.ThreadPoolExecutor(1)
    try:
        return int(pool.submit(domain.handle.fsFreeze).result(FREEZE_SECONDS))
    except (futures.TimeoutError, libvirt.libvirtError) as error:
        if isinstance(error, libvirt.libvirtError) and _is_refusal(error, domain):
            # It has frozen nothing for us, and may be frozen for a backup tool.
            _tell(watchdog, b"t")
        reason = str(error) or f"no answer within {FREEZE_SECONDS}s"
        raise HostError(
            Code.FAILED,
            f"{name}: its agent did not freeze it ({reason}). Mend the agent, or set its powerState to STOPPED",
        ) from None
    finally:
        pool.shutdown(wait=False)


@contextmanager
def frozen(domain: Domain, uri: str, name: str = "fromGuest") -> Iterator[None]:
    """`name` is the property that names the guest."""
    watchdog = _start_watchdog(uri, domain.handle.UUIDString())
    try:
        count = _freeze(domain, watchdog, name)
        _tell(watchdog, b"f")
        try:
            yield
        finally:
            thawed = domain.handle.fsThaw()
            _tell(watchdog, b"t")
        if thawed < count:
            raise HostError(Code.FAILED, "the VM was thawed before its copy had begun; run this again")
    finally:
        # Unless it has heard "t", it now thaws the guest, however long that takes.
        with suppress(subprocess.TimeoutExpired):
            watchdog.communicate(timeout=FROZEN_SECONDS)
