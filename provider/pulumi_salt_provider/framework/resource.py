"""What the engine's edge asks of a resource."""

import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

from pulumi_salt_host.plan.rules import Impact
from pulumi_salt_host.protocol.errors import SILENCE, Code, HostError
from pulumi_salt_host.salt.master.stacks import Listing
from pulumi_salt_provider.errors import InvalidInputs, ProviderError
from pulumi_salt_provider.fleet.addresses import Addresses
from pulumi_salt_provider.fleet.claims import Claims
from pulumi_salt_provider.fleet.clouds import Clouds
from pulumi_salt_provider.fleet.databases import Databases
from pulumi_salt_provider.fleet.flavors import Flavors
from pulumi_salt_provider.fleet.hosts import Hosts
from pulumi_salt_provider.fleet.minion_keys import Keys
from pulumi_salt_provider.fleet.minions import Minions
from pulumi_salt_provider.fleet.objects import HostObjects
from pulumi_salt_provider.fleet.placer import Placer
from pulumi_salt_provider.fleet.planned import Planned
from pulumi_salt_provider.fleet.rolling import Rolling
from pulumi_salt_provider.fleet.stack_hosts import StackHosts
from pulumi_salt_provider.fleet.survey import Survey
from pulumi_salt_provider.fleet.volumes import Volumes
from pulumi_salt_provider.framework.delete_guard import DeleteGuard
from pulumi_salt_provider.framework.naming import Naming
from pulumi_salt_provider.framework.values import Values
from pulumi_salt_provider.models import urns
from pulumi_salt_provider.transport.dispatcher import Dispatcher

STATE_FORMAT = 1
FACTS = "__facts"


@dataclass(frozen=True)
class Services:
    """What the resources of one configured provider share."""

    dispatcher: Dispatcher
    hosts: Mapping[str, Hosts]
    """By guest kind."""
    objects: HostObjects
    volumes: Volumes
    flavors: Flavors
    clouds: Clouds
    survey: Survey
    placer: Placer
    rolling: Rolling
    keys: Keys
    planned: Planned
    claims: Claims
    addresses: Addresses
    delete_guard: DeleteGuard
    minions: Minions
    databases: Databases
    stack_hosts: StackHosts
    query_functions: Collection[str]
    max_impact: Impact | None
    updates_after_import: bool
    """Older engines fail an import that shows a change. Newer ones keep the program's inputs only if it does."""

    async def require_host(self, host: str) -> None:
        try:
            await self.dispatcher.require_host(host)
        except HostError as error:
            raise InvalidInputs(("host", error.message)) if error.code is Code.INVALID else error from None


@dataclass(frozen=True)
class Request:
    """One call from the engine about one resource."""

    urn: str
    timeout: float | None
    tell: Callable[[Literal["status", "info", "warning"], str], None]

    @property
    def name(self) -> str:
        return urns.name_of(self.urn)

    def status(self, message: str) -> None:
        self.tell("status", message)

    @property
    def kind(self) -> str:
        """The token of its type."""
        return urns.kind_of(self.urn)

    @contextmanager
    def warning_of_silence(self) -> Iterator[None]:
        """Surrounds a preview's validation, which an older host package or a narrower ACL lacks too."""
        try:
            yield
        except HostError as error:
            if error.code not in (*SILENCE, Code.INCOMPATIBLE, Code.FORBIDDEN):
                raise
            self.tell("warning", f"its host has not validated this, so `up` may still refuse it: {error.message}")

    @contextmanager
    def advising_import(self, import_id: str) -> Iterator[None]:
        """Surrounds a create, whose name may be taken."""
        try:
            yield
        except HostError as error:
            if error.code is not Code.CONFLICT:
                raise
            command = shlex.join(["pulumi", "import", self.kind, self.name, import_id])
            raise ProviderError(f"{error.message}. Give another name, or take it over: {command}") from None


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

    def tell(self, request: Request) -> None:
        if self.summary:
            request.tell("info" if self.impact is Impact.LIVE else "warning", self.summary)


class PartialFailure(ProviderError):
    """Something was made or changed, and the state must have it."""

    def __init__(self, message: str, resource_id: str, outputs: Values) -> None:
        super().__init__(message)
        self.id = resource_id
        self.outputs = outputs


class Resource(ABC):
    def __init__(self, services: Services) -> None:
        self.services = services

    @abstractmethod
    async def check(self, request: Request, news: Values, olds: Values, naming: Naming) -> Values: ...

    @abstractmethod
    async def diff(
        self, request: Request, old: Stored, news: Values, ignored: Collection[str], checked: bool
    ) -> Difference:
        """`checked` is false in a refresh and when the engine only probes: then nothing replaces."""

    @abstractmethod
    async def validate(self, request: Request, inputs: Values, old: Stored, may_write: bool) -> None:
        """Has its host refuse a replacement that could not be made once the old one is gone.

        Without `may_write` this may be a preview, which makes no trial and downloads nothing.
        """

    @abstractmethod
    async def preview_create(self, request: Request, inputs: Values) -> Values: ...

    @abstractmethod
    async def create(self, request: Request, inputs: Values) -> tuple[str, Values]: ...

    @abstractmethod
    async def read(self, request: Request, old: Stored) -> Stored | None:
        """None only if it is known to be absent."""

    @abstractmethod
    async def adopt(self, request: Request, import_id: str) -> Stored: ...

    @abstractmethod
    async def preview_update(self, request: Request, old: Stored, news: Values, ignored: Collection[str]) -> Values: ...

    @abstractmethod
    async def update(self, request: Request, old: Stored, news: Values, ignored: Collection[str]) -> Values: ...

    @abstractmethod
    async def delete(self, request: Request, old: Stored) -> None: ...

    @abstractmethod
    def comparable(self, stored: Stored) -> dict[str, Any]:
        """The outputs that change only when somebody changes them."""

    def compared(self, old: Stored, new: Stored) -> tuple[dict[str, Any], dict[str, Any]]:
        return self.comparable(old), self.comparable(new)

    def listings(self, stored: Stored) -> list[Listing]:
        """Those that a refresh finds it in."""
        return []

    def identity(self, stored: Stored) -> str:
        """The same for two entries of this kind only if they stand for one thing."""
        return stored.id

    async def note_entry(self, request: Request, stored: Stored, is_present: bool) -> None:  # noqa: B027
        """It was imported, or its entry leaves the state without a deletion."""
