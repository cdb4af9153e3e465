"""Resources whose ids may not have reached the engine, noted on the machine that runs it.

A host cannot tell such a resource from one that the stack has, and that `--replace` is about to make anew.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pulumi_salt_host.core.files import file_name
from pulumi_salt_provider.framework.delete_guard import own_folder


def _file(urn: str, is_early: bool = False) -> Path:
    return own_folder() / f"undelivered-{file_name(urn)}{'.early' * is_early}"


def _read(file: Path) -> str | None:
    with suppress(FileNotFoundError):
        return file.read_text() or None
    return None


def noted(urn: str) -> str | None:
    return _read(file := _file(urn)) or _read(file.with_suffix(".early"))


def is_early(urn: str) -> bool:
    """Whether the note is from before its create, and so may be of a guest that another machine has delivered since."""
    return not _read(_file(urn))


def note_early(urn: str, resource_id: str) -> None:
    """Before a create whose own job may confirm it."""
    _file(urn, is_early=True).write_text(resource_id)


def forget(urn: str, resource_id: str) -> None:
    if noted(urn) == resource_id:
        for file in (_file(urn, is_early=True), _file(urn)):
            file.unlink(missing_ok=True)


@contextmanager
def confirming(urn: str, resource_id: str, is_cancelled: Callable[[], bool]) -> Iterator[None]:
    """From its confirmation on, no other create takes a resource up."""
    _file(urn).write_text(resource_id)
    yield
    # A second Ctrl-C may come before the engine has saved it.
    if not is_cancelled():
        forget(urn, resource_id)
