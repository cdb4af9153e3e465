"""The `auto` addresses in one guest's create, update or deletion. A guest that has none costs no call."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

from pulumi_salt_host.plan.nics import match_nics, nics_after, static_addresses
from pulumi_salt_host.protocol.addresses import AddressHolder
from pulumi_salt_host.protocol.errors import SILENCE, HostError
from pulumi_salt_host.protocol.messages import GuestView, Intent
from pulumi_salt_host.protocol.properties import GuestNic
from pulumi_salt_provider.fleet.addresses import Applicant
from pulumi_salt_provider.framework import undelivered
from pulumi_salt_provider.framework.resource import Request, Services, Stored
from pulumi_salt_provider.framework.values import Values
from pulumi_salt_provider.models.any_guest import AnyGuest


def _has_auto(*guests: Mapping[str, Any]) -> bool:
    return any("auto" in (nic.get("ipv4"), nic.get("ipv6")) for guest in guests for nic in guest.get("nics", []))


class AutoAddresses:
    def __init__(self, services: Services, request: Request, driver: str, old: Stored | None = None) -> None:
        """Without `old` the guest is new."""
        self._addresses = services.addresses
        self._request = request
        self._driver = driver
        self._old = old
        self._live: list[GuestNic] = old.outputs.plain["nics"] if old else []
        self._is_concerned = bool(old and _has_auto(old.outputs.plain, old.inputs.typed(AnyGuest)))

    async def preview(self, host: str, inputs: Values, intent: Intent, replaced: Stored | None = None) -> None:
        """`replaced` is deleted first."""
        if "nics" in inputs.unknown or not (self._is_concerned or _has_auto(intent["wanted"])):
            return
        with self._request.warning_of_silence():
            await self._check_move(host, is_preview=True)
            await self._addresses.preview(self._applicant(host, intent, replaced))

    @asynccontextmanager
    async def giving(self, host: str, intent: Intent) -> AsyncIterator[Intent]:
        """Surrounds the write that gives the guest its NICs. What a write that may have happened took stays taken."""
        self._is_concerned |= _has_auto(intent["wanted"])
        if self._is_concerned:
            await self._check_move(host, is_preview=False)
        if not _has_auto(intent["wanted"]):
            yield intent
            return
        nics, new = await self._addresses.take(self._applicant(host, intent))
        given = [
            wanted | {"assigned": nic["assigned"]} if "assigned" in nic else wanted
            for wanted, nic in zip(intent["wanted"]["nics"], nics, strict=True)
        ]
        try:
            yield {**intent, "wanted": {**intent["wanted"], "nics": given}}
        except HostError as error:
            if error.code not in SILENCE:
                await self._addresses.give_back(new)
            raise

    async def settle(self, host: str, view: GuestView) -> None:
        """After a write, whatever became of it."""
        if self._is_concerned:
            await self._addresses.settle(self._holder(host, view["id"]), view["properties"]["nics"], not self._old)

    async def free(self) -> None:
        if self._old and self._is_concerned:
            await self._addresses.free(self._holder(self._old.outputs.plain["host"], self._old.id), self._live)

    async def _check_move(self, host: str, is_preview: bool) -> None:
        """It moves with the NICs that it has now."""
        if self._old and host != self._old.outputs.plain["host"]:
            await self._addresses.check_arrival(self._holder(host, self._old.id), self._live, is_preview)

    def _holder(self, host: str, guest_id: str) -> AddressHolder:
        return {"resource": self._request.urn, "guest": guest_id, "host": host, "driver": self._driver}

    def _applicant(self, host: str, intent: Intent, replaced: Stored | None = None) -> Applicant:
        wanted = intent["wanted"].get("nics")
        # A static address that becomes `auto` stays, if it is in the range.
        matched = filter(None, match_nics(self._live, wanted or []))
        return Applicant(
            self._holder(host, self._old.id if self._old else ""),
            self._live if wanted is None else nics_after(self._live, wanted),
            lambda text: self._request.tell("warning", text),
            list(filter(None, [undelivered.noted(self._request.urn)])),
            replaced.id if replaced else None,
            [str(address.ip) for nic in matched for address in static_addresses(nic)],
        )
