"""A machine that a create has just defined, and reads back a dozen times before it starts it."""

from copy import deepcopy
from typing import Any, cast

from pulumi_salt_host.drivers.libvirt.bindings import libvirt
from pulumi_salt_host.drivers.libvirt.deadlines import Deadlines
from pulumi_salt_host.drivers.libvirt.definition import Definition
from pulumi_salt_host.drivers.libvirt.domain import Domain

_QUESTIONS = {"ID", "state", "isActive", "hasManagedSaveImage", "autostart", "blockInfo", "XMLDesc", "UUIDString"}
_PLAIN_WRITES = {"setAutostart", "setMetadata"}


class _Handle:
    def __init__(self, handle: libvirt.virDomain) -> None:
        self._handle = handle
        self.answers: dict[tuple[Any, ...], Any] | None = {}

    def __getattr__(self, method: str) -> Any:
        def call(*arguments: Any) -> Any:
            if self.answers is None or method not in _QUESTIONS:
                self.answers = {} if self.answers is not None and method in _PLAIN_WRITES else None
                return getattr(self._handle, method)(*arguments)
            if (key := (method, *arguments)) not in self.answers:
                self.answers[key] = getattr(self._handle, method)(*arguments)
            return self.answers[key]

        return call


class NewDomain(Domain):
    """It repeats libvirt's answers until the next write. After anything else, such as a start, it always asks."""

    def __init__(self, handle: libvirt.virDomain, deadlines: Deadlines) -> None:
        self._handle = _Handle(handle)
        super().__init__(cast(libvirt.virDomain, self._handle), deadlines)

    @property
    def is_repeating(self) -> bool:
        return self._handle.answers is not None

    def stop_repeating(self) -> None:
        self._handle.answers = None

    def _definition(self, flags: int) -> Definition:
        if (answers := self._handle.answers) is None:
            return super()._definition(flags)
        if ("parsed", flags) not in answers:
            answers["parsed", flags] = super()._definition(flags)
        definition: Definition = deepcopy(answers["parsed", flags])
        return definition
