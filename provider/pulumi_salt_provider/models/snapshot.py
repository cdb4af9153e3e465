from typing import Annotated

from pydantic import Field

from pulumi_salt_provider.models.base import REPLACE, Mark, Model, OnChange
from pulumi_salt_provider.models.host_object import HostObject
from pulumi_salt_provider.models.scalars import Line, Name, XmlText

_TAKEN_ANEW = OnChange(REPLACE, "a new snapshot is taken, and the old one is lost")


class Snapshot(HostObject):
    """A snapshot of a VM or container, to which you can revert by setting the guest's `restoreSnapshot`. It covers all
    the guest's disks, except on Nova, where it covers only the root disk. To import a snapshot, use the id
    `HOST/GUEST/NAME`."""

    host: Line
    """The host that runs the guest. Pass the guest's output `host`."""

    guest: Annotated[Line, _TAKEN_ANEW]
    """The id or name of the VM or container. If you pass the id, replacing the guest takes a new snapshot in the same
    `pulumi up`."""

    name: Annotated[Name | None, Mark.ALWAYS_OUTPUT, _TAKEN_ANEW] = None
    """The snapshot's name. By default the resource's name and a random suffix."""

    description: Annotated[XmlText | None, Field(max_length=4096)] = None
    """A free-text description. Changing it does not take a new snapshot."""

    include_memory: Annotated[bool | None, Mark.ALWAYS_OUTPUT, _TAKEN_ANEW] = None
    """Whether the snapshot includes the guest's memory. A VM's snapshot does so if the VM is running or paused, and
    only for a running VM on ESXi can you choose otherwise. Snapshots of containers, of Nova servers and of disks in LVM
    or Ceph never include the memory."""


class SnapshotOutputs(Model):
    guest_id: str
    """The id of the guest that the snapshot belongs to."""
