"""The pure part of EsxiHost: what differs, what it interrupts, what is refused, and what RESTORE asks for."""

from dataclasses import replace

import pytest

from pulumi_salt_host.drivers.esxi.host.differences import differences, dotted, effective, remembered, restoration
from pulumi_salt_host.drivers.esxi.host.journal import Journal
from pulumi_salt_host.drivers.esxi.host.rules import Judge, OptionLimits, Preconditions, needs_maintenance
from pulumi_salt_host.protocol.merging import merged

LIVE = {
    "maintenanceMode": False,
    "lockdownMode": "DISABLED",
    "licenseKey": "OLD",
    "ntpServers": ["a", "b"],
    "sshAuthorizedKeys": ["a", "b"],
    "dns": {"hostname": "esx", "domain": "", "servers": [], "searchDomains": [], "dhcp": True},
    "services": {"TSM-SSH": {"running": False, "policy": "OFF"}},
    "firewallRulesets": {"vSphereClient": {"enabled": True, "allowedAddresses": []}},
    "advancedSettings": {"A.Long": "900", "A.Flag": "true", "A.Text": "1", "A.Fixed": "1", "A.Level": "info"},
    "virtualSwitches": {"vSwitch0": {"uplinks": ["vmnic0"], "mtu": 1500}, "lan": {"uplinks": ["vmnic1"], "mtu": 1500}},
    "portGroups": {
        "Management": {"virtualSwitch": "vSwitch0", "vlan": 0},
        "web": {"virtualSwitch": "lan", "vlan": 1},
        "nfs": {"virtualSwitch": "lan", "vlan": 2},
    },
    "syslog": {"logHost": "", "logDirUnique": False},
    "coreDump": {"enabled": False},
    "vmotion": {"enabled": False},
    "vsan": {"enabled": False},
}
TYPES = {"A.Long": "integer", "A.Flag": "boolean", "A.Text": "string", "A.Fixed": "integer", "A.Level": "string"}
IDLE = Preconditions(
    address="192.0.2.7",
    interfaces={"vmk0": "Management", "vmk1": "nfs"},
    management=["vmk0"],
    physical_nics=["vmnic0", "vmnic1", "vmnic2"],
    option_types=TYPES,
    option_names=list(TYPES),
    option_limits={
        "A.Long": OptionLimits(bounds=(0, 86400)),
        "A.Fixed": OptionLimits(is_read_only=True),
        "A.Level": OptionLimits(choices=["info", "error"]),
    },
)
BUSY = replace(IDLE, running={"shop": ["web"]})
NOTHING = {"baseline": {}, "made": []}


def judge(wanted, around=IDLE, made=(), held=()):
    wanted = effective(wanted, held, TYPES)
    return Judge(LIVE, wanted, differences(LIVE, wanted, made, held), around, held)


def changed(wanted, **more):
    return [dotted(step["path"]) for step in judge(wanted, **more).steps]


@pytest.mark.parametrize(
    ("wanted", "paths"),
    [
        ({}, []),
        ({"services": {"TSM-SSH": {}}, "portGroups": {"web": {}}, "dns": {}}, []),
        ({"ntpServers": ["b", "a"]}, ["ntpServers"]),
        ({"ntpServers": []}, ["ntpServers"]),
        ({"sshAuthorizedKeys": ["b", "a", "a"]}, []),
        ({"services": {"TSM-SSH": {"running": True, "policy": "OFF"}}}, ["services.TSM-SSH.running"]),
        ({"advancedSettings": {"A.Long": " 0900", "A.Flag": "1"}}, []),
        ({"advancedSettings": {"A.Text": "true"}}, ['advancedSettings["A.Text"]']),
        ({"virtualSwitches": {"new": {"mtu": 9000, "uplinks": []}}}, ["virtualSwitches.new"]),
        ({"virtualSwitches": {"bare": {}}}, ["virtualSwitches.bare"]),
        ({"vmotion": {"enabled": False, "device": "vmk1"}}, []),
        ({"vsan": {"enabled": False, "addDisksToVsan": True}}, []),
    ],
)
def test_only_declared_leaves_are_compared(wanted, paths):
    assert changed(wanted) == paths


