"""What a host tells of the objects that guests stand on: networks, pools, volumes and images."""

from typing import Any, TypedDict

VOLUME = "Volume"


class ObjectView(TypedDict):
    id: str
    # With sizes in MiB.
    properties: dict[str, Any]
    secretPaths: list[list[str]]
    # The URN of the resource that last wrote it, or empty.
    owner: str
    unconfirmed: bool
    # What only its kind's handler in the provider understands.
    facts: dict[str, Any]


class ObjectList(TypedDict):
    machine: str
    driver: str
    objects: dict[str, ObjectView]
    # By id: why each of the others cannot be read.
    unreadable: dict[str, str]
    # By id: the host that each was sent to.
    movedTo: dict[str, str]
    # The ids of all that it has a note of, whether they exist or not.
    noted: list[str]


class ObjectVerdict(TypedDict):
    """A host's word on a write that it does not refuse."""

    # The running guests that the write would cut off, as a message names them.
    interrupted: list[str]
    warnings: list[str]
