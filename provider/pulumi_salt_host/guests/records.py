"""What a host remembers of each guest."""

import secrets
from collections.abc import Iterator
from typing import Any, Literal, Protocol, TypedDict

from pulumi_salt_host.core.notes import Note
from pulumi_salt_host.protocol.devices import Assignment
from pulumi_salt_host.protocol.messages import WriteResult, XmlEdit
from pulumi_salt_host.protocol.properties import GuestMinion, GuestNic, GuestProperties, PowerState, VirtualMachineCdrom

FORMAT = 1


class MinionKey(TypedDict, total=False):
    public: str
    # Missing for a key that was adopted.
    private: str
    # Adopted, and nothing has been written into the guest since.
    untouched: bool
    # Of a key that the guest makes itself: what it prints with the public half, which is empty until then.
    token: str


class FloatingIp(TypedDict, total=False):
    given: str
    address: str


class AdoptedMinion(TypedDict):
    key: MinionKey
    minion: GuestMinion


class Origin(TypedDict, total=False):
    """What a root disk was made from."""

    declared: GuestProperties
    instance: str
    # Differs from the declared user data after a change under the policy IGNORE.
    seededUserData: str
    # Only if it is not cloud-init's.
    seededFormat: str
    # The UEFI variables that its system boots by, packed, until the machine has them.
    uefiVariables: str
    # A container's: the lines of its config that came with its root, and what an overlay lies on.
    configLines: list[str]
    lower: str
    # What the declared image was in a cloud.
    imageId: str
    # What Nova shows in its place: nothing for a root volume, and the snapshot after a restore.
    serverImageId: str
    # A server's user data has its SSH keys or its minion's files too.
    hasOurParts: bool
    # The key that lies on this root alone, while the guest has another root.
    adoptedMinion: AdoptedMinion


class Volume(TypedDict, total=False):
    """A disk that is ours."""

    path: str
    role: Literal["root", "ephemeral", "seed", "data", "export"]
    name: str
    # It is on its way in or out: if the guest does not have it, it is deleted.
    provisional: bool
    # It is provisional since a rebuild has taken it from the guest, and stays while a snapshot or a rollback needs it.
    former: bool
    # A former one that a restore or a rollback is about to give the guest again.
    isRecalled: bool
    # A former one that somebody else has swapped out, so that nobody has consented to its loss.
    isDisplaced: bool
    # Takes effect with the one call that gives the guest this root disk.
    origin: Origin
    # By which a container's new root is known once it is swapped in.
    inode: int
    # Where it was before its moves, as an old state may have it.
    formerPaths: list[str]
    # What other tools have put on top of it, the newest first.
    overlays: list[str]
    # The file system that its folder was on, to tell a deleted file from one that is not mounted.
    mount: str
    # During a move, that of the Volume resource that it is.
    note: Note
    # The id of the guest that is being copied into it, whose QEMU goes on with that after a crash of ours.
    copyOf: str


class Undo(TypedDict):
    """How to take back the changes that can keep a guest from booting."""

    settings: GuestProperties
    # The fields of each change of tuning, with its kind by name.
    tuning: list[dict[str, Any]]


class Health(TypedDict):
    """What a guest showed before a rebuild, by which its old system is known to be back."""

    signs: list[str]
    hasAddress: bool
    # Those of `waitFor` that held. The others may be meant for the new system.
    conditions: list[str]


class Rollback(Undo, total=False):
    """From before a rebuild stops the guest, until its new system is back or its old root is."""

    heldVolumes: list[str]
    # The old root's, from just before the swap.
    origin: Origin
    # A machine's old disks: their paths, and how its definition had each, by name.
    paths: list[str]
    disks: dict[str, str]
    # The new system has failed, so the next write finishes putting the old root back.
    isBegun: bool


class Move(TypedDict, total=False):
    """On both hosts, from before anything is made until the one that lost the guest has let go."""

    peer: str
    isSource: bool
    # Tells the two hosts' records apart, and names the files that show which folders they share.
    token: str
    probes: list[str]
    # What the guest had when it was described to the other host.
    shape: list[str]
    # The files that the other host does not use.
    private: list[str]
    wasSent: bool
    hasWon: bool
    # Of a stopped guest's files when they were copied, by path.
    modified: dict[str, int]
    autostart: bool
    # Of its TPM's files when they were described, and whether both hosts see those.
    tpmDigest: str
    sharesTpm: bool
    # A container's: how it is to be shut down, and from then on whether it was away before.
    settings: GuestProperties
    wasAway: bool
    # The host that a container comes to has started it.
    hasRun: bool
    # On the host that a container comes to: what it is like, and its volumes' new paths by their old ones.
    arrival: dict[str, Any]
    # What the receiving host had under this id before.
    previous: "Record"


