import posixpath
import re
from typing import Annotated

from pydantic import AfterValidator, Field, model_validator

from pulumi_salt_provider.models.base import LIVE, REPLACE, GovernedBy, Mark, Model, OnChange
from pulumi_salt_provider.models.choices import BackingStore
from pulumi_salt_provider.models.guest import Guest
from pulumi_salt_provider.models.host_object import ObjectId
from pulumi_salt_provider.models.scalars import CpuList, Integer, Line, Text, matching

# Keys that another property writes, with its name.
_MANAGED_KEYS = {
    r"lxc\.rootfs\.path": "backingStore",
    r"lxc\.uts\.name": "name",
    r"lxc\.start\.auto": "autostart",
    r"lxc\.idmap": "unprivileged",
    r"lxc\.net(\.\d+(\.(link|hwaddr|ipv[46]\.(address|gateway)))?)?": "nics",
    r"lxc\.cgroup2?\.cpu\.(max|cfs_quota_us|cfs_period_us)": "vcpus",
    r"lxc\.cgroup2?\.cpu\.(shares|weight)": "cpuShares",
    r"lxc\.cgroup2?\.cpuset\.cpus": "cpuset",
    r"lxc\.cgroup2?\.memory\.(max|limit_in_bytes)": "memory",
}


def _config_line(line: str) -> str:
    if not (match := re.fullmatch(r"(lxc\.[\w.-]+)\s*=\s*(.*)", line.strip())):
        raise ValueError('give one key and its value, such as "lxc.environment = LANG=C"')
    for pattern, name in _MANAGED_KEYS.items():
        if re.fullmatch(pattern, match[1]):
            raise ValueError(f"{match[1]} follows from {name}; remove this line, and set that property instead")
    return f"{match[1]} = {match[2]}".strip()


def _absolute(path: str) -> str:
    if not path.startswith("/"):
        raise ValueError("give an absolute path")
    return posixpath.normpath("/" + path.lstrip("/"))


def _within_root(path: str) -> str:
    if ".." in path.split("/") or (target := _absolute("/" + path)) == "/":
        raise ValueError('give a path below the root, without ".."')
    return target


class ContainerMount(Model):
    """A directory or file of the host, or a `Volume`, mounted inside a container. The provider never changes or deletes
    what is mounted."""

    source: Annotated[Line, AfterValidator(_absolute)] | None = None
    """The absolute path of the directory or file on the host. Give either `source` or `volume`."""

    volume: ObjectId | None = None
    """The id of a `Volume` whose `contentType` is `FILESYSTEM`."""

    target: Annotated[Line, AfterValidator(_within_root)]
    """The path at which the mount appears in the container."""

    read_only: bool | None = None
    """Whether the mount is read-only. By default false."""

    @model_validator(mode="after")
    def _has_one_source(self) -> "ContainerMount":
        if (self.source is None) == (self.volume is None):
            raise ValueError("give source or volume, and not both")
        return self


def _distinct_mounts(mounts: list[ContainerMount]) -> list[ContainerMount]:
    if len({mount.target for mount in mounts}) < len(mounts):
        raise ValueError("two mounts have the same target; give each its own")
    return mounts


Word = Annotated[str, matching(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}", 'give up to 63 letters, digits, "_", "." or "-"')]


class Container(Guest):
    """A container on an LXC host. Its root file system comes from one of `template`, `cloneFrom` and `image`, which for
    a container is a tar archive. `vcpus` sets a CPU quota, and the `powerState` `PAUSED` freezes the container. The
    preview shows the impact of each change. To import a container, use the id `HOST/NAME`, or the name alone if only
    one host has a container of that name."""

    name: Annotated[Word | None, Mark.ALWAYS_OUTPUT] = None
    """The container's name, and its hostname. By default the resource's name and a random suffix."""

    template: Annotated[Word | None, GovernedBy.IMAGE_POLICY] = None
    """The LXC template that creates the root file system, such as `download`. The host must have the template."""

    template_options: Annotated[
        dict[Word, Annotated[Text, Field(max_length=65536)]] | None, Field(max_length=256), GovernedBy.IMAGE_POLICY
    ] = None
    """The template's command-line options without their leading dashes, such as `{"dist": "debian"}`. An option with an
    empty value is passed as a flag."""

    clone_from: Annotated[Line | None, GovernedBy.IMAGE_POLICY] = None
    """The name or id of a stopped container on the same host, whose root file system is copied for this container."""

    profile: Annotated[Line | None, GovernedBy.IMAGE_POLICY] = None
    """The name of an entry under `lxc.container_profile` in the host's pillar or config. When a root file system is
    created, the profile supplies the settings that you do not give on the container itself."""

    network_profile: Line | None = None
    """The name of an entry under `lxc.network_profile` in the host's pillar or config, which defines the container's
    NICs. Give it in place of `nics`."""

    cpuset: Annotated[CpuList | None, OnChange(LIVE)] = None
    """The host CPUs that the container may run on, such as `0-3,8`."""

    cpu_shares: Annotated[Integer | None, Field(ge=2, le=262144), OnChange(LIVE)] = None
    """The container's relative share of CPU time when the host's CPUs are busy. A container without this setting has
    1024."""

    mounts: Annotated[
        Annotated[list[ContainerMount], AfterValidator(_distinct_mounts)] | None, Field(max_length=256)
    ] = None
    """The host directories, host files and volumes to mount in the container, in any order."""

    lxc_config: Annotated[list[Annotated[Line, AfterValidator(_config_line)]] | None, Field(max_length=1024)] = None
    """Lines to add at the end of the container's LXC config, such as `lxc.environment = LANG=C`."""

    backing_store: Annotated[
        BackingStore | None, OnChange(REPLACE, "a root file system cannot change its backing store")
    ] = None
    """How the root file system is stored. If you leave this out, a new container gets `DIR`. Changing the backing store
    needs a replacement."""

    unprivileged: Annotated[bool | None, OnChange(REPLACE, "its files belong to other users")] = None
    """Whether the container's root user is mapped to an unprivileged user on the host. By default the host's LXC
    `default.conf` decides."""
