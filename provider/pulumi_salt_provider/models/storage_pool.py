import base64
import posixpath
from contextlib import suppress
from typing import Annotated

from pydantic import AfterValidator, Field, model_validator

from pulumi_salt_host.protocol.ceph_keys import is_digest
from pulumi_salt_provider.models.base import REPLACE, Choice, Mark, Model, OnChange
from pulumi_salt_provider.models.host_object import TargetedObject, TargetedOutputs
from pulumi_salt_provider.models.scalars import Line, Name, SizeOrZero, matching

_ANEW = OnChange(REPLACE, "a new pool takes its place, and the old storage is left as it is")
# A key begins with its cipher, its time and its length.
_KEY_HEADER = 12
_PORT = r"(:([1-9][0-9]{0,3}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5]))?"


def _ceph_key(value: str) -> str:
    with suppress(ValueError):
        if is_digest(value) or len(key := base64.b64decode(value, validate=True)) == _KEY_HEADER + int.from_bytes(
            key[10:12], "little"
        ):
            return value
    raise ValueError("give the key alone, as `ceph auth get-key client.NAME` prints it")


def _folder(value: str) -> str:
    if not value.startswith("/") or ".." in value.split("/") or not value.strip("/."):
        raise ValueError('give the absolute path of a folder, without ".."')
    return posixpath.normpath("/" + value.lstrip("/"))


Monitor = Annotated[
    str,
    matching(
        rf"([A-Za-z0-9][A-Za-z0-9_.-]*|\[[0-9a-fA-F.]*:[0-9a-fA-F:.]+\]){_PORT}",
        'give HOST or HOST:PORT, such as "mon1", "192.0.2.1:6789" or "[2001:db8::1]"',
    ),
]
CephUser = Annotated[str, matching(r"(?!client\.)[A-Za-z0-9_][A-Za-z0-9_.-]*", 'give the name without "client."')]


class StoragePoolType(Choice):
    """The storage behind a pool: a directory (`DIR`), an NFS export (`NFS`), an LVM volume group (`LVM`) or a Ceph pool
    (`RBD`)."""

    DIR = "DIR"
    NFS = "NFS"
    LVM = "LVM"
    RBD = "RBD"


class StoragePoolCeph(Model):
    """How a host reaches Ceph."""

    monitors: Annotated[list[Monitor], Field(min_length=1, max_length=16)]
    """The Ceph monitors, each as `HOST` or `HOST:PORT`."""

    username: CephUser | None = None
    """The name of the Ceph user, without the prefix `client.`."""

    key: Annotated[Annotated[Line, AfterValidator(_ceph_key)] | None, Mark.SECRET] = None
    """The Ceph user's key, as `ceph auth get-key` prints it. Each host stores the key as a private libvirt secret."""

    @model_validator(mode="after")
    def _key_has_a_user(self) -> "StoragePoolCeph":
        if self.key and not self.username:
            raise ValueError("give the username that the key belongs to")
        return self


class StoragePool(TargetedObject):
    """A libvirt storage pool for the disks of VMs, on one host or on many. Creating a pool never formats a device, and
    deleting a pool leaves the underlying storage as it is. To import a pool, use the id `HOST/NAME`, or `TARGET/NAME`
    for all hosts that match a Salt target."""

    name: Annotated[Name | None, Mark.ALWAYS_OUTPUT, _ANEW] = None
    """The pool's name, by which a VM, disk or volume refers to it in `storagePool`. By default the resource's name and
    a random suffix."""

    type: Annotated[StoragePoolType | None, Mark.ALWAYS_OUTPUT, _ANEW] = None
    """The kind of storage behind the pool. By default `DIR`, a directory on the host."""

    path: Annotated[Annotated[Line, AfterValidator(_folder)] | None, _ANEW] = None
    """The directory of a `DIR` pool, or the mount point of an `NFS` pool. The directory is created if it is missing. By
    default `/var/lib/libvirt/images/NAME`."""

    source: Annotated[Line | None, _ANEW] = None
    """The storage behind the pool, which must already exist: the export (`HOST:/PATH`) for `NFS`, the volume group for
    `LVM`, or the Ceph pool for `RBD`."""

    ceph: StoragePoolCeph | None = None
    """For a pool of the type `RBD`: the Ceph monitors and credentials."""

    autostart: bool | None = None
    """Whether the pool starts when its host boots. By default true."""


class StoragePoolOutputs(TargetedOutputs):
    size: SizeOrZero
    """The pool's capacity as libvirt reports it. With several hosts, this is the smallest of their capacities. For
    `RBD` it is the capacity of the whole Ceph cluster."""

    active: bool
    """Whether the pool is started on every host. If a refresh finds the pool stopped, the next `pulumi up` starts
    it."""
