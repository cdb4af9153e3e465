"""EsxiHost against the lab's ESXi host, which is asked with none of the provider's code."""

import json
from xml.etree import ElementTree
from xml.sax.saxutils import escape

import pytest
from pyVmomi import VmomiSupport, vim

from support.engine import UNKNOWN, Failed, Managed, provider, secret
from support.esxi import AUTHORIZED_KEYS, FREE_LICENSE

HOST = "esx1@local"
TIMEOUT, MOB, WELCOME = (
    "UserVars.ESXiShellTimeOut",
    "Config.HostAgent.plugins.solo.enableMob",
    "Annotations.WelcomeMessage",
)
KEY, LICENCE = "ssh-ed25519 AAAAC3Nz ann@example", "AAAAA-BBBBB-CCCCC-DDDDD-EEEEE"
LAN = {"virtualSwitches": {"lan": {"uplinks": ["vmnic1", "vmnic2"]}}, "portGroups": {"web": {"virtualSwitch": "lan"}}}


class Observer:
    def __init__(self, esxi):
        self.esxi = esxi

    def config(self, path):
        return self.esxi.read(self.esxi.host, f"config.{path}")

    def in_maintenance(self):
        return self.esxi.read(self.esxi.host, "runtime.inMaintenanceMode")

    def ntp(self):
        return list(self.config("dateTimeInfo.ntpConfig.server") or [])

    def set_ntp(self, *servers):
        config = vim.host.DateTimeConfig(ntpConfig=vim.host.NtpConfig(server=list(servers)))
        self.esxi.manager("dateTimeSystem").UpdateDateTimeConfig(config)

    def option(self, key):
        return self.esxi.manager("advancedOption").QueryOptions(key)[0].value

    def switches(self):
        switches = self.config("network.vswitch")
        return {each.name: (list(getattr(each.spec.bridge, "nicDevice", [])), each.mtu) for each in switches}

    def groups(self):
        return {each.spec.name: (each.spec.vswitchName, each.spec.vlanId) for each in self.config("network.portgroup")}

    def esxcli(self, command, field):
        namespace = command.rpartition(".")[0].replace(".", "-")
        answer = self.esxi.http(
            "POST",
            "/sdk",
            '<Envelope xmlns="http://schemas.xmlsoap.org/soap/envelope/"><Body><ExecuteSoap xmlns="urn:vim25">'
            '<_this type="ReflectManagedMethodExecuter">ha-managed-method-executer</_this>'
            f"<moid>ha-cli-handler-{namespace}</moid><version>urn:vim25/5.0</version>"
            f"<method>vim.EsxCLI.{escape(command)}</method></ExecuteSoap></Body></Envelope>",
        )
        response = ElementTree.fromstring(answer).findtext(".//{*}response")
        return ElementTree.fromstring(response).findtext(f"{{*}}{field}")

    def everything(self):
        dns, rulesets = self.config("network.dnsConfig"), {each.key: each for each in self.config("firewall.ruleset")}
        ssh = next(each for each in self.config("service.service") if each.key == "TSM-SSH")
        allowed = rulesets["sshServer"].allowedHosts
        syslog = ("logHost", "logDir", "logDirUnique", "defaultRotate", "defaultSize")
        return {
            "maintenance": self.in_maintenance(),
            "lockdown": self.config("lockdownMode"),
            "licence": self.esxi.read(self.esxi.content.licenseManager, "licenses")[0].licenseKey,
            "ntp": self.ntp(),
            "keys": self.esxi.http("GET", AUTHORIZED_KEYS).decode().splitlines(),
            "dns": (dns.hostName, dns.domainName, list(dns.address), list(dns.searchDomain), dns.dhcp),
            "ssh": (ssh.running, ssh.policy),
            "sshServer": rulesets["sshServer"].enabled,
            "allowed": allowed.allIp
            or [*allowed.ipAddress, *((each.network, each.prefixLength) for each in allowed.ipNetwork)],
            "options": [self.option(key) for key in (TIMEOUT, MOB, WELCOME)],
            "switches": self.switches(),
            "groups": self.groups(),
            "syslog": [self.option(f"Syslog.global.{name}") for name in syslog],
            "syslogRuleset": rulesets["syslog"].enabled,
            "syslogTimeout": self.esxcli("system.syslog.config.get", "DefaultNetworkRetryTimeout"),
            "dumps": self.esxcli("system.coredump.network.get", "Enabled"),
            "vmotion": [
                key.rpartition("-")[2]
                for key in self.esxi.manager("virtualNicManager").QueryNetConfig("vmotion").selectedVnic
            ],
            "vsan": bool(self.config("vsanHostConfig.enabled")),
        }


