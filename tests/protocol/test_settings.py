"""Names, power, firmware, metadata and what cloud-init is told."""

import re
from xml.etree import ElementTree

import libvirt
import pytest

from support.engine import Failed, secret
from support.hypervisor import wait_until

AWKWARD = "<a b=\"c\">&amp; 'd' $(e) `f` {{ g }}\n  line\r\n\ttab ü 🙂"


def metadata_of(machine):
    xml = machine.domain.metadata(libvirt.VIR_DOMAIN_METADATA_ELEMENT, "urn:pulumi-salt:metadata:1")
    return {entry.get("key"): entry.get("value") for entry in ElementTree.fromstring(xml)}


@pytest.mark.full
def test_a_uefi_machine_is_paused_resumed_and_renamed(booted, local):
    vm, machine = booted(firmware="UEFI", name="old")
    assert machine.run("ls -d /sys/firmware/efi")
    boot_id, nvram = machine.boot_id(), machine.xml().findtext("os/nvram")
    assert (vm.up(powerState="PAUSED").impact, machine.power_state()) == ("REBOOT", "PAUSED")
    assert (vm.up(powerState="RUNNING").impact, machine.boot_id()) == ("LIVE", boot_id)

    assert vm.up(name="new").impact == "REBOOT"
    assert (local.guests(), machine.run("hostname")) == ({"new": machine.id}, "new")
    assert machine.xml().findtext("os/nvram") == nvram
    wait_until(lambda: vm.refresh() or vm.outputs["ipAddresses"])
    with pytest.raises(Failed, match=r"REPLACE: firmware.*maxImpact"):
        vm.preview(firmware="BIOS")
    vm.destroy()
    assert local.files() == set()


def test_text_stays_text(made, local):
    name = "a <b> & 'c' \"d\" $e ü"
    vm, machine = made(name=name, metadata={"k <&> \"'": AWKWARD})
    assert (list(local.guests()), metadata_of(machine)) == ([name], {"k <&> \"'": AWKWARD})
    vm.up(vcpus=2)
    assert vm.settled()
    assert machine.domain.create() == 0


def test_left_out_means_left_alone(made, local):
    vm, machine = made(metadata={"a": "b"}, disks=[{"name": "data", "size": "8MiB"}])
    assert machine.domain.autostart()
    local.virsh("autostart", machine.id, "--disable")
    assert not vm.up(metadata=None, disks=None, powerState=None, memory=None).changes
    vm.up(vcpus=2)
    assert (machine.domain.autostart(), machine.power_state()) == (0, "STOPPED")
    assert (metadata_of(machine), list(machine.disks())) == ({"a": "b"}, ["root", "data"])
    vm.up(metadata={}, nics=[], autostart=True)
    assert (machine.xml().find("metadata/*"), machine.nics(), machine.domain.autostart()) == (None, {}, 1)


def test_a_secret_stays_out_of_the_domain_and_secret_in_the_state(made):
    vm, machine = made(metadata={"open": "plain", "token": secret("hunter2")}, userData=secret("swordfish"))
    for _ in range(2):
        assert vm.outputs["metadata"] == {"open": "plain", "token": secret("hunter2")}
        assert vm.outputs["userData"] == vm.inputs["userData"] == secret("swordfish")
        assert metadata_of(machine) == {"open": "plain"}
        assert vm.settled()
    told = vm.up(metadata={"open": secret("plain"), "token": secret("hunter2")})
    assert vm.outputs["metadata"]["open"] == secret("plain")
    assert "plain" not in machine.domain.XMLDesc() + told.text
    vm.up(metadata=None, vcpus=2)
    vm.refresh()
    assert vm.outputs["metadata"]["token"] == secret("hunter2")


def test_no_error_tells_a_secret(declare):
    for inputs in ({"image": secret("/srv/hunter2")}, {"flavor": secret("hunter2")}, {"memory": secret("hunter2")}):
        with pytest.raises(Failed, match=next(iter(inputs))) as failure:
            declare(**inputs).up()
        assert "hunter2" not in str(failure.value)


def test_an_ignored_property_is_not_mended(made, local):
    vm, machine = made(flavor="m1.tiny", vcpus=None, memory=None)
    local.virsh("setvcpus", machine.id, 3, "--config")
    vm.ignored = ["flavor"]
    vm.refresh()
    vm.up(flavor="m1.small", metadata={"a": "b"})
    assert machine.sizes() == (3, 512)


def test_generated_names_follow_the_engines_options(declare):
    vm = declare()
    vm.urn += "_" + "Ü long name " * 10
    vm.up()
    assert re.fullmatch(r"web-long-name[a-z-]+-[0-9a-f]{7}", vm.outputs["name"])
    assert len(vm.outputs["name"]) <= 63

    for mode, delete_first in (("PROPOSE", False), ("ENFORCE", True)):
        vm = declare(flavorUpdatePolicy="REPLACE")
        vm.autonaming = {"mode": mode, "proposed_name": mode.lower()}
        vm.up()
        assert (vm.outputs["name"], vm.preview(vcpus=2).delete_first) == (mode.lower(), delete_first)
    vm = declare()
    vm.autonaming = {"mode": "DISABLE"}
    with pytest.raises(Failed, match="name: autonaming is disabled"):
        vm.preview()


def test_an_unknown_cpu_model_is_refused_before_any_change(made):
    vm, machine = made(cpuModel="Nehalem")
    with pytest.raises(Failed, match=r'cpuModel: .*"Westmere"'):
        vm.up(cpuModel="Westmare")
    assert machine.xml().findtext("cpu/model") == "Nehalem"


def test_a_secret_that_a_failed_update_leaves_behind_stays_secret(made, blank_image):
    vm, machine = made(
        image=blank_image(), powerState="RUNNING", shutdownTimeout="0s", metadata={"a": secret("hunter2")}
    )
    with pytest.raises(Failed, match="did not shut down"):
        vm.up(metadata={}, powerState="STOPPED")
    assert vm.outputs["metadata"] == {"a": secret("hunter2")}
    # The stop that failed is not owed.
    assert vm.up(powerState=None).impact == "LIVE"
    assert (machine.power_state(), vm.outputs["metadata"]) == ("RUNNING", {})


def test_a_value_can_stop_being_secret(made):
    vm, machine = made(metadata={"a": secret("b")})
    vm.up(metadata={"a": "b"})
    assert vm.outputs["metadata"] == metadata_of(machine) == {"a": "b"}
    assert vm.settled()
