"""The libvirt driver."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from pulumi_salt_host.core.context import MinionContext
from pulumi_salt_host.core.task import Task
from pulumi_salt_host.drivers.libvirt.bindings import libvirt
from pulumi_salt_host.drivers.libvirt.declaration import RULES
from pulumi_salt_host.drivers.libvirt.domain import StoppedDomain, look_up
from pulumi_salt_host.drivers.libvirt.guest import LibvirtGuest
from pulumi_salt_host.drivers.libvirt.hypervisor import Hypervisor
from pulumi_salt_host.drivers.libvirt.view import read_guest
from pulumi_salt_host.guests.records import FileRecords, Record, Records, new_record
from pulumi_salt_host.guests.volumes import check_root_size
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import FileUse, GuestView, HostDescription, Intent, SharedFile
from pulumi_salt_host.protocol.properties import GuestProperties
from pulumi_salt_host.protocol.survey import Capacity
from pulumi_salt_host.storage.image_reading import DISKS, read_through

# So that guests whose agents hang are waited for side by side. libvirt has 20 workers for all its clients.
_READERS = 8
_STOPPED = libvirt.VIR_CONNECT_LIST_DOMAINS_SHUTOFF | libvirt.VIR_CONNECT_LIST_DOMAINS_NO_MANAGEDSAVE


class LibvirtDriver:
    """For one task, since a slow call holds up others on its connection."""

    name = "libvirt"
    rules = RULES

    def __init__(self, context: MinionContext) -> None:
        self.context = context
        self._hypervisor = Hypervisor(context)
        self.host_fingerprint = self._hypervisor.host_fingerprint
        self.records: Records = FileRecords(context.state_folder, self.name)

    def describe(self) -> HostDescription:
        return {
            "driver": self.name,
            "machine": self.host_fingerprint,
            "defaults": {"storagePool": self._hypervisor.default_pool, "nics": [{"network": "default"}]},
            "templates": [],
            "pools": sorted(self._hypervisor.storage.folders),
            "networks": self._hypervisor.networks(),
            "bridges": self._hypervisor.bridges(),
            "masters": list(self.context.masters),
        }

    def capacity(self) -> Capacity:
        _, memory, threads, *_ = self._hypervisor.connection.getInfo()
        return {"vcpus": threads, "memory": memory, "pools": self._hypervisor.storage.pools()}

    def profile_of(self, wanted: GuestProperties) -> GuestProperties:
        """Profiles are for containers."""
        return {}

    def inventory(self, task: Task) -> Iterator[tuple[str, GuestView | HostError, Record | None]]:
        def read(guest_id: str) -> tuple[str, GuestView | HostError, Record | None] | None:
            try:
                record = self.records.load(guest_id)
                known = record or new_record(guest_id, self.name)
                # It may have been deleted since the listing.
                with suppress(libvirt.libvirtError):
                    if handle := stopped.get(guest_id):
                        domain = StoppedDomain(handle, self._hypervisor.deadlines, guest_id in autostarted)
                        return guest_id, read_guest(domain, known, self._hypervisor.storage), record
                guest = self.guest(known, task)
                return (guest_id, guest.view(), record) if guest.exists() else None
            except (libvirt.libvirtError, HostError, OSError) as error:
                return guest_id, self.explain(error) or HostError(Code.FAILED, str(error)), None

        def listed(flags: int) -> dict[str, libvirt.virDomain]:
            return {domain.UUIDString(): domain for domain in self._hypervisor.connection.listAllDomains(flags)}

        self._hypervisor.images.protect_all()
        ids, stopped, autostarted = map(listed, (0, _STOPPED, libvirt.VIR_CONNECT_LIST_DOMAINS_AUTOSTART))
        with ThreadPoolExecutor(_READERS) as readers:
            yield from filter(None, readers.map(read, ids))

    def id_of(self, name: str) -> str | None:
        found = look_up(self._hypervisor.connection.lookupByName, name)
        return str(found.UUIDString()) if found else None

    def check_image(self, intent: Intent, task: Task) -> None:
        check_root_size(intent, read_through(intent["wanted"], self.context, DISKS, task).size)

    def file_users(self, files: list[SharedFile]) -> dict[str, FileUse]:
        return self._hypervisor.sharing.answer(files, self._hypervisor.usage())

    def guest(self, record: Record, task: Task) -> LibvirtGuest:
        return LibvirtGuest(self._hypervisor, self.records, record, task)

    def explain(self, error: Exception) -> HostError | None:
        if isinstance(error, HostError):
            return error
        if isinstance(error, libvirt.libvirtError):
            return HostError(Code.FAILED, f"libvirt: {error}")
        return HostError(Code.FAILED, str(error)) if isinstance(error, OSError) else None

    def close(self) -> None:
        self._hypervisor.close()
