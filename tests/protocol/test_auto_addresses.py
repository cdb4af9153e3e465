"""Addresses that NICs get from their network's range, on a real libvirt and LXC."""

import json
import shutil
import socket
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

from lab import checkout
from pulumi_salt_host.core.context import fingerprint
from pulumi_salt_host.drivers.libvirt.guest import LibvirtGuest
from pulumi_salt_provider.framework import undelivered
from pulumi_salt_provider.transport.caller import Caller
from pulumi_salt_provider.transport.dispatcher import Dispatcher
from support.engine import UNKNOWN, Failed, Managed, provider, secret
from support.facts import facts_of
from support.hypervisor import wait_until
from support.networks import VirtualNetwork, ip
from support.servers import ssh_key

AUTO = [{"network": "lan", "ipv4": "auto"}]
FROZEN = Path(__file__).with_name("format_1_networks")


def up_to(last):
    return {"start": "10.8.0.50", "end": f"10.8.0.{last}"}


@pytest.fixture
def network(local, settings):
    def make(**inputs):
        program = {"host": "local", "name": "lan", "ipv4": "10.8.0.1/24", "addressRange": up_to(59)} | inputs
        return Managed("Network", {k: v for k, v in program.items() if v is not None}, settings)

    return make


@pytest.fixture
def lan(network):
    def make(**inputs):
        (made := network(**inputs)).up()
        return made

    return make


@pytest.fixture
def real(local):
    return VirtualNetwork(local, "lan")


@pytest.fixture
def blank(declare, blank_image):
    image = blank_image()
    return lambda **inputs: declare(**{"image": image, "memory": "64MiB", "nics": AUTO} | inputs)


@pytest.fixture
def ledger_file(settings):
    return Path(settings["hostSettings"]["state_dir"], "addresses.json")


@pytest.fixture
def ledger(ledger_file):
    """The guest that has each address."""
    return lambda: {a: entry["guest"] for a, entry in json.loads(ledger_file.read_text())["addresses"].items()}


def address_of(guest):
    guest.up()
    return guest.outputs["ipAddresses"][0]


def told_by_seed(machine):
    command = ["isoinfo", "-J", "-i", machine.seed_path(), "-x", "/network-config"]
    return list(yaml.safe_load(subprocess.run(command, capture_output=True, check=True).stdout)["ethernets"].values())


def resolved(name):
    """By the network's own name server."""
    question = b"".join(bytes([len(label)]) + label.encode() for label in name.split(".")) + b"\0\0\1\0\1"
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as client:
        client.settimeout(10)
        client.sendto(struct.pack("!6H", 1, 0x100, 1, 0, 0, 0) + question, ("10.8.0.1", 53))
        answer = client.recv(512)
    return socket.inet_ntoa(answer[-4:]) if answer[7] else None


@pytest.mark.full
def test_a_guest_leases_its_address_and_the_next_gets_it_at_once(lan, real, booted, ledger):
    lan(addressRange=up_to(50), dnsDomain="lan.test")
    for name in ("first", "second"):
        vm, machine = booted(name=name, nics=AUTO, waitForIp=True)
        mac = vm.outputs["macAddresses"][0]
        assert "10.8.0.50/24" in machine.run("ip -4 address")
        assert (real.leases(), real.reservations(inactive=True)) == ({"10.8.0.50": mac}, {"10.8.0.50": mac})
        assert (resolved(f"{name}.lan.test"), ledger(), vm.settled()) == ("10.8.0.50", {"10.8.0.50": vm.id}, True)
        vm.destroy()
        assert (real.leases(), real.reservations(), real.names(), ledger()) == ({}, {}, {}, {})


