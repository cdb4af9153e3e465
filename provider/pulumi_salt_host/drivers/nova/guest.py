"""Changes and deletes one server in a cloud."""

import copy
import uuid
from collections.abc import Collection

from pulumi_salt_host.drivers.nova import user_data
from pulumi_salt_host.drivers.nova.actions import HARD_REBOOT
from pulumi_salt_host.drivers.nova.catalog import usable_image
from pulumi_salt_host.drivers.nova.launching import Launching
from pulumi_salt_host.drivers.nova.power import ServerPower
from pulumi_salt_host.drivers.nova.rebuilding import expect_new_key, given_user_data, new_origin
from pulumi_salt_host.drivers.nova.servers import Server, as_metadata
from pulumi_salt_host.drivers.nova.view import (
    addresses_by_mac,
    data_volumes,
    declared_of,
    floating_addresses,
    image_of,
    root_volume,
    runs_with_unread_key,
)
from pulumi_salt_host.guests.driver import Migration
from pulumi_salt_host.guests.records import Origin
from pulumi_salt_host.plan.changes import REBUILD_KINDS, RESIZE_KINDS, Change, Kind
from pulumi_salt_host.plan.differences import assumed_properties
from pulumi_salt_host.plan.nics import static_addresses
from pulumi_salt_host.plan.planner import Plan
from pulumi_salt_host.protocol.concealing import reveal
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import Intent
from pulumi_salt_host.protocol.properties import GuestNic


