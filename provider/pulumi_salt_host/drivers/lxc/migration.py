"""Moves a container with its root and its volumes. It is stopped for the copy, and the new host starts it.

The new host puts the folder in its place only on the old one's last word, which that saves as `wasSent` first. So the
old host can start it again after any earlier failure, without asking.
"""

import os
import secrets
import socket
import time
from contextlib import suppress
from io import BufferedRWPair
from pathlib import Path
from typing import Any, cast

from pulumi_salt_host.core.files import make_folder
from pulumi_salt_host.core.programs import run
from pulumi_salt_host.core.task import Task
from pulumi_salt_host.drivers.lxc import btrfs, folders, identity, limits, mounts, nics, quotas, root, transfer
from pulumi_salt_host.drivers.lxc.config import Config
from pulumi_salt_host.drivers.lxc.container import LOG, Container
from pulumi_salt_host.drivers.lxc.host import LxcHost
from pulumi_salt_host.drivers.lxc.networks import HostNetworks
from pulumi_salt_host.drivers.lxc.outline import Outline, check_arrival, outline_of, refusal
from pulumi_salt_host.drivers.lxc.root import Root
from pulumi_salt_host.drivers.lxc.root_lifecycle import Roots
from pulumi_salt_host.drivers.lxc.volumes import FOLDER, VolumeFolder
from pulumi_salt_host.guests import power
from pulumi_salt_host.guests.driver import Guest
from pulumi_salt_host.guests.locking import arrival_lock
from pulumi_salt_host.guests.records import Records
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.storage.mounts import Mounts

_LAST_WORD = b"!"
_AUTOSTART = "lxc.start.auto"
_RELEASE_SECONDS = 60


def _volume_at(path: str) -> VolumeFolder:
    return cast(VolumeFolder, VolumeFolder.holding(path))


