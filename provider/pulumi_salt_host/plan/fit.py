"""Whether a host has the pools, networks and templates that a guest names."""

from collections.abc import Iterator

from pulumi_salt_host.protocol.messages import HostDescription
from pulumi_salt_host.protocol.properties import GuestNic, GuestProperties
from pulumi_salt_host.protocol.words import nearest

NO_MASTERS = "the guest's host reaches the master over loopback, which a guest cannot; give minion.masters."


def _nic_problems(nic: GuestNic, host: HostDescription) -> Iterator[str]:
    for kind, name, known in (
        ("network", nic.get("network"), host["networks"]),
        ("bridge", nic.get("bridge"), host["bridges"]),
    ):
        if name and name not in known:
            cure = "make it, depend on the resource that makes it, or name another"
            yield f'the host has no {kind} "{name}"; {cure}. {nearest(name, known)}'
        elif name and nic.get("vlan") and not known[name]:
            yield f'the {kind} "{name}" cannot tag VLANs; remove vlan, or use one that can.'


def host_problems(
    wanted: GuestProperties, host: HostDescription, pool_noun: str = "active pool"
) -> Iterator[tuple[str, str]]:
    """Each property that names what the host lacks, with the reason."""
    pools = [("storagePool", wanted.get("storagePool"))]
    pools += [("disks", disk.get("storagePool")) for disk in wanted.get("disks", [])]
    for name, pool in pools:
        if pool and pool not in host["pools"]:
            yield name, f'the host has no {pool_noun} "{pool}". {nearest(pool, host["pools"])}'
    if "template" in wanted and (template := wanted["template"]) not in host["templates"]:
        yield "template", f'the host has no template "{template}". {nearest(template, host["templates"])}'
    if "minion" in wanted and "masters" not in wanted["minion"] and host.get("masters") == []:
        yield "minion", NO_MASTERS
    for nic in wanted.get("nics", []):
        for reason in _nic_problems(nic, host):
            yield "nics", reason


def with_defaults(wanted: GuestProperties, host: HostDescription) -> GuestProperties:
    """A new guest, with what applies when it is left out."""
    usual: GuestProperties = {} if "cloud" in host else {"autostart": True}
    return {**host["defaults"], "powerState": "RUNNING", **usual, **wanted}
