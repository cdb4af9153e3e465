"""File systems of a test's own. Only the host `local` sees them."""

import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

# ext4 would keep some blocks for root, as whom tests and libvirt write.
MAKE = {"btrfs": ["mkfs.btrfs", "-q"], "ext4": ["mkfs.ext4", "-q", "-m0"], "xfs": ["mkfs.xfs", "-q"]}


@contextmanager
def mounted(kind, folder, mebibytes):
    """A new "tmpfs", "ext4", "btrfs" or "xfs" at the folder. Btrfs needs 110 MiB at least, and XFS 300."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    if kind == "tmpfs":
        subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={mebibytes}M,mode=755", "small", folder], check=True)
    else:
        # The loop device keeps the file until the file system is unmounted.
        with tempfile.NamedTemporaryFile() as file:
            file.truncate(mebibytes * 2**20)
            subprocess.run([*MAKE[kind], file.name], check=True, stdout=subprocess.DEVNULL)
            subprocess.run(["mount", "-o", "loop", file.name, folder], check=True)
    try:
        yield Path(folder)
    finally:
        # Lazily, since a failed test may have left a guest on it.
        subprocess.run(["umount", "--lazy", folder], check=True)
