"""Where a new Image is made and where it is kept, and those hosts' word on it."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from pulumi_salt_host.drivers.registry import OWN_DRIVERS
from pulumi_salt_host.guests import images
from pulumi_salt_host.guests.kept_images import KIND
from pulumi_salt_host.protocol import image_ids
from pulumi_salt_host.protocol.errors import SILENCE, Code, HostError
from pulumi_salt_host.protocol.images import DeclaredImage
from pulumi_salt_host.salt.image_finding import source_format
from pulumi_salt_provider.errors import InvalidInputs, ProviderError
from pulumi_salt_provider.fleet.objects import drivers_with
from pulumi_salt_provider.framework.resource import Services
from pulumi_salt_provider.framework.values import Values
from pulumi_salt_provider.models.image import Image

T = TypeVar("T")


@dataclass(frozen=True)
class Placed:
    format: str
    first: str
    """The host that makes it."""
    hosts: list[str]
    """Those that keep it."""
    guest_id: str | None = None


def driver_for(image_format: str) -> str:
    return OWN_DRIVERS[image_ids.guest_kind_of(image_format)]


async def _first_that_can(hosts: Iterable[str], ask: Callable[[str], Awaitable[T]]) -> tuple[str, T]:
    errors = []
    for host in hosts:
        try:
            return host, await ask(host)
        except HostError as error:
            errors.append(error)
    if not errors:
        raise InvalidInputs(("host", "no host can keep this image; add a host that can run guests, or give host"))
    raise min(errors, key=lambda error: (error.code is Code.NO_DRIVER, error.code in SILENCE))


class Placing:
    def __init__(self, services: Services, inputs: Values) -> None:
        self._services = services
        self._inputs = inputs
        self._given: dict[str, Any] = inputs.typed(Image)

    async def named_hosts(self, image_format: str) -> list[str] | None:
        """None if the program names none."""
        if "target" not in self._given:
            return [self._given["host"]] if "host" in self._given else None
        driver = driver_for(image_format)
        if hosts := await self._services.survey.matching(self._given["target"], driver):
            return hosts
        raise InvalidInputs(("target", f"no host with {driver} matches it; correct the target, or add such a host"))

    async def of_new_image(self, is_preview: bool) -> Placed | None:
        """None if only the run itself can tell."""
        if "fromGuest" in self._inputs.plain:
            return await self._of_golden_image(is_preview) if "fromGuest" in self._given else None
        if self._inputs.unknown & {"source", "host", "target"}:
            return None
        dispatcher, source = self._services.dispatcher, self._given["source"]
        named = await self._any_named_hosts()
        _, found = await _first_that_can(
            named or await dispatcher.likely_hosts(), lambda host: dispatcher.at(host).call(source_format, source)
        )
        if hosts := await self.named_hosts(found):
            await self.validate(hosts, found, with_source=True)
            return Placed(found, hosts[0], hosts)
        candidates = await dispatcher.hosts_with(driver_for(found))
        host, _ = await _first_that_can(candidates, lambda host: self.validate([host], found, with_source=True))
        return Placed(found, host, [host])

    async def validate(self, hosts: Iterable[str], image_format: str, with_source: bool = False) -> None:
        """Only one host needs the source, since the others can copy from it."""

        async def ask(host: str, *more: str) -> None:
            pool, machine = self._given.get("storagePool"), self._services.hosts[image_ids.guest_kind_of(image_format)]
            try:
                there = await machine.describe(host)
                coming = set(self._services.planned.over(there, host)["pools"]) - set(there["pools"])
                is_coming = (pool or there["defaults"].get("storagePool")) in coming
                has_pool = not (is_coming or "storagePool" in self._inputs.unknown)
                declared = cast(DeclaredImage, {n: v for n, v in self._given.items() if n in ("storagePool", *more)})
                await machine.at(host).call(images.validate_image, image_format, declared, has_pool)
            except HostError as error:
                if error.code is not Code.NO_DRIVER:
                    raise
                needs = "a root file system needs LXC" if image_format == image_ids.ARCHIVE else drivers_with(KIND)
                raise HostError(error.code, f"{error.message.rstrip('.')} ({needs})") from None

        source = ("source", "checksum") if with_source else ()
        await asyncio.gather(*(ask(host) if place else ask(host, *source) for place, host in enumerate(hosts)))

    async def _any_named_hosts(self) -> list[str] | None:
        if "target" not in self._given:
            return await self.named_hosts(image_ids.DISK)
        for driver in OWN_DRIVERS.values():
            if hosts := await self._services.survey.matching(self._given["target"], driver):
                return hosts
        raise InvalidInputs(("target", "no host matches it; correct the target, or add such a host"))

    async def _of_golden_image(self, is_preview: bool) -> Placed | None:
        named, changed = self._given["fromGuest"], self._services.planned.changed
        asked = {kind: hosts.named(named) for kind, hosts in self._services.hosts.items()}
        answers = dict(zip(asked, await asyncio.gather(*asked.values(), return_exceptions=True), strict=True))
        found = [(kind, *answer) for kind, answer in answers.items() if not isinstance(answer, BaseException)]
        if not found and is_preview and named.rpartition("/")[2] in changed:
            return None
        if len(found) != 1:
            raise _not_one_guest(
                [answer for answer in answers.values() if isinstance(answer, BaseException)], len(found)
            )
        ((kind, origin, view),) = found
        image_format = image_ids.ARCHIVE if kind == "Container" else image_ids.GOLDEN
        machine, later = self._services.hosts[kind], changed.get(view["id"])
        if is_preview and later not in (None, "STOPPED") and (kind == "Container" or later == "PAUSED"):
            raise InvalidInputs(
                (
                    "fromGuest",
                    "that guest will not be stopped, so its copy could be inconsistent; set its powerState to STOPPED",
                )
            )
        is_as_it_will_be = is_preview and (later is None or later == view["properties"]["powerState"])
        names_pool, pool = "storagePool" in self._inputs.plain, self._given.get("storagePool")
        has_pool = not names_pool or pool in (await machine.describe(origin))["pools"]
        try:
            await machine.at(origin).call(
                images.validate_golden_image, image_format, view["id"], is_as_it_will_be, pool, has_pool
            )
        except HostError as error:
            if error.code is not Code.NO_DRIVER:
                raise
            raise InvalidInputs(("fromGuest", _ONLY)) from None
        if self._inputs.unknown & {"host", "target"}:
            return None
        hosts = await self.named_hosts(image_format) or [origin]
        for host in hosts:
            if (await machine.describe(host))["driver"] != view["properties"]["driver"]:
                raise InvalidInputs(("host", f"only {view['properties']['driver']} can keep an image of that guest"))
        await self.validate([host for host in hosts if names_pool or host != origin], image_format)
        return Placed(image_format, origin, hosts, view["id"])


_ONLY = "only libvirt and LXC can take an image of a guest"


def _not_one_guest(errors: list[BaseException], count: int) -> BaseException:
    if count:
        return InvalidInputs(("fromGuest", "both a virtual machine and a container have that name; give its id"))
    for answer in errors:
        is_absence = isinstance(answer, ProviderError) or (
            isinstance(answer, HostError) and answer.code is Code.NO_DRIVER
        )
        if not is_absence:
            return answer
    return InvalidInputs(
        ("fromGuest", f"no host that answers has that guest, or several do; give its HOST/NAME ({_ONLY})")
    )
