"""The services that tests start on demand keep their promises. These use libvirt alone."""

import base64
import subprocess
from contextlib import ExitStack

import libvirt
import pytest

from lab.emulated import storage
from support.ceph import new_key, running_ceph
from support.disks import by_hand, disk_xml
from support.emulated_host import inside_only, outside_only, run_in_emulated_host
from support.hypervisor import wait_until
from support.open_vswitch import running_open_vswitch

pytestmark = pytest.mark.full

AGENT = '<channel type="unix"><target type="virtio" name="org.qemu.guest_agent.0"/></channel>'
TAGGED_NIC = """<interface type="bridge">
  <source bridge="{bridge}"/><virtualport type="openvswitch"/><vlan><tag id="{tag}"/></vlan><model type="virtio"/>
</interface>"""
CEPH_SECRET = '<secret private="yes"><usage type="ceph"><name>lab</name></usage></secret>'
CEPH_ACCESS = """<host name="{host}" port="{port}"/>
<auth type="ceph" username="{username}"><secret type="ceph" usage="lab"/></auth>"""
RBD_POOL = '<pool type="rbd"><name>ceph</name><source><name>{pool}</name>{access}</source></pool>'
RBD_DISK = """<disk type="network">
  <source protocol="rbd" name="{path}">{access}</source><target dev="vda"/><serial>root</serial>
</disk>"""
VOLUME_DISK = '<disk type="volume"><source pool="{pool}" volume="data"/><target dev="{target}"/></disk>'


def boot(host, name, devices):
    machine = by_hand(host, name, devices + AGENT, '<memory unit="MiB">256</memory><features><acpi/></features>')
    machine.domain.create()
    return machine.booted()


@outside_only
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


@outside_only
def test_ceph_takes_only_its_key_and_boots_a_machine(lab, kvm1):
    with running_ceph(lab) as ceph, ExitStack() as undo:
        host, port = ceph.monitors[0].split(":")
        access = CEPH_ACCESS.format(host=host, port=port, username=ceph.username)
        secret = kvm1.connection.secretDefineXML(CEPH_SECRET)
        undo.callback(secret.undefine)
        pool = kvm1.connection.storagePoolDefineXML(RBD_POOL.format(pool=ceph.pool, access=access))
        undo.callback(pool.undefine)
        secret.setValue(base64.b64decode(new_key()))
        with pytest.raises(libvirt.libvirtError, match="failed to connect"):
            pool.create()
        secret.setValue(base64.b64decode(ceph.key))
        pool.create()
        undo.callback(pool.destroy)
        undo.callback(kvm1.clear)

        kvm1.virsh("vol-create-as", "ceph", "root", "64M")
        subprocess.run(["qemu-img", "convert", "-n", "-Oraw", lab.image, ceph.url("root")], check=True)
        machine = boot(kvm1, "on-ceph", RBD_DISK.format(path=kvm1.virsh("vol-path", "root", "ceph"), access=access))
        machine.mark("root", "kept")
        assert machine.marker("root") == "kept"


@outside_only
@pytest.mark.soak
def test_the_emulated_host_runs_tests(lab):
    run_in_emulated_host(lab, __file__, qemu_as_root=False)


@inside_only
def test_a_machine_starts_on_lvm_and_nfs(local):
    export = ("--source-host", storage.NFS_SERVER, "--source-path", storage.EXPORT)
    local.virsh("pool-create-as", "lvm", "logical", "--source-name", storage.VOLUME_GROUP)
    local.virsh("pool-create-as", "nfs", "netfs", *export, "--target", "/mnt/nfs", "--build")
    for pool in ("lvm", "nfs"):
        local.virsh("vol-create-as", pool, "data", "8M")
    disks = VOLUME_DISK.format(pool="lvm", target="vda") + VOLUME_DISK.format(pool="nfs", target="vdb")
    machine = by_hand(local, "nested", disks)
    machine.domain.create()
    assert [machine.domain.blockInfo(target)[0] for target in ("vda", "vdb")] == [8 * 2**20] * 2
    assert (storage.NFS_ROOT / storage.EXPORT.lstrip("/") / "data").exists()
