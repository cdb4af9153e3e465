"""Decides what moves with a machine, makes room for it, and removes what is left behind."""

import base64
import os
import socket
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypedDict

from pulumi_salt_host.core.task import Task
from pulumi_salt_host.drivers.libvirt import transfer
from pulumi_salt_host.drivers.libvirt.definition import Definition, Disk
from pulumi_salt_host.drivers.libvirt.domain import Domain, look_up
from pulumi_salt_host.drivers.libvirt.features.base import Feature
from pulumi_salt_host.drivers.libvirt.hypervisor import Hypervisor
from pulumi_salt_host.drivers.libvirt.layout import layout
from pulumi_salt_host.drivers.libvirt.markup import element, render
from pulumi_salt_host.drivers.libvirt.ownership import restore_ownership
from pulumi_salt_host.drivers.libvirt.pools.base import BlockPool, format_by_name
from pulumi_salt_host.drivers.libvirt.room import Need, check_room
from pulumi_salt_host.drivers.libvirt.seed import mend_seed, write_seed
from pulumi_salt_host.drivers.libvirt.template import ignition_file
from pulumi_salt_host.drivers.libvirt.volumes import Volumes
from pulumi_salt_host.guests.records import Record
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.properties import GuestNic
from pulumi_salt_host.protocol.words import format_size, quoted
from pulumi_salt_host.storage.formats import in_mib

# The one kind of device path that means the same disk on every host.
_UNIQUE_DEVICES = "/dev/disk/by-id/"


class _File(TypedDict):
    path: str
    pool: str | None
    format: str
    size: int
    isReadOnly: bool
    # libvirt copies no read-only disk of a running guest.
    isUploaded: bool
    canBeCopied: bool
    isShareable: bool
    # Tells a disk in LVM or Ceph from another of that path.
    identity: str | None
    isInBlockPool: bool


def _encoded(path: str) -> str:
    return base64.b64encode(Path(path).read_bytes()).decode()


def _refusal(reason: str) -> HostError:
    return HostError(Code.REFUSED, f"host: the VM cannot be migrated, since {reason}")


