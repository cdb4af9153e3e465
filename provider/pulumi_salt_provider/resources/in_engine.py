"""What `Database` and `DatabaseUser` share: the engine on a minion, an id, and a note on the master."""

from abc import abstractmethod
from collections.abc import Awaitable, Callable, Collection
from dataclasses import replace
from typing import Any, cast

from pulumi_salt_host.core.files import file_name
from pulumi_salt_host.protocol.databases import TITLES, KeptOnMaster
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.properties import DatabaseEngine
from pulumi_salt_host.protocol.words import described, nearest, stack_of
from pulumi_salt_provider.errors import InvalidInputs, ProviderError
from pulumi_salt_provider.fleet.databases import INSTANCE
from pulumi_salt_provider.framework.handler import Handler, Live
from pulumi_salt_provider.framework.naming import filled
from pulumi_salt_provider.framework.resource import Request, Stored
from pulumi_salt_provider.framework.values import Values, as_paths
from pulumi_salt_provider.transport.caller import Caller


def id_of(kind: str, minion: str, engine: str, name: str) -> str:
    """Without the name, which may be secret."""
    return f"{minion}/{file_name(f'{kind} {engine} {name}')[:16]}"


def belongs_to_another(request: Request, old: Stored, owner: str) -> bool:
    """Then it is not deleted. The fact `stack` is the name that this stack had at its last write."""
    if stack_of(owner) in (stack_of(request.urn), old.facts["stack"]):
        return False
    request.tell("warning", f"not deleted, since it belongs to {described(owner)}")
    return True


