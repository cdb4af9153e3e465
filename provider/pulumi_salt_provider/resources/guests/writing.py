"""One create, update or deletion of a guest, across its hosts and the master."""

import uuid
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any, cast

from pulumi_salt_host.guests import operations as guests
from pulumi_salt_host.guests import returning
from pulumi_salt_host.guests.console import console_tail
from pulumi_salt_host.guests.ownership import note_import
from pulumi_salt_host.plan.changes import Kind
from pulumi_salt_host.plan.rules import Impact
from pulumi_salt_host.protocol.errors import SILENCE, Code, HostError
from pulumi_salt_host.protocol.messages import (
    ROOT_DISK,
    SINCE_REBUILD,
    GuestView,
    Intent,
    Item,
    Known,
    LedgerEntry,
    WriteResult,
    as_failure,
)
from pulumi_salt_host.protocol.objects import VOLUME
from pulumi_salt_host.protocol.properties import GuestProperties
from pulumi_salt_host.protocol.words import stack_of
from pulumi_salt_provider.errors import ProviderError
from pulumi_salt_provider.fleet.hosts import Hosts
from pulumi_salt_provider.fleet.joining import FailedMinion, Joining, SilentMinion
from pulumi_salt_provider.fleet.moving import Mover
from pulumi_salt_provider.fleet.rolling import Member
from pulumi_salt_provider.framework import undelivered
from pulumi_salt_provider.framework.resource import PartialFailure, Request, Services, Stored
from pulumi_salt_provider.framework.values import Values
from pulumi_salt_provider.resources.guests import state
from pulumi_salt_provider.resources.guests.addresses import with_declared
from pulumi_salt_provider.resources.guests.auto_addresses import AutoAddresses
from pulumi_salt_provider.resources.guests.diff import UpdatePlan
from pulumi_salt_provider.resources.guests.validation import advising_install
from pulumi_salt_provider.resources.guests.volumes import GuestVolumes
from pulumi_salt_provider.transport.caller import Caller


class _Kept(Exception):
    """Its host has left the guest to another entry of the stack."""


def _fail(result: WriteResult, error: HostError | ProviderError) -> None:
    result.setdefault("failure", as_failure(HostError(Code.FAILED, str(error))))


def _outputs(result: WriteResult, host: str, urn: str, inputs: Values, old: Stored | None) -> Values:
    view, failure = result["guest"], result.get("failure")
    live = with_declared(state.live_properties(view, host, inputs, old), old.outputs.plain if old else None)
    unrecorded = [name for name in (old.facts.get("unrecorded", []) if old else []) if name not in live]
    facts = {**view["facts"], "unrecorded": unrecorded, "stack": stack_of(urn)} | (
        {"unfinished": True} if failure else {}
    )
    outputs = state.outputs_of(live, facts, inputs, old)
    if failure:
        raise PartialFailure(failure["message"], view["id"], outputs)
    return outputs


