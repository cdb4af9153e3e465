"""The Network resource on a real libvirt, with real guests on it."""

import subprocess

import pytest

from pulumi_salt_host.drivers.libvirt import networks_machines
from pulumi_salt_host.drivers.libvirt.networks import Networks
from support.engine import UNKNOWN, Failed, Managed, provider, secret
from support.hypervisor import wait_until
from support.networks import VirtualNetwork, ip

ON_LAN = [{"network": "lan"}]
RANGE = {"start": "10.8.0.50", "end": "10.8.0.59"}


@pytest.fixture
def network(local, settings):
    def make(resource=None, **inputs):
        program = {"host": "local", "name": "lan", "ipv4": "10.8.0.1/24"} | inputs
        return Managed("Network", {k: v for k, v in program.items() if v is not None}, settings, resource)

    return make


@pytest.fixture
def real(local):
    return VirtualNetwork(local, "lan")


@pytest.fixture
def bridge(lab):
    ip("link", "add", "br7", "up", "type", "bridge")
    yield "br7"
    ip("link", "delete", "br7")


@pytest.fixture
def idle(made, blank_image):
    """A machine that runs, and has no system."""
    return lambda **inputs: made(**{"image": blank_image(), "memory": "64MiB", "powerState": "RUNNING"} | inputs)


def masquerades(command, subnet):
    rules = subprocess.run([command, "-t", "nat", "-S"], capture_output=True, text=True, check=True).stdout
    return f"-s {subnet} " in rules


def test_it_goes_through_every_mode(network, real, bridge, local):
    lan = network(ipv6="fd08::1/64", dnsDomain="lan.test", dnsServers=["10.0.3.1"], mtu=1400)
    lan.up()
    assert (real.addresses(), real.device()["mtu"], real.handle.autostart()) == (["10.8.0.1/24", "fd08::1/64"], 1400, 1)
    assert real.ranges() == [("10.8.0.2", "10.8.0.254"), ("fd08::2", "fd08::fffe")]
    assert (masquerades("iptables", "10.8.0.0/24"), masquerades("ip6tables", "fd08::/64")) == (True, True)
    assert (lan.outputs["hosts"], real.xml().find("dns/forwarder").get("addr")) == (["local"], "10.0.3.1")
    assert lan.settled()

    assert lan.up(mode="ROUTE", ipv4="10.8.1.1/25", ipv6=None, mtu=None, dnsServers=None).impact == "LIVE"
    assert (real.addresses(), real.device()["mtu"]) == (["10.8.1.1/25"], 1500)
    assert (real.ranges(), masquerades("iptables", "10.8.1.0/25")) == ([("10.8.1.2", "10.8.1.126")], False)
    assert (real.xml().find("dns/forwarder"), lan.settled()) == (None, True)

    lan.up(mode="BRIDGE", bridge=bridge)
    assert (real.handle.bridgeName(), real.addresses(), lan.outputs["ipv4"]) == (bridge, [], "10.8.1.1/25")
    assert ("dhcp" in lan.outputs, lan.settled()) == (False, True)

    lan.up(mode="ISOLATED", bridge=None, dns=False, autostart=False)
    assert (real.xml().find("forward"), real.xml().find("dns").get("enable")) == (None, "no")
    assert (len(real.ranges()), real.handle.autostart(), lan.settled()) == (1, 0, True)

    lan.up(ipv4=None, dns=None, autostart=None)
    assert (real.addresses(), real.handle.autostart(), lan.settled()) == ([], 1, True)
    lan.destroy()
    assert local.connection.listNetworks() + local.connection.listDefinedNetworks() == ["default"]


