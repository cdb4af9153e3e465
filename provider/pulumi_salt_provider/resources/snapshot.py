"""The Snapshot resource. Its id is its guest's id and its name."""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from pulumi_salt_host.drivers import FAMILIES
from pulumi_salt_host.plan.rules import Impact
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import SnapshotList
from pulumi_salt_host.protocol.wire import APPLY
from pulumi_salt_host.protocol.words import nearest
from pulumi_salt_provider.errors import InvalidInputs, ProviderError
from pulumi_salt_provider.framework.naming import Naming, filled, with_name
from pulumi_salt_provider.framework.resource import FACTS, Difference, Request, Services, Stored
from pulumi_salt_provider.framework.values import UNKNOWN, Values, as_paths, with_secrets
from pulumi_salt_provider.models.snapshot import Snapshot
from pulumi_salt_provider.transport.dispatcher import new_item

_GUEST_ID = "__guestId"
_REPLACING = ("guest", "name", "includeMemory")


def _stored(host: str, listed: SnapshotList, name: str, inputs: Values, before: Values) -> Stored | None:
    snapshot = next((snapshot for snapshot in listed["snapshots"] if snapshot["name"] == name), None)
    if snapshot is None:
        return None
    remembered = {*listed.get("secret", {}).get(name, []), *(["guest"] if listed.get("hasSecretGuestName") else [])}
    # By its id if its name is secret: the CLI cannot generate a program in which a secret refers to another resource.
    guest = listed["guestId"] if "guest" in remembered else listed["guestName"]
    live: dict[str, Any] = {**snapshot, "host": host, "guest": inputs.plain.get("guest", guest)}
    facts = {"machine": listed["machine"], "guestName": listed["guestName"], "driver": listed["driver"]}
    # For what the program gives, its word counts; for the rest, the host's.
    secret = inputs.secret_paths | as_paths([key] for key in remembered - {"guest", *inputs.plain})
    outputs = with_secrets(live | {"guestId": listed["guestId"], FACTS: facts}, inputs, before)
    derived = as_paths([[FACTS, "guestName"]] if "guest" in remembered | inputs.secret else [])
    outputs = Values(outputs.plain, outputs.secret_paths | secret | derived)
    live_inputs = {key: live.get(key, value) for key, value in inputs.plain.items()}
    live_inputs = live_inputs or {key: value for key, value in live.items() if value != ""}
    return Stored(f"{listed['guestId']}/{name}", Values(live_inputs, secret), outputs)


def _written(host: str, listed: SnapshotList, inputs: Values, before: Values) -> Stored:
    stored = _stored(host, listed, listed["snapshots"][0]["name"], inputs, before)
    assert stored
    return stored


def _secrecy(secret: set[str]) -> dict[str, list[str]]:
    """Nothing without secrets, so that an older host package will do."""
    names = sorted(secret & {"guest", "description", "includeMemory"})
    return {"secret": names} if names else {}


