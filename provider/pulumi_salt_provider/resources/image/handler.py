"""The Image resource. Its facts name its `members`, the hosts that keep it, and those that are `lacking` a copy."""

import asyncio
import secrets
from collections.abc import Awaitable, Collection, Mapping
from dataclasses import replace
from typing import Any, cast

from pulumi_salt_host.guests import images, objects
from pulumi_salt_host.guests.kept_images import KIND, required_id
from pulumi_salt_host.plan.planner import Step, property_step
from pulumi_salt_host.plan.rules import BOOKKEEPING, Impact
from pulumi_salt_host.plan.unknowns import UNKNOWN
from pulumi_salt_host.protocol.concealing import is_concealed
from pulumi_salt_host.protocol.errors import HostError
from pulumi_salt_host.protocol.image_ids import ImageId, guest_kind_of, image_id
from pulumi_salt_host.protocol.images import DeclaredImage, Keeper, KeptImage, Loan
from pulumi_salt_host.protocol.objects import ObjectView
from pulumi_salt_host.protocol.words import format_size, quoted, stack_of
from pulumi_salt_provider.errors import InvalidInputs, ProviderError
from pulumi_salt_provider.fleet.hosts import Hosts
from pulumi_salt_provider.fleet.images import Keeping
from pulumi_salt_provider.fleet.objects import require_same_machine, view_in
from pulumi_salt_provider.framework.handler import Changes, Handler, Live
from pulumi_salt_provider.framework.members import Found, Member, merged, reachable_members
from pulumi_salt_provider.framework.naming import filled
from pulumi_salt_provider.framework.objects import ObjectResource
from pulumi_salt_provider.framework.resource import Difference, Request, Stored
from pulumi_salt_provider.framework.values import Values, as_paths
from pulumi_salt_provider.models.image import Image
from pulumi_salt_provider.models.scalars import parse_size
from pulumi_salt_provider.resources.image import changes
from pulumi_salt_provider.resources.image.changes import CONTENT, WHERE
from pulumi_salt_provider.resources.image.placing import Placing, driver_for
from pulumi_salt_provider.transport.caller import Caller

_ONLY_COPY = "a new image takes its place, and the old one cannot be taken again"
_DECLARED = ("name", "description", "source", "fromGuest", "storagePool", *WHERE)


