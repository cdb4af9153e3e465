"""What the provider and a host say of an `Image`. Sizes are in MiB."""

from typing import TypedDict


class DeclaredImage(TypedDict, total=False):
    """As the program gives it."""

    name: str
    description: str
    source: str
    fromGuest: str
    checksum: str
    host: str
    target: str
    storagePool: str
    secretPaths: list[list[str]]


class KeptImage(TypedDict):
    """The same on each host that keeps it."""

    id: str
    size: int
    declared: DeclaredImage


class Keeper(TypedDict):
    """The resource that has a host keep it."""

    owner: str
    isConfirmed: bool
    # As the provider names it, since its minion may have endpoints.
    host: str


class FoundImage(TypedDict):
    """With a secret source as a digest."""

    image: KeptImage
    host: str


class Loan(TypedDict):
    """A copy that one host has, and another may fetch."""

    driver: str
    path: str
    # Of the file as it is stored, which may have been unpacked; and its length in bytes.
    digest: str
    length: int
    # The room that it takes.
    stored: int
    # Of the file as it is published.
    sums: list[str]
    size: int
    # Where the other host can read it. Without one, the provider has carried it there, and `path` names that file.
    uri: str | None


class ImageRequest(TypedDict, total=False):
    """The details of a host's answer that it lacks an image, after which the provider sends the same request again."""

    image: str
    # Otherwise it needs only the size.
    needsCopy: bool
    pool: str | None
