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
    """What holds a pool's disks: a folder, an NFS export, an LVM volume group or a Ceph pool."""

    DIR = "DIR"
    NFS = "NFS"
    LVM = "LVM"
    RBD = "RBD"


class StoragePoolCeph(Model):
    """How a host reaches Ceph."""

    monitors: Annotated[list[Monitor], Field(min_length=1, max_length=16)]
    """The monitors, each as `HOST` or `HOST:PORT`."""

    username: CephUser | None = None
    """The Ceph user, without `client.`."""

    key: Annotated[Annotated[Line, AfterValidator(_ceph_key)] | None, Mark.SECRET] = None
    """That user's key, as `ceph auth get-key` prints it. Each host keeps it as a private secret of libvirt's."""

    @model_validator(mode="after")
    def _key_has_a_user(self) -> "StoragePoolCeph":
        if self.key and not self.username:
            raise ValueError("give the username that the key belongs to")
        return self


class StoragePool(TargetedObject):
    """A place for disks, on one libvirt host or on many. It formats no device, and its deletion leaves the storage.

    Import it by `HOST/NAME`, or by `TARGET/NAME` from many hosts.
    """

    name: Annotated[Name | None, Mark.ALWAYS_OUTPUT, _ANEW] = None
    """The name that `storagePool` gives. By default the resource's name and a random suffix."""

    type: Annotated[StoragePoolType | None, Mark.ALWAYS_OUTPUT, _ANEW] = None
    """By default `DIR`."""

    path: Annotated[Annotated[Line, AfterValidator(_folder)] | None, _ANEW] = None
    """For `DIR` the folder, and for `NFS` where the export is mounted. It is made if it is missing. By default
    `/var/lib/libvirt/images/NAME`."""

    source: Annotated[Line | None, _ANEW] = None
    """The export (`HOST:/PATH`), the volume group or the Ceph pool, which must exist."""

    ceph: StoragePoolCeph | None = None
    """For the type `RBD`."""

    autostart: bool | None = None
    """Whether it starts with its host. By default true."""


class StoragePoolOutputs(TargetedOutputs):
    size: SizeOrZero
    """Its size as libvirt tells it, on the host where that is least. For `RBD` it is the whole cluster's."""

    active: bool
    """Whether it is started on every host. The next `up` starts one that a refresh has found stopped."""
