"""Opens the driver that an item asks for."""

import importlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial

from pulumi_salt_host.core.context import MinionContext
from pulumi_salt_host.drivers.registry import DRIVERS, OWN_DRIVERS
from pulumi_salt_host.guests.driver import Driver
from pulumi_salt_host.plan.declaration import Declaration
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.operations import outdated
from pulumi_salt_host.protocol.words import nearest
from pulumi_salt_host.salt.host_settings import check_driver_settings, check_minion_settings


def _open(context: MinionContext, asked: str) -> Driver:
    name = context.only_driver or asked
    if asked not in DRIVERS:
        raise outdated(f"the driver {asked}")
    if name not in DRIVERS:
        raise HostError(Code.INVALID, f'its entry under pulumi:endpoints: no driver "{name}". {nearest(name, DRIVERS)}')
    declaration = DRIVERS[name]
    if asked not in (name, OWN_DRIVERS[declaration.guest_kind]):
        raise HostError(Code.NO_DRIVER, f"this needs the driver {asked}, not {name}")
    if declaration.is_remote and not context.only_driver:
        raise HostError(
            Code.NO_DRIVER, f"this minion is not itself a host for {name}; give the host as ENDPOINT@MINION"
        )
    check_driver_settings(name, context.settings.get(name) or {}, bool(context.only_driver))
    try:
        module = importlib.import_module(f"pulumi_salt_host.drivers.{name}.driver")
    except ModuleNotFoundError as error:
        raise HostError(
            Code.NO_DRIVER,
            f"Salt's Python there has no module {error.name}. Install {declaration.client} with `salt-pip`; "
            f"for embedded Salt, install pulumi-salt-provider[{name}]",
        ) from None
    driver: Driver = getattr(module, f"{name.title()}Driver")(context, declaration)
    return driver


def _neighbours(
    context: MinionContext, own: Declaration, endpoint: str | None
) -> Iterator[tuple[Declaration, Callable[[], AbstractContextManager[Driver]]]]:
    """A driver with networks is this machine's only where it is no endpoint."""

    def is_here(declaration: Declaration, at: str | None) -> bool:
        return not (declaration.is_remote or (at and "Network" in declaration.objects))

    places: list[tuple[str, str | None]] = [(name, None) for name in OWN_DRIVERS.values()]
    places += [(str(given.get("driver")), at) for at, given in context.endpoints.items()]
    for name, at in places if is_here(own, endpoint) and not context.only_driver else ():
        if name in DRIVERS and name != own.name and is_here(DRIVERS[name], at):
            yield DRIVERS[name], partial(opened, context, name, at)


@contextmanager
def opened(context: MinionContext, name: str, endpoint: str | None) -> Iterator[Driver]:
    """Its client's errors leave as ours."""
    if not context.only_driver:
        check_minion_settings(context.settings)
    with closing(_open(context.at_endpoint(endpoint) if endpoint else context, name)) as driver:
        driver.neighbours = partial(_neighbours, context, driver.declaration, endpoint)
        try:
            yield driver
        except Exception as error:
            raise driver.explain(error) or error from None
