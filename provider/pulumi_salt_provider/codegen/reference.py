"""The docs' list of properties, from the models."""

from pulumi_salt_provider.models.base import Choice, Mark, Model
from pulumi_salt_provider.models.descriptions import description_of, property_description
from pulumi_salt_provider.models.provider import ProviderSettings
from pulumi_salt_provider.models.registry import FUNCTIONS, RESOURCES
from pulumi_salt_provider.models.shapes import ListOf, MapOf, Shape, named_types, properties_of

_HEADER = """\
# Reference

Generated from the provider's models by `make generate`. Python spells these names in snake case.

- A **size** is a number and a unit, in any case. `GiB`, `Gi` and `G` are binary, and `GB` is decimal. Sizes are
  rounded up to a MiB and compared by value.
- A **duration** is such as `90s` or `5m`. An enum's value is accepted in any case.
- A default applies when a resource is created. After that, a property that is left out is left alone, and an empty
  list removes all. But a property that a program takes out of a `StoragePool`, `Network` or `Image` goes back to its
  default.
- Each input is an output too, as it is live.
"""
_SCALARS: dict[Shape, str] = {
    str: "string",
    int: "integer",
    bool: "boolean",
    object: "any",
    Mark.SIZE: "size",
    Mark.DURATION: "duration",
}


def _type(shape: Shape) -> str:
    if isinstance(shape, ListOf | MapOf):
        return f"{'list' if isinstance(shape, ListOf) else 'map'} of {_type(shape.item)}"
    if isinstance(shape, type) and issubclass(shape, Choice):
        return ", ".join(f"`{choice.value}`" for choice in shape)
    if isinstance(shape, type) and issubclass(shape, Model):
        return f"[{shape.__name__}](#{shape.__name__.lower()})"
    return _SCALARS[shape]


def _table(heading: str, model: type[Model], marks_required: bool) -> str:
    rows = [
        f"| `{p.name}` | {_type(p.shape)}{', required' if p.required and marks_required else ''} "
        f"| {property_description(p)} |\n"
        for p in properties_of(model).values()
    ]
    return f"\n| {heading} | Type | Meaning |\n| --- | --- | --- |\n{''.join(rows)}" if rows else ""


def _section(title: str, heading: str, model: type[Model]) -> str:
    return f"\n## {title}\n\n{description_of(model)}\n{_table(heading, model, marks_required=True)}"


def reference() -> str:
    parts = [_HEADER, _section("Provider settings", "Setting", ProviderSettings)]
    for name, declared in (RESOURCES | FUNCTIONS).items():
        parts += [_section(name, "Input", declared.inputs), _table("Output", declared.outputs, marks_required=False)]
    models = [model for declared in (RESOURCES | FUNCTIONS).values() for model in (declared.inputs, declared.outputs)]
    parts += [_section(used.__name__, "Property", used) for used in named_types(*models) if issubclass(used, Model)]
    return "".join(parts)
