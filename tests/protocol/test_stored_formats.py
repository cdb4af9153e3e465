"""What format 1 stored opens whole. The files in format_1/ were written by that release, and never change."""

import json
import shutil
from pathlib import Path

import pytest

from pulumi_salt_host.drivers.lxc.limits import cgroup_version
from pulumi_salt_host.files import file_name
from support.engine import Managed

STORED = Path(__file__).with_name("format_1")


@pytest.fixture
def restore(local, lxc):
    def write(name, target=None):
        text = (STORED / name).read_text().replace("/POOL", local.pool_path).replace("/LXC", str(lxc.path))
        if target:
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_text(text)
        return text

    return write


@pytest.fixture
def stored(restore, settings, tmp_path):
    def load(kind):
        entry = json.loads(restore("state.json"))[kind]
        resource = Managed(kind, entry["program"], settings)
        resource.id, resource.inputs, resource.outputs = entry["id"], entry["inputs"], entry["outputs"]
        return resource

    restore("flavors.json", tmp_path / "state/flavors.json")
    return load


def test_a_flavor(stored):
    assert stored("Flavor").settled()


def test_a_virtual_machine(stored, restore, lab, local, tmp_path):
    vm = stored("VirtualMachine")
    record = json.loads(restore("machine-record.json", tmp_path / f"state/guests/libvirt/{vm.id}.json"))
    for volume in record["volumes"]:
        shutil.copy(lab.image, volume["path"])
    local.connection.defineXML(restore("machine.xml")).setAutostart(True)
    kept = local.machine(vm.id).disks()["data"]
    assert vm.settled()
    vm.destroy()
    assert local.files() == {kept}


def test_a_container(stored, restore, lxc, tmp_path):
    box = stored("Container")
    restore("container-record.json", tmp_path / f"state/guests/lxc-{file_name(str(lxc.path))}/{box.id}.json")
    restore("container-marker.json", lxc.path / "box/pulumi-salt.json")
    restore("container.config", lxc.path / "box/config")
    (lxc.path / "box/rootfs/etc").mkdir(parents=True)
    assert not box.preview().changes
    box.refresh()
    # Its config has the limits of cgroup v1.
    assert box.preview().properties == ([] if cgroup_version() == 1 else ["memory", "vcpus"])
    box.destroy()
    assert lxc.files() == set()
