"""Columns for a terminal."""

from collections.abc import Sequence


def _printable(cell: object) -> str:
    """A guest's name may hold anything."""
    return "".join(character if character.isprintable() else "?" for character in str(cell))


def table(heading: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [[_printable(cell) for cell in line] for line in (heading, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
