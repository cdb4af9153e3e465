"""The LXC driver on cgroup v2, inside the lab's guest. It runs there without Salt."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from lab.checkout import ROOT

PROGRAMS = ("python3", "sh", "stat", "rm", "tar", "chown", "nsenter", "ip", "mount")
# As switch_root does it, since LXC cannot pivot out of a plain chroot.
ENTER = """
mkdir /new && mount {device} /new && cd /new
mount -t proc proc proc; mount -t sysfs sys sys; mount -t cgroup2 cgroup sys/fs/cgroup; mount -t devtmpfs dev dev
mkdir -p dev/pts; mount -t devpts devpts dev/pts; echo '+cpu +cpuset +memory' >sys/fs/cgroup/cgroup.subtree_control
PATH=/usr/bin:/usr/sbin:/bin unshare -m sh -c 'mount --move . / && exec chroot . /usr/bin/python3 -S /check.py' 2>&1
"""


def build_system(tree):
    """This machine's Python and LXC, with what they need."""
    for folder in ("bin", "sbin", "lib", "lib64"):
        (tree / "usr" / folder).mkdir(parents=True)
        (tree / folder).symlink_to(f"usr/{folder}")
    for folder in ("proc", "sys", "dev", "tmp", "run", "etc", "var/lib/lxc", "usr/lib/x86_64-linux-gnu/lxc/rootfs"):
        (tree / folder).mkdir(parents=True)
    library = subprocess.check_output(
        ["/usr/bin/python3", "-c", "import os; print(os.path.dirname(os.__file__))"], text=True
    ).strip()
    binaries = [shutil.which(name, path="/usr/bin:/usr/sbin:/bin:/sbin") for name in PROGRAMS]
    binaries += [*Path("/usr/bin").glob("lxc-*"), *Path(library, "lib-dynload").glob("*.so")]
    libraries = set(
        re.findall(r"(/\S+) \(0x", subprocess.run(["ldd", *binaries], capture_output=True, text=True).stdout)
    )
    for file in map(Path, {*map(str, binaries), *libraries}):
        (tree / file.relative_to("/")).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, tree / file.relative_to("/"))
    for folder in (library, "/usr/share/lxc/config"):
        shutil.copytree(folder, f"{tree}{folder}", dirs_exist_ok=True, ignore_dangling_symlinks=True)
    for package in (ROOT / "provider/pulumi_salt_host", Path("/usr/lib/python3/dist-packages/yaml")):
        shutil.copytree(package, tree / package.name)
    shutil.copy(ROOT / "tests/support/on_cgroup_v2.py", tree / "check.py")


@pytest.mark.full
def test_the_kernel_holds_and_enforces_the_limits(booted, lxc, tmp_path):
    tree, disk = tmp_path / "tree", tmp_path / "system.raw"
    build_system(tree)
    lxc.command("create", "-n", "model", "-t", "busybox")
    subprocess.run(["tar", "-cf", tree / "root.tar", "-C", lxc.path / "model/rootfs", "."], check=True)
    subprocess.run(["mkfs.ext4", "-q", "-d", tree, disk, "512M"], check=True)
    _, machine = booted(vcpus=2, memory="768MiB", disks=[{"name": "system", "path": str(disk)}])

    output = machine.run(ENTER.format(device=machine.device("system")))
    assert output.startswith("{"), output
    seen = json.loads(output.splitlines()[-1])
    assert seen["created"]["limits"] == ["100000 100000", str(64 * 2**20), "0", "50"]
    assert seen["changed"] == {
        "pid": seen["created"]["pid"],
        "limits": ["200000 100000", str(128 * 2**20), "0-1", "29"],
    }
    assert seen["restarted"]["limits"] == seen["changed"]["limits"]
    assert seen["restarted"]["pid"] != seen["changed"]["pid"]
    assert ("could kill its processes" in seen["refusal"], seen["refused"]) == (True, seen["restarted"])
    assert (seen["overflow"] != 0, "oom_kill 0" in seen["events"]) == (True, False)
    assert [seen["read"][name] for name in ("vcpus", "memory", "cpuset", "cpuShares")] == [2, 256, "0-1", 300]
