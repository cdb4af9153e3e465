"""Asks libvirt and the kernel about networks, with none of the provider's code."""

import json
import subprocess
from xml.etree import ElementTree

import libvirt


def ip(*arguments):
    done = subprocess.run(["ip", "-json", *arguments], capture_output=True, text=True, check=True)
    return json.loads(done.stdout or "null")


class VirtualNetwork:
    def __init__(self, hypervisor, name):
        self._hypervisor = hypervisor
        self._name = name

    @property
    def handle(self):
        return self._hypervisor.connection.networkLookupByName(self._name)

    def xml(self, inactive=False):
        return ElementTree.fromstring(self.handle.XMLDesc(libvirt.VIR_NETWORK_XML_INACTIVE if inactive else 0))

    def redefine(self, old, new):
        saved = self.handle.XMLDesc(libvirt.VIR_NETWORK_XML_INACTIVE)
        assert old in saved
        self._hypervisor.connection.networkDefineXML(saved.replace(old, new))

    def device(self):
        return ip("address", "show", self.handle.bridgeName())[0]

    def addresses(self):
        return [f"{a['local']}/{a['prefixlen']}" for a in self.device()["addr_info"] if a["scope"] == "global"]

    def ports(self):
        return [port["ifname"] for port in ip("link", "show", "master", self.handle.bridgeName()) if port]

    def ranges(self, inactive=False):
        return [(found.get("start"), found.get("end")) for found in self.xml(inactive).iter("range")]

    def reservations(self, inactive=False):
        """The MAC or the client id of each, by address."""
        hosts = self.xml(inactive).findall("ip/dhcp/host")
        return {host.get("ip"): host.get("mac") or host.get("id") for host in hosts}

    def names(self, inactive=False):
        return {host.get("ip"): host.findtext("hostname") for host in self.xml(inactive).findall("dns/host")}

    def leases(self):
        return {lease["ipaddr"]: lease["mac"] for lease in self.handle.DHCPLeases()}
