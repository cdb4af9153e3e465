"""The Pulumi package schema, from the models."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pulumi_salt_host import __version__
from pulumi_salt_provider.models.base import Choice, Mark, Model
from pulumi_salt_provider.models.descriptions import description_of, property_description
from pulumi_salt_provider.models.provider import ProviderSettings
from pulumi_salt_provider.models.registry import FUNCTIONS, RESOURCES, Declaration
from pulumi_salt_provider.models.shapes import (
    ListOf,
    MapOf,
    Property,
    Shape,
    named_types,
    properties_of,
)
from pulumi_salt_provider.models.tokens import PACKAGE, token

_SCALARS: dict[Shape, str] = {
    str: "string",
    int: "integer",
    bool: "boolean",
    Mark.SIZE: "string",
    Mark.DURATION: "string",
}


def _type(shape: Shape) -> dict[str, Any]:
    if isinstance(shape, ListOf):
        return {"type": "array", "items": _type(shape.item)}
    if isinstance(shape, MapOf):
        return {"type": "object", "additionalProperties": _type(shape.item)}
    if shape is object:
        return {"$ref": "pulumi.json#/Any"}
    if isinstance(shape, type) and shape not in _SCALARS:
        return {"$ref": f"#/types/{token(shape.__name__)}"}
    return {"type": _SCALARS[shape]}


def _properties(properties: Iterable[Property]) -> dict[str, Any]:
    return {
        declared.name: _type(declared.shape)
        | {"description": property_description(declared)}
        | ({"secret": True} if Mark.SECRET in declared.marks else {})
        for declared in properties
    }


def _object(*models: type[Model], as_output: bool) -> dict[str, Any]:
    properties = [declared for model in models for declared in properties_of(model).values()]
    return {
        "type": "object",
        "properties": _properties(properties),
        "required": [p.name for p in properties if p.required or (as_output and Mark.ALWAYS_OUTPUT in p.marks)],
    }


def _named_type(declared: type[Model] | type[Choice]) -> dict[str, Any]:
    if issubclass(declared, Model):
        return {"description": description_of(declared)} | _object(declared, as_output=True)
    # Without PascalCase names the Python generator splits the words wrongly.
    values = [{"name": choice.value.title().replace("_", ""), "value": choice.value} for choice in declared]
    return {"description": description_of(declared), "type": "string", "enum": values}


def _resource(declared: Declaration, description: str) -> dict[str, Any]:
    inputs = _object(declared.inputs, as_output=False)
    return {
        "description": description,
        "inputProperties": inputs["properties"],
        "requiredInputs": inputs["required"],
    } | _object(declared.inputs, declared.outputs, as_output=True)


def package_schema(examples: Mapping[str, str] | None = None) -> dict[str, Any]:
    """`examples` are by name, and by default those that `make generate` wrote."""
    usages = json.loads(Path(__file__).with_name("examples.json").read_bytes()) if examples is None else examples

    def described(name: str, model: type[Model]) -> str:
        return "\n\n".join(filter(None, [description_of(model), usages.get(name)]))

    declarations = [*RESOURCES.values(), *FUNCTIONS.values()]
    models: list[type[Model]] = [ProviderSettings, *(model for d in declarations for model in (d.inputs, d.outputs))]
    settings = _properties(properties_of(ProviderSettings).values())
    return {
        "name": PACKAGE,
        "displayName": "Salt",
        "version": __version__,
        "description": "Virtual machines, containers, storage, networks, Salt states and databases, through Salt.",
        "license": "Apache-2.0",
        "keywords": ["pulumi", "salt", "libvirt", "lxc", "esxi", "openstack", "category/infrastructure", "kind/native"],
        "language": {
            "python": {"respectSchemaVersion": True, "pyproject": {"enabled": True}},
            "nodejs": {"respectSchemaVersion": True, "packageName": "pulumi-salt"},
            "go": {"respectSchemaVersion": True, "importBasePath": "pulumi-salt/sdk/go/salt"},
            "csharp": {"respectSchemaVersion": True},
            "java": {"buildFiles": "gradle"},
        },
        "config": {"variables": settings},
        "provider": {"description": described("Provider", ProviderSettings), "inputProperties": settings},
        "resources": {
            token(name): _resource(declared, described(name, declared.inputs)) for name, declared in RESOURCES.items()
        },
        "functions": {
            token(name): {
                "description": described(name, declared.inputs),
                "inputs": _object(declared.inputs, as_output=False),
                "outputs": _object(declared.outputs, as_output=True),
            }
            for name, declared in FUNCTIONS.items()
        },
        "types": {token(declared.__name__): _named_type(declared) for declared in named_types(*models)},
    }
