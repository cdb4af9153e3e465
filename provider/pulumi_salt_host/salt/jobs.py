"""The operations on the host package itself."""

from pulumi_salt_host.core import task as tasks
from pulumi_salt_host.core.context import MinionContext
from pulumi_salt_host.core.installation import installation, installed_extension
from pulumi_salt_host.core.task import Task
from pulumi_salt_host.protocol.operations import reads, writes


@writes
def cancel(context: MinionContext, task: Task, items: list[str]) -> None:
    for item_id in items:
        tasks.cancel(context.state_folder, item_id)


@reads
def about(context: MinionContext, task: Task) -> dict[str, str]:
    return installation() | {"extension": installed_extension()}
