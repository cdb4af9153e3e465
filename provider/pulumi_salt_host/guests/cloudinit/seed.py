"""What cloud-init's NoCloud source reads: hostname, keys, addresses, user data and the minion's files."""

import ipaddress
from typing import Any

import yaml

from pulumi_salt_host.guests.clone_identity import is_clone
from pulumi_salt_host.guests.cloudinit.boot_hook import boot_hook
from pulumi_salt_host.guests.cloudinit.iso import make_iso
from pulumi_salt_host.plan.nics import addressing, dns_of, is_off_link
from pulumi_salt_host.protocol.properties import GuestDns, GuestNic, GuestProperties
from pulumi_salt_host.protocol.user_data import as_content
from pulumi_salt_host.protocol.words import hostname

# Padded, so that a seed can be written over while a guest has it in its drive.
_SIZE_MULTIPLE = 1024**2
# Without this, cloud-init applies addresses at first boot only.
_VENDOR_DATA = {"updates": {"network": {"when": ["boot"]}}}


def _yaml(content: object) -> bytes:
    return yaml.safe_dump(content, width=1_000_000).encode()


def _interface(nic: GuestNic, dns: GuestDns) -> dict[str, Any]:
    settings = addressing(nic)
    interface: dict[str, Any] = {"match": {"macaddress": nic["mac"]}}
    for version in (4, 6):
        address = settings.get(f"ipv{version}")
        interface[f"dhcp{version}"] = address == "dhcp"
        if address not in (None, "dhcp"):
            interface.setdefault("addresses", []).append(address)
    # Deprecated in favour of routes. But under ifupdown a route needs net-tools, and Debian 12's cloud-init reads one
    # to ::/0 as one to ::/64.
    for version in (4, 6):
        if gateway := settings.get(f"ipv{version}Gateway"):
            interface[f"gateway{version}"] = gateway
            if is_off_link(gateway, settings[f"ipv{version}"]):
                route = {"to": str(ipaddress.ip_network(gateway)), "scope": "link"}
                interface.setdefault("routes", []).append(route | {"via": "0.0.0.0" if version == 4 else "::"})
    if "ipv6" in nic.get("assigned", {}):
        # Or the network's advertisements would have it lease a second address.
        interface["accept-ra"] = False
    if any(dns.values()):
        interface["nameservers"] = {"addresses": dns.get("servers", []), "search": dns.get("searchDomains", [])}
    return interface


def _vendor_data(guest: GuestProperties, instance: str, minion_files: dict[str, str]) -> bytes:
    settings = b"#cloud-config\n" + _yaml(_VENDOR_DATA)
    parts = {"text/cloud-config": settings.decode(), "text/cloud-boothook": boot_hook(guest, minion_files, instance)}
    return b"#cloud-config-archive\n" + _yaml([{"type": kind, "content": text} for kind, text in parts.items()])


def seed_files(guest: GuestProperties, instance: str, user_data: str, minion_files: dict[str, str]) -> dict[str, bytes]:
    meta_data: dict[str, object] = {"instance-id": instance, "local-hostname": hostname(guest["name"])}
    if keys := guest.get("sshKeys"):
        meta_data["public-keys"] = keys
    interfaces = {
        f"nic{n}": _interface(nic, dns_of([nic], guest.get("dns", {}))) for n, nic in enumerate(guest["nics"])
    }
    for interface in interfaces.values() if is_clone(instance) else ():
        # networkd asks for a lease by the machine id, which at first boot is still that of another guest.
        interface["dhcp-identifier"] = "mac"
    return {
        "meta-data": _yaml(meta_data),
        "network-config": _yaml({"version": 2, "ethernets": interfaces}),
        "user-data": as_content(user_data or "#cloud-config\n{}\n"),
        "vendor-data": _vendor_data(guest, instance, minion_files),
    }


def seed_image(guest: GuestProperties, instance: str, user_data: str, minion_files: dict[str, str]) -> bytes:
    return make_iso("cidata", seed_files(guest, instance, user_data, minion_files), _SIZE_MULTIPLE)
