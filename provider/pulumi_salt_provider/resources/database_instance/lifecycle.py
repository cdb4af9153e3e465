"""The DatabaseInstance resource."""

import secrets
import uuid
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pulumi_salt_host.core.files import file_name
from pulumi_salt_host.plan.rules import Impact
from pulumi_salt_host.plan.unknowns import UNKNOWN
from pulumi_salt_host.protocol.databases import PORTS
from pulumi_salt_host.protocol.errors import HostError
from pulumi_salt_host.protocol.words import described, stack_of
from pulumi_salt_provider.errors import InvalidInputs, ProviderError
from pulumi_salt_provider.fleet.databases import INSTANCE
from pulumi_salt_provider.framework import undelivered
from pulumi_salt_provider.framework.delete_guard import own_folder
from pulumi_salt_provider.framework.naming import Naming, filled, with_name
from pulumi_salt_provider.framework.resource import Difference, PartialFailure, Request, Resource, Services, Stored
from pulumi_salt_provider.framework.values import Values, to_mib
from pulumi_salt_provider.models.database import DatabaseInstance
from pulumi_salt_provider.resources.database_instance import rules, state
from pulumi_salt_provider.resources.database_instance.parts import Parts
from pulumi_salt_provider.resources.database_instance.planning import Outlook, Planning, leaves_a_backup
from pulumi_salt_provider.resources.database_instance.server import Server
from pulumi_salt_provider.resources.database_instance.state import GUEST, SOURCE, Instance, joined, picked
from pulumi_salt_provider.resources.database_instance.writing import Writing
from pulumi_salt_provider.resources.guests import state as guest_state
from pulumi_salt_provider.resources.in_engine import belongs_to_another


@dataclass(frozen=True)
class _Earlier:
    """An instance that a create finds of its own resource."""

    found: Instance
    name: str
    is_in_state: bool
    """The engine replaces it, as for `--replace`. Otherwise a create was cut short."""


def _seen(urn: str, instance_id: str) -> Path:
    """No call tells a `--replace` from the create of another stack of the same name, so this machine remembers."""
    return own_folder() / f"instance-{file_name(f'{urn} {instance_id}')}"


