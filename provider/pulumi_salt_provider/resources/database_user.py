"""The DatabaseUser resource."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any, cast

from pulumi_salt_host.databases import object_operations as engines
from pulumi_salt_host.plan.planner import property_step
from pulumi_salt_host.plan.rules import Impact
from pulumi_salt_host.protocol.databases import ANY_HOST, BEYOND_DATABASES
from pulumi_salt_host.protocol.properties import DatabaseEngine, DatabaseInstanceUser
from pulumi_salt_provider.errors import InvalidInputs, ProviderError
from pulumi_salt_provider.framework.handler import Changes, Live
from pulumi_salt_provider.framework.objects import ObjectResource
from pulumi_salt_provider.framework.resource import FACTS, Request, Resource, Services, Stored
from pulumi_salt_provider.framework.values import Path, Values
from pulumi_salt_provider.models.database import DatabaseUser
from pulumi_salt_provider.resources.database_instance import rules
from pulumi_salt_provider.resources.in_engine import InEngineHandler
from pulumi_salt_provider.transport.caller import Caller

_KEYS = ("name", "password", "host", "databases")


def _user(wanted: dict[str, Any]) -> DatabaseInstanceUser:
    return cast(DatabaseInstanceUser, {name: wanted[name] for name in _KEYS if name in wanted})


def _declared(old: Stored) -> DatabaseInstanceUser:
    """Its outputs have what was changed by hand too."""
    return _user(old.outputs.plain | old.facts)


def _with_declared(live: Live, declared: dict[str, Any], secret: Collection[Path]) -> Live:
    hidden = {(FACTS, name) for name in declared if (name,) in secret}
    return replace(live, facts=live.facts | declared, secret_paths=live.secret_paths | hidden)


class UserHandler(InEngineHandler):
    model = DatabaseUser

    def wanted(self, inputs: Values, ignored: Collection[str] = ()) -> Any:
        defaults = {name: value for name, value in {"host": ANY_HOST, "databases": []}.items() if name not in ignored}
        return defaults | super().wanted(inputs, ignored)

    def name_of(self, wanted: dict[str, Any]) -> str:
        return f"{wanted['name']}@{wanted['host']}"

    def identity(self, stored: Stored) -> str:
        return " ".join([*(stored.outputs.plain[name] for name in ("name", *self.named_within)), stored.facts["host"]])

    async def names(self, minion: str, engine: DatabaseEngine | None) -> tuple[DatabaseEngine, Collection[str]]:
        return await self.at(minion).call(engines.list_database_users, engine)

    async def properties(self, minion: str, engine: DatabaseEngine, name: str) -> dict[str, Any]:
        name, _, host = name.rpartition("@") if engine == "MARIADB" and "@" in name else (name, "", ANY_HOST)
        host = Values({"minion": minion, "host": host}).typed(DatabaseUser)["host"]
        found = await self.at(minion).call(engines.read_database_user, engine, {"name": name, "host": host})
        if found is None:
            raise ProviderError(
                "the host part of this MariaDB account is written in a form that the provider does not use; rename "
                "the account with RENAME USER, and import it again"
            )
        return dict(found)

    async def live(self, properties: dict[str, Any], old: Stored | None = None) -> Live:
        is_declarable = not properties["host"].startswith("at ")
        host = properties["host"] if is_declarable else old.facts["host"] if old else ANY_HOST
        live = await super().live(properties, old)
        given = {name: value for name, value in live.properties.items() if not old or name in old.inputs.plain}
        given |= {"host": host} if "host" in given else {}
        given |= {"databases": [n for n in given["databases"] if n != BEYOND_DATABASES]} if "databases" in given else {}
        if old:
            same = {name for name, value in old.inputs.typed(DatabaseUser).items() if value == given.get(name)}
            given |= {n: v for n, v in old.inputs.plain.items() if n in same or n not in (*_KEYS, *self.named_within)}
        secret = old.inputs.secret_paths if old else frozenset(path for path in live.secret_paths if path[0] in given)
        declared = {"host": host, "databases": old.facts["databases"] if old else given["databases"]}
        return _with_declared(replace(live, inputs=Values(given, secret)), declared, secret)

    async def written(self, request: Request, made: Live, inputs: Values) -> Live:
        declared = {name: self.wanted(inputs)[name] for name in ("host", "databases")}
        return _with_declared(await super().written(request, made, inputs), declared, inputs.secret_paths)

    async def plan(
        self, request: Request, old: Stored, news: Values, ignored: Collection[str], checked: bool
    ) -> Changes:
        is_trusted = old.facts.get("imported") and not self.services.updates_after_import and not news.unknown
        if is_trusted:
            # An import could not read it, and such an engine fails one that shows a change.
            was, asked = old.outputs.plain, _user(self._to_send(old, news) | old.facts)
            found = await self.at(was["minion"]).call(engines.read_database_user, was["engine"], asked)
            is_trusted = "password" in (found or {})
        steps = (await super().plan(request, old, news, [*ignored, *["password"] * bool(is_trusted)], checked)).steps
        if "databases" not in {*news.unknown, *ignored}:
            changes = " and ".join(rules.grant_changes(old.outputs.plain["databases"], self.wanted(news)["databases"]))
            steps = [step for step in steps if step.change.property != "databases"]
            steps += [property_step("databases", f"it {changes}")] if changes else []
        # Nothing is lost with a user.
        steps = [replace(step, consented=True) for step in steps]
        if checked and steps and not any(step.impact is Impact.REPLACE for step in steps):
            wanted, minion = self._to_send(old, news), self.at(old.outputs.plain["minion"])
            await self.asking(request, news, lambda: self.check_new(minion, wanted, old.facts["host"]))
        return Changes(steps)

    async def check_new(self, minion: Caller, wanted: dict[str, Any], former_host: str | None = None) -> None:
        for problem in filter(None, (rules.name_problem(wanted["engine"], name) for name in wanted["databases"])):
            raise InvalidInputs(("databases", problem))
        to_come = sorted(self.services.databases.to_come[wanted["minion"]])
        await minion.call(engines.check_database_user, wanted["engine"], _user(wanted), former_host, to_come)

    async def make(self, minion: Caller, wanted: dict[str, Any]) -> dict[str, Any]:
        return dict(await minion.call(engines.put_database_user, wanted["engine"], _user(wanted), None, []))

    async def read(self, old: Stored) -> Live | None:
        was = old.outputs.plain
        if await self.is_gone(old):
            return None
        found = await self.at(was["minion"]).call(engines.read_database_user, was["engine"], _declared(old))
        return await self.live(dict(found), old) if found else None

    async def update(self, request: Request, old: Stored, news: Values, ignored: Collection[str]) -> Live:
        wanted, minion = self._to_send(old, news), self.at(old.outputs.plain["minion"], request)
        revoked = [] if "databases" in ignored else sorted({*old.outputs.plain["databases"]} - {*wanted["databases"]})
        made = await minion.call(engines.put_database_user, wanted["engine"], _user(wanted), old.facts["host"], revoked)
        return await self.written(request, await self.live(dict(made), old), news)

    async def drop(self, request: Request, old: Stored) -> None:
        was = old.outputs.plain
        await self.at(was["minion"], request).call(engines.drop_database_user, was["engine"], _declared(old))

    def _to_send(self, old: Stored, news: Values) -> dict[str, Any]:
        return dict(self.wanted(news)) | {name: old.outputs.plain[name] for name in ("name", *self.named_within)}


def resource(services: Services) -> Resource:
    return ObjectResource(UserHandler(services))
