"""The execution module's work."""

from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from pulumi_salt_host.core import task as tasks
from pulumi_salt_host.core.context import MinionContext
from pulumi_salt_host.core.installation import installation, installed_extension
from pulumi_salt_host.core.task import Task
from pulumi_salt_host.drivers.esxi.host import operations as esxi_hosts
from pulumi_salt_host.drivers.nova import flavors as cloud_flavors
from pulumi_salt_host.guests import moves, ownership, snapshots
from pulumi_salt_host.guests import operations as guests
from pulumi_salt_host.protocol.messages import Item
from pulumi_salt_host.protocol.properties import GuestProperties
from pulumi_salt_host.protocol.wire import Envelope, Request
from pulumi_salt_host.salt import health, surveying
from pulumi_salt_host.salt.answering import Answerer
from pulumi_salt_host.salt.driver_loader import opened
from pulumi_salt_host.salt.operations import Operations, by_name, outdated
from pulumi_salt_host.salt.request_validation import validate_for_minion
from pulumi_salt_host.salt.spool import Spool

# Embedded Salt has no event bus, and puts a function under this name in the loader's context.
EMIT = "pulumi_host.emit"


def cancel(context: MinionContext, task: Task, items: list[str]) -> None:
    for item_id in items:
        tasks.cancel(context.state_folder, item_id)


def about(context: MinionContext, task: Task) -> dict[str, str]:
    return installation() | {"extension": installed_extension()}


_MINION_READS = (
    about,
    health.check_health,
    surveying.list_endpoints,
    surveying.matches,
    surveying.survey,
    surveying.survey_minion,
)
_OPERATIONS = Operations(
    reads=by_name(
        *_MINION_READS,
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


def _perform(context: MinionContext, may_write: bool, item: Item, on_progress: Callable[[str], None]) -> Any:
    operation, arguments = _OPERATIONS.find(item, may_write), item["arguments"]
    task = Task(item, context.state_folder, on_progress)
    if operation in (cancel, *_MINION_READS):
        return operation(context, task, **arguments)
    # A property from a newer provider must not be ignored.
    for name in arguments.get("intent", {}).get("wanted", {}).keys() - GuestProperties.__annotations__.keys():
        raise outdated(name)
    validate_for_minion(arguments, context)
    with opened(context, item["driver"] or "libvirt", item["endpoint"]) as driver:
        return operation(driver, task, **arguments)


def answer(
    request: Request | None,
    may_write: bool,
    opts: Mapping[str, Any],
    pillar: Mapping[str, Any],
    salt: Mapping[str, Callable[..., Any]],
    loader_context: Mapping[str, Any],
) -> Envelope:
    # Salt's own are views of its loader's context, which the items' threads do not have.
    context = MinionContext.of(dict(opts), dict(pillar), salt)
    answerer = Answerer(
        perform=lambda item, on_progress: _perform(context, may_write, item, on_progress),
        private_key=context.private_key,
        spool=Spool(Path(opts["cachedir"], "pulumi-salt-pages")),
        emit=loader_context.get(EMIT) or (lambda tag, event: salt["event.fire_master"](event, tag)),
    )
    with closing(context.connections):
        return answerer.answer(request)