class ImageHandler(Handler):
    model = Image

    async def check(self, request: Request, inputs: Values, olds: Values) -> Values:
        if failures := list(changes.problems(self.wanted(inputs), is_new=not olds.plain)):
            raise InvalidInputs(*failures)
        return inputs

    async def plan(
        self, request: Request, old: Stored, news: Values, ignored: Collection[str], checked: bool
    ) -> Changes:
        image, live, given = required_id(old.id), old.outputs.public, self.wanted(news, [*ignored, *filled(news)])
        replacing, is_golden = changes.replacing(image, given, live), "fromGuest" in live
        steps = []
        for name, is_unknown in replacing.items():
            step = self.step(old, news, name, news.plain[name])
            # One from a source can be fetched again, and the disks that depend on it keep their copies.
            steps.append(replace(step, reason=_ONLY_COPY) if is_golden else replace(step, consented=not is_unknown))
        if not all(replacing.values()):
            return Changes(steps)
        if "source" not in replacing and changes.is_other_source(given, live):
            steps.append(replace(self.step(old, news, "source", news.plain["source"]), impact=Impact.LIVE, reason=""))
        if "checksum" not in replacing and changes.given_sum(given) not in (None, live["checksum"]):
            steps.append(property_step("checksum", "checksum is another sum of the same image", reason=BOOKKEEPING))
        after = {name: value for name, value in given.items() if name not in CONTENT}
        for name, value in (after | dict.fromkeys(self.dropped(old, news))).items():
            if value != live.get(name) or name in old.facts["uneven"]:
                steps.append(self.step(old, news, name, news.plain.get(name, "none")))
        return Changes([*steps, *await self._host_steps(request, old, news, steps, checked)])

    async def validate(self, request: Request, inputs: Values, old: Stored, may_write: bool) -> None:
        await Placing(self.services, inputs).of_new_image(is_preview=True)

    async def preview_create(self, request: Request, inputs: Values) -> None:
        with request.warning_of_silence():
            await Placing(self.services, inputs).of_new_image(is_preview=True)

    async def create(self, request: Request, inputs: Values) -> Live:
        placed = await Placing(self.services, inputs).of_new_image(is_preview=False)
        assert placed
        declared = cast(DeclaredImage, self.wanted(inputs) | {"secretPaths": inputs.listed_secrets})
        key, keeper = secrets.token_hex(6), _keeper(request, placed.first, is_confirmed=False)
        view = await self._at(request, placed.first, placed.format).call(
            images.create_image, key, placed.format, declared, keeper, placed.guest_id, placed.first in placed.hosts
        )
        for warning in view["facts"]["warnings"]:
            request.tell("warning", warning)
        declared.pop("checksum", None)
        kept: KeptImage = {"id": view["facts"]["imageId"], "size": view["properties"]["size"], "declared": declared}
        image, others = required_id(kept["id"]), [host for host in placed.hosts if host != placed.first]
        found = {placed.first: (await self._member(placed.first, image, view), view)}
        errors = await self._spread(request, kept, others, found, is_confirmed=False)
        errors = errors or await self._leave(request, image, found.keys() - placed.hosts, found, "")
        return _live(image, found, inputs, None, stack_of(request.urn), errors)

    async def confirm(self, request: Request, made: Live, inputs: Values) -> Live:
        hosts, members = self._hosts(required_id(made.id)), made.facts["members"]
        await asyncio.gather(*(hosts.at(h).call(objects.confirm_object, KIND, m["id"]) for h, m in members.items()))
        return made

    async def read(self, old: Stored) -> Live | None:
        image = required_id(old.id)
        found = await self._read_members(image, old) or await self._read_everywhere(image)
        if not found:
            return None
        live = _live(image, found, old.inputs, old, old.facts["stack"])
        own = {name for name in old.inputs.public if name in _DECLARED and name not in WHERE}
        inputs = {name: value for name, value in old.inputs.plain.items() if name not in own}
        inputs |= {name: live.properties[name] for name in own if name in live.properties}
        if "source" in inputs and not changes.is_other_source(old.inputs.plain, live.properties):
            inputs["source"] = old.inputs.plain["source"]
        return replace(live, inputs=Values(inputs, old.inputs.secret_paths))

    async def find(self, import_id: str) -> Live:
        host, _, name = import_id.rpartition("/")
        if not (image := image_id(name) or await self._named(host, name)):
            raise ProviderError(f'no host has an image "{name}". The import id is its id, or HOST/NAME')
        if not (found := await self._read_everywhere(image)):
            raise ProviderError("no host keeps an Image with that id")
        live = _live(image, found, Values(), None, "")
        given = {name: value for name, value in live.properties.items() if name in (*_DECLARED, "checksum")}
        if "fromGuest" in given:
            del given["checksum"]
        return replace(live, inputs=Values(given, frozenset(path for path in live.secret_paths if path[0] in given)))

    async def update(self, request: Request, old: Stored, news: Values, ignored: Collection[str]) -> Live:
        image, members = required_id(old.id), await reachable_members(self.services, old)
        hosts = await Placing(self.services, news).named_hosts(image.format) or list(members)
        kept = await self._as_wanted(old, news, ignored)
        found: Found = {}
        errors = await self._spread(request, kept, hosts, found, is_confirmed=True, keepers=members)
        if not found:
            raise errors[0]
        # Those that failed or are to leave are as the state has it, or further. Either way the next `up` converges.
        rest = {host: (member, _as_stated(old, host)) for host, member in members.items() if host not in found}
        found |= rest
        # It leaves a host only once it is whole on all that are to keep it.
        errors = errors or await self._leave(request, image, rest.keys(), found, old.facts["stack"])
        return _live(image, found, news, old, stack_of(request.urn), errors)

    async def delete(self, request: Request, old: Stored) -> None:
        found = {
            host: (member, _as_stated(old, host))
            for host, member in (await reachable_members(self.services, old)).items()
        }
        if errors := await self._leave(request, required_id(old.id), list(found), found, old.facts["stack"]):
            raise ProviderError("\n".join(error.message for error in errors))

    def after_update(self, old: Stored, wanted: dict[str, Any]) -> dict[str, Any]:
        is_a_sum = changes.given_sum(wanted) or wanted.get("checksum") is UNKNOWN
        return {name: value for name, value in wanted.items() if name != "checksum" or is_a_sum} | {"hosts": UNKNOWN}

    def dropped(self, old: Stored, news: Values) -> list[str]:
        """An import gives all that it finds, which the program never set."""
        given = [name for name in WHERE if name in old.outputs.plain and news.plain.keys() & {*WHERE}]
        given += [] if old.facts.get("imported") else self.wanted(old.inputs, filled(old.inputs))
        return [name for name in dict.fromkeys(given) if name not in (*news.plain, *CONTENT, "name")]

    async def _host_steps(
        self, request: Request, old: Stored, news: Values, steps: list[Step], checked: bool
    ) -> list[Step]:
        image, placing, members = required_id(old.id), Placing(self.services, news), old.facts["members"]
        hosts = (await placing.named_hosts(image.format) if checked else None) or list(members)
        added = [host for host in hosts if host not in members or host in old.facts["lacking"]]
        is_moved = any(step.change.property == "storagePool" for step in steps)
        if checked and not news.unknown & {*WHERE}:
            with request.warning_of_silence():
                await placing.validate(hosts if is_moved else [h for h in added if h not in members], image.format)
                for host in (h for h in added if h not in members and "source" not in old.outputs.plain):
                    await self._hosts(image).images.require_loan(host, old.id, list(members))
        name, removed = "target" if "target" in news.plain else "host", [host for host in members if host not in hosts]
        return [
            property_step(name, f"{what} {quoted(where)}")
            for what, where in (("a copy is made on", added), ("it is no longer kept on", removed))
            if where
        ]

    async def _as_wanted(self, old: Stored, news: Values, ignored: Collection[str]) -> KeptImage:
        live, given = old.outputs.public, self.wanted(news, [*ignored, *filled(news)])
        dropped = self.dropped(old, news)
        declared = {name: value for name, value in (live | given).items() if name in _DECLARED and name not in dropped}
        secret = (old.outputs.secret & declared.keys() - given.keys()) | news.secret
        kept = cast(DeclaredImage, declared | {"secretPaths": [[name] for name in sorted(secret & declared.keys())]})
        image: KeptImage = {"id": old.id, "size": parse_size(live["size"]), "declared": kept}
        if is_concealed(kept.get("source")):
            keeping = Keeping(next(iter(await reachable_members(self.services, old))), image)
            kept["source"] = str(await self._hosts(required_id(old.id)).images.source_of(keeping))
            kept["secretPaths"] = [[name] for name in sorted({"source", *secret} & declared.keys())]
        return image

    async def _spread(
        self,
        request: Request,
        kept: KeptImage,
        hosts: list[str],
        found: Found,
        is_confirmed: bool,
        keepers: Collection[str] = (),
    ) -> list[HostError]:
        """Enters each host that has a whole copy in the end."""
        image = required_id(kept["id"])

        async def keep(host: str) -> None:
            async def get(loan: Loan | None) -> ObjectView:
                keeper = _keeper(request, host, is_confirmed)
                return await self._at(request, host, image.format).call(images.keep_image, kept, keeper, loan)

            view = await self._hosts(image).images.bring(host, kept["id"], [*keepers, *found], get, request.status)
            found[host] = await self._member(host, image, view), view

        return await _errors_of([keep(host) for host in hosts])

    async def _leave(
        self, request: Request, image: ImageId, hosts: Collection[str], found: Found, stack: str
    ) -> list[HostError]:
        async def leave(host: str) -> None:
            member, stacks = found[host][0], [stack, stack_of(request.urn)]
            if not any(_is_alias((host, member), other) for other in staying):
                caller = self._at(request, host, image.format)
                await caller.call(objects.delete_object, KIND, member["id"], member["machine"], stacks)
            del found[host]

        staying = [(host, member) for host, (member, _) in found.items() if host not in hosts]
        return await _errors_of([leave(host) for host in hosts])

    async def _read_members(self, image: ImageId, old: Stored) -> Found:
        members, driver = await reachable_members(self.services, old), driver_for(image.format)
        lists = await asyncio.gather(*(self.services.objects.listed(host, driver, KIND) for host in members))
        found: Found = {}
        for (host, member), listed in zip(members.items(), lists, strict=True):
            if view := view_in(listed, host, member["id"]):
                found[host] = member, view
        for (host, member), listed in () if found else zip(members.items(), lists, strict=True):
            require_same_machine(listed, host, member["machine"])
        return found

    async def _read_everywhere(self, image: ImageId) -> Found:
        silent: dict[str, str] = {}
        found: Found = {}
        async for keeping in self._hosts(image).images.keepers(lambda kept: kept["id"] == str(image), silent):
            listed = await self.services.objects.listed(keeping.host, driver_for(image.format), KIND)
            for view in (view for view in listed["objects"].values() if view["facts"]["imageId"] == str(image)):
                found[keeping.host] = {"machine": listed["machine"], "id": view["id"]}, view
        if silent:
            raise ProviderError(f"{quoted(sorted(silent))} may keep the image. {next(iter(silent.values()))}")
        return found

    async def _named(self, host: str, name: str) -> ImageId | None:
        silent: dict[str, str] = {}
        keepers = next(iter(self.services.hosts.values())).images.keepers(
            lambda kept: kept["declared"]["name"] == name, silent
        )
        found = {keeping.image["id"] async for keeping in keepers if host in ("", keeping.host)}
        if len(found) > 1:
            raise ProviderError(f'several images are named "{name}"; import one by its id: {", ".join(sorted(found))}')
        if silent and not found:
            raise ProviderError(next(iter(silent.values())))
        return required_id(found.pop()) if found else None

    async def _member(self, host: str, image: ImageId, view: ObjectView) -> Member:
        return {"machine": (await self._hosts(image).describe(host))["machine"], "id": view["id"]}

    def _hosts(self, image: ImageId) -> Hosts:
        return self.services.hosts[image.guest_kind]

    def _at(self, request: Request, host: str, image_format: str) -> Caller:
        self.services.objects.note_write(host, driver_for(image_format), KIND)
        return self.services.hosts[guest_kind_of(image_format)].writing(host, request.timeout, request.status)


