"""What a kind of resource that is no guest has to say for itself. `objects.py` does the rest."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, ClassVar

from pulumi_salt_host.plan.planner import Step, property_step
from pulumi_salt_host.plan.rules import Impact
from pulumi_salt_host.salt.master.stacks import Listing
from pulumi_salt_provider.framework.drift import shown
from pulumi_salt_provider.framework.naming import filled
from pulumi_salt_provider.framework.resource import Request, Services, Stored
from pulumi_salt_provider.framework.values import Path, Values, to_mib
from pulumi_salt_provider.models.base import Mark, Model, OnChange
from pulumi_salt_provider.models.shapes import marked, properties_of


@dataclass(frozen=True)
class Live:
    """An object as its host has it."""

    id: str
    properties: dict[str, Any]
    """With sizes in MiB."""
    facts: dict[str, Any]
    secret_paths: frozenset[Path] = frozenset()
    """What its host remembers to be secret, and the facts that are."""
    inputs: Values | None = None
    """For a refresh or an import, if they are not simply its properties."""
    failure: str | None = None
    """Of a write that changed something all the same."""


@dataclass(frozen=True)
class Changes:
    steps: list[Step] = field(default_factory=list)
    has_work: bool = False
    """Even if no property differs."""


class Handler(ABC):
    model: ClassVar[type[Model]]
    named_within: ClassVar[tuple[str, ...]] = ("host",)
    """The properties that say where its name must be free. With the name they are its import id."""

    def __init__(self, services: Services) -> None:
        self.services = services

    def wanted(self, inputs: Values, ignored: Collection[str] = ()) -> Any:
        """The properties that are the object's own, with their unknowns."""
        left_out = {*marked(self.model, Mark.SETTING), *(inputs.public if "*" in ignored else ignored)}
        return {name: value for name, value in inputs.with_unknowns(self.model).items() if name not in left_out}

    async def check(self, request: Request, inputs: Values, olds: Values) -> Values:
        return inputs

    async def plan(
        self, request: Request, old: Stored, news: Values, ignored: Collection[str], checked: bool
    ) -> Changes:
        """By what the model declares. A name that was drawn is for a new object only."""
        live, wanted = to_mib(self.model, old.outputs.public), self.wanted(news, [*ignored, *filled(news)])
        return Changes(
            [self.step(old, news, n, news.plain.get(n, value)) for n, value in wanted.items() if value != live.get(n)]
        )

    def step(self, old: Stored, news: Values, name: str, after: object) -> Step:
        """With the impact that the model declares."""
        summary = shown(name, old.outputs.plain.get(name, "none"), after, name in news.secret | old.outputs.secret)
        summary = f"{name} is not known yet, at worst" if name in news.unknown else summary or f"{name} changes"
        on_change = properties_of(self.model)[name].on_change or OnChange(Impact.LIVE)
        return property_step(name, summary, on_change.impact, on_change.reason, name in news.unknown)

    async def validate(self, request: Request, inputs: Values, old: Stored, may_write: bool) -> None:  # noqa: B027
        """Needed where a replacement's deletion can lose anything."""

    async def preview_create(self, request: Request, inputs: Values) -> None:  # noqa: B027
        """Refuses what `create` would, as far as the inputs are known."""

    @abstractmethod
    async def create(self, request: Request, inputs: Values) -> Live:
        """It stays unconfirmed."""

    @abstractmethod
    async def confirm(self, request: Request, made: Live, inputs: Values) -> Live: ...

    @abstractmethod
    async def read(self, old: Stored) -> Live | None:
        """None only if it is known to be absent."""

    @abstractmethod
    async def find(self, import_id: str) -> Live:
        """It takes `HOST/ID` too."""

    @abstractmethod
    async def update(self, request: Request, old: Stored, news: Values, ignored: Collection[str]) -> Live: ...

    @abstractmethod
    async def delete(self, request: Request, old: Stored) -> None: ...

    async def note_import(self, request: Request, stored: Stored) -> None:  # noqa: B027
        """A preview imports too."""

    def after_update(self, old: Stored, wanted: dict[str, Any]) -> dict[str, Any]:
        """What a preview expects of the properties that are given."""
        return wanted

    def comparable(self, stored: Stored) -> dict[str, Any]:
        """What is drift when a refresh changes it."""
        return stored.outputs.public

    def listings(self, stored: Stored) -> list[Listing]:
        """Those that a refresh finds it in."""
        return []

    def identity(self, stored: Stored) -> str:
        return stored.id

    def foresee(self, request: Request, object_id: str, outputs: Values | None) -> None:  # noqa: B027
        """Tells later resources of a write, real or previewed. None is a deletion."""
