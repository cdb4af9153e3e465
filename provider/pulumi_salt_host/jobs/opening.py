"""Opens the driver that an item asks for."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from pulumi_salt_host.contract.errors import Code, HostError
from pulumi_salt_host.drivers.lxc.driver import LxcDriver
from pulumi_salt_host.guests.driver import Driver
from pulumi_salt_host.jobs.operations import outdated
from pulumi_salt_host.site import Site


def _open(site: Site, name: str) -> Driver:
    if name == "lxc":
        return LxcDriver(site)
    if name != "libvirt":
        raise outdated(f"the driver {name}")
    try:
        from pulumi_salt_host.drivers.libvirt.driver import LibvirtDriver
    except ModuleNotFoundError as error:
        raise HostError(
            Code.NO_DRIVER,
            f"Salt's Python there has no module {error.name}. Install gcc, pkg-config and libvirt-dev, then "
            "libvirt-python with `salt-pip`; for embedded Salt, install pulumi-salt-provider[libvirt]",
        ) from None
    return LibvirtDriver(site)


@contextmanager
def opened(site: Site, name: str, endpoint: str | None) -> Iterator[Driver]:
    """Its client's errors leave as ours."""
    with closing(_open(site.at_endpoint(endpoint, name) if endpoint else site, name)) as driver:
        try:
            yield driver
        except Exception as error:
            raise driver.explain(error) or error from None
