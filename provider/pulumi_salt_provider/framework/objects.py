"""Every kind of resource that is no guest: names, consent, secrecy, previews, import and crash repair."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pulumi_salt_host.plan.planner import Plan, Step, property_step
from pulumi_salt_host.plan.rules import BOOKKEEPING, Impact
from pulumi_salt_host.plan.unknowns import UNKNOWN
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.salt.master.stacks import Listing
from pulumi_salt_provider.errors import ProviderError
from pulumi_salt_provider.framework import consent, undelivered
from pulumi_salt_provider.framework.handler import Handler, Live
from pulumi_salt_provider.framework.naming import Naming, filled, with_name
from pulumi_salt_provider.framework.resource import FACTS, Difference, PartialFailure, Request, Resource, Stored
from pulumi_salt_provider.framework.values import Values, respelt, to_mib, to_text, with_secrets
from pulumi_salt_provider.models.base import Mark
from pulumi_salt_provider.models.shapes import marked, properties_of


class ObjectResource(Resource):
    def __init__(self, handler: Handler) -> None:
        super().__init__(handler.services)
        self._handler = handler
        self._model = handler.model
        self._settings = marked(handler.model, Mark.SETTING)
        self._is_named = "name" in properties_of(handler.model)

    async def check(self, request: Request, news: Values, olds: Values, naming: Naming) -> Values:
        inputs = self._with_marks(with_name(request.name, news, olds, naming) if self._is_named else news)
        # Beside a minion, a host is where a user connects from.
        host = inputs.typed(self._model).get("host")
        if "minion" not in inputs.plain and host not in (None, olds.plain.get("host")):
            await self.services.require_host(host)
        return await self._handler.check(request, inputs, olds)

    async def diff(
        self, request: Request, old: Stored, news: Values, ignored: Collection[str], checked: bool
    ) -> Difference:
        changes = await self._handler.plan(request, old, news, ignored, checked)
        steps = [step for step in changes.steps if step.impact is Impact.REPLACE and not step.change.unknown]
        steps = steps or [*changes.steps, *self._recorded(old, news, changes.steps)]
        found = consent.judged(Plan(tuple(steps)), news, self.services.max_impact, (), checked)
        keeps_its_name = (
            self._is_named and not filled(news) and not {"name", *self._handler.named_within} & {*found.replaces}
        )
        if found.replaces and keeps_its_name:
            self._handler.foresee(request, old.id, None)
        return replace(
            found,
            properties={*found.properties} - {""},
            delete_first=bool(found.replaces) and keeps_its_name,
            has_work=changes.has_work,
        )

    async def validate(self, request: Request, inputs: Values, old: Stored, may_write: bool) -> None:
        await self._handler.validate(request, inputs, old, may_write)

    async def preview_create(self, request: Request, inputs: Values) -> Values:
        if not (undelivered.noted(request.urn) or request.urn in self.services.planned.replacements):
            try:
                await self._handler.preview_create(request, inputs)
            except HostError as error:
                if error.code is not Code.CONFLICT:
                    raise
                # An object does not tell whose it is, and `--replace` looks like a create.
                request.tell("warning", f"{error.message}. Unless this run deletes that first, `up` fails")
        self._handler.foresee(request, f"new {request.urn}", inputs)
        return Values(inputs.public | dict.fromkeys(filled(inputs), UNKNOWN), inputs.secret_paths)

    async def create(self, request: Request, inputs: Values) -> tuple[str, Values]:
        names = (inputs.plain.get(name) for name in (*self._handler.named_within, "name"))
        if earlier := await self._undelivered(request, inputs):
            made = await self._handler.update(request, earlier, inputs, ())
        else:
            with request.advising_import("/".join(filter(None, names))):
                made = await self._handler.create(request, inputs)
        with undelivered.confirming(request.urn, made.id, lambda: self.services.dispatcher.is_cancelled):
            made = await self._handler.confirm(request, made, inputs)
        return made.id, self._written(request, made, inputs, Values())

    async def read(self, request: Request, old: Stored) -> Stored | None:
        if (live := await self._handler.read(old)) is None:
            return None
        outputs = self._outputs(live, old.inputs, old.outputs, is_imported=old.facts.get("imported", False))
        # The provider's own notes and the settings are no part of the object.
        notes = {
            name: v for name, v in old.inputs.plain.items() if name in self._settings or name not in old.inputs.public
        }
        # What means the same keeps the program's spelling.
        same = {n for n, value in old.inputs.typed(self._model).items() if value == live.properties.get(n)}
        given = (name for name in old.inputs.public if name in outputs.plain)
        inputs = {name: (old.inputs if name in same else outputs).plain[name] for name in given} | notes
        return Stored(old.id, live.inputs or Values(inputs, old.inputs.secret_paths), outputs)

    async def adopt(self, request: Request, import_id: str) -> Stored:
        live = await self._handler.find(import_id)
        given = {name: v for name, v in live.properties.items() if name in properties_of(self._model) and v != ""}
        secret = frozenset(path for path in live.secret_paths if path[0] in given)
        inputs = live.inputs or Values(to_text(self._model, given), secret)
        return Stored(live.id, inputs, self._outputs(live, inputs, Values(), is_imported=True))

    async def note_entry(self, request: Request, stored: Stored, is_present: bool) -> None:
        if is_present:
            await self._handler.note_import(request, stored)

    async def preview_update(self, request: Request, old: Stored, news: Values, ignored: Collection[str]) -> Values:
        wanted = self._handler.wanted(news, [*ignored, *filled(news)])
        plain = {name: value for name, value in old.outputs.plain.items() if name not in self._settings}
        plain |= respelt(self._model, self._handler.after_update(old, wanted), news) | self._settings_of(news)
        outputs = with_secrets(plain, news, old.outputs)
        self._handler.foresee(request, old.id, outputs)
        return outputs

    async def update(self, request: Request, old: Stored, news: Values, ignored: Collection[str]) -> Values:
        return self._written(request, await self._handler.update(request, old, news, ignored), news, old.outputs)

    async def delete(self, request: Request, old: Stored) -> None:
        await self._handler.delete(request, old)

    def listings(self, stored: Stored) -> list[Listing]:
        return self._handler.listings(stored)

    def identity(self, stored: Stored) -> str:
        return self._handler.identity(stored)

    def comparable(self, stored: Stored) -> dict[str, Any]:
        own = {name: value for name, value in self._handler.comparable(stored).items() if name not in self._settings}
        return to_mib(self._model, own)

    def _recorded(self, old: Stored, news: Values, steps: list[Step]) -> list[Step]:
        """What changes in the state alone."""
        before, after, is_imported = self._settings_of(old.inputs), self._settings_of(news), old.facts.get("imported")
        # An import has no settings to compare with, and the engine keeps the program's without an update.
        notes = {n: f"{n} changes" for n in self._settings if before.get(n) != after.get(n) and not is_imported}
        if self.services.updates_after_import or not is_imported:
            notes |= {name: f"{name} is marked secret" for name in sorted(news.exposed_in(old.outputs))}
        told = {step.change.property for step in steps}
        return [property_step(name, note, reason=BOOKKEEPING) for name, note in notes.items() if name not in told]

    async def _undelivered(self, request: Request, inputs: Values) -> Stored | None:
        """One that an earlier create made, and could not hand to the engine."""
        if not (self._is_named and (earlier := undelivered.noted(request.urn))):
            return None
        with suppress(HostError, ProviderError):
            found = await self.adopt(request, "/".join(filter(None, (inputs.plain.get("host"), earlier))))
            changes = await self._handler.plan(request, found, inputs, (), True)
            return None if any(step.impact > Impact.LIVE for step in changes.steps) else found
        return None

    def _written(self, request: Request, live: Live, inputs: Values, before: Values) -> Values:
        outputs = self._outputs(live, inputs, before)
        if live.failure:
            raise PartialFailure(live.failure, live.id, outputs)
        self._handler.foresee(request, live.id, outputs)
        return outputs

    def _outputs(self, live: Live, inputs: Values, before: Values, is_imported: bool = False) -> Values:
        facts = live.facts | ({"imported": True} if is_imported else {})
        plain = respelt(self._model, live.properties, inputs) | self._settings_of(inputs) | {FACTS: facts}
        # For what the program gives, its word counts; for the rest, the host's.
        remembered = {path for path in live.secret_paths if path[0] not in inputs.plain}
        return self._with_marks(Values(plain, with_secrets(plain, inputs, before).secret_paths | remembered))

    def _settings_of(self, inputs: Values) -> dict[str, Any]:
        return {name: value for name, value in inputs.with_unknowns(self._model).items() if name in self._settings}

    def _with_marks(self, values: Values) -> Values:
        always = {(name,) for name in marked(self._model, Mark.SECRET) if name in values.plain}
        return Values(values.plain, values.secret_paths | always)
