"""The services that tests start on demand keep their promises. These use libvirt alone."""

import subprocess
from contextlib import ExitStack

import pytest

from support.disks import by_hand, disk_xml
from support.hypervisor import wait_until
from support.open_vswitch import running_open_vswitch

pytestmark = pytest.mark.full

AGENT = '<channel type="unix"><target type="virtio" name="org.qemu.guest_agent.0"/></channel>'
TAGGED_NIC = """<interface type="bridge">
  <source bridge="{bridge}"/><virtualport type="openvswitch"/><vlan><tag id="{tag}"/></vlan><model type="virtio"/>
</interface>"""


def boot(host, name, devices):
    machine = by_hand(host, name, devices + AGENT, '<memory unit="MiB">256</memory><features><acpi/></features>')
    machine.domain.create()
    return machine.booted()


def test_vlan_tags_separate_a_machine_from_a_container(lab, local, lxc, tmp_path):
    root = tmp_path / "root.qcow2"
    subprocess.run(["qemu-img", "create", "-qfqcow2", "-Fqcow2", "-b", lab.image, root], check=True)
    with running_open_vswitch(lab) as switch, ExitStack() as undo:
        undo.callback(local.clear)
        undo.callback(lxc.clear)
        for tag in (10, 20):
            lxc.command("create", "-n", name := f"box{tag}", "-t", "busybox")
            nic = {"link": switch.bridge, "veth.vlan.id": tag, "ipv4.address": f"10.8.0.{tag}/24"}
            with (lxc.path / name / "config").open("a") as config:
                config.writelines(f"lxc.net.0.{key} = {value}\n" for key, value in nic.items())
            lxc.command("start", name)
        machine = boot(local, "tagged", disk_xml(root) + TAGGED_NIC.format(bridge=switch.bridge, tag=10))
        machine.run("ip address add 10.8.0.1/24 dev eth0; ip link set eth0 up")
        machine.run("nc -ll -p 80 -e head -c 200000 /dev/zero >/dev/null 2>&1 &")
        assert sorted(switch.ports().values()) == [10, 10, 20]

        def received(name):
            return int(
                lxc.container(name).run("timeout 5 nc -w 2 10.8.0.1 80 -e sh -c 'wc -c >/tmp/n'; cat /tmp/n") or 0
            )

        wait_until(lambda: received("box10") == 200000, 20)
        assert received("box20") == 0
        switch.vsctl("set", "Port", machine.xml().find("devices/interface/target").get("dev"), "tag=20")
        wait_until(lambda: received("box20") == 200000, 20)
