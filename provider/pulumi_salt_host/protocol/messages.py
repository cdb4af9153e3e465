"""What the provider and a host say to each other. Sizes are in MiB."""

from typing import Any, TypedDict

from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.properties import (
    FlavorProperties,
    GuestProperties,
    Impact,
    PowerState,
    SnapshotProperties,
)

ROOT_DISK = "root"
EPHEMERAL_DISK = "ephemeral"
# Among what a ceiling lets be wiped: what a new system has written, if its rebuild is rolled back.
SINCE_REBUILD = "since the rebuild"
SIZES = ("vcpus", "memory", "rootDiskSize", "ephemeralDiskSize")
# A root disk comes from one of these.
SOURCES = ("image", "template", "cloneFrom")
# No hypervisor can tell these, so they are known only from a guest's record.
IMAGE_PROPERTIES = (*SOURCES, "imageChecksum", "templateOptions", "profile")
USER_DATA_PROPERTIES = ("userData", "userDataFormat")
ORIGIN_PROPERTIES = (*IMAGE_PROPERTIES, *USER_DATA_PROPERTIES)
# Nor these, nor a NIC's name and addresses.
TOLD_PROPERTIES = ("restoreSnapshot", "dns", "sshKeys", "minion")


class _Details(TypedDict, total=False):
    details: Any


class Failure(_Details):
    code: str
    message: str


def as_failure(error: HostError) -> Failure:
    failure: Failure = {"code": error.code.value, "message": error.message}
    return {**failure, "details": error.details} if error.details else failure


def as_error(failure: Failure) -> HostError:
    return HostError(Code(failure["code"]), failure["message"], failure.get("details"))


class SharedFile(TypedDict):
    """Enough to know it on another host, which may mount its folder elsewhere."""

    path: str
    inode: int
    size: int


class FileUser(TypedDict):
    description: str
    guestId: str | None
    isUp: bool


class FileUse(TypedDict):
    """What one host knows of a file that it can reach."""

    machine: str
    users: list[FileUser]


class PeerAnswers(TypedDict):
    # For each file that was asked about, by path: the hosts that can reach it.
    files: dict[str, dict[str, FileUse]]
    # Why each other host did not tell.
    silent: dict[str, str]


class Known(TypedDict, total=False):
    """What one entry of a stack's state says of a guest. It may be old."""

    # The path of each data disk, by name.
    disks: dict[str, str]
    rootKey: str
    entry: str
    resource: str
    # The names that its stack has had.
    stacks: list[str]
    # For a create: the id of a guest that an earlier one made, and could not hand to the engine.
    undelivered: str
    # That id was noted before its create, so it counts only if the create has confirmed its own guest.
    isNotedEarly: bool
    # For a create: an id that the provider has noted as undelivered, so that the same job may confirm its guest.
    notedId: str
    # For a previewed create: the guest that the state has for it, and those that earlier steps make or change.
    forerunner: str
    upcoming: list[str]
    # The hosts whose licence or maintenance mode an earlier step of a preview would change.
    hostsAhead: list[str]
    # The size of each Image that the host has asked for, by id.
    images: dict[str, int]


class _Safeguards(TypedDict, total=False):
    """The first release's package ignores these."""

    # A write does not begin after this reading of its host's clocks.
    deadline: list[float]
    # When a write was sent, on those clocks, or earlier.
    sent: list[float]
    peers: PeerAnswers
    known: Known


class Item(_Safeguards):
    """One operation of a batch. It keeps its id when it is sent again."""

    id: str
    operation: str
    arguments: dict[str, Any]
    timeout: float | None
    driver: str | None
    endpoint: str | None


class Outcome(TypedDict, total=False):
    result: Any
    failure: Failure


class Report(TypedDict, total=False):
    """News of a batch, by item id."""

    progress: dict[str, str]
    outcomes: dict[str, Outcome]
    clocks: list[float]


class XmlEdit(TypedDict):
    """One difference between two definitions, at the element that `path` leads to."""

    path: list[list[str]]
    # An attribute's name, "#text", "#child" for a whole element, or "#first" for the first of its kind there.
    part: str
    before: str | None
    after: str | None


