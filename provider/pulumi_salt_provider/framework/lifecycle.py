"""What holds for every resource: when a Diff may speak, and which Delete must be skipped."""

import secrets
from collections.abc import Collection
from dataclasses import replace

from pulumi_salt_host.plan.rules import Impact
from pulumi_salt_provider.errors import ProviderError
from pulumi_salt_provider.framework import open_secrets, undelivered
from pulumi_salt_provider.framework.delete_guard import DeleteGuard
from pulumi_salt_provider.framework.naming import Naming
from pulumi_salt_provider.framework.resource import (
    FACTS,
    STATE_FORMAT,
    Difference,
    KnowsEntries,
    PartialFailure,
    Request,
    Resource,
    Stored,
)
from pulumi_salt_provider.framework.values import Values


def _stamped(outputs: Values, entry: str) -> Values:
    """`entry` tells one entry of the state from another with the same id."""
    facts = {**outputs.plain.get(FACTS, {}), "format": STATE_FORMAT, "entry": entry}
    return replace(outputs, plain={**outputs.plain, FACTS: facts})


class Lifecycle:
    def __init__(self, resource: Resource, delete_guard: DeleteGuard) -> None:
        self._resource = resource
        self._delete_guard = delete_guard
        self._checked: set[str] = set()

    async def check(self, request: Request, news: Values, olds: Values, naming: Naming) -> Values:
        inputs = await self._resource.check(request, news, olds, naming)
        for warning in open_secrets.warnings(inputs) if request.urn not in self._checked else ():
            request.tell("warning", warning)
        self._checked.add(request.urn)
        return inputs

    async def diff(self, request: Request, old: Stored, news: Values, ignored: Collection[str]) -> Difference:
        checked = request.urn in self._checked
        undelivered.forget(request.urn, old.id)
        difference = await self._resource.diff(request, old, news, ignored, checked)
        if checked:
            self._delete_guard.claim(old.id, old.facts["entry"])
            if difference.problems:
                raise ProviderError("\n".join(difference.problems))
            if difference.summary:
                request.tell("info" if difference.impact is Impact.LIVE else "warning", difference.summary)
        return difference

    async def create(self, request: Request, inputs: Values, preview: bool) -> tuple[str, Values]:
        if preview:
            return "", self._resource.preview_create(request, inputs)
        entry = secrets.token_hex(8)
        try:
            resource_id, outputs = await self._resource.create(request, inputs)
        except PartialFailure as failure:
            self._delete_guard.claim(failure.id, entry)
            failure.outputs = _stamped(failure.outputs, entry)
            raise
        # A forced replacement may have taken the old guest up, which the engine would now delete.
        self._delete_guard.claim(resource_id, entry)
        return resource_id, _stamped(outputs, entry)

    async def read(self, request: Request, old: Stored) -> Stored | None:
        if old.facts:
            entry, found = old.facts["entry"], await self._resource.read(request, old)
        else:
            entry, found = secrets.token_hex(8), await self._resource.adopt(request, old.id)
            self._delete_guard.claim(found.id, entry)
            if isinstance(self._resource, KnowsEntries):
                await self._resource.note_entry(request, replace(found, outputs=_stamped(found.outputs, entry)), True)
        return found and replace(found, outputs=_stamped(found.outputs, entry))

    async def update(
        self, request: Request, old: Stored, news: Values, ignored: Collection[str], preview: bool
    ) -> Values:
        try:
            if preview:
                return _stamped(self._resource.preview_update(request, old, news, ignored), old.facts["entry"])
            return _stamped(await self._resource.update(request, old, news, ignored), old.facts["entry"])
        except PartialFailure as failure:
            failure.outputs = _stamped(failure.outputs, old.facts["entry"])
            raise

    async def delete(self, request: Request, old: Stored) -> None:
        if self._delete_guard.entries(old.id) - {old.facts["entry"]}:
            # A refusal would only put it off: the engine tries again at the next `up`.
            request.tell("warning", "not deleted, since another entry of this stack stands for the same thing")
            if isinstance(self._resource, KnowsEntries):
                await self._resource.note_entry(request, old, False)
        else:
            await self._resource.delete(request, old)
