"""What every kind of guest has."""

from typing import Annotated

from pydantic import AfterValidator, Field, model_validator

from pulumi_salt_provider.models.base import LIVE, REPLACE, GovernedBy, Mark, Model, OnChange
from pulumi_salt_provider.models.choices import (
    FlavorUpdatePolicy,
    GuestDeletionPolicy,
    HostUpdatePolicy,
    ImageUpdatePolicy,
    Impact,
    PowerState,
    SpreadPolicy,
)
from pulumi_salt_provider.models.machine_tuning import NicBandwidth, NicModel
from pulumi_salt_provider.models.minion import GuestMinion
from pulumi_salt_provider.models.readiness import Readiness
from pulumi_salt_provider.models.scalars import (
    Address,
    Duration,
    ImageChecksum,
    Integer,
    Ipv4Address,
    Ipv4Setting,
    Ipv6Address,
    Ipv6Setting,
    Line,
    Mac,
    Name,
    Size,
    Text,
    matching,
)

ImageSource = Annotated[Line, matching(r".+", "give an image", lambda value: value.strip().rstrip("/"))]
Domain = Annotated[str, matching(r"[\w-]+(\.[\w-]+)*\.?", 'give a domain, such as "example.com"', str.strip)]


class GuestDns(Model):
    """The DNS settings of a VM or container."""

    servers: Annotated[list[Address] | None, Field(max_length=16)] = None
    """The IP addresses of the name servers."""

    search_domains: Annotated[list[Domain] | None, Field(max_length=32)] = None
    """The domains in which short names are looked up."""


class GuestNicAssignment(Model):
    """The settings that a NIC has received from its network because its `ipv4` or `ipv6` is `auto`."""

    ipv4: Ipv4Setting | None = None
    """The assigned IPv4 address, with its prefix length."""

    ipv6: Ipv6Setting | None = None
    """The assigned IPv6 address, with its prefix length."""

    ipv4_gateway: Ipv4Address | None = None
    """The network's IPv4 gateway. It is absent if the network is isolated or another NIC has a gateway."""

    ipv6_gateway: Ipv6Address | None = None
    """The network's IPv6 gateway. It is absent if the network is isolated or another NIC has a gateway."""

    dns: GuestDns | None = None
    """The network's name servers and domain. The guest's own `dns` overrides them."""


def _usable_mtu(mtu: int) -> int:
    if 0 < mtu < 68:
        raise ValueError("give at least 68, or 0 for the network's MTU")
    return mtu


class GuestNic(Model):
    """A network interface of a VM or container."""

    name: Line | None = None
    """A name that identifies this NIC among the guest's NICs from one update to the next. By default the NIC is
    identified by its `mac` if you give one, and otherwise by its network or bridge."""

    network: Line | None = None
    """The name of the network to join, or on ESXi of the port group. Give either `network` or `bridge`."""

    bridge: Line | None = None
    """The name of the bridge on the host to join. Give either `bridge` or `network`."""

    mac: Mac | None = None
    """The NIC's MAC address. By default one is generated."""

    vlan: Annotated[Integer | None, Field(ge=0, le=4094)] = None
    """The VLAN tag, or 0 for none. The network must support VLAN tags, as one on Open vSwitch does."""

    ipv4: Ipv4Setting | None = None
    """A static IPv4 address with its prefix length, such as `192.0.2.10/24`, or `dhcp`, or `auto` to have the provider
    assign a free address from the range of the NIC's `network`. A NIC with neither `ipv4` nor `ipv6` uses DHCP."""

    ipv6: Ipv6Setting | None = None
    """A static IPv6 address with its prefix length, such as `2001:db8::10/64`, or `dhcp`, or `auto` to have the
    provider assign a free address from the NIC's `network`."""

    ipv4_gateway: Ipv4Address | None = None
    """The default gateway for a static `ipv4`. If `ipv4` is `auto`, it overrides the network's gateway."""

    ipv6_gateway: Ipv6Address | None = None
    """The default gateway for a static `ipv6`. If `ipv6` is `auto`, it overrides the network's gateway."""

    model: NicModel | None = None
    """The model of network card that a VM sees. On libvirt the default is `VIRTIO`, or `E1000E` if `osType` is
    `WINDOWS` or `OTHER`. On ESXi the default is `VMXNET3`, or `E1000E` for `WINDOWS` and `E1000` for `OTHER`."""

    mtu: Annotated[Integer, Field(ge=0, le=65535), AfterValidator(_usable_mtu)] | None = None
    """On libvirt: the NIC's MTU, which a `VIRTIO` card announces to the guest. By default, or with 0, the NIC has the
    MTU of its network."""

    bandwidth: NicBandwidth | None = None
    """On libvirt: the NIC's rate limit, such as `100Mbit/s`. It applies separately to what the guest sends and to what
    it receives. By default `unlimited`."""

    assigned: GuestNicAssignment | None = None
    """An output that you cannot set: the addresses, gateways and DNS settings that the NIC has received because its
    `ipv4` or `ipv6` is `auto`."""

    @model_validator(mode="after")
    def _fits_together(self) -> "GuestNic":
        if self.network and self.bridge:
            raise ValueError("give network or bridge, not both")
        if not (self.network or self.bridge or self.mac):
            raise ValueError("give network or bridge")
        for family, address, gateway in (
            ("ipv4", self.ipv4, self.ipv4_gateway),
            ("ipv6", self.ipv6, self.ipv6_gateway),
        ):
            if address == "auto" and not self.network:
                raise ValueError(f"an {family} that is auto comes from a network; give network, not a bridge")
            if gateway and address in (None, "dhcp"):
                raise ValueError(f"{family}Gateway needs a static {family}; give one, or remove the gateway")
        return self


