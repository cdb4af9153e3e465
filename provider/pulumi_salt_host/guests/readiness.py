"""Waits until a guest meets the conditions of `waitFor`."""

import socket
from contextlib import suppress

from pulumi_salt_host.core.task import Task
from pulumi_salt_host.guests.console import without_secrets
from pulumi_salt_host.guests.driver import Guest, TellsCloudInit
from pulumi_salt_host.guests.records import Record
from pulumi_salt_host.plan.changes import REBUILD_KINDS, Kind
from pulumi_salt_host.plan.planner import Plan
from pulumi_salt_host.plan.readiness import AGENT, CLOUD_INIT, FAMILIES, port_of
from pulumi_salt_host.plan.rules import Impact
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import Intent
from pulumi_salt_host.protocol.properties import GuestProperties

READY_SECONDS = 600
_CONNECT_SECONDS = 2
_ADDRESS_CURE = "A virtual machine needs a static address, a lease from libvirt, or the guest agent"
_CURES = {
    **dict.fromkeys(FAMILIES, _ADDRESS_CURE),
    AGENT: "Check that its system has the QEMU guest agent, or VMware Tools",
    CLOUD_INIT: "Check that its system has cloud-init",
}
_PORT_CURE = "Check that the host knows the guest's address, and reaches that port"


def is_owed(record: Record, plan: Plan, wanted: GuestProperties) -> bool:
    """Of a guest that is to run. A cloud starts a new one, and restarts others, by itself."""
    restarts = plan.stops or any(step.impact is Impact.REBOOT for step in plan.steps)
    starts = "unconfirmedBy" in record or plan.changes(Kind.START, Kind.RESTORE, *REBUILD_KINDS)
    return bool(wanted.get("waitFor") and (restarts or starts))


def _accepts(address: str, port: int) -> bool:
    with suppress(OSError), socket.create_connection((address, port), _CONNECT_SECONDS):
        return True
    return False


def _has_cloud_init_ended(guest: Guest, intent: Intent) -> bool:
    errors = guest.cloud_init_errors() if isinstance(guest, TellsCloudInit) else None
    if errors:
        told = without_secrets("\n".join(errors), guest, intent).replace("\n", "; ")
        raise HostError(Code.FAILED, f"cloud-init has failed in it (waitFor): {told}")
    return errors is not None


def _holds(condition: str, guest: Guest, intent: Intent) -> bool:
    if condition == CLOUD_INIT:
        return _has_cloud_init_ended(guest, intent)
    if condition == AGENT:
        return bool(guest.signs_of_life() & {"agent", "tools"}) and not guest.view()["facts"].get("agentSilent")
    if port := port_of(condition):
        return any(_accepts(address, port) for address in guest.addresses())
    return any((6 if ":" in address else 4) == FAMILIES[condition] for address in guest.addresses())


def holding(guest: Guest, intent: Intent) -> list[str]:
    """Those that hold now."""
    found = []
    for condition in intent["wanted"].get("waitFor", []):
        with suppress(HostError):
            found += [condition] if _holds(condition, guest, intent) else []
    return found


def wait_until_ready(guest: Guest, task: Task, intent: Intent) -> None:
    """cloud-init comes first, since its failure may be why nothing else will ever hold."""
    left = sorted(set(intent["wanted"].get("waitFor", [])), key=lambda condition: (condition != CLOUD_INIT, condition))
    seconds = task.timeout or READY_SECONDS

    def is_ready() -> bool:
        if guest.power_state() != "RUNNING":
            raise HostError(Code.FAILED, f"it stopped while waiting for {', '.join(left)} (waitFor)")
        left[:] = [condition for condition in left if not _holds(condition, guest, intent)]
        return not left

    try:
        if not left or task.wait(f"waiting for {', '.join(left)}", is_ready, seconds, harmless=True):
            return
    except HostError as error:
        if error.code is not Code.TIMEOUT:
            raise
    cures = ". ".join(dict.fromkeys(_CURES.get(condition, _PORT_CURE) for condition in left))
    raise HostError(
        Code.TIMEOUT,
        f"the guest was not ready after {seconds:g}s (waitFor). Unmet conditions: {', '.join(left)}. {cures}",
    )
