"""The networks, pools, volumes and images that hosts have. Each host is asked once for a kind, until it is written."""

from collections.abc import Iterator
from contextlib import contextmanager

from pulumi_salt_host.drivers.registry import DRIVERS
from pulumi_salt_host.guests.objects import list_objects
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.objects import ObjectList, ObjectView
from pulumi_salt_provider.errors import ProviderError
from pulumi_salt_provider.fleet.hosts import from_each
from pulumi_salt_provider.transport.dispatcher import Dispatcher
from pulumi_salt_provider.transport.once import Once


def drivers_with(kind: str) -> str:
    titles = [driver.title for driver in DRIVERS.values() if kind in driver.objects]
    return f"only {', '.join(titles[:-1])} and {titles[-1]} have that" if titles[1:] else f"only {titles[0]} has that"


@contextmanager
def naming_drivers_with(kind: str) -> Iterator[None]:
    """Adds the cure to the error of a host that has no driver for that kind."""
    try:
        yield
    except HostError as error:
        if error.code is not Code.NO_DRIVER:
            raise
        raise HostError(error.code, f"{error.message.rstrip('.')} (a {kind}: {drivers_with(kind)})") from None


def view_in(listed: ObjectList, host: str, object_id: str) -> ObjectView | None:
    if reason := listed["unreadable"].get(object_id):
        raise ProviderError(f'host "{host}" cannot read this resource: {reason}')
    return listed["objects"].get(object_id)


def require_same_machine(listed: ObjectList, host: str, machine: str) -> None:
    """Before an object that is not listed is taken to be gone."""
    if listed["machine"] != machine:
        raise ProviderError(
            f'another machine or endpoint answers as "{host}" than the one that had this resource, so nobody knows '
            "whether it exists. Point the provider at the original host; if that host is gone for good, run "
            "`pulumi state delete`"
        )


class HostObjects:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._once = Once()

    async def listed(self, host: str, driver: str, kind: str) -> ObjectList:
        async def ask() -> ObjectList:
            with naming_drivers_with(kind):
                return await self._dispatcher.at(host, driver).call(list_objects, kind)

        return await self._once.ask((host, driver, kind), ask)

    async def everywhere(self, driver: str, kind: str) -> tuple[dict[str, ObjectList], dict[str, str]]:
        """By host; and why each other host that may have that driver did not tell."""
        hosts = await self._dispatcher.hosts_with(driver)
        return await from_each(hosts, lambda host: self.listed(host, driver, kind))

    def note_write(self, host: str, driver: str, kind: str) -> None:
        self._once.pop((host, driver, kind), None)
