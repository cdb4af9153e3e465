"""Asks libvirt and the guests themselves, with none of the provider's code."""

import base64
import json
import os
import re
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from xml.etree import ElementTree

import libvirt
import libvirt_qemu
import pytest

libvirt.registerErrorHandler(lambda *_: None, None)
# Past the end of the lab guest's boot partition.
MARKER_BLOCK = 60 * 2048


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(libvirt.libvirtError):
            if result := condition():
                return result
        time.sleep(0.1)
    return pytest.fail(f"still false after {seconds}s: {condition}")


class Hypervisor:
    def __init__(self, name, description):
        self.name = name
        self.uri = description["libvirt_uri"]
        self.pool_path = description["pool_path"]
        self._connection = None

    @property
    def connection(self):
        # A test may have restarted the daemon.
        with suppress(libvirt.libvirtError, AttributeError):
            self._connection.getVersion()
            return self._connection
        self._connection = libvirt.open(self.uri)
        return self._connection

    def virsh(self, *arguments):
        done = subprocess.run(["virsh", "-c", self.uri, *map(str, arguments)], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def guests(self):
        """Their ids by name."""
        return {domain.name(): domain.UUIDString() for domain in self.connection.listAllDomains()}

    def files(self):
        return {f"{self.pool_path}/{name}" for name in os.listdir(self.pool_path)}

    def machine(self, guest_id):
        return Machine(self, guest_id)

    def clear(self):
        for domain in self.connection.listAllDomains():
            with suppress(libvirt.libvirtError):
                domain.destroy()
            with suppress(libvirt.libvirtError):
                domain.undefineFlags(0b10111)
        for network in self.connection.listAllNetworks():
            if network.name() != "default":
                with suppress(libvirt.libvirtError):
                    network.destroy()
                network.undefine()
        for path in self.files():
            os.unlink(path)
        wait_until(lambda: self.connection.storagePoolLookupByName("default").refresh() == 0)

    def remove_pools(self):
        for pool in self.connection.listAllStoragePools():
            if pool.name() not in ("default", "shared"):
                with suppress(libvirt.libvirtError):
                    pool.destroy()
                pool.undefine()

    def add_network(self, name, subnet, start=True):
        network = self.connection.networkDefineXML(
            f'<network xmlns:d="http://libvirt.org/schemas/network/dnsmasq/1.0"><name>{name}</name>'
            f'<forward mode="open"/><bridge name="lab{subnet}" stp="off" delay="0"/>'
            f'<ip address="10.9.{subnet}.1" prefix="24"><dhcp><range start="10.9.{subnet}.2" end="10.9.{subnet}.254"/>'
            '</dhcp></ip><d:options><d:option value="no-ping"/></d:options></network>'
        )
        if start:
            network.create()
        return network


class Machine:
    def __init__(self, hypervisor, guest_id):
        self._hypervisor = hypervisor
        self.id = guest_id

    @property
    def domain(self):
        return self._hypervisor.connection.lookupByUUIDString(self.id)

    def xml(self, inactive=False):
        flags = libvirt.VIR_DOMAIN_XML_SECURE | (libvirt.VIR_DOMAIN_XML_INACTIVE if inactive else 0)
        return ElementTree.fromstring(self.domain.XMLDesc(flags))

    def power_state(self):
        return {1: "RUNNING", 3: "PAUSED", 5: "STOPPED"}[self.domain.state()[0]]

    def sizes(self, inactive=False):
        """vCPUs and MiB."""
        xml = self.xml(inactive)
        return int(xml.find("vcpu").get("current", xml.findtext("vcpu"))), int(xml.findtext("memory")) // 1024

    def disks(self, inactive=False):
        """Their paths by serial, else by device."""
        return {
            disk.findtext("serial") or disk.find("target").get("dev"): disk.find("source").get("file")
            for disk in self.xml(inactive).findall("devices/disk[@device='disk']")
        }

    def disk_size(self, serial):
        return self.domain.blockInfo(self.disks()[serial])[0] // 2**20

    def nics(self, inactive=False):
        """Their networks by MAC."""
        return {
            nic.find("mac").get("address"): nic.find("source").get("network")
            for nic in self.xml(inactive).findall("devices/interface")
        }

    def seed_path(self):
        return self.xml().find("devices/disk[@device='cdrom']/source").get("file")

    def ask_agent(self, command, seconds=10, **arguments):
        request = json.dumps({"execute": command, "arguments": arguments})
        return json.loads(libvirt_qemu.qemuAgentCommand(self.domain, request, seconds, 0))["return"]

    def booted(self):
        wait_until(lambda: self.ask_agent("guest-ping") == {})
        return self

    def run(self, script):
        self.booted()
        started = self.ask_agent("guest-exec", path="/bin/sh", arg=["-c", script], **{"capture-output": True})
        while not (status := self.ask_agent("guest-exec-status", **started))["exited"]:
            time.sleep(0.05)
        return base64.b64decode(status.get("out-data", "")).decode().strip("\0 \n")

    def boot_id(self):
        return self.run("cat /proc/sys/kernel/random/boot_id")

    def device(self, serial):
        find = f"grep -lx {serial} /sys/block/vd*/serial | cut -d/ -f4"
        return "/dev/" + wait_until(lambda: self.run(find))

    def mark(self, serial, text):
        self.run(f"echo {text} | dd of={self.device(serial)} seek={MARKER_BLOCK} conv=sync,fsync")

    def marker(self, serial):
        return self.run(f"dd if={self.device(serial)} skip={MARKER_BLOCK} count=1 iflag=direct")


@contextmanager
def power_events(*hypervisors):
    """libvirt's own events, in the order that they came: a guest's name, and "Started" or "Stopped"."""
    events, watchers = [], []

    def record(lines):
        for line in lines:
            if found := re.search(r"for domain '(.*)': (Started|Stopped)", line):
                events.append(found.groups())

    for hypervisor in hypervisors:
        command = ["stdbuf", "-oL", "virsh", "-c", hypervisor.uri, "event", "--event=lifecycle", "--loop"]
        watchers.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        threading.Thread(target=record, args=(watchers[-1].stdout,), daemon=True).start()
    try:
        yield events
    finally:
        for watcher in watchers:
            watcher.kill()
            watcher.wait()
