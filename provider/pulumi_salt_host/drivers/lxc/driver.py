"""The LXC driver."""

import shutil
from collections.abc import Iterable, Iterator

from pulumi_salt_host.core.bridges import Link
from pulumi_salt_host.core.context import machine_memory, machine_threads
from pulumi_salt_host.core.files import file_name
from pulumi_salt_host.core.notes import FileNotes, Notes
from pulumi_salt_host.core.task import Task
from pulumi_salt_host.drivers.lxc import networks, nics, profiles
from pulumi_salt_host.drivers.lxc.building import lower_root
from pulumi_salt_host.drivers.lxc.guest import LxcGuest
from pulumi_salt_host.drivers.lxc.host import LxcHost
from pulumi_salt_host.drivers.lxc.owners import IdMap
from pulumi_salt_host.drivers.lxc.root import Root
from pulumi_salt_host.drivers.lxc.view import read_guest
from pulumi_salt_host.guests.driver import Driver
from pulumi_salt_host.guests.file_records import FileRecords
from pulumi_salt_host.guests.networks import borrowed_networks
from pulumi_salt_host.guests.records import Record, new_record
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import SOURCES, GuestView, HostDescription, Intent
from pulumi_salt_host.protocol.properties import GuestProperties
from pulumi_salt_host.protocol.survey import Capacity, Pool
from pulumi_salt_host.storage.archives import POOL
from pulumi_salt_host.storage.formats import MIB
from pulumi_salt_host.storage.image_probing import probe
from pulumi_salt_host.storage.image_reading import ARCHIVES, PROBED_ARCHIVES, read_through


class LxcDriver(Driver):
    def connect(self) -> None:
        self.host = LxcHost(self.context)
        self.host_fingerprint = self.host.fingerprint
        self._place = f"{self.name}-{file_name(str(self.host.path.resolve()))}"
        self.records = FileRecords(self.context.state_folder, self._place)

    def notes(self, kind: str) -> Notes:
        return FileNotes(self.context.state_folder / "objects" / self._place / kind)

    def describe(self) -> HostDescription:
        usual = nics.nics_of(self.host.defaults, new_record("", self.name)).values()
        return {
            **self.offering({"nics": [{"bridge": nic["bridge"]} for nic in usual if "bridge" in nic]}),
            "networks": borrowed_networks(self),
            "bridges": self.host.bridges(),
            "templates": self.host.templates(),
        }

    def capacity(self) -> Capacity:
        usage = shutil.disk_usage(self.host.path)
        pool: Pool = {"name": str(self.host.path), "size": usage.total // MIB, "free": usage.free // MIB}
        return {"vcpus": machine_threads(), "memory": machine_memory(), "pools": [pool]}

    def profile_of(self, wanted: GuestProperties) -> GuestProperties:
        found = profiles.container_profile(self.host.context, wanted)
        network = wanted.get("networkProfile") or found.get("networkProfile")
        if network and "nics" not in wanted:
            found["nics"] = profiles.network_profile(self.host.context, network)
        return found

    def inventory(self, task: Task) -> Iterator[tuple[str, GuestView | HostError, Record | None]]:
        for guest_id, container in self.host.containers().items():
            try:
                record = self.records.load(guest_id)
                yield guest_id, read_guest(container, record or new_record(guest_id, self.name)), record
            except (HostError, OSError) as error:
                yield guest_id, HostError(Code.FAILED, str(error)), None

    def id_of(self, name: str) -> str | None:
        return next((key for key, container in self.host.containers().items() if container.name == name), None)

    def check_image(self, intent: Intent, task: Task) -> None:
        wanted = intent["wanted"]
        if "image" in wanted:
            read_through(wanted, self.host.context, ARCHIVES, task)
        self._check_clone(wanted)

    def probe_image(self, intent: Intent, before: GuestProperties, task: Task) -> None:
        wanted: GuestProperties = {**profiles.container_profile(self.context, intent["wanted"]), **intent["wanted"]}
        if not any(source in wanted for source in SOURCES):
            wanted = {**before, **wanted}
        is_cached = "imageChecksum" in wanted and any(self.host.images.copies(wanted["imageChecksum"], POOL))
        # The copy may go with the guest that is replaced.
        if "image" in wanted and (intent.get("replaces") or not is_cached):
            probe(wanted, self.context, PROBED_ARCHIVES, task)
        if "template" in wanted:
            for name, reason in self.declaration.host_problems({"template": wanted["template"]}, self.describe()):
                raise HostError(Code.INVALID, f"{name}: {reason}")
        if "cloneFrom" in wanted and wanted["cloneFrom"] not in task.known.get("upcoming", []):
            self._check_clone({**before, **wanted})

    def _check_clone(self, wanted: GuestProperties) -> None:
        if "cloneFrom" in wanted:
            source = self.host.stopped_source(wanted["cloneFrom"])
            if source.name == wanted.get("name"):
                raise HostError(Code.INVALID, "cloneFrom: that is the container itself; name another")
            Root.required(source.config(), "cloneFrom")
            if wanted.get("backingStore") == "OVERLAY":
                lower_root(source, wanted.get("unprivileged", bool(IdMap.of(self.host.defaults).ranges)))

    def guest(self, record: Record, task: Task) -> LxcGuest:
        return LxcGuest(self.host, self.records, record, task, networks.HostNetworks(self, task))

    def reconnect(self, name: str, own_bridge: str | None, link: Link, is_another: bool, task: Task) -> None:
        networks.reconnect(self.host.containers(), self.records, name, own_bridge, link, is_another, task)

    def warnings(self) -> Iterable[str]:
        return filter(None, [self.host.closed_to_unprivileged()])
