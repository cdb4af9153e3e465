"""What no two guests can both have: a name, a MAC, a static address or a disk. It asks no host."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from pulumi_salt_host.plan.declaration import Problem
from pulumi_salt_host.plan.nics import static_addresses
from pulumi_salt_host.protocol.properties import GuestNic, GuestProperties
from pulumi_salt_host.protocol.words import UUID

# Each host has one of its own, behind NAT.
_STOCK_LINK = re.compile(r"(default|virbr\d+|lxcbr\d+)( .*)?")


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
        claims += [Claim("nics", "the address", address, _link(nic)) for address in addresses]
    return frozenset(claims)


def clashes(claim: Claim, own: Holder, others: Iterable[Holder]) -> Iterator[tuple[bool, Problem]]:
    """Each with whether it is sure to do harm."""
    for other in (other for other in others if claim in own.new or claim in other.new):
        has = f"{other.description} has {claim.noun} {claim.value} too"
        if other.host != own.host:
            if claim.property == "nics" and not _STOCK_LINK.fullmatch(claim.scope):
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

    def holder(self, urn: str) -> Holder | None:
        return self._by_urn[urn][0] if urn in self._by_urn else None
