"""Networks and their addresses across a fleet, with the ledger on a real master."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.engine import Failed, Managed, provider
from support.master import IMPATIENT, api_settings, grain, wait_for_minions
from support.networks import VirtualNetwork, ip
from support.stack import ref

AUTO = [{"network": "lan", "ipv4": "auto"}]
RANGE = {"start": "10.8.0.50", "end": "10.8.0.59"}


@pytest.fixture
def lan(hypervisors):
    """The lab's hosts share one network stack, and so this bridge."""
    ip("link", "add", "br7", "up", "type", "bridge")
    program = {"name": "lan", "mode": "BRIDGE", "bridge": "br7", "ipv4": "10.8.0.1/24", "addressRange": RANGE}
    yield Managed("Network", program | {"target": "kvm*"}, api_settings())
    ip("link", "delete", "br7")


def has_it(host):
    return "lan" in host.connection.listNetworks()


@pytest.mark.full
def test_a_host_that_newly_matches_gets_it_and_a_silent_one_is_an_error(lab, lan, kvm1, kvm2):
    with grain("kvm1", "rack", "a"):
        lan.up(target="G@rack:a")
        assert (has_it(kvm1), has_it(kvm2), lan.settled()) == (True, False, True)
        with grain("kvm2", "rack", "a"):
            assert lan.preview().text == 'LIVE: it is made on "kvm2"'
            lan.up()
            assert (has_it(kvm2), lan.outputs["hosts"], lan.settled()) == (True, ["kvm1", "kvm2"], True)
            VirtualNetwork(kvm2, "lan").handle.destroy()
            assert (lan.refresh(), lan.up().impact, has_it(kvm2)) == (True, "LIVE", True)
            impatient = lan.fork()
            impatient.settings |= IMPATIENT
            with lab.stopped("kvm2", "salt-minion"), pytest.raises(Failed, match='"kvm2" may match it'):
                impatient.preview()
            wait_for_minions("kvm2")
            lan.destroy()
    assert (has_it(kvm1), has_it(kvm2)) == (False, False)


@pytest.mark.full
def test_stacks_on_different_hosts_share_the_range(lan, managed, lxcs):
    lan.up()
    static = {"host": "lxc1", "template": "busybox", "nics": [{"bridge": "br7", "ipv4": "10.8.0.50/24"}]}
    Managed("Container", static | {"powerState": "STOPPED"}, api_settings()).up()
    guests = [managed(host=host, nics=AUTO) for host in ("kvm1", "kvm2")]
    with ThreadPoolExecutor() as pool:
        list(pool.map(Managed.up, guests))
        assert sorted(guest.outputs["ipAddresses"] for guest in guests) == [["10.8.0.51"], ["10.8.0.52"]]
        list(pool.map(Managed.destroy, guests))


@pytest.mark.full
def test_the_reservation_moves_with_its_guest(managed, kvm1, kvm2):
    """Two hosts of the lab cannot have the very same subnet, so the second's is wider."""
    here, there = VirtualNetwork(kvm1, "lan"), VirtualNetwork(kvm2, "lan")
    program = {"name": "lan", "host": "kvm1", "ipv4": "10.8.0.1/24", "addressRange": RANGE}
    Managed("Network", program, api_settings()).up()
    (vm := managed(name="web", nics=AUTO, powerState="RUNNING")).up()
    reserved = {"10.8.0.50": vm.outputs["macAddresses"][0]}
    kvm2.add_network("lan", 4).destroy()
    with pytest.raises(Failed, match=r'its address 10\.8\.0\.50 is outside the network "lan" there'):
        vm.preview(host="kvm2")
    there.redefine("10.9.4.", "10.8.1.")
    there.redefine("prefix='24'", "prefix='23'")
    there.handle.create()
    there.handle.update(3, 4, 0, "<host mac='52:54:00:00:00:09' ip='10.8.0.50'/>", 3)
    with pytest.raises(Failed, match=r"another machine has its address 10\.8\.0\.50"):
        vm.fork().up(host="kvm2")
    there.handle.update(2, 4, 0, "<host ip='10.8.0.50'/>", 3)
    assert (here.reservations(), vm.up(host="kvm2").impact) == (reserved, "LIVE")
    assert (here.reservations(), here.names(), here.leases()) == ({}, {}, {})
    assert (there.reservations(), there.names()) == (reserved, {"10.8.0.50": "web"})
    assert (vm.outputs["ipAddresses"], vm.settled()) == (["10.8.0.50"], True)
    vm.destroy()
    assert there.reservations() == {}


@pytest.mark.full
def test_one_program_makes_a_network_and_its_guests(lab, stack, local, lxc):
    nics = [{"network": ref("lan.name"), "ipv4": "auto"}]
    stack.declare("Network", "lan", host="local", ipv4="10.8.0.1/24", address_range=RANGE)
    machine = {"vcpus": 1, "memory": "64MiB", "image": lab.image, "power_state": "STOPPED"}
    stack.declare("VirtualMachine", "web", host="local", nics=nics, **machine)
    stack.declare("Container", "box", host="local", nics=nics, template="busybox")
    assert stack.preview().told("warning") == []
    stack.up()
    addresses = {name: stack.state()[name]["outputs"]["ipAddresses"] for name in ("web", "box")}
    assert sorted(addresses.values()) == [["10.8.0.50"], ["10.8.0.51"]]
    name = stack.state()["lan"]["outputs"]["name"]
    VirtualNetwork(local, name).handle.destroy()
    stack.refresh()
    assert stack.preview().steps == {"lan": ["update"]}
    stack.up()
    assert (len(VirtualNetwork(local, name).ports()), stack.preview().steps) == (1, {})
    stack.change("lan", mtu=1400)
    assert 'cuts off the guest "box-' in json.dumps(stack.preview().told("warning")).replace("\\", "")
    stack.destroy()
    assert local.connection.listNetworks() == ["default"]


@pytest.mark.full
def test_a_machine_moves_to_a_host_that_gets_the_network_in_the_same_run(lan, managed, kvm2):
    lan.up(target="kvm1")
    (vm := managed(nics=AUTO, powerState="RUNNING")).up()
    for preview in (True, False):
        with provider(api_settings()) as run:
            lan.step(run, lan.program | {"target": "kvm*"}, preview)
            told = vm.step(run, vm.program | {"host": "kvm2"}, preview)
            assert (told.outputs["ipAddresses"], told.impact) == (["10.8.0.50"], "LIVE")
    assert kvm2.machine(vm.id).power_state() == "RUNNING"
    vm.destroy()
