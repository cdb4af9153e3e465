"""What the provider, hosts and the master say to each other about `auto` addresses. None has a prefix length."""

from typing import TypedDict

from pulumi_salt_host.protocol.properties import NetworkAddressRange, NetworkProperties


class NetworkOffer(TypedDict):
    """One network of one host, as a guest can join it."""

    properties: NetworkProperties
    # By family.
    ranges: dict[str, NetworkAddressRange]
    # The host's own addresses, the leases and the reservations of others, each with its MAC if it has one.
    inUse: dict[str, str]
    # Those reservations alone.
    reserved: dict[str, str]


class AddressRequest(TypedDict):
    start: str
    end: str
    # Those that it takes first, if they are free.
    preferred: list[str]


class AddressHolder(TypedDict):
    resource: str
    # Its id. Empty until its create has ended.
    guest: str
    host: str
    driver: str


class Holding(AddressHolder):
    """An entry of the master's ledger."""

    # In seconds of Unix time.
    since: int


class AddressesTaken(TypedDict):
    # For each request; None where its range is exhausted. Then none has been taken.
    addresses: list[str | None]
    # Those that the holder did not have before.
    new: dict[str, Holding]
