"""The settings of a standalone ESXi host. Whatever a host can report must pass here, or a refresh would fail."""

import ipaddress
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from pulumi_salt_provider.models.base import Choice, Mark, Model
from pulumi_salt_provider.models.host_object import HostObject
from pulumi_salt_provider.models.scalars import (
    Address,
    Integer,
    Line,
    Size,
    Text,
    XmlText,
    matching,
    with_plain_zone,
    without_windows_marks,
)

_ENTRIES = Field(max_length=4096)
_LARGEST_NUMBER = 2**31 - 1


def _option_text(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float) else value


def _address_or_network(value: str) -> str:
    try:
        network = ipaddress.ip_network(with_plain_zone(value.strip()), strict=False)
    except ValueError:
        raise ValueError('give an IP address, or a network such as "192.0.2.0/24"') from None
    return str(network.network_address if network.num_addresses == 1 else network)


OptionValue = Annotated[XmlText, BeforeValidator(_option_text)]
AddressOrNetwork = Annotated[str, AfterValidator(_address_or_network)]
Word = Annotated[Text, matching(r"\S*", "give it without spaces", str.strip)]
KeyLine = Annotated[
    Text,
    XmlText,
    matching(r"[^#\r\n][^\r\n]*", "give one public key, on one line", lambda key: without_windows_marks(key).strip()),
]
LicenseKey = Annotated[
    str,
    matching(
        r"[0-9A-Z]{5}(-[0-9A-Z]{5}){4}",
        "give five groups of five letters or digits, joined by dashes",
        lambda value: value.strip().upper(),
    ),
]


class EsxiHostLockdownMode(Choice):
    """ESXi's lockdown mode, which restricts who may log in to the host directly. `NORMAL` leaves the host's console
    (DCUI) available, and `STRICT` disables that too."""

    DISABLED = "DISABLED"
    NORMAL = "NORMAL"
    STRICT = "STRICT"


class EsxiHostServicePolicy(Choice):
    """When an ESXi service starts. `ON`: with the host. `OFF`: only when it is started by hand. `AUTOMATIC`: when one
    of its firewall ports is open."""

    ON = "ON"
    OFF = "OFF"
    AUTOMATIC = "AUTOMATIC"


class EsxiHostDeletionPolicy(Choice):
    """Whether the host's settings stay as they are when the resource is deleted (`RETAIN`), or go back to their earlier
    values (`RESTORE`)."""

    RETAIN = "RETAIN"
    RESTORE = "RESTORE"


class EsxiHostDns(Model):
    """The host's name and its name resolution."""

    hostname: Word | None = None
    """The host's name, without the domain."""

    domain: Word | None = None
    """The host's DNS domain."""

    servers: Annotated[list[Address] | None, _ENTRIES] = None
    """Addresses of name servers, in order."""

    search_domains: Annotated[list[Line] | None, _ENTRIES] = None
    """Domains to try for short names, in order."""

    dhcp: bool | None = None
    """Whether the host gets its name, domain, name servers and search domains from DHCP. Changing any of those turns
    this off."""


class EsxiHostService(Model):
    """A service of the host."""

    running: bool | None = None
    """Whether the service is running."""

    policy: EsxiHostServicePolicy | None = None
    """When the service starts: with the host, by hand, or when one of its firewall ports is open."""


class EsxiHostFirewallRuleset(Model):
    """A set of ports in the host's firewall."""

    enabled: bool | None = None
    """Whether the ports are open."""

    allowed_addresses: Annotated[list[AddressOrNetwork] | None, _ENTRIES] = None
    """The IP addresses and networks that may connect to the ruleset's ports, in any order. An empty list allows all."""


class EsxiHostVirtualSwitch(Model):
    """A standard virtual switch. It is created if the host has no switch of that name."""

    uplinks: Annotated[list[Line] | None, _ENTRIES] = None
    """The switch's physical NICs, such as `vmnic1`, in any order. Removing an uplink needs maintenance mode."""

    mtu: Annotated[Integer | None, Field(ge=1280, le=9190)] = None
    """The switch's MTU, in bytes."""


class EsxiHostPortGroup(Model):
    """A port group on a standard switch. It is created if the host has no port group of that name."""

    virtual_switch: Line | None = None
    """The name of the switch that the port group is on. It is required for a new port group."""

    vlan: Annotated[Integer | None, Field(ge=0, le=4095)] = None
    """The VLAN tag; 0 for none, and 4095 to pass all tags on to the guests."""


class EsxiHostSyslog(Model):
    """Where the host's logs go."""

    log_host: XmlText | None = None
    """The remote syslog servers, separated by commas, such as `udp://logs.example.com:514`. An empty string means
    none."""

    log_dir: XmlText | None = None
    """The folder for logs, such as `[datastore1] /logs`."""

    log_dir_unique: bool | None = None
    """Whether logs go into a subfolder with the host's name."""

    default_rotate: Annotated[Integer | None, Field(ge=0, le=_LARGEST_NUMBER)] = None
    """How many old files of each log are kept."""

    default_size: Annotated[Integer | None, Field(ge=0, le=_LARGEST_NUMBER)] = None
    """The size at which a log is rotated, in KiB."""

    default_timeout: Annotated[Integer | None, Field(ge=0, le=_LARGEST_NUMBER)] = None
    """How many seconds the host waits before it retries a remote syslog server that has failed."""

    firewall: bool | None = None
    """Whether the firewall ruleset `syslog` is enabled. Logs reach remote servers only if it is."""


