"""What holds for every resource: when a Diff may speak, and which Delete must be skipped or refused."""

import secrets
from collections.abc import Collection
from dataclasses import replace
from functools import partial

from pulumi_salt_host.protocol.errors import HostError
from pulumi_salt_provider.errors import ProviderError
from pulumi_salt_provider.framework import drift, open_secrets, undelivered
from pulumi_salt_provider.framework.naming import Naming
from pulumi_salt_provider.framework.resource import (
    FACTS,
    STATE_FORMAT,
    Difference,
    PartialFailure,
    Request,
    Resource,
    Stored,
)
from pulumi_salt_provider.framework.values import Values
from pulumi_salt_provider.models import urns
from pulumi_salt_provider.transport.once import Once


def stamped(outputs: Values, entry: str) -> Values:
    """`entry` tells one entry of the state from another with the same id."""
    facts = {**outputs.plain.get(FACTS, {}), "format": STATE_FORMAT, "entry": entry}
    return replace(outputs, plain={**outputs.plain, FACTS: facts})


class Lifecycle:
    def __init__(self, resource: Resource) -> None:
        self._resource = resource
        self._guard = resource.services.delete_guard
        self._replacements = resource.services.planned.replacements
        self._stack_hosts = resource.services.stack_hosts
        self._validations = Once()
        self._checked: set[str] = set()
        # By URN: what goes before its replacement is made, and the inputs of what is still to be made.
        self._deleted_first: dict[str, Stored] = {}
        self._unmade: dict[str, Values] = {}

    async def check(self, request: Request, news: Values, olds: Values, naming: Naming) -> Values:
        inputs = await self._resource.check(request, news, olds, naming)
        for warning in open_secrets.warnings(inputs) if request.urn not in self._checked else ():
            request.tell("warning", warning)
        self._checked.add(request.urn)
        if not olds.plain:
            self._unmade[request.urn] = inputs
            # The engine deletes its dependants first, and those may be another provider's.
            if (old := self._deleted_first.get(request.urn)) and not inputs.unknown:
                await self._validate(request, inputs, old, may_write=False)
                self._replacements[request.urn] = partial(self._validate_once, request, inputs, old)
        return inputs

    async def diff(self, request: Request, old: Stored, news: Values, ignored: Collection[str]) -> Difference:
        checked = request.urn in self._checked
        self._unmade.pop(request.urn, None)
        undelivered.forget(request.urn, old.id)
        difference = await self._resource.diff(request, old, news, ignored, checked)
        if checked:
            self._claim(request, old)
            self._resource.services.planned.diffed[request.urn] = old.id
            if difference.problems:
                raise ProviderError("\n".join(difference.problems))
            if difference.delete_first:
                self._deleted_first[request.urn] = old
            difference.tell(request)
        return difference

    async def create(self, request: Request, inputs: Values, preview: bool) -> tuple[str, Values]:
        self._unmade.pop(request.urn, None)
        if preview:
            return "", await self._resource.preview_create(request, inputs)
        self._replacements.pop(request.urn, None)
        entry = secrets.token_hex(8)
        try:
            resource_id, outputs = await self._resource.create(request, inputs)
        except PartialFailure as failure:
            failure.outputs = stamped(failure.outputs, entry)
            self._claim(request, Stored(failure.id, inputs, failure.outputs))
            raise
        # A replacement may have taken the old one up, which the engine would now delete.
        self._claim(request, made := Stored(resource_id, inputs, stamped(outputs, entry)))
        self._stack_hosts.note(request.urn, self._resource.listings(made))
        return made.id, made.outputs

    async def read(self, request: Request, old: Stored) -> Stored | None:
        if old.facts:
            await self._stack_hosts.read_ahead(request.urn, self._resource.listings(old))
            found = await self._resource.read(request, old)
            if news := drift.line(old, found, *self._resource.compared(old, found)) if found else drift.GONE:
                request.tell("info", news)
            return found and replace(found, outputs=stamped(found.outputs, old.facts["entry"]))
        found = await self._resource.adopt(request, old.id)
        self._claim(request, found := replace(found, outputs=stamped(found.outputs, secrets.token_hex(8))))
        await self._resource.note_entry(request, found, True)
        self._stack_hosts.note(request.urn, self._resource.listings(found))
        return found

    async def update(
        self, request: Request, old: Stored, news: Values, ignored: Collection[str], preview: bool
    ) -> Values:
        update = self._resource.preview_update if preview else self._resource.update
        try:
            return stamped(await update(request, old, news, ignored), old.facts["entry"])
        except PartialFailure as failure:
            failure.outputs = stamped(failure.outputs, old.facts["entry"])
            raise

    async def delete(self, request: Request, old: Stored) -> None:
        if self._guard.entries(request.kind, self._resource.identity(old)) - {old.facts["entry"]}:
            # A refusal would only put it off: the engine tries again at the next `up`.
            request.tell("warning", "not deleted, since another entry of this stack stands for the same thing")
            await self._resource.note_entry(request, old, False)
            return
        # No Diff hears of `deleteBeforeReplace` or `--replace`.
        if request.urn in self._unmade:
            await self._validate_once(request, self._unmade[request.urn], old)
        for urn, validate in list(self._replacements.items()):
            try:
                await validate()
            except ProviderError as error:
                raise ProviderError(f'not deleted, since it may make way for "{urns.name_of(urn)}": {error}') from None
        await self._resource.delete(request, old)

    def _claim(self, request: Request, stored: Stored) -> None:
        self._guard.claim(request.kind, self._resource.identity(stored), stored.facts["entry"])

    async def _validate_once(self, request: Request, inputs: Values, old: Stored) -> None:
        await self._validations.ask(request.urn, lambda: self._validate(request, inputs, old, may_write=True))

    async def _validate(self, request: Request, inputs: Values, old: Stored, may_write: bool) -> None:
        try:
            await self._resource.validate(request, inputs, old, may_write)
        except HostError as error:
            raise ProviderError(f"its replacement could not be made, so it is not deleted: {error.message}") from None