def _distinct_nics(nics: list[GuestNic]) -> list[GuestNic]:
    seen: dict[str | None, GuestNic] = {}
    for nic in nics:
        name = nic.name or nic.mac or nic.network or nic.bridge
        # NICs that say nothing but their network are interchangeable, and are numbered for the user.
        interchangeable = seen.get(name) == nic and nic.model_fields_set <= {"network", "bridge", "vlan"}
        if name in seen and not interchangeable:
            raise ValueError(f'two NICs are both known as "{name}"; give each a name of its own')
        seen[name] = nic
    macs = [nic.mac for nic in nics if nic.mac]
    if len(set(macs)) < len(macs):
        raise ValueError("two NICs have the same mac; give each its own")
    return nics


Nics = Annotated[list[GuestNic], AfterValidator(_distinct_nics)]


class GuestPlacement(Model):
    """Rules for choosing the host of a VM or container. A group's name applies only within its stack."""

    target: Line | None = None
    """A Salt compound target that the guest's host must match. If the chosen host stops matching, the next `pulumi up`
    moves the guest off it."""

    spread: Line | None = None
    """The name of an anti-affinity group. Guests with the same `spread` are placed on different hosts, and updates
    restart them one at a time."""

    spread_policy: SpreadPolicy | None = None
    """Whether guests of the `spread` group may share a host. By default `REQUIRED`, which forbids sharing. With
    `PREFERRED` they share a host while no other fits, and `pulumi up` separates them again once it can."""

    together: Line | None = None
    """The name of an affinity group. Guests with the same `together` are placed on the same host."""

    @model_validator(mode="after")
    def _has_a_group(self) -> "GuestPlacement":
        if self.spread_policy and not self.spread:
            raise ValueError("spreadPolicy applies only to a spread group; give spread, or remove spreadPolicy")
        return self