class EsxiHostCoreDump(Model):
    """Sends the kernel's core dumps to a collector on the network."""

    enabled: bool | None = None
    """Whether core dumps are sent to the collector."""

    dump_ip: Address | None = None
    """The collector's address."""

    host_vnic: Line | None = None
    """The VMkernel interface that sends the core dumps. If neither you nor the host has set one, it is `vmk0`."""

    dump_port: Annotated[Integer | None, Field(ge=1, le=65535)] = None
    """The collector's port. If neither you nor the host has set one, it is 6500."""


class EsxiHostVmotion(Model):
    """The interface that carries vMotion."""

    enabled: bool
    """Whether vMotion is enabled on a VMkernel interface of the host."""

    device: Line | None = None
    """The VMkernel interface that carries vMotion. If neither you nor the host has set one, it is `vmk0`."""


class EsxiHostVsan(Model):
    """The host's vSAN settings. Changing them needs maintenance mode."""

    enabled: bool
    """Whether vSAN is on."""

    add_disks_to_vsan: bool | None = None
    """Whether every disk that the host finds eligible is added to vSAN. The provider never takes a disk out of vSAN
    again."""


class EsxiHostDatastore(Model):
    """A datastore that the host has mounted."""

    name: str
    """The datastore's name, which you can pass as a VM's `storagePool`."""

    type: str
    """The datastore's file system, such as `VMFS` or `NFS`."""

    capacity: Size
    """The datastore's total size."""


class EsxiHost(HostObject):
    """The settings of a standalone ESXi host. The provider manages only the settings that you give. A change that
    interrupts the network of running VMs has the impact `REBOOT`. The resource's id is the host's hardware UUID, unless
    that UUID is one that many boards share. To import a host, use the value of `host` as the id."""

    host: Line
    """How the ESXi host is reached: `ENDPOINT@MINION` for an endpoint in a minion's settings, `ENDPOINT@local` with
    embedded Salt, or the id of a proxy minion."""

    maintenance_mode: bool | None = None
    """Whether the host is in maintenance mode. The host cannot enter maintenance mode while VMs run on it."""

    lockdown_mode: EsxiHostLockdownMode | None = None
    """The host's lockdown mode. For `NORMAL` or `STRICT`, the user that the provider logs in as must be among the
    host's exception users."""

    license_key: Annotated[LicenseKey | None, Mark.SECRET] = None
    """The host's ESXi licence key. It is always treated as a secret."""

    root_password: Annotated[Line | None, Mark.SECRET] = None
    """The password of `root`. It cannot be read back, so a refresh does not detect a change, and `RESTORE` does not
    undo one. If the provider logs in as `root`, the endpoint's settings must have this password as their `password` or
    `next_password`."""

    ntp_servers: Annotated[list[Line] | None, _ENTRIES] = None
    """The NTP servers, in order. The service `ntpd` uses them, and you can start it under `services`."""

    ssh_authorized_keys: Annotated[list[KeyLine] | None, _ENTRIES] = None
    """The complete list of public SSH keys that may log in as `root`, in any order."""

    dns: EsxiHostDns | None = None
    """The host's name, domain and name servers."""

    services: Annotated[dict[Line, EsxiHostService] | None, _ENTRIES] = None
    """The host's services, by ESXi's key for each, such as `TSM-SSH` or `ntpd`."""

    firewall_rulesets: Annotated[dict[Line, EsxiHostFirewallRuleset] | None, _ENTRIES] = None
    """The host's firewall rulesets, by ESXi's key for each, such as `sshServer`."""

    advanced_settings: Annotated[dict[Line, OptionValue] | None, _ENTRIES] = None
    """The host's advanced options, by key, such as `UserVars.ESXiShellTimeOut`. Each value is converted to the option's
    type."""

    virtual_switches: Annotated[dict[Line, EsxiHostVirtualSwitch] | None, _ENTRIES] = None
    """The standard virtual switches, by name. Removing an entry deletes the switch only if this resource created it."""

    port_groups: Annotated[dict[Line, EsxiHostPortGroup] | None, _ENTRIES] = None
    """The port groups, by name. Removing an entry deletes the port group only if this resource created it."""

    syslog: EsxiHostSyslog | None = None
    """Where the host writes and sends its logs, and how it rotates them."""

    core_dump: EsxiHostCoreDump | None = None
    """The collector on the network to which the host sends its kernel's core dumps."""

    vmotion: EsxiHostVmotion | None = None
    """Whether vMotion is enabled, and on which VMkernel interface."""

    vsan: EsxiHostVsan | None = None
    """The host's vSAN settings. Changing them needs maintenance mode."""

    deletion_policy: Annotated[EsxiHostDeletionPolicy | None, Mark.SETTING] = None
    """What happens to the host's settings when this resource is deleted. By default `RETAIN`, which leaves them as they
    are. `RESTORE` gives each managed setting its earlier value, and removes the switches and port groups that this
    resource created."""


class EsxiHostOutputs(Model):
    version: str
    """The version of ESXi."""

    build: str
    """The build number of ESXi."""

    cpus: int
    """The number of logical CPUs that the host has."""

    memory: Size
    """The host's physical memory."""

    datastores: list[EsxiHostDatastore]
    """The host's datastores, sorted by name."""
