"""What the engine's edge asks of a resource."""

import shlex
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, runtime_checkable

from pulumi_salt_host.plan.rules import Impact
from pulumi_salt_provider.errors import ProviderError
from pulumi_salt_provider.fleet.clouds import Clouds
from pulumi_salt_provider.fleet.flavors import Flavors
from pulumi_salt_provider.fleet.hosts import Hosts
from pulumi_salt_provider.fleet.minion_keys import Keys
from pulumi_salt_provider.fleet.placer import Placer
from pulumi_salt_provider.fleet.rolling import Rolling
from pulumi_salt_provider.fleet.survey import Survey
from pulumi_salt_provider.framework.delete_guard import DeleteGuard
from pulumi_salt_provider.framework.naming import Naming
from pulumi_salt_provider.framework.values import Values
from pulumi_salt_provider.transport.dispatcher import Dispatcher

STATE_FORMAT = 1
FACTS = "__facts"


@dataclass(frozen=True)
class Services:
    """What the resources of one configured provider share."""

    dispatcher: Dispatcher
    hosts: Mapping[str, Hosts]
    """By driver."""
    flavors: Flavors
    clouds: Clouds
    survey: Survey
    placer: Placer
    rolling: Rolling
    keys: Keys
    delete_guard: DeleteGuard
    max_impact: Impact | None
    updates_after_import: bool
    """Older engines fail an import that shows a change. Newer ones keep the program's inputs only if it does."""


@dataclass(frozen=True)
class Request:
    """One call from the engine about one resource."""

    urn: str
    timeout: float | None
    tell: Callable[[Literal["status", "info", "warning"], str], None]

    @property
    def name(self) -> str:
        return self.urn.split("::", 3)[-1]

    def status(self, message: str) -> None:
        self.tell("status", message)

    def import_command(self, import_id: str) -> str:
        return shlex.join(["pulumi", "import", self.urn.split("::")[2].rpartition("$")[2], self.name, import_id])


@dataclass(frozen=True)
class Stored:
    """A resource as the state has it."""

    id: str
    inputs: Values
    outputs: Values

    @property
    def facts(self) -> dict[str, Any]:
        """The provider's own notes among the outputs."""
        facts: dict[str, Any] = self.outputs.plain.get(FACTS, {})
        if facts.get("format", STATE_FORMAT) > STATE_FORMAT:
            raise ProviderError("a newer pulumi-salt wrote this resource's state; upgrade the provider")
        return facts


@dataclass(frozen=True)
class Difference:
    properties: Collection[str] = ()
    replaces: Collection[str] = ()
    delete_first: bool = False
    has_work: bool = False
    """Even if no property differs."""
    impact: Impact = Impact.LIVE
    summary: str = ""
    problems: list[str] = field(default_factory=list)


class PartialFailure(ProviderError):
    """Something was made or changed, and the state must have it."""

    def __init__(self, message: str, resource_id: str, outputs: Values) -> None:
        super().__init__(message)
        self.id = resource_id
        self.outputs = outputs


@runtime_checkable
class KnowsEntries(Protocol):
    """A resource whose host must hear of an import, and of an entry that leaves the state without a deletion."""

    async def note_entry(self, request: Request, stored: Stored, is_present: bool) -> None: ...


class Resource(Protocol):
    async def check(self, request: Request, news: Values, olds: Values, naming: Naming) -> Values: ...

    async def diff(
        self, request: Request, old: Stored, news: Values, ignored: Collection[str], checked: bool
    ) -> Difference:
        """`checked` is false in a refresh and when the engine only probes: then an unknown never replaces."""

    def preview_create(self, request: Request, inputs: Values) -> Values: ...

    async def create(self, request: Request, inputs: Values) -> tuple[str, Values]: ...

    async def read(self, request: Request, old: Stored) -> Stored | None:
        """None only if it is known to be absent."""

    async def adopt(self, request: Request, import_id: str) -> Stored: ...

    def preview_update(self, request: Request, old: Stored, news: Values, ignored: Collection[str]) -> Values: ...

    async def update(self, request: Request, old: Stored, news: Values, ignored: Collection[str]) -> Values: ...

    async def delete(self, request: Request, old: Stored) -> None: ...
