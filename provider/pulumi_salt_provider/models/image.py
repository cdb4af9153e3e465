from typing import Annotated

from pulumi_salt_provider.models.base import REPLACE, Mark, OnChange
from pulumi_salt_provider.models.guest import ImageSource
from pulumi_salt_provider.models.host_object import TargetedObject, TargetedOutputs
from pulumi_salt_provider.models.scalars import ImageChecksum, Line, Name, SizeOrZero

_ANEW = OnChange(REPLACE, "a new image takes its place")


class Image(TargetedObject):
    """What guests start from. A guest's `image` takes its id, on any host."""

    name: Annotated[Name | None, Mark.ALWAYS_OUTPUT] = None
    """A name for people. By default the resource's name and a random suffix."""

    source: Annotated[ImageSource | None, _ANEW] = None
    """A URL or a path, as a guest's `image` takes. Give this or `fromGuest`."""

    from_guest: Annotated[Line | None, _ANEW] = None
    """The id of a guest whose root disk is copied."""

    checksum: Annotated[ImageChecksum | None, _ANEW] = None
    """The sum of the file, as a guest's `imageChecksum` takes."""


class ImageOutputs(TargetedOutputs):
    size: SizeOrZero
    """The size of its disk, as a guest sees it."""
