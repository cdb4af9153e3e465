"""Advanced options."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any

from pyVmomi import vim

from pulumi_salt_host.drivers.esxi.host.managers import Managers
from pulumi_salt_host.drivers.esxi.host.messages import Settings
from pulumi_salt_host.drivers.esxi.host.rules import OptionLimits

# A bool is an int too, so it comes first.
_TYPES = {bool: "boolean", int: "integer", float: "number"}


def values(managers: Managers, keys: Iterable[str]) -> dict[str, Any]:
    """Of those that the host has, in the types that it gave them."""
    found: dict[str, Any] = {}
    for key in keys:
        with suppress(vim.fault.InvalidName):
            options = managers["advancedOption"].QueryOptions(name=key)
            found |= {each.key: "" if each.value is None else each.value for each in options if each.key == key}
    return found


def type_of(value: Any) -> str:
    return next((name for kind, name in _TYPES.items() if isinstance(value, kind)), "string")


def as_text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def read_options(managers: Managers, declared: Settings) -> Settings:
    return {key: as_text(value) for key, value in values(managers, declared).items()}


def write_options(managers: Managers, changes: Settings, live: Settings) -> None:
    # The host refuses an int for a long. pyVmomi has a class for each, which the present value shows.
    changed = [
        vim.option.OptionValue(key=key, value=changes[key] == "true" if type(old) is bool else type(old)(changes[key]))
        for key, old in values(managers, changes).items()
    ]
    if changed:
        managers["advancedOption"].UpdateOptions(changedValue=changed)


def names(managers: Managers) -> list[str]:
    return [option.key for option in managers.items("advancedOption", "setting")]


def limits(managers: Managers, keys: Collection[str]) -> dict[str, OptionLimits]:
    kinds = {each.key: each.optionType for each in managers.items("advancedOption", "supportedOption")}
    return {
        key: OptionLimits(
            is_read_only=bool(kind.valueIsReadonly),
            bounds=(kind.min, kind.max) if hasattr(kind, "min") else None,
            choices=[choice.key for choice in getattr(kind, "choiceInfo", ())],
        )
        for key, kind in kinds.items()
        if key in keys
    }
