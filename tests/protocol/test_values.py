"""Bad input, unknowns, and what a preview tells the resources that depend on a machine."""

import pytest
from pulumi.runtime.proto import provider_pb2 as pb

from support.engine import UNKNOWN, Failed, provider, secret, to_dict, to_struct


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"memory": 2048}, "memory: give a number and a unit"),
        ({"memory": "2048"}, "memory: give a number and a unit"),
        ({"memory": "0GiB"}, "memory: give a size above zero"),
        ({"memory": None}, "memory: a new VM needs this size; set memory or flavor"),
        ({"vcpus": 1.5}, "vcpus: give a valid integer"),
        ({"vcpus": 0}, "vcpus: give at least 1"),
        ({"vcpus": 4, "maxVcpus": 2}, "maxVcpus: it is below vcpus"),
        ({"image": None}, "image: a new machine needs one"),
        ({"image": "guest.qcow2"}, "image: give an http://"),
        ({"host": None}, 'host: no master is set. Set apiUrl .* or give "local"'),
        ({"host": "kvm1"}, 'host: no master is set.*"local"'),
        ({"flavor": "m1.smal"}, 'flavor: there is no flavor "m1.smal". The nearest: "m1.small"'),
        ({"name": "../x"}, 'name: give at most 128 bytes, with no "/"'),
        ({"powerState": "ON"}, "powerState: give 'RUNNING', 'STOPPED' or 'PAUSED'"),
        ({"shutdownTimeout": 5}, "shutdownTimeout: give a number and a unit"),
        ({"vcpu": 1}, 'vcpu: there is no such property. The nearest: "vcpus"'),
        ({"nics": [{"network": "default", "mac": "01:00:00:00:00:00"}]}, r"nics\[0\].mac: give a unicast"),
        ({"nics": [{"network": "default", "ipv4": "10.0.0.1"}]}, r"nics\[0\].ipv4: .*prefix length"),
        ({"nics": [{}]}, r"nics\[0\]: give network or bridge"),
        ({"disks": [{"name": "a", "size": "1G"}] * 2}, "disks: two disks have the same name"),
        ({"metadata": {"a": "\0"}}, "metadata.a: a host cannot store"),
        ({"metadata": {"a": "\0", "b": UNKNOWN}}, "metadata.a: a host cannot store"),
        ({"nics": [{"network": UNKNOWN}, {"network": UNKNOWN, "mac": "x"}]}, r"nics\[1\].mac: give a unicast"),
        ({"nics": [{"network": UNKNOWN}, {"network": "lan"}]}, 'nics: the host has no network "lan"'),
        ({"disks": [{"name": "a", "colour": UNKNOWN}]}, r"disks\[0\].colour: there is no such property"),
    ],
)
def test_bad_input_names_the_property_and_the_cure(declare, local, inputs, message):
    with pytest.raises(Failed, match=message):
        declare(**inputs).up()
    assert local.files() == set()


def test_a_new_machine_previews_with_any_value_unknown(declare):
    program = declare(flavor="m1.tiny", nics=[{"network": "default"}], metadata={"a": "b"}, name="web").program
    for name in program:
        outputs = declare(**program | {name: UNKNOWN}).preview().outputs
        assert (outputs[name], outputs["name"]) == (UNKNOWN, UNKNOWN if name == "name" else "web")
    outputs = declare(nics=[{"network": UNKNOWN}], metadata={"a": secret(UNKNOWN)}).preview().outputs
    assert (outputs["name"], outputs["metadata"]) == (UNKNOWN, {"a": secret(UNKNOWN)})
    assert (outputs["nics"], outputs["ipAddresses"]) == ([{"mac": UNKNOWN, "network": UNKNOWN}], UNKNOWN)


def test_an_unknown_is_told_as_its_worst_case_and_judged_when_known(made, blank_image):
    vm, _ = made(powerState="RUNNING", image=blank_image(), maxImpact="LIVE")
    assert vm.preview(vcpus=UNKNOWN).text.startswith("REBOOT: vcpus is not known yet")
    assert vm.preview(image=UNKNOWN).impact == "WIPE"
    assert not vm.preview(userData=UNKNOWN).replaces
    assert vm.preview(userData=UNKNOWN, maxImpact="REPLACE").replaces
    assert vm.preview(metadata={"a": UNKNOWN}).impact == "LIVE"


