"""Has hosts validate a preview's creates and updates. Those run side by side, and so share their jobs."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

from pulumi_salt_host.drivers.registry import DRIVERS
from pulumi_salt_host.guests import validation
from pulumi_salt_host.plan.changes import REBUILD_KINDS, Kind
from pulumi_salt_host.plan.clones import clone_source
from pulumi_salt_host.plan.fit import with_defaults
from pulumi_salt_host.plan.planner import Plan
from pulumi_salt_host.plan.unknowns import has_unknown
from pulumi_salt_host.protocol.devices import selector_of
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import IMAGE_PROPERTIES, ORIGIN_PROPERTIES, Intent, Item, Known, Previewed
from pulumi_salt_host.protocol.properties import GuestProperties
from pulumi_salt_host.protocol.words import format_size
from pulumi_salt_provider.errors import InvalidInputs
from pulumi_salt_provider.framework import undelivered
from pulumi_salt_provider.framework.naming import filled
from pulumi_salt_provider.framework.resource import Request, Services, Stored
from pulumi_salt_provider.framework.values import Values
from pulumi_salt_provider.models.any_guest import AnyGuest
from pulumi_salt_provider.resources.guests import state
from pulumi_salt_provider.resources.guests.auto_addresses import AutoAddresses
from pulumi_salt_provider.resources.guests.conflicts import Conflicts
from pulumi_salt_provider.resources.guests.diff import UpdatePlan
from pulumi_salt_provider.transport.caller import Caller
from pulumi_salt_provider.transport.once import Once

# What cannot be judged while another property is unknown.
_ORIGIN = (*ORIGIN_PROPERTIES, "imageSums")
_DEPENDENT = {
    **dict.fromkeys(IMAGE_PROPERTIES, _ORIGIN),
    "profile": (*_ORIGIN, "rootDiskSize"),
    "backingStore": ("rootDiskSize",),
    "unprivileged": ("backingStore", "rootDiskSize"),
    "powerState": ("powerState",),
    "storagePool": ("storagePool", *_ORIGIN),
}


@contextmanager
def advising_install(plan: Plan) -> Iterator[None]:
    """An older host package would restart the guest for its minion's config, which no refresh cures."""
    try:
        yield
    except HostError as error:
        if error.code is Code.ABOVE_CEILING and plan.changes(Kind.MINION_CONFIG):
            raise HostError(error.code, f"{error.message}. If that does not help, run `pulumi-salt install`") from None
        raise


