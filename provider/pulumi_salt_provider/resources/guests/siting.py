"""Which host a guest gets, and when it has to leave one."""

from dataclasses import replace
from typing import cast

from pulumi_salt_host.contract.errors import HostError
from pulumi_salt_host.contract.messages import HostDescription
from pulumi_salt_host.contract.properties import GuestProperties
from pulumi_salt_host.contract.words import quoted
from pulumi_salt_host.plan.fit import misfits
from pulumi_salt_provider.errors import InvalidInputs
from pulumi_salt_provider.fleet.placement import Tenant, groups_of
from pulumi_salt_provider.resources.base import Services, Step, Stored
from pulumi_salt_provider.resources.guests.check import new_guest_misfits
from pulumi_salt_provider.resources.guests.kinds import GuestKind
from pulumi_salt_provider.resources.guests.state import stored_view, wanted_of
from pulumi_salt_provider.resources.naming import filled
from pulumi_salt_provider.resources.values import Values


def moving_misfits(live: GuestProperties, description: HostDescription) -> list[tuple[str, str]]:
    """A machine moves with the NICs that it has now. Whether a pool is needed, only the hosts can tell."""
    return list(misfits({"nics": live["nics"]}, description))


def _first(failures: list[tuple[str, str]]) -> str | None:
    return f"{failures[0][0]}: {failures[0][1]}" if failures else None


class Siting:
    def __init__(self, kind: GuestKind, services: Services) -> None:
        self._driver = kind.driver
        self._placer = services.placer
        self._survey = services.survey

    async def of_new_guest(self, step: Step, inputs: Values) -> str | None:
        """None while that is unknown."""
        wanted = wanted_of(inputs)
        tenant = self._tenant(step, wanted)
        if "host" in wanted:
            await self._require_match(wanted)
            self._placer.note(step.urn, tenant)
            self._warn_of_rivals(step)
            return wanted["host"]
        if inputs.unknown & {"host", "placement"}:
            return None
        for host, twin in await self._placer.made_for(step.urn, self._driver):
            # That host takes the first up, and refuses the second unless the engine has deleted it by then.
            if twin["unconfirmed"] or (twin["name"] == tenant.name and "name" not in filled(inputs)):
                self._placer.note(step.urn, replace(tenant, host=host))
                return host

        def misfit(description: HostDescription, guests: set[str]) -> str | None:
            if "cloneFrom" in wanted and wanted["cloneFrom"] not in guests:
                return "it lacks the container that cloneFrom names"
            return _first(new_guest_misfits(inputs, description))

        host = await self._placer.place(step.urn, tenant, wanted.get("placement", {}).get("target"), misfit)
        if "together" in tenant.groups and (silent := await self._placer.silent()):
            step.tell("warning", f"{quoted(silent)} did not answer, and may have guests of its together group")
        return host

    async def destination(self, step: Step, old: Stored, news: Values, may_leave: bool) -> str | None:
        """For a guest that must leave a host that was chosen for it."""
        live, wanted = stored_view(old)["properties"], wanted_of(news)
        # A container without a limit reads as large as its host.
        limited = {name: value for name, value in live.items() if name not in old.facts.get("unlimited", [])}
        tenant = self._tenant(step, cast(GuestProperties, {**limited, **wanted}))
        self._placer.note(step.urn, tenant, old.id)
        if tenant.host != live["host"] or tenant.groups != old.facts.get("groups", {}):
            self._warn_of_rivals(step)
        if "host" in wanted:
            if (tenant.host, wanted.get("placement")) != (live["host"], wanted_of(old.inputs).get("placement")):
                await self._require_match(wanted)
            return None
        target = wanted.get("placement", {}).get("target")
        try:
            if not (target and may_leave) or await self._survey.matches(live["host"], target):
                return None
        except HostError:
            # Silence is no reason to move.
            return None
        disks = [disk for disk in live.get("disks", []) if disk["name"] in old.facts["ownDisks"]]
        needs: GuestProperties = {"nics": live["nics"], "disks": disks, "storagePool": live.get("storagePool", "")}
        is_replaced = wanted.get("hostUpdatePolicy") == "REPLACE"
        return await self._placer.place(
            step.urn,
            tenant,
            target,
            lambda host, guests: _first(new_guest_misfits(news, host) if is_replaced else list(misfits(needs, host))),
        )

    def _tenant(self, step: Step, guest: GuestProperties) -> Tenant:
        sizes, groups = (guest.get("vcpus", 0), guest.get("memory", 0)), groups_of(step.urn, guest.get("placement", {}))
        return Tenant(guest.get("name", step.name), guest.get("host", ""), self._driver, *sizes, groups)

    async def _require_match(self, wanted: GuestProperties) -> None:
        target = wanted.get("placement", {}).get("target")
        if target and not await self._survey.matches(wanted["host"], target):
            raise InvalidInputs(("host", "it does not match placement.target; change or remove one of the two"))

    def _warn_of_rivals(self, step: Step) -> None:
        if rivals := self._placer.rivals(step.urn):
            step.tell("warning", f'it shares its host with "{rivals[0].name}" of its spread group')
