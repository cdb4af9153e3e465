"""The pillar that programs give to minions. loaders/pillar/pulumi_host.py serves it."""

import json
import secrets
from collections.abc import Iterator, Mapping
from typing import Any, TypedDict

from pulumi_salt_host.core import objects
from pulumi_salt_host.core.task import Task
from pulumi_salt_host.protocol.concealing import digest_of
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.operations import reads, writes
from pulumi_salt_host.protocol.states import KeptPillar
from pulumi_salt_host.protocol.survey import Finding
from pulumi_salt_host.salt.master.catalog import Catalog
from pulumi_salt_host.salt.master.master import Master

_INTERFACE = "pulumi_host"


class Pillars(Catalog[KeptPillar]):
    place, noun, plural = "master", "Pillar", "pillars"


class PillarList(TypedDict):
    machine: str
    pillars: dict[str, KeptPillar]
    unconfirmed: list[str]
    # Why the master would not serve them.
    problem: str | None


def data_digest(data: Mapping[str, Any], key: str) -> str:
    return digest_of(json.dumps(data, sort_keys=True), key)


def _problem(master: Master) -> str | None:
    import salt.loader

    if not any(_INTERFACE in entry for entry in master.opts.get("ext_pillar") or []):
        line = f"`ext_pillar: [{_INTERFACE}: {{}}]`"
        return f"it serves no Pillar. Add {line} to its config, or that entry to the list that it has, and restart it"
    if _INTERFACE not in salt.loader.pillars(dict(master.opts), {}):
        return "it lacks the module that serves a Pillar. Run `pulumi-salt install`, which needs saltutil.sync_pillar"
    return None


def findings(master: Master) -> Iterator[Finding]:
    if problem := _problem(master):
        yield "FAIL" if Pillars(master.state_folder).all() else "note", problem
    else:
        yield "ok", "it serves Pillar resources"


@reads
def list_pillars(master: Master, task: Task) -> PillarList:
    def concealed(pillar: KeptPillar) -> KeptPillar:
        return {**pillar, "data": {}, "digest": data_digest(pillar["data"], secrets.token_hex(16))}

    pillars = Pillars(master.state_folder)
    return {
        "machine": master.host_fingerprint,
        "pillars": {each: concealed(pillar) for each, pillar in pillars.all().items()},
        "unconfirmed": pillars.unconfirmed(),
        "problem": _problem(master),
    }


@writes
def export_pillar(master: Master, task: Task, pillar_id: str) -> KeptPillar:
    """It changes nothing, but tells the data."""
    return objects.read(Pillars(master.state_folder), pillar_id)


@writes
def create_pillar(master: Master, task: Task, pillar_id: str, wanted: KeptPillar) -> None:
    with Pillars.editing(master.state_folder, task) as pillars:
        objects.create(pillars, pillar_id, wanted["owner"], wanted)


@writes
def update_pillar(master: Master, task: Task, pillar_id: str, wanted: KeptPillar) -> KeptPillar:
    with Pillars.editing(master.state_folder, task) as pillars:
        return objects.update(pillars, pillar_id, wanted)


@writes
def delete_pillar(master: Master, task: Task, pillar_id: str, machine: str) -> list[str]:
    """Returns the minions that had it."""
    with Pillars.editing(master.state_folder, task) as pillars:
        if (pillar := pillars.get(pillar_id)) is None and machine != master.host_fingerprint:
            raise HostError(Code.CONFLICT, "this is not the master that has the Pillar; point apiUrl at that master")
        pillars.delete(pillar_id)
        return pillar["minions"] if pillar else []
