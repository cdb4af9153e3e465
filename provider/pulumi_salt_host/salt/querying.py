"""Calls one of Salt's functions, with its arguments and its answer sealed."""

import json
from typing import Any

from pulumi_salt_host.core.context import MinionContext
from pulumi_salt_host.core.task import Task
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.merging import plain
from pulumi_salt_host.protocol.operations import APPLY, reads, untimed
from pulumi_salt_host.protocol.queries import is_read_only


def as_json(answer: object) -> Any:
    """Pulumi's values are JSON's."""

    def as_text(value: object) -> str:
        return value.decode(errors="replace") if isinstance(value, bytes) else str(value)

    return json.loads(json.dumps(plain(answer), default=as_text, skipkeys=True), parse_constant=str)


@reads
@untimed
def call_function(context: MinionContext, task: Task, function: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
    if not (task.may_write or is_read_only(function, args, kwargs)):
        raise HostError(Code.FORBIDDEN, f"{function} may change something, and so needs {APPLY}")
    if function not in context.salt:
        raise HostError(
            Code.FAILED, f"the minion has no function {function}; sys.list_functions lists those that it has"
        )
    try:
        return as_json(context.salt[function](*args, **kwargs))
    except Exception as error:
        raise HostError(Code.FAILED, f"{function} failed: {error}") from None
