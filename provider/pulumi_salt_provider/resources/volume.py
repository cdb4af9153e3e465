"""The Volume resource. Its `host` is where it was made; its guest may have taken it elsewhere since."""

import uuid
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

from pulumi_salt_host.drivers.registry import OWN_DRIVERS
from pulumi_salt_host.guests import objects
from pulumi_salt_host.guests.volume_objects import adopt_disk, describe_disk, require_no_volume
from pulumi_salt_host.plan.cloud_names import is_id
from pulumi_salt_host.plan.planner import Step, property_step
from pulumi_salt_host.plan.rules import BOOKKEEPING, Impact
from pulumi_salt_host.plan.unknowns import UNKNOWN
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.image_ids import image_id, is_image_with
from pulumi_salt_host.protocol.objects import VOLUME, ObjectView
from pulumi_salt_host.protocol.words import nearest, stack_of
from pulumi_salt_host.salt.master.stacks import Listing
from pulumi_salt_provider.errors import InvalidInputs, ProviderError
from pulumi_salt_provider.fleet.moving import Mover
from pulumi_salt_provider.fleet.objects import drivers_with
from pulumi_salt_provider.fleet.volumes import FoundVolume, Whereabouts
from pulumi_salt_provider.framework.handler import Changes, Handler, Live
from pulumi_salt_provider.framework.naming import filled
from pulumi_salt_provider.framework.objects import ObjectResource
from pulumi_salt_provider.framework.resource import Request, Resource, Services, Stored
from pulumi_salt_provider.framework.values import Values, as_paths, to_mib
from pulumi_salt_provider.models.volume import GUEST_KINDS, Volume
from pulumi_salt_provider.transport.caller import Caller

T = TypeVar("T")
# Its guest changes these.
_NO_DRIFT = ("path", "currentHost", "attachedTo")
_ORIGIN = ("image", "imageChecksum")


def _live(found: FoundVolume, host: str, stack: str) -> Live:
    view, at = found.view, found.at
    properties = view["properties"] | {"host": host, "currentHost": at.host}
    facts = {"machine": at.machine, "driver": at.driver, "stack": stack}
    secret = as_paths(view["secretPaths"])
    return Live(view["id"], properties, facts, secret | ({("path",)} if ("storagePool",) in secret else set()))


def _stated(old: Stored) -> Whereabouts:
    return Whereabouts(old.outputs.plain["currentHost"], old.facts["driver"], old.facts["machine"])


