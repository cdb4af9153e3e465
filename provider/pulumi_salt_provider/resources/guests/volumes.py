"""A guest's volumes: where they put it, and how it gets them from the guests that hold them."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import cast

from pulumi_salt_host.guests.handover import Release, VolumeClaim, preview_release, release_volume, return_volume
from pulumi_salt_host.plan.unknowns import UNKNOWN
from pulumi_salt_host.plan.volumes import PATH_KEYS, SETTINGS_OF_A_HOLDER, named_volumes
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import WriteResult
from pulumi_salt_host.protocol.properties import GuestProperties
from pulumi_salt_provider.errors import InvalidInputs
from pulumi_salt_provider.fleet.volumes import FoundVolume, Holder, Whereabouts
from pulumi_salt_provider.framework.resource import Request, Services, Stored
from pulumi_salt_provider.framework.values import Values
from pulumi_salt_provider.models.any_guest import AnyGuest
from pulumi_salt_provider.models.volume import GUEST_KINDS
from pulumi_salt_provider.resources.guests.state import wanted_of


def given_volumes(inputs: Values) -> list[str]:
    return named_volumes(inputs.with_unknowns(AnyGuest))


def may_name_more(inputs: Values) -> bool:
    """Than those that are known."""
    lists = [inputs.with_unknowns(AnyGuest)[name] for name in inputs.unknown & PATH_KEYS.keys()]
    return any(items is UNKNOWN or any(i is UNKNOWN or i.get("volume") is UNKNOWN for i in items) for items in lists)


def _told(release: Release, claim: VolumeClaim) -> str | None:
    """With the impact first, for `pulumi-salt summary`."""
    holds = f"{release['holder']} holds the volume {claim['volume']}"
    if release["isForerunner"]:
        return "the old guest is shut down before the new one gets its volume" if release["mayStop"] else None
    if claim["holderSettings"] is None:
        return f"REBOOT: {holds}, and is restarted without it" if release["mayStop"] else f"{holds}, and loses it"
    worst = f"REBOOT: {holds}. At worst it is restarted to let go, if the engine comes to this resource first"
    return worst if release["mayStop"] else None


class GuestVolumes:
    def __init__(self, kind: str, services: Services) -> None:
        self._kind = kind
        self._services = services
        self._hosts = services.hosts[kind]
        self._volumes = services.volumes
        self._property = "disks" if kind == GUEST_KINDS["BLOCK"] else "mounts"

    async def enter(self, request: Request, inputs: Values, host: str | None) -> None:
        """Refuses the second guest of the program that names a volume."""
        for volume_id in given_volumes(inputs):
            others = self._volumes.named_by[volume_id]
            others[request.urn] = request.name
            if len(others) > 1 and not (await self._found(volume_id, host)).view["properties"]["shareable"]:
                other = next(name for urn, name in others.items() if urn != request.urn)
                raise self._problem(f'the resource "{other}" names the volume {volume_id} too; give each its own')

    def note_diff(self, request: Request, old: Stored, news: Values, keeps: Collection[str]) -> None:
        if held := named_volumes(old.outputs.plain):
            settings = {name: value for name, value in wanted_of(news).items() if name in SETTINGS_OF_A_HOLDER}
            holder = Holder(request.name, frozenset(held) & frozenset(keeps), cast(GuestProperties, settings))
            self._volumes.note_holder(old.id, holder)

    async def host_of(self, inputs: Values) -> str | None:
        """The one that its volumes are on."""
        hosts = sorted({(await self._found(volume_id, None)).at.host for volume_id in given_volumes(inputs)})
        if len(hosts) > 1:
            raise self._problem(f'its volumes are on "{hosts[0]}" and on "{hosts[1]}"; make them on one host')
        return next(iter(hosts), None)

    async def require_on(self, host: str, volume_ids: Collection[str]) -> None:
        for volume_id in volume_ids:
            found = await self._found(volume_id, host)
            if found.at.machine != (await self._hosts.describe(host))["machine"]:
                raise self._problem(
                    f'the volume {volume_id} is on "{found.at.host}", and this guest on "{host}". Put the guest on '
                    "the volume's host; a volume changes its host only when the guest that holds it is migrated"
                )

    async def paths_of_new(self, old: Stored, news: Values) -> dict[str, str]:
        """By id, of those on its host. One may be a disk that it has already."""
        new, host = {*given_volumes(news)} - {*named_volumes(old.outputs.plain)}, old.outputs.plain["host"]
        found = [await self._found(volume_id, host) for volume_id in sorted(new)]
        return {f.view["id"]: f.view["properties"]["path"] for f in found if f.at.machine == old.facts["machine"]}

    async def preview(self, request: Request, host: str, volume_ids: Collection[str], own: str | None) -> None:
        """Tells what is done to the guests that hold them. `own` is the guest itself, or one that is deleted first."""
        for volume_id in volume_ids:
            volume = (await self._found(volume_id, host)).view["properties"]
            for guest_id in () if volume["shareable"] or own in volume["attachedTo"] else volume["attachedTo"]:
                claim = await self._claim(request, guest_id, volume_id)
                release = await self._hosts.writing(host, None, request.status).call(preview_release, guest_id, claim)
                if told := _told(release, claim):
                    request.tell("warning", told)

    async def taking(self, request: Request, host: str, write: Callable[[], Awaitable[WriteResult]]) -> WriteResult:
        """Frees each volume that the write finds held, and tries again. If it fails, their holders get them back."""
        taken: list[tuple[str, GuestProperties]] = []
        asked: set[tuple[str, str]] = set()
        result: WriteResult | None = None
        try:
            while result is None:
                try:
                    result = await write()
                except HostError as error:
                    held: Mapping[str, list[str]] = (error.details or {}) if error.code is Code.IN_USE else {}
                    pairs = {(volume_id, guest_id) for volume_id, ids in held.items() for guest_id in ids}
                    if not pairs or pairs & asked:
                        raise
                    asked |= pairs
                    for volume_id, guest_id in sorted(pairs):
                        taken += await self._take(request, host, guest_id, volume_id)
            return result
        finally:
            for guest_id, before in reversed(taken) if result is None or "failure" in result else ():
                await self._give_back(request, host, guest_id, before)

    async def _take(
        self, request: Request, host: str, guest_id: str, volume_id: str
    ) -> list[tuple[str, GuestProperties]]:
        """What to give back, unless the holder's own program has let go of it."""
        claim = await self._claim(request, guest_id, volume_id)
        request.status("taking a volume from the guest that holds it")
        try:
            release = await self._hosts.writing(host, request.timeout, request.status).call(
                release_volume, guest_id, claim
            )
        except HostError as error:
            if error.code is not Code.ABSENT:
                raise
            return []
        finally:
            self._hosts.note_write(host)
        return [(guest_id, release["before"])] if claim["holderSettings"] is None or release["isForerunner"] else []

    async def _give_back(self, request: Request, host: str, guest_id: str, before: GuestProperties) -> None:
        try:
            await self._hosts.writing(host, None, request.status).call(return_volume, guest_id, before)
        except HostError as error:
            # Then the guest that failed has it, and the state has that guest.
            if error.code is not Code.IN_USE:
                request.tell("warning", f"the guest {guest_id} did not get its volume back: {error.message}")

    async def _claim(self, request: Request, guest_id: str, volume_id: str) -> VolumeClaim:
        is_forerunner = self._services.planned.diffed.get(request.urn) == guest_id
        holder = await self._volumes.holder(guest_id, waits=not is_forerunner)
        if holder and volume_id in holder.keeps and not is_forerunner:
            raise self._problem(f'the resource "{holder.name}" keeps the volume {volume_id}; remove it there')
        limit = self._services.max_impact
        return {
            "volume": volume_id,
            "taker": request.urn,
            "holderSettings": holder.settings if holder else None,
            "defaultLimit": None if limit is None else limit.name,
        }

    async def _found(self, volume_id: str, host: str | None) -> FoundVolume:
        near = None
        if host and volume_id not in self._volumes.stated:
            near = Whereabouts(host, self._hosts.driver, "")
        if (found := await self._volumes.find(volume_id, near)) is None:
            raise self._problem(f"no host has the volume {volume_id}. Give the id of a Volume, or run `pulumi refresh`")
        if GUEST_KINDS[found.view["properties"]["contentType"]] != self._kind:
            needed = next(content_type for content_type, kind in GUEST_KINDS.items() if kind == self._kind)
            raise self._problem(f"a {self._kind} needs a volume whose contentType is {needed}; set that on {volume_id}")
        return found

    def _problem(self, reason: str) -> InvalidInputs:
        return InvalidInputs((self._property, reason))
