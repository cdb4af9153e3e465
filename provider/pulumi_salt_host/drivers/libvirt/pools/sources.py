"""Whether the storage that a new pool names is there, and free to become one."""

import os

from pulumi_salt_host.drivers.libvirt.pools.ceph import Cluster, require_client
from pulumi_salt_host.drivers.libvirt.pools.lvm import require_group
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.properties import StoragePoolProperties
from pulumi_salt_host.protocol.words import nearest
from pulumi_salt_host.storage.mounts import Mounts


def _invalid(name: str, reason: str) -> HostError:
    return HostError(Code.INVALID, f"{name}: {reason}")


def check_folder(wanted: StoragePoolProperties, mounts: Mounts, is_vacated: bool) -> None:
    """`is_vacated` says that an export is mounted there, whose pool is deleted first."""
    path = wanted["path"]
    if os.path.lexists(path) and not os.path.isdir(path):
        raise _invalid("path", f"{path} is no folder; give another")
    if mounts.is_missing(path):
        raise _invalid("path", f"/etc/fstab has a file system for {path} that is not mounted; mount it")
    if wanted["type"] == "NFS" and not is_vacated:
        if mounts.is_mount_point(path):
            raise _invalid("path", f"something is mounted at {path}; give another folder, or use it with type DIR")
        if os.access(path, os.R_OK) and os.listdir(path):
            raise _invalid("path", f"the export would hide the files in {path}; give an empty folder")


def check_group(wanted: StoragePoolProperties) -> None:
    require_group(wanted["source"], "source")


def images_in(cluster: Cluster, pool: str) -> list[str]:
    """Refuses a cluster that cannot be reached as that user, or that lacks the pool."""
    require_client("type")
    try:
        pools = cluster.run("rados", "lspools").splitlines()
    except HostError as error:
        raise _invalid("ceph", f"{error.message}. Check monitors, username and key") from None
    if pool.partition("/")[0] not in pools:
        cure = "make it with `ceph osd pool create` and `rbd pool init`"
        raise _invalid("source", f'Ceph has no pool "{pool}"; {cure}. {nearest(pool, pools)}')
    try:
        return list(cluster.ask("rbd", "list", pool))
    except HostError as error:
        cure = f"give the user the caps osd 'profile rbd pool={pool}'"
        raise _invalid("ceph", f'the user cannot read the pool "{pool}" ({error.message}); {cure}') from None
