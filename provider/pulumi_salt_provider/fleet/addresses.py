"""Gives NICs their `auto` addresses. The master's ledger keeps runs apart, and hosts tell what else is in use."""

import asyncio
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_interface
from typing import Any, cast

from pulumi_salt_host.drivers.registry import DRIVERS
from pulumi_salt_host.guests.networks import network_offer
from pulumi_salt_host.plan import networks
from pulumi_salt_host.plan.addresses import (
    arrival_problem,
    assigned_addresses,
    choose,
    is_within,
    open_families,
    own_entries,
    with_address,
)
from pulumi_salt_host.plan.nics import static_addresses
from pulumi_salt_host.protocol.addresses import AddressHolder, AddressRequest, Holding, NetworkOffer
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import GuestView
from pulumi_salt_host.protocol.properties import GuestNic, NetworkProperties
from pulumi_salt_host.protocol.words import quoted
from pulumi_salt_host.salt.master.addresses import free_addresses, list_addresses, settle_addresses, take_addresses
from pulumi_salt_provider.errors import InvalidInputs, ProviderError
from pulumi_salt_provider.fleet.claims import Claims, is_each_hosts_own
from pulumi_salt_provider.fleet.hosts import Hosts, from_each
from pulumi_salt_provider.transport.dispatcher import Dispatcher
from pulumi_salt_provider.transport.once import Once

# No write takes this long, so an entry that no guest has by then is left over.
_ABANDONED_SECONDS = 24 * 3600
_NO_NETWORKS = (
    "auto needs a network of libvirt, which only VMs and containers on a libvirt host can join; give dhcp or a static "
    "address"
)


@dataclass(frozen=True)
class Applicant:
    """A guest that is about to be written."""

    holder: AddressHolder
    nics: list[GuestNic]
    """As they will be, with the addresses that they keep."""
    warn: Callable[[str], None]
    forerunners: Collection[str] = ()
    """The guests that its create takes up, if they are on its host."""
    replaced: str | None = None
    """In a preview, the guest that is deleted first."""
    preferred: Collection[str] = ()


@dataclass
class _Case:
    """What bears on the addresses of one applicant."""

    places: list[int] = field(default_factory=list)
    """Of the NIC, for each request."""
    requests: list[AddressRequest] = field(default_factory=list)
    offers: dict[str, NetworkOffer] = field(default_factory=dict)
    forerunners: set[str] = field(default_factory=set)
    held: set[str] = field(default_factory=set)
    avoided: set[str] = field(default_factory=set)
    inherited: dict[str, Holding] = field(default_factory=dict)
    """The entries that guests of its resource have left behind."""

    def within(self, addresses: Iterable[str]) -> list[str]:
        return [address for address in addresses if any(is_within(address, request) for request in self.requests)]


def _declared(nics: Iterable[GuestNic]) -> set[str]:
    return {str(address.ip) for nic in nics for address in static_addresses(nic)}


def _addresses_of(view: GuestView) -> set[str]:
    seen = {address for addresses in view["facts"].get("addresses", {}).values() for address in addresses}
    return seen | _declared(view["properties"]["nics"])


def _exhausted(applicant: Applicant, case: _Case, chosen: list[str | None]) -> InvalidInputs:
    request, nic = case.requests[place := chosen.index(None)], applicant.nics[case.places[place]]
    return InvalidInputs(
        (
            "nics",
            f'the network "{nic["network"]}" has no free address from {request["start"]} to {request["end"]}. '
            "Widen its addressRange, or free an address in an `up` of its own first. Nothing was changed",
        )
    )


