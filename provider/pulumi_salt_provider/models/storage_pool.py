from typing import Annotated

from pydantic import Field

from pulumi_salt_provider.models.base import REPLACE, Choice, Mark, Model, OnChange
from pulumi_salt_provider.models.host_object import TargetedObject, TargetedOutputs
from pulumi_salt_provider.models.scalars import Line, Name, SizeOrZero

_ANEW = OnChange(REPLACE, "a new pool takes its place, and the old storage is left as it is")


class StoragePoolType(Choice):
    """What holds a pool's disks."""

    DIR = "DIR"
    NFS = "NFS"
    LVM = "LVM"
    RBD = "RBD"


class StoragePoolCeph(Model):
    """How a host reaches Ceph."""

    monitors: Annotated[list[Line], Field(min_length=1, max_length=16)]
    """The monitors' addresses."""

    username: Line | None = None
    """The Ceph user, without `client.`."""

    key: Annotated[Line | None, Mark.SECRET] = None
    """That user's key."""


class StoragePool(TargetedObject):
    """A place for disks, on one libvirt host or on many. It formats no device, and its deletion leaves the storage.

    Import it by `HOST/NAME`, or by `TARGET/NAME` from many hosts.
    """

    name: Annotated[Name | None, Mark.ALWAYS_OUTPUT, _ANEW] = None
    """The name that `storagePool` gives. By default the resource's name and a random suffix."""

    type: Annotated[StoragePoolType | None, Mark.ALWAYS_OUTPUT, _ANEW] = None
    """By default `DIR`."""

    path: Annotated[Line | None, _ANEW] = None
    """The folder, or where the export is mounted."""

    source: Annotated[Line | None, _ANEW] = None
    """The export, volume group or Ceph pool, which must exist."""

    ceph: StoragePoolCeph | None = None
    """For the type `RBD`."""

    autostart: bool | None = None
    """Whether it starts with its host. By default true."""


class StoragePoolOutputs(TargetedOutputs):
    size: SizeOrZero
    """Its size."""
