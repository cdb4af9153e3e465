"""Seeded sequences of changes to real domains. libvirt, or the guest, is asked after each."""

import hashlib
import os
import random
from dataclasses import dataclass
from pathlib import Path

import pytest

from pulumi_salt_host.plan.changes import KINDS_OF_PROPERTY
from pulumi_salt_provider.models.scalars import parse_size
from pulumi_salt_provider.models.shapes import properties_of
from pulumi_salt_provider.models.virtual_machine import VirtualMachine
from support.sequences import IMPACTS, changed_nics, larger, other, properties_in
from support.tiers import tiered

SEQUENCES = 24
KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl"


def changed_disks(rng, disks, tag):
    disks = rng.sample(disks, len(disks))
    action = rng.choice(["add", "remove", "grow"]) if disks else "add"
    if action == "add":
        return [*disks, {"name": tag, "size": "64MiB", "deletionPolicy": rng.choice(["RETAIN", "DELETE"])}]
    return disks[1:] if action == "remove" else [disks[0] | {"size": larger(disks[0]["size"])}, *disks[1:]]


# Each gives a value that differs from the program's.
CHANGES = {
    "name": lambda rng, now, tag, images: tag,
    "vcpus": lambda rng, now, tag, images: other(rng, now, 1, 2, 3),
    "memory": lambda rng, now, tag, images: other(rng, now, "256MiB", "300MiB", "384MiB", "512MiB"),
    "maxVcpus": lambda rng, now, tag, images: other(rng, now, 3, 4, 8),
    "maxMemory": lambda rng, now, tag, images: other(rng, now, "512MiB", "2GiB", "8GiB"),
    "rootDiskSize": lambda rng, now, tag, images: larger(now),
    "ephemeralDiskSize": lambda rng, now, tag, images: other(rng, now, "0MiB", larger(now)),
    "image": lambda rng, now, tag, images: other(rng, now, *images),
    "userData": lambda rng, now, tag, images: f"#cloud-config\n# {tag}\n",
    "nics": lambda rng, now, tag, images: changed_nics(rng, now, tag, "network", ["default", "back"]),
    "disks": lambda rng, now, tag, images: changed_disks(rng, now, tag),
    "dns": lambda rng, now, tag, images: {"searchDomains": [f"{tag}.example"]},
    "sshKeys": lambda rng, now, tag, images: [f"{KEY} {tag}"],
    "metadata": lambda rng, now, tag, images: {tag: "<&>"},
    "autostart": lambda rng, now, tag, images: not now,
    "powerState": lambda rng, now, tag, images: other(rng, now, "RUNNING", "STOPPED", "PAUSED"),
    "restoreSnapshot": lambda rng, now, tag, images: tag,
    "firmware": lambda rng, now, tag, images: other(rng, now, "BIOS", "UEFI"),
    "cpuModel": lambda rng, now, tag, images: other(rng, now, "Nehalem", "Westmere", "host-model"),
    "storagePool": lambda rng, now, tag, images: other(rng, now, "default", "second"),
    "bootOrder": lambda rng, now, tag, images: other(rng, now, ["DISK", "NETWORK"], ["DISK", "CDROM"]),
    "cdroms": lambda rng, now, tag, images: [{"name": tag}],
    "console": lambda rng, now, tag, images: {"password": tag},
    "cpuset": lambda rng, now, tag, images: other(rng, now, "0", "1"),
    "cpuTopology": lambda rng, now, tag, images: {"sockets": 1},
    "domainXml": lambda rng, now, tag, images: [f"<title>{tag}</title>"],
    "osType": lambda rng, now, tag, images: other(rng, now or "LINUX", "WINDOWS", "OTHER"),
    "rootDisk": lambda rng, now, tag, images: {"iops": rng.randrange(5000, 9000)},
    "tpm": lambda rng, now, tag, images: not now,
}
POLICIES = {
    "flavorUpdatePolicy": ["RESIZE"] * 7 + ["REPLACE"],
    "imageUpdatePolicy": ["REBUILD", "REBUILD_PRESERVE_EPHEMERAL", "REPLACE", "IGNORE"],
    "userDataUpdatePolicy": ["REBUILD", "REPLACE", "IGNORE"],
}


