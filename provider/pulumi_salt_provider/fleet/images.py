"""Finds an Image by its id, and gets a copy of it to a host: from its source, or else from a host that has one."""

import asyncio
import secrets
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from pulumi_salt_host.guests import images
from pulumi_salt_host.protocol.concealing import is_concealed
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.images import ImageRequest, KeptImage, Loan
from pulumi_salt_host.protocol.messages import HostDescription, Item
from pulumi_salt_host.protocol.operations import APPLY
from pulumi_salt_host.protocol.words import format_size, quoted
from pulumi_salt_host.salt.image_finding import find_images
from pulumi_salt_provider.transport.caller import Caller
from pulumi_salt_provider.transport.dispatcher import Dispatcher
from pulumi_salt_provider.transport.once import Once

T = TypeVar("T")
Progress = Callable[[str], None]
# Salt's job cache keeps all of it, sealed.
_MOST_CARRIED = 256 * 1024**2
_ATTEMPTS = 3


@dataclass(frozen=True)
class Keeping:
    host: str
    image: KeptImage


async def _as_they_come(
    hosts: list[str], ask: Callable[[str], Awaitable[T]], silent: dict[str, str]
) -> AsyncIterator[tuple[str, T]]:
    """So that a host that is down holds up no search that another has ended."""

    async def answer(host: str) -> tuple[str, T] | None:
        try:
            return host, await ask(host)
        except HostError as error:
            if error.code not in (Code.NO_DRIVER, Code.INCOMPATIBLE):
                silent[host] = f"{error.message.rstrip('.')}."
            return None

    for each in asyncio.as_completed([asyncio.ensure_future(answer(host)) for host in hosts]):
        if found := await each:
            yield found


def _unheard(silent: dict[str, str]) -> str:
    return f"{quoted(sorted(silent))} may have it. {next(iter(silent.values()))}"