@pytest.fixture
def seen(esxi):
    if esxi.is_real:
        pytest.skip("these change settings that only the simulator can reset")
    return Observer(esxi)


@pytest.fixture
def host(seen, endpoint_settings):
    return lambda **inputs: Managed("EsxiHost", {"host": HOST} | inputs, endpoint_settings)


@pytest.fixture
def run_machine(esxi):
    def run(network):
        backing = vim.vm.device.VirtualEthernetCard.NetworkBackingInfo(deviceName=network)
        nic = vim.vm.device.VirtualDeviceSpec(operation="add", device=vim.vm.device.VirtualVmxnet3(backing=backing))
        files = vim.vm.FileInfo(vmPathName="[datastore1]")
        spec = vim.vm.ConfigSpec(name="shop", guestId="otherGuest64", files=files, deviceChange=[nic])
        datacenter = esxi.read(esxi.content.rootFolder, "childEntity")[0]
        pool = esxi.read(esxi.read(esxi.host, "parent"), "resourcePool")
        esxi.finish(esxi.finish(esxi.read(datacenter, "vmFolder").CreateVM_Task(spec, pool)).PowerOn())

    return run


def in_clear(value):
    """As the state would show it."""
    if isinstance(value, dict):
        return "secret" if value == secret(value.get("value")) else {key: in_clear(v) for key, v in value.items()}
    return value


def test_every_property_is_set_settles_and_is_restored(host, esxi, seen):
    esxi.manager("hostAccessManager").UpdateLockdownExceptions(["root"])
    before = seen.everything()
    esx = host(
        deletionPolicy="restore",
        maintenanceMode=True,
        lockdownMode="normal",
        licenseKey=LICENCE.lower(),
        ntpServers=["b.example", "a.example"],
        sshAuthorizedKeys=[KEY + "\n"],
        dns={"hostname": "esx9", "domain": "example.com", "servers": ["192.0.2.1"], "searchDomains": ["example.org"]},
        services={"TSM-SSH": {"running": not before["ssh"][0], "policy": "automatic"}},
        firewallRulesets={
            "sshServer": {"enabled": not before["sshServer"], "allowedAddresses": ["10.1.2.3/8", "192.0.2.9/32"]}
        },
        advancedSettings={TIMEOUT: 900, MOB: True, WELCOME: "<b>A & B</b>"},
        virtualSwitches={"lan": {"uplinks": ["vmnic2", "vmnic1"], "mtu": 9000}},
        portGroups={"web <1>": {"virtualSwitch": "lan", "vlan": 20}, "VM Network": {"vlan": 7}},
        syslog={
            **{"logHost": "udp://logs:514", "logDir": "[datastore1] /logs", "logDirUnique": True, "firewall": True},
            **{"defaultRotate": 20, "defaultSize": 2048, "defaultTimeout": 60},
        },
        coreDump={"enabled": True, "dumpIp": "192.0.2.5", "hostVnic": "vmk1", "dumpPort": 6501},
        vmotion={"enabled": True, "device": "vmk1"},
        vsan={"enabled": True},
    )
    told = esx.preview()
    assert told.impact == "LIVE"
    assert seen.everything() == before

    told = esx.up()
    assert seen.everything() == {
        "maintenance": True,
        "lockdown": "lockdownNormal",
        "licence": LICENCE,
        "ntp": ["b.example", "a.example"],
        "keys": [KEY],
        "dns": ("esx9", "example.com", ["192.0.2.1"], ["example.org"], False),
        "ssh": (not before["ssh"][0], "automatic"),
        "sshServer": not before["sshServer"],
        "allowed": ["192.0.2.9", ("10.0.0.0", 8)],
        "options": [900, True, "<b>A & B</b>"],
        "switches": before["switches"] | {"lan": (["vmnic2", "vmnic1"], 9000)},
        "groups": before["groups"] | {"web <1>": ("lan", 20), "VM Network": ("vSwitch0", 7)},
        "syslog": ["udp://logs:514", "[datastore1] /logs", True, 20, 2048],
        "syslogRuleset": True,
        "syslogTimeout": "60",
        "dumps": "true",
        "vmotion": ["vmk1"],
        "vsan": True,
    }
    collector = [
        seen.esxcli("system.coredump.network.get", field)
        for field in ("HostVNic", "NetworkServerIP", "NetworkServerPort")
    ]
    assert collector == ["vmk1", "192.0.2.5", "6501"]
    assert esx.id == esxi.read(esxi.host, "hardware.systemInfo.uuid")
    assert esx.outputs["version"] == esxi.content.about.version
    assert esx.outputs["datastores"][0]["name"] == "datastore1"
    for key in (LICENCE, before["licence"]):
        assert key not in (json.dumps([in_clear(esx.inputs), in_clear(esx.outputs)]) + told.text).upper()
    assert esx.settled()

    # A fresh host has drifted in every property.
    wanted, drifted = seen.everything(), esx.fork()
    esx.destroy()
    assert seen.everything() == before
    assert drifted.refresh()
    assert set(drifted.preview().properties) == esx.program.keys() - {"host", "deletionPolicy"}
    drifted.up()
    assert seen.everything() == wanted
    drifted.destroy()
    assert seen.everything() == before


