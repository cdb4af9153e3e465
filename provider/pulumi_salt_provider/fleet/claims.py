"""What no two guests can both have: a name, a MAC, a static address or a disk. It asks no host."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from pulumi_salt_host.plan.declaration import Problem
from pulumi_salt_host.plan.nics import static_addresses
from pulumi_salt_host.protocol.properties import GuestNic, GuestProperties
from pulumi_salt_host.protocol.words import UUID

# Each host has one of its own, behind NAT.
_STOCK_LINK = re.compile(r"(default|virbr\d+|lxcbr\d+)( .*)?")
_ADDRESS = "the address"


class Claim(NamedTuple):
    property: str
    noun: str
    value: str
    scope: str = ""
    """An address's network, or a name's kind of guest."""


@dataclass(frozen=True)
class Holder:
    description: str
    host: str
    is_up: bool
    new: frozenset[Claim] = frozenset()
    """What it gets, or begins to use, in this run. A clash that is there already stops nothing."""


def is_each_hosts_own(link: str) -> bool:
    return bool(_STOCK_LINK.fullmatch(link))


def _link(nic: GuestNic) -> str:
    name = nic.get("network") or nic.get("bridge", "")
    return f"{'default' if name == 'virbr0' else name} {nic.get('vlan', 0)}"


def claims_of(guest: GuestProperties, kind: str, leased: Mapping[str, list[str]] | None = None) -> frozenset[Claim]:
    """`leased` has further addresses, by MAC."""
    claims = [Claim("name", "the name", guest["name"], kind)] if "name" in guest else []
    claims += [Claim("disks", "the disk", disk["path"]) for disk in guest.get("disks", []) if "path" in disk]
    for nic in guest.get("nics", []):
        claims += [Claim("nics", "the MAC", nic["mac"])] if nic.get("mac") else []
        addresses = [
            *(str(address.ip) for address in static_addresses(nic)),
            *(leased or {}).get(nic.get("mac", ""), []),
        ]
        claims += [Claim("nics", _ADDRESS, address, _link(nic)) for address in addresses]
    return frozenset(claims)


def clashes(claim: Claim, own: Holder, others: Iterable[Holder]) -> Iterator[tuple[bool, Problem]]:
    """Each with whether it is sure to do harm."""
    for other in (other for other in others if claim in own.new or claim in other.new):
        has = f"{other.description} has {claim.noun} {claim.value} too"
        if other.host != own.host:
            if claim.property == "nics" and not is_each_hosts_own(claim.scope):
                yield False, ("nics", f'{has}, on "{other.host}". If the two hosts share that network, give another')
        elif claim.property == "disks" and re.fullmatch(UUID, claim.value):
            yield False, ("disks", f"{has}, which a cloud allows only for a multi-attach volume")
        elif claim.property != "nics" or (own.is_up and other.is_up):
            yield True, (claim.property, f"{has}; give each its own")
        else:
            yield False, ("nics", f"{has}, so the two must never run at once")


class Claims:
    """Those of the program's guests, as far as this run has met them."""

    def __init__(self) -> None:
        self._holders: dict[Claim, dict[str, Holder]] = defaultdict(dict)
        self._by_urn: dict[str, tuple[Holder, frozenset[Claim]]] = {}

    def enter(self, urn: str, holder: Holder, claims: frozenset[Claim]) -> list[tuple[bool, Problem]]:
        """A replacement takes the place of its forerunner."""
        for claim in self._by_urn.pop(urn, (holder, ()))[1]:
            del self._holders[claim][urn]
        found = [clash for claim in sorted(claims) for clash in clashes(claim, holder, self._holders[claim].values())]
        self._by_urn[urn] = holder, claims
        for claim in claims:
            self._holders[claim][urn] = holder
        return found

    def add_addresses(self, urn: str, nics: list[GuestNic]) -> None:
        """Those that `auto` has given it, so that no guest that comes later in this run declares one."""
        if urn in self._by_urn:
            (holder, claims), added = self._by_urn[urn], claims_of({"nics": nics}, "")
            self.enter(urn, replace(holder, new=holder.new | (added - claims)), claims | added)

    def static_addresses(self, without: str) -> set[str]:
        """Also of guests that no host has yet."""
        claims = (claim for claim, holders in self._holders.items() if holders.keys() - {without})
        return {claim.value for claim in claims if claim.noun == _ADDRESS}

    def holder(self, urn: str) -> Holder | None:
        return self._by_urn[urn][0] if urn in self._by_urn else None
