import pytest

from support.engine import Failed
from support.hypervisor import wait_until


def memory_inside(machine):
    return int(machine.run("grep MemTotal /proc/meminfo").split()[1]) // 1024


def test_growth_is_live_and_shrinking_is_a_reboot(booted):
    vm, machine = booted(rootDiskSize="64MiB")
    machine.mark("root", "kept")
    boot_id, root, memory = machine.boot_id(), machine.disks()["root"], memory_inside(machine)

    assert vm.up(vcpus=2, memory="512MiB", rootDiskSize="1GiB").impact == "LIVE"
    wait_until(lambda: machine.run("nproc") == "2" and memory_inside(machine) == memory + 256)
    wait_until(lambda: machine.run("cat /sys/block/vda/size") == str(2**21))
    assert machine.boot_id() == boot_id
    assert machine.sizes(inactive=True) == (2, 512)
    assert vm.settled()

    told = vm.up(vcpus=1, memory="384MiB")
    assert told.lines[0][0] == "warning"
    assert told.impact == "REBOOT"
    assert (machine.run("nproc"), machine.sizes()) == ("1", (1, 384))
    assert (machine.disks()["root"], machine.marker("root")) == (root, "kept")
    assert machine.boot_id() != boot_id
    assert vm.settled()


def test_a_stopped_machine_is_resized_and_stays_stopped(made):
    vm, machine = made(vcpus=4, rootDiskSize="10GiB")
    assert vm.up(vcpus=2, memory="100GiB", rootDiskSize="20GiB").impact == "LIVE"
    assert (machine.power_state(), machine.sizes(), machine.disk_size("root")) == ("STOPPED", (2, 102400), 20480)
    assert vm.settled()


def test_a_smaller_disk_is_refused_unless_it_replaces(made, local):
    vm, machine = made(rootDiskSize="20GiB")
    with pytest.raises(Failed, match=r"rootDiskSize 20GiB → 10GiB: a disk cannot shrink.*REPLACE"):
        vm.preview(rootDiskSize="10GiB")
    assert vm.up(rootDiskSize="10GiB", flavorUpdatePolicy="replace").impact == "REPLACE"
    assert list(local.guests().values()) == [vm.id] != [machine.id]
    assert local.machine(vm.id).disk_size("root") == 10240


def test_a_smaller_flavor_keeps_the_larger_disk(made):
    vm, machine = made(flavor="m1.small", vcpus=None, memory=None)
    vm.up(flavor="m1.tiny")
    assert (machine.sizes(), machine.disk_size("root")) == ((1, 512), 20480)
    assert vm.settled()
    assert not vm.preview(flavor="builtin-m1.tiny").changes


def test_sizes_are_compared_by_value(made):
    vm, machine = made(memory="2GB")
    assert machine.sizes() == (1, 1908)
    assert vm.settled()
    vm.up(memory="2048MiB")
    for spelling in ("2 GiB", "2G", "2gi"):
        assert not vm.preview(memory=spelling).changes


def test_a_disk_that_was_grown_by_hand_can_be_refreshed_and_destroyed(made, local):
    vm, machine = made(rootDiskSize="1GiB")
    local.virsh("vol-resize", machine.disks()["root"], "2GiB")
    assert vm.refresh()
    assert vm.inputs["rootDiskSize"] == "2GiB"
    vm.destroy()
    assert (local.guests(), local.files()) == ({}, set())


def test_the_host_does_no_more_than_the_preview_said(made, local, blank_image):
    vm, machine = made(powerState="RUNNING", image=blank_image(), forceStop=True, shutdownTimeout="0s")
    run_id = machine.domain.ID()
    assert vm.preview(vcpus=2).impact == "LIVE"
    local.virsh("setvcpus", machine.id, 4, "--live", "--config")
    with pytest.raises(Failed, match=r"preview said LIVE.*REBOOT.*Nothing was changed.*pulumi refresh"):
        vm.up(vcpus=2, metadata={"a": "b"})
    assert (machine.domain.ID(), machine.sizes(), machine.xml().find("metadata")) == (run_id, (4, 256), None)
    vm.refresh()
    assert vm.up().impact == "REBOOT"
    assert machine.sizes() == (2, 256)


