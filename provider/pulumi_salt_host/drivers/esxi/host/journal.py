"""What a write must not forget if it is cut short. It is kept on the minion until the state has it."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from cryptography.exceptions import InvalidTag

from pulumi_salt_host.core.files import file_name, read_json, write_json
from pulumi_salt_host.drivers.esxi.host.differences import flatten, nested, restorable
from pulumi_salt_host.drivers.esxi.host.messages import HostStep, Memory, Settings
from pulumi_salt_host.protocol.merging import at, merged
from pulumi_salt_host.protocol.wire import Seal

_FORMAT = 1


def _seal(licence_key: str) -> Seal:
    """The old licence key is kept under the new one, which only the program has."""
    return Seal(hashlib.sha256(licence_key.encode()).digest())


class Journal:
    def __init__(self, state_folder: Path, hardware_id: str, owner: str) -> None:
        folder = state_folder / "esxi-hosts"
        self._file = folder / f"{file_name(f'{hardware_id} {owner}')}.json"
        self._maintenance_mark = folder / f"{file_name(hardware_id)}.maintenance"

    @property
    def is_open(self) -> bool:
        return self._file.exists() or self.owes_exit

    @property
    def owes_exit(self) -> bool:
        """We entered maintenance mode only for a change, and have not left it."""
        return self._maintenance_mark.exists()

    def note_maintenance(self, owes_exit: bool) -> None:
        if owes_exit:
            write_json(self._maintenance_mark, {"format": _FORMAT})
        else:
            self._maintenance_mark.unlink(missing_ok=True)

    def recall(self, memory: Memory, wanted: Settings) -> Memory:
        if (kept := read_json(self._file, _FORMAT)) is None:
            return memory
        if kept["licence"] and "licenseKey" in wanted:
            with suppress(InvalidTag):
                kept["baseline"]["licenseKey"] = _seal(wanted["licenseKey"]).open(kept["licence"])
        made = memory["made"] + [path for path in kept["made"] if path not in memory["made"]]
        return {"baseline": merged(kept["baseline"], memory["baseline"]), "made": made}

    def keep(self, memory: Memory, known: Memory, wanted: Settings, steps: Sequence[HostStep]) -> None:
        """Only what is about to be overwritten and is not `known` to the state: the rest may be a secret."""
        kept = read_json(self._file, _FORMAT) or {"baseline": {}, "licence": None}
        touched = nested({tuple(step["path"]): step["after"] for step in steps if step["after"] is not None})
        leaves = flatten(restorable(memory["baseline"], touched))
        baseline = nested({path: value for path, value in leaves.items() if at(known["baseline"], path) is None})
        old_key = baseline.pop("licenseKey", None)
        content = {
            "format": _FORMAT,
            "baseline": merged(baseline, kept["baseline"]),
            "made": memory["made"],
            "licence": _seal(wanted["licenseKey"]).close(old_key) if old_key else kept["licence"],
        }
        write_json(self._file, content)

    def close(self) -> None:
        self._file.unlink(missing_ok=True)
