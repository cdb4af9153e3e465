"""Reads an image once, checking it on the way."""

import hashlib
from collections.abc import Callable, Iterator

from pulumi_salt_host.contract.errors import Code, HostError
from pulumi_salt_host.contract.properties import GuestProperties
from pulumi_salt_host.images.formats import HEAD_BYTES, MIB, DiskImage
from pulumi_salt_host.images.sources import Content, source_of
from pulumi_salt_host.site import Site
from pulumi_salt_host.task import Task

# From its first bytes, its length and its label. It raises for what cannot be used.
Inspect = Callable[[bytes, int, str], DiskImage]


class Reading:
    """`digest` and `image` are set once `chunks` has ended without an error."""

    digest: str
    image: DiskImage

    def __init__(self, content: Content, checksum: str | None, inspect: Inspect, task: Task) -> None:
        self._inspect = inspect
        self._content = content
        self._checksum = checksum
        self._task = task

    def chunks(self) -> Iterator[bytes]:
        content, sha256, head, received = self._content, hashlib.sha256(), b"", 0
        for chunk in content.chunks():
            if not head:
                head = chunk[:HEAD_BYTES]
                self._inspect(head, 0, content.label)
            sha256.update(chunk)
            received += len(chunk)
            done = f"{100 * received // content.length}%" if content.length else f"{received // MIB}MiB"
            self._task.report(f"fetching the image: {done}")
            self._task.checkpoint()
            yield chunk
        self.image = self._inspect(head, received, content.label)
        self.digest = f"sha256:{sha256.hexdigest()}"
        if self._checksum not in (None, self.digest):
            raise HostError(
                Code.INVALID,
                f"imageChecksum: {content.label} has the checksum {self.digest}, not {self._checksum}; "
                "correct the one that is wrong",
            )


def read_through(wanted: GuestProperties, site: Site, inspect: Inspect, task: Task) -> DiskImage:
    """At its source, since our copy goes with the last guest that uses it."""
    with source_of(wanted["image"], site).open() as content:
        reading = Reading(content, wanted.get("imageChecksum"), inspect, task)
        for _ in reading.chunks():
            pass
    return reading.image