class InEngineHandler(Handler):
    named_within = ("minion", "engine")

    @abstractmethod
    async def names(self, minion: str, engine: DatabaseEngine | None) -> tuple[DatabaseEngine, Collection[str]]:
        """As an import id has them."""

    def name_of(self, wanted: dict[str, Any]) -> str:
        return str(wanted["name"])

    @abstractmethod
    async def check_new(self, minion: Caller, wanted: dict[str, Any]) -> None: ...

    @abstractmethod
    async def make(self, minion: Caller, wanted: dict[str, Any]) -> dict[str, Any]:
        """Or finishes it."""

    @abstractmethod
    async def properties(self, minion: str, engine: DatabaseEngine, name: str) -> dict[str, Any]: ...

    @abstractmethod
    async def drop(self, request: Request, old: Stored) -> None: ...

    def at(self, minion: str, request: Request | None = None) -> Caller:
        reach = self.services.databases.reach
        return (reach(request.timeout, request.status) if request else reach())(minion)

    async def live(self, properties: dict[str, Any], old: Stored | None = None) -> Live:
        properties = properties | {name: old.outputs.plain[name] for name in self.named_within} if old else properties
        object_id = old.id if old else self._id(properties)
        note = await self.services.databases.note_of(object_id)
        facts = {"stack": old.facts["stack"] if old else ""}
        return Live(object_id, properties, facts, as_paths(note["secretPaths"] if note else []))

    async def is_gone(self, old: Stored) -> bool:
        """With its minion. An instance's data outlives the guest that is that minion."""
        minion = old.outputs.plain["minion"]
        if await self.services.minions.is_accepted(minion):
            return False
        notes = (await self.services.databases.notes())[0].values()
        if any(note["kind"] == INSTANCE and note.get("minion") == minion for note in notes):
            raise ProviderError(
                f'the instance on "{minion}" has no guest at the moment. Run `pulumi up` to create its VM or '
                "container again"
            )
        return True

    async def written(self, request: Request, made: Live, inputs: Values) -> Live:
        await self.note(request, made.id, made.properties, inputs)
        return replace(made, facts=made.facts | {"stack": stack_of(request.urn)})

    async def check(self, request: Request, inputs: Values, olds: Values) -> Values:
        notes, unconfirmed = await self.services.databases.notes()
        if olds.plain or not filled(inputs):
            return inputs
        # A create that was cut short has drawn its name already.
        names = (notes[key]["name"] for key in unconfirmed if notes[key]["owner"] == request.urn)
        return Values(inputs.plain | {"name": next(names, inputs.plain["name"])}, inputs.secret_paths)

    async def asking(self, request: Request, inputs: Values, question: Callable[[], Awaitable[object]]) -> None:
        """In a preview, where the minion or its engine may be still to come."""
        minions = self.services.minions
        if inputs.unknown or inputs.plain["minion"] in minions.untestable:
            return
        with request.warning_of_silence():
            try:
                await question()
            except HostError as error:
                if not (error.code is Code.STOPPED and inputs.plain["minion"] in minions.configured):
                    raise

    async def preview_create(self, request: Request, inputs: Values) -> None:
        async def question() -> None:
            await self.check_new(self.at(inputs.plain["minion"]), await self._unless_taken(request, inputs))

        await self.asking(request, inputs, question)

    async def validate(self, request: Request, inputs: Values, old: Stored, may_write: bool) -> None:
        wanted = self.wanted(inputs)
        engine, _ = await self.names(wanted["minion"], wanted.get("engine"))
        await self.check_new(self.at(wanted["minion"]), wanted | {"engine": engine})

    async def create(self, request: Request, inputs: Values) -> Live:
        wanted = await self._unless_taken(request, inputs)
        minion = self.at(wanted["minion"], request)
        await self.check_new(minion, wanted)
        await self.note(request, self._id(wanted), wanted, inputs, is_confirmed=False)
        return await self.live(await self.make(minion, wanted) | {name: wanted[name] for name in self.named_within})

    async def confirm(self, request: Request, made: Live, inputs: Values) -> Live:
        return await self.written(request, made, inputs)

    async def note(
        self, request: Request, object_id: str, properties: dict[str, Any], inputs: Values, is_confirmed: bool = True
    ) -> None:
        kept = KeptOnMaster(kind=self.model.__name__, owner=request.urn, secretPaths=inputs.listed_secrets)
        kept.update(cast(KeptOnMaster, {name: properties[name] for name in ("name", *self.named_within)}))
        await self.services.databases.note(object_id, kept, is_confirmed)

    async def find(self, import_id: str) -> Live:
        minion, _, name = import_id.partition("/")
        if not name:
            raise ProviderError("the import id is MINION/NAME, or MINION/ENGINE/NAME")
        first, _, rest = name.partition("/")
        given, name = (cast(DatabaseEngine, first.upper()), rest) if rest and first.upper() in TITLES else (None, name)
        if note := await self.services.databases.note_of(import_id):
            given, name = note["engine"], note["name"]
        engine, names = await self.names(minion, given)
        found = [each for each in names if each == name] or [each for each in names if each.rpartition("@")[0] == name]
        if len(found) != 1:
            raise ProviderError(
                f'"{minion}" has {"several" if found else "no"} "{name}". {nearest(name, found or names)}'
            )
        return await self.live(await self.properties(minion, engine, found[0]) | {"minion": minion, "engine": engine})

    async def delete(self, request: Request, old: Stored) -> None:
        note = await self.services.databases.note_of(old.id)
        if note and belongs_to_another(request, old, note["owner"]):
            return
        if await self.services.minions.is_accepted(old.outputs.plain["minion"]):
            await self.drop(request, old)
        await self.services.databases.note(old.id, None)

    def _id(self, properties: dict[str, Any]) -> str:
        return id_of(self.model.__name__, properties["minion"], properties["engine"], self.name_of(properties))

    async def _unless_taken(self, request: Request, inputs: Values) -> dict[str, Any]:
        """What is wanted, with its engine."""
        wanted: dict[str, Any] = self.wanted(inputs)
        if not await self.services.minions.is_accepted(wanted["minion"]):
            raise InvalidInputs(("minion", f'there is no minion "{wanted["minion"]}"; accept its key, or give another'))
        wanted["engine"], names = await self.names(wanted["minion"], wanted.get("engine"))
        notes, unconfirmed = await self.services.databases.notes()
        is_own = (key := self._id(wanted)) in unconfirmed and notes[key]["owner"] == request.urn
        if {wanted["name"], self.name_of(wanted)} & {*names} and not is_own:
            raise HostError(Code.CONFLICT, f'name: "{wanted["minion"]}" already has "{wanted["name"]}"')
        return wanted
