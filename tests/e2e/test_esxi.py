"""The ESXi simulator by each way in: an endpoint of embedded Salt, one of a minion, and a proxy minion."""

from contextlib import contextmanager

import pytest
from pyVmomi import vim

from lab import master
from lab.proxy import running_proxy
from support.engine import Failed, Managed
from support.esxi_machines import guestinfo, told
from support.hypervisor import wait_until
from support.master import api_settings, command, files_with, salt
from support.stack import ref


@pytest.fixture
def reach(lab, esxi):
    """Gives the host's name and the provider's settings, for a way in and a way to trust the host."""
    login = {key: esxi.description[key] for key in ("driver", "address", "username", "password")}

    def refresh_pillar(endpoints):
        salt("kvm1", "saltutil.refresh_pillar")
        wait_until(lambda: salt("kvm1", "pillar.keys", "pulumi:endpoints") == endpoints)

    @contextmanager
    def by(way, trust):
        if way == "embedded":
            yield "esx@local", {"hostSettings": {"endpoints": {"esx": login | trust}}}
        elif way == "proxy":
            with running_proxy(lab, "esx", trust):
                yield "esx", api_settings()
        else:
            usual = salt("kvm1", "pillar.keys", "pulumi:endpoints")
            try:
                with master.other_pillar("kvm1", {"pulumi": {"endpoints": {"esx": login | trust}}}):
                    refresh_pillar(["esx"])
                    yield "esx@kvm1", api_settings()
            finally:
                refresh_pillar(usual)

    return by


def machine(esxi, host, settings):
    program = {"host": host, "vcpus": 1, "memory": "256MiB", "image": esxi.description["image"]}
    return Managed("VirtualMachine", program, settings)


def live_a_life(esxi, stack, heir, host):
    def sizes():
        return [esxi.read(esxi.vm(created["id"]), f"config.hardware.{name}") for name in ("numCPU", "memoryMB")]

    def time_servers():
        return list(esxi.read(esxi.host, "config.dateTimeInfo").ntpConfig.server)

    before = time_servers()
    stack.declare("EsxiHost", "esx", host=host, ntp_servers=["192.0.2.1"], deletion_policy="RESTORE")
    stack.declare("Flavor", "small", vcpus=1, memory="256MiB")
    given = {"image": esxi.description["image"], "shutdown_timeout": "0s"}
    stack.declare("VirtualMachine", "web", host=ref("esx.host"), flavor=ref("small.name"), **given)
    assert stack.preview().steps == {name: ["create"] for name in stack.resources}
    assert (esxi.guests(), time_servers()) == ({}, before)
    stack.up()
    created = stack.state()["web"]
    name = created["outputs"]["name"]
    assert (esxi.guests(), time_servers(), sizes()) == ({name: created["id"]}, ["192.0.2.1"], [1, 256])

    stack.change("small", vcpus=2)
    stack.change("esx", ntp_servers=["192.0.2.2"])
    assert stack.up().count("LIVE: ") >= 3
    assert (time_servers(), sizes()) == (["192.0.2.2"], [2, 256])

    esxi.finish(esxi.vm(created["id"]).Reconfigure(vim.vm.ConfigSpec(memoryMB=384)))
    esxi.manager("dateTimeSystem").UpdateConfig(vim.host.DateTimeConfig(ntpConfig=vim.host.NtpConfig(server=["other"])))
    stack.change("web", force_stop=True)
    assert "REBOOT: memory 384MiB → 256MiB" in stack.up("--refresh")
    assert (time_servers(), sizes()) == (["192.0.2.2"], [2, 256])

    heir.import_all({"EsxiHost": host, "VirtualMachine": f"{host}/{name}"})
    assert heir.preview().steps == {}
    stack.destroy()
    assert (esxi.guests(), esxi.files(), time_servers(), esxi.open_sessions()) == ({}, set(), before, 0)
    heir.refresh()
    assert list(heir.state()) == ["EsxiHost"]


@pytest.mark.full
@pytest.mark.parametrize(("way", "host"), [("embedded", "esx1@local"), ("api", "esx1@kvm1")])
def test_lifecycle_at_an_endpoint(esxi, new_stack, way, host):
    live_a_life(esxi, new_stack(way), new_stack(way), host)