def test_what_is_not_declared_is_left_alone(host, esxi, seen):
    before = seen.everything()
    esx = host(ntpServers=["a"], advancedSettings={TIMEOUT: "900"}, portGroups={"VM Network": {"vlan": 7}})
    esx.up()
    esxi.reset_calls()
    assert not esx.preview(advancedSettings={TIMEOUT: 900}).changes
    assert not esx.up(ntpServers=None, portGroups=None).changes
    assert esxi.calls() == []

    seen.set_ntp("by.hand")
    assert not esx.refresh()
    esx.up(deletionPolicy="RESTORE")
    esx.destroy()
    assert seen.everything() == before | {
        "ntp": ["by.hand"],
        "groups": before["groups"] | {"VM Network": ("vSwitch0", 7)},
    }


def test_retain_keeps_everything(host, seen):
    esx = host(ntpServers=["a"], **LAN)
    esx.up()
    before = seen.everything()
    assert esx.destroy().lines == []
    assert seen.everything() == before


def test_a_setting_that_was_declared_as_it_was_is_restored_after_drift(host, seen):
    seen.set_ntp("first")
    esx = host(deletionPolicy="RESTORE")
    esx.up()
    assert not esx.up(ntpServers=["first"]).changes
    seen.set_ntp("by.hand")
    assert esx.refresh()
    assert esx.up(ntpServers=["second"]).text == 'LIVE: ntpServers ["by.hand"] → ["second"]'
    esx.destroy()
    assert seen.ntp() == ["first"]


def test_an_ignored_setting_is_not_written(host, seen):
    esx = host(ntpServers=["a"])
    esx.up()
    seen.set_ntp("by.hand")
    esx.ignored = ["ntpServers"]
    esx.up(advancedSettings={TIMEOUT: 5})
    assert (seen.ntp(), seen.option(TIMEOUT)) == (["by.hand"], 5)


def test_networks_that_we_made_are_moved_and_removed(host, seen):
    before, esx = seen.everything(), host(**LAN)
    esx.up()
    esx.up(virtualSwitches={"dmz": {"uplinks": ["vmnic1"]}}, portGroups={"web": {"virtualSwitch": "dmz", "vlan": 3}})
    assert seen.switches() == before["switches"] | {"dmz": (["vmnic1"], 1500)}
    assert seen.groups()["web"] == ("dmz", 3)
    assert "portGroups.web is removed" in esx.up(virtualSwitches=None, portGroups=None).text
    assert seen.everything() == before
    assert esx.settled()


