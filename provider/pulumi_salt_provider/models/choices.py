"""The enums that users choose from."""

from pulumi_salt_provider.models.base import Choice


class Impact(Choice):
    """How much a change disrupts a guest (a VM or a container), from least to most. `LIVE`: the guest keeps running, or
    stays stopped. `REBOOT`: the guest is stopped, paused or restarted, and keeps its disks. `WIPE`: data on a disk is
    lost. `REPLACE`: a new guest takes the place of the old one."""

    LIVE = "LIVE"
    REBOOT = "REBOOT"
    WIPE = "WIPE"
    REPLACE = "REPLACE"


class PowerState(Choice):
    """Whether a VM or container is running, stopped or paused."""

    RUNNING = "RUNNING"
    STOPPED = "STOPPED"
    PAUSED = "PAUSED"


class Firmware(Choice):
    """The firmware that boots a VM."""

    BIOS = "BIOS"
    UEFI = "UEFI"


class RootDiskMode(Choice):
    """How a VM's root disk is made from its image. `LINKED` is a thin overlay that depends on the host's copy of the
    image. `FULL` is an independent copy."""

    LINKED = "LINKED"
    FULL = "FULL"


class FlavorUpdatePolicy(Choice):
    """How a change to a guest's vCPUs, memory or disk sizes is applied. `RESIZE` changes the existing guest, and
    `REPLACE` creates a new one."""

    RESIZE = "RESIZE"
    REPLACE = "REPLACE"


class ImageUpdatePolicy(Choice):
    """How a change of a guest's image is applied. `REBUILD` wipes the root and ephemeral disks, and keeps the guest's
    id, MAC addresses and data disks. `REBUILD_PRESERVE_EPHEMERAL` keeps the ephemeral disk too. `REPLACE` creates a new
    guest, and `IGNORE` leaves the guest as it is."""

    REBUILD = "REBUILD"
    REBUILD_PRESERVE_EPHEMERAL = "REBUILD_PRESERVE_EPHEMERAL"
    REPLACE = "REPLACE"
    IGNORE = "IGNORE"


class UserDataUpdatePolicy(Choice):
    """How a change of a VM's user data is applied. `REPLACE` creates a new VM, `REBUILD` gives the same VM a fresh root
    disk, and `IGNORE` leaves the VM as it is."""

    REPLACE = "REPLACE"
    REBUILD = "REBUILD"
    IGNORE = "IGNORE"


class HostUpdatePolicy(Choice):
    """How a change of a guest's host is applied. `MIGRATE` moves the guest with its data, and `REPLACE` creates a new
    guest on the new host."""

    MIGRATE = "MIGRATE"
    REPLACE = "REPLACE"


class SpreadPolicy(Choice):
    """Whether two guests of a `spread` group may share a host when no other host fits. `REQUIRED` forbids sharing, and
    `PREFERRED` allows it."""

    REQUIRED = "REQUIRED"
    PREFERRED = "PREFERRED"


class GuestDeletionPolicy(Choice):
    """What happens to a guest's root disk when the guest is deleted. `DELETE` discards the disk, and `SNAPSHOT` leaves
    an image of it on the host."""

    DELETE = "DELETE"
    SNAPSHOT = "SNAPSHOT"


class DiskDeletionPolicy(Choice):
    """Whether a data disk is kept (`RETAIN`) or deleted (`DELETE`) when you remove it from `disks` or delete its VM."""

    RETAIN = "RETAIN"
    DELETE = "DELETE"


class BackingStore(Choice):
    """How a container's root file system is stored. `DIR`: in a directory. `LOOP`: in a file of `rootDiskSize`.
    `OVERLAY`: as only the differences from the container that `cloneFrom` names. `BTRFS`: in a subvolume, which needs
    an LXC path on Btrfs."""

    DIR = "DIR"
    LOOP = "LOOP"
    OVERLAY = "OVERLAY"
    BTRFS = "BTRFS"


class OsType(Choice):
    """The family of a VM's operating system."""

    LINUX = "LINUX"
    WINDOWS = "WINDOWS"
    OTHER = "OTHER"


class BootDevice(Choice):
    """What a VM can boot from: its root disk, its CD drives or its NICs."""

    DISK = "DISK"
    CDROM = "CDROM"
    NETWORK = "NETWORK"


class UserDataFormat(Choice):
    """The program that reads a VM's user data: cloud-init or Ignition."""

    CLOUD_INIT = "CLOUD_INIT"
    IGNITION = "IGNITION"
