"""The host's devices on stopped machines, with a made-up sysfs. test_vfio.py starts machines that have some."""

import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

import pytest

from support.engine import UNKNOWN, Failed, Managed, provider, secret
from support.facts import facts_of
from support.made_up_devices import AUDIO, GPU_ID, GPUS, KEY_ID, MDEV, MDEV_TYPE, MadeUpDevices

GPU = {"name": "gpu", "pci": GPU_ID}
FIRST, SECOND = ([GPUS[number], AUDIO[number]] for number in (0, 1))
SAMPLES = Path(__file__).with_name("format_1_devices")


@pytest.fixture(autouse=True)
def made_up(tmp_path):
    made_up = MadeUpDevices(tmp_path / "made-up")
    made_up.gpu(0)
    made_up.gpu(1)
    made_up.usb("9-1", KEY_ID, 5)
    made_up.mdev()
    with made_up.shown():
        yield made_up


@pytest.fixture
def declare(declare, blank_image):
    image = blank_image()
    return lambda **inputs: declare(image=image, **inputs)


def sources(machine, kind):
    return machine.xml(inactive=True).findall(f"devices/hostdev[@type='{kind}']/source")


def functions(machine):
    parts = (
        [source.find("address").get(p)[2:] for p in ("domain", "bus", "slot", "function")]
        for source in sources(machine, "pci")
    )
    return sorted("{}:{}:{}.{}".format(*each) for each in parts)


def by_hand(address, tag="hostdev"):
    domain, bus, slot, function = address.replace(".", ":").split(":")
    kind = "type='hostdev'" if tag == "interface" else "mode='subsystem' type='pci'"
    place = (
        "type='pci' " * (tag == "interface")
        + f"domain='0x{domain}' bus='0x{bus}' slot='0x{slot}' function='0x{function}'"
    )
    return f"<{tag} {kind} managed='yes'><source><address {place}/></source></{tag}>"


def hand_made(local, devices):
    system = "<memory>65536</memory><os><type arch='x86_64' machine='q35'>hvm</type></os>"
    return local.connection.defineXML(
        f"<domain type='qemu'><name>old</name>{system}<devices>{devices}</devices></domain>"
    )


def test_all_kinds_are_given_kept_renamed_and_removed(made, local, settings):
    rest = [{"name": "key", "usb": KEY_ID}, {"name": "slice", "mdev": MDEV_TYPE}]
    first, _ = made(devices=[GPU])
    vm, machine = made(devices=[*rest, GPU])
    assert (functions(machine), sources(machine, "mdev")[0].find("address").get("uuid")) == (SECOND, MDEV)
    assert [part.get("id") for part in sources(machine, "usb")[0]] == ["0x1050", "0x0407"]
    with provider(settings) as run:
        listed = {device["address"]: device for device in run.invoke("getHosts")["hosts"][0]["devices"]}
    holders = dict.fromkeys(FIRST, first.id) | dict.fromkeys([*SECOND, "9-1", MDEV], vm.id)
    assert {address: device["guestIds"] for address, device in listed.items()} == {a: [g] for a, g in holders.items()}

    first.destroy()
    assert vm.settled()
    assert "stays, as" in vm.up(devices=[{"name": "card", "pci": GPUS[1]}, *rest]).text
    assert functions(machine) == SECOND
    vm.up(devices=None)
    assert machine.xml().find("devices/hostdev") is None
    assert "devices" not in vm.outputs


def test_no_device_goes_to_two_of_many_creates(declare, local):
    def create(vm):
        try:
            vm.up()
        except Failed as failure:
            return f"no {GPU_ID} is free" in str(failure) and []
        return functions(local.machine(vm.id))

    with ThreadPoolExecutor() as pool:
        assert sorted(pool.map(create, [declare(devices=[GPU]) for _ in range(4)])) == [[], [], FIRST, SECOND]


def test_a_preview_counts_other_tools_guests_and_those_of_its_run(declare, local, settings):
    hand_made(local, by_hand(AUDIO[0], "interface"))
    with pytest.raises(Failed, match=f'group with {AUDIO[0]}, which belongs to the guest "old"'):
        declare(devices=[{"name": "gpu", "pci": GPUS[0]}]).preview()
    one, other = (declare(devices=[GPU]) for _ in range(2))
    with provider(settings) as run:
        one.step(run, one.program, preview=True)
        with pytest.raises(Failed, match=f'{GPUS[1]} belongs to "web" of the stack'):
            other.step(run, other.program, preview=True)
    assert declare(devices=[{"name": "gpu", "pci": UNKNOWN}]).preview().changes


def test_a_device_passes_to_a_replacement_and_to_a_later_guest_of_the_run(made, declare, local, settings):
    card = [{"name": "gpu", "pci": GPUS[1]}]
    vm, _ = made(devices=card, maxImpact="REPLACE")
    assert vm.preview(firmware="UEFI").delete_first
    assert vm.up(firmware="UEFI").replaces
    assert functions(local.machine(vm.id)) == SECOND

    heir = declare(devices=card)
    for preview in (True, False):
        with provider(settings) as run:
            vm.step(run, vm.program | {"devices": []}, preview)
            heir.step(run, heir.program, preview)
    assert (functions(local.machine(vm.id)), functions(local.machine(heir.id))) == ([], SECOND)


def test_changes_by_hand_are_drift(made):
    vm, machine = made(devices=[GPU])
    machine.domain.attachDeviceFlags(by_hand(GPUS[1]))
    with pytest.raises(Failed, match="pulumi refresh"):
        vm.fork().up(vcpus=2)
    assert vm.refresh()
    assert "devices" in vm.drift
    vm.up()
    assert functions(machine) == FIRST
    machine.domain.detachDeviceFlags(by_hand(AUDIO[0]))
    assert vm.refresh()
    vm.up()
    assert functions(machine) == FIRST