OFTEN = ["vcpus", "memory", "nics", "disks", "rootDiskSize", "powerState"]


@dataclass
class Seen:
    id: str
    run: object
    power: str
    disks: dict

    @classmethod
    def on(cls, machine, has_system):
        power = machine.power_state()
        run = machine.boot_id() if has_system and power == "RUNNING" else None
        return cls(machine.id, (machine.domain.ID(), run), power, machine.disks())

    def impact_until(self, later):
        if later.id != self.id:
            return "REPLACE"
        stayed = (p for s, p in self.disks.items() if os.path.dirname(later.disks.get(s, p)) == os.path.dirname(p))
        if not all(map(os.path.exists, stayed)):
            return "WIPE"
        was_interrupted = later.run != self.run if self.power == "RUNNING" else later.run[0] != self.run[0]
        return "REBOOT" if self.power != "STOPPED" and was_interrupted else "LIVE"


def assert_equipment_matches(xml, program):
    assert xml.find("vcpu").get("cpuset") == program.get("cpuset")
    assert (xml.find("devices/tpm") is not None, xml.find("features/hyperv") is not None) == (
        program.get("tpm", False),
        program.get("osType") == "WINDOWS",
    )
    assert [f"<title>{title.text}</title>" for title in xml.iterfind("title")] == program.get("domainXml", [])
    assert len(xml.findall("devices/disk[@device='cdrom']")) == 1 + len(program.get("cdroms", []))
    limits = [int(limit.text) for limit in xml.iterfind("devices/disk/iotune/total_iops_sec")]
    assert limits == list(program.get("rootDisk", {}).values())
    if "cpuTopology" in program:
        assert xml.find("cpu/topology").get("sockets") == "1"


def assert_matches(machine, program):
    xml, sizes = machine.xml(), (program["vcpus"], parse_size(program["memory"]))
    assert (xml.findtext("name"), machine.power_state()) == (program["name"], program["powerState"])
    assert (machine.sizes(), machine.sizes(inactive=True)) == (sizes, sizes)
    assert int(xml.findtext("vcpu")) == program["maxVcpus"]
    assert int(xml.findtext("maxMemory") or xml.findtext("memory")) // 1024 == parse_size(program["maxMemory"])
    assert (bool(machine.domain.autostart()), xml.find("os/nvram") is not None) == (
        program["autostart"],
        program["firmware"] == "UEFI",
    )
    cpu = machine.xml(inactive=True).find("cpu")
    assert_equipment_matches(machine.xml(inactive=True), program)
    assert (cpu.findtext("model") or cpu.get("mode")) == program["cpuModel"]
    assert {entry.get("key"): entry.get("value") for entry in xml.iterfind("metadata/*/*")} == program["metadata"]
    assert sorted(machine.nics().values()) == sorted(nic["network"] for nic in program["nics"])
    assert (machine.nics(), machine.disks()) == (machine.nics(inactive=True), machine.disks(inactive=True))

    wanted = {"root": program["rootDiskSize"], "ephemeral": program["ephemeralDiskSize"]}
    wanted |= {disk["name"]: disk["size"] for disk in program["disks"]}
    assert {serial: machine.disk_size(serial) for serial in machine.disks()} == {
        serial: parse_size(size) for serial, size in wanted.items() if parse_size(size)
    }
    assert ("/second/" in machine.disks()["root"]) == (program["storagePool"] == "second")
    with open(machine.seed_path(), "rb") as seed:
        told = seed.read().decode(errors="replace")
    addresses = [nic["ipv4"] for nic in program["nics"] if "ipv4" in nic]
    domains = program["dns"]["searchDomains"] if program["nics"] else []
    assert all(text in told for text in (program["name"], *program["sshKeys"], *addresses, *domains))


