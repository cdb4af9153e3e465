"""Phrases that both halves put in messages."""

import difflib
from collections.abc import Iterable


def format_size(mib: int) -> str:
    for unit, factor in (("TiB", 1024**2), ("GiB", 1024)):
        if mib and mib % factor == 0:
            return f"{mib // factor}{unit}"
    return f"{mib}MiB"


def quoted(names: Iterable[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known names that are most like this one."""
    matches = difflib.get_close_matches(name, sorted(known), n=3, cutoff=0)
    return f"The nearest: {quoted(matches)}." if matches else "There is none at all."
