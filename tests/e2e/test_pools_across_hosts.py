"""One Ceph pool on two hosts, through a master."""

import pytest

from support.disks import blank, has_marker, write_marker
from support.engine import Failed, Managed
from support.master import api_settings, frozen, minion_process, wait_for_minions
from support.pool_fixtures import ceph
from support.pools import CephPool, disk_paths, forget_pools, pool_xml

__all__ = ["ceph"]
pytestmark = pytest.mark.full
DATA = {"name": "data", "size": "8MiB", "deletionPolicy": "DELETE"}


@pytest.fixture
def storage(ceph, kvm1, kvm2):
    yield (found := CephPool(ceph))
    for host in (kvm1, kvm2):
        forget_pools(host)
    found.clear()


def make_pool(**inputs):
    (pool := Managed("StoragePool", {"name": "fast"} | inputs, api_settings())).up()
    return pool


@pytest.fixture
def small(managed, tmp_path):
    write_marker(image := blank(tmp_path / "image"), 3)
    usual = {"image": image, "nics": [], "shutdownTimeout": "0s", "forceStop": True, "storagePool": "fast"}

    def make(**inputs):
        (vm := managed(**usual | inputs)).up()
        return vm

    return make


def test_a_guest_migrates_and_its_images_stay_where_they_are(storage, managed, kvm1, kvm2):
    pool = make_pool(target="kvm*", **storage.program)
    assert pool.outputs["hosts"] == ["kvm1", "kvm2"]
    assert len({pool_xml(host, "fast").find("source/auth/secret").get("uuid") for host in (kvm1, kvm2)}) == 1
    (volume := Managed("Volume", {"host": "kvm1", "size": "8MiB", "storagePool": "fast"}, api_settings())).up()
    vm = managed(powerState="RUNNING", storagePool="fast", disks=[DATA, {"name": "lasting", "volume": volume.id}])
    vm.up()
    kvm1.machine(vm.id).mark("root", "on root")
    boot_id, images = kvm1.machine(vm.id).boot_id(), storage.paths()
    vm.preview(host="kvm2")
    vm.up(host="kvm2")
    after = kvm2.machine(vm.id)
    assert (after.boot_id(), after.marker("root"), storage.paths()) == (boot_id, "on root", images)
    assert (kvm1.files(), kvm2.files(), vm.settled()) == (set(), {after.seed_path()}, True)
    vm.up(powerState="STOPPED")
    vm.up(host="kvm1")
    assert set(disk_paths(kvm1.machine(vm.id)).values()) == storage.paths() == images
    for resource in (vm, volume, pool):
        resource.destroy()
    assert storage.paths() | kvm1.files() | kvm2.files() == set()


def test_an_image_that_a_guest_on_another_host_has_is_kept(lab, storage, small):
    make_pool(target="kvm*", **storage.program)
    old = small(disks=[DATA], powerState="RUNNING")
    path = old.outputs["disks"][0]["path"]
    with pytest.raises(Failed, match=r'on "kvm1" runs with .*; stop it'):
        small(host="kvm2", disks=[{"name": "data", "path": path}])
    old.up(powerState="STOPPED")
    new = small(host="kvm2", name="new", disks=[{"name": "data", "path": path}])
    (impatient := old.fork()).settings = api_settings(responseTimeout="3s")
    with frozen(minion_process(lab, "kvm2")), pytest.raises(Failed, match='"kvm2" may use its files'):
        impatient.destroy()
    wait_for_minions("kvm2")
    assert 'is kept, since the guest "new" on "kvm2" uses it' in old.destroy().text
    new.destroy()
    assert storage.paths() == {path}


def test_a_pool_of_that_name_may_have_another_type_on_the_new_host(lab, storage, small, kvm1, kvm2):
    make_pool(host="kvm1", **storage.program)
    vm = small()
    with pytest.raises(Failed, match='the new host has no active pool "fast"'):
        vm.preview(host="kvm2")
    make_pool(host="kvm2", path=f"{lab.folder}/fast")
    vm.up(host="kvm2")
    assert (has_marker(disk_paths(kvm2.machine(vm.id))["root"], 3), storage.paths()) == (True, set())
    with pytest.raises(Failed, match='into the Ceph pool "fast"; start it first'):
        vm.preview(host="kvm1")
    vm.up(powerState="RUNNING")
    vm.up(host="kvm1")
    assert storage.holds(disk_paths(kvm1.machine(vm.id))["root"], 3)
    vm.up(host="kvm2")
    assert (has_marker(disk_paths(kvm2.machine(vm.id))["root"], 3), storage.paths()) == (True, set())
    assert vm.settled()
