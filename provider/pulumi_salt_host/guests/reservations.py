"""Tells a host's networks the `auto` addresses of its guests. A file says which of their entries are ours."""

import secrets
from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path

from pulumi_salt_host.core.files import read_json, write_json
from pulumi_salt_host.core.task import Task
from pulumi_salt_host.guests.driver import Driver, Guest
from pulumi_salt_host.guests.networks import Reservation, networks_of
from pulumi_salt_host.plan.addresses import assigned_addresses
from pulumi_salt_host.plan.nics import match_nics, nics_after
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import Intent
from pulumi_salt_host.protocol.properties import GuestNic, GuestProperties
from pulumi_salt_host.protocol.words import hostname

FORMAT = 1


def networks_lock(task: Task) -> AbstractContextManager[None]:
    """No guest's lock is taken under it."""
    return task.lock("networks", "waiting for another change to a network")


def _path(driver: Driver) -> Path:
    return driver.context.state_folder / "reservations.json"


def on_host(driver: Driver) -> dict[str, Reservation]:
    """By address, under all its drivers."""
    return dict((read_json(_path(driver), FORMAT) or {}).get("reservations", {}))


def _of_guest(driver: Driver, guest_id: str) -> dict[str, Reservation]:
    return {address: each for address, each in on_host(driver).items() if each["guest"] == guest_id}


def _set(driver: Driver, task: Task, guest_id: str, name: str, nics: Iterable[GuestNic]) -> None:
    wanted: dict[str, Reservation] = {
        address: {"guest": guest_id, "network": nic["network"], "mac": nic["mac"], "hostname": hostname(name)}
        for nic in nics
        for address in (assigned_addresses([nic]) if "network" in nic and "mac" in nic else ())
    }
    with networks_of(driver, task) as networks, networks_lock(task):
        known = on_host(driver)
        # The ledger gives another guest's address anew only once that guest is gone.
        for address in [address for address in known if known[address]["guest"] == guest_id or address in wanted]:
            if {**known[address], "hostname": hostname(name)} != wanted.get(address):
                networks.release(address, known.pop(address))
        write_json(_path(driver), {"format": FORMAT, "reservations": known | wanted})
        for address, reservation in wanted.items():
            networks.reserve(address, reservation)


def ahead(driver: Driver, task: Task, guest_id: str, intent: Intent, live: GuestProperties) -> Intent:
    """Fetching an image or a shutdown may take minutes, in which DHCP could lease a new address to another.

    This draws the MACs of new NICs. `live` is empty for a new guest.
    """
    wanted, before = intent["wanted"], live.get("nics", [])
    if {*assigned_addresses(wanted.get("nics", []))} <= {*assigned_addresses(before)}:
        return intent
    nics: list[GuestNic] = [
        {"mac": f"52:54:00:{secrets.token_bytes(3).hex(':')}", **nic} if "assigned" in nic and not match else nic
        for nic, match in zip(wanted["nics"], match_nics(before, wanted["nics"]), strict=True)
    ]
    new = [nic for nic in nics_after(before, nics) if {*assigned_addresses([nic])} - {*assigned_addresses(before)}]
    _set(driver, task, guest_id, live.get("name") or wanted["name"], [*before, *new])
    with networks_of(driver, task) as networks:
        for nic in new:
            in_use = networks.offer(nic["network"])["inUse"]
            for address in (a for a in assigned_addresses([nic]) if in_use.get(a, nic.get("mac")) != nic.get("mac")):
                raise HostError(Code.FAILED, f"nics: another machine has just leased {address}; run this again")
    return {**intent, "wanted": {**wanted, "nics": nics}}


def publish(driver: Driver, task: Task, guest: Guest) -> None:
    """Before it starts, so that its first lease is the reserved one."""
    record = guest.record
    if assigned_addresses(record["nics"].values()) or _of_guest(driver, record["id"]):
        properties = guest.view()["properties"]
        _set(driver, task, record["id"], properties["name"], properties["nics"])


def withdraw(driver: Driver, task: Task, guest_id: str) -> None:
    """The guest is deleted, or has left this host."""
    try:
        if _of_guest(driver, guest_id):
            _set(driver, task, guest_id, "", [])
    except HostError as error:
        if error.code is not Code.NO_DRIVER:
            raise