class Migration:
    def __init__(
        self, hypervisor: Hypervisor, volumes: Volumes, record: Record, task: Task, features: Mapping[str, Feature]
    ) -> None:
        self._features = features
        self._hypervisor = hypervisor
        self._storage = hypervisor.storage
        self._volumes = volumes
        self._record = record
        self._move = record.get("move", {})
        self._task = task

    def outline(self) -> dict[str, Any]:
        domain = self._required_domain()
        self._check(domain)
        config, own = domain.config(), {volume["path"] for volume in self._record["volumes"]}
        files = [self._file(domain, drive) for drive in self._local_drives(config, domain.live())]
        files_and_owners = [(file, file["path"] in own) for file in files]
        return {
            "name": config.name,
            "nics": config.nics,
            "isActive": domain.is_active(),
            "files": files_and_owners,
            "features": self._described_features(domain, is_preview=True),
        }

    def check_arrival(self, outline: dict[str, Any]) -> None:
        """Only a move tries whether a path that both hosts have is one file."""
        self._check_way(outline["name"], outline["nics"], outline["isActive"])
        self._check_features(outline)

        def may_stay(file: _File, is_ours: bool) -> bool:
            if file.get("isInBlockPool"):
                return self._reaches(file, is_ours)
            is_in_no_pool = is_ours and file["pool"] and self._storage.pool_of(file["path"]) is None
            return os.path.exists(file["path"]) and not is_in_no_pool

        arriving = [(file, self._pool_for(file, ours)) for file, ours in outline["files"] if not may_stay(file, ours)]
        self._check_pools(arriving, outline["isActive"])

    def describe(self) -> dict[str, Any]:
        domain = self._required_domain()
        self._check(domain)
        if seed := self._volumes.named("seed", "seed"):
            mend_seed(seed, domain, self._record, self._storage)
        config, nvram = domain.config(), domain.nvram()
        lower = [slot.path for slot in layout(config, self._record, self._storage).values() if slot.overlays]
        files = [self._file(domain, drive) for drive in self._local_drives(config, domain.live())]
        paths = [file["path"] for file in files] + ([nvram] if nvram else [])
        folders = {os.path.dirname(path) for path in paths if path.startswith("/") and not path.startswith("/dev/")}
        self._move.update({"probes": sorted(map(self._probe, folders)), "shape": self._shape(domain)})
        self._volumes.save()
        # The same path on two hosts may be two disks. Only a file that both see proves otherwise.
        for probe in self._move["probes"]:
            with suppress(OSError):
                Path(probe).touch(0o600)
        return {
            "xml": render(config.root),
            "isActive": domain.is_active(),
            "autostart": bool(domain.handle.autostart()),
            "files": files,
            "features": self._described_features(domain, is_preview=False),
            "underOverlays": lower,
            "nvram": nvram and {"path": nvram, "pool": self._storage.pool_of(nvram), "content": _encoded(nvram)},
            "images": {path: entry for path in paths + lower if (entry := self._hypervisor.images.used_by(path))},
        }

    def receive(self, described: dict[str, Any]) -> dict[str, Any]:
        config, files = Definition(described["xml"]), described["files"]
        volumes = {volume["path"]: volume for volume in self._record["volumes"]}
        copied = [file for file in files if not self._can_stay(file, is_ours=file["path"] in volumes)]
        pools = {file["path"]: self._pool_for(file, is_ours=file["path"] in volumes) for file in copied}
        self._check_pools([(file, pools[file["path"]]) for file in copied], described["isActive"])
        self._check_features(described)
        if stale := self._check_way(config.name, config.nics, described["isActive"]):
            stale.forget()

        # Those under an overlay have stayed with it, or the move was refused.
        attached = [file["path"] for file in files] + described.get("underOverlays", [])
        self._record["volumes"] = [volumes[path] for path in attached if path in volumes]
        for path in volumes.keys() - attached:
            del volumes[path]
            if self._storage.exists(path):
                self._task.notes.append(f"{path} is kept, since the guest no longer has it")
        paths = {file["path"]: self._new_path(pools[file["path"]], file) for file in copied}
        nvram = described["nvram"]
        if nvram and not self._is_shared(nvram["path"], in_pool=nvram["pool"] is not None):
            pool = self._storage.files_pool(*pools.values(), self._hypervisor.default_pool)
            paths[nvram["path"]] = self._storage.new_path(pool, config.name, "nvram")
        for old, volume in volumes.items():
            if old in paths:
                volume.update({"path": paths[old], "formerPaths": [*volume.get("formerPaths", [])[-9:], old]})
            volume.pop("mount", None)
        self._move.update({"private": list(paths.values()), "autostart": described["autostart"]})
        self._volumes.save()

        sources = {}
        for file in files:
            path = paths.get(file["path"], file["path"])
            if (is_device := bool(self._storage.block_pool(path))) or (file.get("isInBlockPool") and file in copied):
                kind, source = self._storage.at(path).source(path)
                disk_format = format_by_name(path) if file in copied else file["format"]
                sources[file["path"]] = {"type": kind, "source": render(source), "format": disk_format}
            if file not in copied:
                continue
            # A stopped machine's files arrive whole, and a running one's disks block by block.
            takes_blocks = is_device or (described["isActive"] and not file.get("isUploaded", file["isReadOnly"]))
            disk_format = (format_by_name(path) or file["format"]) if takes_blocks else "raw"
            self._storage.at(path).make(path, disk_format, file["size"] * takes_blocks, self._task)
            if volumes[file["path"]]["role"] == "seed":
                write_seed(paths[file["path"]], config, self._record, self._storage)
        if nvram and nvram["path"] in paths:
            self._storage.store(paths[nvram["path"]], [base64.b64decode(nvram["content"])])
        for user in described["images"].keys() - paths.keys():
            # A root disk in Ceph lies on no image, and the old host's copy of that may be its own.
            if user.startswith("/") or self._storage.exists(described["images"][user]["path"]):
                self._hypervisor.images.share(described["images"][user], user)
        media: dict[str, str] = {}
        for name, told in described.get("features", {}).items():
            media |= self._features[name].receive(told) or {}
        self._volumes.save()
        given = self._hypervisor.settings
        return {
            "token": self._move["token"],
            "paths": paths,
            "sources": sources,
            "media": media,
            "sharesTpm": self._move.get("sharesTpm", True),
            "notes": self._task.notes,
            "uri": given.get("migration_uri") or f"qemu+ssh://{socket.getfqdn()}/system?no_tty=1",
            "address": given.get("migration_address"),
            "tls": bool(given.get("migration_tls")),
        }

    def send(self, route: dict[str, Any]) -> None:
        transfer.check_uri(route["uri"], self._hypervisor.settings.get("migration_uri") or "")
        domain = self._required_domain()
        self._check(domain)
        if self._shape(domain) != self._move["shape"]:
            raise HostError(Code.CONFLICT, "the VM's disks or power state changed just now; run this again")
        # They are deleted here once the guest has arrived.
        if route["paths"].keys() - {*self._move["shape"][1:], domain.nvram()}:
            raise HostError(Code.INVALID, "route: it names a file that the guest does not have")
        for feature in self._features.values():
            feature.check_sending(domain)
        self._task.checkpoint()
        self._move.update({"private": list(route["paths"]), "sharesTpm": route.get("sharesTpm", True), "wasSent": True})
        if not domain.is_active():
            self._move.update({"modified": self._modified(), "autostart": bool(domain.handle.autostart())})
        self._volumes.save()
        carrier = transfer.Transfer(domain, self._storage, self._volumes, route, self._task)
        if domain.is_active():
            restore_ownership(domain, self._storage)
            carrier.send_running()
        else:
            # If this host went down now, it would start a second copy when it came back.
            domain.handle.setAutostart(False)
            carrier.send_stopped(self.is_as_sent)

    def come_to_rest(self) -> None:
        def is_at_rest() -> bool:
            domain = self._domain()
            return not (domain and domain.is_migrating())

        self._task.wait("waiting for a migration that is under way", is_at_rest, float("inf"), harmless=True)
        for path in filter(os.path.exists, [] if self._move["isSource"] else self._move["private"]):
            with open(path, "rb") as file:
                os.fsync(file.fileno())

    def is_as_sent(self) -> bool:
        with suppress(OSError, HostError):
            return "modified" in self._move and self._move["modified"] == self._modified()
        return False

    def keep(self) -> None:
        self._remove_probes()
        domain = self._required_domain()
        restore_ownership(domain, self._storage)
        self._volumes.delete([v for v in self._record["volumes"] if v["role"] == "export" and v.get("provisional")])
        if "autostart" in self._move:
            domain.handle.setAutostart(self._move.pop("autostart"))

    def let_go(self) -> None:
        private, volumes = self._move.get("private", []), self._record["volumes"]
        if self._move["isSource"]:
            self._volumes.ask_peers([volume for volume in volumes if volume["path"] in private])
        if domain := self._domain():
            if domain.is_active():
                raise HostError(Code.CONFLICT, "the VM runs on both hosts; stop the copy that is not wanted")
            domain.forget()
        self._remove_probes()
        for feature in self._features.values():
            feature.delete()
        for path in set(private) - {volume["path"] for volume in volumes}:
            self._storage.delete(path)
        self._volumes.delete([volume for volume in volumes if volume["path"] in private or volume.get("provisional")])
        for volume in volumes:
            if volume["role"] == "root":
                self._volumes.release_image(volume["path"], self._hypervisor.usage().user_of)
            elif self._move["isSource"] and volume["path"] not in self._move["shape"]:
                self._task.notes.append(f"{volume['path']} is kept, since the guest no longer had it")

    def _described_features(self, domain: Domain, is_preview: bool) -> dict[str, Any]:
        told = {name: feature.describe_move(domain, is_preview) for name, feature in self._features.items()}
        return {name: each for name, each in told.items() if each is not None}

    def _check_features(self, described: dict[str, Any]) -> None:
        for name, told in described.get("features", {}).items():
            if name not in self._features:
                raise _refusal(f"the new host's package is too old for its {name}; run `pulumi-salt install`")
            self._features[name].check_arrival(told)

    def _domain(self) -> Domain | None:
        handle = look_up(self._hypervisor.connection.lookupByUUIDString, self._record["id"])
        return handle and Domain(handle, self._hypervisor.deadlines)

    def _required_domain(self) -> Domain:
        return Domain(self._hypervisor.connection.lookupByUUIDString(self._record["id"]), self._hypervisor.deadlines)

    def _check(self, domain: Domain) -> None:
        config, live = domain.config(), domain.live()
        if names := domain.handle.snapshotListNames():
            raise _refusal(f"it would lose the snapshot {quoted(names)}; delete that first")
        if not domain.is_active() and domain.power_state() != "STOPPED":
            raise _refusal("its memory is saved to a file; start or stop the VM first")
        for kind in ("hostdev", "filesystem"):
            if config.devices.find(kind) is not None:
                raise _refusal(f"its <{kind}> device belongs to its host; remove that device first")
        if {*map(self._storage.path_of, config.disks)} != {*map(self._storage.path_of, live.disks)}:
            raise _refusal("it would have other disks after its next start; restart it first")
        for volume in self._record["volumes"]:
            if format_by_name(volume["path"]) == "raw":
                self._volumes.require_reach(volume)

    def _local_drives(self, *definitions: Definition) -> list[Disk]:
        """Without empty drives, disks on the network that no pool has, and the CDs that each host fetches itself."""
        fetched = {medium.get("path") for medium in self._record.get("media", [])}
        drives = [d for each in definitions for d in each.drives if self._storage.path_of(d) not in fetched]
        # Ignition's config moves as cloud-init's CD does.
        for path in filter(None, map(ignition_file, definitions)):
            drives.append(Disk(element("disk", element("source", file=path), element("readonly"))))
        found = {self._storage.path_of(drive): drive for drive in drives if not self._storage.is_namesake(drive)}
        return [drive for path, drive in found.items() if drive.has_local_source or self._storage.block_pool(path)]

    def _file(self, domain: Domain, drive: Disk) -> _File:
        path, is_read_only = self._storage.path_of(drive), drive.is_read_only and drive.is_medium
        in_pool = self._storage.block_pool(path)
        is_plain = bool(in_pool or os.path.isfile(path)) and drive.element.find(".//encryption") is None
        if is_read_only:
            size = 0
        elif domain.is_active():
            size = domain.handle.blockInfo(drive.target)[0]
        else:
            size = self._storage.at(path).capacity(path, drive.format) or 0
        return {
            "path": path,
            "pool": self._storage.pool_of(path),
            "format": drive.format,
            "size": size,
            "isReadOnly": is_read_only,
            "isUploaded": drive.is_read_only,
            "canBeCopied": is_plain and drive.format in ("raw", "qcow2"),
            "isShareable": drive.element.find("shareable") is not None,
            "identity": in_pool.identity(path) if in_pool else None,
            "isInBlockPool": in_pool is not None,
        }

    def _shape(self, domain: Domain) -> list[str]:
        paths = map(self._storage.path_of, self._local_drives(domain.config(), domain.live()))
        return ["active" if domain.is_active() else "stopped", *sorted(paths)]

    def _modified(self) -> dict[str, int]:
        return {path: self._storage.at(path).stamp(path) for path in self._move["private"]}

    def _probe(self, folder: str) -> str:
        return f"{folder}/.pulumi-salt-probe-{self._move['token']}"

    def _remove_probes(self) -> None:
        for probe in self._move.get("probes", []):
            with suppress(OSError):
                self._storage.delete(probe)

    def _is_shared(self, path: str, in_pool: bool) -> bool:
        is_seen = os.path.exists(self._probe(os.path.dirname(path))) and os.path.exists(path)
        return is_seen and not (in_pool and self._storage.pool_of(path) is None)

    def _can_stay(self, file: _File, is_ours: bool) -> bool:
        path = file["path"]
        if file.get("isInBlockPool"):
            return self._reaches(file, is_ours)
        if path.startswith(_UNIQUE_DEVICES) or (file["isReadOnly"] and not is_ours):
            return os.path.exists(path)
        return self._is_shared(path, in_pool=is_ours and file["pool"] is not None)

    def _reaches(self, file: _File, is_ours: bool) -> bool:
        """A disk in LVM or Ceph."""
        path, pool = file["path"], self._storage.block_pool(file["path"])
        if pool and file["identity"] and pool.identity(path) == file["identity"]:
            if not pool.is_shared:
                raise _refusal(f'both hosts have the volume group of "{pool.name}", which only one may change')
            return True
        can_arrive = is_ours and file["identity"] and file["pool"] in self._storage.active
        # An image of another's making has the way to it in its definition.
        return not (path.startswith("/") or format_by_name(path) or can_arrive)

    def _check_pools(self, arriving: list[tuple[_File, str]], is_active: bool) -> None:
        for file, name in arriving:
            pool = self._storage.pool(name)
            if isinstance(pool, BlockPool) and pool.is_shared and not is_active:
                raise _refusal(f'libvirt cannot copy a stopped guest into the Ceph pool "{name}"; start it first')
            if isinstance(pool, BlockPool) and pool.is_shared and file.get("isUploaded"):
                raise _refusal(
                    f'libvirt cannot copy a read-only disk into the Ceph pool "{name}"; remove readOnly first'
                )
            if (rounded := pool.rounded(file["size"])) != file["size"]:
                cure = f"grow it to {format_size(in_mib(rounded))} first"
                raise _refusal(f'the new host\'s pool "{name}" has no disks of the size of {file["path"]}; {cure}')
        check_room(self._storage, [Need("host", name, file["size"]) for file, name in arriving])

    def _pool_for(self, file: _File, is_ours: bool) -> str:
        if not (is_ours and file["canBeCopied"]):
            raise _refusal(
                f"the new host does not see {file['path']}, which the provider cannot move; "
                "put it on storage that both hosts share, or remove it from the VM"
            )
        if file["isReadOnly"]:
            return self._volumes.files_pool(file["pool"])
        pool = file["pool"] or self._hypervisor.default_pool
        if pool not in self._storage.active:
            raise _refusal(f'the new host has no active pool "{pool}"; make one')
        return pool

    def _new_path(self, pool: str, file: _File) -> str:
        stem, _, extension = os.path.basename(file["path"]).rpartition(".")
        if file.get("isInBlockPool") or (pool not in self._storage.folders and not file["isReadOnly"]):
            extension = "raw" if file.get("isShareable") else self._storage.pool(pool).disk_format
        elif not stem or extension in ("raw", "qcow2"):
            # A name of ours is trusted to tell the format.
            extension = file["format"]
        return self._storage.new_path(pool, stem.rpartition("-")[0] or stem or "disk", extension)

    def _check_way(self, guest_name: str, nics: list[GuestNic], is_active: bool) -> Domain | None:
        """Returns what `virsh migrate` has left of it here."""
        connection = self._hypervisor.connection
        for name in (nic.get("network") for nic in nics) if is_active else ():
            if name and not connection.networkLookupByName(name).isActive():
                raise _refusal(f'the network "{name}" is not active on the new host; start it')
        if (other := look_up(connection.lookupByName, guest_name)) and other.UUIDString() != self._record["id"]:
            raise _refusal(f'the new host has another guest named "{guest_name}"; rename one')
        # Only a machine that runs is surely the newer of the two.
        if (stale := self._domain()) and (
            not is_active or stale.power_state() != "STOPPED" or stale.handle.snapshotNum()
        ):
            raise _refusal("the new host has a definition of it too; remove that with `virsh undefine`")
        return stale
