"""Containers on the host's networks. LXC knows only bridges, so a container's record has the network's name."""

import json
import socket
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import cast

from pulumi_salt_host.core import bridges
from pulumi_salt_host.core.bridges import Link
from pulumi_salt_host.core.programs import run
from pulumi_salt_host.core.task import Task
from pulumi_salt_host.drivers.lxc import nics
from pulumi_salt_host.drivers.lxc.container import Container
from pulumi_salt_host.guests.driver import Driver
from pulumi_salt_host.guests.locking import guest_lock
from pulumi_salt_host.guests.networks import networks_of
from pulumi_salt_host.guests.records import Record, Records, new_record
from pulumi_salt_host.plan.changes import Kind
from pulumi_salt_host.plan.planner import Plan
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.properties import GuestNic, GuestProperties

_UNPLUGGED_SECONDS = 1


def _on_link(nic: GuestNic, link: Link) -> GuestNic:
    return cast(GuestNic, {**nic, "bridge": link.bridge, nics.NETWORK_VLAN: link.vlan})


class HostNetworks:
    def __init__(self, driver: Driver, task: Task) -> None:
        self._driver = driver
        self._task = task

    def with_link(self, nic: GuestNic) -> GuestNic:
        """For its config."""
        return _on_link(nic, self._link(nic["network"], False)) if "network" in nic else nic

    def check_new(self, wanted: GuestProperties) -> None:
        self._check(wanted.get("nics", []), wanted.get("powerState", "STOPPED") != "STOPPED")

    def check_plan(self, plan: Plan, live: GuestProperties) -> None:
        runs = not plan.changes(Kind.STOP) and bool(live["powerState"] != "STOPPED" or plan.changes(Kind.START))
        joining = [change.after for change in plan.changes(Kind.NIC_ADD, Kind.NIC_RELINK)]
        leaving = [change.before for change in plan.changes(Kind.NIC_REMOVE, Kind.NIC_RELINK)]
        is_started = runs and (plan.stops or live["powerState"] == "STOPPED")
        self._check(joining + [nic for nic in live["nics"] if is_started and nic not in leaving], runs)

    def _check(self, given: Iterable[GuestNic], runs: bool) -> None:
        for name in sorted({nic["network"] for nic in given if "network" in nic}):
            self._link(name, runs)

    def _link(self, name: str, must_run: bool) -> Link:
        with networks_of(self._driver, self._task) as networks:
            if not (link := networks.link(name)).bridge:
                raise HostError(Code.INVALID, f'nics: the network "{name}" has no bridge to join; name another')
            if must_run and not networks.is_active(name):
                raise HostError(Code.REFUSED, f'nics: the network "{name}" is not active; start it')
            return link


def _ports(pid: int) -> dict[str, str]:
    """The host's end of each of its interfaces, by that interface's MAC and by its name."""
    # It may have just stopped.
    with suppress(HostError, OSError):
        interfaces = json.loads(run("nsenter", f"--target={pid}", "--net", "ip", "-details", "-json", "link"))
        veths = (i for i in interfaces if i.get("linkinfo", {}).get("info_kind") == "veth" and "link_index" in i)
        return {i[key]: socket.if_indextoname(i["link_index"]) for i in veths for key in ("address", "ifname")}
    return {}


def _running_ports(container: Container, record: Record, name: str, own_bridge: str | None) -> dict[str, GuestNic]:
    config = container.config()
    inside = {
        nic.get("mac") or config.get(f"lxc.net.{number}.name") or f"eth{number}": nic
        for number, nic in nics.nics_of(config, record).items()
        if nic.get("network") == name or nic.get("bridge", "") == own_bridge
    }
    ports = _ports(pid) if inside and (pid := container.status()[1]) else {}
    return {ports[key]: nic for key, nic in inside.items() if key in ports}


def _plug(
    containers: dict[str, Container], records: Records, name: str, own_bridge: str | None, link: Link, is_another: bool
) -> list[str]:
    """Returns what failed. On what `is_another` network to them, they see their cables moved."""
    ports: list[str] = []
    failures = []
    for guest_id, container in containers.items():
        try:
            record = records.load(guest_id) or new_record(guest_id, "")
            for port, nic in _running_ports(container, record, name, own_bridge).items():
                if is_another:
                    ports.append(port)
                    bridges.set_state(port, "down")
                bridges.plug(port, link._replace(vlan=nic.get("vlan") or link.vlan))
        except (HostError, OSError) as error:
            failures.append(f"The container {guest_id}: {error}")
    time.sleep(_UNPLUGGED_SECONDS if ports else 0)
    for port in ports:
        # It may have stopped meanwhile.
        with suppress(HostError):
            bridges.set_state(port, "up")
    return failures


def _follow(containers: dict[str, Container], records: Records, name: str, link: Link, task: Task) -> None:
    """Writes that network's link into their configs."""

    def outdated(guest_id: str) -> dict[int, GuestNic]:
        record = records.load(guest_id)
        if not (record and any(nic.get("network") == name for nic in record["nics"].values())):
            return {}
        config = containers[guest_id].config()
        own = {n: _on_link(nic, link) for n, nic in nics.nics_of(config, record).items() if nic.get("network") == name}
        return {number: nic for number, nic in own.items() if not nics.is_on(config, number, nic)}

    for guest_id in filter(outdated, containers):
        with guest_lock(task, guest_id):
            if (record := records.load(guest_id)) and (moved := outdated(guest_id)):
                with containers[guest_id].editing() as config:
                    for number, nic in moved.items():
                        nics.put(config, record, number, nic)
                records.save(record)


def reconnect(
    containers: dict[str, Container],
    records: Records,
    name: str,
    own_bridge: str | None,
    link: Link,
    is_another: bool,
    task: Task,
) -> None:
    """First those that run, since a config has to wait for its container's lock."""
    failures = _plug(containers, records, name, own_bridge, link, is_another)
    _follow(containers, records, name, link, task)
    if failures:
        raise HostError(Code.FAILED, ". ".join(failures))
