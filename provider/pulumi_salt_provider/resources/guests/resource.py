"""The VirtualMachine and Container resources."""

from collections.abc import Collection, Mapping
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Any

from pulumi_salt_host.drivers.registry import DRIVERS
from pulumi_salt_host.guests.validation import validate_guest
from pulumi_salt_host.plan.changes import REBUILD_KINDS, Kind
from pulumi_salt_host.plan.differences import with_assumed
from pulumi_salt_host.plan.rules import Impact
from pulumi_salt_host.plan.volumes import PATH_KEYS, as_given, named_volumes
from pulumi_salt_host.protocol.errors import HostError
from pulumi_salt_host.protocol.messages import ORIGIN_PROPERTIES
from pulumi_salt_host.protocol.objects import VOLUME
from pulumi_salt_host.protocol.properties import GuestMinion, GuestProperties
from pulumi_salt_host.protocol.words import described, minion_id, quoted, stack_of
from pulumi_salt_host.salt.master.stacks import Listing
from pulumi_salt_provider.errors import InvalidInputs, ProviderError
from pulumi_salt_provider.fleet.joining import JOINED_OUTPUTS
from pulumi_salt_provider.fleet.placement import PLACED
from pulumi_salt_provider.framework import consent
from pulumi_salt_provider.framework.naming import FILLED, Naming, with_name
from pulumi_salt_provider.framework.resource import Difference, Request, Resource, Services, Stored
from pulumi_salt_provider.framework.values import Values, to_mib
from pulumi_salt_provider.models.any_guest import AnyGuest
from pulumi_salt_provider.models.virtual_machine import VirtualMachine
from pulumi_salt_provider.resources.guests import check, defaults, diff, left_behind, preview, reading, state
from pulumi_salt_provider.resources.guests.conflicts import Conflicts
from pulumi_salt_provider.resources.guests.diff import Findings, UpdatePlan
from pulumi_salt_provider.resources.guests.scheduling import Scheduling, moving_problems
from pulumi_salt_provider.resources.guests.validation import Validation
from pulumi_salt_provider.resources.guests.volumes import GuestVolumes, given_volumes
from pulumi_salt_provider.resources.guests.writing import Writing

# These change by themselves, repeat another, or count only as the inputs have them.
_NO_DRIFT = {
    "ipAddresses",
    "macAddresses",
    "rootDiskMode",
    "consoleUrl",
    *JOINED_OUTPUTS,
    *ORIGIN_PROPERTIES,
    *state.SETTINGS,
}


_UNTESTABLE = {
    (Kind.START,): "started",
    (Kind.MINION,): "enrolled",
    (Kind.MINION_CONFIG,): "given a new minion config",
    (Kind.RESTORE,): "reverted",
    REBUILD_KINDS: "rebuilt",
}


def _minion_ids(guest: Mapping[str, Any]) -> set[str]:
    """One that joins by itself most likely goes by its name."""
    return {guest.get("minion", {}).get("id") or ("name" in guest and minion_id(guest["name"])) or ""} - {""}


def _kept_volumes(ahead: UpdatePlan, news: Values) -> list[str]:
    """A guest that leaves its disks or mounts out keeps what it has."""
    is_told = (ahead.intent["wanted"].keys() | news.unknown) & PATH_KEYS.keys() or ahead.plan.impact is Impact.REPLACE
    return given_volumes(news) if is_told else named_volumes(ahead.view["properties"])


def _new_volumes(ahead: UpdatePlan) -> set[str]:
    return {*named_volumes(ahead.intent["wanted"])} - {*named_volumes(ahead.view["properties"])}