@pytest.mark.parametrize(
    ("wanted", "held", "paths"),
    [
        ({}, [], ["portGroups.web"]),
        ({"portGroups": {"web": {}}}, [], []),
        ({}, [["portGroups"]], []),
        ({"portGroups": {"web": {"vlan": 9}}}, [["portGroups", "*", "vlan"]], []),
        ({"ntpServers": []}, [["*"]], []),
    ],
)
def test_what_we_made_is_removed_unless_declared_or_held(wanted, held, paths):
    assert changed(wanted, made=[["portGroups", "web"], ["portGroups", "gone"]], held=held) == paths


@pytest.mark.parametrize(
    ("wanted", "around", "impact", "maintenance"),
    [
        ({"portGroups": {"web": {"vlan": 9}}}, IDLE, "LIVE", False),
        ({"portGroups": {"web": {"vlan": 9}}}, BUSY, "REBOOT", False),
        ({"portGroups": {"nfs": {"vlan": 9}}}, BUSY, "REBOOT", False),
        ({"virtualSwitches": {"lan": {"mtu": 9000}}}, BUSY, "REBOOT", False),
        ({"virtualSwitches": {"lan": {"uplinks": ["vmnic1", "vmnic2"]}}}, BUSY, "LIVE", False),
        ({"virtualSwitches": {"lan": {"uplinks": ["vmnic2"]}}}, IDLE, "LIVE", True),
        ({"portGroups": {"new": {"virtualSwitch": "vSwitch0"}}}, BUSY, "LIVE", False),
        ({"vsan": {"enabled": True}}, IDLE, "LIVE", True),
    ],
)
def test_impact(wanted, around, impact, maintenance):
    [step] = judge(wanted, around).weighed()
    assert (step["impact"], needs_maintenance(step)) == (impact, maintenance)
    assert judge(wanted, around).refusals() == []


@pytest.mark.parametrize(
    ("wanted", "around", "words"),
    [
        ({"portGroups": {"Management": {"vlan": 5}}}, IDLE, "management interface vmk0"),
        ({"virtualSwitches": {"vSwitch0": {"mtu": 9000}}}, IDLE, "management interface vmk0"),
        ({"portGroups": {"web": {"virtualSwitch": "vSwitch0"}}}, BUSY, 'stop or move "shop"'),
        ({"portGroups": {"nfs": {"virtualSwitch": "vSwitch0"}}}, IDLE, 'stop or move "vmk1"'),
        ({"portGroups": {"wbe": {"vlan": 1}}}, IDLE, "give virtualSwitch"),
        ({"portGroups": {"new": {"virtualSwitch": "lam"}}}, IDLE, 'nearest: "lan"'),
        ({"virtualSwitches": {"new": {"uplinks": ["vmnic1"]}}}, IDLE, 'an uplink of "lan"'),
        ({"virtualSwitches": {"lan": {"uplinks": []}}}, BUSY, 'stop "shop" first'),
        ({"maintenanceMode": True}, BUSY, 'stop "shop" first'),
        ({"firewallRulesets": {"vSphereClient": {"allowedAddresses": ["::/0"]}}}, IDLE, "connects from 192.0.2.7"),
        ({"firewallRulesets": {"vSphereClient": {"allowedAddresses": ["::1"]}}}, Preconditions(), "does not tell"),
        ({"services": {"hostd": {"running": False}}}, IDLE, "lock the provider out"),
        ({"advancedSettings": {"A.Long": "true"}}, IDLE, "a whole number"),
        ({"advancedSettings": {"A.Long": "-1"}}, IDLE, "from 0 to 86400"),
        ({"advancedSettings": {"A.Flag": "2"}}, IDLE, "true or false"),
        ({"advancedSettings": {"A.Fixed": "2"}}, IDLE, "read-only"),
        ({"advancedSettings": {"A.Level": "loud"}}, IDLE, 'one of "info", "error"'),
        ({"syslog": {"firewall": True}, "firewallRulesets": {"syslog": {"enabled": False}}}, IDLE, "same setting"),
        ({"dns": {"dhcp": True, "hostname": "other"}}, IDLE, "DHCP would overwrite"),
        ({"coreDump": {"enabled": True}}, IDLE, "give dumpIp"),
        ({"vmotion": {"enabled": True, "device": "vmk7"}}, IDLE, "no VMkernel interface"),
        ({"rootPassword": "new"}, IDLE, "next_password"),
        ({"ntpServers": []}, replace(IDLE, has_free_licence=True), "free licence"),
        ({"licenseKey": "FREE"}, replace(IDLE, wants_free_licence=True), "free licence"),
    ],
)
def test_refused(wanted, around, words):
    assert words in judge(wanted, around).refusals()[0][1]


