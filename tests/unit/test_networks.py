"""What follows from a network's properties, and which address a NIC gets."""

import pytest

from pulumi_salt_host.plan import networks
from pulumi_salt_host.plan.addresses import arrival_problem, choose, own_entries, with_address
from pulumi_salt_host.plan.changes import Kind
from pulumi_salt_host.plan.nics import addressing, nic_changes, nics_after
from pulumi_salt_host.plan.unknown_items import item_changes
from pulumi_salt_host.plan.unknowns import UNKNOWN
from pulumi_salt_provider.errors import InvalidInputs
from pulumi_salt_provider.models.network import Network
from pulumi_salt_provider.models.validation import validate

NAT = {"mode": "NAT", "ipv4": "10.0.0.1/24"}
BRIDGE = {"mode": "BRIDGE", "bridge": "br0", "ipv4": "10.0.0.1/24"}
ASSIGNED = {"ipv4": "10.0.0.5/24", "ipv4Gateway": "10.0.0.1", "dns": {"servers": ["10.0.0.1"]}}
LIVE = {"name": "a", "mac": "52:54:00:00:00:01", "network": "lan", "ipv4": "auto", "assigned": ASSIGNED}


def between(start, end):
    return {"start": start, "end": end}


@pytest.mark.parametrize(
    ("gateway", "start", "end"),
    [
        ("10.0.0.1/24", "10.0.0.2", "10.0.0.254"),
        ("10.0.0.254/24", "10.0.0.1", "10.0.0.253"),
        ("10.0.0.1/30", "10.0.0.2", "10.0.0.2"),
        ("10.0.0.2/30", "10.0.0.1", "10.0.0.1"),
        ("10.7.0.1/8", "10.7.0.2", "10.7.255.254"),
        ("10.7.0.0/8", "10.7.0.1", "10.7.255.254"),
        ("fd00::1/64", "fd00::2", "fd00::fffe"),
        ("fd00::1/120", "fd00::2", "fd00::fe"),
    ],
)
def test_the_usual_range_is_one_that_libvirt_takes(gateway, start, end):
    assert networks.usual_range(gateway) == between(start, end)
    family = networks.family_of(gateway)
    assert list(networks.problems({family: gateway, "addressRange": between(start, end)})) == []


@pytest.mark.parametrize(
    ("network", "problem"),
    [
        ({"mode": "ROUTE"}, "ipv4: the mode ROUTE needs a subnet"),
        ({"mode": "ISOLATED", "dhcp": True}, "dhcp: it needs a subnet"),
        ({"mode": "BRIDGE"}, "bridge: the mode BRIDGE needs one"),
        (BRIDGE | {"dhcp": True}, "dhcp: the host has no address"),
        (BRIDGE | {"mtu": 9000}, "mtu: for the mode BRIDGE"),
        (NAT | {"vlan": 5}, "vlan: only an Open vSwitch bridge"),
        (NAT | {"ipv6": "fd00::1/64", "mtu": 1200}, "mtu: IPv6 needs at least 1280"),
        (NAT | {"addressRange": between("10.0.0.9", "10.0.0.5")}, "addressRange: its start is after its end"),
        (NAT | {"addressRange": between("10.0.0.9", "10.0.1.5")}, "addressRange: it is outside"),
        (NAT | {"addressRange": between("10.0.0.9", "10.0.0.255")}, "addressRange: no guest can have"),
        (NAT | {"addressRange": between("10.0.0.1", "10.0.0.1")}, "addressRange: it has only the gateway's"),
        (NAT | {"addressRange": between("10.0.0.9", "fd00::9")}, "addressRange: give start and end of one family"),
        (NAT | {"addressRange": between("fd00::2", "fd00::9")}, "addressRange: the network has no ipv6 subnet"),
        ({"ipv4": "10.0.0.1/8", "addressRange": between("10.0.0.2", "10.1.0.2")}, "addressRange: for DHCP"),
    ],
)
def test_properties_that_do_not_go_together(network, problem):
    ((name, reason),) = networks.problems(network)
    assert f"{name}: {reason}".startswith(problem)


@pytest.mark.parametrize(
    "inputs",
    [
        *({"ipv4": text} for text in ("10.0.0.1", "10.0.0.255/24", "10.0.0.1/31", "127.0.0.2/8", "fd00::1/64")),
        *({"ipv6": text} for text in ("fd00::/64", "fe80::1/64", "fd00::1%eth0/64")),
        *({"bridge": text} for text in ("../br0", "-br0", "a" * 16, "brücke-im-süden")),
        *({"name": text} for text in ("a #b", "a  b", 'a "b"')),
        *({"dnsDomain": text} for text in ("a b", "a..b", "a/b", "a\nb")),
    ],
)
def test_a_value_that_no_host_would_take_is_refused(inputs):
    with pytest.raises(InvalidInputs, match=f"^{next(iter(inputs))}: "):
        validate(Network, inputs)


