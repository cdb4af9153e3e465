"""A rebuild whose new system does not come back."""

import shutil

import pytest

from pulumi_salt_host.drivers.libvirt.guest import LibvirtGuest
from pulumi_salt_provider.resources.guests.writing import Writing
from support.disks import by_hand, disk_xml, dying_image, has_marker, write_marker
from support.engine import Failed, Managed
from support.lxc import dying_archive

SAFE = {"rollback": True, "imageUpdatePolicy": "REBUILD", "shutdownTimeout": "0s", "forceStop": True}
DATA = [{"name": "data", "size": "8MiB"}]
ROLLED_BACK = r"(?s)the rebuild is rolled back, and it runs its old system again.*last lines.*no root found"


@pytest.fixture
def dying(tmp_path):
    return {"image": dying_image(tmp_path / "dying.raw"), "waitFor": ["AGENT"]}


@pytest.fixture
def marked(made, blank_image):
    """It runs no system, so it is back as soon as it runs."""
    vm, machine = made(image=blank_image(), disks=DATA, ephemeralDiskSize="8MiB", nics=[], **SAFE)
    for path in machine.disks().values():
        write_marker(path, 7)
    vm.up(powerState="RUNNING")
    return vm, machine


def is_as_before(machine):
    return machine.power_state() == "RUNNING" and all(has_marker(path, 7) for path in machine.disks().values())


def test_a_machine_gets_its_disks_and_its_settings_back(marked, dying, blank_image, local):
    vm, machine = marked
    files, image = local.files(), vm.outputs["image"]
    assert "The old root is kept until the new system is back" in vm.preview(**dying).text
    with pytest.raises(Failed, match=ROLLED_BACK):
        vm.up(**dying, memory="128MiB", rootDisk={"cache": "WRITETHROUGH"})
    assert (is_as_before(machine), machine.sizes(), local.files()) == (True, (1, 256), files)
    assert (machine.xml().find("devices/disk/driver").get("cache"), vm.outputs["image"]) == ("writeback", image)

    vm.up(image=blank_image("good", "16M"), waitFor=None)
    assert [has_marker(path, 7) for path in machine.disks().values()] == [False, False, True]
    assert (len(local.files()), vm.settled()) == (len(files), True)


@pytest.fixture
def untried(marked, blank_image, monkeypatch):
    """The provider has died before it saw the new system come back, and a refresh has found that."""

    async def die(*arguments):
        raise SystemError("died")

    vm, machine = marked
    first = vm.outputs["image"]
    with monkeypatch.context() as patch:
        patch.setattr(Writing, "_await_return", die)
        with pytest.raises(Exception, match="died"):
            vm.up(image=blank_image("second", "16M"))
    assert not has_marker(machine.disks()["root"], 7)
    vm.refresh()
    return vm, machine, first


def test_a_later_run_tells_that_it_may_still_roll_back(untried, local):
    vm, machine, _ = untried
    told, files = vm.preview(), local.files()
    assert (told.impact, "what was written to the new one is lost" in told.text) == ("WIPE", True)
    with pytest.raises(Failed, match="above maxImpact REBOOT"):
        vm.preview(maxImpact="REBOOT")
    assert vm.up(rollback=None).impact == "LIVE"
    assert (has_marker(machine.disks()["root"], 7), local.files() < files, vm.settled()) == (False, True, True)


def test_a_new_system_that_has_turned_itself_off_is_still_tried(untried):
    vm, machine, _ = untried
    machine.domain.destroy()
    vm.refresh()
    vm.timeout = 3
    with pytest.raises(Failed, match="rolled back, and it runs"):
        vm.up(powerState=None, waitFor=["AGENT"])
    assert is_as_before(machine)


def test_a_program_that_takes_its_rebuild_back_gets_the_old_root(untried):
    vm, machine, first = untried
    vm.up(image=first)
    assert (is_as_before(machine), vm.settled()) == (True, True)