def test_it_comes_with_its_gateway_and_name_servers(lan, real, blank, local):
    lan(ipv6="fd08::1/64", dnsDomain="lan.test")
    lan(name="back", mode="ROUTE", ipv4="10.8.1.1/24", addressRange=None, dns=False, dnsServers=["10.8.1.2"])
    vm = blank(name="web", nics=[AUTO[0] | {"ipv6": "auto"}, {"network": "back", "ipv4": "AUTO"}])
    assert vm.preview().outputs["ipAddresses"] == UNKNOWN
    vm.up()
    front, back = told_by_seed(local.machine(vm.id))
    assert (front["addresses"], front["gateway4"], front["gateway6"]) == (
        ["10.8.0.50/24", "fd08::2/64"],
        "10.8.0.1",
        "fd08::1",
    )
    assert front["nameservers"] == {"addresses": ["10.8.0.1", "fd08::1"], "search": ["lan.test"]}
    assert (back["addresses"], back["nameservers"]["addresses"]) == (["10.8.1.3/24"], ["10.8.1.2"])
    assert ("gateway4" in back, real.names()) == (False, {"10.8.0.50": "web", "fd08::2": "web"})
    assert (vm.outputs["ipAddresses"], vm.settled()) == (["10.8.0.50", "fd08::2", "10.8.1.3"], True)
    assert vm.outputs["nics"][1]["assigned"] == {"ipv4": "10.8.1.3/24", "dns": {"servers": ["10.8.1.2"]}}
    vm.destroy()
    assert (real.reservations(), real.names()) == ({}, {})


def test_it_stays_through_a_rebuild_a_rename_and_an_import(lan, real, blank, blank_image, local, ledger):
    lan()
    first, vm = blank(), blank(name="web", maxImpact="WIPE")
    assert (address_of(first), address_of(vm)) == ("10.8.0.50", "10.8.0.51")
    first.destroy()
    changes = {"image": blank_image("other", "9M"), "name": "www"}
    assert vm.preview(**changes).outputs["ipAddresses"] == ["10.8.0.51"]
    assert vm.up(**changes).impact == "WIPE"
    assert told_by_seed(local.machine(vm.id))[0]["addresses"] == ["10.8.0.51/24"]
    assert (real.names(), vm.settled()) == ({"10.8.0.51": "www"}, True)
    heir = Managed("VirtualMachine", {}, vm.settings).adopt("local/www")
    assert (heir.program["nics"][0]["ipv4"], heir.settled()) == ("auto", True)
    assert (heir.outputs["ipAddresses"], ledger()) == (["10.8.0.51"], {"10.8.0.51": vm.id})


def test_it_goes_with_its_nic(lan, real, blank, ledger):
    lan()
    lan(name="back", ipv4="10.8.1.1/24", addressRange=None)
    vm = blank(nics=[{"name": "a", "network": "lan", "ipv4": "10.8.0.55/24"}])
    vm.up()
    vm.up(nics=[AUTO[0] | {"name": "a"}, AUTO[0] | {"name": "b"}])
    assert vm.outputs["ipAddresses"] == ["10.8.0.55", "10.8.0.50"]
    vm.up(nics=[AUTO[0] | {"name": "b", "network": "back"}])
    assert (list(ledger()), real.reservations(), vm.settled()) == (["10.8.1.2"], {}, True)
    vm.up(nics=[{"name": "b", "network": "back", "ipv4": "dhcp"}])
    assert (ledger(), "assigned" in vm.outputs["nics"][0], vm.settled()) == ({}, False, True)


def test_it_avoids_what_others_have(lan, real, blank, container, settings):
    lan()
    blank(nics=[{"network": "lan", "ipv4": "10.8.0.50/24"}]).up()
    container(nics=[{"bridge": real.handle.bridgeName(), "ipv4": "10.8.0.51/24"}], powerState="STOPPED").up()
    real.handle.update(3, 4, 0, "<host mac='52:54:00:00:00:09' ip='10.8.0.52'/>", 3)
    declared, vm = blank(nics=[{"network": "lan", "ipv4": "10.8.0.53/24"}]), blank()
    with provider(settings) as run:
        declared.check(run, declared.program, {})
        vm.step(run, vm.program, preview=False)
    assert vm.outputs["ipAddresses"] == ["10.8.0.54"]


