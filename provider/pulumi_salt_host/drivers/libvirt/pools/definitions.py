"""A StoragePool's properties as libvirt's XML, and back."""

import os
import uuid
from xml.etree.ElementTree import Element

from pulumi_salt_host.drivers.libvirt.markup import attribute, child, drop, element
from pulumi_salt_host.drivers.libvirt.pools.ceph import monitors_in
from pulumi_salt_host.protocol.properties import StoragePoolCeph, StoragePoolProperties, StoragePoolType

_LIBVIRT_TYPES: dict[StoragePoolType, str] = {"DIR": "dir", "NFS": "netfs", "LVM": "logical", "RBD": "rbd"}
_SECRETS = uuid.UUID("6f0d1c0e-5a57-4c0b-9a0e-70756c756d69")


def secret_id(pool: str) -> str:
    """The same on each host, so that a guest's definition holds on any of them."""
    return str(uuid.uuid5(_SECRETS, pool))


def secret_xml(pool: str) -> Element:
    usage = element("usage", element("name", f"pulumi-salt {secret_id(pool)}"), type="ceph")
    description = element("description", f"The Ceph key of the storage pool {pool}")
    return element("secret", element("uuid", secret_id(pool)), description, usage, ephemeral="no", private="yes")


def read_pool(xml: Element) -> StoragePoolProperties | None:
    """Without the key. None for a type that no StoragePool has."""
    kind = next((ours for ours, its in _LIBVIRT_TYPES.items() if its == xml.get("type")), None)
    source = child(xml, "source")
    if kind is None or (kind == "NFS" and attribute(source, "format", "type") not in ("nfs", "auto")):
        return None
    found: StoragePoolProperties = {"name": xml.findtext("name", ""), "type": kind}
    if kind in ("DIR", "NFS"):
        found["path"] = os.path.normpath(xml.findtext("target/path", ""))
    if kind == "NFS":
        found["source"] = f"{attribute(source, 'host', 'name')}:{attribute(source, 'dir', 'path')}"
    if kind in ("LVM", "RBD"):
        found["source"] = source.findtext("name", "")
    if kind == "RBD":
        found["ceph"] = {"monitors": monitors_in(source)}
        if username := attribute(source, "auth", "username"):
            found["ceph"]["username"] = username
    return found


def new_pool(pool_id: str, wanted: StoragePoolProperties) -> Element:
    """It names no device, so nothing that libvirt does with it can format one."""
    source, path = element("source"), wanted.get("path")
    if wanted["type"] == "NFS":
        server, _, export = wanted["source"].partition(":/")
        source.extend([element("host", name=server), element("dir", path=f"/{export}"), element("format", type="nfs")])
    elif wanted["type"] != "DIR":
        source.append(element("name", wanted["source"]))
    target = element("target", element("path", path)) if path else None
    name, kind = element("name", wanted["name"]), _LIBVIRT_TYPES[wanted["type"]]
    return element("pool", name, element("uuid", pool_id), source, target, type=kind)


def set_ceph(source: Element, ceph: StoragePoolCeph, secret: Element | None) -> None:
    drop(source, "host", "auth")
    for monitor in ceph["monitors"]:
        name, _, port = (monitor, "", "") if monitor.endswith("]") or ":" not in monitor else monitor.rpartition(":")
        source.append(element("host", name=name.strip("[]"), port=port or None))
    if secret is not None and "username" in ceph:
        source.append(element("auth", secret, type="ceph", username=ceph["username"]))
