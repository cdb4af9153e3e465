"""Which class works with which of libvirt's types of pool."""

import os
from typing import Any

from pulumi_salt_host.drivers.libvirt.bindings import libvirt
from pulumi_salt_host.drivers.libvirt.markup import child, parse
from pulumi_salt_host.drivers.libvirt.pools.base import Pool
from pulumi_salt_host.drivers.libvirt.pools.files import FilePool
from pulumi_salt_host.drivers.libvirt.pools.lvm import LvmPool
from pulumi_salt_host.drivers.libvirt.pools.rbd import RbdPool
from pulumi_salt_host.storage.mounts import Mounts


def pool_for(handle: Any, connection: libvirt.virConnect, mounts: Mounts) -> Pool | None:
    """None for a type in which we make no disks, such as iSCSI."""
    xml = parse(handle.XMLDesc())
    name, source = xml.findtext("name", ""), child(xml, "source")
    match kind := xml.get("type"):
        case "dir" | "fs" | "netfs":
            folder = os.path.normpath(xml.findtext("target/path", ""))
            return FilePool(name, folder, handle, connection, mounts, is_mounted_by_libvirt=kind != "dir")
        case "logical":
            return LvmPool(name, f"/dev/{source.findtext('name', name)}", handle)
        case "rbd":
            return RbdPool(name, source, handle, connection)
    return None
