"""Stopping and starting a guest, with the waits that a hypervisor leaves out."""

import time

from pulumi_salt_host.core.task import Task
from pulumi_salt_host.guests.driver import Guest
from pulumi_salt_host.plan.nics import static_addresses
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.properties import GuestProperties, PowerState

SHUTDOWN_SECONDS = 120
ADDRESS_SECONDS = 300
_ASK_AGAIN_SECONDS = 2


def stop(guest: Guest, task: Task, seconds: float, force: bool) -> None:
    before = guest.power_state()
    if before == "STOPPED":
        return
    if before == "PAUSED" and seconds:
        guest.start(paused=False)
    next_request = 0.0

    def has_stopped() -> bool:
        nonlocal next_request
        if guest.power_state() == "STOPPED":
            return True
        # A guest that is still booting loses the request.
        if time.monotonic() >= next_request:
            guest.ask_to_stop()
            next_request = time.monotonic() + _ASK_AGAIN_SECONDS
        return False

    if seconds and task.wait("waiting for the guest to shut down", has_stopped, seconds, harmless=False):
        return
    if force:
        guest.cut_power()
        return
    if before == "PAUSED":
        guest.pause()
    raise HostError(
        Code.TIMEOUT,
        f"the guest did not shut down within {seconds:g}s, and was left as it is. "
        "Shut it down from inside, raise shutdownTimeout, or set forceStop to cut its power",
    )


def shutdown_seconds(wanted: GuestProperties, task: Task) -> float:
    seconds = wanted.get("shutdownTimeout", SHUTDOWN_SECONDS)
    # A time limit must not bring a power cut forward.
    return min(seconds, task.timeout) if task.timeout and not wanted.get("forceStop") else seconds


def bring_up(guest: Guest, target: PowerState) -> None:
    """To `RUNNING` or `PAUSED`; for `STOPPED` it does nothing."""
    state = guest.power_state()
    if target in (state, "STOPPED"):
        return
    if state == "RUNNING":
        guest.pause()
    else:
        guest.start(paused=target == "PAUSED")


def wait_for_address(guest: Guest, task: Task) -> None:
    def has_address() -> bool:
        properties = guest.view()["properties"]
        if properties["powerState"] != "RUNNING":
            raise HostError(Code.FAILED, "the guest stopped before it had an IP address (waitForIp)")
        # A static address is known before the guest has booted.
        is_static = any(map(static_addresses, properties["nics"]))
        return bool(guest.addresses() and (not is_static or guest.signs_of_life()))

    seconds = task.timeout or ADDRESS_SECONDS
    if not task.wait("waiting for an IP address", has_address, seconds, harmless=True):
        raise HostError(
            Code.TIMEOUT,
            f"the guest had no IP address after {seconds:g}s (waitForIp). Check that it boots and gets one. "
            "A virtual machine needs a static address, a lease from libvirt, or the guest agent",
        )


def wait_for_return(guest: Guest, task: Task, signs: set[str], needs_address: bool) -> None:
    """A static address alone is no proof. `signs` are those that it showed before."""

    def is_back() -> bool:
        properties = guest.view()["properties"]
        if properties["powerState"] != "RUNNING":
            raise HostError(Code.FAILED, "the guest stopped before it had come back up")
        has_address = not (needs_address and properties["nics"]) or guest.addresses()
        return bool(has_address and (now := guest.signs_of_life()) and signs <= now)

    seconds = task.timeout or ADDRESS_SECONDS
    if not task.wait("waiting for the guest to come back", is_back, seconds, harmless=True):
        raise HostError(
            Code.TIMEOUT,
            f"the guest was not back with an IP address after {seconds:g}s. Check that it boots. "
            "If its host cannot know its address, set waitForIp to false",
        )
