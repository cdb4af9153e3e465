"""What several drivers' rules have in common."""

import re
from collections.abc import Iterator

from pulumi_salt_host.plan.changes import REBUILD_KINDS, Change, Kind
from pulumi_salt_host.plan.rules import BOOKKEEPING, Impact, Rule, Rules, Situation, reboot, refused
from pulumi_salt_host.protocol.concealing import is_concealed
from pulumi_salt_host.protocol.image_ids import image_id
from pulumi_salt_host.protocol.properties import GuestProperties


def is_fetched(image: str) -> bool:
    return bool(re.match(r"(/|(?i:https?|salt)://).", image))


def image_limits(wanted: GuestProperties) -> Iterator[tuple[str, str]]:
    if kept := image_id(wanted.get("image")):
        if "imageSums" in wanted or not kept.has(wanted.get("imageChecksum", kept.checksum)):
            yield "imageChecksum", "that is not the checksum of its Image; remove it"
    elif "image" in wanted and not (is_fetched(wanted["image"]) or is_concealed(wanted["image"])):
        yield "image", "give an http://, https:// or salt:// URL, an absolute path on the host, or an Image's id"


def no_link(situation: Situation, change: Change) -> str | None:
    return None if "network" in change.after or "bridge" in change.after else "give the NIC's network or bridge"


def not_hot_pluggable(situation: Situation, change: Change) -> str | None:
    fixed = situation.facts.get("fixedDisks", [])
    return "a disk on that bus cannot be changed while it runs" if change.disk in fixed else None


def _no_seed(situation: Situation, change: Change) -> str | None:
    if situation.facts.get("seeded") or any(other.kind in REBUILD_KINDS for other in situation.changes):
        return None
    return "this imported machine has no cloud-init disk of ours; set that inside it, or rebuild it"


def _no_image(situation: Situation, change: Change) -> str | None:
    has_source = {*situation.wanted, *situation.live} & {"image", "cloneFrom"}
    return None if has_source else "a rebuild needs image or cloneFrom"


MINION_CONFIG = Rule(Impact.LIVE, "a minion that runs is restarted", hardware=True)
_REBUILD = Rule(Impact.WIPE, "the root disk is wiped", stops=True, refusal=_no_image)

MACHINE_RULES: Rules = {
    Kind.RESTORE: Rule(Impact.WIPE, "all that was written to its disks since the snapshot is lost"),
    Kind.RECORD: Rule(Impact.LIVE, BOOKKEEPING),
    Kind.MEMORY_SHRINK: reboot("memory cannot be removed while it runs"),
    Kind.VCPUS_SHRINK: reboot("CPUs cannot be removed while it runs"),
    Kind.NIC_REMOVE: Rule(Impact.LIVE, hardware=True),
    Kind.NIC_RELINK: Rule(Impact.LIVE, hardware=True),
    Kind.NIC_ADD: Rule(Impact.LIVE, hardware=True, refusal=no_link),
    Kind.NIC_RENAME: Rule(Impact.LIVE),
    Kind.NIC_ADDRESS: reboot("cloud-init sets addresses at boot", _no_seed),
    Kind.DNS: reboot("cloud-init sets name servers at boot", _no_seed),
    Kind.SSH_KEYS: Rule(Impact.LIVE, "cloud-init installs them only at first boot, so after a rebuild"),
    Kind.MINION: reboot("cloud-init gives the minion its config at boot", _no_seed),
    Kind.MINION_CONFIG: MINION_CONFIG,
    Kind.MINION_STEPS: Rule(Impact.LIVE),
    Kind.DISK_DETACH: Rule(Impact.LIVE, hardware=True, reboot_reason=not_hot_pluggable),
    Kind.DISK_DELETE: Rule(Impact.WIPE, "its data is lost", hardware=True),
    Kind.DISK_ADD: Rule(Impact.LIVE, hardware=True),
    Kind.ROOT_COPY: Rule(Impact.LIVE, "the image is copied into its root disk"),
    Kind.IMAGE: _REBUILD,
    Kind.USER_DATA: _REBUILD,
    Kind.METADATA: Rule(Impact.LIVE),
    Kind.START: Rule(Impact.LIVE),
    Kind.STOP: reboot("it is shut down"),
    Kind.PAUSE: Rule(Impact.REBOOT, "it is paused"),
    Kind.DISK_GROW: Rule(Impact.LIVE, hardware=True),
    Kind.DISK_SHRINK: refused("a disk cannot shrink; keep its size, or set flavorUpdatePolicy to REPLACE"),
    Kind.DISK_MOVE: refused("a disk cannot change its pool; keep it, and add a disk of another name"),
}
