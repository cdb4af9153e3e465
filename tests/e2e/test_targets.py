"""One resource on every host of a target. A pool stands for each kind that can have one."""

import libvirt
import pytest

from support.disks import blank
from support.engine import Failed, Managed, provider
from support.master import api_settings


@pytest.fixture
def pool(kvm1, kvm2):
    yield Managed("StoragePool", {"target": "kvm*", "name": "fast"}, api_settings(), "dev/fast")
    for host in (kvm1, kvm2):
        host.clear()
        host.remove_pools()


def autostarts(*hosts):
    """None for a host that lacks it."""
    pools = ({pool.name(): pool for pool in host.connection.listAllStoragePools()} for host in hosts)
    return [found["fast"].autostart() if "fast" in found else None for found in pools]


def by_hand(host, folder):
    xml = f'<pool type="dir"><name>fast</name><target><path>{folder}</path></target></pool>'
    made = host.connection.storagePoolDefineXML(xml)
    made.create(libvirt.VIR_STORAGE_POOL_CREATE_WITH_BUILD)
    made.setAutostart(True)


def test_drift_on_one_host_stays_in_sight_until_it_is_mended(pool, kvm1, kvm2):
    pool.up()
    assert (pool.outputs["hosts"], autostarts(kvm1, kvm2)) == (["kvm1", "kvm2"], [1, 1])
    pool.up(autostart=True)
    kvm2.virsh("pool-autostart", "--disable", "fast")
    pool.refresh()
    assert pool.drift == "DRIFT: autostart true → false"
    pool.refresh()
    assert pool.up().properties == ["autostart"]
    assert autostarts(kvm1, kvm2) == [1, 1]

    kvm1.remove_pools()
    pool.refresh()
    assert pool.up().text == 'LIVE: it is made on "kvm1"'
    assert (autostarts(kvm1, kvm2), pool.settled()) == ([1, 1], True)
    pool.destroy()
    assert autostarts(kvm1, kvm2) == [None, None]


@pytest.mark.full
def test_no_host_is_changed_if_one_has_the_name(pool, kvm1, kvm2):
    by_hand(kvm2, "/srv/fast")
    with pytest.raises(Failed, match=r'host "kvm2".*already has.*pulumi import .*kvm\*/fast'):
        pool.up()
    assert autostarts(kvm1) == [None]

    by_hand(kvm1, "/srv/fast")
    pool.adopt("kvm*/fast")
    assert (pool.outputs["hosts"], pool.settled()) == (["kvm1", "kvm2"], True)
    pool.up(autostart=False)
    assert autostarts(kvm1, kvm2) == [0, 0]
    pool.up(autostart=None)
    assert (autostarts(kvm1, kvm2), pool.outputs["path"]) == ([1, 1], "/srv/fast")


@pytest.mark.full
def test_a_host_that_is_added_gets_it_as_the_others_have_it(pool, kvm1, kvm2):
    by_hand(kvm1, "/srv/fast")
    pool.adopt("kvm1/fast")
    pool.up()
    assert "<path>/srv/fast</path>" in kvm2.virsh("pool-dumpxml", "fast")
    assert pool.settled()


@pytest.mark.full
def test_it_leaves_a_host_once_nothing_there_uses_it(pool, managed, kvm1, kvm2, tmp_path):
    pool.up()
    (vm := managed(host="kvm2", storagePool="fast", image=blank(tmp_path / "root"))).up()
    assert "Each `up` tries again" in pool.up(target="kvm1").text
    assert (pool.outputs["hosts"], autostarts(kvm1, kvm2)) == (["kvm1", "kvm2"], [1, 1])
    vm.destroy()
    pool.up()
    assert (pool.outputs["hosts"], autostarts(kvm1, kvm2), pool.settled()) == (["kvm1"], [1, None], True)


@pytest.mark.full
def test_an_update_that_fails_on_one_host_is_finished_by_the_next(lab, pool, kvm1, kvm2):
    pool.program = {"target": "kvm*"}
    pool.up()
    name, news = pool.outputs["name"], pool.program | {"autostart": False}
    with provider(pool.settings) as run:
        inputs = pool.check(run, news, pool.inputs)
        pool.diff(run, inputs)
        with lab.stopped("kvm2", "libvirtd"), pytest.raises(Failed, match="kvm2"):
            pool._write(run, "Update", inputs, preview=False)
    assert (pool.outputs["name"], pool.outputs["hosts"]) == (name, ["kvm1", "kvm2"])
    pool.up(autostart=False)
    assert [host.connection.storagePoolLookupByName(name).autostart() for host in (kvm1, kvm2)] == [0, 0]
    assert pool.settled()


def test_another_name_for_its_host_does_not_delete_it(local, tmp_path):
    settings = {"hostSettings": {"state_dir": str(tmp_path), "endpoints": {"twin": {"driver": "libvirt"}}}}
    (pool := Managed("StoragePool", {"host": "local", "name": "fast"}, settings)).up()
    try:
        pool.up(host="twin@local")
        assert (autostarts(local), pool.outputs["hosts"], pool.settled()) == ([1], ["twin@local"], True)
    finally:
        local.remove_pools()


@pytest.mark.full
def test_another_master_does_not_find_it_absent(pool):
    pool.up()
    pool.settings = {"hostSettings": {}}
    for attempt in (pool.refresh, pool.destroy):
        with pytest.raises(Failed, match="kvm1"):
            attempt()