def test_running_machines_set_the_impact_and_stand_in_the_way(host, seen, run_machine, endpoint_settings):
    esx = host(**LAN)
    esx.up()
    run_machine("web")
    retagged = {"web": {"virtualSwitch": "lan", "vlan": 9}}
    assert esx.preview(portGroups=retagged).lines == [
        ("warning", 'REBOOT: portGroups.web.vlan 0 → 9: it interrupts the network of "shop"')
    ]
    for change, words in (
        ({"portGroups": retagged, "maxImpact": "LIVE"}, "above maxImpact LIVE"),
        ({"portGroups": None}, 'stop or move "shop"'),
        ({"virtualSwitches": {"lan": {"uplinks": ["vmnic1"]}}}, 'stop "shop" first'),
        ({"vsan": {"enabled": True}}, 'stop "shop" first'),
        ({"maintenanceMode": True}, 'stop "shop" first'),
    ):
        with pytest.raises(Failed, match=words):
            esx.preview(**change)
    endpoint_settings["maxImpact"] = "LIVE"
    with pytest.raises(Failed, match="above maxImpact LIVE"):
        esx.preview(portGroups=retagged)
    esx.up(portGroups=retagged, maxImpact="REBOOT")
    assert seen.groups()["web"] == ("lan", 9)


def test_a_change_never_exceeds_what_was_told(host, seen, run_machine):
    esx = host(**LAN)
    esx.up()
    with provider(esx.settings) as run:
        news = esx.check(run, esx.program | {"portGroups": {"web": {"vlan": 9}}}, esx.inputs)
        esx.diff(run, news)
        run_machine("web")
        with pytest.raises(Failed, match="Nothing was changed; refresh"):
            esx._write(run, "Update", news, preview=False)
    assert seen.groups()["web"] == ("lan", 0)


def test_maintenance_mode_surrounds_the_changes_that_need_it(host, esxi, seen):
    esx = host(**LAN)
    esx.up()
    esxi.reset_calls()
    esx.up(virtualSwitches={"lan": {"uplinks": ["vmnic1"]}}, vsan={"enabled": True})
    order = ["EnterMaintenanceMode_Task", "UpdateVirtualSwitch", "UpdateVsan_Task", "ExitMaintenanceMode_Task"]
    assert list(dict.fromkeys(call for call in esxi.calls() if call in order)) == order
    assert not seen.in_maintenance()

    esxi.fault("UpdateVsan_Task")
    with pytest.raises(Failed, match="vsan: ESXi: SystemError"):
        esx.up(vsan={"enabled": False})
    assert not seen.in_maintenance()

    esxi.finish(esxi.host.EnterMaintenanceMode_Task(0))
    esx.up()
    assert seen.in_maintenance()
    assert not seen.config("vsanHostConfig.enabled")


def test_eligible_disks_are_given_to_vsan(host, esxi):
    def states():
        return sorted(result.state for result in esxi.manager("vsanSystem").QueryDisksForVsan())

    esx = host(vsan={"enabled": True, "addDisksToVsan": False})
    esx.up()
    assert states() == ["eligible", "ineligible"]
    esx.up(vsan={"enabled": True, "addDisksToVsan": True})
    assert states() == ["inUse", "ineligible"]
    assert esx.settled()


def test_a_create_that_never_reached_the_state_is_finished_and_keeps_its_baseline(host, esxi, seen, monkeypatch):
    before = seen.everything()
    esx = host(deletionPolicy="RESTORE", ntpServers=["a"], licenseKey=LICENCE, vsan={"enabled": True}, **LAN)
    esxi.fault("ExitMaintenanceMode_Task")
    with monkeypatch.context() as patch:
        # As when the provider is killed: the host is never told that the state has it.
        patch.setattr("pulumi_salt_host.drivers.esxi.host.journal.Journal.close", lambda journal: None)
        with pytest.raises(Failed):
            esx.fork().up()
    assert seen.in_maintenance()

    esx.up()
    assert not seen.in_maintenance()
    assert esx.settled()
    esx.destroy()
    assert seen.everything() == before


