"""The host package's types, from the models: it cannot import pydantic."""

from pulumi_salt_provider.models.any_guest import AnyGuest
from pulumi_salt_provider.models.base import Choice, GovernedBy, Mark, Model
from pulumi_salt_provider.models.esxi_host import EsxiHost, EsxiHostOutputs
from pulumi_salt_provider.models.flavor import CatalogFlavor
from pulumi_salt_provider.models.guest import GuestOutputs
from pulumi_salt_provider.models.shapes import ListOf, MapOf, Shape, marked, named_types, properties_of
from pulumi_salt_provider.models.snapshot import Snapshot, SnapshotOutputs

_HEADER = '''"""Generated from the provider's models by `make generate`. Sizes are in MiB, durations in seconds."""

# fmt: off
from typing import Literal, TypedDict
'''
_TYPES: dict[str, tuple[type[Model], ...]] = {
    "FlavorProperties": (CatalogFlavor,),
    "GuestProperties": (AnyGuest, GuestOutputs),
    "SnapshotProperties": (Snapshot, SnapshotOutputs),
    "EsxiHostProperties": (EsxiHost, EsxiHostOutputs),
}
# What the provider makes of an input. An older host refuses it, where it would ignore a part of the intent.
_DERIVED = {"GuestProperties": ["imageSums: str"]}


def _annotation(shape: Shape) -> str:
    if isinstance(shape, ListOf):
        return f"list[{_annotation(shape.item)}]"
    if isinstance(shape, MapOf):
        return f"dict[str, {_annotation(shape.item)}]"
    return "int" if isinstance(shape, Mark) else shape.__name__


def _typed_dict(name: str, *models: type[Model]) -> str:
    fields = [f"    {p.name}: {_annotation(p.shape)}\n" for m in models for p in properties_of(m).values()]
    fields += [f"    {field}\n" for field in _DERIVED.get(name, ())]
    return f"\n\nclass {name}(TypedDict, total=False):\n{''.join(fields)}"


def host_types() -> str:
    used = named_types(*(model for models in _TYPES.values() for model in models))
    parts = [_HEADER, "\n"]
    for choice in (declared for declared in used if issubclass(declared, Choice)):
        values = ", ".join(f'"{member.value}"' for member in choice)
        parts.append(f"{choice.__name__} = Literal[{values}]\n")
    parts.append("\nGOVERNED_BY = {\n")
    parts += [f'    "{name}": "{by.value}",\n' for by in GovernedBy for name in marked(AnyGuest, by)]
    parts.append("}\n")
    parts += [_typed_dict(model.__name__, model) for model in used if issubclass(model, Model)]
    parts += [_typed_dict(name, *models) for name, models in _TYPES.items()]
    return "".join(parts)
