"""Checks values against a model, part by part, since other parts may still be unknown."""

from collections.abc import Collection, Iterator, Mapping
from functools import cache, lru_cache
from typing import Annotated, Any

from pydantic import TypeAdapter, ValidationError

from pulumi_salt_host.plan.unknowns import UNKNOWN, Path, has_unknown, unknown_paths
from pulumi_salt_host.protocol.words import nearest
from pulumi_salt_provider.errors import InvalidInputs
from pulumi_salt_provider.models.base import Model
from pulumi_salt_provider.models.shapes import ListOf, MapOf, Shape, properties_of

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


def _blanked(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _blanked(item) for key, item in value.items()}
    return list(map(_blanked, value)) if isinstance(value, list) else None if value is UNKNOWN else value


def _as_far_as_known(model: type[Model], name: str, value: Any) -> Any:
    shape = properties_of(model)[name].shape

    def of_object(shape: Shape, value: Any) -> Any:
        if not (isinstance(shape, type) and issubclass(shape, Model) and isinstance(value, dict)):
            return UNKNOWN
        return {key: _as_far_as_known(shape, key, item) for key, item in value.items()}

    if not has_unknown(value):
        return _in_one_form(model, name, value)
    if isinstance(shape, ListOf) and isinstance(value, list):
        return [of_object(shape.item, i) if has_unknown(i) else _in_one_form(model, name, [i])[0] for i in value]
    if isinstance(shape, MapOf) and isinstance(value, dict):
        unknown = {key: of_object(shape.item, item) for key, item in value.items() if has_unknown(item)}
        return _in_one_form(model, name, {key: item for key, item in value.items() if key not in unknown}) | unknown
    return of_object(shape, value)


def _failures(name: str, invalid: ValidationError, unknown: Collection[Path] = ()) -> Iterator[tuple[str, str]]:
    """Without the values, which may be secret."""
    for error in invalid.errors():
        # Whatever holds an unknown may yet be right as a whole.
        if error["type"] != "extra_forbidden" and any(path[: len(error["loc"])] == error["loc"] for path in unknown):
            continue
        places = (part for part in error["loc"] if part != "[key]")
        path = "".join(f"[{part}]" if isinstance(part, int) else f".{part[:_KEY_SHOWN]}" for part in places)
        message = error["msg"].removeprefix("Value error, ").replace("Input should be", "give", 1)
        message = message.replace("greater than or equal to", "at least").replace("less than or equal to", "at most")
        if error["type"] in ("too_long", "string_too_long"):
            unit = "characters" if isinstance(error["input"], str) else "entries"
            message = f"give at most {error['ctx']['max_length']} {unit}"
        yield name + path, _REASONS.get(error["type"], message)


def validate(model: type[Model], values: Mapping[str, Any]) -> dict[str, Any]:
    """The values in their one form, with sizes in MiB and durations in seconds. Unknowns stay in their places."""
    declared, valid = properties_of(model), {}
    failures = [(name, _REASONS["missing"]) for name in _required(model) if name not in values]
    for name, value in values.items():
        if name not in declared:
            failures.append((name, f"there is no such property. {nearest(name, declared)}"))
        elif has_unknown(value):
            try:
                _in_one_form(model, name, _blanked(value))
            except ValidationError as invalid:
                failures += _failures(name, invalid, list(unknown_paths(value)))
            if not failures:
                valid[name] = _as_far_as_known(model, name, value)
        else:
            try:
                is_short = type(value) is int or (type(value) is str and len(value) < _SHORT)
                valid[name] = (_remembered if is_short else _in_one_form)(model, name, value)
            except ValidationError as invalid:
                failures += _failures(name, invalid)
    if failures:
        raise InvalidInputs(*failures)
    return valid
