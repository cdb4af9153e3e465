import posixpath
from typing import Annotated

from pydantic import AfterValidator, Field, model_validator

from pulumi_salt_provider.models.base import LIVE, REBOOT, REPLACE, Default, GovernedBy, Mark, OnChange
from pulumi_salt_provider.models.choices import (
    DiskDeletionPolicy,
    Firmware,
    RootDiskMode,
    UserDataFormat,
    UserDataUpdatePolicy,
)
from pulumi_salt_provider.models.guest import Guest, GuestOutputs
from pulumi_salt_provider.models.host_object import ObjectId
from pulumi_salt_provider.models.machine_console import MachineConsole, MachineConsoleOutputs
from pulumi_salt_provider.models.machine_devices import MachineDevices
from pulumi_salt_provider.models.machine_system import MachineSystem
from pulumi_salt_provider.models.machine_tuning import MachineTuning, VirtualMachineDiskTuning
from pulumi_salt_provider.models.scalars import (
    Integer,
    Line,
    Size,
    SizeOrZero,
    XmlText,
    matching,
    without_windows_marks,
)

# A virtio disk's serial holds 20 characters.
DiskName = Annotated[
    str,
    matching(
        r"(?!(root|ephemeral)$)[A-Za-z0-9_][A-Za-z0-9_.+-]{0,19}",
        'give up to 20 letters, digits, "_", ".", "+" or "-"; "root" and "ephemeral" are taken',
    ),
]
SshKey = Annotated[
    str,
    matching(
        r"(.+ )?(ssh|ecdsa|sk)-\S+ [A-Za-z0-9+/=]+( .*)?",
        'give one public key, as in authorized_keys: "ssh-ed25519 AAAA..."',
        lambda value: without_windows_marks(value).strip(),
    ),
]
CpuModel = Annotated[str, matching(r"[\w.-]{1,64}", 'give a model, such as "host-passthrough"')]
_AT_LAUNCH = OnChange(REPLACE, "a server gets that when it is made")


class VirtualMachineDisk(VirtualMachineDiskTuning):
    """A data disk of a VM. Unlike the root disk, it keeps its data when the VM is rebuilt. Give `size` for a new disk,
    `path` for an existing disk, or `volume`."""

    name: DiskName
    """A name that identifies the disk among the VM's disks. On libvirt it is also the disk's serial number, so the
    guest finds the disk at `/dev/disk/by-id/virtio-NAME`."""

    size: Size | None = None
    """The size of a disk that the provider creates, such as `100GiB`. The disk can grow, but cannot shrink."""

    storage_pool: Line | None = None
    """The storage pool that holds the disk, or on Nova its volume type. By default a new disk goes into the root disk's
    pool. On libvirt, changing the pool moves the disk."""

    path: Annotated[Line, AfterValidator(posixpath.normpath)] | None = None
    """An existing disk to attach: a path on the host, `rbd:POOL/IMAGE` for a Ceph image, or on Nova the id of a volume.
    The provider never deletes such a disk. As an output, `path` is set for every disk."""

    volume: ObjectId | None = None
    """The id of a `Volume` to attach. The volume outlives the VM, and is attached to the new VM after a replacement."""

    deletion_policy: DiskDeletionPolicy | None = None
    """Whether the disk is kept or deleted when you remove it from `disks` or delete its VM. By default `RETAIN`, which
    keeps it."""

    @model_validator(mode="after")
    def _made_or_existing(self) -> "VirtualMachineDisk":
        if self.volume and (self.path or self.size or self.storage_pool or self.deletion_policy):
            raise ValueError("a Volume has its own size, pool and life; give only name with volume")
        if self.path is None and self.size is None and self.volume is None:
            raise ValueError("give size for a new disk, path for an existing one, or volume")
        if self.path and (self.size or self.storage_pool):
            raise ValueError("give path, or size and storagePool, not both")
        if self.path and self.deletion_policy == DiskDeletionPolicy.DELETE:
            raise ValueError("a disk given by path is never deleted; remove its deletionPolicy")
        return self


def _distinct_disks(disks: list[VirtualMachineDisk]) -> list[VirtualMachineDisk]:
    for key in ("name", "path", "volume"):
        values = [value for disk in disks if (value := getattr(disk, key))]
        if len(set(values)) < len(values):
            raise ValueError(f"two disks have the same {key}; give each its own")
    return disks