class NovaGuest(Launching, ServerPower):
    _rebuild: tuple[Origin, str | None] | None = None
    _groups_of_new_nics: list[str] | None = None
    _owed_floating_ip: tuple[str, list[GuestNic]] | None = None

    @property
    def migration(self) -> Migration:
        raise HostError(Code.REFUSED, "a server cannot leave its cloud; set hostUpdatePolicy to REPLACE")

    def exists(self) -> bool:
        """Nova goes on with what a run that was killed has asked for, so that is awaited."""

        def is_at_rest() -> bool:
            return not ((server := self._servers.find(self.record["id"])) and server.is_busy)

        self._actions.wait("waiting for Nova", is_at_rest, self._task.timeout or 3600, harmless=True)
        return self._servers.find(self.record["id"]) is not None

    def adopt(self) -> None:
        """None of its volumes becomes ours."""

    def check(self, plan: Plan, intent: Intent) -> None:
        server, wanted = self._actions.server(), intent["wanted"]
        if server.state == "error" and not plan.changes(Kind.RESTORE, *REBUILD_KINDS):
            raise HostError(Code.FAILED, f"Nova has the server in ERROR ({server.fault}). {HARD_REBOOT}")
        if server.state == "resized" and "owedPower" not in self.record:
            raise HostError(
                Code.REFUSED,
                "a resize of the server that was started by hand awaits confirmation; "
                "run `openstack server resize confirm` or `openstack server resize revert`",
            )
        if "shelved" in server.state and not plan.changes(Kind.START):
            for change in plan.changes(Kind.DISK_ADD, Kind.DISK_DELETE, Kind.NIC_ADD, Kind.NIC_ADDRESS, Kind.PROPERTY):
                raise HostError(
                    Code.REFUSED,
                    f"{change.property}: the provider cannot record this change in the metadata of a shelved server; "
                    "unshelve the server, or set powerState to RUNNING",
                )
        foreign = floating_addresses(server) - {self.record.get("floatingIp", {}).get("address")}
        for nic in (change.after for change in plan.changes(Kind.NIC_ADDRESS) if change.before):
            for address in foreign & {*addresses_by_mac(server)[nic["mac"]]} if self._loses_ipv4(nic) else ():
                cure = "give that address as floatingIp first, or disassociate it"
                raise HostError(
                    Code.REFUSED, f"nics: the floating address {address} leads to the NIC's old address; {cure}"
                )
        for problem in self._disks.check([change.after for change in plan.changes(Kind.DISK_ADD)], server.id):
            self._task.notes.append(problem)
        for change in plan.changes(Kind.DISK_DELETE):
            self._cinder.require_no_snapshots(change.before["path"])
        self._ports.check(self._links(c.after for c in plan.changes(Kind.NIC_ADD, Kind.NIC_ADDRESS)), server.id)
        if plan.changes(Kind.SECURITY_GROUPS, Kind.NIC_ADD, Kind.NIC_REMOVE) and wanted.get("securityGroups"):
            links = self._links(wanted["nics"]) if "nics" in wanted else []
            networks = [key for _, key in links] or [port["network_id"] for port in self._ports.of_server()]
            self._ports.check_groups(wanted["securityGroups"], networks)
        if any(change.property == "floatingIp" and change.after for change in plan.changes(Kind.PROPERTY)):
            self._floating.check(wanted["floatingIp"], server.id)
        if plan.changes(*REBUILD_KINDS):
            after = copy.deepcopy(self.record)
            after["properties"]["sshKeys"] = wanted.get("sshKeys", after["properties"].get("sshKeys", []))
            expect_new_key(after, self._context.masters)
            user_data.encoded(given_user_data(self.record, wanted) or "", after)

    def prepare(self, plan: Plan, intent: Intent) -> None:
        wanted = intent["wanted"]
        if plan.changes(Kind.FLAVOR):
            self._flavor_id(intent)
        if self._actions.server().state == "resized":
            self._actions.conclude_resize(must_run=self.record["owedPower"] == "RUNNING")
        self._disks.settle()
        if plan.changes(Kind.NIC_ADD):
            # Now, since the NIC that has them may be removed first. Without any, Neutron gives the default.
            usual = self.record.get("owedGroups", self.view()["properties"]["securityGroups"] or None)
            self._groups_of_new_nics = groups = wanted.get("securityGroups", usual)
            if groups is not None and plan.changes(Kind.NIC_REMOVE):
                self.record["owedGroups"] = groups
        if "owedGroups" in self.record:
            self.record["owedGroups"] = wanted.get("securityGroups", self.record["owedGroups"])
        if changes := plan.changes(*REBUILD_KINDS):
            before = reveal(assumed_properties(self.view(), intent), wanted)
            image_id = image_of(self._actions.server(), self.record)
            # The same image as before, even if another has its name by now.
            if any(change.kind is Kind.IMAGE for change in changes) or wanted.get("image") != before.get("image"):
                image_id = usable_image(self._cloud, self._catalog(), wanted.get("image", image_id))["id"]
            origin = new_origin({"image": image_id, **before, **wanted}, image_id)
            self._rebuild = origin, given_user_data(self.record, wanted)

    def apply(self, change: Change, intent: Intent) -> None:
        match change.kind:
            case Kind.FLAVOR:
                self._resize(intent)
            case Kind.DISK_GROW if change.property == "disks":
                self._disks.grow(change.disk, change.after)
            case Kind.DISK_GROW if change.property == "rootDiskSize" and not self._actions.server().image_id:
                self._disks.grow(None, change.after)
            case kind if kind in RESIZE_KINDS or change.property in ("rootDiskSize", "ephemeralDiskSize"):
                # The flavor has brought it.
                pass
            case Kind.RESTORE:
                self._rebuilding.from_snapshot(change.after, self.snapshots.origin(change.after))
            case Kind.RENAME:
                self._actions.call("PUT", body={"server": {"name": change.after}})
            case Kind.PROPERTY if change.property == "floatingIp":
                self._owed_floating_ip = change.after, intent["wanted"].get("nics", [])
            case Kind.NIC_ADD:
                self._ports.add(*self._links([change.after])[0], self._groups_of_new_nics)
            case Kind.NIC_REMOVE:
                self._free_of_floating_ip(change.before["mac"], intent)
                self._ports.remove(change.before["mac"])
            case Kind.NIC_RENAME:
                self.record["nics"].setdefault(mac := change.after["mac"], {"mac": mac})["name"] = change.after["name"]
            case Kind.NIC_ADDRESS:
                # A new one has come with them.
                if change.before:
                    if self._loses_ipv4(change.after):
                        self._free_of_floating_ip(change.after["mac"], intent)
                    self._ports.readdress(change.after)
            case Kind.DISK_ADD:
                self._disks.add(change.after)
            case Kind.DISK_DETACH | Kind.DISK_DELETE:
                self._disks.remove(change.before["path"], is_deleted=change.kind is Kind.DISK_DELETE)
            case Kind.DISK_RENAME:
                self._disks.rename(change.before["path"], change.after["name"])
            case Kind.METADATA:
                self._actions.call("PUT", "metadata", body={"metadata": change.after | as_metadata(self.record)})
            case Kind.SECURITY_GROUPS:
                self._ports.set_groups(change.after)
            case _:
                raise HostError(Code.REFUSED, f"Nova cannot do this: {change.summary}")

    def rebuild(self) -> None:
        assert self._rebuild
        self._rebuilding.from_image(*self._rebuild, self._context.masters)

    def origin_in_snapshot(self, name: str) -> Origin:
        return self.snapshots.origin(name)

    def publish_settings(self) -> None:
        """What must wait until it has its NICs."""
        if "owedGroups" in self.record and self._ports.of_server():
            self._ports.set_groups(self.record["owedGroups"])
            del self.record["owedGroups"]
        if self._owed_floating_ip:
            (given, nics), self._owed_floating_ip = self._owed_floating_ip, None
            order = [network_id for _, network_id in self._links(nics)]
            ports = self._ports.of_server()
            ports.sort(key=lambda port: order.index(port["network_id"]) if port["network_id"] in order else len(order))
            self._floating.converge(given, ports)
            self._servers.save(self.record)

    def start_minion(self) -> None:
        if self.record.get("minionKey", {}).get("public") == "":
            self._rebuilding.read_key()

    def tidy(self) -> None:
        if (server := self._actions.server()).state != "error":
            self.record.pop("formerOrigin", None)
            found: Origin = {"declared": declared_of(server, self.record), "imageId": image_of(server, self.record)}
            self.record["origin"].update(found)
        if root := root_volume(server, self.record):
            self.record["rootVolume"] = root
        if runs_with_unread_key(server, self.record):
            self.record["away"] = True
        self._disks.tidy()

    def addresses(self) -> list[str]:
        live = self.view()["properties"]
        is_reached = "floatingIpAddress" in live and live["ipAddresses"]
        return [*([live["floatingIpAddress"]] if is_reached else []), *live["ipAddresses"]]

    def console_log(self) -> bytes:
        return self._rebuilding.console().encode()

    def check_deletion(self) -> None:
        self._disks.check_deletion()
        if self._actions.server().state == "resized":
            self._actions.perform("confirming a resize", "confirmResize")

    def export_image(self) -> str | None:
        if not (server := self._servers.find(self.record["id"])):
            return None
        earlier = [volume for volume in self.record["volumes"] if volume["role"] == "export"]
        if self.record.get("deleting") and earlier:
            return f"the cloud's image {earlier[-1]['path']}"
        name = f"{server.values['name']}-{uuid.uuid4().hex[:8]}"
        image_id = self.snapshots.make_image(name, "keeping an image of it")
        self.record["volumes"].append({"role": "export", "path": image_id})
        return f"the cloud's image {image_id}"

    def delete(self, disposable: Collection[str]) -> None:
        """The server goes last, since it has the record."""
        retained = [path for path, own in data_volumes(self.record).items() if own["name"] not in disposable]
        if server := self._servers.find(self.record["id"]):
            self._disks.settle()
            self._disks.detach_all()
            self._disks.delete(disposable, has_server=True)
            self._floating.release(self._ports.of_server())
            self._ports.delete_own()
            self._cloud.compute.delete("servers", server.id)
            self._actions.wait("deleting it", lambda: self._servers.find(server.id) is None, 600)
        self._ports.delete_left_over()
        self._disks.delete(disposable, has_server=False)
        self._task.notes += [f"the volume {path} is kept" for path in retained]

    def _loses_ipv4(self, nic: GuestNic) -> bool:
        has = addresses_by_mac(self._actions.server()).get(nic["mac"], [])
        return any(fixed.version == 4 and str(fixed.ip) not in has for fixed in static_addresses(nic))

    def _free_of_floating_ip(self, mac: str, intent: Intent) -> None:
        """Neutron changes no address that a floating one leads to. That is put back once the NICs are as wanted."""
        floating = self.record.get("floatingIp", {})
        if floating.get("address") in addresses_by_mac(self._actions.server()).get(mac, []):
            self._owed_floating_ip = self._owed_floating_ip or (floating["given"], intent["wanted"]["nics"])
            self._floating.disassociate()

    def _resize(self, intent: Intent) -> None:
        wanted = intent["wanted"]

        def is_resized(server: Server) -> bool:
            found = server.flavor["original_name"], server.flavor["vcpus"], server.flavor["ram"]
            return found == (intent["flavorName"], wanted["vcpus"], wanted["memory"])

        self._actions.resize(self._flavor_id(intent), is_resized)
