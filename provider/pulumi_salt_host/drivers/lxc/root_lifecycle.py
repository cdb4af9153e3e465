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
from pulumi_salt_host.drivers.lxc.host import FORMER_LOWER, LxcHost
from pulumi_salt_host.drivers.lxc.owners import IdMap
from pulumi_salt_host.drivers.lxc.root import Root
from pulumi_salt_host.drivers.lxc.view import swapped_in
from pulumi_salt_host.guests import rollback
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
        self._former = self.workspace.with_name(f"{record['id']}.former") / "root"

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

    def stage_restore(self, live: Root, saved: Root, origin: Origin) -> None:
        saved.copy_to(restored := self.workspace / "restored", self._task, "copying the snapshot")
        if live.store == "BTRFS" and (size := live.size()):
            quotas.limit(restored, size)
        if origin.get("instance") != self._record["origin"].get("instance"):
            self._enter(Root(live.store, restored), origin)

    def check_former(self) -> None:
        for path in filter(None, (str(self._former), self._record["rollback"]["origin"].get("lower"))):
            if not Path(path).exists():
                raise HostError(
                    Code.FAILED, f"the container's old root {path} is missing; put it back, or remove rollback"
                )

    def stage_former(self, container: Container) -> None:
        live = self.swappable(container, "rollback", "a rollback")
        self._enter(Root(live.store, self._former), self._record["rollback"]["origin"])

    @property
    def staged(self) -> Volume | None:
        """The root of another origin that waits to be swapped in."""
        return next((volume for volume in self._record["volumes"][::-1] if volume["role"] == "root"), None)

    def note_leaving(self, container: Container, new: Origin) -> None:
        """Gives the present origin all that its root needs in order to come back."""
        config, origin = container.config(), self._record["origin"]
        lines = origin.get("configLines", [])
        # They will leave with the new root, though the container has had them before.
        origin["configLines"] = lines + [n for n in config.lines if n in new["configLines"] and n not in lines]
        if lower := Root.required(config, "image").lower:
            origin["lower"] = str(lower)
        rollback.note_old_root(self._record)
        self._records.save(self._record)

    def _enter(self, staged: Root, origin: Origin) -> None:
        path, inode = str(staged.payload), staged.inode
        self._record["volumes"].append(
            {"role": "root", "provisional": True, "path": path, "origin": origin, "inode": inode}
        )
        self._records.save(self._record)

    def wipeable(self, container: Container, name: str, action: str) -> Root:
        live = Root.required(container.config(), name)
        if not live.payload.resolve().is_relative_to(container.folder.resolve()):
            raise HostError(
                Code.REFUSED,
                f"{name}: the container's root {live.payload} lies outside its folder, "
                "so the provider does not wipe it",
            )
        if live.store == "DIR" and btrfs.is_subvolume(live.payload):
            cure = f"write {root.KEY} = btrfs:{live.payload} in its config"
            raise HostError(
                Code.REFUSED, f"{name}: the container's root is a subvolume, and would become a plain folder; {cure}"
            )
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
            raise HostError(Code.FAILED, "something started the container before its root was swapped; run this again")
        folders.exchange(staged, Root.required(container.config(), "image").payload)

    def take_origin(self, config: Config, volume: Volume, live: Root) -> None:
        """The config lines that came with the old root make way for the new one's."""
        old, new = self._record["origin"], volume["origin"]
        rest = [line for line in config.lines if line not in {*old.get("configLines", []), *new["configLines"]}]
        config.lines = [*new["configLines"], *rest]
        config.set(root.KEY, Root(live.store, live.payload, Path(new["lower"]) if "lower" in new else None).setting)

    def tidy(self, container: Container | None) -> None:
        self.follow_swap(container)
        self.clear_workspace()

    def follow_swap(self, container: Container | None) -> None:
        # A volume that it has mounted by hand stays among these after a move.
        self._record["volumes"][:] = [v for v in self._record["volumes"] if v["role"] == "root" or "note" in v]
        for volume in [volume for volume in self._record["volumes"] if volume["role"] == "root"]:
            unused, live = volume["origin"], container and Root.of(container.config())
            if container and live and volume is swapped_in(self._record, live):
                with container.editing() as config:
                    self.take_origin(config, volume, live)
                self._keep_old_root(Path(volume["path"]))
                unused, self._record["origin"] = self._record["origin"], volume["origin"]
                self._record.pop("seedDigest", None)
            self._record["volumes"].remove(volume)
            self._records.save(self._record)
            self._release(unused)

    def _keep_old_root(self, path: Path) -> None:
        if "origin" in self._record.get("rollback", {}) and not rollback.is_pending(self._record) and path.exists():
            folders.remove(self._former.parent)
            make_folder(self._former.parent)
            if lower := self._record["origin"].get("lower"):
                self._former.with_name(FORMER_LOWER).symlink_to(lower)
            path.rename(self._former)

    def clear_workspace(self) -> None:
        if self.workspace / "mounted" in folders.mount_points(self.workspace):
            run("umount", self.workspace / "mounted")
        folders.remove(self.workspace)
        folders.remove(snapshots.scratch_of(self.workspace))
        if "rollback" not in self._record:
            folders.remove(self._former.parent)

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
                        f"the container's root {config.get(root.KEY)} is kept, "
                        "since it lies outside the container's folder"
                    )
                # In one step out of LXC's sight, so that no half of it is ever found.
                make_folder(self.workspace.parent)
                container.folder.rename(make_folder(self.workspace) / "deleted")
        self.clear_workspace()
        self._release(self._record["origin"])

    def _release(self, origin: Origin) -> None:
        if "instance" in origin:
            self._host.images.release(origin["instance"], is_used=lambda path: False)
