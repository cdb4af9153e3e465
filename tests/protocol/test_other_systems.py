"""Windows, Secure Boot, the TPM, Ignition and aarch64."""

import json
import os
from pathlib import Path
from xml.etree.ElementTree import tostring

import pytest

from lab import checkout
from support.engine import Failed, secret
from support.hypervisor import wait_until
from support.media import IGNITION_ISO, INSTALLER_ISO, mount_cd
from support.monitor import ask_qemu, device_tree
from support.tpm import read_from_tpm, write_to_tpm

AT_ONCE = {"shutdownTimeout": "0s", "forceStop": True}
VARIABLES = "/sys/firmware/efi/efivars"
OURS = f"{VARIABLES}/Lab-11111111-2222-3333-4444-555555555555"
KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl lab"


def has_secure_boot(machine):
    machine.run(f"mount -t efivarfs none {VARIABLES}")
    return machine.run(f"tail -c 1 {VARIABLES}/SecureBoot-* | od -An -tu1") == "1"


def command_line(machine):
    pid = Path(f"/run/libvirt/qemu/{machine.domain.name()}.pid").read_text()
    return Path(f"/proc/{int(pid)}/cmdline").read_text().replace("\0", " ")


def test_windows_gets_devices_that_its_installer_knows(made, local):
    blank = {"image": None, "rootDiskSize": "16MiB", "powerState": "RUNNING"}
    vm, machine = made(**blank, **AT_ONCE, osType="windows", cdroms=[{"name": "install", "image": INSTALLER_ISO}])
    tree, line = device_tree(machine), command_line(machine)
    assert [tree.count(f"dev: {kind},") for kind in ("ide-hd", "ide-cd", "e1000e", "usb-tablet")] == [1, 2, 1, 1]
    assert ("base=localtime" in line, "hv-relaxed=on" in line, vm.settled()) == (True, True, True)

    local.connection.defineXML(machine.domain.XMLDesc(2).replace("offset='localtime'", "offset='utc'"))
    assert (vm.refresh(), "osType" in vm.drift, vm.up().impact) == (True, True, "REBOOT")
    assert "base=localtime" in command_line(machine)
    vm.up(osType=None)
    assert ("base=utc" in (line := command_line(machine)), "hv-" in line, vm.settled()) == (True, False, True)
    assert "dev: ide-hd," in device_tree(machine)


@pytest.mark.full
def test_secure_boot_is_switched_and_the_other_variables_stay(booted):
    signed = {"bootOrder": ["CDROM"], "cdroms": [{"name": "signed", "image": INSTALLER_ISO}], "memory": "512MiB"}
    vm, machine = booted(firmware="UEFI", **signed)
    assert not has_secure_boot(machine)
    machine.run(f"printf '\\7\\0\\0\\0kept' >/tmp/value && cat /tmp/value >{OURS}")
    for is_on in (True, None, True):
        assert vm.up(secureBoot=is_on).impact == "REBOOT"
        assert (has_secure_boot(machine), machine.run(f"tail -c 4 {OURS}"), vm.settled()) == (bool(is_on), "kept", True)


@pytest.mark.full
def test_a_new_machine_with_secure_boot_starts_a_signed_system(booted):
    vm, machine = booted(
        secureBoot=True,
        memory="512MiB",
        cdroms=[{"name": "signed", "image": INSTALLER_ISO}],
        bootOrder=["DISK", "CDROM"],
    )
    # The boot loader on its disk is not signed.
    assert (has_secure_boot(machine), "booted=cdrom" in machine.run("cat /proc/cmdline")) == (True, True)
    assert (vm.outputs["firmware"], vm.settled()) == ("UEFI", True)


@pytest.mark.full
def test_secure_boot_is_taken_back_if_the_system_is_not_signed(booted):
    vm, machine = booted(firmware="UEFI")
    vm.timeout = 40
    with pytest.raises(Failed, match="did not come back at its new settings"):
        vm.up(secureBoot=True)
    assert not has_secure_boot(machine)


