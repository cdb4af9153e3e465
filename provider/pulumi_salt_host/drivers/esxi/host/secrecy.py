"""Which of a host's settings were ever given as secrets. The minion keeps that for the stacks that import it."""

from pathlib import Path

from pulumi_salt_host.core.files import file_name, read_json, write_json

_FORMAT = 1


def _file(state_folder: Path, hardware_id: str) -> Path:
    return state_folder / "esxi-secrets" / f"{file_name(hardware_id)}.json"


def secret_paths(state_folder: Path, hardware_id: str) -> list[list[str]]:
    kept = read_json(_file(state_folder, hardware_id), _FORMAT)
    return list(kept["paths"]) if kept else []


def note_secrets(state_folder: Path, hardware_id: str, paths: list[list[str]]) -> None:
    """None is forgotten, since a setting stays on the host when its entry or its resource is dropped."""
    known = secret_paths(state_folder, hardware_id)
    if new := [path for path in paths if path not in known]:
        write_json(_file(state_folder, hardware_id), {"format": _FORMAT, "paths": known + new})
