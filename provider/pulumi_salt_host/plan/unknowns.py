"""In a preview, values that are still to come. They may stand at any depth."""

from collections.abc import Iterator
from enum import Enum
from typing import Any


class _Unknown(Enum):
    UNKNOWN = "unknown"


UNKNOWN = _Unknown.UNKNOWN
Path = tuple[str | int, ...]


def unknown_paths(value: Any) -> Iterator[Path]:
    if value is UNKNOWN:
        yield ()
    elif type(value) in (dict, list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from ((key, *path) for path in unknown_paths(item))


def has_unknown(value: Any) -> bool:
    return type(value) not in (str, int) and next(unknown_paths(value), None) is not None


def known_part(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: known_part(item) for key, item in value.items() if item is not UNKNOWN}
    return [known_part(item) for item in value if item is not UNKNOWN] if isinstance(value, list) else value
