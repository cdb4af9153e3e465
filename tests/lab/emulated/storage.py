"""The emulated host's volume group and NFS exports."""

import subprocess
from pathlib import Path

VOLUME_GROUP = "guests"
LVM_DISK = "/dev/vda"
NFS_DISK = "/dev/vdb"
SPARE_DISK = "/dev/vdc"
DISK_SIZES = {LVM_DISK: 2**30, NFS_DISK: 2**30, SPARE_DISK: 2**27}

NFS_SERVER = "127.0.0.1"
NFS_ROOT = Path("/srv/nfs")
EXPORT = "/guests"
SQUASHING_EXPORT = "/squashed"
EXPORTS = f"""\
{EXPORT} {NFS_SERVER}(rw,no_subtree_check,no_root_squash)
{SQUASHING_EXPORT} {NFS_SERVER}(rw,no_subtree_check)
"""
# The host's own root is an overlay, which cannot be exported. Version 3 would need rpcbind and statd.
NFS_SETTINGS = f"""\
[exports]
rootdir = {NFS_ROOT}
[nfsd]
vers3 = n
"""


def start_lvm() -> None:
    _run(
        "modprobe --all dm_mod dm_snapshot",
        "/lib/systemd/systemd-udevd --daemon --resolve-names=never",
        "udevadm trigger --settle --subsystem-match=block",
        f"vgcreate {VOLUME_GROUP} {LVM_DISK}",
    )


def start_nfs() -> None:
    Path("/etc/nfs.conf").write_text(NFS_SETTINGS)
    Path("/etc/exports").write_text(EXPORTS)
    _run(
        "modprobe --all ext4 nfsd nfsv4",
        f"mkdir -p {NFS_ROOT} /var/lib/nfs/v4recovery",
        "touch /var/lib/nfs/etab",
        f"mount -t ext4 {NFS_DISK} {NFS_ROOT}",
        f"mkdir {NFS_ROOT}{EXPORT}",
        f"mkdir -m 1777 {NFS_ROOT}{SQUASHING_EXPORT}",
        "mount -t nfsd nfsd /proc/fs/nfsd",
        "mkdir -p /var/lib/nfs/rpc_pipefs",
        "mount -t rpc_pipefs sunrpc /var/lib/nfs/rpc_pipefs",
        # It tells the kernel that no client has anything to reclaim, which saves a wait of 90 s.
        "nfsdcld",
        "exportfs -r",
        "rpc.mountd",
        "rpc.nfsd",
    )


def _run(*commands: str) -> None:
    for command in commands:
        subprocess.run(command.split(), check=True)
