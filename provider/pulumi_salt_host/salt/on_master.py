"""The runner's work."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pulumi_salt_host.core.task import Task
from pulumi_salt_host.guests import flavors
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import Item
from pulumi_salt_host.protocol.operations import find, operations_in
from pulumi_salt_host.protocol.wire import Envelope, Request
from pulumi_salt_host.salt.answering import Answerer
from pulumi_salt_host.salt.master import (
    addresses,
    allocations,
    databases,
    draining,
    health,
    hosts,
    keys,
    minion_keys,
    pillars,
    stacks,
    states,
    targets,
)
from pulumi_salt_host.salt.master import master as masters
from pulumi_salt_host.salt.request_validation import validate_for_master
from pulumi_salt_host.salt.spool import Spool

_OPERATIONS = operations_in(
    *(addresses, allocations, databases, draining, flavors, health, hosts),
    *(keys, masters, minion_keys, pillars, stacks, states, targets),
)


def answer(request: Request | None, may_write: bool, opts: Mapping[str, Any]) -> Envelope:
    master = masters.Master(opts)

    def perform(item: Item, on_progress: Callable[[str], None]) -> Any:
        operation = find(_OPERATIONS, item, may_write)
        validate_for_master(item["arguments"])
        try:
            return operation(master, Task(item, master.state_folder, on_progress), **item["arguments"])
        except PermissionError as error:
            cure = "Run `pulumi-salt install` as root on the master, which gives the runner its files back"
            raise HostError(
                Code.FAILED, f"the user that salt-master runs as may not use {error.filename}. {cure}"
            ) from None

    return Answerer(
        perform,
        private_key=lambda: keys.private_key(master),
        spool=Spool(Path(opts["cachedir"], "pulumi-salt-pages")),
        # Its caller waits for the envelope.
        emit=lambda tag, event: None,
        wrong_key_cure=(
            "If several masters answer at one apiUrl, give the URL of one, or set pulumi_state_dir on each to a folder "
            "that they share"
        ),
    ).answer(request)
