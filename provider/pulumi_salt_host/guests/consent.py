"""Consent to delete is for the file that the state names, not for a name that another file has since taken."""

from collections.abc import Iterable

from pulumi_salt_host.core.files import file_name
from pulumi_salt_host.guests.records import Record, Volume
from pulumi_salt_host.protocol.messages import Ceiling, Intent, Known


def root_key(path: str) -> str:
    return file_name(path)[:12]


def _paths(volume: Volume) -> list[str]:
    return [volume["path"], *volume.get("formerPaths", [])]


def is_adopted(volume: Volume, record: Record) -> bool:
    """We did not make it, and took it for the root disk because the guest booted from it."""
    return volume["role"] == "root" and "origin" not in volume and "instance" not in record["origin"]


def heed_state(record: Record, known: Known) -> None:
    """A record that was started without the state's help may have taken another disk for the root."""
    data_paths = set(known.get("disks", {}).values())
    for volume in [v for v in record["volumes"] if is_adopted(v, record) and not v.get("provisional")]:
        is_another = "rootKey" in known and known["rootKey"] not in map(root_key, _paths(volume))
        if is_another or volume["path"] in data_paths:
            record["volumes"].remove(volume)
    own = {path for volume in record["volumes"] for path in _paths(volume)}
    if borrowed := {path for path in data_paths - own if path.startswith("/")}:
        record["borrowed"] = sorted(borrowed.union(record.get("borrowed", [])))


def consented(names: Iterable[str], record: Record, known: Known) -> list[str]:
    """Without the data disks that are other files by now."""
    others = {
        volume["name"]
        for volume in record["volumes"]
        if volume["role"] == "data" and "disks" in known and known["disks"].get(volume["name"]) not in _paths(volume)
    }
    return [name for name in names if name not in others]


def narrow_consent(intent: Intent, ceiling: Ceiling, record: Record, known: Known) -> None:
    """For an update and its preview alike."""
    intent["disposable"] = consented(intent.get("disposable", []), record, known)
    ceiling["wipes"] = consented(ceiling["wipes"], record, known)
