"""What cloud-init's NoCloud source reads: hostname, keys, addresses, user data and the minion's files."""

import base64
import posixpath
from typing import Any

import yaml

from pulumi_salt_host.cloudinit.iso import make_iso
from pulumi_salt_host.contract.properties import GuestDns, GuestNic, GuestProperties
from pulumi_salt_host.contract.words import hostname
from pulumi_salt_host.guests.enrolment import START_SCRIPT
from pulumi_salt_host.plan.nics import addressing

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
    if any(dns.values()):
        interface["nameservers"] = {"addresses": dns.get("servers", []), "search": dns.get("searchDomains", [])}
    return interface


def _vendor_data(minion_files: dict[str, str]) -> bytes:
    settings = b"#cloud-config\n" + _yaml(_VENDOR_DATA)
    if not minion_files:
        return settings
    # A boot hook runs at each boot before the minion starts, and no key in the user's data displaces it.
    hook = ["#!/bin/sh", "umask 077"]
    for name, text in minion_files.items():
        encoded = base64.b64encode(text.encode()).decode()
        hook += [f"mkdir -p /etc/{posixpath.dirname(name)}", f"echo {encoded} | base64 -d >/etc/{name}"]
    # Installing has to wait for the end of the boot.
    hook.append(f"install -D -m 700 /etc/{START_SCRIPT} /var/lib/cloud/scripts/per-boot/pulumi-salt\n")
    parts = {"text/cloud-config": settings.decode(), "text/cloud-boothook": "\n".join(hook)}
    return b"#cloud-config-archive\n" + _yaml([{"type": kind, "content": text} for kind, text in parts.items()])


def seed_files(guest: GuestProperties, instance: str, user_data: str, minion_files: dict[str, str]) -> dict[str, bytes]:
    meta_data: dict[str, object] = {"instance-id": instance, "local-hostname": hostname(guest["name"])}
    if keys := guest.get("sshKeys"):
        meta_data["public-keys"] = keys
    interfaces = {f"nic{n}": _interface(nic, guest.get("dns", {})) for n, nic in enumerate(guest["nics"])}
    return {
        "meta-data": _yaml(meta_data),
        "network-config": _yaml({"version": 2, "ethernets": interfaces}),
        "user-data": (user_data or "#cloud-config\n{}\n").encode(),
        "vendor-data": _vendor_data(minion_files),
    }


def seed_image(guest: GuestProperties, instance: str, user_data: str, minion_files: dict[str, str]) -> bytes:
    return make_iso("cidata", seed_files(guest, instance, user_data, minion_files), _SIZE_MULTIPLE)