class Images:
    """For the hosts of one driver."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        driver: str,
        writing: Callable[[str, float | None, Progress], Caller],
        describe: Callable[[str], Awaitable[HostDescription]],
    ) -> None:
        self._dispatcher = dispatcher
        self._driver = driver
        self._writing = writing
        self._describe = describe
        self._once = Once()
        self._turns: dict[tuple[str, str], asyncio.Lock] = defaultdict(asyncio.Lock)

    async def keepers(self, matches: Callable[[KeptImage], bool], silent: dict[str, str]) -> AsyncIterator[Keeping]:
        minions = await self._dispatcher.likely_hosts()
        async for minion, kept in _as_they_come(minions, lambda m: self._dispatcher.at(m).call(find_images), silent):
            for found in (found for found in kept if matches(found["image"])):
                yield Keeping(f"{found['endpoint']}@{minion}" if found["endpoint"] else minion, found["image"])

    async def find(self, image_id: str) -> Keeping:
        async def ask() -> Keeping:
            silent: dict[str, str] = {}
            async for keeping in self.keepers(lambda image: image["id"] == image_id, silent):
                return keeping
            if silent:
                raise HostError(Code.FAILED, f"image: no host that answers keeps that Image, and {_unheard(silent)}")
            raise HostError(Code.INVALID, "image: no host keeps an Image with that id any longer; give another")

        return await self._once.ask(image_id, ask)

    async def source_of(self, keeping: Keeping) -> str | None:
        source = keeping.image["declared"].get("source")
        if not is_concealed(source):
            return source
        return await self._dispatcher.at(keeping.host, self._driver).call(images.tell_image_source, keeping.image["id"])

    async def bring(
        self,
        host: str,
        image_id: str,
        keepers: list[str],
        get: Callable[[Loan | None], Awaitable[T]],
        on_progress: Progress,
        has_secret_source: bool = False,
    ) -> T:
        """`get` has the host make its copy."""
        async with self._turns[host, image_id]:
            try:
                return await get(None)
            except HostError as error:
                if error.code is not Code.ABSENT:
                    raise
                hidden = f'host "{host}" cannot fetch it from its source, which is secret'
                reasons = [hidden if has_secret_source else error.message]
            others = sorted({*keepers, *await self._dispatcher.hosts_with(self._driver)} - {host})
            silent: dict[str, str] = {}
            driver = (await self._describe(host))["driver"]
            async for lender, loan in _as_they_come(others, lambda other: self._loan(other, image_id), silent):
                if loan and loan["driver"] == driver:
                    try:
                        on_progress(f'copying the image from "{lender}"')
                        if not loan["uri"]:
                            loan = await self._carry(loan, lender, host, image_id, on_progress)
                        return await get(loan)
                    except HostError as failure:
                        if failure.code is Code.CANCELLED:
                            raise
                        reasons.append(f'its copy from "{lender}" failed: {failure.message}')
            last = _unheard(silent) if silent else "No other host has a whole copy that it can use."
            raise HostError(Code.FAILED, f"{'; '.join(reason.rstrip('.') for reason in reasons)}. {last}")

    async def answering(self, host: str, function: str, item: Item, on_progress: Progress) -> Any:
        """Sends a request, and again once its host has each Image that it asks for."""
        token, reserved, asked = secrets.token_hex(8), False, defaultdict[str, int](int)
        try:
            while True:
                try:
                    return await self._dispatcher.call(host, function, item, on_progress)
                except HostError as error:
                    if error.code is not Code.SHARED or not isinstance(error.details, dict):
                        raise
                    request = cast(ImageRequest, error.details)
                    asked[request["image"]] += 1
                    if asked[request["image"]] > _ATTEMPTS:
                        raise HostError(Code.FAILED, f"{error.message}; run this again") from None
                keeping = await self.find(request["image"])
                if request.get("needsCopy"):
                    reserved = True
                    await self._reserve(host, keeping, request["pool"], token, item["timeout"], on_progress)
                known = item.get("known", {})
                item["known"] = {**known, "images": known.get("images", {}) | {request["image"]: keeping.image["size"]}}
        finally:
            # After a validation it stays, for the guest that is made next.
            if reserved and function == APPLY:
                with suppress(HostError):
                    await self._writing(host, None, on_progress).call(images.end_reservation, token)

    async def _reserve(
        self, host: str, keeping: Keeping, pool: str | None, token: str, timeout: float | None, on_progress: Progress
    ) -> None:
        image, source = keeping.image, await self.source_of(keeping)

        async def get(loan: Loan | None) -> None:
            caller = self._writing(host, timeout, on_progress)
            await caller.call(images.reserve_image, image["id"], source, pool, token, loan)

        is_secret = ["source"] in image["declared"]["secretPaths"]
        await self.bring(host, image["id"], [keeping.host], get, on_progress, is_secret)

    async def _loan(self, host: str, image_id: str) -> Loan | None:
        return await self._dispatcher.at(host, self._driver).call(images.lend_image, image_id)

    async def _carry(self, loan: Loan, lender: str, host: str, image_id: str, on_progress: Progress) -> Loan:
        """Through Salt, sealed as every request is."""
        if loan["length"] > _MOST_CARRIED:
            most = format_size(_MOST_CARRIED // 1024**2)
            raise HostError(Code.REFUSED, f"no more than {most} is sent through Salt; publish it, and give its URL")
        name, source, target = secrets.token_hex(8), *(self._dispatcher.at(h, self._driver) for h in (lender, host))
        for offset in range(0, loan["length"], images.PART_BYTES):
            if self._dispatcher.is_cancelled:
                raise HostError(Code.CANCELLED, "cancelled while copying the image")
            on_progress(f'copying the image from "{lender}" through Salt: {100 * offset // loan["length"]}%')
            content = await source.call(images.read_image_part, image_id, offset)
            await target.call(images.write_image_part, name, offset, content)
        return {**loan, "path": name}