@pytest.mark.full
def test_it_avoids_a_lease_that_outlives_its_guest(lan, real, blank, booted):
    network = lan(addressRange=up_to(50))
    booted(nics=[{"network": "lan"}], waitForIp=True)[0].destroy()
    network.up(addressRange=up_to(51))
    assert (list(real.leases()), address_of(blank())) == (["10.8.0.50"], "10.8.0.51")


def test_stacks_that_run_at_once_never_get_the_same(lan, real, blank, ledger):
    lan(addressRange=up_to(55), dhcp=False)
    guests = [blank() for _ in range(6)]
    with ThreadPoolExecutor(len(guests)) as pool:
        addresses = list(pool.map(address_of, guests))
    assert sorted(addresses) == [f"10.8.0.{n}" for n in range(50, 56)]
    assert ledger() == {address: guest.id for address, guest in zip(addresses, guests, strict=True)}


def test_an_exhausted_range_is_refused_with_nothing_changed(network, blank, local, ledger, settings):
    lan, first, second = network(addressRange=up_to(50)), blank(), blank()
    exhausted = r'nics: the network "lan" has no free address from 10\.8\.0\.50 to 10\.8\.0\.50\. Widen'
    with provider(settings) as run:
        lan.step(run, lan.program, preview=True)
        first.step(run, first.program, preview=True)
        with pytest.raises(Failed, match=exhausted):
            second.step(run, second.program, preview=True)
    lan.up()
    first.up()
    files = local.files()
    for attempt in (second.preview, second.up, lambda: first.fork().up(nics=[*AUTO, AUTO[0] | {"name": "b"}])):
        with pytest.raises(Failed, match=exhausted):
            attempt()
    assert (local.files(), ledger(), first.settled()) == (files, {"10.8.0.50": first.id}, True)
    with provider(settings) as run:
        lan.step(run, lan.program | {"addressRange": up_to(51)}, preview=True)
        second.step(run, second.program, preview=True)


@pytest.mark.full
def test_a_replacement_that_deletes_first_gets_the_same(lan, blank):
    lan()
    first, vm = blank(), blank(name="web", maxImpact="REPLACE")
    first.up()
    old_address, old_id = address_of(vm), vm.id
    first.destroy()
    assert vm.up(userData="#cloud-config\n{}").delete_first
    assert (vm.id != old_id, vm.outputs["ipAddresses"]) == (True, [old_address])


@pytest.mark.parametrize("operation", ["create", "confirm", "settle_addresses"])
def test_a_create_that_was_cut_short_gets_the_same(lan, blank, local, ledger, monkeypatch, operation):
    lan()
    vm, other, call = blank(powerState="RUNNING"), blank(), Caller.call

    async def crash(self, called, /, *args, **kwargs):
        if called.__name__ == operation:
            raise InterruptedError
        return await call(self, called, *args, **kwargs)

    with monkeypatch.context() as patch:
        patch.setattr(Caller, "call", crash)
        with pytest.raises(Exception, match="InterruptedError"):
            vm.up()
    if operation == "confirm":
        # The next run is on another machine.
        undelivered.forget(vm.urn, undelivered.noted(vm.urn))
    assert (address_of(other), address_of(vm)) == ("10.8.0.51", "10.8.0.50")
    assert (ledger(), len(local.guests())) == ({"10.8.0.50": vm.id, "10.8.0.51": other.id}, 2)


def test_a_create_that_is_refused_keeps_none(lan, blank, ledger):
    lan()
    with pytest.raises(Failed, match="image"):
        blank(image="/nowhere.qcow2").up()
    assert ledger() == {}


def test_the_address_of_a_guest_that_was_deleted_by_hand_is_not_lost(lan, real, blank, local, ledger):
    lan(addressRange=up_to(51))
    first, second, third = blank(), blank(), blank()
    assert (address_of(first), address_of(second)) == ("10.8.0.50", "10.8.0.51")
    for vm in (first, second):
        local.machine(vm.id).domain.undefine()
        vm.refresh()
    assert address_of(second) == "10.8.0.51"
    third.preview()
    assert address_of(third) == "10.8.0.50"
    assert real.reservations() == {
        vm.outputs["ipAddresses"][0]: vm.outputs["macAddresses"][0] for vm in (second, third)
    }


