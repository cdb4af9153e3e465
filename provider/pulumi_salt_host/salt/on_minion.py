"""The execution module's work."""

import gc
import importlib
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from pulumi_salt_host.core.context import MinionContext
from pulumi_salt_host.core.task import Task
from pulumi_salt_host.databases import backups, instance_operations, object_operations
from pulumi_salt_host.drivers.registry import DRIVERS, OWN_DRIVERS
from pulumi_salt_host.guests import (
    console,
    flavors,
    handover,
    images,
    kept_disks,
    moves,
    networks,
    objects,
    ownership,
    returning,
    snapshots,
    validation,
    volume_objects,
)
from pulumi_salt_host.guests import operations as guests
from pulumi_salt_host.protocol.messages import Item
from pulumi_salt_host.protocol.operations import find, operations_in
from pulumi_salt_host.protocol.wire import Envelope, Request
from pulumi_salt_host.salt import health, image_finding, jobs, minion_config, querying, surveying
from pulumi_salt_host.salt.answering import Answerer, own_part
from pulumi_salt_host.salt.driver_loader import opened
from pulumi_salt_host.salt.request_validation import validate_for_minion
from pulumi_salt_host.salt.spool import Spool
from pulumi_salt_host.salt.states import operations as states

# Embedded Salt has no event bus, and puts a function under this name in the loader's context.
EMIT = "pulumi_host.emit"
_OF_DATABASES = (backups, instance_operations, object_operations)
_ON_THE_MINION = operations_in(jobs, health, surveying, image_finding, states, querying, minion_config, *_OF_DATABASES)
_OF_ONE_DRIVER = (importlib.import_module(name) for driver in DRIVERS.values() for name in driver.operations)
_OF_GUESTS = (guests, returning, validation, moves, ownership, snapshots, handover, kept_disks, console)
_OF_OBJECTS = (flavors, networks, objects, volume_objects, images)
_OPERATIONS = _ON_THE_MINION | operations_in(*_OF_GUESTS, *_OF_OBJECTS, *_OF_ONE_DRIVER)


def _perform(context: MinionContext, may_write: bool, item: Item, on_progress: Callable[[str], None]) -> Any:
    operation, arguments = find(_OPERATIONS, item, may_write), item["arguments"]
    task = Task(item, context.state_folder, on_progress, may_write)
    if item["operation"] in _ON_THE_MINION:
        return operation(context, task, **arguments)
    validate_for_minion(arguments, context)
    with opened(context, item["driver"] or OWN_DRIVERS["VirtualMachine"], item["endpoint"]) as driver:
        return operation(driver, task, **arguments)


def answer(
    request: Request | None,
    may_write: bool,
    opts: Mapping[str, Any],
    pillar: Mapping[str, Any],
    salt: Mapping[str, Callable[..., Any]],
    loader_context: Mapping[str, Any],
) -> Envelope:
    is_own_process = EMIT not in loader_context and opts.get("multiprocessing", True)
    if is_own_process:
        # Or each collection would go through all that the daemon has loaded, and copy its pages.
        gc.freeze()
    # Salt's own are views of its loader's context, which the items' threads do not have.
    context = MinionContext.of(dict(opts), dict(pillar), salt)
    answerer = Answerer(
        perform=lambda item, on_progress: _perform(context, may_write, item, on_progress),
        private_key=context.private_key,
        spool=Spool(Path(opts["cachedir"], "pulumi-salt-pages")),
        emit=loader_context.get(EMIT) or (lambda tag, event: salt["event.fire_master"](event, tag)),
    )
    with closing(context.connections):
        return answerer.answer(own_part(request, opts["id"], is_own_process))
