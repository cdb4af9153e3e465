"""Resources whose ids may not have reached the engine, noted on the machine that runs it.

A host cannot tell such a resource from one that the stack has, and that `--replace` is about to make anew.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pulumi_salt_host.core.files import file_name
from pulumi_salt_provider.framework.delete_guard import own_folder


def _file(urn: str) -> Path:
    return own_folder() / f"undelivered-{file_name(urn)}"


def noted(urn: str) -> str | None:
    with suppress(FileNotFoundError):
        return _file(urn).read_text() or None
    return None


def note(urn: str, resource_id: str) -> None:
    _file(urn).write_text(resource_id)


def forget(urn: str, resource_id: str) -> None:
    if noted(urn) == resource_id:
        _file(urn).unlink(missing_ok=True)


@contextmanager
def confirming(urn: str, resource_id: str, is_cancelled: Callable[[], bool]) -> Iterator[None]:
    """From its confirmation on, no other create takes a resource up."""
    note(urn, resource_id)
    yield
    # A second Ctrl-C may come before the engine has saved it.
    if not is_cancelled():
        forget(urn, resource_id)
