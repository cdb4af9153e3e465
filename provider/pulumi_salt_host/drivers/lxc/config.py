"""A container's config file. Lines that are not changed stay as they are."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from pulumi_salt_host.core.files import write_file

_BEGIN, _END = "# pulumi-salt: lxcConfig", "# pulumi-salt: end of lxcConfig"
_INCLUDE = "lxc.include"
Matches = Callable[[str, str], bool]


def split(line: str) -> tuple[str, str]:
    """Its key and value. A comment has no key."""
    key, equals, value = (part.strip() for part in line.partition("="))
    if len(value) > 1 and value[0] == value[-1] in "\"'":
        value = value[1:-1]
    return (key, value) if equals and not key.startswith("#") else ("", "")


class Config:
    def __init__(self, lines: Iterable[str] = ()) -> None:
        self.lines = list(lines)
        self._included: dict[str, list[str]] = {}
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

    @property
    def loaded(self) -> list[str]:
        """As LXC loads them, with the lines of each file that is included."""
        return [inner for line in self.lines for inner in self._expanded(line)]

    def values(self, key: str) -> list[str]:
        """An empty value clears those before it."""
        found = [value for its_key, value in map(split, self.loaded) if its_key == key]
        return found[len(found) - found[::-1].index("") :] if "" in found else found

    def get(self, key: str) -> str | None:
        return next(reversed(self.values(key)), None)

    def set(self, key: str, value: object) -> None:
        """None removes it."""
        if self.values(key) == [str(value)]:
            return
        if value is not None and not key.endswith(".address") and self._includes(lambda its_key, _: its_key == key):
            # The last line wins, so the file can stay included.
            if self.get(key) != str(value):
                self.lines = [*(line for line in self.lines if split(line)[0] != key), f"{key} = {value}"]
            return
        self._take_in(lambda its_key, _: its_key == key)
        place = next((n for n, line in enumerate(self.lines) if split(line)[0] == key), len(self.lines))
        self.drop(lambda its_key, _: its_key == key)
        if value is not None:
            self.lines.insert(place, f"{key} = {value}")

    def drop(self, matches: Matches) -> None:
        self._take_in(matches)
        self.lines = [line for line in self.lines if not matches(*split(line))]

    def _expanded(self, line: str, within: tuple[str, ...] = ()) -> list[str]:
        key, value = split(line) if _INCLUDE in line else ("", "")
        if key != _INCLUDE or value in within:
            return [line]
        if value not in self._included:
            lines: list[str] = []
            with suppress(OSError):
                for file in Path(value).glob("*.conf") if Path(value).is_dir() else [Path(value)]:
                    lines += file.read_text("utf-8", "surrogateescape").split("\n")
            expanded = (inner for each in lines for inner in self._expanded(each, (*within, value)))
            self._included[value] = [inner for inner in expanded if split(inner)[0]]
        return self._included[value]

    def _includes(self, matches: Matches) -> list[str]:
        """The lines that include one which matches."""
        includes = (line for line in self.lines if split(line)[0] == _INCLUDE)
        return [line for line in includes if any(matches(*split(inner)) for inner in self._expanded(line))]

    def _take_in(self, matches: Matches) -> None:
        """Other containers may include that file too, so its lines are changed in a copy."""
        taken = self._includes(matches)
        self.lines = [inner for line in self.lines for inner in (self._expanded(line) if line in taken else [line])]

    def move(self, old: Path, new: Path) -> None:
        """Follows a folder that has moved."""
        self.lines = [line.replace(f"{old}/", f"{new}/") for line in self.lines]
