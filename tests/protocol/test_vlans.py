"""VLANs on a real Open vSwitch, shown by what guests can reach."""

import json
from pathlib import Path

import pytest

from pulumi_salt_host.drivers.libvirt.domain import Domain
from pulumi_salt_host.drivers.libvirt.nics import Nics
from support.engine import Failed, Managed, provider
from support.hypervisor import wait_until
from support.networks import VirtualNetwork
from support.open_vswitch import running_open_vswitch

FROZEN = Path(__file__).with_name("format_1_networks") / "record-with-owed-nic.json"


@pytest.fixture
def switch(lab, local, lxc):
    with running_open_vswitch(lab) as running:
        yield running
        local.clear()
        lxc.clear()


@pytest.fixture
def network(switch, settings):
    def make(name, vlan):
        program = {"host": "local", "name": name, "mode": "BRIDGE", "bridge": switch.bridge, "vlan": vlan}
        addresses = {"ipv4": "10.8.0.1/24", "addressRange": {"start": "10.8.0.50", "end": "10.8.0.59"}}
        return Managed("Network", program | addresses, settings)

    return make


def on(network, **more):
    return [{"name": "lan", "network": network, "ipv4": "auto", **more}]


def reaches(guest, other):
    return guest.run(f"ping -c2 -W1 {other.outputs['ipAddresses'][0]} | grep -c 'bytes from'") != "0"


def test_containers_reach_only_their_own_vlan(switch, network, running):
    red, blue = network("red", 10), network("blue", 20)
    red.up()
    blue.up()
    (_, first), (second, _), (third, _) = (running(nics=on(name)) for name in ("red", "red", "blue"))
    assert sorted(switch.ports().values()) == [10, 10, 20]
    assert wait_until(lambda: reaches(first, second), 20)
    assert not reaches(first, third)
    assert blue.up(vlan=10).impact == "REBOOT"
    assert wait_until(lambda: reaches(first, third), 20)
    assert (third.settled(), "vlan" in third.outputs["nics"][0]) == (True, False)


@pytest.mark.full
def test_a_running_machine_keeps_the_right_tag(switch, network, made, blank_image, declare, settings):
    red, image = network("red", 10), blank_image()
    with provider(settings) as run:
        red.step(run, red.program, preview=True)
        (tagged := declare(nics=on("red", vlan=30))).step(run, tagged.program, preview=True)
    red.up()
    vm, machine = made(
        name="web", image=image, memory="64MiB", powerState="RUNNING", nics=[{"name": "a", "network": "red"}]
    )
    tags, qemu = lambda: list(switch.ports().values()), machine.domain.ID()
    assert (tags(), "vlan" in vm.outputs["nics"][0]) == ([10], False)
    assert 'cuts off the guest "web"' in red.up(vlan=11).text
    assert (tags(), vm.settled(), red.settled()) == ([11], True, True)
    red.up(vlan=None)
    assert tags() == [None]
    vm.up(nics=[{"name": "a", "network": "red", "vlan": 30}])
    red.up(vlan=12)
    assert (tags(), vm.settled(), machine.domain.ID()) == ([30], True, qemu)
    with pytest.raises(Failed, match=r'bridge: libvirt cannot move a running machine .* stop "web" first'):
        red.preview(bridge="lxcbr0", vlan=None)


def test_the_tag_of_a_port_group_outlasts_a_restart(switch, network, made, blank_image, local):
    (red := network("red", 10)).up()
    real = VirtualNetwork(local, "red")
    real.handle.update(3, 9, -1, "<portgroup name='db' default='yes'><vlan><tag id='40'/></vlan></portgroup>", 3)
    made(image=blank_image(), memory="64MiB", powerState="RUNNING", nics=[{"network": "red"}])
    assert list(switch.ports().values()) == [40]
    red.up(vlan=11)
    assert list(switch.ports().values()) == [40]


@pytest.mark.full
def test_machines_reach_only_their_own_vlan(switch, network, booted, running):
    red, blue = network("red", 10), network("blue", 20)
    red.up()
    blue.up()
    (near, _), (far, _) = running(nics=on("red")), running(nics=on("blue"))
    vm, machine = booted(nics=[{"name": "lan", "network": "default"}])

    def link_to(name):
        """The lab's guest takes only a lease, and nothing gives one here."""
        assert vm.up(nics=[{"name": "lan", "network": name}]).impact == "LIVE"
        wait_until(lambda: machine.run("ifconfig eth0 10.8.0.9 netmask 255.255.255.0 up && echo done"))

    boot = machine.boot_id()
    link_to("red")
    assert wait_until(lambda: reaches(machine, near), 30)
    assert not reaches(machine, far)
    link_to("blue")
    assert wait_until(lambda: reaches(machine, far), 30)
    assert not reaches(machine, near)
    blue.up(vlan=10)
    assert wait_until(lambda: reaches(machine, near), 30)
    assert (machine.boot_id(), vm.settled()) == (boot, True)


@pytest.mark.full
def test_a_nic_keeps_its_mac_through_a_crash_on_its_way_to_the_switch(switch, network, booted, settings, monkeypatch):
    network("red", 10).up()
    vm, machine = booted(nics=[{"name": "lan", "network": "default"}])
    (mac,), detach, moved = vm.outputs["macAddresses"], Domain.detach, [{"name": "lan", "network": "red"}]
    with monkeypatch.context() as patch:
        patch.setattr(Domain, "detach", lambda *arguments: (detach(*arguments), 1 / 0))
        patch.setattr(Nics, "plug_back", lambda *_: None)
        with pytest.raises(Failed, match="division by zero"):
            vm.up(nics=moved)
    assert machine.xml().find("devices/interface") is None
    (path,) = Path(settings["hostSettings"]["state_dir"]).glob(f"guests/*/{vm.id}.json")
    record, frozen = json.loads(path.read_text()), json.loads(FROZEN.read_text().replace("52:54:00:00:00:01", mac))
    assert record == record | frozen
    vm.up(nics=moved)
    assert [found.get("address") for found in machine.xml().findall("devices/interface/mac")] == [mac]
    assert (list(switch.ports().values()), vm.settled()) == ([10], True)
