"""The id of a container, which LXC does not give it.

Without a write, it comes from the folder's inode and time of birth: these outlast a rename, and no copy has
them. From our first write a file in the folder holds the id too, which outlasts a restore from a backup.
"""

import uuid
from contextlib import suppress
from pathlib import Path

from pulumi_salt_host.core.files import read_json, write_json
from pulumi_salt_host.core.programs import run
from pulumi_salt_host.protocol.errors import HostError

FORMAT = 1
MARKER = "pulumi-salt.json"
_NAMESPACE = uuid.UUID("0b0e5a9c-6a3e-4f0b-9d57-3a1c1f6f1c55")


def births(*folders: Path) -> dict[Path, str]:
    """Those that are gone meanwhile are left out."""
    while folders:
        try:
            # Python's own stat has no time of birth on Linux.
            lines = run("stat", "--dereference", "--format=%i %.9W", "--", *folders).splitlines()
            return dict(zip(folders, lines, strict=True))
        except HostError:
            if all(folder.exists() for folder in folders):
                raise
            folders = tuple(folder for folder in folders if folder.exists())
    return {}


def mark(folder: Path, guest_id: str, name: str) -> None:
    marker = {"format": FORMAT, "id": guest_id, "name": name, "birth": births(folder)[folder]}
    with suppress(HostError):
        if read_json(folder / MARKER, FORMAT) == marker:
            return
    write_json(folder / MARKER, marker)


def folders_by_id(lxc_path: Path) -> dict[str, Path]:
    folders = sorted(entry for entry in lxc_path.iterdir() if entry.is_dir() and not entry.name.startswith("."))
    born = births(*folders)
    markers = {folder: read_json(folder / MARKER, FORMAT) or {} for folder in born}
    found = {marker["id"]: folder for folder, marker in markers.items() if marker.get("birth") == born[folder]}
    for folder in sorted(born.keys() - set(found.values())):
        is_restored = markers[folder].get("name") == folder.name and markers[folder]["id"] not in found
        found[markers[folder]["id"] if is_restored else str(uuid.uuid5(_NAMESPACE, born[folder]))] = folder
    return found
