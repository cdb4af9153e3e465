from typing import Annotated

from pydantic import Field

from pulumi_salt_provider.models.base import REPLACE, Mark, OnChange
from pulumi_salt_provider.models.guest import ImageSource
from pulumi_salt_provider.models.host_object import TargetedObject, TargetedOutputs
from pulumi_salt_provider.models.scalars import ImageChecksum, Line, Name, SizeOrZero, XmlText

_ANEW = OnChange(REPLACE, "a new image takes its place")


class Image(TargetedObject):
    """A disk image or root file system from which VMs or containers are created. It is fetched from a URL or path, or
    copied from a guest. Pass its id as the `image` of a guest on any host. To import an image, use its id or
    `HOST/NAME`."""

    host: Line | None = None
    """The host that fetches the image in advance and keeps a copy. Without `host` and `target`, the image is kept on
    the host of `fromGuest`, or else on the first host that can fetch and keep it."""

    target: Line | None = None
    """A Salt compound target. Every host that matches fetches the image in advance and keeps a copy. A host that begins
    to match later gets its copy in the next `pulumi up`."""

    name: Annotated[Name | None, Mark.ALWAYS_OUTPUT] = None
    """A display name, which need not be unique. By default the resource's name and a random suffix."""

    description: Annotated[XmlText | None, Field(max_length=4096)] = None
    """A free-text description of the image."""

    source: Annotated[ImageSource | None, _ANEW] = None
    """Where the image is fetched from: an `http://`, `https://` or `salt://` URL, or a path on the hosts. Give either
    `source` or `fromGuest`. While `checksum` stays the same, switching to another mirror does not replace the image."""

    from_guest: Annotated[Line | None, _ANEW] = None
    """The id or `HOST/NAME` of a guest whose root disk is copied to make the image. The guest must be stopped, or be a
    VM with a guest agent, which freezes its file systems for a moment."""

    checksum: Annotated[ImageChecksum | None, Mark.ALWAYS_OUTPUT, _ANEW] = None
    """The SHA-256 or SHA-512 checksum of `source`, or the URL of a checksum file, written as for a guest's
    `imageChecksum`. As an output it is always a checksum and never a URL."""

    storage_pool: Line | None = None
    """The storage pool in which libvirt hosts keep the image. By default the pool of the root disk of `fromGuest`, or
    else the host's default pool. An image from `fromGuest` needs a pool that holds files, so not LVM or Ceph."""


class ImageOutputs(TargetedOutputs):
    size: SizeOrZero
    """The virtual size of the image's disk, as a guest sees it. For a container's root file system, it is the size of
    the archive."""
