"""`pulumi-salt list`: what the fleet has, what no stack has of that, and a file to import guests with."""

import json
import re
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pulumi_salt_host.drivers.registry import DRIVERS
from pulumi_salt_host.protocol.survey import DriverSurvey, SmartosNode
from pulumi_salt_host.protocol.words import format_size, stack_of
from pulumi_salt_host.salt.master.minion_keys import list_minion_keys
from pulumi_salt_provider.cli.host_objects import (
    ListedObject,
    add_kept_disks,
    of_databases,
    on_the_master,
    owned_objects,
)
from pulumi_salt_provider.cli.reading import read_export
from pulumi_salt_provider.cli.tables import print_table
from pulumi_salt_provider.cli.targets import named_hosts
from pulumi_salt_provider.errors import ProviderError
from pulumi_salt_provider.fleet.survey import Answers, Survey
from pulumi_salt_provider.framework.packing import unpacked_facts
from pulumi_salt_provider.framework.resource import FACTS
from pulumi_salt_provider.framework.values import to_text
from pulumi_salt_provider.models.fleet import FleetGuest
from pulumi_salt_provider.models.tokens import token
from pulumi_salt_provider.resources.fleet_functions import as_listed, guests_in
from pulumi_salt_provider.transport.dispatcher import Dispatcher


def _ids_on_hosts(entry: Any) -> list[str]:
    """An object that many hosts keep may have another id on each."""
    members = unpacked_facts(entry.get("outputs", {}).get(FACTS, {})).get("members", {})
    return [entry.get("id", ""), *(member["id"] for member in members.values())]


@dataclass(frozen=True)
class Exports:
    ids: frozenset[str]
    stacks: frozenset[str]
    """Empty if the exports are: then they speak for every stack."""

    @classmethod
    def read(cls, paths: list[str]) -> "Exports":
        entries = [entry for path in paths for entry in read_export(path)]
        ids = {its_id for entry in entries for its_id in _ids_on_hosts(entry) if its_id}
        return cls(frozenset(ids), frozenset(stack_of(entry["urn"]) for entry in entries))

    def lacks(self, guest_id: str, owner: str | None) -> bool:
        return bool(owner) and guest_id not in self.ids and (not self.stacks or stack_of(str(owner)) in self.stacks)


async def _leftovers(
    dispatcher: Dispatcher, answers: Answers[list[DriverSurvey]], exports: Exports
) -> list[dict[str, str]]:
    """Disks and minion keys without their guests."""
    alive = {guest["id"] for guest in guests_in(answers.found)}
    found = [
        {
            "host": host,
            "kind": "kept disk" if remains.get("isKept") else "disk",
            "name": path,
            "owner": remains["owner"],
        }
        for host, surveys in answers.found.items()
        for survey in surveys
        for remains in survey.get("remains", [])
        # A guest that was moved by hand may still run on its old disks.
        if (remains["isFromMove"] if remains["id"] in alive else remains["id"] not in exports.ids)
        and exports.lacks("", remains["owner"])
        for path in remains["paths"]
    ]
    if not dispatcher.adapter.is_embedded:
        keys = await dispatcher.at(None).call(list_minion_keys)
        found += [
            {"host": entry["host"], "kind": "minion key", "name": minion, "owner": entry["resource"]}
            for minion, entry in sorted(keys["ours"].items())
            if entry["host"] in answers.found.keys() - answers.failed.keys()
            and entry["guest"] not in alive
            and exports.lacks(entry["guest"], entry["resource"])
        ]
    return found


def _import_entries(guests: list[dict[str, Any]]) -> Iterator[dict[str, str]]:
    def plain(text: str) -> str:
        return re.sub(r"[^\w.-]+", "-", text)

    uses, taken = Counter(plain(guest["name"]) for guest in guests), set()
    for guest in guests:
        name = plain(guest["name"])
        options = (name if uses[name] == 1 else plain(f"{name}-{guest['host']}"), f"{name}-{guest['id']}")
        taken.add(name := next(option for option in options if option not in taken))
        yield {"type": token(guest["kind"]), "name": name, "id": f"{guest['host']}/{guest['id']}"}


