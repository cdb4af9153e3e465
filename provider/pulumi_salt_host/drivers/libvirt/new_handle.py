"""The handle of a machine that a create has just defined. A create reads it back a dozen times."""

from typing import Any

_QUESTIONS = {"XMLDesc", "ID", "state", "isActive", "hasManagedSaveImage", "autostart", "blockInfo", "UUIDString"}
_PLAIN_WRITES = {"setAutostart", "setMetadata"}


class NewHandle:
    """It repeats libvirt's answers until the next write. After anything else, such as a start, it always asks."""

    def __init__(self, handle: Any) -> None:
        self._handle = handle
        self._answers: dict[tuple[Any, ...], Any] | None = {}

    def stop_repeating(self) -> None:
        self._answers = None

    def __getattr__(self, method: str) -> Any:
        def call(*arguments: Any) -> Any:
            if self._answers is None or method not in _QUESTIONS:
                self._answers = {} if self._answers is not None and method in _PLAIN_WRITES else None
                return getattr(self._handle, method)(*arguments)
            if (key := (method, *arguments)) not in self._answers:
                self._answers[key] = getattr(self._handle, method)(*arguments)
            return self._answers[key]

        return call
