"""Checks values against a model, one property at a time, since others may still be unknown."""

from collections.abc import Collection, Iterator, Mapping
from functools import cache, lru_cache
from typing import Annotated, Any

from pydantic import TypeAdapter, ValidationError

from pulumi_salt_host.protocol.words import nearest
from pulumi_salt_provider.errors import InvalidInputs
from pulumi_salt_provider.models.base import Model
from pulumi_salt_provider.models.shapes import properties_of

_KEY_SHOWN = 100
_REASONS = {
    "extra_forbidden": "there is no such property; remove it",
    "missing": "it is required; give it",
    "model_type": "give an object",
}


@cache
def _required(model: type[Model]) -> list[str]:
    return [name for name, declared in properties_of(model).items() if declared.required]


@cache
def _adapter(model: type[Model], name: str) -> TypeAdapter[Any]:
    field = model.model_fields[properties_of(model)[name].attribute]
    annotation: Any = Annotated[(field.annotation, None, *field.metadata)]
    return TypeAdapter(annotation)


def _in_one_form(model: type[Model], name: str, value: Any) -> Any:
    adapter = _adapter(model, name)
    valid = adapter.validate_python(value)
    return adapter.dump_python(valid, mode="json", by_alias=True, exclude_none=True, warnings=False)


# The guests of a stack have most of their values in common.
_remembered = lru_cache(maxsize=1024)(_in_one_form)
_SHORT = 256


def _failures(name: str, invalid: ValidationError) -> Iterator[tuple[str, str]]:
    """Without the values, which may be secret."""
    for error in invalid.errors():
        places = (part for part in error["loc"] if part != "[key]")
        path = "".join(f"[{part}]" if isinstance(part, int) else f".{part[:_KEY_SHOWN]}" for part in places)
        message = error["msg"].removeprefix("Value error, ").replace("Input should be", "give", 1)
        message = message.replace("greater than or equal to", "at least").replace("less than or equal to", "at most")
        if error["type"] in ("too_long", "string_too_long"):
            unit = "characters" if isinstance(error["input"], str) else "entries"
            message = f"give at most {error['ctx']['max_length']} {unit}"
        yield name + path, _REASONS.get(error["type"], message)


def validate(model: type[Model], values: Mapping[str, Any], unknown: Collection[str] = ()) -> dict[str, Any]:
    """The known values in their one form, with sizes in MiB and durations in seconds."""
    declared, valid = properties_of(model), {}
    failures = [(name, _REASONS["missing"]) for name in _required(model) if name not in values]
    for name, value in values.items():
        if name not in declared:
            failures.append((name, f"there is no such property. {nearest(name, declared)}"))
        elif name not in unknown:
            try:
                is_short = type(value) is int or (type(value) is str and len(value) < _SHORT)
                valid[name] = (_remembered if is_short else _in_one_form)(model, name, value)
            except ValidationError as invalid:
                failures += _failures(name, invalid)
    if failures:
        raise InvalidInputs(*failures)
    return valid
