"""Which host a guest gets, and when it has to leave one."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import cast

from pulumi_salt_host.drivers.registry import DRIVERS
from pulumi_salt_host.plan.clones import clone_source
from pulumi_salt_host.protocol.errors import HostError
from pulumi_salt_host.protocol.messages import HostDescription
from pulumi_salt_host.protocol.properties import GuestProperties
from pulumi_salt_host.protocol.words import quoted
from pulumi_salt_provider.errors import InvalidInputs
from pulumi_salt_provider.fleet.placement import Tenant
from pulumi_salt_provider.framework import first_look, undelivered
from pulumi_salt_provider.framework.naming import filled
from pulumi_salt_provider.framework.resource import Request, Services, Stored
from pulumi_salt_provider.framework.values import Values
from pulumi_salt_provider.resources.guests.check import GuestKind, new_guest_problems
from pulumi_salt_provider.resources.guests.spreading import Spreading
from pulumi_salt_provider.resources.guests.state import (
    groups_of_guest,
    ignored_names,
    is_spread_preferred,
    stored_view,
    wanted_of,
)
from pulumi_salt_provider.resources.guests.volumes import GuestVolumes, may_name_more


@dataclass(frozen=True)
class Departure:
    to: str
    reason: str


def moving_problems(live: GuestProperties, description: HostDescription) -> list[tuple[str, str]]:
    """A machine moves with the NICs that it has now. Whether a pool is needed, only the hosts can tell."""
    return list(DRIVERS[description["driver"]].host_problems({"nics": live["nics"]}, description))


def _first(failures: list[tuple[str, str]]) -> str | None:
    return f"{failures[0][0]}: {failures[0][1]}" if failures else None


def _disks_by_pool(guest: GuestProperties) -> dict[str, int]:
    home = guest.get("storagePool", "")
    sizes = Counter({home: guest.get("rootDiskSize", 0) + guest.get("ephemeralDiskSize", 0)})
    for disk in guest.get("disks", []):
        if "size" in disk:
            sizes[disk.get("storagePool", home)] += disk["size"]
    return sizes


def _warn_of_rivals(request: Request, rivals: list[Tenant], obstacle: str = "") -> None:
    if rivals:
        why = f", and is not moved: {obstacle}" if obstacle else ""
        request.tell("warning", f'it shares its host with "{rivals[0].name}" of its spread group{why}')


class Scheduling:
    def __init__(self, kind: GuestKind, services: Services) -> None:
        self._hosts = services.hosts[kind.name]
        self._driver = self._hosts.driver
        self._spreading = Spreading(kind.name, services)
        self._placer = services.placer
        self._survey = services.survey
        self._planned = services.planned
        self._volumes = GuestVolumes(kind.name, services)

    async def of_new_guest(self, request: Request, inputs: Values) -> str | None:
        """None while that is unknown."""
        wanted = wanted_of(inputs)
        tenant = self._tenant(request, wanted, groups_of_guest(request.urn, inputs))
        if "host" in wanted:
            await self._require_match(wanted)
            self._placer.note(request.urn, tenant)
            _warn_of_rivals(request, self._placer.rivals(request.urn))
            await self._warn_of_drain(request, wanted["host"])
            await self._require_devices(request)
            return wanted["host"]
        if inputs.unknown & {"host", "placement", "devices", "cloneFrom"} or may_name_more(inputs):
            return None
        for host, twin in await self._placer.made_for(request.urn, self._driver):
            # That host takes the first up, and refuses the second unless the engine has deleted it by then.
            is_undelivered = twin["unconfirmed"] or twin["id"] == undelivered.noted(request.urn)
            if is_undelivered or (twin["name"] == tenant.name and "name" not in filled(inputs)):
                self._placer.note(request.urn, replace(tenant, host=host))
                return host

        home = await self._volumes.host_of(inputs)

        def problem_with(host: str, description: HostDescription, guests: set[str]) -> str | None:
            if home not in (None, host):
                return f'its volumes are on "{home}"'
            if "cloneFrom" in wanted and clone_source(wanted["cloneFrom"]).guest not in guests:
                return "it lacks the guest that cloneFrom names"
            return _first(new_guest_problems(inputs, self._planned.over(description, host)))

        host = await self._placer.place(request.urn, tenant, wanted.get("placement", {}).get("target"), problem_with)
        await self._warn_of_doubling(request, tenant)
        if "together" in tenant.groups and (silent := await self._placer.silent()):
            request.tell("warning", f"{quoted(silent)} did not answer, and may have guests of its together group")
        return host

    async def departure(
        self, request: Request, old: Stored, news: Values, ignored: Collection[str]
    ) -> Departure | None:
        """For a guest that leaves a host that was chosen for it."""
        live, wanted = stored_view(old)["properties"], wanted_of(news)
        # A container without a limit reads as large as its host.
        limited = {name: value for name, value in live.items() if name not in old.facts.get("unlimited", [])}
        guest, groups = cast(GuestProperties, {**limited, **wanted}), groups_of_guest(request.urn, news, ignored)
        tenant = self._tenant(request, guest, groups)
        # Its host tells of those that it has.
        has_all = all(device in live.get("devices", []) for device in tenant.devices)
        staying = replace(tenant, devices=() if has_all else tenant.devices, disks={})
        self._placer.note(request.urn, staying, old.id)
        await self._require_devices(request)
        if "host" in wanted:
            if tenant.may_double_up or tenant.host != live["host"] or tenant.groups != old.facts.get("groups", {}):
                _warn_of_rivals(request, self._placer.rivals(request.urn))
            if (tenant.host, wanted.get("placement")) != (live["host"], wanted_of(old.inputs).get("placement")):
                await self._require_match(wanted)
            if tenant.host != live["host"]:
                await self._warn_of_drain(request, tenant.host)
            return None
        disks = [disk for disk in live.get("disks", []) if disk["name"] in old.facts["ownDisks"]]
        needs: GuestProperties = {"nics": live["nics"], "disks": disks, "storagePool": live.get("storagePool", "")}
        target, is_replaced = wanted.get("placement", {}).get("target"), wanted.get("hostUpdatePolicy") == "REPLACE"

        def problem_with(host: str, description: HostDescription, guests: set[str]) -> str | None:
            there = self._planned.over(description, host)
            if is_replaced:
                return _first(new_guest_problems(news, there))
            return _first(list(DRIVERS[self._driver].host_problems(needs, there)))

        # Its old root does not move, so the run after the one that settles its rebuild moves it.
        may_leave = "host" not in ignored_names(news, ignored) | news.unknown and not old.facts.get("mayRollBack")
        reason = await self._reason_to_leave(request, live, target) if may_leave else None
        # A host may be drained between the preview of an `up` and its update.
        if may_leave and first_look.first(f"{request.urn} leaves", bool(reason)) and reason:
            host = await self._placer.place(request.urn, tenant, target, problem_with)
            await self._warn_of_doubling(request, tenant)
            return Departure(host, reason)
        if not tenant.may_double_up or old.facts.get("groups", {}).get("spread") != groups["spread"]:
            _warn_of_rivals(request, self._placer.rivals(request.urn))
            return None
        outcome = await self._spreading.of(request, old, news, tenant, target, problem_with)
        if not outcome.host:
            self._placer.note(request.urn, staying)
        _warn_of_rivals(request, outcome.rivals, outcome.obstacle)
        return Departure(outcome.host, "That spreads its group again") if outcome.host else None

    async def _reason_to_leave(self, request: Request, live: GuestProperties, target: str | None) -> str | None:
        host, is_drained = live["host"], False
        try:
            if is_drained := not DRIVERS[live["driver"]].is_remote and host in await self._placer.drained():
                await self._hosts.describe(host)
                return "Its host is drained"
            if target and not await self._survey.matches(host, target):
                return "Its host no longer matches placement.target"
        except HostError as error:
            # Silence is no reason to move.
            if is_drained:
                request.tell("warning", f"its host is drained, but it stays there for now: {error.message}")
        return None

    def _tenant(self, request: Request, guest: GuestProperties, groups: dict[str, str]) -> Tenant:
        return Tenant(
            guest.get("name", request.name),
            guest.get("host", ""),
            self._driver,
            guest.get("vcpus", 0),
            guest.get("memory", 0),
            groups,
            guest.get("devices", ()),
            _disks_by_pool(guest),
            is_spread_preferred(guest),
        )

    async def _require_match(self, wanted: GuestProperties) -> None:
        target = wanted.get("placement", {}).get("target")
        if target and not await self._survey.matches(wanted["host"], target):
            raise InvalidInputs(("host", "it does not match placement.target; change or remove one of the two"))

    async def _require_devices(self, request: Request) -> None:
        if problem := await self._placer.lack_of_devices(request.urn):
            raise InvalidInputs(("devices", problem.removeprefix("devices: ")))

    async def _warn_of_drain(self, request: Request, host: str) -> None:
        if host in await self._placer.drained():
            request.tell(
                "warning",
                f'host: "{host}" is drained for maintenance. The guest goes there anyway, because the program '
                "sets its host",
            )

    async def _warn_of_doubling(self, request: Request, guest: Tenant) -> None:
        if guest.may_double_up:
            _warn_of_rivals(request, await self._placer.neighbours(request.urn))