class Migration:
    def __init__(
        self, guest: Guest, host: LxcHost, records: Records, roots: Roots, networks: HostNetworks, task: Task
    ) -> None:
        self._guest = guest
        self._host = host
        self._records = records
        self._roots = roots
        self._networks = networks
        self._task = task
        self._record = guest.record
        self._move = guest.record.get("move", {})
        self._certificate, self._key = roots.workspace / "move.crt", roots.workspace / "move.key"

    def outline(self) -> dict[str, Any]:
        return dict(outline_of(self._host, self._container(), self._volumes()))

    def check_arrival(self, outline: dict[str, Any]) -> None:
        check_arrival(self._host, self._record["id"], cast(Outline, outline))

    def describe(self) -> dict[str, Any]:
        outline, config = self.outline(), self._container().config()
        self._move.update({"probes": list(map(self._probe, outline["written"])), "shape": self._shape()})
        self._records.save(self._record)
        # The same path on two hosts may be two folders. Only a file that both see proves otherwise.
        for probe in self._move["probes"]:
            with suppress(OSError):
                Path(probe).touch(0o600)
        probes = dict(zip(outline["written"], self._move["probes"], strict=True))
        return outline | {"probes": probes, "autostart": config.get(_AUTOSTART) == "1", "state": self._move["shape"][0]}

    def receive(self, described: dict[str, Any]) -> dict[str, Any]:
        self.check_arrival(described)
        for path in (path for path, probe in described["probes"].items() if not os.path.exists(probe)):
            cure = "share it between the hosts, put its data on a Volume, or mount it readOnly"
            raise refusal(f"it writes to {path}, which is another folder on the new host; {cure}")
        paths, home = {}, self._host.path / FOLDER
        for volume in self._record["volumes"]:
            home.mkdir(exist_ok=True)
            home.chmod(0o711)
            paths[volume["path"]] = str(VolumeFolder(home / f"{volume['note']['id']}-{secrets.token_hex(4)}").data)
            volume.update({"path": paths[volume["path"]], "mount": Mounts().identity(str(home)) or ""})
            volume["note"]["details"]["machine"] = self._host.fingerprint
        arrival = described | {"paths": paths, "secret": secrets.token_hex(16)}
        self._move.update({"private": list(paths.values()), "arrival": arrival})
        self._records.save(self._record)
        for old, new in paths.items():
            _volume_at(new).make(described["volumes"][old])
        make_folder(self._roots.workspace.parent)
        return {
            "token": self._move["token"],
            "listens": True,
            "paths": {},
            "secret": arrival["secret"],
            "certificate": transfer.make_certificate(self._certificate, self._key),
            "address": self._host.settings.get("migration_address") or socket.getfqdn(),
        }

    def send(self, route: dict[str, Any]) -> None:
        container = self._container()
        self.outline()
        if self._shape() != self._move["shape"]:
            raise HostError(Code.CONFLICT, "the container's mounts or power state changed just now; run this again")
        with transfer.WAY.connected(self._task, route["secret"], [route["address"]], route["certificate"]) as stream:
            try:
                self._halt(container)
                transfer.send_tree(stream, container.folder, self._task, f"{LOG}*")
                for volume in self._volumes():
                    volume.mount()
                    transfer.send_tree(stream, volume.data, self._task)
                # The other host has it all on disk.
                transfer.read_exactly(stream, len(_LAST_WORD))
                if not self.is_as_sent():
                    raise HostError(
                        Code.CONFLICT,
                        "something started the container or wrote to it while it was copied; run this again",
                    )
                self._task.checkpoint()
            except Exception:
                self._resume()
                raise
            self._move["wasSent"] = True
            self._records.save(self._record)
            stream.write(_LAST_WORD)
            stream.flush()
            stream.read()

    def take(self) -> None:
        arrival, staged = self._move["arrival"], self._roots.workspace / "arriving"
        if self._guest.exists():
            return
        if not self._key.exists():
            raise HostError(Code.CANCELLED, f"{transfer.WAY.caller} has given up")
        container = Container(self._host.path / arrival["name"])
        with transfer.WAY.accepted(self._task, arrival["secret"], self._certificate, self._key) as stream:
            self._unpack(stream, staged, arrival)
            self._adapt(staged, container.folder, arrival)
            for place in (str(staged), *self._move["private"]):
                run("sync", "--file-system", place)
            stream.write(_LAST_WORD)
            stream.flush()
            transfer.read_exactly(stream, len(_LAST_WORD))
        self._move["hasRun"] = arrival["state"] != "STOPPED"
        self._records.save(self._record)
        staged.rename(container.folder)
        run("sync", self._host.path)
        try:
            if arrival["state"] != "STOPPED":
                self._task.report("starting it")
                container.start(paused=arrival["state"] == "PAUSED")
        except HostError:
            # The old host still has it, and starts it again.
            if container.power_state() == "STOPPED":
                container.folder.rename(staged)
            raise

    def come_to_rest(self) -> None:
        if not self._move["isSource"]:
            self._key.unlink(missing_ok=True)
            with arrival_lock(self._task, self._record["id"]):
                pass

    def is_as_sent(self) -> bool:
        """Nothing in its folder or on its volumes has changed since it was stopped."""
        if not ("modified" in self._move and self._guest.exists() and self._guest.power_state() == "STOPPED"):
            return False
        with suppress(HostError):
            for volume in self._volumes():
                volume.mount()
            return not any(_changed_since(tree, stamp) for tree, stamp in self._move["modified"].items())
        return False

    def keep(self) -> None:
        self._remove_probes()
        self._move.pop("arrival", None)
        if self._move["isSource"]:
            self._resume()
        self._roots.clear_workspace()

    def let_go(self) -> None:
        self.come_to_rest()
        self._remove_probes()
        container = self._container() if self._guest.exists() else None
        if container and container.power_state() != "STOPPED":
            raise HostError(Code.CONFLICT, "the container runs on both hosts; stop the copy that is not wanted")
        self._roots.delete(container)
        for volume in self._volumes():
            volume.delete()

    def _container(self) -> Container:
        return self._host.containers()[self._record["id"]]

    def _volumes(self) -> list[VolumeFolder]:
        return [_volume_at(volume["path"]) for volume in self._record["volumes"] if "note" in volume]

    def _shape(self) -> list[str]:
        """A repeat of `send` finds it stopped."""
        state = self._record["owedPower"] if "wasAway" in self._move else self._guest.power_state()
        return [state, *sorted(map(str, mounts.sources(self._container().config())))]

    def _probe(self, source: str) -> str:
        return (
            f"{source if os.path.isdir(source) else os.path.dirname(source)}/.pulumi-salt-probe-{self._move['token']}"
        )

    def _remove_probes(self) -> None:
        for probe in self._move.get("probes", []):
            with suppress(OSError):
                os.unlink(probe)

    def _halt(self, container: Container) -> None:
        record, move, settings = self._record, self._move, self._move.get("settings", {})
        move.setdefault("autostart", container.config().get(_AUTOSTART) == "1")
        if (state := container.power_state()) != "STOPPED":
            move.setdefault("wasAway", record.get("away", False))
            record.update({"owedPower": state, "away": True})
        self._records.save(record)
        seconds = power.shutdown_seconds(settings, self._task)
        power.stop(self._guest, self._task, seconds, settings.get("forceStop", False))
        # If this host went down now, it would start a second copy when it came back.
        if move["autostart"]:
            with container.editing() as config:
                config.set(_AUTOSTART, 0)
        if (live := Root.required(container.config(), "host")).store == "LOOP":
            # The kernel unmounts it a moment after the last process has ended.
            listing = ("losetup", "--noheadings", "--associated", live.payload)
            if not self._task.wait(
                "waiting for the container's root", lambda: not run(*listing), _RELEASE_SECONDS, harmless=True
            ):
                raise refusal(f"something on the host still has {live.payload} mounted; unmount that")
        trees = (container.folder, *(volume.data for volume in self._volumes()))
        move["modified"] = dict.fromkeys(map(str, trees), time.time_ns())
        self._records.save(record)

    def _resume(self) -> None:
        """On the source, which keeps it."""
        record, move = self._record, self._move
        move.pop("modified", None)
        # Before it runs again, or a crash would let the other host's copy pass for the same.
        self._records.save(record)
        if move.get("autostart"):
            with self._container().editing() as config:
                config.set(_AUTOSTART, 1)
        move.pop("autostart", None)
        if "wasAway" in move:
            try:
                # One that is still shutting down stays owed its start.
                if self._guest.power_state() == "STOPPED":
                    power.bring_up(self._guest, record["owedPower"])
                    del record["owedPower"]
                    self._guest.start_minion()
                record["away"] = move["wasAway"]
            except HostError as error:
                # Or the move would never be settled, and no update could mend it.
                self._task.notes.append(f"the container has not come back on its old host: {error.message}")
            del move["wasAway"]
        self._records.save(record)

    def _unpack(self, stream: BufferedRWPair, staged: Path, arrival: dict[str, Any]) -> None:
        folders.remove(staged)
        make_folder(staged)
        subvolumes = arrival["subvolumes"] if btrfs.holds(staged) else {}
        for name in subvolumes:
            (staged / name).parent.mkdir(parents=True, exist_ok=True)
            btrfs.create(staged / name)
        transfer.receive_tree(stream, staged, self._task)
        for name in (name for name, is_read_only in subvolumes.items() if is_read_only):
            btrfs.set_read_only(staged / name, True)
        if arrival["quota"]:
            quotas.limit(staged / arrival["root"], arrival["quota"])
        for volume in self._volumes():
            volume.mount()
            folders.remove(volume.data)
            volume.data.mkdir()
            transfer.receive_tree(stream, volume.data, self._task)

    def _adapt(self, staged: Path, folder: Path, arrival: dict[str, Any]) -> None:
        """Its config, to this host's paths, bridges and cgroups."""
        record, config, old = self._record, Config.read(staged / "config"), Path(arrival["folder"])
        config.move(old, folder)
        config.set(root.KEY, Root(arrival["store"], folder / arrival["root"]).setting)
        if arrival["autostart"]:
            config.set(_AUTOSTART, 1)
        if paths := arrival["paths"]:
            bound = mounts.mounts_of(config)
            mounts.replace(
                config, [{**mount, "source": paths.get(mount["source"], mount["source"])} for mount in bound]
            )
        for number, nic in nics.nics_of(config, record).items():
            if "network" in nic:
                nics.put(config, record, number, self._networks.with_link(nic))
        limits.follow_cgroup_version(config, record["properties"].get("cpuShares"))
        config.write(staged / "config")
        if "configLines" in record["origin"]:
            (system := Config(record["origin"]["configLines"])).move(old, folder)
            record["origin"]["configLines"] = system.lines
        identity.mark(staged, record["id"], folder.name)
        self._records.save(record)


def _changed_since(tree: str, nanoseconds: int) -> bool:
    return bool(
        run("find", f"{tree}/", "-newerct", f"@{nanoseconds // 10**9}.{nanoseconds % 10**9:09}", "-print", "-quit")
    )
