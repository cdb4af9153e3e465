from typing import Annotated

from pydantic import Field

from pulumi_salt_provider.models.base import REPLACE, Mark, OnChange
from pulumi_salt_provider.models.guest import ImageSource
from pulumi_salt_provider.models.host_object import TargetedObject, TargetedOutputs
from pulumi_salt_provider.models.scalars import ImageChecksum, Line, Name, SizeOrZero, XmlText

_ANEW = OnChange(REPLACE, "a new image takes its place")


class Image(TargetedObject):
    """What guests start from. A guest's `image` takes its id, on any host.

    Import it by its id, or by `HOST/NAME`.
    """

    host: Line | None = None
    """The host that fetches it ahead and keeps it. Without this and `target`, the host of `fromGuest` does, or the
    first host that can."""

    target: Line | None = None
    """A Salt compound target. Every host that matches fetches it ahead and keeps it, also one that matches later."""

    name: Annotated[Name | None, Mark.ALWAYS_OUTPUT] = None
    """A name for people, which need not be unique. By default the resource's name and a random suffix."""

    description: Annotated[XmlText | None, Field(max_length=4096)] = None
    """A note for people."""

    source: Annotated[ImageSource | None, _ANEW] = None
    """An `http://`, `https://` or `salt://` URL, or a path on the hosts. Give this or `fromGuest`. With the same
    `checksum`, another mirror is no new image."""

    from_guest: Annotated[Line | None, _ANEW] = None
    """The id of a guest whose root disk is copied, or its `HOST/NAME`. It must be stopped, or be a virtual machine
    with a guest agent, which freezes it for a moment."""

    checksum: Annotated[ImageChecksum | None, Mark.ALWAYS_OUTPUT, _ANEW] = None
    """The SHA-256 or SHA-512 sum of `source`, or the URL of a file of sums, as a guest's `imageChecksum` takes. As an
    output it is always a sum."""

    storage_pool: Line | None = None
    """The pool in which libvirt's hosts keep it. By default the pool of `fromGuest`'s root disk, or the host's usual
    one. An image of a guest needs a pool of files."""


class ImageOutputs(TargetedOutputs):
    size: SizeOrZero
    """The size of its disk, as a guest sees it. For a root file system, that of its archive."""