@pytest.mark.full
def test_a_lost_ledger_gives_no_address_twice(lan, blank, ledger_file):
    lan()
    blank().up()
    ledger_file.unlink()
    assert address_of(blank()) == "10.8.0.51"


def test_reservations_follow_their_network(lan, real, blank):
    network, vm = lan(dhcp=False), blank(name="web")
    vm.up()
    reserved = {"10.8.0.50": vm.outputs["macAddresses"][0]}
    assert (real.reservations(), real.names()) == ({}, {"10.8.0.50": "web"})
    network.up(dhcp=True)
    assert real.reservations() == real.reservations(inactive=True) == reserved
    real.handle.destroy()
    real.handle.undefine()
    network.refresh()
    network.up()
    assert (real.reservations(), real.names()) == (reserved, {"10.8.0.50": "web"})
    network.up(dhcp=False)
    assert (real.reservations(), network.settled()) == ({}, True)
    with pytest.raises(Failed, match='dns: "web" got the host as their name server'):
        network.preview(dns=False)
    with pytest.raises(Failed, match='ipv4: "web" would keep auto addresses with the old gateway'):
        network.preview(ipv4="10.8.0.2/24")


def test_a_nic_that_has_a_reservation_of_somebody_elses_is_refused(lan, real, blank):
    lan()
    (vm := blank(nics=[{"network": "lan"}])).up()
    real.handle.update(3, 4, 0, f"<host mac='{vm.outputs['macAddresses'][0]}' ip='10.8.0.9'/>", 3)
    with pytest.raises(Failed, match=r'nics: the network "lan" reserves 10\.8\.0\.9 for this NIC'):
        vm.preview(nics=AUTO)


def test_it_is_reserved_before_the_image_is_fetched(lan, real, blank, ledger, monkeypatch):
    lan()
    seen = []

    def fail(self, intent):
        seen.append(list(real.reservations()))
        raise OSError("no room")

    monkeypatch.setattr(LibvirtGuest, "define", fail)
    with pytest.raises(Failed, match="no room"):
        blank().up()
    assert (seen, real.reservations(), ledger()) == ([["10.8.0.50"]], {}, {})


@pytest.mark.parametrize("before", [[{"network": "lan"}], []])
def test_it_is_reserved_before_the_guest_is_shut_down(lan, real, blank, ledger, monkeypatch, before):
    lan()
    (vm := blank(nics=before, powerState="RUNNING", shutdownTimeout="1s")).up()
    seen = []
    with monkeypatch.context() as patch:
        patch.setattr(LibvirtGuest, "ask_to_stop", lambda self: seen.append(list(real.reservations())))
        with pytest.raises(Failed, match="forceStop"):
            vm.up(nics=AUTO)
    assert (seen[0], real.reservations(), ledger()) == (["10.8.0.50"], {}, {})
    vm.up(forceStop=True)
    assert (vm.outputs["ipAddresses"], list(real.reservations()), vm.settled()) == (["10.8.0.50"], ["10.8.0.50"], True)


def test_on_a_bridge_it_avoids_the_hosts_own(lan, blank, local):
    ip("link", "add", "br7", "up", "type", "bridge")
    try:
        ip("address", "add", "10.8.0.50/24", "dev", "br7")
        network, vm = lan(mode="BRIDGE", bridge="br7", addressRange=None, dnsServers=["10.8.0.53"]), blank()
        with pytest.raises(Failed, match='ipv4 is auto, but the network "lan" has no addressRange'):
            vm.preview()
        network.up(addressRange=up_to(59))
        assert address_of(vm) == "10.8.0.51"
        (told,) = told_by_seed(local.machine(vm.id))
        assert (told["gateway4"], told["nameservers"]["addresses"]) == ("10.8.0.1", ["10.8.0.53"])
    finally:
        ip("link", "delete", "br7")


