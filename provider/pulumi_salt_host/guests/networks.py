"""The networks of a machine. One of its drivers keeps them, and the guests of the others can join them too."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple, Protocol, TypedDict, cast, runtime_checkable

from pulumi_salt_host.core.bridges import Link
from pulumi_salt_host.core.task import Task
from pulumi_salt_host.guests.driver import Driver
from pulumi_salt_host.guests.records import Record
from pulumi_salt_host.protocol.addresses import NetworkOffer
from pulumi_salt_host.protocol.concealing import is_secret
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.operations import reads
from pulumi_salt_host.protocol.properties import GuestNic

_KIND = "Network"
_BORROWING_SECONDS = 20


class Reservation(TypedDict):
    """An `auto` address on its guest's host."""

    guest: str
    network: str
    mac: str
    hostname: str


class User(NamedTuple):
    """A guest with one of its NICs."""

    name: str
    nic: GuestNic
    is_up: bool


class HostNetworks(Protocol):
    """What a handler of networks does for guests."""

    def link(self, name: str) -> Link: ...

    def is_active(self, name: str) -> bool: ...

    def offer(self, name: str) -> NetworkOffer: ...

    def reserve(self, address: str, reservation: Reservation) -> None:
        """With DHCP and DNS, as far as the network has them."""

    def release(self, address: str, reservation: Reservation) -> None:
        """Its lease too."""


@runtime_checkable
class JoinsNetworks(Protocol):
    """A driver whose guests join the bridges of another's networks."""

    def reconnect(self, name: str, own_bridge: str | None, link: Link, is_another: bool, task: Task) -> None:
        """After that network has changed or started. `own_bridge` went with it."""


@contextmanager
def _neighbours(driver: Driver, keeps_networks: bool) -> Iterator[list[Driver]]:
    with ExitStack() as stack:
        found = []
        for declaration, opener in driver.neighbours():
            try:
                if (_KIND in declaration.objects) == keeps_networks:
                    found.append(stack.enter_context(opener()))
            except HostError as error:
                if error.code is not Code.NO_DRIVER:
                    raise
        yield found


def shown_name(name: str, record: Record) -> str:
    """A network's resource does not know that a guest's name is secret."""
    return record["id"] if is_secret(["name"], record.get("secretPaths", [])) else name


def joined_guests(driver: Driver, task: Task, name: str, own_bridge: str | None) -> list[User]:
    """Those of the drivers beside the one that keeps that network. `own_bridge` goes with it."""
    users = []
    with _neighbours(driver, keeps_networks=False) as others:
        for _, view, record in (each for other in others for each in other.inventory(task)):
            if isinstance(view, HostError):
                raise HostError(Code.FAILED, f"a guest that may use the network cannot be read: {view.message}")
            guest = view["properties"]
            nics = (nic for nic in guest["nics"] if nic.get("network") == name or nic.get("bridge", "") == own_bridge)
            users += [
                User(shown_name(guest["name"], record or {}), nic, guest["powerState"] != "STOPPED") for nic in nics
            ]
    return users


def reconnect_joined(
    driver: Driver, task: Task, name: str, own_bridge: str | None, link: Link, is_another: bool
) -> None:
    with _neighbours(driver, keeps_networks=False) as others:
        for other in (other for other in others if isinstance(other, JoinsNetworks)):
            other.reconnect(name, own_bridge, link, is_another, task)


@contextmanager
def networks_of(driver: Driver, task: Task) -> Iterator[HostNetworks]:
    with ExitStack() as stack:
        is_own = _KIND in driver.declaration.objects
        keepers = [driver] if is_own else stack.enter_context(_neighbours(driver, keeps_networks=True))
        if not keepers:
            raise HostError(Code.NO_DRIVER, "the host has no networks that give addresses")
        yield cast(HostNetworks, keepers[0].objects(_KIND, task))


def borrowed_networks(driver: Driver) -> dict[str, bool]:
    """As a description has them. A guest on a bridge does not depend on the driver that keeps them."""
    found: dict[str, bool] = {}

    def ask() -> None:
        with suppress(HostError), _neighbours(driver, keeps_networks=True) as keepers:
            found.update(keepers[0].describe()["networks"] if keepers else {})

    (asking := threading.Thread(target=ask, daemon=True)).start()
    asking.join(_BORROWING_SECONDS)
    return dict(found)


@reads
def network_offer(driver: Driver, task: Task, name: str) -> NetworkOffer:
    with networks_of(driver, task) as networks:
        return networks.offer(name)
