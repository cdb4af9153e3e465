"""Opens the driver that an item asks for."""

import importlib
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager

from pulumi_salt_host.contract.errors import Code, HostError
from pulumi_salt_host.drivers import FAMILY
from pulumi_salt_host.guests.driver import Driver
from pulumi_salt_host.jobs.operations import outdated
from pulumi_salt_host.site import Site

_CLIENTS = {
    "esxi": "pyvmomi",
    "nova": "openstacksdk",
}


def _open(site: Site, asked: str) -> Driver:
    name = site.only_driver or asked
    if asked not in FAMILY:
        raise outdated(f"the driver {asked}")
    if asked not in (name, FAMILY[name]):
        raise HostError(Code.NO_DRIVER, f"this needs the driver {asked}, not {name}")
    if name != FAMILY[name] and not site.only_driver:
        raise HostError(Code.NO_DRIVER, f"it is no {name} host; give one as ENDPOINT@MINION")
    if not isinstance(site.settings.get(name) or {}, Mapping):
        raise HostError(Code.INVALID, f"pulumi:{name} must map each setting to its value; check its YAML")
    try:
        module = importlib.import_module(f"pulumi_salt_host.drivers.{name}.driver")
    except ModuleNotFoundError as error:
        raise HostError(
            Code.NO_DRIVER,
            f"Salt's Python there has no module {error.name}. Install {_CLIENTS.get(name, 'it')} with `salt-pip`; "
            f"for embedded Salt, install pulumi-salt-provider[{name}]",
        ) from None
    driver: Driver = getattr(module, f"{name.title()}Driver")(site)
    return driver


@contextmanager
def opened(site: Site, name: str, endpoint: str | None) -> Iterator[Driver]:
    """Its client's errors leave as ours."""
    with closing(_open(site.at_endpoint(endpoint) if endpoint else site, name)) as driver:
        try:
            yield driver
        except Exception as error:
            raise driver.explain(error) or error from None