@pytest.mark.parametrize(
    ("live", "change", "restarts", "cuts_off"),
    [
        (NAT, {"addressRange": between("10.0.0.5", "10.0.0.9"), "autostart": False}, False, False),
        (NAT | {"dhcp": False}, {"dhcp": True}, False, False),
        (NAT, {"dhcp": False}, False, True),
        (NAT | {"dns": False}, {"dnsServers": ["10.1.0.1"]}, False, False),
        *((NAT, {name: value}, True, True) for name, value in {"mode": "ROUTE", "mtu": 9000, "dns": False}.items()),
        (NAT, {"dnsServers": ["10.1.0.1"]}, True, True),
        (NAT, {"ipv6": "fd00::1/64"}, True, True),
        (BRIDGE, {"ipv4": "10.1.0.1/24", "dnsDomain": "a.test", "dnsServers": ["10.1.0.1"], "vlan": 0}, False, False),
        (BRIDGE, {"vlan": 5}, True, True),
    ],
)
def test_which_changes_cut_guests_off(live, change, restarts, cuts_off):
    assert (networks.needs_restart(live, live | change), networks.cuts_off(live, live | change)) == (restarts, cuts_off)


@pytest.mark.parametrize(
    ("count", "preferred", "own", "taken", "chosen"),
    [
        (2, [], [], [9], [8, 10]),
        (2, [], [10, 9], [9, 10], [9, 10]),
        (1, [10], [], [], [10]),
        (1, [10], [], [10], [8]),
        (1, [10], [9], [9], [9]),
        (1, [7], [11], [11], [8]),
        (2, [], [], [8, 9], [10, None]),
    ],
)
def test_which_address_is_chosen(count, preferred, own, taken, chosen):
    def addresses(numbers):
        return [number and f"10.0.0.{number}" for number in numbers]

    request = between("10.0.0.8", "10.0.0.10") | {"preferred": addresses(preferred)}
    assert choose([request] * count, addresses(own), addresses(taken)) == addresses(chosen)


@pytest.mark.parametrize(
    ("network", "others", "assigned"),
    [
        (NAT, [{"network": "other"}], ASSIGNED),
        (NAT, [LIVE], {"ipv4": "10.0.0.5/24", "dns": ASSIGNED["dns"]}),
        (NAT | {"mode": "ISOLATED", "dns": False}, [], {"ipv4": "10.0.0.5/24"}),
        (BRIDGE | {"dnsDomain": "a.test"}, [], ASSIGNED | {"dns": {"searchDomains": ["a.test"]}}),
    ],
)
def test_what_comes_with_an_address(network, others, assigned):
    assert with_address({"network": "lan", "ipv4": "auto"}, "10.0.0.5", network, others)["assigned"] == assigned


@pytest.mark.parametrize(
    ("wanted", "told", "is_readdressed"),
    [
        ({"network": "lan", "ipv4": "auto"}, {"ipv4": "10.0.0.5/24", "ipv4Gateway": "10.0.0.1"}, False),
        ({"network": "lan", "vlan": 5}, {"ipv4": "10.0.0.5/24", "ipv4Gateway": "10.0.0.1"}, False),
        ({"network": "lan", "ipv6": "auto"}, {"ipv4": "10.0.0.5/24", "ipv4Gateway": "10.0.0.1", "ipv6": "auto"}, True),
        (
            {"network": "lan", "ipv4": "auto", "ipv4Gateway": "10.0.0.2"},
            {"ipv4": "10.0.0.5/24", "ipv4Gateway": "10.0.0.2"},
            True,
        ),
        ({"network": "lan", "ipv4": "10.0.0.5/24"}, {"ipv4": "10.0.0.5/24"}, True),
        ({"network": "other", "ipv4": "auto"}, {"ipv4": "auto"}, True),
        ({"bridge": "br0"}, {"ipv4": "dhcp"}, True),
    ],
)
def test_when_a_nic_keeps_its_address(wanted, told, is_readdressed):
    nics = [{"name": "a"} | wanted]
    assert addressing(nics_after([LIVE], nics)[0]) == told
    assert (Kind.NIC_ADDRESS in [change.kind for change in nic_changes([LIVE], nics)]) == is_readdressed


@pytest.mark.parametrize(
    ("guest", "host", "forerunners", "own"),
    [
        ("", "kvm1", [], ["unfinished"]),
        ("", "kvm1", ["old"], ["unfinished", "made"]),
        ("", "kvm2", ["old"], []),
        ("old", "kvm2", [], ["made"]),
    ],
)
def test_only_a_create_on_the_same_host_takes_an_earlier_ones_address(guest, host, forerunners, own):
    entry = {"resource": "web", "guest": "", "host": "kvm1"}
    ledger = {"unfinished": entry, "made": entry | {"guest": "old"}, "another's": entry | {"resource": "db"}}
    assert own_entries(ledger, entry | {"guest": guest, "host": host}, forerunners) == own


def test_a_network_that_is_unknown_may_bring_another_address():
    changes = item_changes("nics", [LIVE], [{"name": "a", "network": UNKNOWN, "ipv4": "auto"}], ())
    assert Kind.NIC_ADDRESS in [change.kind for change in changes]


@pytest.mark.parametrize(
    ("network", "in_use", "fits"),
    [
        (NAT, {"10.0.0.6": ""}, True),
        (NAT, {"10.0.0.5": LIVE["mac"]}, True),
        (NAT, {"10.0.0.5": ""}, False),
        (NAT | {"ipv4": "10.0.1.1/24"}, {}, False),
        ({"mode": "ISOLATED"}, {}, False),
    ],
)
def test_where_an_address_can_move_to(network, in_use, fits):
    assert (arrival_problem(LIVE, {"properties": network, "inUse": in_use}) is None) == fits
