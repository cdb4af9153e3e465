"""The StoragePool resource."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

from pulumi_salt_host.plan.planner import property_step
from pulumi_salt_host.plan.rules import Impact
from pulumi_salt_host.protocol.ceph_keys import key_digest
from pulumi_salt_host.protocol.errors import HostError
from pulumi_salt_provider.errors import InvalidInputs
from pulumi_salt_provider.framework.handler import Changes, Live
from pulumi_salt_provider.framework.members import Found
from pulumi_salt_provider.framework.objects import ObjectResource
from pulumi_salt_provider.framework.resource import Difference, Request, Resource, Services, Stored
from pulumi_salt_provider.framework.targeted import TargetedHandler
from pulumi_salt_provider.framework.values import Values
from pulumi_salt_provider.models.storage_pool import StoragePool

_FOLDERS = "/var/lib/libvirt/images"
_KEY = ("ceph", "key")
_SOURCES = {
    "NFS": (r"([\w][\w.-]*|\[[0-9a-fA-F:.]+\]):/(?!.*(//|/$)).*", 'the export, such as "nas1:/srv/guests"'),
    "LVM": (r"[A-Za-z0-9+_][A-Za-z0-9+_.-]*", 'the name of the volume group, such as "vg0"'),
    "RBD": (r"[A-Za-z0-9_][A-Za-z0-9_.-]*(/[A-Za-z0-9_.-]+)?", 'the name of the Ceph pool, such as "guests"'),
}


def problems(given: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """What does not fit the type. A value that is unknown is no text."""
    if not isinstance(kind := given.get("type", "DIR"), str):
        return
    source = given.get("source")
    if kind == "DIR" and source is not None:
        yield "source", "a pool of the type DIR has none; set type to NFS, LVM or RBD, or give its folder as path"
    if kind != "DIR" and (source is None or (isinstance(source, str) and not re.fullmatch(_SOURCES[kind][0], source))):
        yield "source", f"give {_SOURCES[kind][1]}"
    if kind in ("LVM", "RBD") and "path" in given:
        yield "path", f"a pool of the type {kind} has no folder; remove it"
    if (kind == "RBD") != ("ceph" in given):
        yield "ceph", "give its monitors, username and key" if kind == "RBD" else "only the type RBD has it; remove it"


class StoragePoolHandler(TargetedHandler):
    model = StoragePool
    offer = "pools"
    changing = ("size",)

    def defaults(self, wanted: Mapping[str, Any]) -> dict[str, Any]:
        has_folder = wanted.get("type", "DIR") in ("DIR", "NFS") and isinstance(wanted.get("name"), str)
        return {"type": "DIR", "autostart": True} | ({"path": f"{_FOLDERS}/{wanted['name']}"} if has_folder else {})

    async def check(self, request: Request, inputs: Values, olds: Values) -> Values:
        given = inputs.with_unknowns(self.model)
        if found := list(problems(given)):
            raise InvalidInputs(*found)
        # As a host tells it, or a refresh would take a final slash for drift.
        plain = inputs.plain | {name: given[name] for name in ("path",) if name in given}
        has_key = isinstance(given.get("ceph"), dict) and "key" in given["ceph"]
        return await super().check(request, Values(plain, inputs.secret_paths | ({_KEY} if has_key else set())), olds)

    async def plan(
        self, request: Request, old: Stored, news: Values, ignored: Collection[str], checked: bool
    ) -> Changes:
        changes = await super().plan(request, old, news, ignored, checked)
        is_stopped = not old.outputs.plain.get("active", True) or "active" in old.facts.get("uneven", [])
        if is_stopped and all(step.impact is not Impact.REPLACE for step in changes.steps):
            return Changes([*changes.steps, property_step("", "it is started")], has_work=True)
        return changes

    def live(
        self,
        object_id: str,
        found: Found,
        inputs: Values,
        old: Stored | None,
        stack: str,
        errors: Collection[HostError] = (),
    ) -> Live:
        known = inputs.plain.get("ceph", {}).get("key")
        sizes = [size for _, view in found.values() if (size := view["properties"].get("size"))]
        told: Found = {}
        for host, (member, view) in found.items():
            properties: dict[str, Any] = view["properties"] | {"size": min(sizes, default=0)}
            if "ceph" in properties:
                properties["ceph"] = _with_key(properties["ceph"], known)
            told[host] = member, {**view, "properties": properties}
        live = super().live(object_id, told, inputs, old, stack, errors)
        # An import has no key, and the rest of `ceph` is no secret.
        return replace(live, secret_paths=live.secret_paths - {_KEY})

    def after_update(self, old: Stored, wanted: dict[str, Any]) -> dict[str, Any]:
        return super().after_update(old, wanted) | {"active": True}


def _with_key(ceph: Mapping[str, Any], known: str | None) -> dict[str, Any]:
    """The key that the program gives takes the place of its digest. One that it does not give is left alone."""
    shown = {name: value for name, value in ceph.items() if name != "key"}
    if known and "key" in ceph:
        shown["key"] = known if key_digest(known) == key_digest(ceph["key"]) else ceph["key"]
    return shown


class StoragePoolResource(ObjectResource):
    async def diff(
        self, request: Request, old: Stored, news: Values, ignored: Collection[str], checked: bool
    ) -> Difference:
        """A host cannot have two pools on the same storage."""
        found = await super().diff(request, old, news, ignored, checked)
        is_same = any(name in news.plain and name not in found.replaces for name in ("path", "source"))
        return replace(found, delete_first=True) if found.replaces and is_same else found


def resource(services: Services) -> Resource:
    return StoragePoolResource(StoragePoolHandler(services))
