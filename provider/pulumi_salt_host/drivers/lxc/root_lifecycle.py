"""The life of a container's root: made, swapped for another, exported and deleted."""

import secrets
import uuid
from pathlib import Path

from pulumi_salt_host.core.files import make_folder
from pulumi_salt_host.core.programs import run
from pulumi_salt_host.core.task import Task
from pulumi_salt_host.drivers.lxc import btrfs, building, folders, profiles, quotas, root, snapshots
from pulumi_salt_host.drivers.lxc.config import Config
from pulumi_salt_host.drivers.lxc.container import Container
from pulumi_salt_host.drivers.lxc.host import LxcHost
from pulumi_salt_host.drivers.lxc.owners import IdMap
from pulumi_salt_host.drivers.lxc.root import Root
from pulumi_salt_host.drivers.lxc.view import swapped_in
from pulumi_salt_host.guests.records import Origin, Record, Records, Volume
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import SOURCES, Intent
from pulumi_salt_host.protocol.properties import GuestProperties


class Roots:
    def __init__(self, host: LxcHost, records: Records, record: Record, task: Task) -> None:
        self._host = host
        self._records = records
        self._record = record
        self._task = task
        self.workspace = host.workspace(record["id"])

    def stage(self, intent: Intent, wanted: GuestProperties, folder: Path, staged: Root, ids: IdMap) -> Volume:
        make_folder(self.workspace.parent)
        origin: Origin = {"instance": str(uuid.uuid4())}
        volume: Volume = {"role": "root", "provisional": True, "path": str(staged.payload), "origin": origin}
        self._record["volumes"].append(volume)
        self._records.save(self._record)
        exact_size = "rootDiskSize" in intent["wanted"] and "rootDiskSize" not in intent.get("filled", [])
        building.Builder(self._host, self.workspace, folder, ids, self._task).build(wanted, staged, origin, exact_size)
        volume["inode"] = staged.inode
        self._records.save(self._record)
        return volume

    def stage_rebuild(self, container: Container, intent: Intent, before: GuestProperties, name: str) -> None:
        live = self.swappable(container, name, "a rebuild")
        wanted: GuestProperties = {
            **profiles.container_profile(self._host.context, intent["wanted"]),
            **intent["wanted"],
        }
        if not any(source in wanted for source in SOURCES):
            wanted = {**before, **wanted}
        if "rootDiskSize" in before:
            wanted["rootDiskSize"] = max(before["rootDiskSize"], wanted.get("rootDiskSize", 0))
        staged = Root.inside(self.workspace / "new", live.store)
        self.stage(intent, wanted, container.folder, staged, IdMap.of(container.config()))

    def stage_restore(self, live: Root, saved: Root) -> None:
        saved.copy_to(restored := self.workspace / "restored", self._task, "copying the snapshot")
        if live.store == "BTRFS" and (size := live.size()):
            quotas.limit(restored, size)

    def wipeable(self, container: Container, name: str, action: str) -> Root:
        live = Root.required(container.config(), name)
        if not live.payload.resolve().is_relative_to(container.folder.resolve()):
            raise HostError(
                Code.REFUSED, f"{name}: its root {live.payload} lies outside its folder, and is not ours to wipe"
            )
        if live.store == "DIR" and btrfs.is_subvolume(live.payload):
            cure = f"write {root.KEY} = btrfs:{live.payload} in its config"
            raise HostError(Code.REFUSED, f"{name}: its root is a subvolume, and would become a plain folder; {cure}")
        self._host.require_unused(live.payload, container, f"{name}: {action}")
        folders.require_no_mounts(live.payload)
        return live

    def swappable(self, container: Container, name: str, action: str) -> Root:
        live = self.wipeable(container, name, action)
        make_folder(self.workspace.parent)
        folders.check_exchange(self.workspace, live.payload)
        return live

    def swap(self, container: Container, staged: Path) -> None:
        if container.power_state() != "STOPPED":
            raise HostError(Code.FAILED, "something started it before its root was swapped; run this again")
        folders.exchange(staged, Root.required(container.config(), "image").payload)

    def take_origin(self, config: Config, volume: Volume, live: Root) -> None:
        """The config lines that came with the old root make way for the new one's."""
        old, new = self._record["origin"], volume["origin"]
        rest = [line for line in config.lines if line not in {*old.get("configLines", []), *new["configLines"]}]
        config.lines = [*new["configLines"], *rest]
        config.set(root.KEY, Root(live.store, live.payload, Path(new["lower"]) if "lower" in new else None).setting)

    def tidy(self, container: Container | None) -> None:
        for volume in list(self._record["volumes"]):
            unused, live = volume["origin"], container and Root.of(container.config())
            if container and live and volume is swapped_in(self._record, live):
                with container.editing() as config:
                    self.take_origin(config, volume, live)
                unused, self._record["origin"] = self._record["origin"], volume["origin"]
                self._record.pop("seedDigest", None)
            self._record["volumes"].remove(volume)
            self._records.save(self._record)
            self._release(unused)
        self.clear_workspace()

    def clear_workspace(self) -> None:
        if self.workspace / "mounted" in folders.mount_points(self.workspace):
            run("umount", self.workspace / "mounted")
        folders.remove(self.workspace)
        folders.remove(snapshots.scratch_of(self.workspace))

    def export(self, container: Container) -> str:
        config, name = container.config(), f"{container.name}-{secrets.token_hex(4)}.tar.gz"
        ids, partial = IdMap.of(config), make_folder(make_folder(self.workspace.parent) / self.workspace.name) / name
        with Root.required(config, "deletionPolicy").mounted(self.workspace) as tree:
            if ids.ranges:
                folders.copy(tree, tree := self.workspace / "export")
                ids.reversed().shift(tree)
            options = ("--numeric-owner", "--xattrs", "--xattrs-include=*", "--sparse", "--gzip")
            run(
                "tar",
                "--create",
                *options,
                *folders.one_file_system(tree),
                "--file",
                partial,
                "-C",
                tree,
                ".",
                task=self._task,
                status="keeping an image",
            )
        partial.chmod(0o600)
        return str(partial.rename(self._host.path / name))

    def check_unused(self, container: Container, action: str) -> None:
        self._host.require_unused(container.folder, container, action)
        folders.require_no_mounts(container.folder)

    def delete(self, container: Container | None) -> None:
        self.tidy(container)
        if container:
            self.check_unused(container, "deleting it")
            config = container.config()
            live = Root.of(config)
            if live is None and (config.get(root.KEY) or "").startswith(("lvm:", "zfs:", "rbd:")):
                container.lxc("destroy", "--snapshots")
            else:
                if live is None or not live.payload.resolve().is_relative_to(container.folder.resolve()):
                    self._task.notes.append(
                        f"its root {config.get(root.KEY)} is kept, since it lies outside its folder"
                    )
                # In one step out of LXC's sight, so that no half of it is ever found.
                make_folder(self.workspace.parent)
                container.folder.rename(make_folder(self.workspace) / "deleted")
        self.clear_workspace()
        self._release(self._record["origin"])

    def _release(self, origin: Origin) -> None:
        if "instance" in origin:
            self._host.images.release(origin["instance"], is_used=lambda path: False)
