"""Whether a host has the pools and networks that a guest names."""

from collections.abc import Iterator

from pulumi_salt_host.contract.messages import HostDescription
from pulumi_salt_host.contract.properties import GuestNic, GuestProperties
from pulumi_salt_host.contract.words import nearest

DEFAULT_NIC: GuestNic = {"network": "default"}


def _nic_misfits(nic: GuestNic, host: HostDescription) -> Iterator[str]:
    for kind, name, known in (
        ("network", nic.get("network"), host["networks"]),
        ("bridge", nic.get("bridge"), host["bridges"]),
    ):
        if name and name not in known:
            yield f'the host has no {kind} "{name}"; make it, or name another. {nearest(name, known)}'
        elif name and nic.get("vlan") and not known[name]:
            yield f'the {kind} "{name}" cannot tag VLANs; remove vlan, or use Open vSwitch.'


def misfits(wanted: GuestProperties, host: HostDescription) -> Iterator[tuple[str, str]]:
    """Each property that names what the host lacks, with the reason."""
    pools = [("storagePool", wanted.get("storagePool"))]
    pools += [("disks", disk.get("storagePool")) for disk in wanted.get("disks", [])]
    for name, pool in pools:
        if pool and pool not in host["pools"]:
            yield name, f'the host has no active pool of files "{pool}". {nearest(pool, host["pools"])}'
    for nic in wanted.get("nics", []):
        for reason in _nic_misfits(nic, host):
            yield "nics", reason


def with_defaults(wanted: GuestProperties, host: HostDescription) -> GuestProperties:
    """A new guest, with what applies when it is left out."""
    defaults: GuestProperties = {
        "storagePool": host["defaultPool"],
        "nics": [DEFAULT_NIC],
        "powerState": "RUNNING",
        "autostart": True,
    }
    return {**defaults, **wanted}
