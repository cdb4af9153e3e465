"""What the provider asks of an instance's engine."""

from contextlib import suppress
from typing import Any, cast

from pulumi_salt_host.databases import instance_operations as instances
from pulumi_salt_host.plan.databases import is_older
from pulumi_salt_host.plan.unknowns import UNKNOWN, has_unknown
from pulumi_salt_host.protocol.databases import TITLES, Source, Told, WantedServer
from pulumi_salt_host.protocol.errors import SILENCE, Code, HostError
from pulumi_salt_provider.errors import InvalidInputs, ProviderError
from pulumi_salt_provider.fleet.databases import FoundBackup
from pulumi_salt_provider.framework.resource import Request, Services
from pulumi_salt_provider.framework.values import Values
from pulumi_salt_provider.resources.database_instance import state
from pulumi_salt_provider.resources.database_instance.rules import MACHINE
from pulumi_salt_provider.resources.database_instance.state import Instance
from pulumi_salt_provider.resources.guests import state as guest_state


def memory_of(news: Values) -> Any:
    """In MiB, from its flavor if need be."""
    return guest_state.wanted_of(state.inside(news, state.GUEST)).get("memory", UNKNOWN)


def _wanted(now: Instance, news: Values, source: Source | None = None) -> WantedServer:
    wanted = state.wanted_of(news)
    return WantedServer(
        id=now.id,
        engine=wanted["engine"],
        version=wanted.get("engineVersion"),
        memory=memory_of(news),
        size=wanted["size"],
        isOnDisk=now.origin["kind"] == MACHINE,
        isNew=not now.facts.get("hasData"),
        isReplica="replicaOf" in wanted,
        source=source,
        settings=wanted.get("settings", {}),
        allowedAddresses=wanted.get("allowedAddresses"),
        databases=wanted.get("databases", []),
        users=wanted.get("users", []),
        secretPaths=state.picked(news, state.OF_SERVER).listed_secrets,
    )


def _require_fit(name: str, wanted: dict[str, Any], engine: str, version: str | None) -> None:
    source = "the backup" if name == "restorePoint" else "the source instance"
    if wanted["engine"] not in (UNKNOWN, engine):
        raise InvalidInputs(
            (
                name,
                f"{source} holds {TITLES[engine]} data; give that engine, since an instance cannot take its data "
                "from another engine",
            )
        )
    if version and isinstance(given := wanted.get("engineVersion"), str) and is_older(given, version):
        raise InvalidInputs((name, f"{source} is from version {version}; give that engineVersion or a later one"))


