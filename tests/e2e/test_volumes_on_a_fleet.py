"""Volumes on a fleet: they move with their guests, and guests are placed where they are."""

import itertools
import json

import pytest

from support.disks import blank, has_marker, write_marker
from support.engine import UNKNOWN, Failed, Managed
from support.master import IMPATIENT, api_settings, json_from, on_host, wait_for_minions
from support.tiers import tiered


@pytest.fixture
def new_volume(hypervisors):
    def make(**inputs):
        (volume := Managed("Volume", {"host": "kvm1", "size": "8MiB"} | inputs, api_settings(), "dev/data")).up()
        write_marker(volume.outputs["path"], 7)
        return volume

    return make


@pytest.fixture
def holder(managed, tmp_path):
    def declare(volume, **inputs):
        program = {"image": blank(tmp_path / "root"), "memory": "64MiB", "nics": [], "shutdownTimeout": "0s"}
        return managed(resource="dev/db", **program | {"disks": [{"name": "data", "volume": volume.id}]} | inputs)

    return declare


def test_it_moves_with_its_running_guest(new_volume, holder, kvm1, kvm2, lab):
    volume = new_volume()
    (vm := holder(volume, powerState="RUNNING")).up()
    unaware = volume.fork()
    assert vm.up(host="kvm2").text == "LIVE: host kvm1 → kvm2: it is migrated"
    path = kvm2.machine(vm.id).disks()["data"]
    assert (kvm1.files(), has_marker(path, 7), vm.settled(), volume.settled()) == (set(), True, True, True)
    assert [volume.outputs[name] for name in ("host", "currentHost", "path")] == ["kvm1", "kvm2", path]
    unaware.fork().up(size="16MiB")
    assert kvm2.machine(vm.id).disk_size("data") == 16
    listed = [(each["host"], each["owner"]) for each in json_from("list")["objects"] if each["id"] == volume.id]
    assert listed == [("kvm2", volume.urn)]
    vm.destroy()
    assert (kvm2.files(), has_marker(path, 7)) == ({path}, True)
    note = on_host(lab, "kvm2", f"/var/lib/pulumi-salt/objects/libvirt/Volume/{volume.id}.json")
    assert "mount" in json.loads(note.read_text())["details"]
    lost = note.rename(note.with_suffix(".lost"))
    with pytest.raises(Failed, match='last on "kvm2", but that host has no record'):
        unaware.fork().refresh()
    lost.rename(note)
    unaware.fork().destroy()
    assert (kvm2.files(), unaware.refresh(), unaware.id) == (set(), True, None)


@pytest.mark.full
def test_a_guest_is_put_where_its_volume_is(new_volume, holder, managed):
    (ballast := managed(host="kvm2", memory="8GiB")).up()
    volume = new_volume(host="kvm2")
    assert "placed" not in holder(volume, host=None, disks=[{"name": "data", "volume": UNKNOWN}]).preview().text
    with pytest.raises(Failed, match=r'disks: the volume \S+ is on "kvm2", and this guest on "kvm1"'):
        holder(volume).preview()
    with pytest.raises(Failed, match='"kvm1": its volumes are on "kvm2"'):
        holder(volume, host=None, placement={"target": "kvm1"}).preview()
    with pytest.raises(Failed, match='it is on "kvm2", and moves only with its guest'):
        volume.preview(host="kvm1")
    (vm := holder(volume, host=None)).up()
    assert vm.outputs["host"] == ballast.outputs["host"]
    with pytest.raises(Failed, match="a volume changes its host only when"):
        vm.preview(host="kvm1", hostUpdatePolicy="REPLACE")


CRASHES = itertools.product(["begin_move", "receive_guest", "send_guest", "let_go"], ["RUNNING", "STOPPED"])


@pytest.mark.parametrize(
    ("last", "power"), tiered(CRASHES, full=[("receive_guest", "STOPPED"), ("send_guest", "RUNNING")])
)
def test_a_move_that_is_cut_short_loses_no_volume(new_volume, holder, crash_after, kvm1, kvm2, power, last):
    volume = new_volume()
    (vm := holder(volume, powerState=power)).up()
    with crash_after(last):
        vm.up(host="kvm2")
    volume.refresh()
    # The engine updates a volume before its guest.
    volume.up(size="16MiB")
    vm.up()
    machine = kvm2.machine(vm.id)
    assert (has_marker(machine.disks()["data"], 7), machine.disk_size("data"), kvm1.files()) == (True, 16, set())
    assert (vm.settled(), volume.settled(), volume.outputs["currentHost"]) == (True, True, "kvm2")
    vm.destroy()
    assert kvm2.files() == {volume.outputs["path"]}


@pytest.mark.full
def test_on_a_shared_pool_it_stays_where_it_lies(new_volume, holder, shared_pool, kvm2):
    volume = new_volume(storagePool="shared")
    path = volume.outputs["path"]
    (vm := holder(volume, powerState="RUNNING")).up()
    for host in ("kvm2", "kvm1", "kvm2"):
        vm.up(host=host)
        assert (vm.settled(), volume.settled(), volume.outputs["currentHost"]) == (True, True, host)
    assert (kvm2.machine(vm.id).disks()["data"], has_marker(path, 7)) == (path, True)
    vm.destroy()
    volume.destroy()
    assert list(shared_pool.iterdir()) == []


@pytest.mark.full
def test_a_guest_that_was_migrated_by_hand_keeps_it(new_volume, holder, shared_pool, kvm1, kvm2):
    volume = new_volume(storagePool="shared")
    (vm := holder(volume, host=None, name="db", storagePool="shared", powerState="RUNNING")).up()
    kvm1.virsh("migrate", "db", kvm2.uri, "tcp://127.0.0.1", "--live", "--unsafe", "--persistent", "--undefinesource")
    vm.refresh()
    assert (vm.outputs["host"], vm.preview().changes) == ("kvm2", False)
    vm.up(metadata={"moved": "by hand"})
    assert (kvm2.machine(vm.id).disks()["data"], vm.settled()) == (volume.outputs["path"], True)
    with pytest.raises(Failed, match='the guest "db" on "kvm2" uses it'):
        volume.destroy()
    with pytest.raises(Failed, match='the guest "db" on "kvm2"'):
        holder(volume, name="rival").up()
    vm.up(host="kvm1")
    volume.up(size="16MiB")
    assert (kvm1.machine(vm.id).disk_size("data"), vm.settled(), volume.settled()) == (16, True, True)
    vm.destroy()
    assert has_marker(volume.outputs["path"], 7)


@pytest.mark.full
def test_a_silent_host_is_no_absence(lab, new_volume):
    volume = new_volume()
    volume.settings |= IMPATIENT
    with lab.stopped("kvm1", "salt-minion"):
        for attempt in (volume.refresh, volume.destroy):
            with pytest.raises(Failed, match="kvm1"):
                attempt()
    wait_for_minions("kvm1")
    assert volume.settled()