def test_a_change_by_hand_that_waits_for_the_next_start_is_found(made, local, blank_image):
    vm, machine = made(powerState="RUNNING", image=blank_image(), nics=[{"network": "default"}], disks=[])
    local.virsh("setvcpus", machine.id, 4, "--config")
    local.virsh("detach-interface", machine.id, "network", "--config")
    local.virsh("attach-disk", machine.id, blank_image("extra", disk_format="raw"), "vdz", "--config")
    assert vm.refresh()
    assert vm.up().impact == "LIVE"
    assert (machine.sizes(inactive=True), machine.nics(inactive=True)) == ((1, 256), machine.nics())
    assert list(machine.disks(inactive=True)) == ["root"]
    assert vm.settled()


@pytest.mark.full
def test_a_resize_that_does_not_boot_is_undone(booted):
    vm, machine = booted(rootDiskSize="64MiB")
    machine.mark("root", "kept")
    vm.timeout = 12
    with pytest.raises(Failed, match=r"did not come back.*old size"):
        vm.up(memory="16MiB", rootDiskSize="1GiB")
    assert (machine.sizes(), machine.disk_size("root"), machine.marker("root")) == ((1, 256), 64, "kept")
    assert (vm.outputs["memory"], vm.outputs["powerState"]) == ("256MiB", "RUNNING")


def test_a_resize_that_cannot_start_is_undone(made, blank_image, settings):
    settings["hostSettings"]["memory_ratio"] = 1000
    vm, machine = made(powerState="RUNNING", image=blank_image(), forceStop=True, shutdownTimeout="0s")
    with pytest.raises(Failed, match=r"did not come back.*old size"):
        # More than the host can give, within the 40 address bits that QEMU has on any host.
        vm.up(memory="890GiB")
    assert (machine.power_state(), machine.sizes()) == ("RUNNING", (1, 256))
    assert vm.outputs["maxMemory"] == "64GiB"


def test_a_guest_that_ignores_the_power_button_is_left_running(made, blank_image):
    vm, machine = made(vcpus=2, powerState="RUNNING", image=blank_image(), shutdownTimeout="1s")
    run_id = machine.domain.ID()
    with pytest.raises(Failed, match=r"did not shut down within 1s.*forceStop"):
        vm.up(vcpus=1)
    assert (machine.domain.ID(), machine.sizes(inactive=True)) == (run_id, (2, 256))
    assert (vm.outputs["vcpus"], vm.outputs["powerState"]) == (2, "RUNNING")
    vm.up(forceStop=True)
    assert (machine.power_state(), machine.sizes()) == ("RUNNING", (1, 256))


def test_without_hotplug_growth_is_a_reboot(made, blank_image):
    vm, machine = made(powerState="RUNNING", image=blank_image(), hotplug=False, forceStop=True, shutdownTimeout="0s")
    assert machine.xml().find("maxMemory") is None
    with pytest.raises(Failed, match="above maxImpact LIVE"):
        vm.preview(vcpus=2, maxImpact="LIVE")
    assert vm.up(vcpus=2).text == "REBOOT: vcpus 1 → 2: hotplug is off"
    assert machine.sizes() == (2, 256)


@pytest.mark.full
def test_a_guest_that_was_saved_to_a_file_is_shut_down_before_its_hardware_changes(booted, local):
    vm, machine = booted(vcpus=2, powerState=None)
    local.virsh("managedsave", machine.id)
    vm.refresh()
    assert vm.outputs["powerState"] == "PAUSED"
    assert vm.up(vcpus=1, powerState="STOPPED").impact == "REBOOT"
    assert (machine.domain.hasManagedSaveImage(), machine.sizes()) == (0, (1, 256))


@pytest.mark.full
def test_memory_that_a_balloon_took_is_given_back_live(booted, local):
    vm, machine = booted(memory="384MiB")
    boot_id, memory = machine.boot_id(), memory_inside(machine)
    local.virsh("setmem", machine.id, "320M", "--live")
    wait_until(lambda: machine.xml().findtext("currentMemory") == str(320 * 1024))
    assert vm.refresh()
    assert vm.up(memory="512MiB").text == "LIVE: memory 320MiB → 512MiB"
    wait_until(lambda: memory_inside(machine) == memory + 128)
    assert (machine.boot_id(), vm.settled()) == (boot_id, True)