class GuestResource(Resource):
    def __init__(self, kind: check.GuestKind, services: Services) -> None:
        super().__init__(services)
        self._kind = kind
        self._hosts = services.hosts[kind.name]
        self._scheduling = Scheduling(kind, services)
        self._volumes = GuestVolumes(kind.name, services)
        self._imported: set[str] = set()
        # Imported here, while their guests belong to other resources of this stack.
        self._renamed: set[str] = set()
        self._findings: dict[str, Findings] = {}
        self._conflicts = Conflicts(kind.name, services)
        self._validation = Validation(kind.name, services, self._conflicts)
        # The guest that goes before its replacement is made, by URN.
        self._deleted_first: dict[str, Stored] = {}

    async def check(self, request: Request, news: Values, olds: Values, naming: Naming) -> Values:
        services = self.services
        inputs = await check.fill_in(services, request, self._kind, with_name(request.name, news, olds, naming), olds)
        check.check_whole(self._kind, inputs, olds, services.dispatcher.adapter.is_embedded)
        wanted = state.wanted_of(inputs)
        if "host" in wanted:
            await check.check_host(services, self._kind, wanted["host"], inputs, olds)
        await self._volumes.enter(request, inputs, wanted.get("host"))
        if wanted.get("powerState") in ("STOPPED", "PAUSED"):
            services.minions.stopped |= _minion_ids(wanted)
        for warning in check.warnings(self._kind, inputs, olds, is_imported=request.urn in self._imported):
            request.tell("warning", warning)
        if not olds.plain:
            await self._check_new_guest(request, inputs)
        return inputs

    async def diff(
        self, request: Request, old: Stored, news: Values, ignored: Collection[str], checked: bool
    ) -> Difference:
        if checked:
            self._findings[request.urn] = await self._ask_fleet(request, old, news, ignored)
        ahead = self._update_plan(request, old, news, ignored)
        must_match = request.urn in self._imported and not self.services.updates_after_import
        found = diff.difference(ahead, old, news, self.services.max_impact, checked, must_match)
        if found.delete_first:
            self._deleted_first[request.urn] = old
        if checked:
            self._volumes.note_diff(request, old, news, _kept_volumes(ahead, news))
        if checked and ahead.plan.impact is Impact.REPLACE:
            self.services.planned.replaced.add(old.id)
            if self._kind.model is VirtualMachine:
                await self._warn_of_what_is_left(request, old, news)
        if not checked or ahead.plan.impact is Impact.REPLACE:
            return found
        if not found.problems:
            self._conflicts.enter_existing(request, news, ahead)
            await self._check_update(request, old, news, ahead)
        if departure := self._findings[request.urn].departure:
            return replace(found, summary=f"{found.summary}. {departure.reason}")
        return found

    async def validate(self, request: Request, inputs: Values, old: Stored, may_write: bool) -> None:
        host = inputs.plain.get("host") or self.services.placer.host_of(request.urn)
        # An older host package has only the whole validation.
        if host and (may_write or not await self._validation.of_new_guest(request, inputs, host, old)):
            intent = state.intent_of(request.urn, inputs)
            intent.update(state.replacing(old))
            caller = self._hosts.writing(host, None, request.status)
            await caller.call(validate_guest, intent)

    async def preview_create(self, request: Request, inputs: Values) -> Values:
        old, host = self._deleted_first.get(request.urn), inputs.plain.get("host")
        if host is None and "placement" not in inputs.unknown and (host := self.services.placer.host_of(request.urn)):
            request.tell("info", PLACED + host)
        # Check has validated those.
        if isinstance(host, str) and request.urn not in self.services.planned.replacements:
            with request.advising_import(f"{host}/{inputs.plain['name']}"):
                await self._validation.of_new_guest(request, inputs, host, old)
        if isinstance(host, str):
            with request.warning_of_silence():
                await self._volumes.preview(request, host, given_volumes(inputs), old.id if old else None)
        preview.note_create(self.services.planned, inputs, old)
        self.services.minions.expects_more = True
        self._note_untestable(state.wanted_of(inputs), "made")
        return preview.of_new_guest(inputs, old)

    async def create(self, request: Request, inputs: Values) -> tuple[str, Values]:
        placer, named = self.services.placer, inputs.plain.get("host")
        if not (named or placer.host_of(request.urn)):
            await self._scheduling.of_new_guest(request, inputs)
        async with nullcontext(named) if named else placer.allocated(request.urn) as host:
            guest_id, outputs = await Writing(self._hosts, self.services, request).create(host, inputs)
        placer.made[guest_id] = host
        self.services.minions.note_change(_minion_ids(outputs.plain))
        self.services.minions.new.update(_minion_ids(outputs.plain))
        return guest_id, outputs

    async def read(self, request: Request, old: Stored) -> Stored | None:
        found = await self._hosts.find(old.id, old.outputs.plain["host"], old.facts["machine"], state.was_up(old))
        if not found:
            return None
        host, view = found
        key = view["facts"].get("minionKey")
        if key and not await self.services.keys.is_accepted(view["properties"]["minionId"], key):
            view = {**view, "facts": {**view["facts"], "keyMissing": True}}
        return reading.refreshed(view, host, old)

    async def adopt(self, request: Request, import_id: str) -> Stored:
        host, view = await self._hosts.named(import_id)
        if view["facts"].get("unconfirmed"):
            raise ProviderError("its create was cut short; run `pulumi up` in the stack that made it")
        self._imported.add(request.urn)
        if (owner := view["facts"].get("owner")) and stack_of(owner) != stack_of(request.urn):
            request.tell(
                "warning",
                f"it belongs to {described(owner)}. This stack cannot delete it until it has taken it over with an "
                f"update, or with `pulumi-salt disown {host}/{view['id']}`",
            )
        elif owner and owner != request.urn:
            self._renamed.add(request.urn)
        return reading.imported(view, host, stack_of(request.urn))

    async def note_entry(self, request: Request, stored: Stored, is_present: bool) -> None:
        """With `--target`, the engine deletes a guest's older entry without a word of this one."""
        if not is_present or request.urn in self._renamed:
            await Writing(self._hosts, self.services, request).note_entry(stored, is_present)

    async def preview_update(self, request: Request, old: Stored, news: Values, ignored: Collection[str]) -> Values:
        ahead = self._update_plan(request, old, news, ignored)
        if ahead.plan.steps and not consent.is_undecided(news):
            await self._validation.of_update(request, old, news, ahead)
            with request.warning_of_silence():
                host = ahead.intent["wanted"].get("host", old.outputs.plain["host"])
                await self._volumes.preview(request, host, _new_volumes(ahead), old.id)
        outputs = preview.after_update(old, news, ahead)
        preview.note_update(self.services.planned, ahead, outputs)
        for kinds, what in _UNTESTABLE.items():
            if ahead.plan.changes(*kinds):
                self._note_untestable(ahead.view["properties"], what)
                self._note_untestable(ahead.intent["wanted"], what)
        return outputs

    async def update(self, request: Request, old: Stored, news: Values, ignored: Collection[str]) -> Values:
        if not (departure := (findings := self._findings.get(request.urn, Findings())).departure):
            return await self._update(request, old, news, ignored)
        async with self.services.placer.allocated(request.urn) as host:
            self._findings[request.urn] = replace(findings, departure=replace(departure, to=host))
            return await self._update(request, old, news, ignored)

    async def _update(self, request: Request, old: Stored, news: Values, ignored: Collection[str]) -> Values:
        ahead = self._update_plan(request, old, news, ignored)
        old = replace(
            old, outputs=replace(old.outputs, plain={**old.outputs.plain, "host": ahead.view["properties"]["host"]})
        )
        if problems := diff.difference(ahead, old, news, self.services.max_impact, True, False).problems:
            raise ProviderError("\n".join(problems))
        if ahead.plan.impact is Impact.REPLACE:
            raise ProviderError(
                "this change needs a replacement, which an update cannot do: "
                f"{ahead.plan.describe(news.secret | old.outputs.secret)}"
            )
        if ahead.needs_host:
            outputs = await Writing(self._hosts, self.services, request).update(old, news, ahead)
            self.services.minions.note_change(_minion_ids(outputs.plain))
            return outputs
        live = with_assumed(state.live_properties(ahead.view, old.outputs.plain["host"], news, old), state.assumed(old))
        live["ipAddresses"] = ahead.view["properties"]["ipAddresses"]
        return state.outputs_of(live, old.facts, news, old)

    async def delete(self, request: Request, old: Stored) -> None:
        await Writing(self._hosts, self.services, request).delete(old)

    def listings(self, stored: Stored) -> list[Listing]:
        return [(stored.outputs.plain["host"], self._hosts.driver, self._kind.name)]

    def comparable(self, stored: Stored) -> dict[str, Any]:
        told = defaults.as_outputs(stored.outputs.public, Values())
        live = {name: value for name, value in told.items() if name not in _NO_DRIFT}
        return to_mib(AnyGuest, live | {name: list(map(as_given, live[name])) for name in PATH_KEYS if name in live})

    def compared(self, old: Stored, new: Stored) -> tuple[dict[str, Any], dict[str, Any]]:
        """What an older release did not tell is no news."""
        before, after = super().compared(old, new)
        if old.facts.get("tellsHardware") == new.facts.get("tellsHardware"):
            return before, after
        return defaults.without_hardware(before), defaults.without_hardware(after)

    def _note_untestable(self, guest: GuestProperties, what: str) -> None:
        self.services.minions.untestable |= dict.fromkeys(_minion_ids(guest), f"its guest is {what} first")

    def _update_plan(self, request: Request, old: Stored, news: Values, ignored: Collection[str]) -> UpdatePlan:
        return diff.update_plan(request.urn, old, news, ignored, self._findings.get(request.urn, Findings()))

    async def _ask_fleet(self, request: Request, old: Stored, news: Values, ignored: Collection[str]) -> Findings:
        wanted, left_alone = state.wanted_of(news), state.ignored_names(news, ignored)
        if old.facts.get("away"):
            groups = old.facts.get("groups", {})
            self.services.rolling.note_absence(
                {"id": old.id, "name": request.name, "owner": request.urn, "groups": groups, "away": True}
            )
        departure = await self._scheduling.departure(request, old, news, ignored)
        is_first = "minion" in wanted and "minion" not in {*old.outputs.plain, *left_alone}
        findings = Findings(departure, new_way=await self._new_way(old, wanted.get("host")))
        findings = replace(findings, volume_paths=await self._volumes.paths_of_new(old, news))
        if not (is_first and old.facts.get("unrecorded")):
            return findings
        minion = wanted["minion"].get("id") or minion_id(old.outputs.plain["name"])
        return replace(findings, adopted_key=await self.services.keys.adoptable(minion))

    async def _warn_of_what_is_left(self, request: Request, old: Stored, news: Values) -> None:
        """From its host, since the state may be older than a device."""
        with suppress(HostError, ProviderError):
            if found := await self._hosts.find(old.id, old.outputs.plain["host"], old.facts["machine"], False):
                # An import's inputs are all that the machine had.
                given = [state.wanted_of(old.inputs if FILLED in old.inputs.plain else news), state.wanted_of(news)]
                if told := left_behind.warning(found[1], given[0], given[1], news.secret | old.outputs.secret):
                    request.tell("warning", told)

    async def _new_way(self, old: Stored, host: str | None) -> str | None:
        if host is None or host == old.outputs.plain["host"] or not DRIVERS[old.outputs.plain["driver"]].is_remote:
            return None
        return host if (await self._hosts.describe(host))["machine"] == old.facts["machine"] else None

    async def _check_new_guest(self, request: Request, inputs: Values) -> None:
        wanted, host = state.wanted_of(inputs), await self._scheduling.of_new_guest(request, inputs)
        if host:
            self._conflicts.enter_new(request, inputs, host)
            await self._volumes.require_on(host, given_volumes(inputs))
        if "minion" in wanted and (minion := state.minion_id_of(wanted)):
            old = self._deleted_first.get(request.urn)
            await self.services.keys.require_free(minion, request.urn, old.id if old else None)
        if "minion" in wanted and host:
            await self._warn_of_masters(request, wanted["minion"], host)

    async def _warn_of_masters(self, request: Request, minion: GuestMinion, host: str) -> None:
        if "masters" not in minion and len(masters := (await self._hosts.describe(host))["masters"]) > 1:
            request.tell(
                "warning",
                f"it gets its host's masters {quoted(masters)}, and its key is accepted only on the one that the "
                "provider reaches. Accept it on the others with salt-key, or give minion.masters",
            )

    async def _check_update(self, request: Request, old: Stored, news: Values, ahead: UpdatePlan) -> None:
        """What Check cannot know, since it does not get the outputs."""
        live, wanted = ahead.view["properties"], ahead.intent["wanted"]
        if "host" not in news.plain and ahead.plan.steps:
            await check.check_host(self.services, self._kind, wanted.get("host", live["host"]), news, old.inputs)
        if "host" not in news.unknown:
            await self._volumes.require_on(wanted.get("host", live["host"]), _new_volumes(ahead))
        for change in ahead.plan.changes(Kind.HOST):
            if change.unknown:
                continue
            if (there := await self._hosts.describe(change.after))["driver"] != live["driver"]:
                reason = (
                    f"the guest cannot migrate from {live['driver']} to {there['driver']}; set hostUpdatePolicy to "
                    "REPLACE"
                )
                raise InvalidInputs(("host", reason))
            if named_volumes(live):
                # An older host package would take them for disks of the guest's own.
                await self.services.objects.listed(change.after, self._hosts.driver, VOLUME)
            if failures := moving_problems(live, self.services.planned.over(there, change.after)):
                raise InvalidInputs(
                    *(
                        (
                            name,
                            "the guest migrates before its other changes are made, so the new host must suit the "
                            f"NICs that it has now, and {why}",
                        )
                        for name, why in failures
                    )
                )
        if minion := state.new_minion_id(ahead.view, ahead.plan):
            await self.services.keys.require_free(minion, request.urn, old.id)