class Addresses:
    def __init__(self, dispatcher: Dispatcher, hosts: Mapping[str, Hosts], claims: Claims) -> None:
        self._dispatcher = dispatcher
        self._hosts = hosts
        self._claims = claims
        self._once = Once()
        self._written: dict[str, set[str]] = {}
        """What each guest has that this run has written, or in a preview would, by id."""
        self._freed: dict[str, list[str]] = {}
        """By URN, for a replacement."""
        self._planned: dict[tuple[str, str], NetworkProperties | None] = {}
        self._previewed: dict[str, list[str]] = {}

    def foresee(self, host: str, name: str, network: NetworkProperties | None) -> None:
        """A network that a preview makes or changes. None if that is not wholly known."""
        self._planned[host, name] = network

    async def preview(self, applicant: Applicant) -> None:
        """Refuses what `take` would, after the guests that the preview has met before."""
        holder = applicant.holder
        if holder["guest"]:
            self._written[holder["guest"]] = _declared(applicant.nics)
        if applicant.replaced:
            self._written[applicant.replaced] = set()
        if not (case := await self._case(applicant, is_preview=True)).requests:
            return
        ledger = await self._ledger()
        own = set(own_entries(ledger, holder, case.forerunners)) - case.held
        kept = {a for a, entry in ledger.items() if a in self._written.get(entry["guest"], [a])} | own
        kept -= case.inherited.keys()

        def attempt(taken: set[str]) -> list[str | None]:
            others = (each for urn, chosen in self._previewed.items() if urn != holder["resource"] for each in chosen)
            return choose(case.requests, own, {*taken, *case.held, *case.avoided, *others})

        if None in (chosen := attempt(kept)):
            chosen = attempt(kept - (await self._spent(case, ledger)).keys())
        if None in chosen:
            raise _exhausted(applicant, case, chosen)
        self._previewed[holder["resource"]] = list(filter(None, chosen))

    async def take(self, applicant: Applicant) -> tuple[list[GuestNic], dict[str, Holding]]:
        """Its NICs with their addresses, and the entries that are new in the ledger."""
        if not (case := await self._case(applicant, is_preview=False)).requests:
            return applicant.nics, {}
        master, nics = self._dispatcher.at(None), list(applicant.nics)
        if case.inherited:
            await master.call(free_addresses, case.inherited)
        arguments = case.requests, sorted(case.forerunners), case.within(case.held), case.within(case.avoided)
        taken = await master.call(take_addresses, applicant.holder, *arguments)
        if None in taken["addresses"] and (spent := await self._spent(case, await master.call(list_addresses))):
            await master.call(free_addresses, spent)
            taken = await master.call(take_addresses, applicant.holder, *arguments)
        if None in taken["addresses"]:
            raise _exhausted(applicant, case, taken["addresses"])
        for place, address in zip(case.places, taken["addresses"], strict=True):
            network = case.offers[nics[place]["network"]]["properties"]
            nics[place] = with_address(nics[place], str(address), network, nics[:place] + nics[place + 1 :])
        self._claims.add_addresses(applicant.holder["resource"], nics)
        return nics, taken["new"]

    async def give_back(self, entries: dict[str, Holding]) -> None:
        """Of a write that changed nothing. If this fails too, the next one takes them up."""
        if entries:
            with suppress(HostError):
                await self._dispatcher.at(None).call(free_addresses, entries)

    async def settle(self, holder: AddressHolder, nics: list[GuestNic], is_new: bool = False) -> None:
        """The guest has these NICs now, and its other addresses are free."""
        await self._dispatcher.at(None).call(settle_addresses, holder, assigned_addresses(nics), is_new)
        self._written[holder["guest"]] = _declared(nics)

    async def free(self, holder: AddressHolder, nics: list[GuestNic]) -> None:
        """The guest that had these NICs is deleted."""
        await self.settle(holder, [])
        self._freed[holder["resource"]] = assigned_addresses(nics)

    async def check_arrival(self, holder: AddressHolder, nics: list[GuestNic], is_preview: bool) -> None:
        for nic in (nic for nic in nics if "assigned" in nic and "network" in nic):
            offer = await self._offer(holder, nic["network"], is_preview)
            if offer and (problem := arrival_problem(nic, offer)):
                raise InvalidInputs(("host", f'it cannot move to "{holder["host"]}": {problem}'))

    async def _offer(self, holder: AddressHolder, name: str, is_preview: bool) -> NetworkOffer | None:
        """None in a preview that cannot know it."""
        host = holder["host"]

        async def ask() -> NetworkOffer:
            try:
                return await self._dispatcher.at(host, holder["driver"]).call(network_offer, name)
            except HostError as error:
                raise InvalidInputs(("nics", _NO_NETWORKS)) if error.code is Code.NO_DRIVER else error from None

        if not is_preview:
            return await ask()
        if (host, name) not in self._planned:
            return await self._once.ask((host, name), ask)
        if (planned := self._planned[host, name]) is None:
            return None
        ranges = {family: found for family in networks.FAMILIES if (found := networks.range_of(planned, family))}
        try:
            return {**await self._once.ask((host, name), ask), "properties": planned, "ranges": ranges}
        except HostError as error:
            if error.code is not Code.ABSENT:
                raise
        return {"properties": planned, "ranges": ranges, "inUse": {}, "reserved": {}}

    async def _case(self, applicant: Applicant, is_preview: bool) -> _Case:
        holder, case = applicant.holder, _Case()
        preferred = [*applicant.preferred, *self._freed.get(holder["resource"], [])]
        for place, nic in ((place, nic) for place, nic in enumerate(applicant.nics) if open_families(nic)):
            name = nic["network"]
            if not (offer := case.offers.get(name) or await self._offer(holder, name, is_preview)):
                continue
            case.offers[name], network = offer, cast(dict[str, Any], offer["properties"])
            for family in open_families(nic):
                if not (found := offer["ranges"].get(family)):
                    lacking = "addressRange" if family in network else family
                    raise InvalidInputs(
                        (
                            "nics",
                            f'{family} is auto, but the network "{name}" has no {lacking}; add that to the network, '
                            "or give a static address",
                        )
                    )
                for address in (a for a, mac in offer["reserved"].items() if mac == nic.get("mac")):
                    if networks.family_of(address) == family:
                        cure = (
                            "set the NIC to dhcp to get that address, or remove the reservation with `virsh net-update`"
                        )
                        raise InvalidInputs(("nics", f'the network "{name}" reserves {address} for this NIC; {cure}'))
                case.places.append(place)
                case.requests.append({"start": found["start"], "end": found["end"], "preferred": preferred})
                case.avoided |= {*offer["inUse"], str(ip_interface(network[family]).ip), *network.get("dnsServers", [])}
        if case.requests:
            await self._add_guests(applicant, case)
        return case

    async def _add_guests(self, applicant: Applicant, case: _Case) -> None:
        holder, is_local = applicant.holder, all(map(is_each_hosts_own, case.offers))
        ledger, by_host = await asyncio.gather(self._ledger(), self._guests(holder["host"], is_local, applicant.warn))
        views = {view["id"]: view for there in by_host.values() for view in there}
        here = [] if holder["guest"] else by_host.get(holder["host"], [])
        case.forerunners = {
            view["id"]
            for view in here
            if view["id"] in applicant.forerunners
            or (view["facts"].get("unconfirmed") and view["facts"].get("owner") == holder["resource"])
        }
        # Left by a guest that was deleted by hand, or by a create on another host that made nothing.
        known, own = {*views, *self._written}, own_entries(ledger, holder, case.forerunners)
        former = {
            address: entry
            for address, entry in ledger.items()
            if entry["resource"] == holder["resource"] and entry["guest"] not in known and address not in own
        }
        case.inherited = await self._spent(case, former, holder["resource"])
        for request in case.requests:
            request["preferred"] = [*request["preferred"], *case.inherited]
        for guest_id in views.keys() - {holder["guest"], *case.forerunners}:
            case.held |= self._written.get(guest_id, _addresses_of(views[guest_id]))
        case.held |= _declared(applicant.nics)
        case.avoided |= self._claims.static_addresses(without=holder["resource"])

    async def _ledger(self) -> dict[str, Holding]:
        """As it was at its one reading."""
        return await self._once.ask("ledger", lambda: self._dispatcher.at(None).call(list_addresses))

    async def _guests(self, host: str, is_local: bool, warn: Callable[[str], None]) -> dict[str, list[GuestView]]:
        """By host, as they were when this run first asked. The ledger has the `auto` addresses given since."""
        found: dict[str, list[GuestView]] = {}
        silent: set[str] = set()

        async def of_kind(kind: str) -> None:
            hosts = self._hosts[kind]
            peers = [] if is_local else await self._dispatcher.hosts_with(hosts.driver)
            answers, failed = await from_each(
                sorted({host, *peers}),
                lambda each: self._once.ask((each, kind, "guests"), lambda: hosts.inventory(each)),
            )
            for each, inventory in answers.items():
                found.setdefault(each, []).extend(inventory["guests"].values())
            silent.update(failed)

        await asyncio.gather(*map(of_kind, self._hosts))
        if silent:
            warn(
                f"nics: {quoted(sorted(silent))} did not answer, so an auto address may clash with the static address "
                "of a guest there"
            )
        return found

    async def _spent(self, case: _Case, ledger: Mapping[str, Holding], idle: str = "") -> dict[str, Holding]:
        """The entries in its ranges that are known to serve no guest. No other run is writing the resource `idle`."""
        entries = {address: ledger[address] for address in case.within(ledger)}
        # An inventory from before an entry was made would lack its guest.
        for host in {*await self._dispatcher.likely_hosts(), *(e["host"] for e in entries.values())} if entries else ():
            for hosts in self._hosts.values():
                hosts.note_write(host)
        verdicts = await asyncio.gather(*(self._is_spent(address, entry, idle) for address, entry in entries.items()))
        return {address: entries[address] for address, is_spent in zip(entries, verdicts, strict=True) if is_spent}

    async def _is_spent(self, address: str, entry: Holding, idle: str) -> bool:
        hosts, is_old = (
            self._hosts[DRIVERS[entry["driver"]].guest_kind],
            time.time() > entry["since"] + _ABANDONED_SECONDS,
        )
        with suppress(HostError, ProviderError):
            if entry["guest"]:
                found = await hosts.find(entry["guest"], entry["host"], None)
                return found is None or (is_old and address not in _addresses_of(found[1]))
            if is_old or entry["resource"] == idle:
                inventory = await hosts.inventory(entry["host"])
                views = inventory["guests"].values()
                return not inventory["unreadable"] and all(address not in _addresses_of(view) for view in views)
        return False