def test_a_failure_keeps_what_changed_in_the_state(host, esxi, seen):
    before = seen.everything()
    esx = host(deletionPolicy="RESTORE")
    esx.up()
    esxi.fault("UpdateDateTimeConfig", "NoPermission")
    with pytest.raises(Failed, match=r"ntpServers: .* lacks the privilege") as failed:
        esx.up(ntpServers=["a"], **LAN)
    assert failed.value.partial
    assert "lan" in esx.outputs["virtualSwitches"]
    esx.refresh()
    esx.destroy()
    assert seen.everything() == before


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        ({"portGroups": {"Management Network": {"vlan": 5}}}, r'portGroups\["Management Network"\].vlan: .* vmk0'),
        ({"virtualSwitches": {"vSwitch0": {"uplinks": ["vmnic1"]}}}, "vSwitch0.uplinks: .* lock the provider out"),
        ({"virtualSwitches": {"vSwitch0": {"mtu": 9000}}}, "vSwitch0.mtu: .* lock the provider out"),
        ({"virtualSwitches": {"lan": {"uplinks": ["vmnic33"]}}}, 'nearest: "vmnic3"'),
        ({"firewallRulesets": {"vSphereClient": {"enabled": False}}}, "lock the provider out"),
        ({"firewallRulesets": {"vSphereClient": {"allowedAddresses": ["10.0.0.0/8"]}}}, "connects from 127.0.0.1"),
        ({"firewallRulesets": {"sshserver": {"enabled": True}}}, 'nearest: "sshServer"'),
        ({"services": {"hostd": {"running": False}}}, "lock the provider out"),
        ({"services": {"TSM-SHH": {"running": True}}}, 'nearest: "TSM-SSH"'),
        ({"lockdownMode": "STRICT"}, "lockdownMode: .* exception users"),
        ({"rootPassword": "not-in-the-pillar"}, "rootPassword: .* next_password"),
        ({"licenseKey": FREE_LICENSE}, "licenseKey: .* free licence"),
        ({"advancedSettings": {"UserVars.EsxiShellTimeout": "1"}}, f'nearest: "{TIMEOUT}"'),
        ({"advancedSettings": {TIMEOUT: "soon"}}, "give a whole number"),
        ({"advancedSettings": {TIMEOUT: 90000}}, "from 0 to 86400"),
        ({"advancedSettings": {"Config.HostAgent.log.level": "loud"}}, "give one of"),
    ],
)
def test_refused_in_the_preview(host, inputs, words):
    with pytest.raises(Failed, match=words):
        host(**inputs).preview()


def test_what_the_system_owns_of_the_firewall_is_left_to_it(host, esxi, seen, endpoint_settings):
    for ruleset, change in (("ntpClient", {"enabled": True}), ("nfsClient", {"allowedAddresses": ["10.0.0.0/8"]})):
        with pytest.raises(
            Failed, match=f"firewallRulesets.{ruleset}.{next(iter(change))}: the host sets that by itself"
        ):
            host(firewallRulesets={ruleset: change}).preview()
    rulesets = Managed("EsxiHost", {}, endpoint_settings).adopt(HOST).inputs["firewallRulesets"]
    assert (list(rulesets["ntpClient"]), "nfsClient" in rulesets) == (["allowedAddresses"], False)

    esx = host(firewallRulesets={"ntpClient": {"enabled": False}}, ntpServers=["a"], deletionPolicy="RESTORE")
    esx.up()
    esxi.manager("serviceSystem").StartService("ntpd")
    esx.destroy()
    assert seen.ntp() == []

    esxi.become(version="7.0.3")
    host(firewallRulesets={"nfsClient": {"enabled": True}}).up()
    assert next(each.enabled for each in seen.config("firewall.ruleset") if each.key == "nfsClient")


def test_the_api_may_be_restricted_to_our_own_address_and_opened_again(host, seen):
    def allowed():
        return next(each.allowedHosts for each in seen.config("firewall.ruleset") if each.key == "vSphereClient")

    esx = host(firewallRulesets={"vSphereClient": {"allowedAddresses": ["127.0.0.0/8"]}})
    esx.up()
    assert not allowed().allIp
    esx.up(firewallRulesets={"vSphereClient": {"allowedAddresses": []}})
    assert allowed().allIp


def test_the_free_licence_is_named_and_can_be_left(host, esxi, seen):
    esxi.content.licenseManager.UpdateLicense(FREE_LICENSE)
    before, esx = seen.everything(), host(ntpServers=["a"], deletionPolicy="RESTORE")
    with pytest.raises(Failed, match="free licence"):
        esx.preview()
    esx.up(licenseKey=LICENCE)
    assert seen.ntp() == ["a"]
    esx.destroy()
    assert seen.everything() == before


