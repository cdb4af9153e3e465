"""Machines as virt-install defines them are imported with their properties. That for a GPU is with the devices."""

import os
import subprocess

import pytest

from pulumi_salt_host.protocol.properties import DEFAULTS
from support.disks import blank
from support.engine import Failed, Managed
from support.facts import facts_of
from support.media import INSTALLER_ISO, make_iso


@pytest.fixture
def installed(local, settings):
    def define(*options):
        command = [
            "virt-install",
            "--connect",
            local.uri,
            "--name=theirs",
            "--memory=512",
            "--vcpus=2",
            "--print-xml=1",
        ]
        disk = f"--disk={blank(f'{local.pool_path}/theirs.qcow2')},format=qcow2"
        done = subprocess.run([*command, "--virt-type=qemu", disk, *options], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        machine = local.machine(local.connection.defineXML(done.stdout).UUIDString())
        return Managed("VirtualMachine", {}, settings).adopt("local/theirs"), machine

    yield define
    local.remove_pools()


def test_windows(installed, tmp_path):
    drivers = make_iso(tmp_path, "DRIVERS")
    vm, machine = installed(
        "--osinfo=win11", f"--cdrom={INSTALLER_ISO}", f"--disk={drivers},device=cdrom", "--graphics=vnc"
    )
    given, xml = vm.inputs, machine.domain.XMLDesc()
    assert [given.get(name) for name in ("osType", "firmware", "secureBoot", "tpm")] == ["WINDOWS", "UEFI", True, True]
    assert ({cdrom["image"] for cdrom in given["cdroms"]}, given["bootOrder"]) == (
        {INSTALLER_ISO, drivers},
        ["CDROM", "DISK"],
    )
    assert (given["rootDisk"]["bus"], given["nics"][0]["model"], "console" in given) == ("SATA", "E1000E", True)
    assert (vm.up().changes, vm.settled(), machine.domain.XMLDesc()) == (False, True, xml)

    vm.up(bootOrder=["DISK"], cdroms=[{"name": cdrom["name"]} for cdrom in given["cdroms"]])
    assert (machine.xml().findall("devices/disk[@device='cdrom']/source"), vm.settled()) == ([], True)
    assert os.path.exists(drivers)


def test_an_install_from_an_iso(installed):
    vm, machine = installed("--osinfo=debian11", f"--cdrom={INSTALLER_ISO}", "--graphics=none")
    assert (vm.inputs["cdroms"], vm.inputs["bootOrder"]) == (
        [{"name": "sda", "image": INSTALLER_ISO}],
        ["CDROM", "DISK"],
    )
    assert not vm.inputs.keys() & {"osType", "secureBoot", "tpm"}

    # A program that has never named them leaves them alone.
    xml, vm.program = machine.domain.XMLDesc(), {"name": "theirs", "host": "local"}
    assert (vm.up().changes, vm.settled(), machine.domain.XMLDesc()) == (False, True, xml)


def test_a_state_from_before_these_properties_has_no_drift_and_its_program_adds_a_disk_live(installed):
    vm, machine = installed("--osinfo=win11", f"--cdrom={INSTALLER_ISO}", "--graphics=vnc")
    vm.program = {"name": "theirs", "host": "local", "powerState": "RUNNING"}
    vm.up()
    vm.outputs = {name: value for name, value in vm.outputs.items() if name not in DEFAULTS}
    del facts_of(vm.outputs)["tellsHardware"], vm.outputs["nics"][0]["model"]
    with pytest.raises(Failed, match="arch: the state is older than that property"):
        vm.preview(arch="aarch64", firmware="UEFI", maxImpact="REPLACE")
    assert vm.settled()
    assert vm.up(disks=[{"name": "data", "size": "8MiB"}]).impact == "LIVE"
    assert machine.xml().find("devices/disk[serial='data']/target").get("bus") == "virtio"