class Guest(Readiness):
    name: Annotated[Name | None, Mark.ALWAYS_OUTPUT] = None
    """The guest's name on its host, and its hostname. By default the resource's name and a random suffix."""

    host: Annotated[Line | None, GovernedBy.HOST_POLICY, Mark.ALWAYS_OUTPUT] = None
    """The host that runs the guest: a minion id, `ENDPOINT@MINION` for an endpoint in a minion's settings (such as an
    ESXi host or a cloud), or `local` with embedded Salt. If you leave this out, the provider chooses a minion that has
    room."""

    placement: Annotated[GuestPlacement | None, Mark.SETTING] = None
    """Rules for choosing the guest's host: a Salt target, and groups of guests to keep apart or together."""

    flavor: Annotated[Line | None, Mark.SETTING] = None
    """The id or name of a flavor, which is a named set of sizes such as `m1.small`. The guest takes from the flavor
    each size that you do not set on the guest itself."""

    vcpus: Annotated[Integer | None, Field(ge=1, le=4096), GovernedBy.FLAVOR_POLICY, Mark.ALWAYS_OUTPUT] = None
    """The number of virtual CPUs. Overrides the flavor's count."""

    memory: Annotated[Size | None, GovernedBy.FLAVOR_POLICY, Mark.ALWAYS_OUTPUT] = None
    """The amount of memory, such as `2GiB`. Overrides the flavor's memory."""

    root_disk_size: Annotated[Size | None, GovernedBy.FLAVOR_POLICY] = None
    """The size of the root disk, such as `20GiB`. Overrides the flavor's size, which is only a minimum. By default the
    disk is as large as the image."""

    storage_pool: Annotated[Line | None, OnChange(REPLACE, "a root disk cannot change its pool")] = None
    """The storage pool or ESXi datastore for a VM's root disk. By default the host's default pool. On libvirt, changing
    it moves the disk while the VM runs. On ESXi, changing it needs a replacement."""

    image: Annotated[ImageSource | None, GovernedBy.IMAGE_POLICY] = None
    """The image from which the root disk is made: an `http://`, `https://` or `salt://` URL, a path on the host, or the
    id of an `Image`. ESXi also takes `[DATASTORE] PATH.vmdk`, and Nova takes the id or name of an image in the cloud. A
    VM with neither `image` nor `cloneFrom` gets a blank root disk."""

    image_checksum: Annotated[ImageChecksum | None, GovernedBy.IMAGE_POLICY] = None
    """The SHA-256 or SHA-512 checksum of the `image` file as it is published, in hex, with or without the prefix
    `sha256:` or `sha512:`. The checksum then identifies the image, so switching `image` to another mirror changes
    nothing. You can also give the URL of a checksum file, which the host reads only when it fetches the image."""

    nics: Annotated[Nics | None, Field(max_length=32)] = None
    """The network interfaces, in any order. If you leave this out, a new VM gets one NIC on the network `default`, and
    a new container gets the NICs in the host's LXC `default.conf`."""

    dns: GuestDns | None = None
    """The guest's name servers and search domains."""

    metadata: Annotated[dict[Line, Annotated[Text, Field(max_length=65536)]] | None, Field(max_length=256)] = None
    """Your own key-value pairs, which are stored with the guest on its host."""

    power_state: PowerState | None = None
    """Whether the guest is running, stopped or paused. If you leave this out, a new guest is `RUNNING`."""

    autostart: Annotated[bool | None, OnChange(LIVE)] = None
    """Whether the guest starts when its host boots. If you leave this out, it is true for a new guest."""

    wait_for_ip: Annotated[bool | None, Mark.SETTING] = None
    """Whether `pulumi up` waits until a running guest has obtained an IP address since it last booted. The wait lasts
    up to 5 minutes, or the resource's custom timeout."""

    shutdown_timeout: Annotated[Duration | None, Mark.SETTING] = None
    """How long the provider waits for the guest to shut down gracefully, such as `90s`. By default `2m`."""

    force_stop: Annotated[bool | None, Mark.SETTING] = None
    """Whether an update may power the guest off if it has not shut down within `shutdownTimeout`. A deletion always
    does so."""

    minion: GuestMinion | None = None
    """Enrols the guest as a Salt minion. `pulumi up` then waits until that minion answers. The minion's key is deleted
    from the master when the guest is deleted."""

    restore_snapshot: Name | None = None
    """The name of one of the guest's snapshots. Setting or changing this property reverts the guest and all its disks
    to that snapshot, once. Removing the property changes nothing."""

    flavor_update_policy: Annotated[FlavorUpdatePolicy | None, Mark.SETTING] = None
    """How a change to any of the guest's sizes is applied, whether it comes from `flavor` or from a property such as
    `memory`. By default `RESIZE`, which changes the existing guest."""

    image_update_policy: Annotated[ImageUpdatePolicy | None, Mark.SETTING] = None
    """How a change of the image is applied. By default `REBUILD`, which wipes the root disk. The preview therefore
    refuses the change until you set this policy yourself or allow the wipe with `maxImpact`."""

    host_update_policy: Annotated[HostUpdatePolicy | None, Mark.SETTING] = None
    """How a change of the host is applied. By default `MIGRATE`, which moves a VM on libvirt while it runs, and moves a
    container with a restart."""

    rollback: Annotated[bool | None, Mark.SETTING] = None
    """On libvirt and LXC: whether a failed rebuild is rolled back. If true, the old root disk is kept until the new
    system is up and meets `waitFor`, and is put back if the new system does not. By default false."""

    deletion_policy: Annotated[GuestDeletionPolicy | None, Mark.SETTING] = None
    """What happens to the root disk when the guest is deleted. By default `DELETE`. `SNAPSHOT` leaves an image of the
    root disk on the host, which you can use as the `image` of another guest."""

    max_impact: Annotated[Impact | None, Mark.SETTING] = None
    """The highest impact that an update of this guest may have. A change with a higher impact fails the preview. If
    neither this nor the provider's `maxImpact` is set, the limit is `REBOOT`, plus whatever a policy that you set on
    the guest asks for. Pulumi's option `protect` stops deletions and replacements, but only `maxImpact` stops a
    `WIPE`."""


class GuestOutputs(Model):
    driver: str
    """The driver that manages the guest: `libvirt`, `lxc`, `esxi` or `nova`."""

    ip_addresses: list[str]
    """The guest's IP addresses, NIC by NIC and IPv4 first, without link-local addresses. While the guest is stopped,
    only its static addresses are listed."""

    mac_addresses: list[str]
    """The MAC address of each NIC."""

    minion_id: str | None = None
    """The guest's Salt minion id, if `minion` has enrolled it."""

    ssh_host_keys: list[str] | None = None
    """The guest's public SSH host keys, as its minion reported them when the provider last waited for it to join. Salt
    can report them only if the guest has the program `ssh`."""

    minion_grains: dict[str, str] | None = None
    """The guest's grains `os`, `os_family`, `kernel`, `cpuarch` and `machine_id`, as its minion reported them when the
    provider last waited for it to join."""
