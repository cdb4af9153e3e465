"""Programs of several guests, with and without mistakes. Whenever the preview passes, `up` succeeds as it was told."""

import os
import random
import subprocess
from dataclasses import dataclass

import pytest

from support.engine import Failed, Managed, provider
from support.sequences import IMPACTS
from support.tiers import tiered

SEEDS, STEPS = 12, 12
# Few, so that guests clash.
NAMES, MACS, ADDRESSES = ("ant", "bee", "cat", "dog"), ("52:54:00:00:00:01", "52:54:00:00:00:02"), ("10", "11")


def nics(rng, link):
    extra = rng.choice([{}, {"mac": rng.choice(MACS)}, {"ipv4": f"192.0.2.{rng.choice(ADDRESSES)}/24"}])
    return rng.choice([[], [link | extra], [link | extra]])


def choices(rng, kind, files):
    """For each property, values that are right as such, and values that are mistakes."""
    common = {
        "name": (NAMES, ["я" * 27]),
        "vcpus": ([1, 2], [0]),
        "powerState": (["RUNNING", "STOPPED"], ["OFF"]),
        "metadata": ([{}, {"role": "web"}], [{"role": "\0"}]),
        "restoreSnapshot": (["safe"], ["sfae"]),
    }
    if kind == "Container":
        return common | {
            "memory": (["64MiB", "96MiB"], ["lots"]),
            "nics": ([nics(rng, {"bridge": "lxcbr0"})], [[{"bridge": "lxcbr9"}], [{"network": "default"}]]),
            "image": (files["archives"], ["/missing.tar", files["disks"][0]]),
            "mounts": ([[], [{"source": "/srv", "target": "/srv"}]], [[{"source": "/missing", "target": "/srv"}]]),
            "lxcConfig": ([[], ["lxc.environment = A=1"]], [["lxc.no.such = 1"]]),
            "cpuset": (["0"], ["4000"]),
            "backingStore": (["DIR", "LOOP"], ["OVERLAY"]),
        }
    existing = [[{"name": "old", "path": path}] for path in files["data"]]
    return common | {
        "memory": (["64MiB", "192MiB"], ["512TiB"]),
        "nics": ([nics(rng, {"network": "default"})], [[{"network": "defualt"}], [{"network": "down"}]]),
        "image": (files["disks"], ["/missing.qcow2", "salt://missing", files["archives"][0], files["cd"]]),
        "rootDiskSize": (["16MiB", "32MiB"], ["1MiB"]),
        "disks": (
            [[], [{"name": "data", "size": "8MiB"}], *existing],
            [[{"name": "old", "path": path}] for path in ("/missing", files["cd"], "/srv")],
        ),
        "cpuModel": (["qemu64", "host-model"], ["Skylak", "host-passthrough"]),
        "userData": (["#cloud-config\n{}", "#!/bin/sh"], ["#cloud-config\n: ["]),
        "storagePool": (["default"], ["defualt"]),
    }


@pytest.fixture(scope="module")
def files(lab, tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    script = """
        for name in one two data1 data2; do qemu-img create -qf qcow2 $name.qcow2 8M; done
        genisoimage -quiet -o cd.iso one.qcow2
        mkdir -p root/etc root/bin root/sbin root/proc root/sys root/dev
        cp /bin/busybox root/bin/ && ln -s /bin/busybox root/sbin/init
        echo '::respawn:/bin/busybox sleep 999' >root/etc/inittab
        tar -cf one.tar -C root . && tar -czf two.tar.gz -C root .
    """
    subprocess.run(["sh", "-ec", script], cwd=folder, check=True)
    names = {"disks": ("one.qcow2", "two.qcow2"), "data": ("data1.qcow2", "data2.qcow2")}
    names["archives"] = ("one.tar", "two.tar.gz")
    return {key: [str(folder / name) for name in each] for key, each in names.items()} | {"cd": str(folder / "cd.iso")}


@dataclass
class Seen:
    id: str
    root: object
    run: object
    """None while it is stopped."""

    @classmethod
    def of(cls, guest, local, lxc):
        if "VirtualMachine" in guest.urn:
            machine = local.machine(guest.id)
            assert (machine.domain.name(), machine.sizes()[0]) == (guest.outputs["name"], guest.program["vcpus"])
            return cls(guest.id, machine.disks()["root"], machine.domain.ID() if machine.domain.isActive() else None)
        box = lxc.container(guest.outputs["name"])
        root = next(path for name in ("rootdev", "rootfs") if (path := box.folder / name).exists())
        return cls(guest.id, os.stat(root).st_ino, box.pid() or None)

    def impact_until(self, later):
        if (later.id, later.root) != (self.id, self.root):
            return "REPLACE" if later.id != self.id else "WIPE"
        return "REBOOT" if self.run not in (None, later.run) else "LIVE"


def steps(guests, programs, preview):
    """In one run, each guest depending on the one before. Returns the impact that each was told."""
    impacts = []
    with provider(guests[0].settings) as run:
        for guest, program in zip(guests, programs, strict=True):
            run.lines.clear()
            told = guest.step(run, program, preview)
            impacts.append(
                next((word for _, text in told.lines if (word := text.partition(":")[0]) in IMPACTS), "LIVE")
            )
    return impacts


@pytest.mark.parametrize("kind", ["VirtualMachine", "Container"])
@pytest.mark.parametrize("seed", tiered(range(SEEDS), quick=[0], full=[1, 2]))
def test_a_green_preview_means_a_green_up(seed, kind, local, lxc, settings, files):
    rng, verdicts = random.Random(f"{seed} {kind}"), []
    local.add_network("down", 1, start=False)
    first = {"host": "local", "vcpus": 1, "memory": "64MiB", "maxImpact": "REPLACE", "nics": []}
    first |= {"image": files["archives" if kind == "Container" else "disks"][0]}
    first |= {"shutdownTimeout": "0s", "forceStop": True} | ({} if kind == "Container" else {"hotplug": False})
    guests = [Managed(kind, first, settings, f"s{seed}/guest{number}") for number in range(3)]
    while verdicts.count("green") < STEPS:
        programs = [dict(guest.program) for guest in guests]
        for program in rng.sample(programs, rng.randint(1, 2)):
            values = choices(rng, kind, files)
            for name in rng.sample(sorted(values), rng.randint(1, 2)):
                program[name] = rng.choice(values[name][rng.random() < 0.3])
        before = [guest.id and Seen.of(guest, local, lxc) for guest in guests]
        untouched = local.files(), local.guests(), lxc.files()
        try:
            told = steps(guests, programs, preview=True)
        except Failed as failure:
            print("refused:", failure)
            verdicts.append("red")
            assert len(verdicts) < 20 * STEPS
            continue
        finally:
            assert (local.files(), local.guests(), lxc.files()) == untouched
        print("passed:", programs)
        steps(guests, programs, preview=False)
        verdicts.append("green")
        for guest, program, seen, impact in zip(guests, programs, before, told, strict=True):
            guest.program = program
            now = Seen.of(guest, local, lxc)
            assert not seen or IMPACTS.index(seen.impact_until(now)) <= IMPACTS.index(impact)
        # Now and then, a snapshot comes to stand in the way.
        if rng.random() < 0.15 and (guest := rng.choice(guests)).id not in verdicts:
            Managed("Snapshot", {"host": "local", "guest": guest.id, "name": "safe"}, settings).up()
            verdicts.append(guest.id)
    assert verdicts.count("red") >= 3