@pytest.mark.full
def test_lifecycle_on_a_proxy_minion(esxi, new_stack, reach):
    with reach("proxy", {"thumbprint": esxi.description["thumbprint"]}) as (host, _):
        live_a_life(esxi, new_stack("api"), new_stack("api"), host)


@pytest.mark.full
def test_a_proxy_minion_has_grains_and_its_password_from_a_credential_store(lab, esxi, reach, credstore):
    given = {"password": None, "credstore": credstore, "ca_bundle": esxi.description["ca_bundle"]}
    with reach("proxy", given) as (host, settings):
        grains = salt(host, "grains.item", "os", "uuid")
        assert grains == {"os": "ESXi", "uuid": esxi.read(esxi.host, "hardware.systemInfo.uuid")}
        (vm := machine(esxi, host, settings)).up()
        code, report = command("doctor", host)
        assert (code, "driver esxi; pools: datastore1" in report) == (0, True), report
        assert vm.outputs["name"] in command("list", host)[1]
    assert list(esxi.guests().values()) == [vm.id]
    assert files_with(esxi.description["password"], lab.folder / "hosts/local/var/cache/salt/master/jobs") == []


@pytest.mark.parametrize("way", ["embedded", *(pytest.param(way, marks=pytest.mark.full) for way in ("api", "proxy"))])
def test_each_way_of_trusting_a_certificate(esxi, reach, way):
    if esxi.is_real:
        pytest.skip("a real host's authority does not vouch for the lab's relay")
    thumbprint, authority = esxi.description["thumbprint"], esxi.description["ca_bundle"]
    for trust in ({}, {"thumbprint": "0" * 64}, {"ca_bundle": "/etc/ssl/certs/ca-certificates.crt"}):
        with reach(way, trust) as place:
            esxi.reset_calls()
            with pytest.raises(Failed, match=f"not trusted.*the thumbprint {thumbprint}"):
                machine(esxi, *place).preview()
            assert esxi.calls() == []
    for trust in ({"thumbprint": thumbprint.lower()}, {"ca_bundle": authority}, {"insecure": True}):
        with reach(way, trust) as place:
            (vm := machine(esxi, *place)).up()
        assert vm.id in esxi.guests().values()


@pytest.mark.full
def test_a_machine_joins_a_port_group_that_the_same_program_adds(new_stack, esxi):
    stack, host = new_stack("api"), "esx1@kvm1"
    network = {"virtual_switches": {"lan": {}}, "port_groups": {"front": {"virtual_switch": "lan"}}}
    stack.declare("EsxiHost", "host", host=host, **network, deletion_policy="RESTORE")
    machine = {
        "host": host,
        "vcpus": 1,
        "memory": "64MiB",
        "image": esxi.description["image"],
        "power_state": "STOPPED",
    }
    stack.declare("VirtualMachine", "web", {"depends_on": [ref("host")]}, **machine, nics=[{"network": "front"}])
    assert stack.preview().steps == {"host": ["create"], "web": ["create"]}
    stack.up()

    stack.change("host", port_groups=network["port_groups"] | {"back": {"virtual_switch": "lan"}})
    stack.change("web", nics=[{"network": "front"}, {"network": "bach"}])
    assert 'no network "bach"' in stack.run("preview", fails=True)
    stack.change("web", nics=[{"network": "front"}, {"network": "back"}])
    assert stack.preview().steps == {"host": ["update"], "web": ["update"]}
    stack.up()
    devices = esxi.read(esxi.vm(stack.state()["web"]["id"]), "config.hardware.device")
    assert [device.backing.deviceName for device in devices if hasattr(device, "macAddress")] == ["front", "back"]
    stack.destroy()


@pytest.mark.full
def test_a_minions_key_is_on_its_cd_and_not_in_guestinfo(esxi):
    vm = machine(esxi, "esx1@kvm1", api_settings())
    vm.up(minion={"masters": ["192.0.2.1"]}, powerState="STOPPED")
    try:
        assert (">/etc/salt/pki/minion/minion.pem" in told(esxi, vm, "vendor-data"), guestinfo(esxi, vm)) == (True, {})
        assert len([path for path in esxi.files() if path.endswith(".iso")]) == 1
    finally:
        vm.destroy()


@pytest.mark.full
def test_a_host_is_checked_through_a_minion(esxi):
    code, report = command("check-esxi", "esx1@kvm1")
    assert (code, "ok    rebuild it" in report, esxi.guests(), esxi.files()) == (0, True, {}, set()), report