def test_an_unchanged_guest_previews_with_no_call(lan, blank, monkeypatch):
    lan()
    (vm := blank(nics=secret(AUTO))).up()
    in_clear = json.loads(json.dumps(vm.outputs), object_hook=lambda o: {} if o == secret(o.get("value")) else o)
    assert ("10.8.0.50" in json.dumps(vm.outputs), "10.8.0.50" in json.dumps(in_clear)) == (True, False)
    monkeypatch.delattr(Dispatcher, "call")
    assert not vm.preview().changes


def test_a_container_joins_a_network_and_outlasts_its_restart(lan, real, running, ledger):
    network = lan(dnsDomain="lan.test")
    box, inside = running(name="box", nics=AUTO)
    assert (box.outputs["ipAddresses"], box.outputs["nics"][0]["network"]) == (["10.8.0.50"], "lan")
    assert "default via 10.8.0.1" in inside.run("ip route")
    assert inside.run("cat /etc/resolv.conf").split() == ["nameserver", "10.8.0.1", "search", "lan.test"]
    assert (resolved("box.lan.test"), box.settled()) == ("10.8.0.50", True)
    pid = inside.pid()
    assert 'cuts off the guest "box" on "local"' in network.up(bridge="lan0").text
    assert wait_until(lambda: inside.run("ping -c1 -W1 10.8.0.1 >/dev/null && echo reached"))
    assert (inside.pid(), "lxc.net.0.link = lan0" in inside.config(), box.settled()) == (pid, True, True)
    with pytest.raises(Failed, match='the guest "box" uses it'):
        network.destroy()
    assert box.up(nics=[{"bridge": "lxcbr0"}]).impact == "REBOOT"
    assert (ledger(), real.reservations(), box.settled()) == ({}, {}, True)
    network.destroy()


@pytest.mark.full
def test_a_container_that_was_changed_by_hand_gets_its_address_back(lan, container, lxc):
    lan()
    (box := container(name="box", nics=AUTO, powerState="STOPPED")).up()
    config = lxc.path / "box/config"
    for old, new in (("10.8.0.50/24", "10.8.0.99/24"), ("link = virbr-", "link = lxcbr0\n#")):
        written = config.read_text()
        config.write_text(written.replace(old, new))
        assert box.refresh()
        box.up()
        assert (box.outputs["ipAddresses"], old in config.read_text(), box.settled()) == (["10.8.0.50"], True, True)


@pytest.mark.parametrize(
    ("nic", "refusal"),
    [
        ({"bridge": "lxcbr0", "ipv4": "auto"}, "an ipv4 that is auto comes from a network"),
        ({"network": "default", "ipv6": "auto"}, 'ipv6 is auto, but the network "default" has no ipv6'),
        ({"network": "default", "ipv4": "auto", "assigned": {"ipv4": "10.8.0.9/24"}}, "assigned is only an output"),
    ],
)
def test_the_preview_refuses(blank, nic, refusal):
    with pytest.raises(Failed, match=refusal):
        blank(nics=[nic]).preview()


@pytest.mark.full
def test_a_container_reaches_the_world_only_through_nat(lan, running):
    """The other container has no route back, so only a translated packet is answered."""
    network = lan()
    running(nics=[{"bridge": "lxcbr0", "ipv4": "10.0.3.9/24"}])
    _, inside = running(nics=AUTO)

    def reaches(address):
        return inside.run(f"ping -c2 -W1 {address} | grep -c 'bytes from'") != "0"

    assert wait_until(lambda: reaches("10.0.3.9"), 20)
    network.up(mode="ISOLATED")
    assert wait_until(lambda: reaches("10.8.0.1"), 20)
    assert not reaches("10.0.3.9")