class ImageResource(ObjectResource):
    def __init__(self, handler: ImageHandler) -> None:
        super().__init__(handler)
        self._images = handler

    async def diff(
        self, request: Request, old: Stored, news: Values, ignored: Collection[str], checked: bool
    ) -> Difference:
        """Two may have one name, so the old one always stays until the new one is whole."""
        return replace(await super().diff(request, old, news, ignored, checked), delete_first=False)

    async def preview_create(self, request: Request, inputs: Values) -> Values:
        outputs = await super().preview_create(request, inputs)
        return replace(outputs, plain=outputs.plain | {"checksum": changes.given_sum(inputs.typed(Image)) or UNKNOWN})

    async def preview_update(self, request: Request, old: Stored, news: Values, ignored: Collection[str]) -> Values:
        outputs, dropped = await super().preview_update(request, old, news, ignored), self._images.dropped(old, news)
        return replace(outputs, plain={name: value for name, value in outputs.plain.items() if name not in dropped})


def _keeper(request: Request, host: str, is_confirmed: bool) -> Keeper:
    return {"owner": request.urn, "isConfirmed": is_confirmed, "host": host}


def _is_alias(one: tuple[str, Member], other: tuple[str, Member]) -> bool:
    """Two hosts of one minion, or two ways to one machine, have one note and one copy."""
    is_one_minion = one[0].rpartition("@")[2] == other[0].rpartition("@")[2]
    return one[1]["id"] == other[1]["id"] and (is_one_minion or one[1]["machine"] == other[1]["machine"])


