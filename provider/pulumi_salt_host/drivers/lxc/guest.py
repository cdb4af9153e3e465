"""One container on LXC."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from pulumi_salt_host.core.programs import run
from pulumi_salt_host.core.task import Task
from pulumi_salt_host.drivers.lxc import (
    btrfs,
    etc,
    identity,
    limits,
    mounts,
    network_files,
    nics,
    profiles,
    quotas,
    settings,
)
from pulumi_salt_host.drivers.lxc.config import Config
from pulumi_salt_host.drivers.lxc.container import Container, check_config
from pulumi_salt_host.drivers.lxc.declaration import SIZED_STORES
from pulumi_salt_host.drivers.lxc.host import LxcHost
from pulumi_salt_host.drivers.lxc.migration import Migration
from pulumi_salt_host.drivers.lxc.networks import HostNetworks
from pulumi_salt_host.drivers.lxc.owners import IdMap
from pulumi_salt_host.drivers.lxc.root import Root
from pulumi_salt_host.drivers.lxc.root_lifecycle import Roots
from pulumi_salt_host.drivers.lxc.snapshots import Snapshots
from pulumi_salt_host.drivers.lxc.view import read_guest
from pulumi_salt_host.guests import enrolment
from pulumi_salt_host.guests.cloudinit import outcome
from pulumi_salt_host.guests.records import Origin, Record, Records
from pulumi_salt_host.plan.changes import Change, Kind
from pulumi_salt_host.plan.differences import assumed_properties
from pulumi_salt_host.plan.nics import dns_of
from pulumi_salt_host.plan.planner import Plan
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import GuestView, Intent
from pulumi_salt_host.protocol.properties import ContainerMount, GuestProperties, PowerState
from pulumi_salt_host.storage.formats import MIB


class LxcGuest:
    def __init__(self, host: LxcHost, records: Records, record: Record, task: Task, networks: HostNetworks) -> None:
        self.record = record
        self._host = host
        self._records = records
        self._task = task
        self._networks = networks
        self._roots = Roots(host, records, record, task)
        self._found: Container | None = None

    @property
    def _container(self) -> Container:
        if self._found or self.exists():
            return cast(Container, self._found)
        raise HostError(Code.ABSENT, "the host no longer has this container. Run `pulumi refresh`")

    @property
    def snapshots(self) -> Snapshots:
        return Snapshots(self._container, self._roots.workspace, self._held_still)

    @property
    def migration(self) -> Migration:
        return Migration(self, self._host, self._records, self._roots, self._networks, self._task)

    def exists(self) -> bool:
        self._found = self._host.containers().get(self.record["id"])
        return self._found is not None and bool(self._found.status())

    def view(self) -> GuestView:
        try:
            return read_guest(self._container, self.record)
        except HostError:
            # It may have stopped between two of the commands.
            return read_guest(self._container, self.record)

    def validate(self, intent: Intent) -> None:
        wanted = intent["wanted"]
        self._check_store(wanted, "rootDiskSize" in wanted and "rootDiskSize" not in intent.get("filled", []))
        if (ids := self._ids_for(wanted)).ranges and (reason := self._host.closed_to_unprivileged()):
            raise HostError(Code.INVALID, f"unprivileged: {reason} on the host")
        self._check_settings(wanted, self._host.path / wanted["name"], ids, [])
        self._networks.check_new(wanted)

    def define(self, intent: Intent) -> None:
        wanted, record, ids = intent["wanted"], self.record, self._ids_for(intent["wanted"])
        folder, store = self._host.path / wanted["name"], wanted.get("backingStore", "DIR")
        linked = [self._networks.with_link(nic) for nic in wanted["nics"]]
        config = settings.new_config(self._host.defaults, {**wanted, "nics": linked}, ids, record)
        staged = self._roots.workspace / "new"
        volume = self._roots.stage(intent, wanted, folder, Root.inside(staged, store), ids)
        self._roots.take_origin(config, volume, Root.inside(folder, store))
        if store == "LOOP":
            # At LXC's usual place under /usr/lib, it would keep an unprivileged container from binding /lib.
            config.set("lxc.rootfs.mount", folder / "rootfs")
        config.write(staged / "config")
        identity.mark(staged, record["id"], folder.name)
        # LXC mounts a root that is no folder here, and an unprivileged container's root must get in.
        (staged / "rootfs").mkdir(exist_ok=True)
        run("chown", f"0:{ids.outside('g', 0)}", staged)
        staged.chmod(0o750)
        for name in ("cpuShares", "networkProfile", "dns"):
            if name in wanted:
                cast(dict[str, Any], record["properties"])[name] = cast(dict[str, Any], wanted)[name]
        record["setsAddresses"] = True
        self._records.save(record)
        staged.rename(folder)

    def adopt(self) -> None:
        # Its own /etc stays as it is until its name or its name servers change.
        self.record["seedDigest"] = etc.digest(self._files_in_etc())

    def check(self, plan: Plan, intent: Intent) -> None:
        container, wanted = self._container, cast(dict[str, Any], intent["wanted"])
        changed = {step.change.property for step in plan.steps if step.change.kind is not Kind.RECORD}
        new = cast(GuestProperties, {name: wanted[name] for name in changed & wanted.keys()})
        config = container.config()
        self._check_settings(new, container.folder, IdMap.of(config), mounts.mounts_of(config))
        if changed & {"memory", "lxcConfig"} and "memory" in wanted:
            limits.check_swap(wanted.get("lxcConfig", container.config().raw), wanted["memory"])
        if "memory" in changed and not plan.stops and container.power_state() != "STOPPED":
            self._check_memory(wanted["memory"])
        self._networks.check_plan(plan, self.view()["properties"])
        for change in plan.changes(Kind.NETWORK_PROFILE):
            for nic in profiles.network_profile(self._host.context, change.after):
                if nic.get("bridge") not in self._host.bridges():
                    raise HostError(
                        Code.INVALID, f'networkProfile: the host has no bridge "{nic.get("bridge")}"; make it'
                    )
        for change in plan.changes(Kind.RENAME):
            if (self._host.path / change.after).exists():
                raise HostError(Code.REFUSED, f'name: the host already has a container named "{change.after}"')
            Root.required(container.config(), "name")
            self._roots.check_unused(container, "name: a rename")
        for change in plan.changes(Kind.RESTORE):
            live = self._roots.wipeable(container, "restoreSnapshot", "restoring it")
            saved = self.snapshots.root_of(change.after, live, self.record["origin"])
            size = max(live.size() or 0, wanted.get("rootDiskSize", 0))
            # It may be from before the limit.
            if live.size() and btrfs.is_subvolume(saved.payload) and btrfs.referenced(saved.payload) > size * MIB:
                raise HostError(
                    Code.REFUSED,
                    "restoreSnapshot: the snapshot holds more data than rootDiskSize allows; raise rootDiskSize",
                )
        if plan.changes(Kind.DISK_LIMIT):
            quotas.check(Root.required(container.config(), "rootDiskSize").payload, wanted["rootDiskSize"])
        for change in plan.changes(Kind.IMAGE)[:1]:
            self._roots.wipeable(container, change.property, "a rebuild")

    def prepare(self, plan: Plan, intent: Intent) -> None:
        container = self._container
        for change in plan.changes(Kind.RESTORE):
            live = self._roots.swappable(container, "restoreSnapshot", "restoring it")
            saved = self.snapshots.root_of(change.after, live, self.record["origin"])
            self._roots.stage_restore(live, saved, self.origin_in_snapshot(change.after))
        for change in plan.changes(Kind.IMAGE)[:1]:
            self._roots.stage_rebuild(container, intent, assumed_properties(self.view(), intent), change.property)

    def apply(self, change: Change, intent: Intent) -> None:
        container, remembered = self._container, self.record["properties"]
        # Until then its owner may have set them inside it, with more than we know of.
        if change.kind in (Kind.NIC_ADDRESS, Kind.NETWORK_PROFILE):
            self.record["setsAddresses"] = True
        if change.property in limits.NAMES:
            value = cast(dict[str, Any], intent["wanted"])[change.property]
            if change.property == "memory" and container.power_state() != "STOPPED":
                self._check_memory(value)
            if change.property == "cpuShares":
                # cgroup v2 holds it less exactly.
                remembered["cpuShares"] = value
            limits.change(container, change.property, value)
        elif change.kind is Kind.RESTORE:
            self._swap_in(self._roots.workspace / "restored")
            self.record.pop("seedDigest", None)
        elif change.kind is Kind.RENAME:
            self._rename(change.after)
        elif change.kind in (Kind.DISK_GROW, Kind.DISK_LIMIT):
            live = Root.required(container.config(), "rootDiskSize")
            if live.store == "LOOP" and container.power_state() != "STOPPED":
                raise HostError(
                    Code.FAILED, "something started the container before its root was grown; run this again"
                )
            live.grow(change.after or intent["wanted"]["rootDiskSize"])
        elif change.kind is Kind.METADATA:
            remembered["metadata"] = change.after
        elif change.kind is Kind.NETWORK_PROFILE:
            with container.editing() as config:
                settings.replace_nics(config, self.record, profiles.network_profile(self._host.context, change.after))
            remembered["networkProfile"] = change.after
        else:
            if change.property == "nics" and change.after:
                change = replace(change, after=self._networks.with_link(change.after))
            with container.editing() as config:
                settings.edit(config, self.record, change)
            if change.property == "nics":
                remembered.pop("networkProfile", None)

    def rebuild(self) -> None:
        self.record["setsAddresses"] = True
        self._swap_in(Path(self.record["volumes"][-1]["path"]))

    def origin_in_snapshot(self, name: str) -> Origin:
        return self.snapshots.origin_of(name, self.record["origin"])

    def check_former_root(self) -> None:
        self._roots.check_former()

    def put_back_root(self) -> None:
        self._roots.stage_former(self._container)
        self._swap_in(Path(self.record["volumes"][-1]["path"]))
        self._roots.follow_swap(self._container)

    def publish_settings(self) -> None:
        container, files = self._container, self._files_in_etc()
        identity.mark(container.folder, self.record["id"], container.name)
        static = nics.static_by_name(container.config(), self.record) if "setsAddresses" in self.record else {}
        if (digest := etc.digest([files, static] if static else files)) == self.record.get("seedDigest"):
            return
        if static:
            with container.editing() as config:
                nics.spell_broadcasts_out(config)
        pid = container.status()[1]
        stopped = None if pid else Root.required(container.config(), "dns").mounted(self._roots.workspace)
        with stopped or nullcontext(Path(f"/proc/{pid}/root")) as tree:
            is_new_clone = "seedDigest" not in self.record and "cloneFrom" in self.record["origin"].get("declared", {})
            # Or it would pass for the minion that it was cloned from.
            if is_new_clone and "minion" not in self.record["properties"] and etc.remove(tree, enrolment.START_SCRIPT):
                for name in (enrolment.CONFIG, enrolment.PRIVATE_KEY, enrolment.PUBLIC_KEY):
                    etc.remove(tree, name)
            for name, (lines, in_place_of) in files.items():
                etc.write(tree, name, lines, in_place_of)
            if "setsAddresses" in self.record:
                network_files.write(tree, static, self.record["properties"].get("dns", {}))
        self.record["seedDigest"] = digest
        self._records.save(self.record)

    def start_minion(self) -> None:
        if enrolment.files_in_etc(self.record) and (container := self._container).power_state() == "RUNNING":
            attach = ("lxc-attach", f"--lxcpath={container.folder.parent}", f"--name={container.name}", "--clear-env")
            try:
                run(
                    *attach,
                    "--",
                    "/bin/sh",
                    f"/etc/{enrolment.START_SCRIPT}",
                    task=self._task,
                    status="starting its minion",
                )
            except HostError as error:
                raise HostError(
                    error.code, f"minion: the container's minion was not installed or started: {error.message}"
                ) from None

    def tidy(self) -> None:
        self._follow_rename()
        self._roots.tidy(self._container)

    def power_state(self) -> PowerState:
        return self._container.power_state()

    def start(self, paused: bool) -> None:
        self._container.start(paused)

    def pause(self) -> None:
        self._container.freeze()

    def ask_to_stop(self) -> None:
        self._container.ask_to_stop()

    def cut_power(self) -> None:
        self._container.cut_power()

    def signs_of_life(self) -> set[str]:
        """LXC reports a start only once the first process runs."""
        return {"process"}

    def addresses(self) -> list[str]:
        return self.view()["properties"]["ipAddresses"]

    def console_log(self) -> bytes:
        return self._container.console_log()

    def cloud_init_errors(self) -> list[str] | None:
        result = self._container.read_inside(outcome.RESULT)
        return None if result is None else outcome.errors_in_result(result)

    def check_deletion(self) -> None:
        self._roots.check_unused(self._container, "deleting it")

    def export_image(self) -> str | None:
        return self._roots.export(self._container) if self.exists() else None

    def delete(self, disposable: Collection[str]) -> None:
        if self.exists() and self.power_state() != "STOPPED":
            raise HostError(Code.FAILED, "something started the container again before it was deleted; run this again")
        self._roots.delete(self._found)
        if self.exists():
            raise HostError(Code.FAILED, "LXC reported success, but still has the container")

    def _swap_in(self, path: Path) -> None:
        if staged := self._roots.staged:
            self._roots.note_leaving(self._container, staged["origin"])
            self.snapshots.note_origin(self.record["origin"])
        self._roots.swap(self._container, path)

    def _ids_for(self, wanted: GuestProperties) -> IdMap:
        usual = IdMap.of(self._host.defaults)
        if not wanted.get("unprivileged", bool(usual.ranges)):
            return IdMap(())
        return usual if usual.ranges else IdMap.for_root()

    def _check_store(self, wanted: GuestProperties, is_sized: bool) -> None:
        store, path = wanted.get("backingStore"), self._host.path
        if store == "BTRFS" and not btrfs.holds(path):
            cure = "use DIR or LOOP, or an endpoint whose path is"
            raise HostError(Code.INVALID, f"backingStore: the LXC path {path} is not on Btrfs; {cure}")
        if store == "BTRFS" and is_sized:
            quotas.require(path)
        elif store == "BTRFS" and "rootDiskSize" in wanted and (reason := quotas.why_not(path)):
            self._task.notes.append(f"the flavor's rootDiskSize is not enforced: {reason}")
        elif is_sized and store != "LOOP":
            raise HostError(Code.INVALID, f"rootDiskSize: {SIZED_STORES}; set one of them, or remove it")

    def _check_settings(self, wanted: GuestProperties, folder: Path, ids: IdMap, mounted: list[ContainerMount]) -> None:
        mounts.check(wanted.get("mounts", []), folder, ids, mounted)
        if "cpuset" in wanted:
            limits.check_cpuset(wanted["cpuset"])
        if wanted.get("lxcConfig"):
            check_config(Config(wanted["lxcConfig"]))

    def _check_memory(self, size: int) -> None:
        if size < self.view()["properties"]["memory"]:
            limits.check_memory(self._container, size)

    def _files_in_etc(self) -> etc.Files:
        dns = dns_of(list(self.record["nics"].values()), self.record["properties"].get("dns", {}))
        return etc.files_for(self._container.name, dns, enrolment.files_in_etc(self.record))

    def _rename(self, name: str) -> None:
        """The folder itself moves, where `lxc-copy --rename` would copy it."""
        self.record["renamedFrom"] = str(self._container.folder)
        self._records.save(self.record)
        self._found = Container(self._container.folder.rename(self._host.path / name))
        self._follow_rename()

    def _follow_rename(self) -> None:
        if "renamedFrom" not in self.record:
            return
        old, new = Path(self.record["renamedFrom"]), self._container.folder
        for path in (new / "config", *new.glob("snaps/*/config")):
            config = Config.read(path)
            config.move(old, new)
            config.set("lxc.uts.name", new.name)
            config.write(path)
        del self.record["renamedFrom"]
        self._records.save(self.record)

    @contextmanager
    def _held_still(self) -> Iterator[None]:
        state, pid = self._container.status()
        if state == "RUNNING":
            self.record["owedPower"] = state
            self._records.save(self.record)
            self.pause()
        try:
            if pid:
                run("sync", "--file-system", f"/proc/{pid}/root/")
            yield
        finally:
            if state == "RUNNING":
                self.start(paused=False)
                del self.record["owedPower"]
                self._records.save(self.record)
