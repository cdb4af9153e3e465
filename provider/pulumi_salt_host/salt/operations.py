"""Finds the function for an item. Reads and writes are apart, so that an ACL can tell them apart."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import Item
from pulumi_salt_host.protocol.wire import APPLY

Operation = Callable[..., Any]


def outdated(what: str) -> HostError:
    return HostError(Code.INCOMPATIBLE, f"its package is too old for {what}. Run `pulumi-salt install`")


@dataclass(frozen=True)
class Operations:
    reads: Mapping[str, Operation]
    writes: Mapping[str, Operation]

    def find(self, item: Item, may_write: bool) -> Operation:
        name = item["operation"]
        if name in self.writes and not may_write:
            raise HostError(Code.FORBIDDEN, f"{name} writes, and so needs {APPLY}")
        operation = self.reads.get(name) or self.writes.get(name)
        if operation is None or item["arguments"].keys() - inspect.signature(operation).parameters.keys():
            raise outdated(name)
        return operation


def by_name(*operations: Operation) -> dict[str, Operation]:
    return {operation.__name__: operation for operation in operations}