def test_secure_boot_needs_uefi(made, declare):
    with pytest.raises(Failed, match="firmware: secureBoot needs UEFI"):
        declare(secureBoot=True, firmware="BIOS").preview()
    with pytest.raises(Failed, match="it boots by BIOS; set firmware to UEFI too"):
        made()[0].preview(secureBoot=True)


def test_a_tpm_keeps_its_keys_until_it_is_removed_with_consent(booted, other_image, local):
    vm, machine = booted(tpm=True)
    write_to_tpm(machine, "a key")
    vm.up(name="renamed", image=other_image, imageUpdatePolicy="REBUILD")
    assert (read_from_tpm(machine), vm.settled()) == ("a key", True)
    assert "The keys in its TPM are lost" in vm.preview(firmware="UEFI", maxImpact="REPLACE").text

    with pytest.raises(
        Failed, match=r"WIPE: tpm true → false: the keys in its TPM are lost. The program does not allow"
    ):
        vm.preview(tpm=None)
    vm.up(tpm=None, maxImpact="WIPE", powerState="STOPPED")
    assert (machine.xml().find("devices/tpm"), os.path.exists(f"/var/lib/libvirt/swtpm/{vm.id}")) == (None, False)


def test_a_tpm_that_was_taken_out_by_hand_comes_back_with_its_state(made, blank_image, local):
    vm, machine = made(image=blank_image(), tpm=True, powerState="RUNNING", **AT_ONCE)
    (state := Path(f"/var/lib/libvirt/swtpm/{vm.id}/tpm2/ours")).touch()
    (xml := machine.xml(inactive=True)).find("devices").remove(xml.find("devices/tpm"))
    local.connection.defineXML(tostring(xml, encoding="unicode"))
    vm.refresh()
    assert vm.up().text == "LIVE: tpm would differ after the next start: its saved definition is put back"
    vm.up(powerState="STOPPED")
    vm.up(powerState="RUNNING")
    assert (ask_qemu(machine, "query-tpm")[0]["model"], state.exists()) == ("tpm-crb", True)
    vm.destroy()
    assert not state.parents[1].exists()


def run_ignition(machine):
    """Debian's build, as a system's initrd runs it. The module is loaded already."""
    assert mount_cd(machine, "IGNITION")
    machine.run("mkdir -p /sysroot /tmp/bin && echo '#!/bin/sh' >/tmp/bin/modprobe && chmod +x /tmp/bin/modprobe")
    ignition = (
        "PATH=/tmp/bin:$PATH /media/ld-linux* --library-path /media /media/ignition -platform qemu -root /sysroot"
    )
    return machine.run(f"{ignition} -log-to-stdout -stage fetch-offline 2>&1 && cat /run/ignition.json")


def test_ignition_gets_the_config_with_the_hostname_and_the_keys(booted, local):
    file = {"path": "/etc/motd", "contents": {"source": "data:,hello%20%3C&%3E"}}
    config = json.dumps({"ignition": {"version": "3.3.0"}, "storage": {"files": [file]}})
    tools = [{"name": "tools", "image": IGNITION_ISO}]
    vm, machine = booted(
        name="core1", userDataFormat="ignition", userData=secret(config), sshKeys=[KEY], cdroms=tools, memory="384MiB"
    )
    said = run_ignition(machine)
    assert said.endswith("}"), said
    merged = json.loads(said.splitlines()[-1])
    assert {file["path"] for file in merged["storage"]["files"]} == {"/etc/hostname", "/etc/motd"}, said
    assert [(user["name"], user["sshAuthorizedKeys"]) for user in merged["passwd"]["users"]] == [("core", [KEY])]
    flatcar = machine.run("cat /sys/firmware/qemu_fw_cfg/by_name/opt/org.flatcar-linux/config/raw")
    assert (json.loads(flatcar)["ignition"]["version"], machine.run("ls /dev/sr*")) == ("3.0.0", "/dev/sr0")
    assert ("hello" in command_line(machine), vm.settled()) == (False, True)


