"""The execution module's work."""

from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from pulumi_salt_host import task as tasks
from pulumi_salt_host.contract.messages import Item
from pulumi_salt_host.contract.properties import GuestProperties
from pulumi_salt_host.contract.wire import Envelope, Request
from pulumi_salt_host.drivers.esxi.host import operations as esxi_hosts
from pulumi_salt_host.drivers.nova import flavors as cloud_flavors
from pulumi_salt_host.guests import moves, ownership, snapshots
from pulumi_salt_host.guests import operations as guests
from pulumi_salt_host.installation import installation, installed_extension
from pulumi_salt_host.jobs import health, surveying
from pulumi_salt_host.jobs.answering import Answerer
from pulumi_salt_host.jobs.opening import opened
from pulumi_salt_host.jobs.operations import Operations, by_name, outdated
from pulumi_salt_host.jobs.screening import screen_for_minion
from pulumi_salt_host.jobs.spool import Spool
from pulumi_salt_host.site import Site
from pulumi_salt_host.task import Task

# Embedded Salt has no event bus, and puts a function under this name in the loader's context.
EMIT = "pulumi_host.emit"


def cancel(site: Site, task: Task, items: list[str]) -> None:
    for item_id in items:
        tasks.cancel(site.state_folder, item_id)


def about(site: Site, task: Task) -> dict[str, str]:
    return installation() | {"extension": installed_extension()}


_SITE_READS = (
    about,
    health.check_health,
    surveying.list_endpoints,
    surveying.matches,
    surveying.survey,
    surveying.survey_minion,
)
_OPERATIONS = Operations(
    reads=by_name(
        *_SITE_READS,
        *esxi_hosts.READS,
        guests.describe,
        guests.inventory,
        guests.require_absence,
        guests.check_image,
        guests.file_users,
        snapshots.list_snapshots,
    ),
    writes=by_name(
        cancel,
        *esxi_hosts.WRITES,
        *cloud_flavors.WRITES,
        *(guests.create, guests.finish_create, guests.confirm, guests.update, guests.delete, guests.delete_remains),
        *(guests.minion_key, guests.note_return, ownership.note_import, ownership.disown),
        *(moves.begin_move, moves.receive_guest, moves.send_guest, moves.move_status, moves.let_go, moves.keep_guest),
        *(snapshots.create_snapshot, snapshots.confirm_snapshot, snapshots.update_snapshot, snapshots.delete_snapshot),
    ),
)


def _perform(site: Site, may_write: bool, item: Item, on_progress: Callable[[str], None]) -> Any:
    operation, arguments = _OPERATIONS.find(item, may_write), item["arguments"]
    task = Task(item, site.state_folder, on_progress)
    if operation in (cancel, *_SITE_READS):
        return operation(site, task, **arguments)
    # A property from a newer provider must not be ignored.
    for name in arguments.get("intent", {}).get("wanted", {}).keys() - GuestProperties.__annotations__.keys():
        raise outdated(name)
    screen_for_minion(arguments, site)
    with opened(site, item["driver"] or "libvirt", item["endpoint"]) as driver:
        return operation(driver, task, **arguments)


def answer(
    request: Request | None,
    may_write: bool,
    opts: Mapping[str, Any],
    pillar: Mapping[str, Any],
    salt: Mapping[str, Callable[..., Any]],
    context: Mapping[str, Any],
) -> Envelope:
    # Salt's own are views of its loader's context, which the items' threads do not have.
    site = Site.of(dict(opts), dict(pillar), salt)
    answerer = Answerer(
        perform=lambda item, on_progress: _perform(site, may_write, item, on_progress),
        private_key=site.private_key,
        spool=Spool(Path(opts["cachedir"], "pulumi-salt-pages")),
        emit=context.get(EMIT) or (lambda tag, event: salt["event.fire_master"](event, tag)),
    )
    with closing(site.connections):
        return answerer.answer(request)
