"""What libvirt can change, and at what impact."""

from pulumi_salt_host.contract.words import format_size
from pulumi_salt_host.plan.changes import REBUILD_KINDS, Change, Kind
from pulumi_salt_host.plan.rules import Impact, Rule, Rules, Situation, reboot, refused

# Linux and Windows bring added memory online in whole blocks.
MEMORY_BLOCK = 128


def _beyond_vcpus(situation: Situation, change: Change) -> str | None:
    limit = situation.live["maxVcpus"]
    return f"that is beyond its headroom (maxVcpus {limit})" if change.after > limit else None


def _beyond_memory(situation: Situation, change: Change) -> str | None:
    limit = situation.live["maxMemory"]
    added = change.after - change.before - situation.facts.get("ballooned", 0)
    if added <= 0:
        return None
    if change.after > limit:
        return f"that is beyond its headroom (maxMemory {format_size(limit)})"
    if not situation.facts.get("freeMemorySlots"):
        return "it has no free memory slot"
    return f"only multiples of {MEMORY_BLOCK}MiB can be added while it runs" if added % MEMORY_BLOCK else None


def _no_free_port(situation: Situation, change: Change) -> str | None:
    needed = sum(other.kind in (Kind.NIC_ADD, Kind.DISK_ADD) for other in situation.changes)
    return "it has too few free PCI ports" if needed > situation.facts.get("freePorts", 0) else None


def _not_hot_pluggable(situation: Situation, change: Change) -> str | None:
    fixed = situation.facts.get("fixedDisks", [])
    return "a disk on that bus cannot be removed while it runs" if change.disk in fixed else None


def _no_link(situation: Situation, change: Change) -> str | None:
    return None if "network" in change.after or "bridge" in change.after else "give its network or bridge"


def _no_seed(situation: Situation, change: Change) -> str | None:
    if situation.facts.get("seeded") or any(other.kind in REBUILD_KINDS for other in situation.changes):
        return None
    return "this imported machine has no cloud-init disk of ours; set that inside it, or rebuild it"


def _no_image(situation: Situation, change: Change) -> str | None:
    return None if "image" in situation.wanted or "image" in situation.live else "a rebuild needs image"


def _below_size(situation: Situation, change: Change) -> str | None:
    size = {**situation.live, **situation.wanted}["vcpus" if change.property == "maxVcpus" else "memory"]
    return "it is below the machine's size; raise it" if change.after < size else None


_REBUILD = Rule(Impact.WIPE, "the root disk is wiped", stops=True, refusal=_no_image)

RULES: Rules = {
    Kind.RESTORE: Rule(Impact.WIPE, "all that was written to its disks since the snapshot is lost"),
    Kind.PENDING: Rule(Impact.LIVE, "its saved definition is put back"),
    Kind.RECORD: Rule(Impact.LIVE, "only recorded"),
    Kind.RENAME: reboot("a machine cannot be renamed while it runs"),
    Kind.CPU_MODEL: reboot("the CPU model is set at start"),
    Kind.HEADROOM: reboot("headroom is set at start", _below_size),
    Kind.MEMORY_GROW: Rule(Impact.LIVE, hardware=True, obstacle=_beyond_memory),
    Kind.MEMORY_SHRINK: reboot("memory cannot be removed while it runs"),
    Kind.VCPUS_GROW: Rule(Impact.LIVE, hardware=True, obstacle=_beyond_vcpus),
    Kind.VCPUS_SHRINK: reboot("CPUs cannot be removed while it runs"),
    Kind.NIC_REMOVE: Rule(Impact.LIVE, hardware=True),
    Kind.NIC_RELINK: Rule(Impact.LIVE, hardware=True),
    Kind.NIC_ADD: Rule(Impact.LIVE, hardware=True, obstacle=_no_free_port, refusal=_no_link),
    Kind.NIC_RENAME: Rule(Impact.LIVE),
    Kind.NIC_ADDRESS: reboot("cloud-init sets addresses at boot", _no_seed),
    Kind.DNS: reboot("cloud-init sets name servers at boot", _no_seed),
    Kind.SSH_KEYS: Rule(Impact.LIVE, "cloud-init installs them only at first boot, so after a rebuild"),
    Kind.MINION: reboot("cloud-init gives the minion its config at boot", _no_seed),
    Kind.MINION_STEPS: Rule(Impact.LIVE),
    Kind.DISK_DETACH: Rule(Impact.LIVE, hardware=True, obstacle=_not_hot_pluggable),
    Kind.DISK_DELETE: Rule(Impact.WIPE, "its data is lost", hardware=True),
    Kind.DISK_ADD: Rule(Impact.LIVE, hardware=True, obstacle=_no_free_port),
    Kind.DISK_RENAME: reboot("a disk's serial is set at start"),
    Kind.IMAGE: _REBUILD,
    Kind.USER_DATA: _REBUILD,
    Kind.METADATA: Rule(Impact.LIVE),
    Kind.AUTOSTART: Rule(Impact.LIVE),
    Kind.START: Rule(Impact.LIVE),
    Kind.STOP: reboot("it is shut down"),
    Kind.PAUSE: Rule(Impact.REBOOT, "it is paused"),
    Kind.DISK_GROW: Rule(Impact.LIVE, hardware=True),
    Kind.DISK_SHRINK: refused("a disk cannot shrink; keep its size, or set flavorUpdatePolicy to REPLACE"),
    Kind.DISK_MOVE: refused("a disk cannot change its pool; keep it, and add a disk of another name"),
    Kind.STORAGE_POOL: Rule(Impact.REPLACE, "a root disk cannot change its pool"),
    Kind.FIRMWARE: Rule(Impact.REPLACE, "an installed system cannot change its firmware"),
    Kind.HOST: Rule(Impact.LIVE, "it is migrated"),
}
