"""Seeded sequences of changes to real containers. LXC, the kernel or the container is asked after each."""

import random
import subprocess
from dataclasses import dataclass

import pytest

from pulumi_salt_provider.models.scalars import parse_size
from support.sequences import IMPACTS, changed_nics, larger, other, properties_in
from support.tiers import tiered

SEQUENCES = 20
CHANGES = {
    "name": lambda rng, now, tag: tag,
    "vcpus": lambda rng, now, tag: other(rng, now, 1, 2, 3),
    "memory": lambda rng, now, tag: other(rng, now, "64MiB", "100MiB", "256MiB"),
    "cpuset": lambda rng, now, tag: other(rng, now, "0", "1", "0-1"),
    "cpuShares": lambda rng, now, tag: other(rng, now, 100, 1024, 3000),
    "rootDiskSize": lambda rng, now, tag: larger(now or "32MiB"),
    "template": lambda rng, now, tag: "busybox",
    "image": lambda rng, now, tag: tag,
    "cloneFrom": lambda rng, now, tag: other(rng, now, "base", "second-base"),
    "nics": lambda rng, now, tag: changed_nics(rng, now, tag, "bridge", ["lxcbr0", "virbr0"]),
    "dns": lambda rng, now, tag: {"searchDomains": [f"{tag}.example"]},
    "mounts": lambda rng, now, tag: [*rng.sample(now, len(now) // 2), {"source": "/srv", "target": f"/{tag}"}],
    "lxcConfig": lambda rng, now, tag: [f"lxc.environment = STEP={tag}"],
    "metadata": lambda rng, now, tag: {tag: "<&>"},
    "autostart": lambda rng, now, tag: not now,
    "powerState": lambda rng, now, tag: other(rng, now, "RUNNING", "STOPPED", "PAUSED"),
    "restoreSnapshot": lambda rng, now, tag: tag,
    "unprivileged": lambda rng, now, tag: not now,
    "backingStore": lambda rng, now, tag: other(rng, now, "DIR", "LOOP"),
    "templateOptions": lambda rng, now, tag: {
        "busybox-path": other(rng, (now or {}).get("busybox-path"), "/bin/busybox", "/bin//busybox")
    },
}
SOURCES = ("template", "templateOptions", "image", "cloneFrom")


@dataclass
class Seen:
    id: str
    root: int
    power: str
    pid: str

    @classmethod
    def on(cls, box, inside):
        loop = inside.folder / "rootdev"
        root = loop if loop.exists() else inside.folder / "rootfs"
        return cls(box.id, root.stat().st_ino, inside.power_state(), inside.pid())

    def impact_until(self, later):
        if (later.id, later.root) != (self.id, self.root):
            return "WIPE" if later.id == self.id else "REPLACE"
        was_frozen = (self.power, later.power) == ("RUNNING", "PAUSED")
        return "REBOOT" if self.power != "STOPPED" and (later.pid != self.pid or was_frozen) else "LIVE"


def assert_matches(inside, program):
    assert (inside.power_state(), "lxc.start.auto = 1" in inside.config()) == (
        program["powerState"],
        program["autostart"],
    )
    assert (inside.folder / "rootdev").exists() == (program["backingStore"] == "LOOP")
    if "rootDiskSize" in program:
        assert (inside.folder / "rootdev").stat().st_size == parse_size(program["rootDiskSize"]) * 2**20
    if program["powerState"] == "STOPPED":
        return
    assert inside.limits() == (program["vcpus"], parse_size(program["memory"]))
    assert inside.cgroup_file("cpuset.cpus").read_text().strip() == program["cpuset"]
    assert len(inside.run("ls /sys/class/net").split()) == 1 + len(program["nics"])
    assert (inside.run("hostname"), "1000000" in inside.run("cat /proc/1/uid_map")) == (
        program["name"],
        program["unprivileged"],
    )
    seen = inside.run("ip address; cat /proc/1/mounts /proc/1/environ /etc/resolv.conf")
    expected = [nic["ipv4"] for nic in program["nics"] if "ipv4" in nic] + program["dns"]["searchDomains"]
    expected += [mount["target"] for mount in program["mounts"]] + [line.split()[-1] for line in program["lxcConfig"]]
    assert [text for text in expected if text not in seen] == []


@pytest.mark.parametrize("seed", tiered(range(SEQUENCES), quick=[0], full=[1, 2]))
def test_each_change_is_made_and_is_no_more_than_told(seed, running, lxc, snapshot_of, tmp_path):
    rng = random.Random(seed)
    for base in ("base", "second-base"):
        lxc.command("create", "-n", base, "-t", "busybox")
    subprocess.run(["tar", "-cf", tmp_path / "root.tar", "-C", lxc.path / "base/rootfs", "."], check=True)
    box, inside = running(
        **{"name": "first", "powerState": "RUNNING", "autostart": True, "maxImpact": "REPLACE", "cpuset": "0"},
        **{"unprivileged": False, "backingStore": "DIR", "mounts": [], "lxcConfig": [], "dns": {"searchDomains": []}},
        **{"forceStop": True, "shutdownTimeout": "0s", "nics": [{"name": "first", "bridge": "lxcbr0"}]},
    )
    for number, names in enumerate(properties_in(seed, CHANGES, ["vcpus", "memory", "nics", "powerState", "mounts"])):
        tag, program = f"step{number}", box.program
        change = {name: CHANGES[name](rng, program.get(name), tag) for name in sorted(names)}
        if names & set(SOURCES):
            change = dict.fromkeys(SOURCES) | ({"template": "busybox"} if "templateOptions" in names else {}) | change
        if "image" in names:
            change["image"] = str(tmp_path / tag)
            (tmp_path / tag).symlink_to("root.tar")
        if names & {"rootDiskSize", "backingStore"}:
            change = {"backingStore": "LOOP"} | change
            change = {"rootDiskSize": "32MiB" if change["backingStore"] == "LOOP" else None} | change
        if "restoreSnapshot" in names:
            snapshot = snapshot_of(box, name=tag)
        change["flavorUpdatePolicy"] = rng.choice(["RESIZE"] * 7 + ["REPLACE"])
        change["imageUpdatePolicy"] = rng.choice(["REBUILD", "REBUILD", "REPLACE", "IGNORE"])

        before, told = Seen.on(box, inside), box.preview(**change)
        box.up(**change)
        inside = lxc.container(box.program["name"])
        if "restoreSnapshot" in names:
            snapshot.destroy()

        happened = before.impact_until(Seen.on(box, inside))
        assert IMPACTS.index(happened) <= IMPACTS.index(told.impact or "LIVE"), (change, told.text)
        assert lxc.files() == {"base", "second-base", inside.name}
        assert_matches(inside, box.program)
        assert box.settled()