class Writing:
    def __init__(self, hosts: Hosts, services: Services, request: Request) -> None:
        self._driver = hosts.driver
        self._services = services
        self._hosts = hosts
        self._request = request
        self._volumes = GuestVolumes(hosts.guest_kind, services)
        self._last_item = ""
        self._known: Known = {}

    async def create(self, host: str, inputs: Values) -> tuple[str, Values]:
        request, intent = self._request, await self._with_salt_series(state.intent_of(self._request.urn, inputs))
        forerunners = []
        if "minion" in intent["wanted"]:
            forerunners = await self._services.keys.forerunners(request.urn, str(state.minion_id_of(intent["wanted"])))
        if earlier := undelivered.noted(request.urn):
            self._known = {"undelivered": earlier, "isNotedEarly": undelivered.is_early(request.urn)}
        elif self._may_save_a_job(intent):
            self._known = {"notedId": str(uuid.uuid4())}
        addresses = AutoAddresses(self._services, request, self._driver)
        with request.advising_import(f"{host}/{intent['wanted']['name']}"):
            async with addresses.giving(host, intent) as intent:
                result = await self._volumes.taking(request, host, lambda: self._create_on(host, intent))
        guest_id, item_id = result["guest"]["id"], self._last_item
        await self._warn_of_twins(host, result, was_placed="host" not in inputs.plain)
        if "minion" in intent["wanted"]:
            await self._accept_key(host, result, forerunners)
            if "failure" not in result:
                result = await self._at(host).call(guests.finish_create, guest_id, item_id, intent)
                item_id = self._last_item
        await self._await_return(host, result, intent)
        # Without this, the id must not reach the engine.
        with undelivered.confirming(request.urn, guest_id, lambda: self._services.dispatcher.is_cancelled):
            if result["guest"]["facts"].get("unconfirmed"):
                await self._hosts.at(host).call(guests.confirm, guest_id, item_id)
            await addresses.settle(host, result["guest"])
        result["guest"]["facts"].pop("unconfirmed", None)
        return guest_id, _outputs(result, host, request.urn, inputs, None)

    async def update(self, old: Stored, news: Values, ahead: UpdatePlan) -> Values:
        self._known = state.known_of(self._request.urn, old)
        intent, is_away, turn = await self._with_salt_series(ahead.intent), bool(old.facts.get("away")), None
        if group := intent["groups"].get("spread"):
            is_interrupted, is_moving = ahead.plan.impact > Impact.LIVE, bool(ahead.plan.changes(Kind.HOST))
            member = Member(group, old.id, self._request.name, is_away, is_interrupted, is_moving)
            turn = self._services.rolling.updating(member, self._request.status)
            intent = {**intent, "rolled": is_away or member.is_interrupted}
        addresses = AutoAddresses(self._services, self._request, self._driver, old)
        destination = intent["wanted"].get("host", old.outputs.plain["host"])
        async with turn or nullcontext(), addresses.giving(destination, intent) as intent:
            host, moved = await self._bring_to_host(old, intent, ahead)
            result: WriteResult
            try:
                with advising_install(ahead.plan):
                    result = await self._converge(host, old, intent, ahead)
            except (HostError, ProviderError) as error:
                if moved is None:
                    raise
                # Or the state would name the host that it has left.
                result = {"guest": moved}
                _fail(result, error)
            try:
                await addresses.settle(host, result["guest"])
            except HostError as error:
                _fail(result, error)
            await self._accept_key(host, result, [])
            has_failed = await self._await_return(host, result, intent)
            may_roll_back = (
                result["guest"]["facts"].get("mayRollBack") and {ROOT_DISK, SINCE_REBUILD} & ahead.plan.wipes
            )
            if (has_failed and may_roll_back) or (
                "failure" in result and result["failure"]["code"] == Code.ROLLED_BACK
            ):
                result = await self._roll_back(host, old, result, intent)
            return _outputs(result, host, self._request.urn, news, old)

    async def delete(self, old: Stored) -> None:
        self._known, outputs = state.known_of(self._request.urn, old), old.outputs.plain
        try:
            await self._delete_guest(old)
        except _Kept as reason:
            self._request.tell("warning", str(reason))
            return
        await AutoAddresses(self._services, self._request, self._driver, old).free()
        if "minion" in outputs or "minion" in old.inputs.plain:
            known = {outputs["minionId"]: old.facts["minionKey"]} if "minionId" in outputs else {}
            await self._services.keys.delete(old.id, known)

    async def note_entry(self, stored: Stored, is_present: bool) -> None:
        host, resource = stored.outputs.plain["host"], self._request.urn if is_present else None
        try:
            await self._at(host).call(note_import, stored.id, stored.facts["entry"], resource)
        except HostError as error:
            if is_present and error.code is not Code.FORBIDDEN:
                raise

    def _may_save_a_job(self, intent: Intent) -> bool:
        """Whether the create's own job may confirm the guest. An enrolled one waits for its key first."""
        return not (self._services.dispatcher.adapter.is_embedded or "minion" in intent["wanted"])

    async def _create_on(self, host: str, intent: Intent) -> WriteResult:
        if "notedId" in self._known:
            undelivered.note_early(self._request.urn, self._known["notedId"])
        return await self._at(host).call(guests.create, self._request.urn, intent)

    async def _with_salt_series(self, intent: Intent) -> Intent:
        if "install" not in intent["wanted"].get("minion", {}):
            return intent
        return {**intent, "saltSeries": await self._services.keys.salt_series()}

    async def _bring_to_host(self, old: Stored, intent: Intent, ahead: UpdatePlan) -> tuple[str, GuestView | None]:
        """With the guest as it is there, if that is not the host that the state has."""
        stated, mover = old.outputs.plain["host"], self._mover(old.id)
        wanted = ahead.intent["wanted"].get("host", stated)
        if wanted == stated and not old.facts.get("moving"):
            return stated, None
        # An earlier run may have got further than the state knows.
        found = await mover.settle(stated) or await self._hosts.find(
            old.id, stated, old.facts["machine"], state.was_up(old)
        )
        if found is None:
            raise ProviderError("no host has this guest any longer. Run `pulumi refresh`")
        if found[0] != stated and found[1]["facts"].get("moving"):
            found = await mover.settle(found[0]) or found
        if "host" in ahead.intent["wanted"] and found[0] != wanted:
            rolled: Intent = {**ahead.intent, "rolled": intent.get("rolled", False)}
            found = await mover.move(found[0], wanted, rolled, ahead.plan.ceiling)
        return found[0], None if found[0] == stated else found[1]

    async def _converge(self, host: str, old: Stored, intent: Intent, ahead: UpdatePlan) -> WriteResult:
        live, keys = ahead.view["properties"], self._services.keys
        if "adoptedKey" in intent:
            minion = state.minion_id_of({"minion": intent["wanted"]["minion"], "name": live["name"]})
            is_this_guest = await self._joining(str(minion)).is_one_of(live["macAddresses"])
            if is_this_guest is False:
                raise ProviderError(
                    f'minion: "{minion}" is another machine, since its MAC addresses are not this guest\'s; give '
                    "another minion.id"
                )
            if is_this_guest is None:
                self._request.tell(
                    "warning",
                    f'"{minion}" did not prove to be this guest, yet its key is adopted and will be deleted with it. '
                    "Check that this minion id belongs to the guest",
                )
        if not (new_id := state.new_minion_id(ahead.view, ahead.plan)):
            return await self._update_on(host, old, intent, ahead)
        await keys.accept(new_id, self._entry(host, old.id, await self._at(host).call(guests.minion_key, old.id)), [])
        try:
            result = await self._update_on(host, old, intent, ahead)
        except HostError as error:
            # Unless the guest may be using it by now.
            if error.code not in SILENCE:
                await keys.delete(old.id, {}, spared=live.get("minionId"))
            raise
        if "minionKey" not in result["guest"]["facts"]:
            try:
                await keys.delete(old.id, {})
            except HostError as error:
                _fail(result, error)
        return result

    async def _update_on(self, host: str, old: Stored, intent: Intent, ahead: UpdatePlan) -> WriteResult:
        was_up, despite_move = state.was_up(old), False

        async def update() -> WriteResult:
            return await self._at(host).call(guests.update, old.id, intent, ahead.plan.ceiling, was_up, despite_move)

        while True:
            try:
                return await self._volumes.taking(self._request, host, update)
            except HostError as error:
                if error.code is Code.MOVING and not despite_move:
                    found, despite_move = await self._mover(old.id).settle(host), True
                elif error.code is Code.STOPPED and was_up:
                    found, was_up = await self._hosts.up_elsewhere(old.id, host), False
                else:
                    raise
            if found and found[0] != host:
                raise ProviderError(f'it runs on "{found[0]}" now. Nothing was changed. Run `pulumi refresh`')

    async def _delete_guest(self, old: Stored) -> None:
        host, given = old.outputs.plain["host"], state.wanted_of(old.inputs)
        settings: Any = {name: value for name, value in given.items() if name in ("shutdownTimeout", "deletionPolicy")}
        # After an update that failed, inputs and outputs disagree. What keeps more wins.
        if old.outputs.plain.get("deletionPolicy") == "SNAPSHOT":
            settings["deletionPolicy"] = "SNAPSHOT"
        kept = {disk["name"] for disk in given.get("disks", [])} - set(state.disposable(given.get("disks", [])))
        disposable = [name for name in state.disposable(old.outputs.plain.get("disks", [])) if name not in kept]

        async def delete(host: str, settings: GuestProperties, was_up: bool = False) -> None:
            try:
                await self._at(host).call(guests.delete, old.id, settings, disposable, was_up)
            except HostError as error:
                if error.code is not Code.MOVING:
                    raise
                found = await self._mover(old.id).settle(host)
                await self._at(found[0] if found else host).call(
                    guests.delete, old.id, settings, disposable, was_up, True
                )

        async def delete_remains(settings: GuestProperties) -> None:
            await self._at(host).call(guests.delete_remains, old.id, old.facts["machine"], settings, disposable)

        try:
            await delete(host, settings, state.was_up(old))
        except HostError as error:
            if error.code is Code.STOPPED:
                # The running one first, since the two may share their disks.
                if moved := await self._hosts.up_elsewhere(old.id, host):
                    await delete(moved[0], settings)
                await delete(host, {} if moved else settings)
            elif error.code is not Code.ABSENT:
                raise
            elif found := await self._hosts.find(old.id, host, old.facts["machine"]):
                await delete(found[0], settings)
                # After a migration by hand, only the host that it has left knows which files are its own.
                with suppress(HostError):
                    await delete_remains({})
            else:
                await delete_remains(settings)

    async def _accept_key(self, host: str, result: WriteResult, forerunners: list[str]) -> None:
        """Also after a failure, since the guest may have a new key or id by then."""
        view = result["guest"]
        if key := view["facts"].get("minionKey"):
            try:
                entry = self._entry(host, view["id"], key)
                await self._services.keys.accept(view["properties"]["minionId"], entry, [view["id"], *forerunners])
            except HostError as error:
                _fail(result, error)

    async def _await_return(self, host: str, result: WriteResult, intent: Intent) -> bool:
        """Whether its minion or its highstate has failed."""
        view, facts = result["guest"], result["guest"]["facts"]
        if "failure" in result or not facts.get("away"):
            return False
        try:
            if (minion := intent["wanted"].get("minion")) is not None:
                is_stale = facts.get("staleMinion")
                files = await self._hosts.at(host).call(returning.minion_files, view["id"]) if is_stale else None
                joining = self._joining(view["properties"]["minionId"])
                await joining.join(view["properties"], minion.get("highstate", False), files)
            await self._hosts.writing(host, None, self._request.status).call(returning.note_return, view["id"])
            for name in ("away", "staleMinion", "mayRollBack", "owedPower"):
                cast(dict[str, Any], facts).pop(name, None)
        except (HostError, ProviderError) as error:
            last_lines = ""
            if isinstance(error, FailedMinion if facts.get("mayRollBack") else SilentMinion):
                with suppress(HostError):
                    last_lines = await self._hosts.at(host).call(console_tail, view["id"], intent)
            _fail(result, ProviderError(f"{error}{last_lines}"))
            return isinstance(error, FailedMinion)
        return False

    async def _roll_back(self, host: str, old: Stored, failed: WriteResult, intent: Intent) -> WriteResult:
        """The old system gets no highstate."""
        cause = f"Its new system failed: {failed['failure']['message']}"
        try:
            result = await self._at(host).call(returning.roll_back, old.id, intent)
        except HostError as error:
            failed["failure"]["message"] = (
                f"the rollback of the failed rebuild is not finished; run `pulumi up` again ({error}). {cause}"
            )
            return failed
        await self._accept_key(host, result, [])
        is_enrolled = "minion" in old.outputs.plain and "minionId" in result["guest"]["properties"]
        await self._await_return(host, result, {**intent, "wanted": {"minion": {}} if is_enrolled else {}})
        if second := result.pop("failure", None):
            outcome = f"but its old system is not back either: {second['message']}\n"
        else:
            outcome = "and it runs its old system again. "
        _fail(result, ProviderError(f"the rebuild is rolled back, {outcome}{cause}"))
        return result

    async def _warn_of_twins(self, host: str, result: WriteResult, was_placed: bool) -> None:
        twins = {twin_id: (host, name) for twin_id, name in result["twins"].items()}
        for other, twin in await self._services.placer.made_for(self._request.urn, self._driver) if was_placed else ():
            twins |= {} if other == host else {twin["id"]: (other, twin["name"])}
        for twin_id, (place, name) in twins.items():
            if not self._services.delete_guard.entries(self._request.kind, twin_id):
                self._request.tell(
                    "warning",
                    f'"{name}" on "{place}" was made for this resource too. Unless this run replaces it, it may be '
                    "left over from an interrupted create and belong to no stack: delete it by hand, or import it as "
                    f"{place}/{name}",
                )

    def _entry(self, host: str, guest_id: str, key: str) -> LedgerEntry:
        return {"key": key, "guest": guest_id, "host": host, "driver": self._driver, "resource": self._request.urn}

    def _joining(self, minion: str) -> Joining:
        return Joining(self._services.dispatcher, minion, self._request.timeout, self._request.status)

    def _mover(self, guest_id: str) -> Mover:
        return Mover(self._services.dispatcher, self._at, lambda text: self._request.tell("warning", text), guest_id)

    def _at(self, host: str) -> Caller:
        return Caller(partial(self._write, host), self._driver, self._request.timeout)

    async def _write(self, host: str, function: str, item: Item) -> Any:
        self._last_item, item["known"] = item["id"], self._known
        try:
            result = await self._hosts.send(host, function, item, self._request.status)
        finally:
            self._hosts.note_write(host)
            self._services.objects.note_write(host, self._driver, VOLUME)
        if isinstance(result, dict):
            if "keptBecause" in result:
                raise _Kept(result["keptBecause"])
            for note in result.get("notes", []):
                self._request.tell("info", note)
            if failure := result.get("failure"):
                failure["message"] = f'host "{host}": {failure["message"]}'
        return result