@pytest.mark.soak
def test_debians_cloud_init_sets_what_was_assigned(lan, real, declare, tmp_path):
    lan(ipv6="fd08::1/64", dnsDomain="lan.test")
    system = {"image": str(checkout.DEBIAN_CLOUD_IMAGE), "memory": "768MiB", "cpuModel": "qemu64"}
    nics, keys = [AUTO[0] | {"ipv6": "auto"}], [ssh_key(tmp_path / "key")]
    declare(name="web", nics=nics, sshKeys=keys, powerState="RUNNING", **system).up()
    options = ["-oBatchMode=yes", "-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null", "-F/dev/null"]
    script = "ip -brief address; ip route; ip -6 route; networkctl status 'en*'"
    ssh = ["ssh", *options, "-oConnectTimeout=20", "-i", tmp_path / "key", "debian@10.8.0.50", script]
    said = wait_until(lambda: subprocess.run(ssh, capture_output=True, text=True).stdout, 900)
    settings = ["10.8.0.50/24", "fd08::2/64", "default via 10.8.0.1", "via fd08::1", "DNS: 10.8.0.1", "lan.test"]
    assert ([setting for setting in settings if setting not in said], real.leases()) == ([], {}), said


def test_what_the_first_release_with_networks_stored_opens_whole(local, lxc, container, blank, ledger, settings):
    """The files were written by the product, and never change."""
    folder, state = Path(settings["hostSettings"]["state_dir"]), json.loads((FROZEN / "state.json").read_text())
    (box := container(name="box", nics=[], powerState="STOPPED")).up()
    (record,) = folder.glob(f"guests/*/{box.id}.json")
    nics = json.loads((FROZEN / "container-nics.json").read_text())
    record.write_text(json.dumps(json.loads(record.read_text()) | {"nics": nics}))
    config = lxc.path / "box/config"
    config.write_text(
        config.read_text().replace("lxc.net.0.type = empty\n", (FROZEN / "container-nics.config").read_text())
    )
    old_id = json.loads((FROZEN / "addresses.json").read_text())["addresses"]["10.0.3.50"]["guest"]
    for name in ("addresses.json", "reservations.json"):
        (folder / name).write_text((FROZEN / name).read_text().replace(old_id, box.id))
    (notes := folder / "objects/libvirt/Network").mkdir(parents=True)
    shutil.copy(FROZEN / "note.json", notes / f"{state['id']}.json")
    handle = local.connection.networkDefineXML((FROZEN / "network.xml").read_text())
    handle.setAutostart(True)
    handle.create()
    facts_of(state["outputs"])["members"]["local"]["machine"] = fingerprint("qemu:///system")
    lan = Managed("Network", state["program"], settings, "frozen/lan")
    lan.id, lan.inputs, lan.outputs = state["id"], state["inputs"], state["outputs"]
    box.refresh()
    assert (lan.settled(), box.up(nics=AUTO).changes, box.outputs["ipAddresses"]) == (True, False, ["10.0.3.50"])
    assert address_of(vm := blank()) == "10.0.3.51"
    box.destroy()
    assert (ledger(), "10.0.3.50" in (folder / "reservations.json").read_text()) == ({"10.0.3.51": vm.id}, False)


def test_a_reservation_or_name_that_was_removed_by_hand_is_drift(lan, blank, real, local):
    network, address = lan(), address_of(blank(name="web"))
    entries = real.reservations(), real.names()
    for section, where in (("ip-dhcp-host", "--live"), ("dns-host", "--config")):
        local.virsh("net-update", "lan", "delete", section, f"<host ip='{address}'/>", where)
        assert (network.refresh(), network.drift) == (True, "DRIFT: active true → false")
        assert network.up().impact == "LIVE"
        assert (real.reservations(), real.names(inactive=True), network.settled()) == (*entries, True)
    # Another's reservation is left alone, and so cannot be drift that an update mends.
    local.virsh("net-update", "lan", "delete", "ip-dhcp-host", f"<host ip='{address}'/>")
    local.virsh("net-update", "lan", "add", "ip-dhcp-host", f"<host mac='52:54:00:00:00:01' ip='{address}'/>")
    assert (real.reservations(), network.settled()) == ({address: "52:54:00:00:00:01"}, True)