class Facts(TypedDict, total=False):
    """What the planner needs to know of a guest, beyond its properties."""

    machine: str
    recorded: bool
    unconfirmed: bool
    # The state to go back to, after work that stopped the guest and was cut short.
    owedPower: PowerState
    # Properties that would be different after the next start.
    pending: list[str]
    # It has a cloud-init disk of ours.
    seeded: bool
    ownDisks: list[str]
    # Tells its root disk's file from another, without its path, which may hold a secret name.
    rootKey: str
    # The files under a disk that another tool has put an overlay on, by disk.
    lowerFiles: dict[str, list[str]]
    # Its cloud-init disk is missing, or not in a drive.
    seedLost: bool
    # An earlier release has put its minion's private key where any user of the guest can read it.
    keyExposed: bool
    # The URN of the resource that last wrote it.
    owner: str
    threadsPerCore: int
    # Disks on a bus without hot-plug.
    fixedDisks: list[str]
    freePorts: int
    freeMemorySlots: int
    ballooned: int
    # The sizes that can grow while it runs, and within what, where a guest has no headroom of its own.
    hotAdd: list[str]
    coresPerSocket: int
    memoryLimit: int
    memoryStep: int
    # In a cloud: the name of its flavor, and the id of its image, which is empty if it boots from a volume.
    flavor: str
    imageId: str
    # Its root takes whatever room its host has.
    sizeless: bool
    # By MAC.
    addresses: dict[str, list[str]]
    # Then `addresses` has only what its host knows.
    agentSilent: bool
    # Sizes that it has no limit on. They read as the host's.
    unlimited: list[str]
    # Each group's name with its stack's, by `spread` and `together`.
    groups: dict[str, str]
    # It was started for a rolled change or as a minion, and has not been seen to be back.
    away: bool
    # It has the root of a rebuild that has not been seen to be back, and its old root is kept.
    mayRollBack: bool
    # Its minion runs with an older config than its record has.
    staleMinion: bool
    # A move to or from this host is not tidied up.
    moving: bool
    # The public half.
    minionKey: str
    hasSecretMinion: bool
    # What any program gave as a secret, for a stack that did not give it.
    secretPaths: list[list[str]]
    # The provider's finding: the master has not accepted that key.
    keyMissing: bool
    # What the program set and has left out since, and a failed update has not put back to its default.
    leftOut: list[str]
    # Its CD drives, tuning and the like are told. The first releases left those out.
    tellsHardware: bool
    # By device name: each value of pci, usb or mdev that means that device.
    deviceAliases: dict[str, list[str]]
    freeUsbPorts: int
    # The devices that no property tells of, and that a new machine does not have.
    otherDevices: list[str]
    # The defaults that are others on its host, by property.
    defaults: dict[str, Any]


class GuestView(TypedDict):
    id: str
    properties: GuestProperties
    facts: Facts


class Intent(TypedDict, total=False):
    """A guest as the program wants it, and what the state knows that the host does not."""

    wanted: GuestProperties
    # Not given outright: such a name is for a new guest only, and such a disk size is a minimum.
    filled: list[str]
    # Properties of an imported guest whose first value is only recorded.
    unrecorded: list[str]
    # Those first values, and what was lost with the record of a guest that was moved by hand.
    assumed: GuestProperties
    # Data disks whose deletionPolicy is DELETE.
    disposable: list[str]
    secretPaths: list[list[str]]
    # The resource's URN.
    resource: str
    groups: dict[str, str]
    # The id of the guest that is deleted to make way for this one.
    replaces: str
    # Another guest waits until this one is back.
    rolled: bool
    # The provider brings a running minion its new config.
    restartsMinion: bool
    # That has failed, so the guest is restarted for it.
    rebootsForMinion: bool
    # The key that the master has accepted for an imported guest.
    adoptedKey: str
    # The key of the `minion` among the assumed values.
    assumedKey: str
    # The master's major version, for `minion.install`.
    saltSeries: str
    # What `flavor` and `image` are in a cloud, however they are spelt.
    flavorName: str
    imageId: str


