import os
import shutil

import pytest

from support.engine import UNKNOWN, Failed

DATA = {"name": "data", "size": "64MiB"}


def test_a_rebuild_wipes_the_root_disk_and_keeps_the_rest(booted, local, other_image):
    vm, machine = booted(disks=[DATA], ephemeralDiskSize="64MiB", userData="#cloud-config\n")
    serials = ("root", "ephemeral", "data")
    for serial in serials:
        machine.mark(serial, "old")
    nics, count = machine.nics(), len(local.files())

    with pytest.raises(Failed, match=r"WIPE: image .* REBUILD, REBUILD_PRESERVE_EPHEMERAL, REPLACE or IGNORE"):
        vm.preview(image=other_image)
    told = vm.up(image=other_image, imageUpdatePolicy="REBUILD_PRESERVE_EPHEMERAL")
    assert told.impact == "WIPE"
    assert "the root disk is wiped" in told.text
    assert [machine.marker(serial) for serial in serials] == ["", "old", "old"]

    machine.mark("root", "old")
    assert vm.up(userData="#cloud-config\nruncmd: []\n", userDataUpdatePolicy="REBUILD").impact == "WIPE"
    assert [machine.marker(serial) for serial in serials] == ["", "", "old"]
    assert "runcmd" in machine.run("cat /mnt/user-data")
    assert (vm.id, machine.nics(), len(local.files())) == (machine.id, nics, count)
    assert vm.settled()


@pytest.mark.parametrize("change", ["image", "userData"])
def test_ignore_only_records(made, other_image, change):
    vm, machine = made(userData="a", imageUpdatePolicy="IGNORE", userDataUpdatePolicy="IGNORE")
    disks, seed = machine.disks(), os.stat(machine.seed_path()).st_mtime_ns
    assert vm.up(**{change: other_image}).impact == "LIVE"
    assert (machine.disks(), os.stat(machine.seed_path()).st_mtime_ns) == (disks, seed)
    assert vm.settled()


def test_user_data_replaces_only_with_consent(made, local):
    vm, machine = made(userData="a")
    with pytest.raises(Failed, match=r"REPLACE: userData.*userDataUpdatePolicy"):
        vm.preview(userData="b")
    told = vm.up(userData="b", userDataUpdatePolicy="REPLACE")
    assert (told.replaces, told.delete_first) == (True, False)
    assert list(local.guests().values()) == [vm.id] != [machine.id]
    assert [severity for severity, _ in told.lines] == ["warning"]


def test_a_machine_is_not_deleted_for_a_replacement_that_cannot_be_made(made, local):
    vm, machine = made(name="fixed", imageUpdatePolicy="REPLACE")
    with pytest.raises(Failed, match=r"could not be made.*cannot read /srv/none"):
        vm.up(image="/srv/none.qcow2")
    assert local.guests() == {"fixed": machine.id}


def test_a_rebuild_from_a_bad_image_changes_nothing(made, local, blank_image):
    vm, machine = made(powerState="RUNNING", image=blank_image(), rootDiskSize="8MiB", imageUpdatePolicy="REBUILD")
    run_id, files = machine.domain.ID(), local.files()
    for image, message in (("/srv/none", "cannot read"), (blank_image("large", "1G"), "rootDiskSize: 8MiB is less")):
        with pytest.raises(Failed, match=message):
            vm.up(image=image)
        assert (machine.domain.ID(), local.files()) == (run_id, files)


def test_a_rebuild_does_not_need_the_first_file(made, lab, tmp_path):
    image = shutil.copy(lab.image, tmp_path / "mine.qcow2")
    vm, machine = made(image=str(image), userDataUpdatePolicy="REBUILD")
    root = machine.disks()["root"]
    os.unlink(image)
    vm.up(userData="new")
    assert machine.disks()["root"] != root


@pytest.mark.full
def test_deletion_can_leave_an_image_that_boots(booted, local):
    vm, machine = booted(deletionPolicy="SNAPSHOT")
    machine.mark("root", "kept")
    told = vm.destroy()
    (image,) = local.files()
    assert image in told.text
    assert booted(image=image)[1].marker("root") == "kept"


@pytest.mark.parametrize("keep", [{"disks": [DATA]}, {"deletionPolicy": "SNAPSHOT"}], ids=["disk", "root"])
def test_a_replacement_does_not_delete_what_the_program_now_keeps(made, keep):
    vm, _ = made(disks=[DATA | {"deletionPolicy": "DELETE"}], flavorUpdatePolicy="REPLACE")
    with pytest.raises(Failed, match="an `up` of its own first"):
        vm.preview(vcpus=2, **keep)
    vm.up(**keep)
    assert vm.preview(vcpus=2, waitForIp=UNKNOWN).replaces


def test_ignoring_the_image_ignores_its_checksum(made):
    vm, _ = made(imageUpdatePolicy="REBUILD")
    vm.ignored = ["image"]
    assert not vm.preview(image="/another", imageChecksum="sha256:" + "0" * 64).changes
