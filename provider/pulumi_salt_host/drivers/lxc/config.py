"""A container's config file. Lines that are not changed stay as they are."""

from collections.abc import Callable, Iterable
from pathlib import Path

from pulumi_salt_host.files import write_file

_BEGIN, _END = "# pulumi-salt: lxcConfig", "# pulumi-salt: end of lxcConfig"


def split(line: str) -> tuple[str, str]:
    """Its key and value. A comment has no key."""
    key, equals, value = (part.strip() for part in line.partition("="))
    if len(value) > 1 and value[0] == value[-1] in "\"'":
        value = value[1:-1]
    return (key, value) if equals and not key.startswith("#") else ("", "")


class Config:
    def __init__(self, lines: Iterable[str] = ()) -> None:
        self.lines = list(lines)
        self.raw: list[str] = []
        """The program's `lxcConfig`. It comes last, and so wins."""
        if _BEGIN in self.lines and _END in self.lines[(begin := self.lines.index(_BEGIN)) :]:
            end = self.lines.index(_END, begin)
            self.raw = self.lines[begin + 1 : end]
            del self.lines[begin : end + 1]

    @classmethod
    def read(cls, path: Path) -> "Config":
        return cls(path.read_text("utf-8", "surrogateescape").removesuffix("\n").split("\n"))

    def write(self, path: Path) -> None:
        lines = self.lines + ([_BEGIN, *self.raw, _END] if self.raw else [])
        write_file(path, "".join(f"{line}\n" for line in lines).encode("utf-8", "surrogateescape"), 0o640)

    def values(self, key: str) -> list[str]:
        return [value for its_key, value in map(split, self.lines) if its_key == key]

    def get(self, key: str) -> str | None:
        return next(reversed(self.values(key)), None) or None

    def set(self, key: str, value: object) -> None:
        """None removes it."""
        if self.values(key) == [str(value)]:
            return
        place = next((n for n, line in enumerate(self.lines) if split(line)[0] == key), len(self.lines))
        self.drop(lambda its_key, _: its_key == key)
        if value is not None:
            self.lines.insert(place, f"{key} = {value}")

    def drop(self, matches: Callable[[str, str], bool]) -> None:
        self.lines = [line for line in self.lines if not matches(*split(line))]

    def move(self, old: Path, new: Path) -> None:
        """Follows a folder that has moved."""
        self.lines = [line.replace(f"{old}/", f"{new}/") for line in self.lines]