def _write_import_file(path: str, guests: list[dict[str, Any]]) -> None:
    usable = [guest for guest in guests if guest["driver"] in DRIVERS and not guest.get("unconfirmed")]
    text = json.dumps({"resources": list(_import_entries(usable))}, indent=2)
    if path == "-":
        print(text)
        return
    try:
        Path(path).write_text(text + "\n", "utf-8")
    except OSError as error:
        raise ProviderError(f"cannot write {path}: {error.strerror}") from None
    print(f"{path} lists {len(usable)} guests. Import them with: pulumi import --file {path}")


def _owner(listed: Mapping[str, Any]) -> str:
    return str(listed.get("owner", "-")) + (" (create cut short)" if listed.get("unconfirmed") else "")


def _print_table(guests: list[dict[str, Any]], objects: list[ListedObject], leftovers: list[dict[str, str]]) -> None:
    extra = ("brand", "hostname") if any("brand" in guest for guest in guests) else ()
    rows = [
        (
            *(guest["host"], guest["name"], guest["kind"], guest["powerState"], guest["vcpus"] or "-"),
            format_size(guest["memory"]) if guest["memory"] else "-",
            *(guest.get(name, "-") for name in extra),
            _owner(guest),
        )
        for guest in guests
    ]
    others: list[Mapping[str, Any]] = [*objects, *leftovers]
    rows += [(each["host"], each["name"], each["kind"], *["-"] * (3 + len(extra)), _owner(each)) for each in others]
    if rows:
        print_table(("HOST", "NAME", "KIND", "STATE", "VCPUS", "MEMORY", *map(str.upper, extra), "OWNER"), rows)
    else:
        print("None found.")


def _print_nodes(nodes: Mapping[str, SmartosNode]) -> None:
    rows = [
        (
            *(host, node.get("platformVersion", "-"), node.get("sdcVersion", "-")),
            f"yes ({node['cpuVirtualization']})" if node["runsMachines"] else "no",
        )
        for host, node in nodes.items()
    ]
    if rows:
        print()
        print_table(("SMARTOS NODE", "PLATFORM", "SDC", "RUNS MACHINES"), rows)


def is_whole(answers: Answers[Any]) -> bool:
    """It says why not."""
    for host, reason in (dict.fromkeys(answers.silent, "it does not answer") | answers.failed).items():
        print(f"pulumi-salt: {host} is missing from the list, wholly or in part: {reason}", file=sys.stderr)
    return not (answers.silent or answers.failed)


async def list_guests(
    dispatcher: Dispatcher, patterns: list[str], orphans: list[str] | None, import_file: str | None, as_json: bool
) -> bool:
    exports = Exports.read(orphans) if orphans else None
    answers = await Survey(dispatcher).hosts(minions=await named_hosts(dispatcher, patterns) if patterns else None)
    guests, leftovers = list(guests_in(answers.found)), []
    silent = answers.silent
    nodes = {host: each["node"] for host, surveys in answers.found.items() for each in surveys if "node" in each}
    objects = (
        []
        if import_file
        else await owned_objects(dispatcher, answers)
        + await on_the_master(dispatcher, answers, patterns)
        + await of_databases(dispatcher, answers, patterns)
    )
    if exports:
        await add_kept_disks(dispatcher, answers)
        objects = [each for each in objects if exports.lacks(each["id"], each["owner"])]
        guests = [guest for guest in guests if exports.lacks(guest["id"], guest.get("owner"))]
        leftovers = await _leftovers(dispatcher, answers, exports)
    if import_file:
        _write_import_file(import_file, [guest for guest in guests if exports or not guest["managed"]])
    elif as_json:
        listed = [to_text(FleetGuest, as_listed(guest)) for guest in guests]
        more: dict[str, Any] = {"leftovers": leftovers} if exports else {}
        more |= {"smartosNodes": nodes} if nodes else {}
        print(
            json.dumps(
                {"guests": listed, "objects": objects, **more, "silent": silent, "failed": answers.failed}, indent=2
            )
        )
    else:
        _print_table(guests, objects, leftovers)
        _print_nodes({} if exports else nodes)
    return is_whole(answers)