@pytest.mark.parametrize(
    ("wanted", "around"),
    [
        ({"firewallRulesets": {"vSphereClient": {"allowedAddresses": ["192.0.2.0/24"]}}}, IDLE),
        ({"lockdownMode": "STRICT"}, replace(IDLE, lockdown_exceptions=["root"])),
        ({"rootPassword": "new"}, replace(IDLE, user="automation")),
        ({"licenseKey": "PAID", "ntpServers": []}, replace(IDLE, has_free_licence=True)),
        ({"virtualSwitches": {"lan": {"uplinks": []}, "new": {"uplinks": ["vmnic1"]}}}, IDLE),
        ({"syslog": {"logHost": "udp://Logs:514"}}, IDLE),
    ],
)
def test_allowed(wanted, around):
    assert judge(wanted, around).steps
    assert judge(wanted, around).refusals() == []


def test_a_switch_is_not_removed_from_under_other_port_groups():
    [(name, reason)] = judge({}, made=[["virtualSwitches", "lan"], ["portGroups", "web"]]).refusals()
    assert name == "virtualSwitches.lan"
    assert '"nfs" still on it' in reason


@pytest.mark.parametrize(
    ("wanted", "restored"),
    [
        ({"ntpServers": ["c"], "rootPassword": "new"}, {"ntpServers": ["a", "b"]}),
        ({"services": {"TSM-SSH": {"running": True}}}, {"services": {"TSM-SSH": {"running": False}}}),
        ({"dns": {"hostname": "other"}}, {"dns": {"hostname": "esx", "dhcp": True}}),
        ({"portGroups": {"web": {"vlan": 9}, "new": {"vlan": 3}}}, {"portGroups": {"web": {"vlan": 1}}}),
    ],
)
def test_restoration(wanted, restored):
    memory = remembered(NOTHING, LIVE, wanted)
    later = remembered(memory, merged(LIVE, wanted), wanted)
    assert restoration(later, merged(LIVE, wanted)) == restored


def test_a_port_group_that_was_there_before_never_becomes_ours():
    wanted = {"portGroups": {"web": {}, "new": {}}}
    memory = remembered(remembered(NOTHING, LIVE, wanted), LIVE | {"portGroups": {}}, wanted)
    assert memory["made"] == [["portGroups", "new"]]


def test_the_journal_keeps_the_baseline_and_no_secret(tmp_path):
    wanted = {"licenseKey": "NEW", "rootPassword": "hush", "ntpServers": ["c"], "sshAuthorizedKeys": ["a", "b"]}
    Journal(tmp_path, "id", "urn").keep(remembered(NOTHING, LIVE, wanted), NOTHING, wanted, judge(wanted).steps)

    [file] = tmp_path.rglob("*.json")
    assert not any(word in file.read_text() for word in ('"OLD"', '"NEW"', "hush", "sshAuthorizedKeys"))
    recalled = Journal(tmp_path, "id", "urn").recall(NOTHING, wanted)
    assert recalled["baseline"] == {"licenseKey": "OLD", "ntpServers": ["a", "b"]}
    assert Journal(tmp_path, "id", "another").recall(NOTHING, wanted) == NOTHING
