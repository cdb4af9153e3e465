"""Devices on real VFIO and usbfs, in the emulated host. Its machines boot no system, so their QEMU is asked."""

import re
import subprocess
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

import libvirt
import pytest

from lab.emulated import storage
from lab.emulated.devices import (
    CARD_ID,
    FIRST_CARD,
    FUNCTION,
    FUNCTION_ID,
    NIC,
    PEN_ID,
    SECOND_CARD,
    TABLET_PORTS,
)
from support.emulated_host import inside_only, outside_only, run_in_emulated_host
from support.engine import Failed, provider
from support.hypervisor import wait_until

PCI, USB = Path("/sys/bus/pci/devices"), Path("/sys/bus/usb/devices")
CARD = {"name": "card", "pci": FIRST_CARD}


@outside_only
@pytest.mark.soak
def test_in_the_emulated_host(lab):
    run_in_emulated_host(lab, __file__, qemu_as_root=False, with_devices=True)


@pytest.fixture
def started(made, blank_image):
    def make(**inputs):
        usual = {"image": blank_image(), "memory": "128MiB", "forceStop": True, "shutdownTimeout": "0s"}
        return made(**usual, powerState="RUNNING", **inputs)

    return make


def in_qemu(local, vm, question):
    return local.virsh("qemu-monitor-command", vm.id, "--hmp", question)


def passed(local, vm):
    """The host's PCI devices that QEMU has."""
    return sorted(re.findall(r'dev: vfio-pci,.*\n\s*host = "(.*)"', in_qemu(local, vm, "info qtree")))


def driver(address):
    return (PCI / address / "driver").resolve().name


def usb_numbers(local, vm):
    return re.findall(r'hostdevice = "/dev/bus/usb/001/0*(.*)"', in_qemu(local, vm, "info qtree"))


def number_at(port):
    with suppress(OSError):
        return (USB / port / "devnum").read_text().strip()


def replug(port):
    """With all else on its bus."""
    before, switch = number_at(port), USB / "usb1/authorized"
    switch.write_text("0")
    switch.write_text("1")
    wait_until(lambda: number_at(port) not in (None, before), 30)


def held_by_another_program(address):
    (PCI / address / "driver_override").write_text("vfio-pci")
    (PCI.parent / "drivers_probe").write_text(address)
    return Path("/dev/vfio", (PCI / address / "iommu_group").resolve().name).open("rb")


def ip(*words):
    subprocess.run(["ip", *words], check=True)


@inside_only
def test_a_card_comes_with_its_function_and_usb_changes_live(started, local, snapshot_of):
    pen = {"name": "pen", "usb": PEN_ID}
    vm, machine = started(devices=[CARD, pen])
    assert passed(local, vm) == [FIRST_CARD, FUNCTION]
    assert all(f"PCI device {ids}" in in_qemu(local, vm, "info pci") for ids in (CARD_ID, FUNCTION_ID))
    assert "Wacom" in in_qemu(local, vm, "info usb")
    with pytest.raises(Failed, match="cannot be saved; stop it first"):
        snapshot_of(vm)

    run = machine.domain.ID()
    assert vm.up(memory="256MiB", devices=[CARD, {"name": "tablet", "usb": TABLET_PORTS[1]}]).impact == "LIVE"
    assert re.findall("Product (.*),", in_qemu(local, vm, "info usb")) == ["QEMU USB Tablet"]
    assert usb_numbers(local, vm) == [number_at(TABLET_PORTS[1])]
    assert f"plugged memory: {128 * 2**20}" in in_qemu(local, vm, "info memory_size_summary")

    saved = machine.xml(inactive=True).find("devices/hostdev[@type='pci']")
    machine.domain.detachDeviceFlags(ElementTree.tostring(saved, "unicode"), libvirt.VIR_DOMAIN_AFFECT_CONFIG)
    vm.refresh()
    assert "would differ after the next start" in vm.up().text
    assert len(machine.xml(inactive=True).findall("devices/hostdev")) == 3
    assert machine.domain.ID() == run

    other = [{"name": "card", "pci": SECOND_CARD}, vm.program["devices"][1]]
    replug(TABLET_PORTS[1])
    with held_by_another_program(SECOND_CARD), pytest.raises(Failed, match="runs at its old settings again"):
        vm.fork().up(devices=other)
    assert (passed(local, vm), usb_numbers(local, vm)) == ([FIRST_CARD, FUNCTION], [number_at(TABLET_PORTS[1])])
    assert vm.up(devices=other).impact == "REBOOT"
    assert (passed(local, vm), driver(FUNCTION)) == ([SECOND_CARD], "virtio-pci")


@inside_only
def test_what_the_host_uses_is_never_taken(made, declare, blank_image, settings):
    disk = next(
        part for part in reversed(Path("/sys/block", Path(storage.NFS_DISK).name).resolve().parts) if ":" in part
    )
    with pytest.raises(Failed, match=f"the host uses its disk {storage.NFS_DISK}"):
        declare(devices=[{"name": "disk", "pci": disk}]).preview()

    vm, machine = made(image=blank_image(), devices=[{"name": "nic", "pci": NIC}])
    (nic,) = (path.name for path in (PCI / NIC).glob("virtio*/net/*"))
    ip("address", "add", "192.0.2.1/24", "dev", nic)
    ip("link", "set", nic, "up")
    with pytest.raises(Failed, match=f"the host uses its NIC {nic}"):
        vm.up(powerState="RUNNING")
    assert (machine.power_state(), driver(NIC)) == ("STOPPED", "virtio-pci")

    with provider(settings) as run:
        listed = {device["address"]: device for device in run.invoke("getHosts")["hosts"][0]["devices"]}
    assert listed[NIC]["guestIds"] == [vm.id]
    assert listed[FIRST_CARD]["iommuGroup"] == listed[FUNCTION]["iommuGroup"] != listed[SECOND_CARD]["iommuGroup"]
    assert [listed[address]["free"] for address in (FIRST_CARD, TABLET_PORTS[0], disk, NIC)] == [
        True,
        True,
        False,
        False,
    ]
