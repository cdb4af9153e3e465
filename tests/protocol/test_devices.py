import os

import pytest

from support.engine import Failed
from support.hypervisor import wait_until

DATA = {"name": "data", "size": "64MiB"}
SCRATCH = {"name": "scratch", "size": "64MiB", "deletionPolicy": "DELETE"}


def test_disks_and_nics_come_and_go_while_it_runs(booted, local):
    local.add_network("back", 1)
    local.add_network("other", 2)
    front = {"name": "front", "network": "default"}
    vm, machine = booted(nics=[front], disks=[])
    boot_id, (first_mac,) = machine.boot_id(), machine.nics()

    assert vm.up(disks=[DATA, SCRATCH], nics=[{"name": "b", "network": "back"}, front]).impact == "LIVE"
    machine.mark("data", "kept")
    wait_until(lambda: "inet 10.9.1." in machine.run("ip address"))
    assert vm.outputs["macAddresses"][1] == first_mac
    assert not vm.preview(disks=[SCRATCH, DATA], nics=vm.program["nics"][::-1]).changes

    macs = set(machine.nics())
    grown = DATA | {"size": "128MiB"}
    assert vm.up(disks=[SCRATCH, grown], nics=[front, {"name": "b", "network": "other"}]).impact == "LIVE"
    assert (set(machine.nics()), set(machine.nics().values())) == (macs, {"default", "other"})
    wait_until(lambda: machine.run(f"blockdev --getsize64 {machine.device('data')}") == str(128 * 2**20))
    assert machine.marker("data") == "kept"
    assert vm.settled()

    paths = machine.disks()
    told = vm.up(disks=[], nics=[front])
    assert told.impact == "WIPE"
    assert f'disk "data" is kept at {paths["data"]}' in told.text
    assert (os.path.exists(paths["data"]), os.path.exists(paths["scratch"])) == (True, False)
    assert machine.run("ls /sys/block | grep vd; ls /sys/class/net").split() == ["vda", "eth0", "lo"]
    assert (list(machine.disks(inactive=True)), list(machine.nics(inactive=True))) == (["root"], [first_mac])

    # The disk that was kept comes back by its path, and is not ours any more.
    assert vm.up(disks=[{"name": "again", "path": paths["data"]}]).impact == "LIVE"
    assert (machine.marker("again"), machine.boot_id()) == ("kept", boot_id)
    assert vm.settled()
    assert paths["data"] in vm.destroy().text
    assert local.files() == {paths["data"]}


def test_a_guest_that_ignores_a_detach_keeps_its_nic(made, blank_image):
    vm, machine = made(powerState="RUNNING", image=blank_image())
    nics, vm.timeout = machine.nics(), 1
    with pytest.raises(Failed, match=r"did not let go of the NIC.*hotplug"):
        vm.up(nics=[])
    assert machine.nics() == machine.nics(inactive=True) == nics
    assert vm.outputs["macAddresses"] == list(nics)


def test_deleting_keeps_a_data_disk_unless_its_policy_says_otherwise(made, local):
    vm, machine = made(disks=[DATA, SCRATCH, SCRATCH | {"name": "spared"}], ephemeralDiskSize="8MiB")
    paths = machine.disks()
    assert [disk["path"] for disk in vm.outputs["disks"]] == [paths["data"], paths["scratch"], paths["spared"]]
    assert vm.up(disks=[DATA, SCRATCH, DATA | {"name": "spared"}]).impact == "LIVE"
    assert vm.settled()
    assert vm.preview(disks=[DATA, SCRATCH]).impact == "LIVE"
    told = vm.destroy()
    assert local.files() == {paths["data"], paths["spared"]}
    assert all(path in told.text for path in local.files())


def test_a_disk_that_was_detached_by_hand_comes_back(made, local):
    vm, machine = made(disks=[DATA])
    path = machine.disks()["data"]
    local.virsh("detach-disk", machine.id, path, "--config")
    assert vm.refresh()
    vm.up()
    assert machine.disks()["data"] == path


def test_a_disk_that_the_preview_did_not_know_is_not_removed(made, local, blank_image):
    vm, machine = made(disks=[DATA])
    local.virsh("attach-disk", machine.id, blank_image(disk_format="raw"), "vdz", "--config")
    with pytest.raises(Failed, match=r'"vdz" is removed.*pulumi refresh'):
        vm.up(autostart=False)
    assert "vdz" in machine.disks()