class Validation:
    def __init__(self, kind: str, services: Services, conflicts: Conflicts) -> None:
        self._kind = kind
        self._hosts = services.hosts[kind]
        self._services = services
        self._planned = services.planned
        self._conflicts = conflicts
        self._once = Once()

    async def of_new_guest(self, request: Request, inputs: Values, host: str, replaced: Stored | None) -> bool:
        """`replaced` is deleted first. Returns whether its host has answered."""
        self._check_source(state.wanted_of(inputs))
        there, intent = await self._hosts.describe(host), state.intent_of(request.urn, inputs)
        await AutoAddresses(self._services, request, self._hosts.driver).preview(host, inputs, intent, replaced)
        wanted: dict[str, Any] = {**with_defaults(intent["wanted"], there)}
        if "nics" not in inputs.plain and inputs.plain.keys() & {"profile", "networkProfile"}:
            del wanted["nics"]
        for name in inputs.unknown & {"nics", "disks", "mounts"}:
            items = inputs.with_unknowns(AnyGuest)[name]
            wanted[name] = [item for item in items if not has_unknown(item)] if isinstance(items, list) else []
        if "name" in filled(inputs):
            del wanted["name"]
        intent["wanted"] = self._as_the_host_is(cast(GuestProperties, wanted), inputs, host)
        if replaced:
            intent.update(state.replacing(replaced))
        known: Known = {"undelivered": earlier} if (earlier := undelivered.noted(request.urn)) else {}
        if forerunner := self._planned.diffed.get(request.urn):
            known["forerunner"] = forerunner
        if "profile" in wanted:
            known["upcoming"] = [name for name in self._planned.changed if isinstance(name, str)]
        with request.warning_of_silence():
            answer = await self._ask_of_new_guest(request, host, known, intent)
            await self._follow_up(request, host, replaced.id if replaced else request.urn, intent["wanted"], answer)
            return True
        return False

    async def of_update(self, request: Request, old: Stored, news: Values, ahead: UpdatePlan) -> None:
        live, plan, known = ahead.view["properties"], ahead.plan, state.known_of(request.urn, old)
        moves = plan.changes(Kind.HOST)
        # The update looks for a guest whose move was cut short.
        if old.facts.get("moving") or any(change.unknown for change in moves):
            return
        if plan.changes(Kind.IMAGE):
            self._check_source(ahead.intent["wanted"])
        host = moves[0].after if moves else live["host"]
        if moves or any(step.change.property == "nics" for step in plan.steps):
            await AutoAddresses(self._services, request, self._hosts.driver, old).preview(host, news, ahead.intent)
        # Its host would refuse to run it on a network that an earlier step has still to start.
        awaits_network = any((host, nic.get("network")) in self._planned.started for nic in live["nics"])
        if awaits_network and not moves and (plan.stops or plan.changes(Kind.START)):
            return
        intent: Intent = {**ahead.intent, "wanted": self._as_the_host_is(ahead.intent["wanted"], news, host)}
        new = self._brought_by(ahead, intent["wanted"])
        with request.warning_of_silence(), advising_install(plan):
            try:
                source = self._at(request, live["host"], known)
                answer = await source.call(validation.preview_update, old.id, intent, plan.ceiling, bool(moves))
            except HostError as error:
                # So does a move, for one that is no longer there.
                if moves and error.code is Code.ABSENT:
                    return
                raise
            if moves and answer.get("outline") and not awaits_network:
                target, outline = self._at(request, host, known), answer["outline"]
                answer = await target.call(validation.preview_arrival, old.id, outline, {**intent, "wanted": new})
            await self._follow_up(request, host, old.id, new, answer)
        aliases = old.facts.get("deviceAliases", {})
        for change in (change for change in plan.changes(Kind.DEVICE_REMOVE, Kind.USB_REMOVE) if change.before):
            spellings = (selector_of(change.before), *aliases.get(change.before["name"], []))
            self._planned.given_up |= {(live["host"], spelling) for spelling in spellings}

    async def _ask_of_new_guest(self, request: Request, host: str, known: Known, intent: Intent) -> Previewed:
        """Guests that differ only in their generated names share one answer. A preview changes nothing between them."""

        async def ask() -> Previewed:
            return await self._at(request, host, known).call(validation.preview_create, intent)

        if known or validation.depends_on_resource(intent):
            return await ask()
        return await self._once.ask((host, json.dumps({**intent, "resource": ""}, sort_keys=True)), ask)

    def _check_source(self, wanted: GuestProperties) -> None:
        if self._kind == "Container" and self._planned.changed.get(wanted.get("cloneFrom", "")) in (
            "RUNNING",
            "PAUSED",
        ):
            raise InvalidInputs(
                (
                    "cloneFrom",
                    "that container will run, so its copy could be inconsistent; set its powerState to STOPPED",
                )
            )

    def _brought_by(self, ahead: UpdatePlan, wanted: GuestProperties) -> GuestProperties:
        """What an update asks of its host, as if for a new guest."""
        plan, guest = ahead.plan, {**ahead.view["properties"], **wanted}
        names = {step.change.property for step in plan.steps if step.change.kind is not Kind.RECORD} & wanted.keys()
        names |= {"driver", "powerState"}
        if plan.changes(*REBUILD_KINDS):
            names |= {*IMAGE_PROPERTIES, "imageSums"} & wanted.keys()
        if plan.changes(Kind.HOST, Kind.START):
            names.add("memory")
        if not plan.changes(Kind.HOST):
            names.add("storagePool")
        # Another tool may have given a machine of its own what we would refuse.
        elif ahead.view["facts"].get("seeded"):
            names |= {"firmware", "cpuModel"}
        new = cast(GuestProperties, {name: value for name, value in guest.items() if name in names - {"host"}})
        added = {change.disk for change in plan.changes(Kind.DISK_ADD, Kind.DISK_GROW)}
        new["disks"] = [disk for disk in wanted.get("disks", []) if disk["name"] in added]
        return new

    def _as_the_host_is(self, given: GuestProperties, inputs: Values, host: str) -> GuestProperties:
        """Without what rests on an unknown, or on an earlier step of this run, which the host has not seen."""
        left_out = {name for unknown in inputs.unknown for name in _DEPENDENT.get(unknown, ())}
        if (host, given.get("name")) in self._planned.given_up:
            left_out.add("name")
        if any((host, selector_of(device)) in self._planned.given_up for device in given.get("devices", [])):
            left_out.add("devices")
        if clone_source(given.get("cloneFrom", "")).guest in self._planned.changed:
            left_out.add("cloneFrom")
        if any(nic.get("network") in self._planned.offers("networks") for nic in given.get("nics", [])):
            left_out.add("nics")
        if given.get("storagePool") in (pools := self._planned.offers("pools")):
            left_out.add("storagePool")
        if any(disk.get("storagePool") in pools for disk in given.get("disks", [])):
            left_out.add("disks")
        wanted = cast(GuestProperties, {name: value for name, value in given.items() if name not in left_out})
        if "disks" in wanted:
            wanted["disks"] = [d for d in wanted["disks"] if (host, d.get("path")) not in self._planned.given_up]
        return wanted

    async def _follow_up(
        self, request: Request, host: str, guest: str, wanted: GuestProperties, answer: Previewed
    ) -> None:
        for warning in answer["warnings"]:
            request.tell("warning", warning)
        usual = wanted.get("storagePool", "")
        sizes = [("rootDiskSize", wanted.get("rootDiskSize", 0), usual)]
        sizes += [("disks", disk.get("size", 0), disk.get("storagePool", usual)) for disk in wanted.get("disks", [])]
        for name, size, pool in sizes:
            if size > (room := answer["pools"].get(pool, size)):
                amounts = f'{format_size(size)} is more than the {format_size(room)} of the pool "{pool}"'
                request.tell(
                    "warning",
                    f"{name}: {amounts}. The disk is thin-provisioned, so writes to it fail once the pool is full",
                )
        await self._conflicts.check_host(request)
        driver = DRIVERS[wanted.get("driver") or (await self._hosts.describe(host))["driver"]]
        if driver.reserves_memory and "memory" in wanted and wanted.get("powerState", "STOPPED") != "STOPPED":
            await self._conflicts.warn_of_memory(request, host, guest, wanted["memory"], answer["memory"])

    def _at(self, request: Request, host: str, known: Known) -> Caller:
        async def send(function: str, item: Item) -> Any:
            return await self._hosts.send(host, function, {**item, "known": known}, request.status)

        return Caller(send, self._hosts.driver)
