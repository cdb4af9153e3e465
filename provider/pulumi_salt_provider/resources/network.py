"""The Network resource."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, cast

from pulumi_salt_host.plan import networks
from pulumi_salt_host.plan.planner import Step, property_step
from pulumi_salt_host.plan.rules import Impact
from pulumi_salt_host.plan.unknowns import UNKNOWN
from pulumi_salt_host.protocol.properties import NetworkProperties
from pulumi_salt_provider.errors import InvalidInputs
from pulumi_salt_provider.framework.handler import Changes
from pulumi_salt_provider.framework.objects import ObjectResource
from pulumi_salt_provider.framework.resource import Difference, Request, Resource, Services, Stored
from pulumi_salt_provider.framework.targeted import TargetedHandler
from pulumi_salt_provider.framework.values import Values
from pulumi_salt_provider.models.network import Network
from pulumi_salt_provider.models.shapes import properties_of

_PENDING = "pendingChanges"
# Whether one of these is right depends on the others.
_RELATED = {"mode", "bridge", "ipv4", "ipv6", "dhcp"}


class NetworkHandler(TargetedHandler):
    model = Network
    offer = "networks"

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._checked: dict[str, tuple[str, networks.Network]] = {}
        self._running: dict[str, list[str]] = {}
        """By URN: the hosts where it is known to run before this run."""

    def defaults(self, wanted: Mapping[str, Any]) -> dict[str, Any]:
        has_subnet = wanted.get("mode") != "BRIDGE" and wanted.keys() & networks.FAMILIES
        return {"mode": "NAT", "autostart": True} | ({"dhcp": True, "dns": True} if has_subnet else {})

    def to_send(self, inputs: Values, old: Stored | None, ignored: Collection[str] = ()) -> tuple[Any, list[str]]:
        """A host keeps the changes by hand that `pendingChanges` still names."""
        wanted, unset = super().to_send(inputs, old, ignored)
        pending = old.outputs.plain.get(_PENDING, []) if old else []
        kept = [name for name in pending if name not in wanted and name not in unset]
        return wanted | ({_PENDING: kept} if kept != pending else {}), unset

    async def check(self, request: Request, inputs: Values, olds: Values) -> Values:
        inputs = await super().check(request, inputs, olds)
        if inputs.unknown & _RELATED:
            return inputs
        wanted = inputs.typed(Network)
        # What the program leaves out of one that exists is the host's to tell.
        problems = [
            (name, reason)
            for name, reason in networks.problems(wanted)
            if not olds.plain or wanted.keys() >= {name, "mode"}
        ]
        for urn, (name, other) in self._checked.items():
            shares_a_host = urn != request.urn and {*self.hosts.get(urn, ())} & {*self.hosts.get(request.urn, ())}
            if shares_a_host and (family := networks.overlap(wanted, other)):
                problems.append((family, f'it overlaps that of the resource "{name}"; give each its own'))
        if problems:
            raise InvalidInputs(*problems)
        self._checked[request.urn] = request.name, wanted
        return inputs

    async def plan(
        self, request: Request, old: Stored, news: Values, ignored: Collection[str], checked: bool
    ) -> Changes:
        changes, is_active = (
            await super().plan(request, old, news, ignored, checked),
            old.outputs.plain.get("active", True),
        )
        is_replaced = any(step.impact is Impact.REPLACE for step in changes.steps)
        self._running[request.urn] = old.outputs.plain["hosts"] if is_active and not is_replaced else []
        return replace(changes, has_work=changes.has_work or not is_active)

    def property_steps(
        self, old: Stored, news: Values, wanted: Mapping[str, Any], unset: Collection[str]
    ) -> list[Step]:
        steps = super().property_steps(old, news, {n: v for n, v in wanted.items() if n != _PENDING}, unset)
        told = {*wanted.get(_PENDING, ()), *(step.change.property for step in steps)}
        for name in old.outputs.plain[_PENDING] if _PENDING in wanted else ():
            if name not in told:
                summary = f"{name} would differ after the next start"
                steps.append(property_step(name, summary, reason="its saved definition is put back"))
        if not old.outputs.plain.get("active", True):
            steps.append(
                property_step("", "it is started if need be, and its guests get their links and reservations back")
            )
        return steps

    def foresee(self, request: Request, object_id: str, outputs: Values | None) -> None:
        super().foresee(request, object_id, outputs)
        if outputs and isinstance(name := outputs.plain.get("name"), str):
            own = Values({key: value for key, value in outputs.plain.items() if key in properties_of(Network)})
            network = None if own.unknown else cast(NetworkProperties, own.typed(Network))
            for host in self.hosts.get(request.urn, []):
                if host not in self._running.get(request.urn, ()):
                    self.services.planned.started.add((host, name))
                    if network and not networks.is_bridged(network):
                        self.services.planned.untagged.add((host, name))
                self.services.addresses.foresee(host, name, network)

    def after_update(self, old: Stored, wanted: dict[str, Any]) -> dict[str, Any]:
        pending: object = UNKNOWN if old.outputs.plain.get(_PENDING) else []
        return super().after_update(old, wanted) | {"active": True, _PENDING: pending}


class NetworkResource(ObjectResource):
    async def diff(
        self, request: Request, old: Stored, news: Values, ignored: Collection[str], checked: bool
    ) -> Difference:
        """A host cannot have the old network beside a new one with its subnet or its bridge."""
        found = await super().diff(request, old, news, ignored, checked)
        if not found.replaces:
            return found
        live, wanted = old.outputs.plain, news.typed(Network)
        has_its_bridge = wanted.get("bridge", "") == live.get("bridge") and not networks.is_bridged(live)
        return replace(found, delete_first=found.delete_first or has_its_bridge or bool(networks.overlap(live, wanted)))


def resource(services: Services) -> Resource:
    return NetworkResource(NetworkHandler(services))
