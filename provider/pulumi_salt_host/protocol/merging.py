"""Lays one tree of settings over another."""

from collections.abc import Mapping
from typing import Any, TypeVar, cast

_Tree = TypeVar("_Tree")


def merged(below: Any, above: _Tree) -> _Tree:
    if not (isinstance(below, Mapping) and isinstance(above, Mapping)):
        return above
    return cast(_Tree, {**below, **{key: merged(below.get(key), value) for key, value in above.items()}})
