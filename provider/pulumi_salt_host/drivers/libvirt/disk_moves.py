"""Moves a guest's own disks to other pools.

The copy enters the record as provisional, with the original's path as its latest former one. Just before the switch it
stops being provisional, so that neither is deleted until the domain has told which it has.
"""

import os
from collections.abc import Iterator
from pathlib import Path

from pulumi_salt_host.core.task import Task
from pulumi_salt_host.drivers.libvirt import template
from pulumi_salt_host.drivers.libvirt.disk_copy import DiskCopy
from pulumi_salt_host.drivers.libvirt.disks import Disks
from pulumi_salt_host.drivers.libvirt.domain import Domain
from pulumi_salt_host.drivers.libvirt.hypervisor import Hypervisor
from pulumi_salt_host.drivers.libvirt.markup import child
from pulumi_salt_host.drivers.libvirt.seed import write_seed
from pulumi_salt_host.drivers.libvirt.volumes import Volumes
from pulumi_salt_host.guests.records import Record, Volume
from pulumi_salt_host.guests.volumes import disk_name
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import EPHEMERAL_DISK, ROOT_DISK


def unsettled(record: Record) -> Iterator[tuple[Volume, Volume]]:
    """Each original with its copy."""
    originals = {volume["path"]: volume for volume in record["volumes"] if not volume.get("provisional")}
    for volume in list(record["volumes"]):
        if original := originals.get(next(reversed(volume.get("formerPaths", [])), "")):
            yield original, volume


class DiskMoves:
    def __init__(
        self, hypervisor: Hypervisor, domain: Domain, disks: Disks, volumes: Volumes, record: Record, task: Task
    ) -> None:
        self._hypervisor = hypervisor
        self._storage = hypervisor.storage
        self._domain = domain
        self._disks = disks
        self._volumes = volumes
        self._record = record
        self._task = task

    def move_disk(self, name: str, pool: str) -> None:
        slot = self._disks.slots(self._domain.live())[name]
        if slot.volume and self._storage.pool_of(slot.path) != pool:
            self._disks.round_up(self._domain, name, self._storage.pool(pool))
            self._move(slot.volume, pool)

    def move_root(self, pool: str) -> None:
        """With all that lives beside it. The root disk is last, since the guest then reads as moved."""
        files = self._volumes.files_pool(pool)
        seed = self._volumes.named("seed", "seed")
        in_drives = map(self._storage.path_of, self._domain.config().drives)
        is_whole = seed and seed["path"] in in_drives and self._storage.exists(seed["path"])
        if seed and is_whole and self._storage.pool_of(seed["path"]) != files:
            self._move(seed, files)
        for name in (EPHEMERAL_DISK, ROOT_DISK):
            # A rebuild has made its successor in the new pool.
            if name in self._disks.slots(self._domain.live()) and not self._volumes.named(name, name, provisional=True):
                self.move_disk(name, pool)
        if self._domain.power_state() == "STOPPED":
            self.move_nvram(pool)
            self.move_ignition_file(pool)
        elif nvram := self._stray_nvram(pool):
            self._task.notes.append(f"the VM's UEFI variables stay at {nvram} until `pulumi up` next starts the VM")

    def move_nvram(self, root_pool: str) -> None:
        """Of a stopped guest, to where its root disk's files belong."""
        if not (old := self._stray_nvram(root_pool)):
            return
        new = self._storage.new_path(self._volumes.files_pool(root_pool), self._domain.config().name, "nvram")
        # Tidying deletes whichever of the two the domain does not name.
        both: list[Volume] = [{"role": "export", "provisional": True, "path": path} for path in (old, new)]
        self._record["volumes"] += both
        self._volumes.save()
        try:
            self._storage.store(new, [Path(old).read_bytes()])
            with self._domain.editing() as config:
                child(child(config.root, "os"), "nvram").text = new
        finally:
            self._spare_nvram()
            self._volumes.delete([volume for volume in both if volume in self._record["volumes"]])

    def move_ignition_file(self, root_pool: str) -> None:
        """Of a stopped guest. Tidying deletes whichever of the two the domain does not name."""
        seed, config = self._volumes.named("seed", "seed"), self._domain.config()
        is_stray = seed and self._storage.pool_of(seed["path"]) != self._volumes.files_pool(root_pool)
        if seed and is_stray and template.ignition_file(config) == seed["path"]:
            copy = self._volumes.make_blank({"role": "seed", "provisional": True}, config.name, root_pool, 0)
            write_seed(copy["path"], config, self._record, self._storage)
            with self._domain.editing() as config:
                template.set_ignition_file(config, copy["path"])
            del copy["provisional"]
            seed["provisional"] = True
            self._volumes.delete([seed])

    def settle(self) -> list[Volume]:
        """Ends the moves that were cut short. Returns the disks that have lost, which are now provisional."""
        self._spare_nvram()
        losers = []
        for original, copy in unsettled(self._record):
            has = DiskCopy(self._domain, self._storage, self._task, original["path"], copy["path"]).settle()
            if has or copy.get("provisional"):
                winner, loser = (copy, original) if has == copy["path"] else (original, copy)
                if winner is copy or not copy.get("provisional"):
                    self._storage.require_survivor(winner["path"], loser["path"])
                winner.pop("provisional", None)
                loser["provisional"] = True
                self._volumes.save()
                losers.append(loser)
        return losers

    def _move(self, original: Volume, pool: str) -> None:
        former = [*original.get("formerPaths", [])[-9:], original["path"]]
        copy: Volume = {**original, "provisional": True, "formerPaths": former}
        copy.pop("mount", None)
        self._volumes.enter(copy, self._domain.config().name, pool)

        def when_whole() -> None:
            del copy["provisional"]
            self._volumes.save()

        try:
            DiskCopy(self._domain, self._storage, self._task, original["path"], copy["path"]).run(when_whole)
        finally:
            self._volumes.delete(self.settle())
        if copy not in self._record["volumes"]:
            raise HostError(Code.FAILED, f'libvirt reported success, but "{disk_name(original)}" has not moved')
        if copy["role"] == "seed":
            with self._domain.editing() as config:
                for drive in (drive for drive in config.drives if self._storage.path_of(drive) == copy["path"]):
                    template.set_source(drive.element, "file", template.seed_source(copy["path"]), "raw")

    def _stray_nvram(self, root_pool: str) -> str | None:
        path = self._domain.nvram()
        is_ours = path and path.endswith(".nvram") and "owner" in self._record and os.access(path, os.R_OK)
        is_stray = path and self._storage.pool_of(path) not in (None, self._volumes.files_pool(root_pool))
        return path if is_ours and is_stray else None

    def _spare_nvram(self) -> None:
        for volume in [v for v in self._record["volumes"] if v["role"] == "export" and v.get("provisional")]:
            if volume["path"] == self._domain.nvram():
                self._volumes.give_up(volume)
