"""The flavor catalog: one file, which is read whole and replaced whole under a lock."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypedDict

from pulumi_salt_host.core.files import read_json, write_json
from pulumi_salt_host.core.objects import Handler
from pulumi_salt_host.core.task import Task
from pulumi_salt_host.protocol.messages import KeptFlavor

FORMAT = 1


class _File(TypedDict):
    format: int
    revision: int
    flavors: dict[str, KeptFlavor]
    # The owner of each flavor whose id the engine does not have yet.
    unconfirmed: dict[str, str]


class CatalogFlavors(Handler[KeptFlavor]):
    place, noun = "catalog", "flavor"

    def __init__(self, state_folder: Path) -> None:
        self._path = state_folder / "flavors.json"
        empty: _File = {"format": FORMAT, "revision": 0, "flavors": {}, "unconfirmed": {}}
        self._content: _File = read_json(self._path, FORMAT) or empty

    @classmethod
    @contextmanager
    def editing(cls, state_folder: Path, task: Task) -> Iterator["CatalogFlavors"]:
        with task.lock("flavors", "waiting for another change to the catalog"):
            yield (catalog := cls(state_folder))
            catalog._content["revision"] += 1
            write_json(catalog._path, catalog._content)

    def all(self) -> dict[str, KeptFlavor]:
        return self._content["flavors"]

    def unconfirmed(self, owner: str | None = None) -> list[str]:
        return [
            flavor_id for flavor_id, its_owner in self._content["unconfirmed"].items() if owner in (None, its_owner)
        ]

    def create(self, object_id: str, owner: str, wanted: KeptFlavor) -> None:
        self._content["unconfirmed"][object_id] = owner
        self.all()[object_id] = {**wanted, "flavorId": object_id}

    def update(self, object_id: str, live: KeptFlavor, wanted: KeptFlavor) -> None:
        self._content["unconfirmed"].pop(object_id, None)
        self.all()[object_id] = wanted

    def delete(self, object_id: str) -> None:
        self._content["unconfirmed"].pop(object_id, None)
        self.all().pop(object_id, None)