async def _errors_of(work: list[Awaitable[None]]) -> list[HostError]:
    errors = [error for error in await asyncio.gather(*work, return_exceptions=True) if error]
    for error in errors:
        if not isinstance(error, HostError):
            raise error
    return cast(list[HostError], errors)


def _as_stated(old: Stored, host: str) -> ObjectView:
    properties = {name: value for name, value in old.outputs.public.items() if name in _DECLARED}
    properties["size"] = parse_size(old.outputs.plain["size"])
    facts = {"hasCopy": host not in old.facts["lacking"]}
    return {"id": "", "properties": properties, "secretPaths": [], "owner": "", "unconfirmed": False, "facts": facts}


def _live(
    image: ImageId, found: Found, inputs: Values, old: Stored | None, stack: str, errors: Collection[HostError] = ()
) -> Live:
    found, given = dict(sorted(found.items())), inputs.typed(Image)
    before: Mapping[str, Any] = old.outputs.public if old else {}
    views: list[ObjectView] = [{**view, "properties": dict(view["properties"])} for _, view in found.values()]
    for own in (view["properties"] for view in views if "source" in view["properties"]):
        own["source"] = changes.revealed(own["source"], given.get("source"), before.get("source"))
    properties, uneven = merged(views, before, old.facts["uneven"] if old else [])
    properties["size"], checksum = format_size(properties["size"]), changes.given_sum(given)
    properties["checksum"] = checksum if checksum and image.has(checksum) else before.get("checksum", image.checksum)
    properties["hosts"] = [host for host, (_, view) in found.items() if view["facts"]["hasCopy"]]
    facts = {
        "members": {host: member for host, (member, _) in found.items()},
        "lacking": [host for host in found if host not in properties["hosts"]],
        "uneven": uneven,
        "stack": stack,
    }
    secret = as_paths(path for _, view in found.values() for path in view["secretPaths"])
    return Live(str(image), properties, facts, secret, failure="\n".join(error.message for error in errors) or None)
