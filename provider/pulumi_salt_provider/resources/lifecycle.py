"""What holds for every resource: when a Diff may speak, and which Delete must be skipped."""

import secrets
from collections.abc import Collection
from dataclasses import replace

from pulumi_salt_host.plan.rules import Impact
from pulumi_salt_provider.errors import ProviderError
from pulumi_salt_provider.resources import open_secrets, undelivered
from pulumi_salt_provider.resources.base import (
    FACTS,
    STATE_FORMAT,
    Difference,
    KnowsEntries,
    PartialFailure,
    Resource,
    Step,
    Stored,
)
from pulumi_salt_provider.resources.claims import Claims
from pulumi_salt_provider.resources.naming import Naming
from pulumi_salt_provider.resources.values import Values


def _stamped(outputs: Values, entry: str) -> Values:
    """`entry` tells one entry of the state from another with the same id."""
    facts = {**outputs.plain.get(FACTS, {}), "format": STATE_FORMAT, "entry": entry}
    return replace(outputs, plain={**outputs.plain, FACTS: facts})


class Lifecycle:
    def __init__(self, resource: Resource, claims: Claims) -> None:
        self._resource = resource
        self._claims = claims
        self._checked: set[str] = set()

    async def check(self, step: Step, news: Values, olds: Values, naming: Naming) -> Values:
        inputs = await self._resource.check(step, news, olds, naming)
        for warning in open_secrets.warnings(inputs) if step.urn not in self._checked else ():
            step.tell("warning", warning)
        self._checked.add(step.urn)
        return inputs

    async def diff(self, step: Step, old: Stored, news: Values, ignored: Collection[str]) -> Difference:
        checked = step.urn in self._checked
        undelivered.forget(step.urn, old.id)
        difference = await self._resource.diff(step, old, news, ignored, checked)
        if checked:
            self._claims.claim(old.id, old.facts["entry"])
            if difference.objections:
                raise ProviderError("\n".join(difference.objections))
            if difference.summary:
                step.tell("info" if difference.impact is Impact.LIVE else "warning", difference.summary)
        return difference

    async def create(self, step: Step, inputs: Values, preview: bool) -> tuple[str, Values]:
        if preview:
            return "", self._resource.preview_create(step, inputs)
        entry = secrets.token_hex(8)
        try:
            resource_id, outputs = await self._resource.create(step, inputs)
        except PartialFailure as failure:
            self._claims.claim(failure.id, entry)
            failure.outputs = _stamped(failure.outputs, entry)
            raise
        # A forced replacement may have taken the old guest up, which the engine would now delete.
        self._claims.claim(resource_id, entry)
        return resource_id, _stamped(outputs, entry)

    async def read(self, step: Step, old: Stored) -> Stored | None:
        if old.facts:
            entry, found = old.facts["entry"], await self._resource.read(step, old)
        else:
            entry, found = secrets.token_hex(8), await self._resource.adopt(step, old.id)
            self._claims.claim(found.id, entry)
            if isinstance(self._resource, KnowsEntries):
                await self._resource.note_entry(step, replace(found, outputs=_stamped(found.outputs, entry)), True)
        return found and replace(found, outputs=_stamped(found.outputs, entry))

    async def update(self, step: Step, old: Stored, news: Values, ignored: Collection[str], preview: bool) -> Values:
        try:
            if preview:
                return _stamped(self._resource.preview_update(step, old, news, ignored), old.facts["entry"])
            return _stamped(await self._resource.update(step, old, news, ignored), old.facts["entry"])
        except PartialFailure as failure:
            failure.outputs = _stamped(failure.outputs, old.facts["entry"])
            raise

    async def delete(self, step: Step, old: Stored) -> None:
        if self._claims.entries(old.id) - {old.facts["entry"]}:
            # A refusal would only put it off: the engine tries again at the next `up`.
            step.tell("warning", "not deleted, since another entry of this stack stands for the same thing")
            if isinstance(self._resource, KnowsEntries):
                await self._resource.note_entry(step, old, False)
        else:
            await self._resource.delete(step, old)
