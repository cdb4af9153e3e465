from typing import Annotated

from pulumi_salt_provider.models.base import REPLACE, Choice, Mark, Model, OnChange
from pulumi_salt_provider.models.guest import ImageSource
from pulumi_salt_provider.models.host_object import HostObject
from pulumi_salt_provider.models.scalars import ImageChecksum, Line, Name, Size

# The kind of guest that can hold each content type.
GUEST_KINDS = {"BLOCK": "VirtualMachine", "FILESYSTEM": "Container"}
_ANEW = OnChange(REPLACE, "a new volume takes its place, and the data of this one is lost")


class VolumeContentType(Choice):
    """What a volume holds. `BLOCK` is a disk for VMs, and `FILESYSTEM` is a file system that containers mount."""

    BLOCK = "BLOCK"
    FILESYSTEM = "FILESYSTEM"


class Volume(HostObject):
    """A disk that outlives the guests that use it. Pass its id as `disks[].volume` of a VM, or as `mounts[].volume` of
    a container. To import a volume, use the id `HOST/NAME`. To turn an existing data disk into a volume, import it as
    `HOST/GUEST/DISK` or `HOST/PATH`."""

    host: Line
    """The host on which the volume is created. Afterwards the volume moves along when its guest migrates, and the
    output `currentHost` says where it is."""

    name: Annotated[Name | None, Mark.ALWAYS_OUTPUT] = None
    """A display name. By default the resource's name and a random suffix."""

    size: Size
    """The volume's size, such as `200GiB`. The volume can grow, even while its guest runs, but cannot shrink."""

    storage_pool: Line | None = None
    """The storage pool or ESXi datastore that holds the volume, or on Nova its volume type. By default the host's
    default pool. On libvirt, changing the pool moves the volume."""

    content_type: Annotated[VolumeContentType | None, Mark.ALWAYS_OUTPUT, _ANEW] = None
    """Whether the volume is a disk for VMs (`BLOCK`) or a file system for containers (`FILESYSTEM`). By default
    `BLOCK`, or `FILESYSTEM` on a host that runs only containers."""

    image: Annotated[ImageSource | None, _ANEW] = None
    """An image with the volume's initial contents, written as for a guest's `image`. By default the volume is blank."""

    image_checksum: ImageChecksum | None = None
    """The checksum that `image` is checked against when the volume is created."""

    shareable: Annotated[bool | None, Mark.ALWAYS_OUTPUT] = None
    """Whether several guests on the volume's host may attach it at once. VMs then need a cluster file system on it. By
    default false. This cannot be changed after the volume is created."""


class VolumeOutputs(Model):
    path: str
    """The volume's path on its host."""

    current_host: str
    """The host that has the volume. It differs from `host` after the volume has migrated with its guest."""

    attached_to: list[str]
    """The ids of the guests that the volume was attached to when it was last refreshed or updated."""