class SnapshotResource:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._dispatcher = services.dispatcher

    async def check(self, request: Request, news: Values, olds: Values, naming: Naming) -> Values:
        inputs = with_name(request.name, news, olds, naming)
        wanted = inputs.typed(Snapshot)
        if "name" in inputs.secret:
            raise InvalidInputs(("name", "it is part of the id, which is never secret; give a plain one"))
        if "host" in wanted and wanted["host"] != olds.plain.get("host"):
            try:
                await self._dispatcher.require_host(wanted["host"])
            except HostError as error:
                raise InvalidInputs(("host", error.message)) from None
        if not olds.plain:
            request.tell("info", "a guest that runs is paused while its snapshot is taken")
        elif wanted.keys() >= {"host", "guest"} and wanted["guest"] != olds.plain.get("guest"):
            # It may be the same guest under a new name. In a preview, the host does not know that name yet.
            with suppress(HostError):
                found = await self._listed(wanted["host"], wanted["guest"])
                return Values(inputs.plain | {_GUEST_ID: found["guestId"]}, inputs.secret_paths)
        return inputs

    async def diff(
        self, request: Request, old: Stored, news: Values, ignored: Collection[str], checked: bool
    ) -> Difference:
        live = old.outputs.plain
        wanted = news.typed(Snapshot) | dict.fromkeys(news.unknown, UNKNOWN)
        if wanted["guest"] in (live["guestId"], old.facts["guestName"]):
            del wanted["guest"]
        is_renamed = news.plain.get(_GUEST_ID) == live["guestId"]
        changed = [
            name
            for name, value in wanted.items()
            if value != live.get(name) and name not in (*ignored, *filled(news)) and "*" not in ignored
        ]
        replaces = [name for name in changed if name in _REPLACING and (checked or name not in news.unknown)]
        replaces = [name for name in replaces if not (name == "guest" and is_renamed)]
        if not replaces:
            changed += sorted(news.secret - old.outputs.secret - set(changed))
            return Difference(changed, summary=f"LIVE: {', '.join(changed)} changes" if changed else "")
        summary = f"REPLACE: {', '.join(replaces)} changes: a new snapshot is taken, and the old one is lost"
        limit, problems = self._services.max_impact, []
        if limit is not None and limit < Impact.REPLACE and set(replaces) - news.unknown:
            problems = [f"{summary}. That is above the provider's maxImpact {limit.name}."]
        keeps_its_id = replaces == ["includeMemory"] and not filled(news)
        return Difference(changed, replaces, keeps_its_id, False, Impact.REPLACE, summary, problems)

    def preview_create(self, request: Request, inputs: Values) -> Values:
        return Values(inputs.public | dict.fromkeys(filled(inputs), UNKNOWN), inputs.secret_paths)

    async def create(self, request: Request, inputs: Values) -> tuple[str, Values]:
        wanted = inputs.typed(Snapshot)
        host, name = wanted["host"], wanted["name"]
        driver = (await self._listed(host, wanted["guest"]))["driver"]
        try:
            listed = await self._write(
                request, host, driver, "create_snapshot", owner=request.urn, wanted=wanted, **_secrecy(inputs.secret)
            )
        except HostError as error:
            if error.code is Code.CONFLICT:
                command = request.import_command(f"{host}/{wanted['guest']}/{name}")
                raise ProviderError(f"{error.message}. Give another name, or take it over: {command}") from None
            raise
        await self._dispatcher.write(host, "confirm_snapshot", driver=driver, guest_id=listed["guestId"], name=name)
        stored = _written(host, listed, inputs, Values())
        return stored.id, stored.outputs

    async def read(self, request: Request, old: Stored) -> Stored | None:
        guest_id, name = old.id.split("/", 1)
        if not (host := await self._host_of(old)):
            return None
        listed = await self._dispatcher.read(host, "list_snapshots", driver=old.facts["driver"], guest=guest_id)
        return _stored(host, listed, name, old.inputs, old.outputs)

    async def adopt(self, request: Request, import_id: str) -> Stored:
        host, _, rest = import_id.partition("/")
        guest, _, name = rest.partition("/")
        if not name:
            raise ProviderError("the import id of a snapshot is HOST/GUEST/NAME")
        listed = await self._listed(host, guest)
        if stored := _stored(host, listed, name, Values(), Values()):
            return stored
        names = [snapshot["name"] for snapshot in listed["snapshots"]]
        raise ProviderError(f'the guest has no snapshot "{name}". {nearest(name, names)}')

    def preview_update(self, request: Request, old: Stored, news: Values, ignored: Collection[str]) -> Values:
        given = {name: value for name, value in news.public.items() if name not in filled(news)}
        return with_secrets(old.outputs.plain | given, news, old.outputs)

    async def update(self, request: Request, old: Stored, news: Values, ignored: Collection[str]) -> Values:
        (guest_id, name), wanted = old.id.split("/", 1), news.typed(Snapshot)
        description = wanted.get("description", old.outputs.plain["description"])
        listed = await self._write(
            request,
            wanted["host"],
            old.facts["driver"],
            "update_snapshot",
            guest_id=guest_id,
            name=name,
            description=description,
            **_secrecy(news.secret | (old.outputs.secret - wanted.keys())),
        )
        return _written(wanted["host"], listed, news, old.outputs).outputs

    async def delete(self, request: Request, old: Stored) -> None:
        (guest_id, name), host = old.id.split("/", 1), old.outputs.plain["host"]
        driver = old.facts["driver"]
        try:
            await self._write(request, host, driver, "delete_snapshot", guest_id=guest_id, name=name)
        except HostError as error:
            if error.code is not Code.ABSENT:
                raise
            self._services.hosts[driver].note_write(host)
            if moved_to := await self._host_of(old):
                await self._write(request, moved_to, driver, "delete_snapshot", guest_id=guest_id, name=name)

    async def _listed(self, host: str, guest: str) -> SnapshotList:
        """Under whichever driver has the guest."""
        asked = (self._dispatcher.read(host, "list_snapshots", driver=name, guest=guest) for name in FAMILIES)
        answers = await asyncio.gather(*asked, return_exceptions=True)
        found: list[SnapshotList] = [answer for answer in answers if not isinstance(answer, BaseException)]
        if len(found) > 1:
            raise ProviderError(f'guest: both a virtual machine and a container are named "{guest}"; give its id')
        if not found:
            less_telling = {Code.NO_DRIVER: 2, Code.ABSENT: 1}
            raise min(answers, key=lambda error: less_telling.get(error.code, 0) if isinstance(error, HostError) else 0)
        return found[0]

    async def _host_of(self, old: Stored) -> str | None:
        outputs = old.outputs.plain
        found = await self._services.hosts[old.facts["driver"]].find(
            outputs["guestId"], outputs["host"], old.facts["machine"]
        )
        return found[0] if found else None

    async def _write(self, request: Request, host: str, driver: str, operation: str, **arguments: Any) -> SnapshotList:
        item = new_item(operation, {"driver": driver, **arguments}, request.timeout)
        listed: SnapshotList = await self._dispatcher.call(host, APPLY, item, request.status)
        return listed
