"""A server's volumes. Nova lists one from when it is asked to attach it, so only Cinder tells whether that worked."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial

from pulumi_salt_host.core.task import Task
from pulumi_salt_host.drivers.nova.actions import Actions
from pulumi_salt_host.drivers.nova.cinder import Cinder, servers_of
from pulumi_salt_host.drivers.nova.declaration import GIB, RECORD_PREFIX
from pulumi_salt_host.drivers.nova.ports import DETACH_SECONDS
from pulumi_salt_host.drivers.nova.servers import Servers, mark_of
from pulumi_salt_host.drivers.nova.view import data_volumes, root_volume
from pulumi_salt_host.drivers.nova.volume_notes import note_of
from pulumi_salt_host.guests.records import Record, Volume
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.properties import VirtualMachineDisk

# On a volume from when it is made until a record has it. A later attempt takes such a volume up.
_UNRECORDED = f"{RECORD_PREFIX}unrecorded"


class Disks:
    def __init__(self, cinder: Cinder, servers: Servers, actions: Actions, record: Record, task: Task) -> None:
        self._task = task
        self._cinder = cinder
        self._servers = servers
        self._actions = actions
        self._record = record

    def check(self, disks: Sequence[VirtualMachineDisk], holder: str) -> list[str]:
        """Returns a problem for each that a server other than `holder` has, and may yet let go of."""
        held, old = [], self._servers.find(holder) if holder not in ("", self._record["id"]) else None
        doomed = {volume["id"] for volume in old.volumes if volume.get("delete_on_termination")} if old else ()
        for disk in disks:
            self._cinder.check_type(disk.get("storagePool"), "disks")
            if not (volume_id := disk.get("path")):
                continue
            if volume_id in doomed:
                raise HostError(Code.INVALID, f"disks: {volume_id} is deleted with the old server; give a copy")
            if not (volume := self._cinder.find(volume_id)):
                raise HostError(Code.INVALID, f'disks: the cloud has no volume with the id "{volume_id}"')
            for server_id in () if volume["multiattach"] else sorted(servers_of(volume) - {holder}):
                server = self._servers.find_even_if_deleted(server_id)
                if server and server.state == "soft-delete":
                    cure = f"run `openstack server delete --force {server_id}`"
                    raise HostError(Code.INVALID, f"disks: a deleted server still has the volume {volume_id}; {cure}")
                held.append(f"disks: another server has the volume {volume_id}; detach it there")
        return held

    def provide(self, disk: VirtualMachineDisk, server_name: str, zone: str) -> str:
        """Its id, which the record has from then on."""
        if "path" in disk:
            self._record.setdefault("diskNames", {})[disk["path"]] = disk["name"]
            return disk["path"]
        for own in (own for own in data_volumes(self._record).values() if own["name"] == disk["name"]):
            if self._cinder.find(own["path"]):
                return own["path"]
            self._record["volumes"].remove(own)
        mark = f"{mark_of(self._record)} {disk['name']}"
        earlier = (
            volume["id"]
            for volume in self._cinder.marked(_UNRECORDED, mark)
            if volume["status"] in ("available", "creating")
            and volume["size"] * GIB == disk["size"]
            and disk.get("storagePool") in (None, volume["volume_type"])
        )
        volume_id = next(earlier, None) or self._cinder.begin(
            disk["size"],
            {_UNRECORDED: mark},
            name=f"{server_name}-{disk['name']}",
            volume_type=disk.get("storagePool"),
            # Some clouds attach no volume of another zone.
            availability_zone=zone if zone and self._cinder.has_zone(zone) else None,
        )
        own = Volume(role="data", name=disk["name"], path=volume_id)
        self._record["volumes"].append(own)
        try:
            self._cinder.await_made(self._task, volume_id)
        except HostError as error:
            if error.code is Code.FAILED:
                self._delete(own)
            raise
        return volume_id

    def note_recorded(self, volume_ids: Collection[str]) -> None:
        for volume_id in data_volumes(self._record).keys() & volume_ids:
            self._cinder.drop_metadata(volume_id, _UNRECORDED)

    def add(self, disk: VirtualMachineDisk) -> None:
        server = self._actions.server()
        volume_id = self.provide(disk, server.values["name"], server.values["OS-EXT-AZ:availability_zone"])
        self._servers.save(self._record)
        self.note_recorded([volume_id])
        self._actions.call("POST", "os-volume_attachments", body={"volumeAttachment": {"volumeId": volume_id}})
        self._await(volume_id, "attaching a volume")
        if not self._is_attached(volume_id):
            raise HostError(Code.FAILED, f"Nova could not attach the volume {volume_id}; try again")

    def remove(self, volume_id: str, is_deleted: bool) -> None:
        if is_deleted:
            data_volumes(self._record)[volume_id]["provisional"] = True
            self._servers.save(self._record)
        self._detach(volume_id)
        self._record.get("diskNames", {}).pop(volume_id, None)
        self.tidy()

    def rename(self, volume_id: str, name: str) -> None:
        if own := data_volumes(self._record).get(volume_id):
            own["name"] = name
        else:
            self._record.setdefault("diskNames", {})[volume_id] = name

    def grow(self, name: str | None, size: int) -> None:
        """Without a name, the root."""
        own = (path for path, volume in data_volumes(self._record).items() if volume["name"] == name)
        self._cinder.grow(self._task, next(own) if name else root_volume(self._actions.server(), self._record), size)

    def settle(self) -> None:
        """Nova goes on with what a run that was killed has asked for."""
        # One that found no host keeps its volumes reserved until it is deleted.
        for volume in () if (server := self._actions.server()).state == "error" else server.volumes:
            self._await(volume["id"], "waiting for a volume")
        # Or a later create would take one that has been in use for its own.
        own = filter(None, map(self._cinder.find, data_volumes(self._record)))
        self.note_recorded([volume["id"] for volume in own if _UNRECORDED in volume["metadata"]])

    def tidy(self) -> None:
        for own in [own for own in self._record["volumes"] if own.get("provisional")]:
            if self._is_listed(own["path"]):
                del own["provisional"]
            else:
                self._delete(own)
            self._servers.save(self._record)

    def check_deletion(self) -> None:
        server = self._actions.server()
        root = server.volumes[0]["id"] if not server.image_id and len(server.volumes) == 1 else ""
        for volume in (volume for volume in server.volumes if volume.get("delete_on_termination")):
            is_resource = (found := self._cinder.find(volume["id"])) and note_of(found)
            if is_resource or volume["id"] not in (root, root_volume(server, self._record)):
                cure = "detach it, or run `openstack server volume set --preserve-on-termination`"
                raise HostError(Code.REFUSED, f"Nova would delete the volume {volume['id']} with the server; {cure}")

    def detach_all(self) -> None:
        """A cloud that keeps deleted servers for a while would keep their volumes too."""
        server = self._actions.server()
        for volume in () if server.state == "error" else server.volumes:
            try:
                if not volume.get("delete_on_termination"):
                    self._detach(volume["id"])
            except HostError as error:
                # Nova refuses it for a root.
                if error.code is Code.UNREACHABLE or server.image_id:
                    raise

    def delete(self, disposable: Collection[str], has_server: bool) -> None:
        """While it `has_server`, it leaves those that are attached."""
        for own in [own for own in data_volumes(self._record).values() if own["name"] in disposable]:
            if has_server and self._is_listed(own["path"]):
                continue
            with suppress(HostError):
                self._actions.wait("detaching a volume", partial(self._is_detached, own["path"]))
            self._delete(own)

    def _delete(self, own: Volume) -> None:
        """One that Cinder refuses is let go of, or a later update would delete it without a word."""
        try:
            self._cinder.delete(self._task, own["path"])
        except HostError as error:
            if error.code is not Code.INVALID:
                raise
            self._task.notes.append(
                f"the volume {own['path']} is kept, since it has snapshots or another server has it"
            )
        self._record["volumes"].remove(own)

    def _detach(self, volume_id: str) -> None:
        self._actions.call("DELETE", "os-volume_attachments", volume_id)
        self._await(volume_id, "detaching a volume")
        if self._is_attached(volume_id):
            raise HostError(
                Code.FAILED,
                f"the server did not let go of the volume {volume_id}; unmount the volume inside the server",
            )
        self._actions.wait("detaching a volume", lambda: not self._is_listed(volume_id))

    def _await(self, volume_id: str, status: str) -> None:
        def is_settled() -> bool:
            # A shelved server's volumes are reserved for as long as it is.
            passing = ("attaching", "detaching", *(() if "shelved" in self._actions.server().state else ["reserved"]))
            return (self._cinder.find(volume_id) or {}).get("status") not in passing

        self._actions.wait(status, is_settled, DETACH_SECONDS)

    def _is_listed(self, volume_id: str) -> bool:
        return any(volume["id"] == volume_id for volume in self._actions.server().volumes)

    def _is_detached(self, volume_id: str) -> bool:
        return not self._is_attached(volume_id)

    def _is_attached(self, volume_id: str) -> bool:
        volume = self._cinder.find(volume_id)
        return self._record["id"] in servers_of(volume) or bool(volume and volume["status"] == "reserved")
