"""The keys of enrolled guests. A ledger says which are ours, and no other is overwritten or deleted."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pulumi_salt_host.core.files import locked, read_json, write_file, write_json
from pulumi_salt_host.core.task import Task
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.keys import is_same_key
from pulumi_salt_host.protocol.messages import LedgerEntry, MinionKeys
from pulumi_salt_host.protocol.operations import reads, writes
from pulumi_salt_host.salt.master.master import Master

FORMAT = 1
# By Salt's name for each. A denied key is one that came under an id that was taken.
_STATES = {"minions_pre": "pending", "minions_rejected": "rejected", "minions": "accepted"}


class _Store:
    """Salt's own keys."""

    def __init__(self, master: Master, keys: Any) -> None:
        self._opts = master.opts
        self._keys = keys

    def states(self) -> dict[str, str]:
        listed = self._keys.list_keys()
        return {name: state for place, state in _STATES.items() for name in listed.get(place, [])}

    def find(self, minion: str) -> dict[str, str]:
        """By Salt's name for its state."""
        found = {place: keys[minion] for place, keys in self._keys.key_str(minion).items() if minion in keys}
        return {place: key for place, key in found.items() if isinstance(key, str)}

    def accept(self, minion: str, key: str) -> None:
        # Salt has no call for a key that no minion has offered. From 3008 the store need not be files.
        if hasattr(self._keys, "cache"):
            self._keys.cache.store("keys", minion, {"state": "pending", "pub": key})
        else:
            folder = getattr(self._keys, "pki_dir", self._opts["pki_dir"])
            write_file(Path(folder, "minions_pre", minion), key.encode(), 0o644)
        self._keys.accept(match_dict={"minions_pre": [minion]})
        if not is_same_key(self.find(minion).get("minions"), key):
            raise HostError(Code.FAILED, f'Salt reported success, but has not accepted the key of "{minion}"')

    def delete(self, minion: str, key: str) -> None:
        if places := [place for place, found in self.find(minion).items() if is_same_key(found, key)]:
            for path in (Path(self._opts["pki_dir"], place, minion) for place in places):
                # Salt 3008 changes a key's mode before it removes it, and so fails on one that root has copied in.
                if path.is_file() and os.geteuid() not in (0, path.stat().st_uid):
                    path.unlink()
            self._keys.delete_key(match_dict={place: [minion] for place in places})
            if any(is_same_key(found, key) for found in self.find(minion).values()):
                raise HostError(Code.FAILED, f'Salt reported success, but still has the key of "{minion}"')


def read_ledger(master: Master) -> dict[str, LedgerEntry]:
    """By minion id."""
    return dict((read_json(master.state_folder / "minion-keys.json", FORMAT) or {}).get("keys", {}))


@contextmanager
def _opened(master: Master) -> Iterator[tuple[_Store, dict[str, LedgerEntry]]]:
    import salt.key

    with locked(master.state_folder, "minion keys"), salt.key.Key(dict(master.opts)) as keys:
        yield _Store(master, keys), read_ledger(master)


def _save(master: Master, ledger: dict[str, LedgerEntry]) -> None:
    write_json(master.state_folder / "minion-keys.json", {"format": FORMAT, "keys": ledger})


@reads
def list_minion_keys(master: Master, task: Task) -> MinionKeys:
    with _opened(master) as (store, ledger):
        ours = {
            minion: entry
            for minion, entry in ledger.items()
            if any(is_same_key(key, entry["key"]) for key in store.find(minion).values())
        }
        return {"states": store.states(), "ours": ours}


def _revoke(master: Master, store: _Store, ledger: dict[str, LedgerEntry], minions: list[str]) -> None:
    for minion in minions:
        store.delete(minion, ledger[minion]["key"])
        del ledger[minion]
        _save(master, ledger)


@writes
def accept_minion_key(master: Master, task: Task, minion: str, entry: LedgerEntry, in_place_of: list[str]) -> None:
    """The other keys of the guests that `in_place_of` lists by id are deleted."""
    with _opened(master) as (store, ledger):
        former = [
            name
            for name, old in ledger.items()
            if old["guest"] in in_place_of and not (name == minion and is_same_key(old["key"], entry["key"]))
        ]
        for place, key in store.find(minion).items():
            is_ours = is_same_key(key, entry["key"]) and place != "minions_rejected"
            if place in _STATES and not is_ours and not (minion in former and is_same_key(key, ledger[minion]["key"])):
                raise HostError(
                    Code.CONFLICT,
                    f'minion: the master has another key for "{minion}", which is {_STATES[place]}. '
                    f"Give another minion.id, or run `salt-key --delete {minion}` if that machine is gone",
                )
        _revoke(master, store, ledger, former)
        _save(master, ledger | {minion: entry})
        if "minions" not in store.find(minion):
            store.accept(minion, entry["key"])


@writes
def delete_minion_keys(
    master: Master, task: Task, guest: str, known: dict[str, str], spared: str | None = None
) -> None:
    """`known` has the keys that the state knows of, by minion id, in case the ledger was lost."""
    with _opened(master) as (store, ledger):
        _revoke(master, store, ledger, [n for n, entry in ledger.items() if entry["guest"] == guest and n != spared])
        for minion in known.keys() - ledger.keys():
            store.delete(minion, known[minion])