class VolumeHandler(Handler):
    model = Volume

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        # By id: how the import of each data disk has named it.
        self._disks: dict[str, str] = {}

    async def check(self, request: Request, inputs: Values, olds: Values) -> Values:
        if "imageChecksum" in inputs.plain and "image" not in inputs.plain:
            raise InvalidInputs(("imageChecksum", "give image with it"))
        return inputs

    async def plan(
        self, request: Request, old: Stored, news: Values, ignored: Collection[str], checked: bool
    ) -> Changes:
        self.services.volumes.stated[old.id] = _stated(old)
        steps = (await super().plan(request, old, news, ignored, checked)).steps
        if old.inputs.plain.get("shareable") and "shareable" not in news.plain and not old.facts.get("imported"):
            steps.append(self.step(old, news, "shareable", False))
        steps = [await self._judged(step, old, news, checked) for step in steps]
        is_plain_update = steps and not any(step.impact is Impact.REPLACE or step.refusal for step in steps)
        if checked and is_plain_update and not news.unknown:
            await self._validate_update(request, old, self._to_send(news, old, ignored))
        return Changes(steps)

    async def validate(self, request: Request, inputs: Values, old: Stored, may_write: bool) -> None:
        await self._validate_new(request, inputs, old.id)

    async def preview_create(self, request: Request, inputs: Values) -> None:
        if not inputs.unknown:
            with request.warning_of_silence():
                await self._validate_new(request, inputs, None)

    async def create(self, request: Request, inputs: Values) -> Live:
        at, wanted = await self._home(inputs), {"shareable": False} | self._to_send(inputs)
        view = await self._at(request, at).call(objects.create_object, VOLUME, str(uuid.uuid4()), request.urn, wanted)
        self.services.volumes.stated[view["id"]] = at
        return _live(FoundVolume(at, view), at.host, stack_of(request.urn))

    async def confirm(self, request: Request, made: Live, inputs: Values) -> Live:
        host = self.services.dispatcher.at(made.properties["currentHost"], made.facts["driver"])
        await host.call(objects.confirm_object, VOLUME, made.id)
        return made

    def listings(self, stored: Stored) -> list[Listing]:
        return [(_stated(stored).host, _stated(stored).driver, VOLUME)]

    async def read(self, old: Stored) -> Live | None:
        found = await self.services.volumes.find(old.id, _stated(old))
        if found is None:
            await self._require_gone(old)
            return None
        return _live(found, old.outputs.plain["host"], old.facts["stack"])

    async def find(self, import_id: str) -> Live:
        host, _, name = import_id.partition("/")
        if not name:
            raise ProviderError("the import id of a volume is HOST/NAME, HOST/GUEST/DISK or HOST/PATH")
        await self.services.require_host(host)
        found = await (self._disk(host, name) if "/" in name or name[0] == "[" else self._named(host, name))
        if found.view["unconfirmed"]:
            raise ProviderError("its create was cut short; run `pulumi up` in the stack that made it")
        self.services.volumes.stated[found.view["id"]] = found.at
        return _live(found, host, "")

    async def note_import(self, request: Request, stored: Stored) -> None:
        if found := self.services.volumes.imported.get(stored.id):
            try:
                await self._at(request, found.at).call(adopt_disk, self._disks[stored.id])
            except HostError as error:
                if error.code is not Code.FORBIDDEN:
                    raise
                request.tell(
                    "warning",
                    "this account may not run pulumi_host.apply, so the disk is not turned into a volume on its host. "
                    "That is enough for a preview, but import it with an account that has this right",
                )

    async def update(self, request: Request, old: Stored, news: Values, ignored: Collection[str]) -> Live:
        wanted = self._to_send(news, old, ignored)

        async def update(found: FoundVolume) -> FoundVolume:
            host = self._at(request, found.at)
            view = await host.call(objects.update_object, VOLUME, old.id, request.urn, wanted, [], False)
            return FoundVolume(found.at, view)

        if (found := await self._where_it_is(request, old, update)) is None:
            raise ProviderError("no host has this volume any longer. Run `pulumi refresh`")
        self.services.volumes.stated[old.id] = found.at
        return _live(found, news.plain["host"], stack_of(request.urn))

    async def delete(self, request: Request, old: Stored) -> None:
        async def delete(at: Whereabouts) -> bool:
            stacks = [old.facts["stack"], stack_of(request.urn)]
            await self._at(request, at).call(objects.delete_object, VOLUME, old.id, at.machine, stacks)
            return True

        if not await self._where_it_is(request, old, lambda found: delete(found.at)):
            await self._require_gone(old)
            # Its storage was deleted by hand, and its note is left.
            listed = await self.services.objects.listed(_stated(old).host, old.facts["driver"], VOLUME)
            if old.id not in listed["movedTo"]:
                await delete(_stated(old))

    def after_update(self, old: Stored, wanted: dict[str, Any]) -> dict[str, Any]:
        moves = wanted.get("storagePool") not in (None, old.outputs.plain.get("storagePool"))
        return wanted | {"attachedTo": UNKNOWN, "currentHost": UNKNOWN} | ({"path": UNKNOWN} if moves else {})

    def comparable(self, stored: Stored) -> dict[str, Any]:
        return {name: value for name, value in stored.outputs.public.items() if name not in _NO_DRIFT}

    def _to_send(self, inputs: Values, old: Stored | None = None, ignored: Collection[str] = ()) -> dict[str, Any]:
        wanted: dict[str, Any] = self.wanted(inputs, [*ignored, *(filled(inputs) if old else ()), "host"])
        if old is None and "://" in wanted.get("imageChecksum", ""):
            wanted["imageSums"] = wanted["imageChecksum"]
            del wanted["imageChecksum"]
        return wanted | {"secretPaths": inputs.listed_secrets}

    async def _judged(self, step: Step, old: Stored, news: Values, checked: bool) -> Step:
        name, live = step.change.property, to_mib(Volume, old.outputs.public)
        if step.change.unknown:
            return step
        if name == "size" and self.wanted(news)["size"] < live["size"]:
            return replace(step, refusal="a volume cannot shrink; keep its size")
        if name == "shareable":
            return replace(step, impact=Impact.LIVE, refusal="it is set when a volume is made; keep it, or add another")
        if name == "storagePool":
            return replace(step, reason="it is moved")
        former = image_id(live.get("image"))
        if name == "image" and is_image_with(
            news.plain["image"], former.checksum if former else live.get("imageChecksum")
        ):
            return property_step(name, "image is another with the same content", reason=BOOKKEEPING)
        # Nothing tells what a disk was made from before it was imported.
        if name == "imageChecksum" or (name == "image" and name not in live and old.facts.get("imported")):
            return property_step(name, step.change.summary, reason=BOOKKEEPING)
        if name == "host" and checked:
            found, host = await self.services.volumes.find(old.id), news.plain["host"]
            machine = (await self.services.objects.listed(host, old.facts["driver"], VOLUME))["machine"]
            if found and found.at.machine != machine:
                cure = f'it is on "{found.at.host}", and moves only with its guest; change the host of that guest'
                return replace(step, refusal=cure)
        return replace(step, reason=BOOKKEEPING) if name == "host" else step

    async def _require_gone(self, old: Stored) -> None:
        at = _stated(old)
        await self.services.dispatcher.at(at.host, at.driver).call(require_no_volume, old.id, old.outputs.plain["path"])

    async def _home(self, inputs: Values) -> Whereabouts:
        """Under the first driver there that has its content type."""
        host, given = inputs.plain["host"], self.wanted(inputs).get("contentType")
        for driver in (
            OWN_DRIVERS[kind] for content_type, kind in GUEST_KINDS.items() if given in (None, content_type)
        ):
            try:
                return Whereabouts(host, driver, (await self.services.objects.listed(host, driver, VOLUME))["machine"])
            except HostError as error:
                if error.code is not Code.NO_DRIVER:
                    raise
        cure = (
            f"cannot have a volume of {given}; give the other contentType, or another host"
            if given
            else f"has no volumes; {drivers_with(VOLUME)}"
        )
        raise InvalidInputs(("contentType" if given else "host", f'"{host}" {cure}'))

    async def _validate_new(self, request: Request, inputs: Values, in_place_of: str | None) -> None:
        at, wanted = await self._home(inputs), {"shareable": False} | self._to_send(inputs)
        if not await self._is_pool_to_come(at, wanted):
            verdict = await self._at(request, at, writes=False).call(
                objects.validate_new_object, VOLUME, request.urn, wanted, in_place_of
            )
            for warning in verdict["warnings"]:
                request.tell("warning", warning)

    async def _validate_update(self, request: Request, old: Stored, wanted: dict[str, Any]) -> None:
        with request.warning_of_silence():
            if (found := await self.services.volumes.find(old.id)) is None:
                raise ProviderError("no host has this volume any longer. Run `pulumi refresh`")
            if await self._is_pool_to_come(found.at, wanted):
                return
            try:
                host = self._at(request, found.at, writes=False)
                verdict = await host.call(objects.validate_object_update, VOLUME, old.id, wanted, [])
            except HostError as error:
                # The update settles that move first.
                if error.code is not Code.MOVING:
                    raise
            else:
                for warning in verdict["warnings"]:
                    request.tell("warning", warning)

    async def _is_pool_to_come(self, at: Whereabouts, wanted: dict[str, Any]) -> bool:
        if at.driver != OWN_DRIVERS[GUEST_KINDS["BLOCK"]] or not self.services.planned.offers("pools"):
            return False
        there = await self.services.hosts[GUEST_KINDS["BLOCK"]].describe(at.host)
        pool = wanted.get("storagePool") or there["defaults"].get("storagePool")
        return pool not in there["pools"] and pool in self.services.planned.over(there, at.host)["pools"]

    async def _named(self, host: str, name: str) -> FoundVolume:
        found: list[FoundVolume] = []
        names: list[str] = []
        for driver in OWN_DRIVERS.values():
            try:
                listed = await self.services.objects.listed(host, driver, VOLUME)
            except HostError as error:
                if error.code is not Code.NO_DRIVER:
                    raise
                continue
            views: list[ObjectView] = list(listed["objects"].values())
            names += [view["properties"]["name"] for view in views if ["name"] not in view["secretPaths"]]
            at = Whereabouts(host, driver, listed["machine"])
            found += [FoundVolume(at, view) for view in views if name in (view["id"], view["properties"]["name"])]
        if len(found) > 1:
            raise ProviderError(f'several volumes are named "{name}"; give one of {[f.view["id"] for f in found]}')
        if not found and is_id(name):
            # In a cloud, that is a volume's path.
            with suppress(HostError):
                return await self._disk(host, name)
        if not found:
            raise ProviderError(f'host "{host}" has no volume "{name}". {nearest(name, names)}')
        return found[0]

    async def _disk(self, host: str, disk: str) -> FoundVolume:
        machines, containers = (self.services.hosts[kind] for kind in GUEST_KINDS.values())
        try:
            view = await (hosts := machines).at(host).call(describe_disk, disk)
        except HostError as error:
            if error.code not in (Code.ABSENT, Code.NO_DRIVER):
                raise
            # A volume of containers, whose note is lost.
            try:
                view = await (hosts := containers).at(host).call(describe_disk, disk)
            except HostError as second:
                raise (second if error.code is Code.NO_DRIVER else error) from None
        found = FoundVolume(Whereabouts(host, hosts.driver, (await hosts.describe(host))["machine"]), view)
        self.services.volumes.imported[view["id"]], self._disks[view["id"]] = found, disk
        return found

    async def _where_it_is(
        self, request: Request, old: Stored, write: Callable[[FoundVolume], Awaitable[T]]
    ) -> T | None:
        """None if it is gone. A move of its guest that was cut short is settled first."""
        volumes = self.services.volumes
        for is_last in (False, True):
            if (found := await volumes.find(old.id, _stated(old))) is None:
                return None
            try:
                return await write(found)
            except HostError as error:
                if error.code is not Code.MOVING or is_last:
                    raise
                await self._settle(request, found.at, error.details)
        return None

    async def _settle(self, request: Request, at: Whereabouts, details: Any) -> None:
        def writing(host: str) -> Caller:
            return self._at(request, replace(at, host=host))

        if isinstance(details, dict):
            mover = Mover(
                self.services.dispatcher, writing, lambda text: request.tell("warning", text), details["guest"]
            )
            await mover.settle(at.host)

    def _at(self, request: Request, at: Whereabouts, writes: bool = True) -> Caller:
        hosts = next(hosts for hosts in self.services.hosts.values() if hosts.driver == at.driver)
        caller = hosts.writing(at.host, request.timeout, request.status)

        async def send(function: str, item: Any) -> Any:
            try:
                return await caller.send(function, item)
            finally:
                self.services.volumes.note_write(at)

        return replace(caller, send=send) if writes else caller


def resource(services: Services) -> Resource:
    return ObjectResource(VolumeHandler(services))