def test_a_lost_record_leaves_the_choice_as_it_is(made, local, tmp_path):
    first, _ = made(devices=[GPU])
    vm, machine = made(devices=[GPU])
    first.destroy()
    (tmp_path / f"state/guests/libvirt/{vm.id}.json").unlink()
    vm.refresh()
    vm.up()
    assert functions(machine) == SECOND
    assert vm.settled()


def test_a_create_that_died_before_its_definition_holds_its_device_for_its_own_resource(made, declare, local, tmp_path):
    vm, machine = made(devices=[{"name": "gpu", "pci": GPUS[0]}])
    file = tmp_path / f"state/guests/libvirt/{vm.id}.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"unconfirmedBy": "dead"}))
    machine.domain.undefine()
    vm.id, vm.inputs, vm.outputs = None, {}, {}
    with pytest.raises(Failed, match="belongs to"):
        declare(devices=vm.program["devices"]).preview()
    vm.preview()
    vm.up()
    assert functions(local.machine(vm.id)) == FIRST


def test_a_revert_does_not_take_a_device_back(made, snapshot_of):
    vm, _ = made(devices=[GPU])
    snapshot_of(vm)
    vm.up(devices=[])
    made(devices=[GPU])
    with pytest.raises(Failed, match=f'"safe" has the device {GPUS[0]}, which belongs to'):
        vm.preview(restoreSnapshot="safe")


def test_twins_on_usb_are_known_by_their_ports(made, made_up, declare):
    twin = made_up.usb("9-2", KEY_ID, 6)
    _, machine = made(devices=[{"name": "key", "usb": "9-2"}])
    assert sources(machine, "usb")[0].find("address").attrib == {"bus": "9", "device": "6"}
    (twin / "devnum").write_text("7")
    with pytest.raises(Failed, match="9-2 belongs to"):
        declare(devices=[{"name": name, "usb": KEY_ID} for name in "ab"]).preview()


def test_a_start_without_its_device_is_refused(made, made_up):
    vm, _ = made(devices=[{"name": "key", "usb": KEY_ID}])
    shutil.rmtree(made_up.root / "sys/bus/usb")
    assert vm.settled()
    with pytest.raises(Failed, match=f"it cannot start, since the host lacks {KEY_ID}"):
        vm.preview(powerState="RUNNING")


def test_secret_devices_are_nowhere_in_clear(made):
    vm, _ = made(devices=secret([GPU]))
    assert [name for name, value in vm.outputs.items() if "10de" in json.dumps(value) and "value" not in value] == []


def test_a_gpu_machine_of_virt_install_is_imported(local, blank_image, settings, tmp_path):
    """virt-install asks libvirt for the devices, so it gets libvirt's test driver with the lab's capabilities."""
    nodes = "".join(
        f"<device><name>pci_00aa_01_00_{function}</name><capability type='pci'><domain>170</domain><bus>1</bus>"
        f"<slot>0</slot><function>{function}</function><product id='0x2204'/><vendor id='0x10de'/>"
        "</capability></device>"
        for function in (0, 1)
    )
    (tmp_path / "node").write_text(f"<node>{nodes}</node>")
    (tmp_path / "caps").write_text(local.virsh("capabilities"))
    (tmp_path / "domcaps").write_text(local.virsh("domcapabilities", "--machine=q35"))
    uri = f"__virtinst_test__test://{tmp_path}/node,fakeuri=qemu:///system,caps={tmp_path}/caps,domcaps={tmp_path}/domcaps"
    options = (
        f"--name=cuda --memory=256 --osinfo=debian11 --import --graphics=none --network=none --disk={blank_image()}"
    )
    hostdevs = [f"--hostdev={address}" for address in FIRST]
    command = ["/usr/bin/python3", shutil.which("virt-install"), f"--connect={uri}", "--print-xml", *options.split()]
    xml = subprocess.run([*command, *hostdevs], check=True, stdout=subprocess.PIPE, text=True).stdout
    machine = local.machine(local.connection.defineXML(xml).UUIDString())
    before = [ElementTree.tostring(each) for each in machine.xml().iter("hostdev")]

    vm = Managed("VirtualMachine", {}, settings).adopt("local/cuda")
    assert vm.program["devices"] == [{"name": f"pci-00aa-01-00-{n}", "pci": FIRST[n]} for n in (0, 1)]
    assert vm.settled()
    assert vm.up(devices=[GPU, {"name": "audio", "pci": AUDIO[0]}]).impact == "LIVE"
    assert [ElementTree.tostring(each) for each in machine.xml().iter("hostdev")] == before
    assert vm.settled()


def test_what_an_earlier_release_stored(local, blank_image, settings, tmp_path):
    def sample(name):
        return (SAMPLES / name).read_text().replace("/POOL", local.pool_path).replace("/TMP", str(tmp_path))

    stored = json.loads(sample("state.json"))
    vm = Managed("VirtualMachine", stored["program"], settings)
    vm.id, vm.urn, vm.inputs, vm.outputs = (stored[key] for key in ("id", "urn", "inputs", "outputs"))
    assert not vm.preview().changes
    local.connection.defineXML(sample("domain.xml"))
    (tmp_path / "state/guests/libvirt").mkdir(parents=True, exist_ok=True)
    (tmp_path / f"state/guests/libvirt/{vm.id}.json").write_text(sample("record.json"))
    for volume in json.loads(sample("record.json"))["volumes"]:
        shutil.copy(blank_image(), volume["path"])
    vm.refresh()
    assert vm.outputs["devices"] == stored["program"]["devices"]
    assert facts_of(vm.outputs)["deviceAliases"] == facts_of(stored["outputs"])["deviceAliases"]