def test_what_libvirt_changes_in_place_is_live(network, real, idle):
    (lan := network(dhcp=False, maxImpact="LIVE")).up()
    idle(nics=ON_LAN)
    device = real.device()["ifindex"]
    assert lan.up(dhcp=True, addressRange=RANGE, autostart=False).impact == "LIVE"
    assert real.ranges() == real.ranges(inactive=True) == [("10.8.0.50", "10.8.0.59")]
    assert lan.up(addressRange=None).impact == "LIVE"
    assert real.ranges() == real.ranges(inactive=True) == [("10.8.0.2", "10.8.0.254")]
    assert (real.device()["ifindex"], len(real.ports()), lan.settled()) == (device, 1, True)
    with pytest.raises(Failed, match="DHCP is turned off, which cuts off the guest"):
        lan.preview(dhcp=False)


@pytest.mark.full
def test_a_restart_names_the_running_guests_and_connects_them_again(network, real, booted, made):
    (lan := network()).up()
    _, web = booted(name="web", nics=ON_LAN)
    made(name="off", nics=ON_LAN)
    boot = web.boot_id()
    told = lan.up(dnsDomain="lan.test")
    assert told.text == (
        'REBOOT: dnsDomain none → lan.test: the network is restarted, which cuts off the guest "web" on "local"'
    )
    assert wait_until(lambda: web.run("ping -c1 -W1 10.8.0.1 >/dev/null && echo reached"))
    assert (web.boot_id(), lan.settled()) == (boot, True)


def test_the_host_holds_the_ceiling(network, real, made, blank_image):
    (lan := network()).up()
    _, web = made(name="web", nics=ON_LAN, image=blank_image())
    with provider(lan.settings) as run:
        news = lan.check(run, lan.program | {"mtu": 1400}, lan.inputs)
        lan.diff(run, news)
        assert run.lines == [("info", "LIVE: mtu none → 1400")]
        web.domain.create()
        with pytest.raises(Failed, match=r'would now cut the guest "web" off\. Nothing was changed'):
            lan._write(run, "Update", news, False)
    assert (real.device()["mtu"], len(real.ports())) == (1500, 1)


@pytest.mark.full
def test_running_guests_follow_it_to_another_bridge(network, real, bridge, idle):
    (lan := network()).up()
    vm, web = idle(nics=ON_LAN)
    ports = real.ports()
    assert lan.up(mode="BRIDGE", bridge=bridge).impact == "REBOOT"
    assert (real.ports(), web.xml().find("devices/interface/source").get("bridge")) == (ports, bridge)
    assert (web.xml().find("devices/interface/link").get("state"), vm.settled()) == ("up", True)


def test_one_that_was_stopped_restarted_or_deleted_by_hand_gets_its_guests_back(network, real, idle):
    (lan := network()).up()
    idle(nics=ON_LAN)
    ports = real.ports()
    for is_restarted in (False, True):
        real.handle.destroy()
        if is_restarted:
            real.handle.create()
        assert (lan.refresh(), lan.drift) == (True, "DRIFT: active true → false")
        assert lan.up().text == "LIVE: it is started if need be, and its guests get their links and reservations back"
        assert (real.ports(), lan.settled()) == (ports, True)
    real.handle.destroy()
    real.handle.undefine()
    assert (lan.refresh(), lan.id) == (True, None)
    lan.up()
    assert (real.ports(), lan.settled()) == (ports, True)


def test_a_restart_that_was_cut_short_is_finished(network, real, idle, monkeypatch):
    (lan := network()).up()
    _, web = idle(nics=ON_LAN)
    ports = real.ports()

    def cut_short_without(owner, name):
        with monkeypatch.context() as patch:
            patch.delattr(owner, name)
            with pytest.raises(Failed, match=name):
                lan.up(ipv4="10.8.1.1/24")

    def cable():
        return web.xml().find("devices/interface/link").get("state")

    cut_short_without(Networks, "_reconnect")
    assert real.ports() == []
    cut_short_without(networks_machines, "UNPLUGGED_SECONDS")
    assert cable() == "down"
    lan.up()
    assert (real.ports(), real.addresses(), cable(), lan.settled()) == (ports, ["10.8.1.1/24"], "up", True)


