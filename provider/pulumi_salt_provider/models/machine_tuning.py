"""How a virtual machine's CPUs, memory, disks and NICs are tuned."""

from collections.abc import Callable
from typing import Annotated

from pydantic import AfterValidator, Field, model_validator

from pulumi_salt_host.protocol.rates import bytes_per_second, disk_rate, nic_rate
from pulumi_salt_provider.models.base import LIVE, REBOOT, Choice, Default, Model, OnChange
from pulumi_salt_provider.models.scalars import CpuList, Integer

_MOST_RATE = 10**12


class DiskBus(Choice):
    """The bus that a disk is attached to. `IDE` and `USB` are for imported VMs that have such a controller, and `NVME`
    is only for ESXi."""

    VIRTIO = "VIRTIO"
    SCSI = "SCSI"
    SATA = "SATA"
    IDE = "IDE"
    USB = "USB"
    NVME = "NVME"


class DiskCache(Choice):
    """QEMU's cache mode for a disk. `UNSAFE` loses data when the host crashes."""

    WRITEBACK = "WRITEBACK"
    NONE = "NONE"
    WRITETHROUGH = "WRITETHROUGH"
    DIRECTSYNC = "DIRECTSYNC"
    UNSAFE = "UNSAFE"


class NicModel(Choice):
    """The model of network card that a VM sees. `OTHER` stands for any unlisted model that an imported VM has."""

    VIRTIO = "VIRTIO"
    E1000E = "E1000E"
    E1000 = "E1000"
    RTL8139 = "RTL8139"
    VMXNET3 = "VMXNET3"
    OTHER = "OTHER"


def _rate(in_one_form: Callable[[int], str], example: str) -> AfterValidator:
    def check(text: str) -> str:
        try:
            rate = bytes_per_second(text)
        except ValueError:
            raise ValueError(f'give "unlimited", or a number with B/s or bit/s, such as "{example}"') from None
        if rate > _MOST_RATE:
            raise ValueError(f"give at most {in_one_form(_MOST_RATE)}")
        return in_one_form(rate)

    return AfterValidator(check)


DiskBandwidth = Annotated[str, Field(max_length=64), _rate(disk_rate, "100MiB/s")]
NicBandwidth = Annotated[str, Field(max_length=64), _rate(nic_rate, "100Mbit/s")]
_Count = Annotated[Integer, Field(ge=1, le=4096)]


class VirtualMachineCpuTopology(Model):
    """How a VM's vCPUs are grouped into sockets, cores and threads. On libvirt, the product of the three is the VM's
    `maxVcpus`."""

    sockets: _Count | None = None
    """The number of sockets. By default 1."""

    cores: _Count | None = None
    """Cores in each socket. By default 1."""

    threads: _Count | None = None
    """Threads in each core. By default 1."""

    @model_validator(mode="after")
    def _whole_or_empty(self) -> "VirtualMachineCpuTopology":
        if self.sockets or self.cores or self.threads:
            self.sockets, self.cores, self.threads = self.sockets or 1, self.cores or 1, self.threads or 1
        return self


class VirtualMachineDiskTuning(Model):
    """The bus, cache mode and I/O limits of a disk."""

    bus: DiskBus | None = None
    """The bus that the disk is attached to. On libvirt the default is `VIRTIO`, or `SATA` if `osType` is `WINDOWS` or
    `OTHER`. On ESXi the default is `SCSI`."""

    cache: DiskCache | None = None
    """On libvirt: QEMU's cache mode for the disk. By default `WRITEBACK`."""

    read_only: bool | None = None
    """On libvirt: whether the disk is read-only for the guest. A disk on `SATA` or `IDE` cannot be read-only."""

    iops: Annotated[Integer, Field(ge=0, le=10**9)] | None = None
    """The limit on the disk's I/O operations per second, reads and writes together. By default, or with 0, there is no
    limit."""

    bandwidth: DiskBandwidth | None = None
    """On libvirt: the limit on the disk's throughput, reads and writes together, such as `100MiB/s`. By default
    `unlimited`."""


class MachineTuning(Model):
    cpuset: Annotated[CpuList | None, OnChange(LIVE), Default("")] = None
    """The host CPUs that the VM may run on, such as `0-3,8`."""

    cpu_topology: Annotated[
        VirtualMachineCpuTopology | None, OnChange(REBOOT, "the topology is set at start"), Default({})
    ] = None
    """How the VM's vCPUs are grouped into sockets, cores and threads. On libvirt, each vCPU is by default a socket, or
    a core of a single socket if `osType` is `WINDOWS`. On ESXi, the product must equal `vcpus`, `threads` must be 1,
    and each vCPU is by default a socket."""

    hugepages: Annotated[bool | None, OnChange(REBOOT, "memory is mapped at start"), Default(False)] = None
    """Whether the VM's memory comes from the huge pages that the host has reserved. On ESXi this means pages of 1 GiB,
    as far as the host has them."""

    root_disk: Annotated[VirtualMachineDiskTuning | None, Default({})] = None
    """The root disk's bus, cache mode and I/O limits. Its size is `rootDiskSize`."""
