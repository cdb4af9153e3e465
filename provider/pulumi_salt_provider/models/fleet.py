"""The functions that ask many minions."""

from typing import Annotated, Any

from pydantic import Field

from pulumi_salt_provider.models.base import Model
from pulumi_salt_provider.models.choices import PowerState
from pulumi_salt_provider.models.scalars import Line, SizeOrZero


class _Question(Model):
    target: Line | None = None
    """A Salt compound target that limits which minions are asked. By default `getMinions` asks all minions, and
    `getHosts` and `getGuests` ask all hosts."""


class _Answers(Model):
    silent: list[str]
    """The minions that did not answer. The result lacks whatever they would have reported."""

    failed: dict[str, str]
    """The error from each host that could report nothing, or only a part of what it has, by host."""


class GetHosts(_Question):
    """Lists the hosts that can run VMs or containers, with their free CPUs, memory and storage. SmartOS nodes are
    listed too, but the provider cannot change anything on them."""


class FleetPool(Model):
    """A storage pool, ESXi datastore or LXC path of a host."""

    name: str
    """The pool's or datastore's name, or the LXC path."""

    size: SizeOrZero
    """The pool's total capacity."""

    free: SizeOrZero
    """The space that has not been written to. Thin disks in the pool may grow to need more than this."""


class FleetDevice(Model):
    """A PCI, USB or mediated device of a host."""

    kind: str
    """`pci`, `usb` or `mdev`. In an entry of a VM's `devices`, the property of this name takes the device's `address`
    or `id`."""

    address: str
    """The device's PCI address, its USB port, or the UUID of a mediated device."""

    id: str
    """`VENDOR:PRODUCT`, or a mediated device's type."""

    description: str | None = None
    """The names of the device's vendor and product, if the host knows them."""

    iommu_group: int | None = None
    """A PCI device's IOMMU group, which cannot be split between guests."""

    driver: str | None = None
    """The host's kernel driver that a PCI device is bound to."""

    guest_ids: list[str]
    """The ids of the guests that the device is assigned to, whether they run or not."""

    free: bool
    """Whether the device can be passed through to a new guest."""

    reason: str | None = None
    """Why the device is not free."""


class FleetHost(Model):
    """A host that can run VMs or containers: a minion, or an endpoint that a minion reaches, such as an ESXi host."""

    host: str
    """The host's name, which you can pass as a guest's `host`."""

    drivers: list[str]
    """The drivers that the host has, such as `libvirt` and `lxc`."""

    drained: bool
    """Whether `pulumi-salt drain` has marked the host for maintenance."""

    vcpus: int
    """The number of CPU threads that the host has."""

    memory: SizeOrZero
    """The memory that the host offers to guests."""

    free_vcpus: int
    """`vcpus` less the vCPUs of all the host's guests, running or not. It is negative if the CPUs are overcommitted."""

    free_memory: SizeOrZero
    """`memory` less the memory of all the host's guests, running or not."""

    guest_count: int
    """The number of VMs and containers on the host."""

    running_guest_count: int
    """The number of VMs and containers that are running on the host."""

    platform_version: str | None = None
    """On SmartOS: the build stamp of the node's platform image."""

    sdc_version: str | None = None
    """On SmartOS: the node's version of Triton (SDC), if it reports one."""

    runs_machines: bool | None = None
    """On SmartOS: whether the node can run VMs as well as zones."""

    cpu_virtualization: str | None = None
    """On SmartOS: the CPU's virtualization extension, which is `vmx`, `svm` or `none`."""

    pools: list[FleetPool]
    """The host's storage pools, datastores or LXC paths."""

    devices: list[FleetDevice]
    """The host's PCI, USB and mediated devices, without PCI bridges and USB hubs."""


class HostList(_Answers):
    hosts: list[FleetHost]
    """The hosts, sorted by name."""


class GetGuests(_Question):
    """Lists the VMs, containers and SmartOS zones on the hosts, including those that Pulumi did not create."""

    host: Line | None = None
    """Lists only the guests on this host. No other host is asked."""

    name: Line | None = None
    """Lists only the guests with this name, which may be a glob."""

    hostname: Line | None = None
    """Lists only the SmartOS guests with this hostname, which may be a glob."""

    brand: Line | None = None
    """Lists only the SmartOS guests of this brand."""

    power_state: PowerState | None = None
    """Lists only the guests in this power state."""

    managed: bool | None = None
    """If true, lists only the guests that a Pulumi stack has created or changed. If false, lists only the other
    guests."""


class FleetGuest(Model):
    """A VM, container or SmartOS zone, as its host reports it."""

    id: str
    """The guest's id."""

    name: str
    """The guest's name on its host."""

    host: str
    """The host that has the guest."""

    kind: str
    """The kind of guest: `VirtualMachine` or `Container`."""

    driver: str
    """The driver that found the guest, such as `libvirt` or `lxc`."""

    power_state: PowerState
    """Whether the guest is running, stopped or paused."""

    vcpus: int
    """The guest's number of vCPUs. It is 0 for a container without a CPU limit."""

    memory: SizeOrZero
    """The guest's memory. It is `0MiB` for a container without a memory limit."""

    ip_addresses: list[str]
    """The guest's IP addresses, as far as its host knows them."""

    mac_addresses: list[str]
    """The MAC address of each NIC."""

    managed: bool
    """Whether a Pulumi stack has created or changed the guest. An import alone does not count, since it leaves no trace
    on the host."""

    owner: str | None = None
    """The URN of the resource that last created or changed the guest."""

    minion_id: str | None = None
    """The guest's Salt minion id, if a stack has enrolled it."""

    hostname: str | None = None
    """On SmartOS: the guest's hostname, if it was given one."""

    brand: str | None = None
    """On SmartOS: the guest's brand, such as `joyent`, `lx`, `kvm` or `bhyve`."""

    vmadm_state: str | None = None
    """On SmartOS: the guest's state as `vmadm` reports it, such as `provisioning` or `failed`."""

    cpu_cap: int | None = None
    """On SmartOS: the guest's CPU cap, in percent of one CPU."""


class GuestList(_Answers):
    guests: list[FleetGuest]
    """The guests, sorted by host and name."""


class GetMinions(_Question):
    """Lists the Salt minions that answer, with their SSH host keys and the grains that you ask for."""

    grains: Annotated[list[Line] | None, Field(max_length=256)] = None
    """The grains to return, such as `os` or `ip4_interfaces:eth0`."""


class FleetMinion(Model):
    """A minion that answers."""

    id: str
    """The minion id."""

    grains: dict[str, Any]
    """The values of the requested grains. A grain that the minion does not have is left out."""

    ssh_host_keys: list[str]
    """The minion's public SSH host keys."""


class MinionList(_Answers):
    minions: list[FleetMinion]
    """The minions, sorted by id."""