def test_guests_that_a_change_harms_are_named_discreetly(network, idle):
    (lan := network()).up()
    vm, _ = idle(name=secret("hunter2"), nics=[{"network": "lan", "ipv4": "10.8.0.9/24"}])
    told = lan.preview(ipv4="10.8.1.1/24").text
    assert f'ipv4: "{vm.id}" keep their static addresses' in told
    assert (f'cuts off the guest "{vm.id}"' in told, "hunter2" in told) == (True, False)


@pytest.mark.full
def test_a_range_that_ends_a_lease_is_a_reboot(network, booted):
    (lan := network(addressRange=RANGE)).up()
    booted(name="web", nics=ON_LAN, waitForIp=True)
    assert lan.preview(addressRange=None).impact == "LIVE"
    told = lan.preview(addressRange={"start": "10.8.0.60", "end": "10.8.0.69"}).text
    assert told == 'REBOOT: addressRange changes: the leases outside it end, which cuts off the guest "web" on "local"'


def test_a_saved_definition_is_put_back_only_where_the_program_has_a_say(network, real):
    (lan := network(dnsDomain="lan.test")).up()
    device = real.device()["ifindex"]
    real.redefine("<domain name='lan.test'", "<mtu size='1300'/><domain name='other.test'")
    assert (lan.refresh(), lan.outputs["pendingChanges"]) == (True, ["dnsDomain", "mtu"])
    assert lan.up().text == "LIVE: dnsDomain would differ after the next start"
    saved = real.xml(inactive=True)
    assert (saved.find("domain").get("name"), saved.find("mtu").get("size")) == ("lan.test", "1300")
    assert (real.device()["ifindex"], lan.settled()) == (device, True)


def test_what_others_put_in_its_definition_is_left_alone(local, network, real):
    local.add_network("lan", 4)
    real.redefine("</dhcp>", "<host mac='52:54:00:00:00:09' ip='10.9.4.9'/></dhcp>")
    real.redefine(
        "</name>", "</name><dns><forwarder domain='corp.test' addr='10.0.3.1'/><txt name='a' value='b'/></dns>"
    )
    with pytest.raises(Failed, match="pulumi import salt:index:Network web local/lan"):
        network().up()
    lan = Managed("Network", {}, network().settings).adopt("local/lan")
    assert (lan.program["mode"], lan.program["ipv4"], lan.settled()) == ("ROUTE", "10.9.4.1/24", True)
    lan.up(dnsServers=["10.0.3.2"], addressRange={"start": "10.9.4.20", "end": "10.9.4.30"})
    xml = real.xml()
    assert [forwarder.get("addr") for forwarder in xml.iter("forwarder")] == ["10.0.3.1", "10.0.3.2"]
    assert (xml.find("forward").get("mode"), xml.find("dns/txt").get("value")) == ("open", "b")
    assert (list(real.reservations()), "no-ping" in real.handle.XMLDesc()) == (["10.9.4.9"], True)
    assert (real.ranges(), lan.settled()) == ([("10.9.4.20", "10.9.4.30")], True)


def test_a_restart_that_fails_leaves_it_running_as_it_was(network, real, idle):
    (lan := network()).up()
    idle(nics=ON_LAN)
    ports = real.ports()
    real.redefine("</network>", "<route address='10.77.0.0' prefix='24' gateway='10.8.0.9'/></network>")
    ip("route", "add", "10.77.0.0/24", "dev", "lxcbr0")
    try:
        with pytest.raises(Failed, match="libvirt"):
            lan.up(mtu=1400)
    finally:
        ip("route", "delete", "10.77.0.0/24")
    assert (real.addresses(), real.device()["mtu"], real.ports()) == (["10.8.0.1/24"], 1500, ports)


