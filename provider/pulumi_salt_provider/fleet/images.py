"""Finds an Image by its id, and gets a copy of it to a host: from its source, or else from a host that has one."""

import asyncio
import secrets
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar, cast

from pulumi_salt_host.guests import images
from pulumi_salt_host.protocol.concealing import is_concealed
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.images import ImageRequest, KeptImage, Loan
from pulumi_salt_host.protocol.messages import HostDescription, Item
from pulumi_salt_host.protocol.operations import APPLY
from pulumi_salt_host.protocol.words import quoted
from pulumi_salt_host.salt.image_finding import find_images
from pulumi_salt_provider.transport.caller import Caller
from pulumi_salt_provider.transport.dispatcher import Dispatcher
from pulumi_salt_provider.transport.once import Once

T = TypeVar("T")
Progress = Callable[[str], None]
# Salt's job cache keeps all of it, sealed.
_MOST_CARRIED = 256 * 1024**2
_TOO_LARGE = (
    "at most 256MiB of an image can be copied between hosts through Salt; publish the file, and give its URL as source"
)
_NO_LENDER = "No other host has a whole copy that it can use."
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
                # The minion may have had another name.
                endpoint = "" if found["host"] == minion else found["host"].rpartition("@")[0]
                yield Keeping(f"{endpoint}@{minion}" if endpoint else minion, found["image"])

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
            silent: dict[str, str] = {}
            async for lender, loan in self._loans(host, image_id, keepers, silent):
                try:
                    on_progress(f'copying the image from "{lender}"')
                    if not loan["uri"]:
                        loan = await self._carry(loan, lender, host, image_id, on_progress)
                    return await get(loan)
                except HostError as failure:
                    if failure.code is Code.CANCELLED:
                        raise
                    reasons.append(f'its copy from "{lender}" failed: {failure.message}')
            last = _unheard(silent) if silent else _NO_LENDER
            raise HostError(Code.FAILED, f"{'; '.join(reason.rstrip('.') for reason in reasons)}. {last}")

    async def require_loan(self, host: str, image_id: str, keepers: list[str]) -> None:
        """For a preview, of an image that has no source."""
        silent: dict[str, str] = {}
        reason = _NO_LENDER
        async for _, loan in self._loans(host, image_id, keepers, silent):
            if loan["uri"] or loan["length"] <= _MOST_CARRIED:
                return
            reason = f"It is too large: {_TOO_LARGE}."
        if silent:
            raise HostError(Code.UNREACHABLE, _unheard(silent))
        raise HostError(Code.REFUSED, f'image: "{host}" cannot get a copy of the image. {reason}')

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
                if request.get("needsCopy"):
                    reserved = True
                    size = await self._reserve(host, request, token, item["timeout"], on_progress)
                else:
                    size = await self._size_for(host, request["image"])
                known = item.get("known", {})
                item["known"] = {**known, "images": known.get("images", {}) | {request["image"]: size}}
        finally:
            # After a validation it stays, for the guest that is made next.
            if reserved and function == APPLY:
                with suppress(HostError):
                    await self._writing(host, None, on_progress).call(images.end_reservation, token)

    async def _size_for(self, host: str, image_id: str) -> int:
        keeping = await self.find(image_id)
        if "source" not in keeping.image["declared"]:
            await self._once.ask((host, image_id), lambda: self.require_loan(host, image_id, [keeping.host]))
        return keeping.image["size"]

    async def _reserve(
        self, host: str, request: ImageRequest, token: str, timeout: float | None, on_progress: Progress
    ) -> int:
        image_id, caller = request["image"], self._writing(host, timeout, on_progress)

        async def get(source: str | None, loan: Loan | None) -> int:
            return await caller.call(images.reserve_image, image_id, source, request["pool"], token, loan)

        try:
            keeping = await self.find(image_id)
        except HostError as unkept:
            # A disk on that host may still keep a copy.
            try:
                return await get(None, None)
            except HostError as error:
                raise unkept if error.code is Code.ABSENT else error from None
        source, is_secret = await self.source_of(keeping), ["source"] in keeping.image["declared"]["secretPaths"]
        return await self.bring(host, image_id, [keeping.host], partial(get, source), on_progress, is_secret)

    async def _loans(
        self, host: str, image_id: str, keepers: list[str], silent: dict[str, str]
    ) -> AsyncIterator[tuple[str, Loan]]:
        """The copies of other hosts that this one can use, each with its host."""

        async def ask(other: str) -> Loan | None:
            return await self._dispatcher.at(other, self._driver).call(images.lend_image, image_id)

        others = sorted({*keepers, *await self._dispatcher.hosts_with(self._driver)} - {host})
        driver = (await self._describe(host))["driver"]
        async for lender, loan in _as_they_come(others, ask, silent):
            if loan and loan["driver"] == driver:
                yield lender, loan

    async def _carry(self, loan: Loan, lender: str, host: str, image_id: str, on_progress: Progress) -> Loan:
        """Through Salt, sealed as every request is."""
        if loan["length"] > _MOST_CARRIED:
            raise HostError(Code.REFUSED, _TOO_LARGE)
        name, source, target = secrets.token_hex(8), *(self._dispatcher.at(h, self._driver) for h in (lender, host))
        for offset in range(0, loan["length"], images.PART_BYTES):
            if self._dispatcher.is_cancelled:
                raise HostError(Code.CANCELLED, "cancelled while copying the image")
            on_progress(f'copying the image from "{lender}" through Salt: {100 * offset // loan["length"]}%')
            content = await source.call(images.read_image_part, image_id, offset)
            await target.call(images.write_image_part, name, offset, content)
        return {**loan, "path": name}