def test_a_rebuild_changes_the_format_of_the_user_data(made, local):
    def config_of():
        entry = machine.xml().find("sysinfo/entry")
        return entry is not None and json.loads(Path(entry.get("file")).read_text())

    vm, machine = made(userData="#cloud-config\n")
    ignition = {"userDataFormat": "IGNITION", "userData": '{"ignition": {"version": "3.0.0"}}'}
    with pytest.raises(Failed, match="userDataUpdatePolicy"):
        vm.preview(**ignition)
    assert vm.up(**ignition, userDataUpdatePolicy="REBUILD").impact == "WIPE"
    assert (bool(config_of()), machine.xml().find("devices/disk[@device='cdrom']"), vm.settled()) == (True, None, True)
    os.unlink(machine.xml().find("sysinfo/entry").get("file"))
    vm.refresh()
    vm.up()
    assert config_of()
    vm.up(userDataFormat=None, userData="#cloud-config\n")
    assert (config_of(), vm.settled()) == (False, True)
    seed = Path(machine.seed_path()).read_bytes()
    assert (b"CD001" in seed, b"ignition" in seed) == (True, False)
    vm.destroy()
    assert local.files() == set()


@pytest.mark.parametrize("power", ["RUNNING", "STOPPED"])
def test_an_ignition_config_follows_the_root_disk_to_another_pool(made, blank_image, local, tmp_path, power):
    (folder := tmp_path / "fast").mkdir()
    local.virsh("pool-create-as", "fast", "dir", "--target", folder)
    try:
        vm, machine = made(image=blank_image(), userDataFormat="IGNITION", powerState=power, **AT_ONCE)
        for change in ({"storagePool": "fast"}, {"powerState": "STOPPED"}, {"powerState": "RUNNING"}):
            vm.up(**change)
        path = Path(machine.xml().find("sysinfo/entry").get("file"))
        assert (path.parent, "ignition" in json.loads(path.read_text()), local.files()) == (folder, True, set())
    finally:
        local.virsh("pool-destroy", "fast")


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({"userData": "variant: fcos\nversion: 1.4.0\n"}, "userData: the value is not valid JSON .line 1.; .*butane"),
        ({"userData": '{"ignition": {"version": "2.3.0"}}'}, "userData: only version 3"),
        ({"userData": "[]"}, "userData: the value has no ignition.version"),
        ({"minion": {}}, "minion: Ignition runs only at first boot"),
        ({"nics": [{"network": "default", "ipv4": "192.0.2.9/24"}]}, "nics: give them no addresses"),
    ],
)
def test_what_ignition_cannot_do_is_refused(declare, inputs, cause):
    with pytest.raises(Failed, match=cause):
        declare(userDataFormat="IGNITION", **inputs).preview()


def test_a_guest_of_another_architecture_is_emulated(made, declare, local):
    vm, machine = made(
        arch="arm64", image=str(checkout.ARM_GUEST_IMAGE), vcpus=2, memory="512MiB", powerState="RUNNING", **AT_ONCE
    )
    log = Path(machine.xml().find("devices/serial/log").get("file"))
    wait_until(lambda: b"booted on aarch64 with 2 CPUs" in log.read_bytes())
    assert (vm.outputs["arch"], vm.outputs["firmware"], vm.settled()) == ("aarch64", "UEFI", True)
    assert vm.preview(vcpus=3).impact == "REBOOT"
    with pytest.raises(Failed, match="REPLACE: arch aarch64 → x86_64"):
        vm.preview(arch=None)
    with pytest.raises(Failed, match="firmware: aarch64 needs UEFI"):
        declare(arch="aarch64", firmware="BIOS").preview()
    vm.up(powerState="STOPPED", vcpus=3, tpm=True, cdroms=[{"name": "a"}], secureBoot=True)
    vm.up(powerState="RUNNING")
    assert (len(ask_qemu(machine, "query-cpus-fast")), len(ask_qemu(machine, "query-tpm")), vm.settled()) == (
        3,
        1,
        True,
    )
    vm.destroy()
    assert local.files() == set()