@pytest.mark.parametrize(
    ("inputs", "refusal"),
    [
        ({"ipv4": "192.168.122.129/25"}, 'ipv4: it overlaps the network "default"'),
        ({"ipv4": "10.0.0.1/16"}, r"ipv4: it overlaps 10\.0\.3\.0/24, which the host reaches through lxcbr0"),
        ({"ipv4": "10.8.0.0/24"}, "ipv4: give the gateway's address"),
        ({"ipv4": None}, "ipv4: the mode NAT needs a subnet"),
        ({"bridge": "lxcbr0"}, 'bridge: the host already has an interface "lxcbr0"'),
        ({"mode": "BRIDGE", "bridge": "lxcbr1"}, 'no bridge "lxcbr1"; make it first. The nearest: "lxcbr0"'),
        ({"mode": "BRIDGE", "bridge": "virbr0"}, 'bridge: it comes and goes with the network "default"'),
        ({"mode": "BRIDGE", "bridge": "lxcbr0", "vlan": 5}, 'vlan: "lxcbr0" is a Linux bridge'),
    ],
)
def test_the_preview_refuses(network, inputs, refusal):
    with pytest.raises(Failed, match=refusal):
        network(**inputs).preview()


def test_two_networks_of_one_program_cannot_share_a_subnet(network, settings):
    front, back = network("stack/front"), network("stack/back", name="back", ipv4="10.8.0.129/25")
    with provider(settings) as run:
        front.step(run, front.program, preview=True)
        with pytest.raises(Failed, match='ipv4: it overlaps that of the resource "front"'):
            back.step(run, back.program, preview=True)


def test_it_is_not_deleted_while_a_guest_uses_it(network, real, made, blank_image):
    (lan := network()).up()
    web, _ = made(name="web", nics=ON_LAN, image=blank_image())
    raw, _ = made(name="raw", nics=[{"bridge": real.handle.bridgeName()}], image=blank_image())
    with pytest.raises(Failed, match='not deleted, since the guest "raw", the guest "web" use it'):
        lan.destroy()
    with pytest.raises(Failed, match='the guest "web" use it'):
        lan.preview(name="other")
    web.destroy()
    raw.destroy()
    assert lan.up(name="other").delete_first


def test_a_guest_can_name_one_that_is_still_to_be_made(network, declare, settings):
    lan, web = network(), declare(nics=ON_LAN, powerState="RUNNING")
    with provider(settings) as run:
        assert lan.step(run, lan.program, preview=True).outputs["name"] == "lan"
        web.step(run, web.program, preview=True)
        web.step(run, web.program | {"nics": [{"network": UNKNOWN}]}, preview=True)
        assert run.lines == []
        with pytest.raises(Failed, match='nics: the network "lan" cannot tag VLANs'):
            web.step(run, web.program | {"nics": [{"network": "lan", "vlan": 5}]}, preview=True)


def test_a_guest_can_start_on_one_that_the_same_run_starts(network, real, made, blank_image, settings):
    (lan := network()).up()
    web, _ = made(nics=ON_LAN, image=blank_image())
    real.handle.destroy()
    lan.refresh()
    with pytest.raises(Failed, match='the network "lan" is not active'):
        web.preview(powerState="RUNNING")
    with provider(settings) as run:
        lan.step(run, lan.program, preview=True)
        assert web.step(run, web.program | {"powerState": "RUNNING"}, preview=True).outputs["powerState"] == "RUNNING"


def test_other_drivers_refuse_it_and_its_addresses(lab, esxi, endpoint_settings):
    host = {"host": "esx1@local"}
    with pytest.raises(Failed, match="only libvirt has that"):
        Managed("Network", host | {"ipv4": "10.8.0.1/24"}, endpoint_settings).preview()
    machine = host | {"vcpus": 1, "memory": "256MiB", "image": lab.hosts["esx1@local"]["image"]}
    vm = Managed("VirtualMachine", machine | {"nics": [{"network": "VM Network", "ipv4": "auto"}]}, endpoint_settings)
    for attempt in (vm.preview, vm.up):
        with pytest.raises(Failed, match="nics: auto needs a network of libvirt"):
            attempt()