def test_a_disk_of_another_guest_is_refused(made, local):
    _, owner = made(disks=[DATA])
    vm, machine = made()
    cached = next(path for path in local.files() if path.endswith(".img"))
    for path, reason in (
        (owner.disks()["data"], "the guest .* uses"),
        (cached, "uses"),
        ("/srv/none.qcow2", "the host has no"),
        ("/srv", "neither a file nor a block device"),
    ):
        with pytest.raises(Failed, match=f"disks: .*{reason}"):
            vm.up(disks=[{"name": "borrowed", "path": path}])
        assert list(machine.disks()) == ["root"]


def test_the_ephemeral_disk_goes_only_with_consent(made, local):
    vm, machine = made(ephemeralDiskSize="8MiB")
    path = machine.disks()["ephemeral"]
    with pytest.raises(Failed, match=r"WIPE.*maxImpact"):
        vm.preview(ephemeralDiskSize="0MiB")
    vm.up(ephemeralDiskSize="0MiB", maxImpact="WIPE")
    assert path not in local.files()


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"nics": [{"network": "defualt"}]}, 'nics: the host has no network "defualt".*nearest: "default"'),
        ({"nics": [{"bridge": "br9"}]}, 'nics: the host has no bridge "br9"'),
        ({"nics": [{"network": "default", "vlan": 5}]}, "nics: .* cannot tag VLANs"),
        ({"storagePool": "fast"}, 'storagePool: the host has no active pool "fast"'),
        ({"disks": [DATA | {"storagePool": "fast"}]}, "disks: the host has no active pool"),
    ],
)
def test_what_the_host_lacks_fails_the_preview(declare, inputs, message):
    with pytest.raises(Failed, match=message):
        declare(**inputs).preview()


def test_a_nic_on_a_bridge_with_a_given_mac(made, blank_image):
    nic = {"bridge": "virbr0", "mac": "52-54-00-AB-CD-EF"}
    vm, machine = made(powerState="RUNNING", image=blank_image(), nics=[nic])
    assert machine.xml().find("devices/interface/source").get("bridge") == "virbr0"
    assert vm.outputs["macAddresses"] == list(machine.nics()) == ["52:54:00:ab:cd:ef"]
    assert vm.settled()


def test_a_disk_takes_another_name_and_a_new_one_takes_the_old(made):
    vm, machine = made(disks=[DATA])
    path = machine.disks()["data"]
    vm.up(disks=[DATA, {"name": "old", "path": path.replace("/pool/", "/pool//")}])
    assert machine.disks()["old"] == path != machine.disks()["data"]
    assert vm.settled()


def test_disks_that_a_revert_takes_away_follow_their_policies(made, local, snapshot_of):
    vm, machine = made(disks=[])
    snapshot = snapshot_of(vm)
    vm.up(disks=[DATA, SCRATCH])
    paths = machine.disks()
    assert paths["data"] in vm.up(disks=[], restoreSnapshot="safe").text
    snapshot.destroy()
    vm.up(disks=[DATA | {"deletionPolicy": "DELETE"}])
    vm.destroy()
    assert local.files() == {paths["data"]}


def test_an_inactive_pool_is_no_drift_and_stops_a_deletion(made, local):
    vm, _ = made(storagePool="default", disks=[DATA | {"storagePool": "default"}])
    local.virsh("pool-destroy", "default")
    try:
        assert vm.settled()
        with pytest.raises(Failed, match="is not active; start it"):
            vm.destroy()
    finally:
        local.virsh("pool-start", "default")
    assert list(local.guests().values()) == [vm.id]


def test_a_running_guest_is_not_stopped_for_a_network_that_is_down(made, local, blank_image):
    local.add_network("down", 4, start=False)
    vm, machine = made(powerState="RUNNING", image=blank_image(), hotplug=False, forceStop=True, shutdownTimeout="0s")
    run_id = machine.domain.ID()
    with pytest.raises(Failed, match='network "down" is not active'):
        vm.up(nics=[{"network": "down"}])
    assert machine.domain.ID() == run_id
