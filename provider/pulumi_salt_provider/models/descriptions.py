"""What the docstrings say of models and their properties. pydantic would read them at every start of the plugin."""

import ast
import inspect
from functools import cache
from itertools import pairwise

from pulumi_salt_provider.models.base import Choice, Model
from pulumi_salt_provider.models.shapes import Property


def _unwrapped(text: str) -> str:
    return "\n\n".join(" ".join(paragraph.split()) for paragraph in inspect.cleandoc(text).split("\n\n"))


def description_of(declared: type[Model] | type[Choice]) -> str:
    return _unwrapped(declared.__doc__ or "")


@cache
def _attribute_docstrings(model: type[Model]) -> dict[str, str]:
    found = {}
    for pair in pairwise(ast.parse(inspect.getsource(model)).body[0].body):  # type: ignore[attr-defined]
        match pair:
            case ast.AnnAssign(target=ast.Name(id=attribute)), ast.Expr(value=ast.Constant(value=str(text))):
                found[attribute] = _unwrapped(text)
    return found


def property_description(declared: Property) -> str:
    docstrings = (_attribute_docstrings(base) for base in declared.model.__mro__ if issubclass(base, Model))
    return next((found[declared.attribute] for found in docstrings if declared.attribute in found), "")