class Medium(TypedDict, total=False):
    """What the program gave for a CD drive, from before it is fetched."""

    declared: VirtualMachineCdrom
    # Of its copy in the image cache.
    path: str
    digest: str


class MergedXml(TypedDict, total=False):
    fragments: list[str]
    # What libvirt made of them.
    edits: list[XmlEdit]
    # The definition without them, until the edits are known.
    base: str


class Heir(TypedDict):
    entry: str
    resource: str


class Record(TypedDict, total=False):
    format: int
    id: str
    driver: str
    owner: str
    # The URN of the last write, which an alias or an import makes differ from the owner's.
    resource: str
    # Another entry of that stack, which the older ones leave the guest to.
    importedAs: Heir
    groups: dict[str, str]
    away: bool
    # It is away, and `waitFor` has not held since its start.
    unready: bool
    minionKey: MinionKey
    # Its minion runs with an older config than this record has.
    staleMinion: bool
    move: Move
    rollback: Rollback
    # It outlasts the rollback, until the guest is back.
    health: Health
    digestKey: str
    # The id of the request that last worked on it, for as long as the engine does not have its id.
    unconfirmedBy: str
    # The job that made it has confirmed it too.
    selfConfirmed: bool
    started: bool
    # Its vcpus and memory until it is defined, so that placement counts it while its image is fetched.
    sizes: dict[str, int]
    deleting: bool
    owedPower: PowerState
    # The security groups that all its ports must get, once a new one is attached.
    owedGroups: list[str]
    floatingIp: FloatingIp
    # The id of the volume that a server was made to boot from.
    rootVolume: str
    # By snapshot, where that has no place for it.
    snapshotOrigins: dict[str, Origin]
    origin: Origin
    # From before a rebuild that may yet fail, where the record travels with the rebuild.
    formerOrigin: Origin
    # Those that the hypervisor has no place for, such as dns and secret metadata.
    properties: GuestProperties
    # Names and addresses, by MAC.
    nics: dict[str, GuestNic]
    # The MAC of a NIC that is out of the running guest, on its way to another link.
    owedNic: str
    volumes: list[Volume]
    # The paths of the disks that the program attached and that are not ours.
    borrowed: list[str]
    # The ids of the Volume resources among those, or among its mounts.
    heldVolumes: list[str]
    # Its maxImpact and the like, for when another guest takes one of them.
    holderSettings: GuestProperties
    # Their names by path, where the hypervisor has no place for one.
    diskNames: dict[str, str]
    # Of the name and addresses that the guest was last told.
    seedDigest: str
    # It has booted from a cloud-init disk that brings added CPUs and memory online.
    onlinesGrowth: bool
    # When each lease that it had before its last start ends, by MAC and address.
    formerLeases: dict[str, int]
    # A container's system is told its static addresses, since the provider made its root or chose them.
    setsAddresses: bool
    # The master's major version, for a guest that installs Salt and names none.
    saltSeries: str
    # A container's folder, while its config may still name that.
    renamedFrom: str
    secretPaths: list[list[str]]
    # The owner of each snapshot whose id the engine does not have yet.
    unconfirmedSnapshots: dict[str, str]
    # The properties that were given as secrets, by snapshot.
    snapshotSecrets: dict[str, list[str]]
    # The ISO files on a datastore that it keeps from being deleted, from before each is uploaded.
    uploadedMedia: list[str]
    media: list[Medium]
    devices: list[Assignment]
    domainXml: MergedXml
    lastRequest: str
    lastResult: WriteResult


def new_record(guest_id: str, driver: str) -> Record:
    return {
        "format": FORMAT,
        "id": guest_id,
        "driver": driver,
        "digestKey": secrets.token_hex(16),
        "origin": {},
        "properties": {},
        "nics": {},
        "volumes": [],
        "secretPaths": [],
    }


def owner_of(record: Record) -> str:
    """Empty if it has none."""
    return record.get("resource", record.get("owner", ""))


def has_former_volumes(record: Record) -> bool:
    return any(volume.get("former") for volume in record["volumes"])


class Records(Protocol):
    def load(self, guest_id: str) -> Record | None: ...

    def save(self, record: Record) -> None: ...

    def forget(self, guest_id: str) -> None: ...

    def readable(self, owner: str | None = None) -> Iterator[Record]:
        """All, or those made for that resource."""

    def forward(self, guest_id: str, host: str | None) -> None:
        """Leaves a note of where the guest is sent, or takes it back."""

    def forwarded(self) -> dict[str, str]: ...