@pytest.fixture
def second_pool(local, tmp_path):
    (tmp_path / "second").mkdir()
    pool = local.connection.storagePoolCreateXML(
        f'<pool type="dir"><name>second</name><target><path>{tmp_path}/second</path></target></pool>'
    )
    yield
    pool.destroy()


def test_the_sequences_reach_every_property_that_can_change():
    reached = {name for seed in range(3) for names in properties_in(seed, CHANGES, OFTEN) for name in names}
    # A machine cannot move, a checksum changes with its image, and a root becomes full only once. The rest is Nova's.
    left_out = {"host", "minion", "imageChecksum", "rootDiskMode"}
    left_out |= {"securityGroups", "keyName", "availabilityZone", "configDrive", "schedulerHints"}
    left_out |= {"bootFromVolume", "floatingIp"}
    # Each of these needs another host, another source or another firmware, and has tests of its own.
    left_out |= {"arch", "cloneFrom", "devices", "hugepages", "secureBoot", "userDataFormat"}
    assert reached == (KINDS_OF_PROPERTY.keys() & properties_of(VirtualMachine).keys()) - left_out


@pytest.mark.parametrize("seed", tiered(range(SEQUENCES), quick=[0], full=[1, 2]))
def test_each_change_is_made_and_is_no_more_than_told(seed, made, local, lab, blank_image, other_image, second_pool):
    rng, has_system = random.Random(seed), seed >= SEQUENCES - 6
    images = [lab.image, other_image] if has_system else [blank_image("one"), blank_image("two", disk_format="raw")]
    checksums = {image: "sha256:" + hashlib.sha256(Path(image).read_bytes()).hexdigest() for image in images}
    local.add_network("back", 1)
    vm, machine = made(
        **{"name": "first", "image": images[0], "powerState": "RUNNING", "autostart": True, "maxImpact": "REPLACE"},
        **{"maxVcpus": 4, "maxMemory": "2GiB", "rootDiskSize": "64MiB", "ephemeralDiskSize": "0MiB"},
        **{"firmware": "BIOS", "cpuModel": "host-model", "storagePool": "default", "metadata": {}, "sshKeys": []},
        nics=[{"name": "first", "network": "default"}],
        disks=[{"name": "first", "size": "64MiB"}],
        dns={"searchDomains": []},
        **({} if has_system else {"forceStop": True, "shutdownTimeout": "0s"}),
    )
    for number, names in enumerate(properties_in(seed, CHANGES, OFTEN)):
        tag, program = f"step{number}", vm.program
        if "restoreSnapshot" in names:
            if program["firmware"] == "UEFI":
                vm.up(powerState="STOPPED")
            local.virsh("snapshot-create-as", machine.id, tag)
            names -= {"disks", "powerState", "storagePool"}
        change = {name: CHANGES[name](rng, program.get(name), tag, images) for name in sorted(names)}
        change |= {name: rng.choice(values) for name, values in POLICIES.items()}
        if "image" in change:
            change["imageChecksum"] = rng.choice([None, checksums[change["image"]]])
        if "cpuTopology" in program | change:
            change["cpuTopology"] = {"sockets": 1, "cores": (program | change)["maxVcpus"]}
        # Only a system lets go of a device.
        removes = any(len(change.get(name, program[name])) < len(program[name]) for name in ("nics", "disks"))
        change["hotplug"] = has_system or not (removes or change.get("ephemeralDiskSize") == "0MiB")

        before = Seen.on(machine, has_system)
        told = vm.preview(**change)
        assert names & set(told.properties), change
        vm.up(**change)
        machine = local.machine(vm.id)
        for snapshot in machine.domain.listAllSnapshots():
            snapshot.delete()

        happened = before.impact_until(Seen.on(machine, has_system))
        assert IMPACTS.index(happened) <= IMPACTS.index(told.impact), (change, told.text)
        assert list(local.guests().values()) == [vm.id]
        assert_matches(machine, vm.program)
        assert vm.settled()