def test_the_root_password_is_rotated(host, esxi, endpoint_settings, tmp_path):
    endpoint = endpoint_settings["hostSettings"]["endpoints"]["esx1"]
    old, new = endpoint["password"], "N3w <&> password"
    esx = host(rootPassword=old, deletionPolicy="RESTORE")
    esx.up()
    assert "UpdateUser" not in esxi.calls()

    endpoint["next_password"] = new
    assert esx.up(rootPassword=new).text == "LIVE: rootPassword changes"
    assert esxi.accepts(new)
    assert not esxi.accepts(old)
    assert esx.settled()
    endpoint["password"] = endpoint.pop("next_password")
    assert esx.settled()
    assert "N3w" not in json.dumps([in_clear(esx.inputs), in_clear(esx.outputs)])
    assert not any(b"N3w" in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert "rootPassword stays" in esx.destroy().text


def test_a_secret_setting_is_not_told(host, seen):
    esx = host(advancedSettings={TIMEOUT: secret(4711)})
    told = esx.up()
    esx.refresh()
    assert seen.option(TIMEOUT) == 4711
    assert "4711" not in told.text + json.dumps([in_clear(esx.inputs), in_clear(esx.outputs)["advancedSettings"]])


def test_unknown_values_are_told_as_their_worst_case(host):
    esx = host(**LAN)
    assert esx.preview(host=UNKNOWN).changes
    assert esx.preview(virtualSwitches=UNKNOWN, rootPassword=UNKNOWN).impact == "REBOOT"
    esx.up()
    told = esx.preview(portGroups={"web": {"vlan": UNKNOWN}}, ntpServers=["a"])
    assert (told.impact, told.properties) == ("REBOOT", ["ntpServers", "portGroups"])
    assert "removed" not in told.text
    assert told.outputs["version"] == esx.outputs["version"]
    assert esx.preview(host=UNKNOWN).impact == "REPLACE"


def test_import_gives_a_clean_preview(host, esxi, seen, endpoint_settings):
    seen.set_ntp("a")
    esxi.manager("advancedOption").UpdateOptions([vim.option.OptionValue(key=TIMEOUT, value=VmomiSupport.long(900))])
    generated = Managed("EsxiHost", {}, endpoint_settings).adopt(HOST)
    assert generated.program["ntpServers"] == ["a"]
    assert generated.settled()

    password = esxi.description["password"]
    esx = host(ntpServers=["a"], advancedSettings={TIMEOUT: 900}, rootPassword=password, deletionPolicy="RESTORE")
    assert not esx.adopt(HOST).up().changes
    assert esx.settled()
    esx.up(ntpServers=["b"], advancedSettings={TIMEOUT: 5})
    esx.destroy()
    assert (seen.ntp(), seen.option(TIMEOUT)) == (["a"], 900)


def test_the_id_is_the_hardware(host, seen):
    esx = host(ntpServers=["a"], deletionPolicy="RESTORE")
    esx.up()
    endpoints = esx.settings["hostSettings"]["endpoints"]
    endpoints["alias"] = endpoints["esx1"]
    told = esx.up(host="alias@local")
    assert (told.replaces, told.impact, esx.outputs["host"]) == (False, "LIVE", "alias@local")

    esx.id = "00000000-0000-0000-0000-00000000dead"
    for action in (esx.refresh, esx.destroy, lambda: esx.preview(ntpServers=["b"])):
        with pytest.raises(Failed, match="another machine answers"):
            action()
    assert seen.ntp() == ["a"]
    told = esx.preview(host=HOST)
    assert (told.replaces, told.impact) == (True, "REPLACE")
    with pytest.raises(Failed, match="above maxImpact REBOOT"):
        esx.preview(host=HOST, maxImpact="REBOOT")


def test_a_forced_replacement_does_not_restore_over_the_new_entry(host, seen):
    old = host(ntpServers=["a"], deletionPolicy="RESTORE")
    new = old.fork()
    old.up()
    with provider(old.settings) as run:
        new.step(run, new.program, preview=False)
        old.delete(run)
    assert seen.ntp() == ["a"]


def test_a_host_that_cannot_be_read_stays_in_the_state(host, endpoint_settings):
    esx = host(ntpServers=["a"])
    esx.up()
    endpoint_settings["hostSettings"]["endpoints"]["esx1"]["password"] = "wrong"
    with pytest.raises(Failed, match="refused the login"):
        esx.refresh()
    assert "settings stay as they are" in esx.destroy().text
