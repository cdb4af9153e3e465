"""Trees of settings: one laid over another, and the value at a path."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar, cast

_Tree = TypeVar("_Tree")


def merged(below: Any, above: _Tree) -> _Tree:
    if not (isinstance(below, Mapping) and isinstance(above, Mapping)):
        return above
    return cast(_Tree, {**below, **{key: merged(below.get(key), value) for key, value in above.items()}})


def at(tree: Any, path: Iterable[str]) -> Any:
    for key in path:
        tree = tree.get(key) if isinstance(tree, dict) else None
    return tree