class Ceiling(TypedDict):
    impact: Impact
    wipes: list[str]
    # The disks and NICs that may be taken from the guest. None allows any.
    removes: list[str] | None


class WriteResult(TypedDict, total=False):
    """A write that changed something answers with the guest as it is, even if it then failed."""

    guest: GuestView
    failure: Failure
    notes: list[str]
    # Other guests that were made for the same resource: their names by id.
    twins: dict[str, str]
    # A deletion that left the guest to another entry of its stack.
    keptBecause: str


class Previewed(TypedDict, total=False):
    """A host's word on a change that it does not refuse."""

    warnings: list[str]
    # What it offers to guests, and the size of each of its pools.
    memory: int
    pools: dict[str, int]
    # Of a guest that is to move, for the other host.
    outline: dict[str, Any]


class _Former(TypedDict, total=False):
    # What earlier releases knew the machine by.
    formerMachine: str


class Inventory(_Former):
    machine: str
    guests: dict[str, GuestView]
    # By id. Under "" is one whose id cannot be read either, so that any guest may be it.
    unreadable: dict[str, Failure]
    # The host that each guest was sent to, by id.
    movedTo: dict[str, str]
    # A guest that is not listed may exist all the same.
    mayOmit: bool
    driver: str


class _Unconfirmed(TypedDict, total=False):
    # The ids of the flavors whose creates were cut short.
    unconfirmed: list[str]


class CloudCatalog(_Unconfirmed):
    flavors: list["KeptFlavor"]
    # Their names by id.
    images: dict[str, str]
    networks: dict[str, str]
    keyPairs: list[str]
    zones: list[str]


class _Cloud(_Former, total=False):
    cloud: CloudCatalog


class HostDescription(_Cloud):
    driver: str
    machine: str
    # What a new guest gets on this host.
    defaults: GuestProperties
    templates: list[str]
    pools: list[str]
    # By name: whether it can tag VLANs.
    networks: dict[str, bool]
    bridges: dict[str, bool]
    # What an enrolled guest gets, as far as a guest can reach them.
    masters: list[str]


class _Started(TypedDict, total=False):
    # It was started here before the move was settled.
    hasRun: bool


class MoveStatus(_Started):
    """One host's part in a move."""

    has: bool
    isUp: bool
    # The other host, if the move is not tidied up here.
    peer: str | None
    isSource: bool
    wasSent: bool
    # It was stopped when it was sent, and nothing has written to its disks since.
    isAsSent: bool
    # It was kept here, and may have been used since.
    hasWon: bool


class LedgerEntry(TypedDict):
    """A minion key that was accepted for a guest."""

    key: str
    guest: str
    host: str
    driver: str
    resource: str


class MinionKeys(TypedDict):
    # The state of every key that the master has, such as "accepted", by minion id.
    states: dict[str, str]
    # Those that are still the ones that we accepted.
    ours: dict[str, LedgerEntry]


class _SnapshotSecrets(TypedDict, total=False):
    # The properties that were given as secrets, by snapshot.
    secret: dict[str, list[str]]
    hasSecretGuestName: bool


class SnapshotList(_SnapshotSecrets):
    guestId: str
    guestName: str
    driver: str
    machine: str
    snapshots: list[SnapshotProperties]


class KeptFlavor(FlavorProperties, total=False):
    secretPaths: list[list[str]]


class Catalog(_Unconfirmed, _Former):
    machine: str
    flavors: list[KeptFlavor]
    # `pulumi_flavors` from the master's config, as it was typed.
    configured: Any


class StoredFlavor(TypedDict):
    machine: str
    flavor: KeptFlavor


class Hello(TypedDict):
    key: str
    # The public key of each accepted minion.
    minions: dict[str, str]
    # Those of them that are enrolled guests.
    guests: list[str]
    installation: dict[str, str]
    hasSyndics: bool
    drained: list[str]
    # On the master's clock.
    time: float
