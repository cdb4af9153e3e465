"""The ledger of `auto` addresses: one file, which is replaced whole under a lock. No address is in it twice."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from pulumi_salt_host.core.files import read_json, write_json
from pulumi_salt_host.core.task import Task
from pulumi_salt_host.plan.addresses import choose, own_entries
from pulumi_salt_host.protocol.addresses import AddressesTaken, AddressHolder, AddressRequest, Holding
from pulumi_salt_host.protocol.operations import reads, writes
from pulumi_salt_host.salt.master.master import Master

FORMAT = 1
_FILE = "addresses.json"


@reads
def list_addresses(master: Master, task: Task) -> dict[str, Holding]:
    return dict((read_json(master.state_folder / _FILE, FORMAT) or {}).get("addresses", {}))


@contextmanager
def _editing(master: Master, task: Task) -> Iterator[dict[str, Holding]]:
    with task.lock("addresses", "waiting for another change to the ledger of addresses"):
        before = list_addresses(master, task)
        yield (ledger := dict(before))
        if ledger != before:
            write_json(master.state_folder / _FILE, {"format": FORMAT, "addresses": ledger})


def _holding(holder: AddressHolder) -> Holding:
    return {**holder, "since": int(time.time())}


@writes
def take_addresses(
    master: Master,
    task: Task,
    holder: AddressHolder,
    requests: list[AddressRequest],
    forerunners: list[str],
    held: list[str],
    avoided: list[str],
) -> AddressesTaken:
    """All or none. It takes up what the holder and its `forerunners` have, unless a NIC has that (`held`).

    A new address is none of the `avoided` either.
    """
    with _editing(master, task) as ledger:
        own = set(own_entries(ledger, holder, forerunners)) - set(held)
        addresses = choose(requests, own, [*ledger, *held, *avoided])
        entries = {address: _holding(holder) for address in addresses if address} if all(addresses) else {}
        new = {address: entry for address, entry in entries.items() if address not in ledger}
        ledger.update(entries)
        return {"addresses": addresses, "new": new}


@writes
def settle_addresses(master: Master, task: Task, holder: AddressHolder, addresses: list[str], is_new: bool) -> None:
    """The guest has these and no others. A new one ends its resource's create, and frees what that left over."""
    with _editing(master, task) as ledger:
        unfinished = own_entries(ledger, {**holder, "guest": ""})
        for address in (
            *own_entries(ledger, holder),
            *(address for address in unfinished if is_new or address in addresses),
        ):
            del ledger[address]
        ledger.update({address: _holding(holder) for address in addresses if address not in ledger})


@writes
def free_addresses(master: Master, task: Task, entries: dict[str, Holding]) -> None:
    """Only those that are still as the caller saw them."""
    with _editing(master, task) as ledger:
        for address in (address for address, entry in entries.items() if ledger.get(address) == entry):
            del ledger[address]