class Server:
    def __init__(self, services: Services, request: Request) -> None:
        self._services = services
        self._request = request
        self._databases = services.databases
        self._reach = services.databases.reach(request.timeout, request.status)

    async def check_origin(self, news: Values) -> None:
        """Of one that is still to get its data."""
        wanted = state.wanted_of(news)
        if isinstance(wanted.get("restorePoint"), str):
            await self._backup(wanted)
        if isinstance(name := wanted.get("replicaOf"), str) and name not in self._services.planned.changed:
            note = (await self._databases.instance(name, "replicaOf"))[1]
            _require_fit("replicaOf", wanted, note["engine"], None)
            if "source" in note:
                raise InvalidInputs(("replicaOf", "that is a replica itself; give the instance that it replicates"))
        if not wanted.keys() & {"restorePoint", "replicaOf"} and not has_unknown(users := wanted.get("users", [])):
            for user in (user for user in users if "password" not in user):
                raise InvalidInputs(("users", f'"{user["name"]}" is new, and needs a password'))

    async def restarting(self, now: Instance, news: Values) -> list[str] | None:
        """Has the engine refuse what it would. None if it cannot tell which settings need a restart."""
        wanted = _wanted(now, news)
        if has_unknown(wanted) or not (now.guest and now.facts.get("hasData")):
            return None
        if now.guest.outputs.plain.get("powerState") != "RUNNING":
            return None
        with self._request.warning_of_silence():
            try:
                return await self._reach(now.minion).call(instances.check_instance, wanted)
            except HostError as error:
                if error.code is not Code.STOPPED:
                    raise
        return None

    async def read(self, now: Instance, is_import: bool = False) -> None:
        databases = None if is_import else [each["name"] for each in now.server.get("databases", [])]
        users = [
            {key: user[key] for key in ("name", "password") if key in user} for user in now.server.get("users", [])
        ]
        try:
            now.take(await self._reach(now.minion).call(instances.read_instance, now.id, databases, cast(Any, users)))
        except HostError as error:
            if error.code is not Code.STOPPED or is_import:
                raise
            now.status = "its engine does not run"
        # PostgreSQL has that in a file, which is not replicated.
        if (
            now.status == state.ACTIVE
            and now.origin["engine"] == "POSTGRESQL"
            and not await self._has_sources_access(now)
        ):
            now.status = "its source lets others in than it does"

    async def has_passwords(self, now: Instance, news: Values) -> bool:
        """Those that the program gives, which an import could not read."""
        users = state.wanted_of(news).get("users", [])
        if has_unknown(users) or now.guest is None:
            return False
        live = (await self._reach(now.minion).call(instances.read_instance, now.id, [], users))["users"]
        return {user["name"] for user in users if "password" in user} <= {u["name"] for u in live if "password" in u}

    async def _has_sources_access(self, now: Instance) -> bool:
        """A source that is away is told of in its own stack."""
        if note := await self._databases.note_of(source := now.facts.get("source", "")):
            with suppress(HostError):
                theirs = await self._reach(note["minion"]).call(instances.read_access, source)
                return theirs == await self._reach(now.minion).call(instances.read_access, now.id)
        return True

    async def converge(self, now: Instance, news: Values, told: Told) -> None:
        wanted, minion, source = state.wanted_of(news), self._reach(now.minion), None
        if "restorePoint" in wanted and not now.facts.get("hasData"):
            backup = await self._backup(wanted)
            if at := await minion.call(instances.prepare_restore, _wanted(now, news)):
                _require_fit(
                    "restorePoint",
                    wanted | {"engineVersion": at["version"]},
                    wanted["engine"],
                    backup.kept["engineVersion"],
                )
                await self._databases.restore(self._reach, backup, now.minion, now.id, at)
        if "replicaOf" in wanted:
            source = await self._admission(now, wanted["replicaOf"])
        now.take(await minion.call(instances.converge_instance, _wanted(now, news, source), told))
        if "replicaOf" not in wanted:
            await self.leave_source(now)

    async def leave_source(self, now: Instance) -> None:
        source = now.facts.pop("source", None)
        if source and (note := await self._databases.note_of(source)) and "lastBackup" not in note:
            try:
                await self._reach(note["minion"]).call(instances.dismiss_replica, source, now.id)
            except HostError as error:
                self._request.tell(
                    "warning",
                    "the source instance still has this replica's account, and keeps a replication log for it: "
                    f"{error.message}",
                )

    async def _admission(self, now: Instance, name: str) -> Source | None:
        """A replica can be changed while its source is down."""
        try:
            now.facts["source"], note = await self._databases.instance(now.facts.get("source", name), "replicaOf")
            return await self._reach(note["minion"]).call(instances.admit_replica, now.facts["source"], now.id)
        except (HostError, ProviderError) as error:
            is_away = not isinstance(error, HostError) or error.code in (*SILENCE, Code.STOPPED)
            if not (is_away and now.facts.get("hasData")):
                raise
            self._request.tell("warning", f"the source instance of this replica could not be reached: {error}")
            return None

    async def _backup(self, wanted: dict[str, Any]) -> FoundBackup:
        backup = await self._databases.backup(wanted["restorePoint"], "restorePoint")
        _require_fit("restorePoint", wanted, backup.kept["engine"], backup.kept["engineVersion"])
        return backup
