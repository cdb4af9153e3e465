"""`pulumi-salt drain` and `undrain`: mark a host for maintenance, and tell what is still on it."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import TypedDict

from pulumi_salt_host.protocol.objects import VOLUME
from pulumi_salt_host.salt.master.draining import set_drained
from pulumi_salt_provider.cli.host_objects import Surveys, owned_objects
from pulumi_salt_provider.cli.listing import is_whole
from pulumi_salt_provider.cli.progress import progress
from pulumi_salt_provider.cli.tables import print_table
from pulumi_salt_provider.errors import ProviderError
from pulumi_salt_provider.fleet.allocations import OtherRuns
from pulumi_salt_provider.fleet.survey import Survey
from pulumi_salt_provider.resources.fleet_functions import guests_in
from pulumi_salt_provider.transport.dispatcher import Dispatcher

_NEXT_STEPS = (
    "Run `pulumi up` in each owner's stack. That moves or replaces the guests whose host the provider chose, as their "
    "hostUpdatePolicy says. If a program sets a guest's host to this one, change that first. Then run this command "
    "again."
)


class _Left(TypedDict):
    name: str
    kind: str
    state: str
    owner: str | None


def _guests(answers: Surveys, other_runs: OtherRuns, host: str) -> Iterator[_Left]:
    guests = list(guests_in(answers.found))
    yield from (_Left(name=g["name"], kind=g["kind"], state=g["powerState"], owner=g.get("owner")) for g in guests)
    coming = {r["owner"]: "-" for s in answers.found.get(host, []) for r in s.get("remains", []) if "sizes" in r}
    coming |= {each["owner"]: each["name"] for each in other_runs.allocations.values() if each["host"] == host}
    for owner in sorted(coming.keys() - {guest.get("owner") for guest in guests}):
        yield _Left(name=coming[owner], kind="guest", state="on its way", owner=owner)


async def _mark(dispatcher: Dispatcher, host: str, is_drained: bool) -> None:
    if dispatcher.adapter.is_embedded:
        raise ProviderError(
            "the list of drained hosts is kept on the Salt master, and no master is set. Give --api-url or "
            "--master-config"
        )
    # Its key may have been deleted since it was drained.
    if is_drained or host not in await OtherRuns(dispatcher).drained():
        await dispatcher.require_host(host)
    await dispatcher.at(None).call(set_drained, host, is_drained)


async def undrain(dispatcher: Dispatcher, host: str) -> None:
    await _mark(dispatcher, host, False)
    print(
        f'"{host}" takes guests again. The next `pulumi up` of each stack separates guests of a spread group that '
        "share a host."
    )


async def drain(dispatcher: Dispatcher, host: str, as_json: bool) -> bool:
    """Whether it is empty."""
    await _mark(dispatcher, host, True)
    minion, other_runs = host if host in await dispatcher.hosts() else host.partition("@")[2], OtherRuns(dispatcher)
    with progress("asking the host"):
        await other_runs.read()
        answers = await Survey(dispatcher).hosts(minions=[minion], endpoints=minion != host)
        failed = {name: why for name, why in answers.failed.items() if name == host or name not in answers.found}
        answers = replace(answers, found={host: answers.found[host]} if host in answers.found else {}, failed=failed)
        if not (answers.found or answers.silent or failed):
            await dispatcher.at(None).call(set_drained, host, False)
            raise ProviderError(f'"{host}" cannot hold guests. `pulumi-salt hosts` lists the hosts that can')
        left = list(_guests(answers, other_runs, host))
        volumes = (each for each in await owned_objects(dispatcher, answers) if each["kind"] == VOLUME)
        left += [_Left(name=each["name"], kind=VOLUME, state="-", owner=each["owner"]) for each in volumes]
    is_empty = is_whole(answers) and not left
    if as_json:
        gaps = {"silent": answers.silent, "failed": answers.failed}
        print(json.dumps({"host": host, "empty": is_empty, "left": left, **gaps}, indent=2))
    elif left:
        print(f'"{host}" is drained, and still has these:')
        print_table(("NAME", "KIND", "STATE", "OWNER"), [[cell or "-" for cell in each.values()] for each in left])
        print(_NEXT_STEPS)
    else:
        outcome = "and empty" if is_empty else "but may still have guests or volumes, since they could not be listed"
        print(f'"{host}" is drained, {outcome}.')
    return is_empty
