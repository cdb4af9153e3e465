"""The guest image keeps the promises that other tests rely on. These use libvirt alone."""

import base64
import json
import subprocess
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import libvirt
import libvirt_qemu
import pytest

from lab.client import Lab
from support.hypervisor import wait_until

pytestmark = pytest.mark.full

DOMAIN = """
<domain type="qemu">
  <name>{name}</name>
  <maxMemory slots="2" unit="GiB">4</maxMemory>
  <memory unit="MiB">256</memory>
  <vcpu current="1">2</vcpu>
  <cpu><numa><cell id="0" cpus="0-1" memory="256" unit="MiB"/></numa></cpu>
  {firmware}
  <features><acpi/><apic/></features>
  <devices>
    <controller type="pci" model="pcie-root"/>
    {ports}
    <controller type="scsi" model="virtio-scsi"/>
    <disk type="file">
      <driver type="qcow2"/><source file="{root}"/><target dev="vda" bus="virtio"/>
    </disk>
    {cd}
    <interface type="network"><source network="default"/><model type="virtio"/></interface>
    <channel type="unix"><target type="virtio" name="org.qemu.guest_agent.0"/></channel>
  </devices>
</domain>
"""
BIOS = '<os><type arch="x86_64" machine="q35">hvm</type></os>'
# Left to choose, libvirt takes a firmware that enforces Secure Boot, and the image is not signed.
UEFI = """<os firmware="efi">
  <type arch="x86_64" machine="q35">hvm</type>
  <firmware><feature name="secure-boot" enabled="no"/></firmware>
</os>"""
PORT = '<controller type="pci" model="pcie-root-port"/>'
CD = '<disk type="file" device="cdrom"><source file="{}"/><target dev="sda" bus="scsi"/></disk>'
DISK = '<disk type="file"><source file="{}"/><target dev="vdb" bus="virtio"/></disk>'
DIMM = '<memory model="dimm"><target><size unit="MiB">256</size><node>0</node></target></memory>'
NIC = """<interface type="network">
  <mac address="52:54:00:00:00:02"/><source network="default"/><model type="virtio"/>
</interface>"""

Boot = Callable[..., libvirt.virDomain]


def ask_agent(guest: libvirt.virDomain, command: str, **arguments: object) -> Any:
    request = json.dumps({"execute": command, "arguments": arguments})
    return json.loads(libvirt_qemu.qemuAgentCommand(guest, request, 10, 0))["return"]


def shell(guest: libvirt.virDomain, script: str) -> str:
    started = ask_agent(guest, "guest-exec", path="/bin/sh", arg=["-c", script], **{"capture-output": True})
    while not (status := ask_agent(guest, "guest-exec-status", **started))["exited"]:
        time.sleep(0.05)
    return base64.b64decode(status.get("out-data", "")).decode().strip()


def count_leases(guest: libvirt.virDomain) -> int:
    return len(guest.interfaceAddresses(libvirt.VIR_DOMAIN_INTERFACE_ADDRESSES_SRC_LEASE))


@pytest.fixture
def boot(tmp_path: Path) -> Iterator[Boot]:
    lab = Lab.current()
    name = f"image-{uuid.uuid4().hex[:8]}"

    def start(firmware: str = BIOS, cd: str = "") -> libvirt.virDomain:
        root = tmp_path / "root.qcow2"
        subprocess.run(["qemu-img", "create", "-qfqcow2", "-Fqcow2", "-b", lab.image, root], check=True)
        guest = connection.createXML(DOMAIN.format(name=name, firmware=firmware, ports=PORT * 10, root=root, cd=cd))
        wait_until(lambda: ask_agent(guest, "guest-ping") == {})
        return guest

    with closing(libvirt.open("qemu:///system")) as connection:
        yield start
    subprocess.run(["virsh", "destroy", name], capture_output=True)


@pytest.mark.parametrize("firmware", [BIOS, UEFI], ids=["bios", "uefi"])
def test_boots_takes_a_lease_and_obeys_the_power_button(boot: Boot, firmware: str) -> None:
    guest = boot(firmware)
    assert shell(guest, "ls -d /sys/firmware/efi") == ("/sys/firmware/efi" if firmware == UEFI else "")
    wait_until(lambda: count_leases(guest) == 1)

    shell(guest, "touch /run/ignore-acpi")
    guest.shutdownFlags(libvirt.VIR_DOMAIN_SHUTDOWN_ACPI_POWER_BTN)
    shell(guest, "sleep 1; rm /run/ignore-acpi")
    guest.shutdownFlags(libvirt.VIR_DOMAIN_SHUTDOWN_ACPI_POWER_BTN)
    wait_until(lambda: guest.ID() not in guest.connect().listDomainsID())


def test_takes_and_lets_go_of_devices(boot: Boot, tmp_path: Path) -> None:
    guest = boot()
    guest.setVcpus(2)
    wait_until(lambda: shell(guest, "nproc") == "2")
    guest.attachDevice(DIMM)
    wait_until(lambda: int(shell(guest, "grep MemTotal /proc/meminfo").split()[1]) > 256 * 1024)

    disk = tmp_path / "disk.raw"
    disk.write_bytes(bytes(2**20))
    guest.attachDevice(DISK.format(disk))
    wait_until(lambda: shell(guest, "ls /dev/vdb"))
    guest.detachDevice(DISK.format(disk))
    wait_until(lambda: not shell(guest, "ls /dev/vdb"))

    # Twice, since the second NIC gets the first one's name.
    for _ in range(2):
        guest.attachDevice(NIC)
        wait_until(lambda: shell(guest, "ip -4 address show eth1"))
        guest.detachDevice(NIC)
        wait_until(lambda: not shell(guest, "ls /sys/class/net/eth1"))


def test_reads_its_hostname_from_the_cd(boot: Boot, tmp_path: Path) -> None:
    seed = tmp_path / "seed"
    seed.mkdir()
    (seed / "meta-data").write_text('instance-id: one\nlocal-hostname: "web-1"\n')
    iso = tmp_path / "seed.iso"
    subprocess.run(["genisoimage", "-quiet", "-r", "-V", "cidata", "-o", iso, seed], check=True)
    assert shell(boot(cd=CD.format(iso)), "hostname; ls /mnt") == "web-1\nmeta-data"


def test_outlives_the_libvirt_daemon(boot: Boot) -> None:
    guest = boot()
    name = guest.name()
    shell(guest, "echo kept >/run/marker")
    with Lab.current().stopped("local", "libvirtd"), pytest.raises(libvirt.libvirtError):
        libvirt.open("qemu:///system")
    with closing(libvirt.open("qemu:///system")) as connection:
        assert shell(connection.lookupByName(name), "cat /run/marker") == "kept"
