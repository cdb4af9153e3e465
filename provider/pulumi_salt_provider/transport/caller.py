"""Calls an operation of the host package, with its arguments and its result checked by mypy."""

import uuid
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from pulumi_salt_host.protocol.messages import Item
from pulumi_salt_host.protocol.operations import SALT_FUNCTIONS, name_of, parameters_of

P = ParamSpec("P")
R = TypeVar("R")


def new_item(
    operation: str, arguments: dict[str, Any], driver: str | None = None, timeout: float | None = None
) -> Item:
    return {
        "id": uuid.uuid4().hex,
        "operation": operation,
        "arguments": arguments,
        "timeout": timeout,
        "driver": driver,
        "endpoint": None,
    }


@dataclass(frozen=True)
class Caller:
    send: Callable[[str, Item], Awaitable[Any]]
    """It takes the Salt function."""
    driver: str | None = None
    timeout: float | None = None

    async def call(self, operation: Callable[Concatenate[Any, Any, P], R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        arguments = dict(zip(parameters_of(operation), args, strict=False)) | kwargs
        item = new_item(name_of(operation), arguments, self.driver, self.timeout)
        return cast(R, await self.send(SALT_FUNCTIONS[operation], item))
