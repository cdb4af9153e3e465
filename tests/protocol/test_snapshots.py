import pytest

from support.engine import Failed

DATA = {"name": "data", "size": "64MiB"}


def test_restoring_reverts_once_and_keeps_the_programs_sizes(booted, snapshot_of):
    vm, machine = booted(disks=[DATA], metadata={"v": "1"})
    machine.mark("data", "before")
    snapshot = snapshot_of(vm)
    assert snapshot.outputs["includeMemory"] is True
    machine.mark("data", "after")
    vm.up(vcpus=2, rootDiskSize="1GiB", metadata={"v": "2"})

    assert vm.up(restoreSnapshot="safe").impact == "WIPE"
    assert (machine.marker("data"), machine.sizes(), machine.disk_size("root")) == ("before", (2, 256), 1024)
    assert vm.settled()
    machine.mark("data", "later")
    vm.up(autostart=False)
    assert vm.up(restoreSnapshot=None).impact == "LIVE"
    assert machine.marker("data") == "later"


def test_a_snapshot_changes_its_description_in_place(made, snapshot_of):
    vm, machine = made(name="web")
    snapshot = snapshot_of(vm, description="one")
    taken = machine.domain.snapshotLookupByName("safe").getXMLDesc()
    assert not snapshot.up(description="<two> & more").replaces
    now = machine.domain.snapshotLookupByName("safe").getXMLDesc()
    assert now == taken.replace(">one<", ">&lt;two&gt; &amp; more<")
    assert snapshot.settled()
    assert not snapshot.preview(guest="web").changes

    assert snapshot.up(name="safer", maxImpact="REPLACE").impact == "REPLACE"
    assert machine.domain.snapshotListNames() == ["safer"]
    with pytest.raises(Failed, match="pulumi import salt:index:Snapshot"):
        snapshot_of(vm, name="safer")
    machine.domain.snapshotLookupByName("safer").delete()
    assert snapshot.refresh()
    assert snapshot.id is None


def test_what_would_break_a_snapshot_is_refused_before_any_change(made, snapshot_of, other_image):
    vm, machine = made(disks=[DATA], imageUpdatePolicy="REBUILD")
    snapshot_of(vm)
    before = machine.domain.XMLDesc()
    for change in ({"disks": []}, {"image": other_image}, {"name": "new"}, {"restoreSnapshot": "save"}):
        with pytest.raises(Failed, match='"safe"'):
            vm.fork().up(vcpus=2, **change)
        assert machine.domain.XMLDesc() == before


def test_a_revert_by_hand_shows_as_drift(made, snapshot_of, local):
    vm, machine = made()
    snapshot = snapshot_of(vm)
    vm.up(vcpus=2, metadata={"a": "b"}, rootDiskSize="1GiB")
    local.virsh("snapshot-revert", machine.id, "safe")
    assert vm.refresh()
    assert vm.up().properties == ["metadata", "rootDiskSize", "vcpus"]
    vm.destroy()
    snapshot.destroy()
    assert (local.guests(), local.files()) == ({}, set())


def test_memory_cannot_be_had_from_a_stopped_guest(made, snapshot_of):
    with pytest.raises(Failed, match=r"includeMemory: .*start the guest"):
        snapshot_of(made()[0], includeMemory=True)