class InstanceResource(Resource):
    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._kinds: dict[str, Parts] = {}
        self._outlooks: dict[str, Outlook] = {}
        self._earlier: dict[str, _Earlier] = {}
        # The URNs of those that Diff has replaced, since they are to start from other data.
        self._replaced: set[str] = set()

    async def check(self, request: Request, news: Values, olds: Values, naming: Naming) -> Values:
        inputs = with_name(request.name, news, olds, naming)
        if failures := [*rules.problems(inputs.with_unknowns(DatabaseInstance))]:
            raise InvalidInputs(*failures)
        if "kind" in inputs.unknown:
            raise InvalidInputs(
                ("kind", "give a value that is known in a preview, not an output that is still unknown")
            )
        if self.services.dispatcher.adapter.is_embedded:
            raise InvalidInputs(
                (
                    "host",
                    "a DatabaseInstance needs a Salt master for its guest to join; set apiUrl or masterConfig",
                )
            )
        origin, before = state.origin_of(inputs), state.inside(olds, GUEST)
        if olds.plain and str(olds.plain.get("kind", rules.MACHINE)).strip().upper() != origin["kind"]:
            # Diff refuses that, with the way to do it.
            return joined(inputs, picked(olds, [GUEST]))
        if not olds.plain:
            inputs, before = await self._check_new(request, inputs)
        of_guest = await self._parts(origin).check_guest(request, inputs, before)
        return joined(inputs, state.nested(GUEST, of_guest), await self._source_note(inputs, olds))

    async def diff(
        self, request: Request, old: Stored, news: Values, ignored: Collection[str], checked: bool
    ) -> Difference:
        planning = Planning(self.services, self._parts(old.outputs.plain), request)
        outlook = await planning.outlook(old, news, ignored, checked)
        if checked:
            self._outlooks[request.urn] = outlook
            self._replaced.update([request.urn] if outlook.difference.replaces else [])
            self._tell_replicas(old.id, news, old.outputs)
            _seen(request.urn, old.id).touch()
        return outlook.difference

    async def validate(self, request: Request, inputs: Values, old: Stored, may_write: bool) -> None:
        if request.urn in self._earlier:
            raise ProviderError(
                "deleteBeforeReplace would delete the instance's data. Remove that option: without it, only the "
                "instance's guest is replaced"
            )
        if state.origin_of(inputs)["kind"] == old.outputs.plain["kind"]:
            await self._parts(old.outputs.plain).validate_guest(request, Instance.of(old), inputs, may_write)

    async def preview_create(self, request: Request, inputs: Values) -> Values:
        parts, earlier = self._parts(state.origin_of(inputs)), self._earlier.get(request.urn)
        if earlier and earlier.is_in_state:
            await parts.validate_guest(request, earlier.found, inputs, may_write=False)
            request.tell("warning", "REPLACE: its guest is made anew. The data stays on its volume")
        if not (earlier or request.urn in self.services.planned.replacements):
            await parts.preview_create(request, inputs)
        self.services.planned.changed.setdefault(inputs.plain["name"], "RUNNING")
        known = inputs.public | dict.fromkeys(filled(inputs), UNKNOWN)
        if isinstance(engine := state.origin_of(inputs)["engine"], str):
            known["port"] = PORTS[engine]
        if not (filled(inputs) or inputs.unknown & {"name", "minion"}):
            known["minionId"] = guest_state.minion_id_of(guest_state.wanted_of(state.inside(inputs, GUEST)))
            self.services.minions.untestable[str(known["minionId"])] = "its guest is made first"
        secret = inputs.secret_paths | ({("minionId",)} if inputs.secret & {"name", "minion"} else set())
        return picked(Values(known, secret), known)

    async def create(self, request: Request, inputs: Values) -> tuple[str, Values]:
        origin, earlier = state.origin_of(inputs), self._earlier.pop(request.urn, None)
        parts, now = self._parts(origin), Instance(str(uuid.uuid4()), origin)
        writing = Writing(self.services, parts, request)
        if earlier and earlier.found.origin != origin:
            its_writing = Writing(self.services, self._parts(earlier.found.origin), request)
            await its_writing.delete(earlier.found, Values({"name": earlier.name}), leaves_a_backup=True)
        elif earlier:
            now = earlier.found
        is_heir = bool(earlier and earlier.is_in_state)
        now.facts |= {"generation": secrets.token_hex(8), "stack": stack_of(request.urn)}
        if is_heir:
            self._require_unclaimed(request, now)
            await parts.validate_guest(request, now, inputs, may_write=True)
            await parts.delete_guest(request, now)
        else:
            await writing.note(now, inputs, is_confirmed=False)
        failure = None
        try:
            await writing.converge(now, inputs, (), changes_volume=earlier is not None, may_restart=True)
        except (HostError, ProviderError) as error:
            if now.volume is None and not isinstance(error, HostError):
                await self.services.databases.note(now.id, None)
            if now.volume is None:
                raise
            # The state has its data already, under the entry that it replaces.
            if is_heir:
                raise ProviderError(
                    f"{error}. The instance's data is unchanged; run `pulumi refresh` and `up`"
                ) from None
            failure = str(error)
        _seen(request.urn, now.id).touch()
        with undelivered.confirming(request.urn, now.id, lambda: self.services.dispatcher.is_cancelled):
            await writing.note(now, inputs)
        return now.id, self._written(now, inputs, failure)

    async def read(self, request: Request, old: Stored) -> Stored | None:
        now, parts = Instance.of(old), self._parts(old.outputs.plain)
        await parts.read_volume(request, now)
        is_changed = await parts.read_guest(request, now)
        if now.volume is None and now.guest:
            raise ProviderError(
                "the instance's data volume is gone, but its guest still exists. Delete the instance, and declare a "
                "new one with a backup as its restorePoint"
            )
        if now.volume is None:
            return None
        if now.guest is None or now.guest.outputs.plain["powerState"] != "RUNNING":
            now.status = "its guest does not run" if now.guest else "its guest is gone"
        elif now.guest.facts.get("keyMissing"):
            now.status = "its minion key is gone"
        elif now.facts.get("hasData"):
            await Server(self.services, request).read(now)
            now.status = "its guest was changed" if is_changed and now.status == state.ACTIVE else now.status
        return Stored(old.id, state.refreshed_inputs(old, now), now.outputs(old.inputs))

    async def adopt(self, request: Request, import_id: str) -> Stored:
        instance_id, note = await self.services.databases.instance(import_id.rpartition("/")[2], "the import id")
        found = await self._parts(note["origin"]).find(request, instance_id, note)
        if found.guest is None:
            raise ProviderError(
                "no host has this instance's VM or container. Run `pulumi refresh` and `up` in the stack that owns "
                "the instance, and then import it"
            )
        await Server(self.services, request).read(found, is_import=True)
        if stack_of(note["owner"]) != stack_of(request.urn):
            request.tell(
                "warning", f"it belongs to {described(note['owner'])}, until an update of this stack takes it over"
            )
        found.facts |= {"imported": True, "stack": ""}
        return Stored(instance_id, inputs := state.imported_inputs(found), found.outputs(inputs))

    async def preview_update(self, request: Request, old: Stored, news: Values, ignored: Collection[str]) -> Values:
        now, outlook = Instance.of(old), self._outlooks[request.urn]
        changed, unknown = {*outlook.difference.properties}, set()
        if outlook.difference.has_work:
            of_guest = await self._parts(now.origin).preview_update(request, now, news, ignored)
            now.guest = Stored("", Values(), of_guest)
            is_settled = now.status == state.ACTIVE and "ipAddresses" in of_guest.plain.keys() - of_guest.unknown
            unknown |= set() if is_settled else {"hostname", "connectionUris"}
            unknown |= {"connectionUris", "users"} if "users" in changed or SOURCE in news.plain else set()
            unknown |= set() if now.facts.get("hasData") else {"caCertificate", "engineVersion"}
        now.status, outputs = state.ACTIVE, now.outputs(news)
        given = picked(news, changed - {*state.OF_GUEST, "databases"})
        unknown |= changed & {"databases"}
        plain = {name: value for name, value in outputs.plain.items() if name in news.plain or name not in changed}
        outputs = joined(
            Values(plain, outputs.secret_paths),
            Values(dict.fromkeys(unknown, UNKNOWN) | {"status": state.ACTIVE}),
            given,
        )
        self._tell_replicas(old.id, news, outputs)
        if isinstance(minion := outputs.plain.get("minionId"), str) and "databases" not in news.unknown:
            self.services.databases.to_come[minion] |= {each["name"] for each in news.plain.get("databases", [])}
        return outputs

    async def update(self, request: Request, old: Stored, news: Values, ignored: Collection[str]) -> Values:
        now, outlook, failure = Instance.of(old), self._outlooks[request.urn], None
        writing, note = (
            Writing(self.services, self._parts(now.origin), request),
            await self.services.databases.note_of(old.id),
        )
        now.facts.pop("imported", None)
        if outlook.difference.has_work or (note and note["owner"] != request.urn):
            try:
                may_restart = outlook.difference.impact > Impact.LIVE
                await writing.converge(now, news, ignored, outlook.changes_volume, may_restart)
            except (HostError, ProviderError) as error:
                failure = str(error)
        else:
            now.origin = state.origin_of(news)
        now.facts["stack"] = stack_of(request.urn)
        try:
            await writing.note(now, news)
        except HostError as error:
            failure = failure or str(error)
        return self._written(now, news, failure)

    async def delete(self, request: Request, old: Stored) -> None:
        now, note = Instance.of(old), await self.services.databases.note_of(old.id)
        if note and belongs_to_another(request, old, note["owner"]):
            return
        if note and note["generation"] != old.facts["generation"]:
            request.tell("warning", "not deleted, since its replacement has its data")
        else:
            await Writing(self.services, self._parts(now.origin), request).delete(
                now, old.outputs, leaves_a_backup(old)
            )
            _seen(request.urn, old.id).unlink(missing_ok=True)

    def comparable(self, stored: Stored) -> dict[str, Any]:
        own = {name: v for name, v in stored.outputs.public.items() if name not in (*state.SETTINGS, "connectionUris")}
        return to_mib(DatabaseInstance, own)

    def _parts(self, origin: dict[str, Any]) -> Parts:
        if origin["kind"] not in self._kinds:
            self._kinds[origin["kind"]] = Parts(self.services, origin["kind"])
        return self._kinds[origin["kind"]]

    async def _check_new(self, request: Request, inputs: Values) -> tuple[Values, Values]:
        """With the inputs that its guest had, if there is one already."""
        if "image" not in inputs.plain:
            raise InvalidInputs(
                (
                    "image",
                    "a new instance needs one; give a Debian or Ubuntu image, with or without the engine installed",
                )
            )
        earlier = await self._find_earlier(request, inputs)
        if not (earlier and earlier.is_in_state):
            await Server(self.services, request).check_origin(inputs)
        if earlier is None:
            return inputs, Values()
        self._earlier[request.urn] = earlier
        if earlier.found.origin != state.origin_of(inputs):
            return inputs, Values()
        inputs = replace(inputs, plain=inputs.plain | {"name": earlier.name}) if filled(inputs) else inputs
        return inputs, earlier.found.guest.inputs if earlier.found.guest else Values()

    async def _find_earlier(self, request: Request, inputs: Values) -> _Earlier | None:
        notes, unconfirmed = await self.services.databases.notes()
        for key, note in list(notes.items()):
            if (note["kind"], note["owner"]) != (INSTANCE, request.urn):
                continue
            is_in_state = key not in unconfirmed and key != undelivered.noted(request.urn)
            if is_in_state and request.urn in self._replaced:
                continue
            found = await self._parts(note["origin"]).find(request, key, note)
            if is_in_state and found.volume is None:
                continue
            if is_in_state and not _seen(request.urn, key).exists():
                raise ProviderError(
                    f'this resource has an instance on "{note["host"]}" already. If you are using `--replace`, first '
                    f"run a plain `pulumi preview` on this machine. Otherwise import {key}, or give the resource "
                    "another name"
                )
            if is_in_state:
                await self._check_heir(request, found, inputs)
            return _Earlier(found, note["name"], is_in_state)
        return None

    async def _check_heir(self, request: Request, found: Instance, inputs: Values) -> None:
        """No Diff judges what else the program has changed. A guest that is broken can be replaced all the same."""
        self._require_unclaimed(request, found)
        with suppress(HostError):
            if found.guest and found.guest.outputs.plain["powerState"] == "RUNNING":
                await Server(self.services, request).read(found, is_import=True)
        wanted = state.wanted_of(inputs)
        steps = rules.steps(found.live, wanted, None) if found.server else []
        takes = rules.takes_away(found.live, wanted)
        if takes or found.origin != state.origin_of(inputs) or any(step.refusal for step in steps):
            raise ProviderError(
                "`--replace` only gives the instance a new VM or container; make the other changes in an `up` of "
                "their own"
            )

    def _require_unclaimed(self, request: Request, found: Instance) -> None:
        if any(each == found.id and urn != request.urn for urn, each in self.services.planned.diffed.items()):
            raise ProviderError(
                "another resource of the program had this name before, and still owns the instance of that name; add "
                "this resource in a later `up`"
            )

    async def _source_note(self, inputs: Values, olds: Values) -> Values:
        if not isinstance(name := inputs.plain.get("replicaOf"), str):
            return Values()
        with suppress(InvalidInputs):
            if told := self.services.databases.for_replicas.get((await self.services.databases.instance(name, ""))[0]):
                return Values({SOURCE: told}, frozenset({(SOURCE,)}))
        return picked(olds, [SOURCE])

    def _tell_replicas(self, instance_id: str, news: Values, outputs: Values) -> None:
        told = {name: value for name, value in state.wanted_of(news).items() if name in ("users", "allowedAddresses")}
        self.services.databases.for_replicas[instance_id] = {
            "users": [],
            "hostname": outputs.plain.get("hostname", ""),
        } | told

    def _written(self, now: Instance, news: Values, failure: str | None) -> Values:
        outputs = now.outputs(news)
        if failure:
            raise PartialFailure(failure, now.id, outputs)
        self._tell_replicas(now.id, news, outputs)
        return outputs
