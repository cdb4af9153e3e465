"""libvirt's virtual networks."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, cast
from xml.etree.ElementTree import Element

from pulumi_salt_host.core import bridges
from pulumi_salt_host.core.bridges import Link
from pulumi_salt_host.core.files import file_name
from pulumi_salt_host.core.noted_objects import NotedObjects
from pulumi_salt_host.core.task import Task
from pulumi_salt_host.drivers.libvirt import networks_dhcp, networks_machines, networks_xml
from pulumi_salt_host.drivers.libvirt.bindings import libvirt
from pulumi_salt_host.drivers.libvirt.markup import element, parse, render
from pulumi_salt_host.drivers.libvirt.networks_machines import MachineNic
from pulumi_salt_host.guests import reservations
from pulumi_salt_host.guests.networks import Reservation, User, joined_guests, reconnect_joined, shown_name
from pulumi_salt_host.plan import networks as plan
from pulumi_salt_host.plan.addresses import stranded
from pulumi_salt_host.plan.networks import Network
from pulumi_salt_host.protocol.addresses import NetworkOffer
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.properties import GuestNic, NetworkProperties
from pulumi_salt_host.protocol.words import nearest, quoted

if TYPE_CHECKING:
    from pulumi_salt_host.drivers.libvirt.driver import LibvirtDriver

_INACTIVE = libvirt.VIR_NETWORK_XML_INACTIVE
_NOT_DEFINED = ("autostart", "active", "pendingChanges", "secretPaths")


def _named(names: Iterator[str]) -> list[str]:
    return [f'the guest "{name}"' for name in sorted(set(names))]


def _if_any(find: Callable[[str], Any], key: str) -> Any:
    """None only if libvirt itself says that there is no such network."""
    try:
        return find(key)
    except libvirt.libvirtError as error:
        if error.get_error_code() == libvirt.VIR_ERR_NO_NETWORK:
            return None
        raise


class Networks(NotedObjects[NetworkProperties]):
    noun = "network"
    properties_type = NetworkProperties

    def __init__(self, driver: "LibvirtDriver", task: Task) -> None:
        super().__init__(driver.notes("Network"))
        self._driver = driver
        self._hypervisor = driver.hypervisor
        self._connection = driver.hypervisor.connection
        self._task = task

    def found(self) -> dict[str, NetworkProperties]:
        found = {}
        for handle in self._connection.listAllNetworks():
            try:
                found[handle.UUIDString()] = cast(NetworkProperties, self._read(handle))
            except libvirt.libvirtError as error:
                # It may have been deleted since the listing.
                if error.get_error_code() != libvirt.VIR_ERR_NO_NETWORK:
                    raise
        return found

    def validate(self, wanted: NetworkProperties) -> None:
        self._check(None, {}, wanted)

    def validate_update(self, object_id: str, live: NetworkProperties, wanted: NetworkProperties) -> list[str]:
        after, handle = plan.applicable(wanted), self._handle(object_id)
        self._check(object_id, live, after)
        renumbered = networks_dhcp.losing_leases(handle, live, after)
        if not (plan.cuts_off(live, after) or plan.moved_gateways(live, after) or renumbered):
            return []
        users = self._users(live)
        self._check_users(users, live, after)
        # The guests of a network that has stopped are cut off already.
        is_cut = plan.cuts_off(live, after) and handle.isActive()
        return _named(user.name for user in users if user.is_up and (is_cut or user.nic.get("mac") in renumbered))

    def converge(self, object_id: str, live: NetworkProperties | None, wanted: NetworkProperties) -> None:
        after, owed = plan.applicable(wanted), self.note(object_id)["details"]
        before: Network = live or after
        # Guests may still run on one that was deleted by hand.
        if plan.needs_restart(before, after) or not before.get("active") or not live:
            is_another = self._as_guests_see(before) != self._as_guests_see(after)
            self._note(object_id, unplugged=True, isAnother=is_another or owed.get("isAnother", False))
        try:
            with reservations.networks_lock(self._task):
                self._define_and_start(object_id, live or {}, after)
        except Exception:
            # A second failure must not hide the first.
            with suppress(HostError, libvirt.libvirtError):
                self._reconnect(object_id, before)
            raise
        self._reconnect(object_id, before)
        with reservations.networks_lock(self._task):
            for address, reservation in reservations.on_host(self._driver).items():
                # A reservation that is in the way stops only its own guest's updates.
                with suppress(HostError):
                    if reservation["network"] == wanted["name"]:
                        self.reserve(address, reservation)

    def remove(self, object_id: str) -> None:
        if handle := self._look_up(object_id):
            is_persistent = handle.isPersistent()
            if handle.isActive():
                handle.destroy()
            if is_persistent:
                handle.undefine()

    def users(self, object_id: str) -> list[str]:
        handle = self._look_up(object_id)
        return _named(user.name for user in self._users(self._read(handle))) if handle else []

    def link(self, name: str) -> Link:
        return networks_xml.link_of(parse(self._by_name(name).XMLDesc(0)))

    def is_active(self, name: str) -> bool:
        return bool(self._by_name(name).isActive())

    def offer(self, name: str) -> NetworkOffer:
        handle = self._by_name(name)
        root, network, ours = parse(handle.XMLDesc(0)), self._read(handle), reservations.on_host(self._driver)
        ranges = {f: networks_xml.dhcp_range(root, f) or plan.range_of(network, f) for f in plan.FAMILIES}
        in_use = {str(address.ip): "" for address, _ in bridges.own_addresses()}
        in_use |= networks_dhcp.reserved(root) | networks_dhcp.leased(handle)
        return {
            "properties": cast(NetworkProperties, network),
            "ranges": {family: found for family, found in ranges.items() if found},
            # The ledger has ours, for as long as their guests exist.
            "inUse": {a: mac for a, mac in in_use.items() if not (a in ours and ours[a]["mac"] == mac)},
            "reserved": {a: mac for a, mac in networks_dhcp.reserved(root).items() if a not in ours},
        }

    def reserve(self, address: str, reservation: Reservation) -> None:
        if handle := _if_any(self._connection.networkLookupByName, reservation["network"]):
            networks_dhcp.set_entries(handle, address, reservation, is_wanted=True)

    def release(self, address: str, reservation: Reservation) -> None:
        if handle := _if_any(self._connection.networkLookupByName, reservation["network"]):
            networks_dhcp.end_lease(handle, address, reservation["mac"])
            networks_dhcp.set_entries(handle, address, reservation, is_wanted=False)

    def _by_name(self, name: str) -> Any:
        if handle := _if_any(self._connection.networkLookupByName, name):
            return handle
        hint = nearest(name, self._hypervisor.networks())
        raise HostError(Code.ABSENT, f'nics: the host has no network "{name}"; make it, or name another. {hint}')

    def _look_up(self, object_id: str) -> Any:
        return _if_any(self._handle, object_id)

    def _handle(self, object_id: str) -> Any:
        return self._connection.networkLookupByUUIDString(object_id)

    def _usual_bridge(self, name: str) -> str:
        """The same each time that the network is made, since containers have it in their configs."""
        return f"virbr-{file_name(f'{self._driver.host_fingerprint} {name}')[:8]}"

    def _link(self, network: Network) -> Link:
        bridge = network.get("bridge") or ("" if plan.is_bridged(network) else self._usual_bridge(network["name"]))
        is_open_vswitch = plan.is_bridged(network) and self._hypervisor.is_open_vswitch({"bridge": bridge})
        return Link(bridge, is_open_vswitch, network.get("vlan", 0))

    def _own_bridge(self, network: Network) -> str | None:
        return None if plan.is_bridged(network) else self._link(network).bridge

    def _as_guests_see(self, network: Network) -> object:
        return plan.own_gateways(network), self._link(network) if plan.is_bridged(network) else None

    def _machines(self, network: Network) -> list[MachineNic]:
        return list(networks_machines.nics_on(self._hypervisor, network["name"], self._own_bridge(network)))

    def _user(self, machine: MachineNic) -> User:
        record = self._driver.records.load(machine.domain.handle.UUIDString()) or {}
        nic: GuestNic = {**record.get("nics", {}).get(machine.nic["mac"], {}), **machine.nic}
        return User(shown_name(machine.guest, record), nic, machine.interface is not None)

    def _users(self, network: Network) -> list[User]:
        joined = joined_guests(self._driver, self._task, network["name"], self._own_bridge(network))
        return [*map(self._user, self._machines(network)), *joined]

    def _check_users(self, users: list[User], live: Network, wanted: Network) -> None:
        """Refuses what plugging them in again would not mend."""
        for name, reason, is_sure in stranded([(user.name, user.nic) for user in users], live, wanted):
            if is_sure:
                raise HostError(Code.REFUSED, f"{name}: {reason}")
            self._task.notes.append(f"{name}: {reason}")
        link = self._link(wanted)
        if stuck := {self._user(each).name for each in self._machines(live) if not each.can_move(link)}:
            raise HostError(
                Code.REFUSED,
                "bridge: libvirt cannot move a running machine to or from Open vSwitch, or between its bridges; "
                f"stop {quoted(sorted(stuck))} first",
            )
        if self._own_bridge(live) not in (None, link.bridge):
            for name in (user.name for user in users if "bridge" in user.nic):
                raise HostError(
                    Code.REFUSED,
                    f'bridge: the guest "{name}" names the old bridge in a NIC; '
                    "first set network instead of bridge on that NIC",
                )

    def _defined(self, root: Element, object_id: str) -> dict[str, Any]:
        given = self.note(object_id)["details"].get("given", {})
        return networks_xml.read(root, given, self._usual_bridge(root.findtext("name", "")))

    def _read(self, handle: Any) -> dict[str, Any]:
        object_id = handle.UUIDString()
        running, saved = (self._defined(parse(handle.XMLDesc(flags)), object_id) for flags in (0, _INACTIVE))
        is_whole = not (self.note(object_id)["details"].get("unplugged") or self._has_lost_machines(running))
        return running | {
            "autostart": bool(handle.autostart()),
            "active": bool(handle.isActive()) and is_whole and not self._has_lost_reservations(handle),
            "pendingChanges": sorted(name for name in {*running, *saved} if running.get(name) != saved.get(name)),
        }

    def _has_lost_machines(self, network: Network) -> bool:
        """As after a restart by hand. Most hosts have no loose tap, and then no machine is read."""
        loose = {tap.name for tap in bridges.DEVICES.glob("vnet*") if not (tap / "master").exists()}
        machines = self._machines(network) if loose and not plan.is_bridged(network) else []
        return any(each.tap in loose for each in machines)

    def _has_lost_reservations(self, handle: Any) -> bool:
        def lacks_any() -> bool:
            ours = {a: each for a, each in reservations.on_host(self._driver).items() if each["network"] == name}
            roots = (parse(handle.XMLDesc(flags)) for flags in (0, _INACTIVE))
            return bool(ours) and any(networks_dhcp.lacks_entries(root, ours) for root in roots)

        name = handle.name()
        if not lacks_any():
            return False
        # Another job may be halfway through making one.
        with reservations.networks_lock(self._task):
            return lacks_any()

    def _note(self, object_id: str, **details: object) -> None:
        note = self.note(object_id)
        self.notes.save({**note, "details": note["details"] | details})

    def _check(self, object_id: str | None, live: Network, wanted: Network) -> None:
        """What a network has already is not judged again."""
        for name, reason in sorted(set(plan.problems(wanted)) - set(plan.problems(live) if live else ())):
            raise HostError(Code.INVALID, f"{name}: {reason}")
        if live.get("active") and not plan.needs_restart(live, wanted):
            return
        known = self.found()
        others = [network for key, network in known.items() if key not in (object_id, *self.leaving)]
        freed = {self._own_bridge(network) for key, network in known.items() if key in (object_id, *self.leaving)}
        self._check_bridge(wanted, others, freed)
        for other in others if wanted.get("bridge") != live.get("bridge") else ():
            if wanted.get("bridge", "") == self._own_bridge(other):
                raise HostError(
                    Code.INVALID,
                    f'bridge: it comes and goes with the network "{other["name"]}"; join that network instead',
                )
        for other in (other for other in others if other["active"] or other["autostart"]):
            if family := plan.overlap(wanted, other):
                raise HostError(Code.INVALID, f'{family}: it overlaps the network "{other["name"]}"; give another')
        for gateway in plan.own_gateways(wanted):
            for route in (r for r in bridges.routes() if r.subnet.version == gateway.version and r.device not in freed):
                # A wider route, such as a VPN's, only loses that part.
                is_covered = route.subnet.prefixlen >= gateway.network.prefixlen
                if gateway.network.overlaps(route.subnet) and (route.is_direct or is_covered):
                    raise HostError(
                        Code.INVALID,
                        f"ipv{gateway.version}: it overlaps {route.subnet}, which the host reaches through "
                        f"{route.device}; give another, or set mode to BRIDGE to join that",
                    )

    def _check_bridge(self, wanted: Network, others: list[NetworkProperties], freed: set[str | None]) -> None:
        link, offered = self._link(wanted), self._hypervisor.bridges()
        if not plan.is_bridged(wanted):
            is_taken = (bridges.DEVICES / link.bridge).exists() or link.bridge in map(self._own_bridge, others)
            if is_taken and link.bridge not in freed:
                cure = "To join it, set mode to BRIDGE; or give another name"
                raise HostError(Code.INVALID, f'bridge: the host already has an interface "{link.bridge}". {cure}')
        elif link.bridge and link.bridge not in offered.keys() - freed:
            hint = nearest(link.bridge, (name for name in offered if name not in freed))
            raise HostError(Code.INVALID, f'bridge: the host has no bridge "{link.bridge}"; make it first. {hint}')
        elif link.bridge and link.vlan and not link.is_open_vswitch:
            cure = "remove vlan, or give a bridge of Open vSwitch"
            raise HostError(Code.INVALID, f'vlan: "{link.bridge}" is a Linux bridge, which cannot tag; {cure}')

    def _define_and_start(self, object_id: str, live: Network, wanted: Network) -> None:
        handle = self._look_up(object_id)
        running, saved = (handle.XMLDesc(flags) for flags in (0, _INACTIVE)) if handle else ("", "")
        root = (
            parse(saved) if handle else element("network", element("name", wanted["name"]), element("uuid", object_id))
        )
        before = self._defined(root, object_id) if handle else {}
        # What was changed by hand for the next start stays, unless the program has a say in it.
        kept = {name for name in wanted.get("pendingChanges", []) if live.get(name) == wanted.get(name)}
        after = {name: wanted[name] for name in wanted.keys() - kept} | {n: before[n] for n in kept & before.keys()}
        networks_xml.edit(root, before, after, self._link(after))
        was_active = bool(handle and handle.isActive())
        handle = self._connection.networkDefineXML(render(root))
        try:
            if was_active and plan.needs_restart(live, wanted):
                self._task.report("restarting it")
                handle.destroy()
            if not handle.isActive():
                handle.create()
            else:
                for family in networks_xml.changed_ranges(live, wanted):
                    networks_dhcp.change_range(handle, family, plan.dhcp_range_of(wanted, family))
        except libvirt.libvirtError:
            if saved:
                self._put_back(handle, running if was_active else None, saved)
            raise
        handle.setAutostart(wanted.get("autostart", True))
        self._note(object_id, given={name: wanted[name] for name in wanted if name not in _NOT_DEFINED})

    def _put_back(self, handle: Any, running: str | None, saved: str) -> None:
        """A second failure must not hide the first."""
        with suppress(libvirt.libvirtError):
            if running and not handle.isActive():
                self._connection.networkDefineXML(running).create()
        with suppress(libvirt.libvirtError):
            self._connection.networkDefineXML(saved)

    def _reconnect(self, object_id: str, before: Network) -> None:
        """What is owed stays in the note until all are back, and one guest's failure keeps no other waiting."""
        handle, owed, failures = self._handle(object_id), self.note(object_id)["details"], []
        if not handle.isActive():
            return
        root, is_another = parse(handle.XMLDesc(0)), owed.get("isAnother", False)
        if (link := networks_xml.link_of(root)).bridge:
            machines = [each for each in self._machines(before) if each.can_move(link)] if owed.get("unplugged") else []
            # A cable that its owner has pulled stays so.
            pulled = {*owed.get("pulled", []), *(each.nic["mac"] for each in machines if is_another and each.has_link)}
            self._note(object_id, pulled=sorted(pulled))
            failures += networks_machines.reconnect(machines, root, pulled)
            try:
                reconnect_joined(self._driver, self._task, before["name"], self._own_bridge(before), link, is_another)
            except HostError as error:
                failures.append(error.message)
        if failures:
            raise HostError(
                Code.FAILED,
                f"some guests could not be reconnected to the network; run this again. {'. '.join(failures)}",
            )
        self._note(object_id, unplugged=False, isAnother=False, pulled=[])


def handler(driver: "LibvirtDriver", task: Task) -> Networks:
    return Networks(driver, task)
