"""Gives a running machine's files back to QEMU's user.

After a migration the old host's libvirt hands them to root, unless it knows their file system to be shared. QEMU keeps
what it has open, but cannot open them again, as it must to resume after a migration or to migrate once more.
"""

import os
import stat
from contextlib import suppress

from pulumi_salt_host.drivers.libvirt.definition import Disk
from pulumi_salt_host.drivers.libvirt.domain import Domain
from pulumi_salt_host.drivers.libvirt.storage import Storage


def restore_ownership(domain: Domain, storage: Storage) -> None:
    if not domain.is_active():
        return
    live = domain.live()
    if not (label := live.root.findtext("seclabel[@model='dac'][@relabel='yes']/imagelabel")):
        return
    paths = [storage.path_of(disk) for disk in live.disks if _is_relabelled(disk)]
    for path in filter(None, [*paths, domain.nvram()]):
        # A file server may refuse, and then it has refused libvirt too. Only an admin's own label has names.
        with suppress(OSError, ValueError):
            if _is_left_to_root(os.stat(path)):
                user, group = map(int, label.split(":"))
                os.chown(path, user, group)


def _is_relabelled(disk: Disk) -> bool:
    is_exempt = any(disk.element.find(mark) is not None for mark in ("shareable", "source/seclabel[@model='dac']"))
    return disk.has_local_source and not (disk.is_read_only or is_exempt)


def _is_left_to_root(status: os.stat_result) -> bool:
    """Any other owner, group or access is an admin's choice."""
    return (
        stat.S_ISREG(status.st_mode) and (status.st_uid, status.st_gid) == (0, 0) and not status.st_mode & stat.S_IWOTH
    )
