"""A volume outlives its guests, and passes between them in any order of the engine's steps."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from pulumi_salt_provider.fleet import volumes as fleet_volumes
from support.disks import blank, by_hand, disk_xml, has_marker, write_marker
from support.engine import UNKNOWN, Failed, Managed, provider, secret


@pytest.fixture(autouse=True)
def short_wait(monkeypatch):
    monkeypatch.setattr(fleet_volumes, "_DIFF_SECONDS", 0.2)


@pytest.fixture
def new_volume(local, settings):
    def make(resource="dev/data", **inputs):
        volume = Managed("Volume", {"host": "local", "size": "8MiB"} | inputs, settings, resource)
        volume.up()
        return volume

    return make


@pytest.fixture
def volume(new_volume):
    write_marker((made := new_volume()).outputs["path"], 7)
    return made


@pytest.fixture
def guest(local, settings, blank_image):
    def declare(resource, *volumes, **inputs):
        program = {"host": "local", "vcpus": 1, "memory": "64MiB", "image": blank_image(resource[-1]), "nics": []}
        program |= {"powerState": "STOPPED", "shutdownTimeout": "0s", "disks": disks(*volumes)}
        return Managed("VirtualMachine", program | inputs, settings, resource)

    return declare


def disks(*volumes):
    return [{"name": f"v{number}", "volume": volume.id} for number, volume in enumerate(volumes)]


def holders(local, volume):
    machines = map(local.machine, local.guests().values())
    return [machine.id for machine in machines if volume.outputs["path"] in machine.disks().values()]


def test_it_survives_rebuild_replacement_and_deletion(local, volume, guest, blank_image):
    (vm := guest("dev/a", volume)).up()
    first, path = vm.id, volume.outputs["path"]
    assert (holders(local, volume), vm.settled(), volume.settled()) == ([first], True, True)
    assert volume.outputs["attachedTo"] == [first]
    with pytest.raises(Failed, match=r'not deleted, since the guest "a-\w+" uses it'):
        volume.fork().destroy()

    vm.up(image=blank_image("other"), imageUpdatePolicy="REBUILD")
    told = vm.preview(firmware="UEFI", maxImpact="REPLACE")
    assert (told.delete_first, 'The volume of its disk "v0" passes to the new guest' in told.text) == (True, True)
    vm.up(firmware="UEFI", maxImpact="REPLACE")
    assert (vm.id != first, holders(local, volume), vm.settled()) == (True, [vm.id], True)
    vm.destroy()
    assert (local.files(), has_marker(path, 7), volume.settled()) == ({path}, True, True)
    volume.destroy()
    assert local.files() == set()


def test_a_replacement_that_is_made_first_takes_it_from_the_old_guest(local, volume, guest):
    (old := guest("dev/a", volume, powerState="RUNNING")).up()
    new = guest("dev/a", volume, powerState="RUNNING")
    assert "the old guest is shut down before the new one gets its volume" in new.preview().text
    assert (holders(local, volume), local.machine(old.id).power_state()) == ([old.id], "RUNNING")
    new.up()
    assert (holders(local, volume), local.machine(old.id).power_state()) == ([new.id], "STOPPED")
    old.destroy()
    assert (has_marker(volume.outputs["path"], 7), new.settled()) == (True, True)


def test_a_replacement_that_fails_gives_it_back(local, volume, guest):
    (old := guest("dev/a", volume, powerState="RUNNING")).up()
    with pytest.raises(Failed, match="cannot read /missing"):
        guest("dev/a", volume, image="/missing").up()
    assert (holders(local, volume), local.machine(old.id).power_state(), old.settled()) == ([old.id], "RUNNING", True)


@pytest.mark.parametrize("order", ["giver first", "taker first", "at once", "giver deleted"])
def test_it_passes_from_one_guest_to_another(local, settings, volume, guest, order):
    giver, taker = guest("dev/a", volume), guest("dev/b")
    giver.up(), taker.up()
    giver.program["disks"], taker.program["disks"] = [], disks(volume)
    steps = {"giver first": [giver, taker], "taker first": [taker, giver], "at once": [giver, taker]}.get(
        order, [taker]
    )
    for preview in (True, False):
        with provider(settings) as run, ThreadPoolExecutor(2 if order == "at once" else 1) as pool:
            list(pool.map(lambda vm, run=run, preview=preview: vm.step(run, vm.program, preview), steps))
        is_told = any(f"holds the volume {volume.id}, and loses it" in text for _, text in run.lines)
        assert not preview or order == "at once" or is_told == (order != "giver first")
        assert holders(local, volume) == [giver.id if preview else taker.id]
    assert giver.destroy() if order == "giver deleted" else giver.settled()
    assert (has_marker(volume.outputs["path"], 7), taker.settled()) == (True, True)


def test_two_guests_swap_their_volumes(local, settings, new_volume, guest):
    one, other = new_volume("dev/one"), new_volume("dev/other")
    a, b = guest("dev/a", one), guest("dev/b", other)
    a.up(), b.up()
    a.program["disks"], b.program["disks"] = disks(other), disks(one)
    with provider(settings) as run, ThreadPoolExecutor() as pool:
        list(pool.map(lambda vm: vm.step(run, vm.program, False), (a, b)))
    assert (holders(local, one), holders(local, other), a.settled(), b.settled()) == ([b.id], [a.id], True, True)


def test_it_is_not_taken_from_a_guest_that_keeps_it(local, settings, volume, guest):
    holder, rival = guest("dev/a", volume), guest("dev/b", volume)
    holder.up()
    for program, reason in (
        (holder.program, 'the resource "a" names the volume .* too'),
        ({name: value for name, value in holder.program.items() if name != "disks"}, 'the resource "a" keeps the'),
    ):
        for preview in (True, False):
            with provider(settings) as run:
                holder.fork().step(run, program, preview)
                with pytest.raises(Failed, match=reason):
                    rival.step(run, rival.program, preview)
    for attempt in (guest("prod/b", volume).preview, guest("prod/b", volume).up):
        with pytest.raises(Failed, match='which belongs to "a" of the stack test/dev'):
            attempt()
    assert list(local.guests().values()) == holders(local, volume) == [holder.id]


def test_it_is_not_taken_from_a_guest_that_got_it_by_hand(local, volume, guest):
    stranger = by_hand(local, "stranger", disk_xml(volume.outputs["path"]))
    with pytest.raises(Failed, match='is held by the guest "stranger"'):
        guest("dev/a", volume).up()
    with pytest.raises(Failed, match='the guest "stranger" uses it'):
        volume.destroy()
    assert holders(local, volume) == [stranger.id]


def test_a_holder_restarts_only_if_its_own_limit_allows(local, volume, guest):
    (holder := guest("dev/a", volume, powerState="RUNNING", forceStop=True)).up()
    taker, machine = guest("dev/b", volume), local.machine(holder.id)
    holder.up(maxImpact="LIVE")
    process = machine.domain.ID()
    for attempt in (taker.preview, taker.up):
        with pytest.raises(Failed, match="must restart to let go of it"):
            attempt()
    assert machine.domain.ID() == process
    holder.up(maxImpact=None)
    taker.settings = taker.settings | {"maxImpact": "LIVE"}
    with pytest.raises(Failed, match="must restart to let go of it"):
        taker.up()
    del taker.settings["maxImpact"]
    assert (taker.preview().impact, machine.domain.ID()) == ("REBOOT", process)
    taker.up()
    assert (holders(local, volume), machine.power_state()) == ([taker.id], "RUNNING")


def test_taking_it_does_not_revert_its_holder_again(local, volume, guest, snapshot_of):
    (holder := guest("dev/a")).up()
    snapshot_of(holder)
    holder.up(restoreSnapshot="safe")
    holder.up(disks=disks(volume))
    assert "each Volume that the snapshot covers" in holder.fork().preview(restoreSnapshot=UNKNOWN).text
    write_marker(root := local.machine(holder.id).disks()["root"], 9)
    guest("dev/b", volume).up()
    holder.refresh()
    holder.up(disks=[])
    assert has_marker(root, 9)


def test_it_grows_under_a_running_guest_and_passes_on_live(local, new_volume, lab, guest):
    volume = new_volume(size="64MiB")
    a, b = (guest(f"dev/{name}", image=lab.image, memory="256MiB", powerState="RUNNING") for name in "ab")
    a.up(disks=disks(volume)), b.up()
    first, second = local.machine(a.id), local.machine(b.id)
    boots = first.boot_id(), second.boot_id()
    first.mark("v0", "precious")
    assert volume.up(size="96MiB").text == "LIVE: size 64MiB → 96MiB"
    assert first.run(f"blockdev --getsize64 {first.device('v0')}") == str(96 * 2**20)
    assert (a.settled(), volume.settled()) == (True, True)
    a.program["disks"], b.program["disks"] = [], disks(volume)
    with provider(a.settings) as run:
        # The engine has diffed the giver, and comes to the taker first.
        a.diff(run, a.check(run, a.program, a.inputs))
        for vm in (b, a):
            vm.step(run, vm.program, False)
    assert (second.marker("v0"), first.run("cat /sys/block/vd*/serial")) == ("precious", "root")
    assert (first.boot_id(), second.boot_id()) == boots


def test_a_shareable_one_is_held_by_two_that_run(local, settings, new_volume, guest):
    volume = new_volume(shareable=True)
    guests = [guest(f"dev/{name}", volume, powerState="RUNNING") for name in "ab"]
    with provider(settings) as run:
        for vm in guests:
            vm.step(run, vm.program, False)
    volume.up(size="16MiB")
    machines = [local.machine(vm.id) for vm in guests]
    assert [(machine.power_state(), machine.disk_size("v0")) for machine in machines] == [("RUNNING", 16)] * 2
    assert volume.outputs["attachedTo"] == sorted(vm.id for vm in guests)


def test_a_guest_cannot_forge_the_format_of_a_raw_volume(local, new_volume, guest, tmp_path):
    volume = new_volume(shareable=True)
    with open(volume.outputs["path"], "r+b") as file, open(blank(tmp_path / "forged", "1G"), "rb") as header:
        file.write(header.read())
    (vm := guest("dev/a", volume)).up()
    assert (local.machine(vm.id).disk_size("v0"), volume.settled()) == (8, True)


def test_it_starts_from_an_image_and_depends_on_none(local, new_volume, blank_image):
    write_marker(image := blank_image(), 5)
    with pytest.raises(Failed, match="size: it is less than the image's 8MiB"):
        Managed("Volume", {"host": "local", "size": "4MiB", "image": image}).preview()
    volume = new_volume(image=image, size="16MiB")
    os.unlink(image)
    assert (local.files(), has_marker(volume.outputs["path"], 5)) == ({volume.outputs["path"]}, True)
    assert not volume.up(image=None).replaces


@pytest.mark.parametrize("by", ["name", "path"])
def test_a_data_disk_becomes_one_without_a_copy(local, settings, guest, by):
    (vm := guest("dev/a", name="db", disks=[{"name": "v0", "size": "8MiB", "deletionPolicy": "DELETE"}])).up()
    write_marker(path := local.machine(vm.id).disks()["v0"], 7)
    volume = Managed("Volume", {}, settings, "dev/data").adopt("local/db/v0" if by == "name" else f"local/{path}")
    assert (volume.outputs["path"], volume.settled(), vm.settled()) == (path, True, True)
    if by == "name":
        assert vm.preview(disks=disks(volume)).impact == "LIVE"
        vm.up(disks=disks(volume))
        assert (local.machine(vm.id).disks()["v0"], vm.settled()) == (path, True)
    vm.destroy()
    assert (local.files(), has_marker(path, 7), volume.settled()) == ({path}, True, True)
    volume.destroy()
    assert local.files() == set()


def test_an_imported_disk_moves_only_as_a_volume(local, settings, guest, tmp_path):
    (vm := guest("dev/a", name="db", disks=[{"name": "v0", "size": "8MiB"}])).up()
    Managed("Volume", {}, settings, "dev/data").adopt("local/db/v0")
    (pool := Managed("StoragePool", {"host": "local", "name": "fast", "path": str(tmp_path / "fast")}, settings)).up()
    try:
        with pytest.raises(Failed, match='"v0" has been imported as a Volume'):
            vm.up(disks=[{"name": "v0", "size": "8MiB", "storagePool": "fast"}])
    finally:
        pool.destroy()


def test_only_a_data_disk_can_be_imported(local, settings, guest):
    (vm := guest("dev/a", name="db")).up()
    root = local.machine(vm.id).disks()["root"]
    (image,) = (path for path in local.files() if "pulumi-salt-image" in path)
    for disk, reason in (
        (root, "not as a data disk"),
        (image, "not as a data disk"),
        ("db/root", "no data disk"),
        ("/x", "has no"),
    ):
        with pytest.raises(Failed, match=reason):
            Managed("Volume", {}, settings).adopt(f"local/{disk}")


def test_a_root_disk_whose_guest_was_undefined_cannot_be_imported(local, settings, guest):
    (vm := guest("dev/a", name="db", rootDiskMode="FULL")).up()
    root = local.machine(vm.id).disks()["root"]
    local.virsh("undefine", "db")
    with pytest.raises(Failed, match="is deleted with the guest"):
        Managed("Volume", {}, settings).adopt(f"local/{root}")


def test_a_disk_of_its_name_does_not_take_its_place(local, volume, guest):
    (vm := guest("dev/a", volume)).up()
    assert "its volume is kept" in vm.up(disks=[{"name": "v0", "size": "16MiB", "deletionPolicy": "DELETE"}]).text
    vm.destroy()
    assert (has_marker(volume.outputs["path"], 7), volume.settled()) == (True, True)


def test_a_volume_that_is_still_to_be_made_costs_no_reboot(guest):
    (vm := guest("dev/a", powerState="RUNNING")).up()
    assert vm.preview(disks=[{"name": "v0", "volume": UNKNOWN}]).impact == "LIVE"


def test_drift_of_its_guest_is_mended(local, settings, volume, guest):
    (vm := guest("dev/a", volume, name="db")).up()
    assert Managed("VirtualMachine", {}, settings).adopt("local/db").program["disks"] == disks(volume)
    local.virsh("detach-disk", "db", volume.outputs["path"], "--config")
    assert vm.refresh()
    vm.up()
    assert (holders(local, volume), vm.settled()) == ([vm.id], True)


def test_only_storage_that_is_known_to_be_gone_is_absent(local, volume, tmp_path):
    (note,) = tmp_path.glob("state/objects/*/Volume/*")
    note.rename(tmp_path / "lost")
    for attempt in (volume.refresh, volume.fork().destroy):
        with pytest.raises(Failed, match="has lost its note of the volume"):
            attempt()
    (tmp_path / "lost").rename(note)
    local.virsh("pool-destroy", "default")
    try:
        with pytest.raises(Failed, match="is not active; start it"):
            volume.refresh()
    finally:
        local.virsh("pool-start", "default")
    os.unlink(volume.outputs["path"])
    volume.fork().destroy()
    assert (volume.refresh(), volume.id, note.exists()) == (True, None, False)


def test_another_stack_cannot_delete_it(settings, volume):
    with pytest.raises(Failed, match='belongs to "data" of the stack test/dev'):
        Managed("Volume", {}, settings, "prod/data").adopt(f"local/{volume.id}").destroy()
    assert has_marker(volume.outputs["path"], 7)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"size": "4MiB"}, "a volume cannot shrink"),
        ({"shareable": True, "maxImpact": "REPLACE"}, "it is set when a volume is made"),
        ({"image": "/other.qcow2"}, "the data of this one is lost. The program does not allow that"),
        ({"imageChecksum": "0" * 64}, "imageChecksum: give image with it"),
        ({"storagePool": "defualt"}, "storagePool"),
    ],
)
def test_the_preview_refuses(volume, change, reason):
    with pytest.raises(Failed, match=reason):
        volume.preview(**change)


@pytest.mark.parametrize(
    ("disk", "reason"),
    [
        ({"volume": "data"}, "give the resource's output id, not its name"),
        ({"volume": "0" * 8 + "-0000" * 3 + "-" + "0" * 12}, "disks: no host has the volume"),
        ({"volume": "0" * 8 + "-0000" * 3 + "-" + "0" * 12, "size": "1GiB"}, "give only name with volume"),
    ],
)
def test_the_preview_of_a_guest_refuses(guest, disk, reason):
    with pytest.raises(Failed, match=reason):
        guest("dev/a", disks=[{"name": "v0"} | disk]).preview()


def test_its_secret_name_is_in_no_path(new_volume):
    assert "hunter2" not in new_volume(name=secret("hunter2")).outputs["path"]


SAMPLES = Path(__file__).with_name("format_1_volumes")


def test_what_was_stored_opens(local, settings, tmp_path):
    def restored(name):
        return (SAMPLES / name).read_text().replace("/POOL", local.pool_path)

    resources = {}
    for kind, entry in json.loads(restored("state.json")).items():
        resource = resources[kind] = Managed(kind, entry["program"], settings, entry["resource"])
        resource.id, resource.inputs, resource.outputs = entry["id"], entry["inputs"], entry["outputs"]
    volume, vm = resources.values()
    for sample, stored in (("note", f"objects/libvirt/Volume/{volume.id}"), ("record", f"guests/libvirt/{vm.id}")):
        (file := tmp_path / f"state/{stored}.json").parent.mkdir(parents=True)
        file.write_text(restored(f"{sample}.json"))
    for path in (volume.outputs["path"], *(each["path"] for each in json.loads(file.read_text())["volumes"])):
        write_marker(blank(path), 7)
    machine = local.machine(local.connection.defineXML(restored("machine.xml")).UUIDString())
    volume.refresh(), vm.refresh()
    assert (volume.outputs["attachedTo"], volume.settled(), vm.settled()) == ([machine.id], True, True)
    vm.destroy()
    assert (local.files(), has_marker(volume.outputs["path"], 7)) == ({volume.outputs["path"]}, True)
