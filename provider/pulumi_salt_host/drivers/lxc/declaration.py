"""What LXC can change, and at what impact."""

from collections.abc import Iterator, Mapping

from pulumi_salt_host.plan.changes import Change, Kind
from pulumi_salt_host.plan.common_rules import image_limits
from pulumi_salt_host.plan.rules import Impact, Rule, Rules, Situation, reboot, refused
from pulumi_salt_host.protocol.messages import SOURCES
from pulumi_salt_host.protocol.properties import GuestProperties


def _no_source(situation: Situation, change: Change) -> str | None:
    known = {*situation.wanted, *situation.live}
    return None if known & {*SOURCES, "profile"} else "a rebuild needs image, template or cloneFrom"


def _no_bridge(situation: Situation, change: Change) -> str | None:
    return None if "bridge" in change.after else "a container's NIC joins a bridge; give one"


def _sets_folder(argument: str) -> bool:
    """Templates read their options with getopt, which takes any beginning of a long one."""
    option = argument.partition("=")[0]
    return argument.startswith("-p") or (len(option) > 2 and any(o.startswith(option) for o in ("--path", "--rootfs")))


def template_option_limits(options: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    # After a flag, a value is read as an option.
    if any(_sets_folder(f"--{name}") or _sets_folder(value) for name, value in options.items()):
        yield "templateOptions", "path and rootfs would put it outside its folder; remove them"


def limits(wanted: GuestProperties, is_new: bool) -> Iterator[tuple[str, str]]:
    yield from image_limits(wanted)
    yield from template_option_limits(wanted.get("templateOptions", {}))


_LIVE = Rule(Impact.LIVE)
_NICS = "a container gets its NICs at start"

RULES: Rules = {
    Kind.RESTORE: Rule(Impact.WIPE, "all that was written to its root since the snapshot is lost", stops=True),
    Kind.PENDING: Rule(Impact.LIVE, "it is written to its config"),
    Kind.RECORD: Rule(Impact.LIVE, "only recorded"),
    Kind.RENAME: reboot("a container cannot be renamed while it runs"),
    Kind.MEMORY_GROW: _LIVE,
    Kind.MEMORY_SHRINK: Rule(Impact.LIVE, "refused on the host if it uses more by then"),
    Kind.VCPUS_GROW: _LIVE,
    Kind.VCPUS_SHRINK: _LIVE,
    Kind.CPU_TUNING: _LIVE,
    Kind.NETWORK_PROFILE: reboot(_NICS),
    Kind.NIC_REMOVE: reboot(_NICS),
    Kind.NIC_RELINK: reboot(_NICS, _no_bridge),
    Kind.NIC_ADD: reboot(_NICS, _no_bridge),
    Kind.NIC_RENAME: _LIVE,
    Kind.NIC_ADDRESS: reboot("LXC sets addresses at start"),
    Kind.DNS: _LIVE,
    Kind.MINION: reboot("its minion reads its config at start"),
    Kind.MINION_STEPS: _LIVE,
    Kind.MOUNTS: reboot("a container gets its mounts at start"),
    Kind.LXC_CONFIG: reboot("LXC reads its config at start"),
    Kind.IMAGE: Rule(Impact.WIPE, "the root file system is wiped", stops=True, refusal=_no_source),
    Kind.METADATA: _LIVE,
    Kind.AUTOSTART: _LIVE,
    Kind.START: _LIVE,
    Kind.STOP: reboot("it is shut down"),
    Kind.PAUSE: Rule(Impact.REBOOT, "it is frozen"),
    Kind.DISK_GROW: reboot("its file system is grown while it is not mounted"),
    Kind.DISK_SHRINK: refused("a disk cannot shrink; keep its size, or set flavorUpdatePolicy to REPLACE"),
    Kind.DISK_LIMIT: refused("only the backingStore LOOP has a size; remove rootDiskSize"),
    Kind.STORAGE_POOL: refused("a container has no pool; remove storagePool, and name another LXC path as an endpoint"),
    Kind.BACKING_STORE: Rule(Impact.REPLACE, "a root file system cannot change its backing store"),
    Kind.PRIVILEGE: Rule(Impact.REPLACE, "its files belong to other users"),
    Kind.HOST: refused("a container cannot be migrated; keep its host, or set hostUpdatePolicy to REPLACE"),
}