def test_a_guest_that_stays_stopped_keeps_its_old_root_until_it_is_started(made, blank_image):
    vm, machine = made(image=(first := blank_image()), nics=[], deletionPolicy="SNAPSHOT", **SAFE)
    write_marker(machine.disks()["root"], 7)
    vm.up(image=blank_image("second", "16M"), powerState=None)
    assert vm.settled()
    with pytest.raises(Failed, match="no image can be kept while the guest has both"):
        vm.fork().destroy()
    assert "Its present root is lost at once" in vm.up(image=first).text
    assert (machine.power_state(), has_marker(machine.disks()["root"], 7)) == ("STOPPED", True)


def test_a_rollback_that_was_cut_short_is_not_finished_without_consent(marked, dying, monkeypatch):
    vm, machine = marked

    def refuse(guest):
        raise OSError("libvirt is gone")

    with monkeypatch.context() as patch:
        patch.setattr(LibvirtGuest, "put_back_root", refuse)
        with pytest.raises(Failed, match=r"its rollback failed \(libvirt is gone\)"):
            vm.up(**dying)
    root = machine.disks()["root"]
    assert vm.up(rollback=None, powerState="STOPPED").impact == "LIVE"
    assert (machine.disks()["root"], machine.power_state(), vm.settled()) == (root, "STOPPED", True)


def test_the_way_back_leads_past_a_system_that_was_never_back(untried, dying):
    vm, machine, first = untried
    with pytest.raises(Failed, match=ROLLED_BACK):
        vm.up(**dying)
    assert (is_as_before(machine), vm.outputs["image"]) == (True, first)


@pytest.mark.parametrize("more", ["", "<shareable/>"], ids=["its own", "shared"])
def test_an_imported_machine_is_left_without_our_cloud_init(local, settings, blank_image, dying, more):
    root = shutil.copy(blank_image("raw", disk_format="raw"), f"{local.pool_path}/old.img")
    devices = (
        disk_xml(root, more=more, disk_format="raw")
        + '<interface type="network"><source network="default"/></interface>'
    )
    machine = by_hand(local, "old", devices, "<features><acpi/></features>")
    machine.domain.create()
    vm, files = Managed("VirtualMachine", {}, settings).adopt("local/old"), local.files()
    vm.up(image=blank_image(), **SAFE)
    # Its old disk has no system either.
    vm.timeout = 3
    with pytest.raises(Failed, match=r"(?s)rolled back, but its old system is not back either.*Its new system failed"):
        vm.up(image=dying["image"], waitFor=["tcp:22"])
    drives = [disk.find("source").get("file") for disk in machine.xml(inactive=True).findall("devices/disk")]
    assert (machine.power_state(), drives, local.files()) == ("RUNNING", [root], files)


@pytest.mark.parametrize(
    "store", [{}, pytest.param({"backingStore": "LOOP", "unprivileged": True}, marks=pytest.mark.full)], ids=str
)
def test_a_container_gets_its_root_and_its_config_back(running, lxc, tmp_path, store):
    box, inside = running(**SAFE, **store)
    inside.run("echo old >/marker")
    config, files = sorted(inside.config().splitlines()), lxc.files()
    with pytest.raises(Failed, match=ROLLED_BACK):
        box.up(template=None, image=dying_archive(tmp_path / "dying.tar"), lxcConfig=["lxc.environment = A=1"])
    assert (inside.run("cat /marker"), sorted(inside.config().splitlines()), lxc.files()) == ("old", config, files)

    # This one runs, and does not serve.
    box.timeout = 4
    with pytest.raises(Failed, match=r"rolled back, and it runs.*Unmet conditions: tcp:80"):
        box.up(image=None, template="busybox", templateOptions={"busybox-path": "/bin/busybox"}, waitFor=["tcp:80"])
    assert inside.run("cat /marker") == "old"
    box.timeout = 0
    box.up(waitFor=None)
    assert (inside.run("cat /marker"), lxc.files(), box.settled()) == ("", files, True)


def test_a_driver_without_it_says_so(endpoint_settings, esxi):
    program = {"host": "esx1@local", "vcpus": 1, "memory": "64MiB", "image": esxi.description["image"]}
    with pytest.raises(Failed, match="rollback: ESXi keeps no old root"):
        Managed("VirtualMachine", program | {"rollback": True}, endpoint_settings).preview()