def test_an_unknown_part_leaves_the_rest_of_its_property_known(made, blank_image):
    data = {"name": "data", "size": "8MiB", "deletionPolicy": "DELETE"}
    vm, _ = made(powerState="RUNNING", image=blank_image(), disks=[data], metadata={"a": "1"}, maxImpact="REBOOT")
    assert vm.preview(disks=[data, {"name": "more", "path": UNKNOWN}]).text == 'LIVE: disk "more" is added, at worst'
    assert vm.preview(nics=[{"network": "default"}, {"network": UNKNOWN}]).impact == "LIVE"
    assert vm.preview(metadata={"a": "1", "b": UNKNOWN}).outputs["metadata"] == {"a": "1", "b": UNKNOWN}
    with pytest.raises(Failed, match="a disk cannot shrink"):
        vm.preview(disks=[data | {"size": "4MiB"}, {"name": "more", "size": UNKNOWN}])


def test_a_diff_without_a_check_is_quiet_and_never_replaces(made, settings):
    vm, _ = made(flavorUpdatePolicy="REPLACE", rootDiskSize="1GiB")
    with provider(settings) as run:
        for change in ({"vcpus": UNKNOWN}, {"image": "/another"}, {"host": UNKNOWN}):
            diff = vm.diff(run, vm.inputs | change)
            assert (diff.changes, diff.replaces) == (pb.DiffResponse.DIFF_SOME, [])
    assert run.lines == []


def test_a_preview_keeps_the_outputs_that_will_not_change(made):
    vm, _ = made()
    foreseen = vm.preview(vcpus=2, metadata={"a": "b"}).outputs
    vm.up(vcpus=2, metadata={"a": "b"})
    open_names = {name for name, value in foreseen.items() if value == UNKNOWN}
    assert open_names == {"maxVcpus", "maxMemory"}
    assert {name for name in vm.outputs if vm.outputs[name] != foreseen[name]} == open_names


def test_preview_and_a_change_of_policy_need_no_host(made):
    vm, _ = made()
    vm.settings = {"hostSettings": {"libvirt": {"uri": "qemu+unix:///system?socket=/run/none"}}}
    assert vm.preview(vcpus=2).impact == "LIVE"
    vm.up(flavorUpdatePolicy="REPLACE")
    assert vm.outputs["flavorUpdatePolicy"] == "REPLACE"
    with pytest.raises(Failed, match='host "local": libvirt does not answer'):
        vm.refresh()


def test_the_providers_limit_holds_for_machines_without_their_own(made, blank_image):
    vm, _ = made(vcpus=2, powerState="RUNNING", image=blank_image())
    vm.settings["maxImpact"] = "live"
    with pytest.raises(Failed, match="above maxImpact LIVE"):
        vm.preview(vcpus=1)
    assert vm.preview(vcpus=1, maxImpact="REBOOT").impact == "REBOOT"


def test_settings_arrive_typed_or_as_text_and_never_replace(settings):
    as_text = {"hostSettings": '{"libvirt": {"pool": "x"}}', "insecure": "true", "password": "p", "version": "0.1.0"}
    with provider(settings) as run:
        checked = to_dict(run.call("CheckConfig", pb.CheckRequest(news=to_struct(as_text))).inputs)
        assert checked == as_text | {name: secret(as_text[name]) for name in ("password", "hostSettings")}
        other = to_struct({"apiUrl": "https://other"})
        diff = run.call("DiffConfig", pb.DiffRequest(olds=to_struct(checked), news=other))
        assert (diff.changes, diff.replaces) == (pb.DiffResponse.DIFF_SOME, [])
        with pytest.raises(Failed, match=r"masterConfig: .* give only one"):
            run.call("CheckConfig", pb.CheckRequest(news=to_struct({"apiUrl": "https://a", "masterConfig": "/b"})))
