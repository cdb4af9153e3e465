"""The execution module's work."""

from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from pulumi_salt_host import task as tasks
from pulumi_salt_host.contract.errors import Code, HostError
from pulumi_salt_host.contract.messages import Item
from pulumi_salt_host.contract.properties import GuestProperties
from pulumi_salt_host.contract.wire import Envelope, Request
from pulumi_salt_host.drivers.lxc.driver import LxcDriver
from pulumi_salt_host.guests import operations as guests
from pulumi_salt_host.guests import snapshots
from pulumi_salt_host.guests.driver import Driver
from pulumi_salt_host.installation import installation
from pulumi_salt_host.jobs.answering import Answerer
from pulumi_salt_host.jobs.operations import Operations, by_name, outdated
from pulumi_salt_host.jobs.spool import Spool
from pulumi_salt_host.site import Site

# Embedded Salt has no event bus, and puts a function under this name in the loader's context.
EMIT = "pulumi_host.emit"


def cancel(site: Site, items: list[str]) -> None:
    for item_id in items:
        tasks.cancel(site.state_folder, item_id)


def about(site: Site) -> dict[str, str]:
    return installation()


_WITHOUT_DRIVER = (cancel, about)
_OPERATIONS = Operations(
    reads=by_name(about, guests.describe, guests.inventory, guests.check_image, snapshots.list_snapshots),
    writes=by_name(
        cancel,
        *(guests.create, guests.confirm, guests.update, guests.delete, guests.delete_remains),
        *(snapshots.create_snapshot, snapshots.confirm_snapshot, snapshots.update_snapshot, snapshots.delete_snapshot),
    ),
)


def open_driver(site: Site, item: Item) -> Driver:
    name = item["driver"] or "libvirt"
    site = site.at_endpoint(item["endpoint"], name) if item["endpoint"] else site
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


def _perform(site: Site, may_write: bool, item: Item, on_progress: Callable[[str], None]) -> Any:
    operation, arguments = _OPERATIONS.find(item, may_write), item["arguments"]
    if operation in _WITHOUT_DRIVER:
        return operation(site, **arguments)
    # A property from a newer provider must not be ignored.
    for name in arguments.get("intent", {}).get("wanted", {}).keys() - GuestProperties.__annotations__.keys():
        raise outdated(name)
    with closing(open_driver(site, item)) as driver:
        try:
            return operation(
                driver, tasks.Task(item["id"], item["timeout"], site.state_folder, on_progress), **arguments
            )
        except Exception as error:
            raise driver.explain(error) or error from None


def answer(
    request: Request | None,
    may_write: bool,
    opts: Mapping[str, Any],
    pillar: Mapping[str, Any],
    salt: Mapping[str, Callable[..., Any]],
    context: Mapping[str, Any],
) -> Envelope:
    site = Site.of(opts, pillar, salt)
    return Answerer(
        perform=lambda item, on_progress: _perform(site, may_write, item, on_progress),
        private_key=Path(opts["pki_dir"], "minion.pem").read_bytes,
        spool=Spool(Path(opts["cachedir"], "pulumi-salt-pages")),
        emit=context.get(EMIT) or (lambda tag, event: salt["event.fire_master"](event, tag)),
    ).answer(request)