class VirtualMachine(MachineTuning, MachineDevices, MachineConsole, MachineSystem, Guest):
    """A virtual machine on libvirt, ESXi or OpenStack Nova. The preview shows the impact of each change: `LIVE`,
    `REBOOT`, `WIPE` or `REPLACE`. To import a VM, use the id `HOST/NAME`, or the name alone if only one host has a VM
    of that name."""

    clone_from: Annotated[Line | None, GovernedBy.IMAGE_POLICY] = None
    """The source whose root disk is copied for this VM, in place of `image`: the name or id of another VM, or the id of
    a `Snapshot`. The clone gets new MAC addresses, and through cloud-init a new hostname, machine id and SSH host
    keys."""

    ephemeral_disk_size: Annotated[SizeOrZero | None, GovernedBy.FLAVOR_POLICY] = None
    """The size of a blank scratch disk, whose serial number is `ephemeral`. A rebuild wipes this disk, unless
    `imageUpdatePolicy` is `REBUILD_PRESERVE_EPHEMERAL`."""

    firmware: Annotated[Firmware | None, OnChange(REPLACE, "an installed system cannot change its firmware")] = None
    """The firmware that boots the VM. If you leave this out, a new VM gets `BIOS`. Changing the firmware needs a
    replacement."""

    root_disk_mode: RootDiskMode | None = None
    """On libvirt: how the root disk is made from the image. `LINKED` (the default) makes a thin overlay on the host's
    copy of the image, and `FULL` makes an independent copy. Setting `FULL` on an existing VM copies the image into its
    disk while the VM runs. A `FULL` disk stays so until the VM is rebuilt."""

    user_data: Annotated[
        Annotated[str, AfterValidator(without_windows_marks)] | None,
        Field(max_length=1024**2),
        GovernedBy.USER_DATA_POLICY,
    ] = None
    """User data for cloud-init, of up to 1 MiB. Give it as text, as base64, or as gzip in base64.
    `userDataUpdatePolicy` decides how a change is applied."""

    user_data_format: Annotated[UserDataFormat | None, GovernedBy.USER_DATA_POLICY, Default("CLOUD_INIT")] = None
    """The format of `userData`. By default `CLOUD_INIT`. With `IGNITION`, `userData` is an Ignition config, which
    Fedora CoreOS and Flatcar read."""

    ssh_keys: Annotated[list[SshKey] | None, Field(max_length=256)] = None
    """Public SSH keys for the image's default user. cloud-init installs them at the first boot."""

    user_data_update_policy: Annotated[UserDataUpdatePolicy | None, Mark.SETTING] = None
    """How a change of `userData` is applied. By default `REPLACE`, which loses the root disk. The preview therefore
    refuses the change until you set this policy yourself or allow the replacement with `maxImpact`."""

    disks: Annotated[
        Annotated[list[VirtualMachineDisk], AfterValidator(_distinct_disks)] | None, Field(max_length=64)
    ] = None
    """The VM's data disks, in any order. They keep their data when the VM is rebuilt."""

    hotplug: Annotated[bool | None, Mark.SETTING] = None
    """Whether CPUs, memory, disks and NICs may be changed while the VM runs. By default true. If false, each such
    change restarts the VM, and so has the impact `REBOOT`."""

    max_vcpus: Annotated[Integer | None, Field(ge=1, le=4096)] = None
    """How far `vcpus` can grow without a reboot. By default four times `vcpus`, and at least 16."""

    max_memory: Size | None = None
    """How far `memory` can grow without a reboot. By default four times `memory`, and at least 64 GiB."""

    cpu_model: Annotated[CpuModel | None, OnChange(REBOOT, "the CPU model is set at start")] = None
    """The CPU model that the VM sees: `host-model` (the default, which allows migration), `host-passthrough`, or the
    name of a QEMU CPU model."""

    domain_xml: Annotated[
        list[XmlText] | None, Field(max_length=64), OnChange(REBOOT, "the definition is read at start"), Default([])
    ] = None
    """On libvirt: XML fragments that are merged into the VM's domain XML, for settings that no other property
    covers."""

    key_name: Annotated[Line | None, _AT_LAUNCH] = None
    """On Nova: the name of the key pair for the image's default user. Changing it needs a replacement."""

    security_groups: Annotated[list[Line] | None, Field(max_length=256)] = None
    """On Nova: the names of the server's security groups, in any order. By default the project's group `default`."""

    availability_zone: Annotated[Line | None, _AT_LAUNCH] = None
    """On Nova: the server's availability zone. Changing it needs a replacement."""

    scheduler_hints: Annotated[dict[Line, Line] | None, Field(max_length=256), _AT_LAUNCH] = None
    """On Nova: hints for the scheduler, such as `group`. Changing them needs a replacement."""

    config_drive: Annotated[bool | None, _AT_LAUNCH] = None
    """On Nova: whether the server also gets its metadata on a config drive. Changing this needs a replacement."""

    boot_from_volume: Annotated[bool | None, _AT_LAUNCH] = None
    """On Nova: whether the root disk is a Cinder volume. The volume has the size `rootDiskSize`, or else the flavor's
    disk size, and is deleted with the server. Changing this property needs a replacement, and so does changing the
    image of such a server."""

    floating_ip: Annotated[
        Line | None, OnChange(LIVE, "an address that was allocated for it before is released"), Default("")
    ] = None
    """On Nova: a floating IP address that the project already has, or the name or id of an external network. If you
    name a network, the provider allocates an address from it, and releases the address when the server is deleted."""


class VirtualMachineOutputs(MachineConsoleOutputs, GuestOutputs):
    floating_ip_address: str | None = None
    """On Nova: the floating IP address that the server has received through `floatingIp`."""
