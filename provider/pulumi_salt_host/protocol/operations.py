"""The operations that the provider asks of hosts and of the master.

Each is a plain function of what it works on, its task and its arguments. The provider names that very function, so
mypy checks the arguments and the result on both sides. Reads and writes are apart, so that an ACL can tell them apart.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from types import ModuleType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints, is_typeddict

from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import Item

Operation = Callable[..., Any]
_Function = TypeVar("_Function", bound=Operation)

READ, APPLY = "pulumi_host.read", "pulumi_host.apply"
SALT_FUNCTIONS: dict[Operation, str] = {}
# They are welcome at any time and may run twice, so they get no deadline even through pulumi_host.apply.
UNTIMED = {"cancel"}
# On the wire these keep the names that the first release gave them.
_RELEASED_NAMES = {"validate_guest": "check_image"}


def reads(operation: _Function) -> _Function:
    SALT_FUNCTIONS[operation] = READ
    return operation


def writes(operation: _Function) -> _Function:
    SALT_FUNCTIONS[operation] = APPLY
    return operation


def untimed(operation: _Function) -> _Function:
    UNTIMED.add(operation.__name__)
    return operation


def name_of(operation: Operation) -> str:
    return _RELEASED_NAMES.get(operation.__name__, operation.__name__)


def parameters_of(operation: Operation) -> list[str]:
    return list(inspect.signature(operation).parameters)[2:]


def operations_in(*modules: ModuleType) -> dict[str, Operation]:
    names = {module.__name__ for module in modules}
    return {name_of(operation): operation for operation in SALT_FUNCTIONS if operation.__module__ in names}


def outdated(what: str) -> HostError:
    return HostError(Code.INCOMPATIBLE, f"its pulumi-salt package is too old for {what}. Run `pulumi-salt install`")


@cache
def _hints_of(typed_dict: Any) -> Mapping[str, Any]:
    return get_type_hints(typed_dict, include_extras=True)


def _unknown_in(value: Any, hint: Any, path: str) -> Iterator[str]:
    """The properties and choices that its type lacks. The rest of an intent is advice, which may be ignored."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType, Annotated):
        for option in arguments:
            yield from _unknown_in(value, option, path)
    elif origin is Literal and isinstance(value, str) and value not in arguments:
        yield f"that value of {path}"
    elif origin in (list, dict) and isinstance(value, origin):
        for item in value.values() if origin is dict else value:
            yield from _unknown_in(item, arguments[-1], path)
    elif is_typeddict(hint) and isinstance(value, dict):
        hints, is_intent = _hints_of(hint), hint.__name__.endswith("Intent")
        for name, item in value.items():
            if name in hints:
                yield from _unknown_in(item, hints[name], "" if is_intent else f"{path}.{name}".lstrip("."))
            elif not is_intent:
                yield f"{path}.{name}".lstrip(".")


def require_known(value: Any, hint: Any) -> None:
    for unknown in _unknown_in(value, hint, ""):
        raise outdated(unknown)


def find(operations: Mapping[str, Operation], item: Item, may_write: bool) -> Operation:
    """It refuses what a newer provider asks, which must not be ignored."""
    name, operation = item["operation"], operations.get(item["operation"])
    if operation and SALT_FUNCTIONS[operation] == APPLY and not may_write:
        raise HostError(Code.FORBIDDEN, f"{name} writes, and so needs {APPLY}")
    if operation is None or item["arguments"].keys() - parameters_of(operation):
        raise outdated(name)
    for argument, value in item["arguments"].items():
        require_known(value, operation.__annotations__[argument])
    return operation
