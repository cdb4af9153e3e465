"""The VirtualMachine and Container resources."""

from collections.abc import Collection
from typing import Any, cast

from pulumi_salt_host.contract.errors import Code, HostError
from pulumi_salt_host.contract.messages import IMAGE_PROPERTIES, WriteResult
from pulumi_salt_host.contract.properties import GuestProperties
from pulumi_salt_host.contract.wire import APPLY, READ
from pulumi_salt_host.plan.rules import Impact
from pulumi_salt_provider.errors import InvalidInputs, ProviderError
from pulumi_salt_provider.resources.base import Difference, PartialFailure, Services, Step, Stored
from pulumi_salt_provider.resources.guests import check, diff, preview, reading, state
from pulumi_salt_provider.resources.guests.kinds import GuestKind
from pulumi_salt_provider.resources.naming import Naming, with_name
from pulumi_salt_provider.resources.values import Values
from pulumi_salt_provider.transport.dispatcher import new_item


def _was_up(old: Stored) -> bool:
    return bool(old.outputs.plain["powerState"] != "STOPPED")


class GuestResource:
    def __init__(self, kind: GuestKind, services: Services) -> None:
        self._kind = kind
        self._hosts = services.hosts[kind.driver]
        self._services = services
        self._dispatcher = services.dispatcher
        self._imported: set[str] = set()
        self._deleted_first: set[str] = set()

    async def check(self, step: Step, news: Values, olds: Values, naming: Naming) -> Values:
        inputs = await check.fill_in(self._services, self._kind, with_name(step.name, news, olds, naming), olds)
        check.check_whole(self._kind, inputs, is_new=not olds.plain)
        await check.check_host(self._services, self._kind, inputs, olds)
        if inputs.plain.get(state.FLAVOR_ID) != olds.plain.get(state.FLAVOR_ID):
            for reason in self._kind.unused_sizes(inputs):
                step.tell("warning", reason)
        if step.urn in self._deleted_first and not inputs.unknown & {"host", *IMAGE_PROPERTIES}:
            await self._check_replacement(step, inputs)
        return inputs

    def diff(self, step: Step, old: Stored, news: Values, ignored: Collection[str], checked: bool) -> Difference:
        limit = self._services.max_impact
        must_match = step.urn in self._imported and not self._services.updates_after_import
        found = diff.difference(old, news, ignored, limit, checked, must_match)
        if found.delete_first:
            self._deleted_first.add(step.urn)
        return found

    def preview_create(self, step: Step, inputs: Values) -> Values:
        return preview.of_new_guest(inputs)

    async def create(self, step: Step, inputs: Values) -> tuple[str, Values]:
        intent = state.intent_of(inputs)
        host, name = intent["wanted"]["host"], intent["wanted"]["name"]
        try:
            request, result = await self._write(step, host, "create", owner=step.urn, intent=intent)
        except HostError as error:
            if error.code is Code.CONFLICT:
                command = step.import_command(f"{host}/{name}")
                raise ProviderError(f"name: {error.message}. Give another name, or take it over: {command}") from None
            raise
        guest_id = result["guest"]["id"]
        # From here on no other create takes it up. Without this, the id must not reach the engine.
        await self._dispatcher.write(host, "confirm", driver=self._kind.driver, guest_id=guest_id, request=request)
        result["guest"]["facts"].pop("unconfirmed", None)
        for twin_id, twin in result["twins"].items():
            if not self._services.claims.entries(twin_id):
                step.tell(
                    "warning",
                    f'"{twin}" on "{host}" was made for this resource too. Unless this run replaces it, no stack '
                    f"may have it: delete it by hand, or import it as {host}/{twin}",
                )
        return guest_id, self._outputs(result, host, inputs, None)

    async def read(self, step: Step, old: Stored) -> Stored | None:
        found = await self._hosts.find(old.id, old.outputs.plain["host"], old.facts["machine"], _was_up(old))
        return found and reading.refreshed(found[1], found[0], old)

    async def adopt(self, step: Step, import_id: str) -> Stored:
        host, view = await self._hosts.named(import_id)
        if view["facts"].get("unconfirmed"):
            raise ProviderError("its create was cut short; run `pulumi up` in the stack that made it")
        self._imported.add(step.urn)
        return reading.imported(view, host)

    def preview_update(self, step: Step, old: Stored, news: Values, ignored: Collection[str]) -> Values:
        return preview.after_update(old, news, diff.outlook(old, news, ignored))

    async def update(self, step: Step, old: Stored, news: Values, ignored: Collection[str]) -> Values:
        ahead, host = diff.outlook(old, news, ignored), old.outputs.plain["host"]
        if refusals := diff.refusals(ahead, self._services.max_impact, news.secret | old.outputs.secret):
            raise ProviderError("\n".join(refusals))
        if ahead.plan.impact is Impact.REPLACE:
            raise ProviderError(f"an update cannot do this: {ahead.plan.describe(news.secret)}")
        if not ahead.needs_host:
            live = {**state.live_properties(ahead.view, host, news, old), **state.assumed(old)}
            live["ipAddresses"] = ahead.view["properties"]["ipAddresses"]
            return state.outputs_of(cast(GuestProperties, live), old.facts, news, old)
        arguments = {"guest_id": old.id, "intent": ahead.intent, "ceiling": ahead.plan.ceiling}
        try:
            _, result = await self._write(step, host, "update", was_up=_was_up(old), **arguments)
        except HostError as error:
            if error.code is not Code.STOPPED:
                raise
            if moved := await self._hosts.up_elsewhere(old.id, host):
                raise ProviderError(f'it runs on "{moved[0]}" now. Nothing was changed. Run `pulumi refresh`') from None
            _, result = await self._write(step, host, "update", **arguments)
        return self._outputs(result, host, news, old)

    async def delete(self, step: Step, old: Stored) -> None:
        host, given = old.outputs.plain["host"], state.wanted_of(old.inputs)
        settings = {name: value for name, value in given.items() if name in ("shutdownTimeout", "deletionPolicy")}
        # After an update that failed, inputs and outputs disagree. What keeps more wins.
        if old.outputs.plain.get("deletionPolicy") == "SNAPSHOT":
            settings["deletionPolicy"] = "SNAPSHOT"
        kept = {disk["name"] for disk in given.get("disks", [])} - set(state.disposable(given.get("disks", [])))
        disposable = [name for name in state.disposable(old.outputs.plain.get("disks", [])) if name not in kept]
        arguments = {"guest_id": old.id, "settings": settings, "disposable": disposable}
        try:
            await self._write(step, host, "delete", was_up=_was_up(old), **arguments)
        except HostError as error:
            if error.code is Code.STOPPED:
                moved = await self._hosts.up_elsewhere(old.id, host)
                # The running one first, since the two may share their disks.
                if moved:
                    await self._write(step, moved[0], "delete", **arguments)
                await self._write(step, host, "delete", **arguments | ({"settings": {}} if moved else {}))
            elif error.code is not Code.ABSENT:
                raise
            elif found := await self._hosts.find(old.id, host, old.facts["machine"]):
                await self._write(step, found[0], "delete", **arguments)
            else:
                await self._write(step, host, "delete_remains", machine=old.facts["machine"], **arguments)

    async def _check_replacement(self, step: Step, inputs: Values) -> None:
        """The old guest is deleted before the new one is tried."""
        intent = state.intent_of(inputs)
        try:
            await self._dispatcher.call(
                intent["wanted"]["host"],
                READ,
                new_item("check_image", {"driver": self._kind.driver, "intent": intent}),
                step.status,
            )
        except HostError as error:
            raise InvalidInputs(("image", f"the new guest could not be made: {error.message}")) from None

    async def _write(self, step: Step, host: str, operation: str, **arguments: Any) -> tuple[str, WriteResult]:
        item = new_item(operation, {"driver": self._kind.driver, **arguments}, step.timeout)
        try:
            result: WriteResult = await self._dispatcher.call(host, APPLY, item, step.status)
        finally:
            self._hosts.note_write(host)
        for note in result.get("notes", []):
            step.tell("info", note)
        return item["id"], result

    @staticmethod
    def _outputs(result: WriteResult, host: str, inputs: Values, old: Stored | None) -> Values:
        view, failure = result["guest"], result.get("failure")
        live = state.live_properties(view, host, inputs, old)
        unrecorded = [name for name in (old.facts.get("unrecorded", []) if old else []) if name not in live]
        facts = {**view["facts"], "unrecorded": unrecorded} | ({"unfinished": True} if failure else {})
        outputs = state.outputs_of(live, facts, inputs, old)
        if failure:
            raise PartialFailure(f'host "{host}": {failure["message"]}', view["id"], outputs)
        return outputs
