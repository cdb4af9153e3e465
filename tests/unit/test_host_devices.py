"""Reading, matching and choosing the devices of a host."""

import random

import pytest

from pulumi_salt_host.drivers.libvirt.features.devices_sysfs import Sysfs
from pulumi_salt_host.plan.device_choice import choose_devices, with_holder
from pulumi_salt_host.plan.devices import device_changes
from pulumi_salt_host.protocol.errors import HostError
from pulumi_salt_provider.errors import InvalidInputs
from pulumi_salt_provider.fleet.placement_devices import Wish, device_problem
from pulumi_salt_provider.models.validation import validate
from pulumi_salt_provider.models.virtual_machine import VirtualMachine
from support.made_up_devices import GPU_ID, GPUS, MDEV, MadeUpDevices

GPU, AUDIO = "10de:2204", "10de:1aef"
ME, OTHER = ({"id": name, "name": name, "owner": ""} for name in ("me", "other"))


def pci(address, ids=GPU, group=None, holders=(), **rest):
    group = int(address[0]) if group is None else group
    return {"kind": "pci", "address": address, "id": ids, "iommuGroup": group, "holders": list(holders), **rest}


def wish(**selectors):
    return [{"name": name, "pci": selector} for name, selector in selectors.items()]


def chosen(wanted, devices, kept=None):
    choice = choose_devices(wanted, devices, lambda holder: holder == ME, kept)
    return {name: " ".join(device["address"] for device in each) for name, each in choice.items()}


CARDS = [pci("1.0"), pci("1.1", AUDIO, driver="snd"), pci("2.0"), pci("2.1", AUDIO, driver="snd")]


@pytest.mark.parametrize(
    ("kind", "typed", "meant"),
    [
        ("pci", " 3B:00.0", "0000:3b:00.0"),
        ("pci", "pci_0000_3b_00_1", "0000:3b:00.1"),
        ("pci", "10000:01:1f.7", "10000:01:1f.7"),
        ("pci", "0x10DE:0x2204", GPU),
        ("pci", "[10de:2204]", GPU),
        ("usb", "046D:C52B ", "046d:c52b"),
        ("usb", "1-4.2", "1-4.2"),
        ("usb", "1.5", "001.005"),
        ("mdev", MDEV.upper(), MDEV),
        ("mdev", "i915-GVTg_V5_4", "i915-GVTg_V5_4"),
    ],
)
def test_as_people_type_them(kind, typed, meant):
    assert validate(VirtualMachine, {"devices": [{"name": "a", kind: typed}]})["devices"][0][kind] == meant


@pytest.mark.parametrize(
    "devices",
    [
        *([{"name": "a", "pci": text}] for text in ("3b:00", "3b:20.0", "3b:00.8", "10de", "../x")),
        [{"name": "a", "usb": "usb1"}],
        [{"name": "a", "mdev": "../x"}],
        [{"name": "a"}],
        [{"name": "a", "pci": GPU, "usb": GPU}],
        wish(a=GPU) * 2,
    ],
)
def test_what_is_refused(devices):
    with pytest.raises(InvalidInputs, match="devices"):
        validate(VirtualMachine, {"devices": devices})


@pytest.mark.parametrize(
    ("wanted", "devices", "choice"),
    [
        (wish(a=GPU), CARDS, {"a": "1.0 1.1"}),
        (wish(a=GPU, b=GPU), CARDS, {"a": "1.0 1.1", "b": "2.0 2.1"}),
        (wish(a=GPU, b="1.0"), CARDS, {"a": "2.0 2.1", "b": "1.0 1.1"}),
        (wish(sound=AUDIO, a="2.0"), CARDS, {"a": "2.0", "sound": "2.1"}),
        (wish(a=GPU), [pci("1.0", holders=[OTHER]), pci("2.0")], {"a": "2.0"}),
        (wish(a=GPU), [pci("1.0"), pci("2.0", holders=[ME])], {"a": "2.0"}),
        (wish(a=GPU), [pci("1.0", driver="nvidia"), pci("2.0")], {"a": "2.0"}),
        (wish(a=GPU), [pci("1.0", problem="no"), pci("2.0")], {"a": "2.0"}),
        # Functions that are isolated from each other, as a NIC's ports or its virtual functions.
        (wish(a="1.0"), [pci("1.0"), pci("1.1", group=7)], {"a": "1.0"}),
        (wish(a="1.0"), [pci("1.0"), pci("2.0", group=1)], {"a": "1.0"}),
        (wish(a="1.0", b="2.0"), [pci("1.0", driver="x"), pci("2.0", group=1, driver="x")], {"a": "1.0", "b": "2.0"}),
    ],
)
def test_the_choice(wanted, devices, choice):
    assert chosen(wanted, devices) == choice


def test_what_is_kept_is_not_chosen_again():
    assert chosen(wish(a=GPU, b=GPU, gone=GPU), CARDS, {"b": "1.0", "gone": ""}) == {"b": "1.0 1.1", "a": "2.0 2.1"}


@pytest.mark.parametrize(
    ("wanted", "devices", "reason"),
    [
        (wish(a="9.0"), CARDS, "the host has no PCI device 9.0"),
        (wish(a="1.0", b="1.0"), CARDS, 'is its device "a" already'),
        (wish(a=GPU, b=GPU, c=GPU), CARDS, f'"c": no {GPU} is free'),
        (wish(a="1.0"), [pci("1.0", holders=[OTHER])], 'belongs to the guest "other"'),
        (wish(a="1.0"), [pci("1.0"), pci("1.1", holders=[OTHER])], "group with 1.1, which belongs to"),
        (wish(a="1.0"), [pci("1.0"), pci("1.1", driver="igb", problem="it is up")], "group with 1.1, .* it is up"),
        (wish(a="1.0"), [pci("1.0"), pci("2.0", group=1, driver="ahci")], "which the host drives with ahci"),
    ],
)
def test_the_refusal(wanted, devices, reason):
    with pytest.raises(HostError, match=reason):
        chosen(wanted, devices)


@pytest.mark.parametrize("seed", range(100))
def test_no_sequence_splits_a_group_or_takes_what_the_host_needs(seed):
    rng, devices = random.Random(seed), []
    for slot in range(1, 8):
        for function in range(rng.randint(1, 3)):
            marks = rng.choice([{}, {}, {"driver": "x"}, {"driver": "x", "problem": "in use"}])
            group = rng.choice([slot, slot, slot + 1, 10 * slot + function])
            devices.append(pci(f"{slot}.{function}", AUDIO if function else GPU, group, **marks))
    for guest in "abcdefgh":
        selectors = rng.choices([GPU, GPU, AUDIO, rng.choice(devices)["address"]], k=rng.randint(1, 2))
        try:
            choice = choose_devices(wish(**dict(zip("xy", selectors, strict=False))), devices, lambda holder: False)
        except HostError:
            continue
        given = [device["address"] for each in choice.values() for device in each]
        assert len(given) == len(set(given))
        assert len(choice) == len(selectors)
        devices = with_holder(devices, choice, {"id": guest, "name": guest, "owner": ""})
    for device in (device for device in devices if device["holders"]):
        assert len(device["holders"]) == 1
        assert "problem" not in device
        for other in (other for other in devices if other["iommuGroup"] == device["iommuGroup"]):
            assert other["holders"] == device["holders"] or not (other["holders"] or "driver" in other)


@pytest.mark.parametrize(
    ("wanted", "kinds"),
    [
        (wish(b=GPU, a=GPU), []),
        (wish(a="1.0", b=GPU), ["DEVICE_RENAME"]),
        (wish(c=GPU, d="1.0"), ["DEVICE_RENAME"] * 2),
        (wish(a="2.0", b="1.0"), ["DEVICE_RENAME"] * 2),
        (wish(a=GPU), ["DEVICE_REMOVE"]),
        (wish(a=GPU, b="3.0"), ["DEVICE_REMOVE", "DEVICE_ADD"]),
        ([*wish(a=GPU), {"name": "b", "usb": GPU}], ["DEVICE_REMOVE", "USB_ADD"]),
    ],
)
def test_the_changes(wanted, kinds):
    aliases = {"a": [GPU, "1.0"], "b": [GPU, "2.0"]}
    assert [change.kind.name for change in device_changes(wish(a=GPU, b=GPU), wanted, aliases)] == kinds


def urn(name):
    return f"urn:pulumi:dev::shop::t::{name}"


@pytest.mark.parametrize(
    ("selector", "others", "problem"),
    [
        (GPU, [GPU], ""),
        (GPU, [GPU, GPU], f"no {GPU} is free"),
        ("1.0", ["1.0"], 'belongs to "0" of the stack shop/dev'),
        ("1.1", ["1.0"], "belongs to"),
        (GPU, ["2.0"], ""),
        # Whichever is made first.
        (GPU, ["1.0"], "could take a device that"),
        ("1.0", [GPU], "belongs to"),
    ],
)
def test_the_guests_of_a_run_count(selector, others, problem):
    wishes = [Wish(urn(number), wish(a=each)) for number, each in enumerate(others)]
    found = device_problem(Wish(urn("new"), wish(a=selector)), wishes, CARDS)
    assert problem in found if problem else found is None


def test_a_guest_that_the_run_has_made_counts_once():
    devices = [pci("1.0", holders=[{"id": "x", "name": "x", "owner": urn("made")}]), pci("2.0")]
    assert device_problem(Wish(urn("new"), wish(a=GPU)), [Wish(urn("made"), wish(a=GPU))], devices) is None


def nic(made_up, name="eth7", flags="0x1002", links=()):
    made_up.add("class/net", f"{GPUS[0]}/net/{name}", links, flags=flags)


def disk(made_up, name, node=True):
    made_up.add("block", f"{GPUS[0]}/host0/{name}")
    (made_up.root / "dev").mkdir()
    if node:
        (made_up.root / "dev" / name).touch()


def program(made_up, node):
    (made_up.root / "sys/devices" / GPUS[0] / "drm/card1").mkdir(parents=True)
    (told := made_up.root / "proc/driver/nvidia/gpus" / GPUS[0]).mkdir(parents=True)
    (told / "information").write_text("Model: \t\t NVIDIA GeForce RTX 3090\nDevice Minor: \t 2\n")
    (made_up.root / "proc/7/fd").mkdir(parents=True)
    (made_up.root / "proc/7/comm").write_text("Xorg\n")
    (made_up.root / "proc/7/fd/3").symlink_to(node)


@pytest.mark.parametrize(
    ("arrange", "problem"),
    [
        (nic, ""),
        (lambda made_up: nic(made_up, flags="0x1003"), ""),
        # The one NIC that has an address on any machine.
        (lambda made_up: nic(made_up, "lo", "0x1003"), "uses its NIC lo"),
        (lambda made_up: nic(made_up, links={"master": "br0"}), "uses its NIC"),
        (lambda made_up: nic(made_up, links={"upper_eth7.5": "eth7.5"}), "uses its NIC"),
        (lambda made_up: (made_up.root / "sys/devices" / GPUS[0] / "net").mkdir(), "another network namespace"),
        (lambda made_up: disk(made_up, "sda"), ""),
        (lambda made_up: disk(made_up, "sdaa"), "/dev/sdaa1 belongs to db"),
        (lambda made_up: disk(made_up, "nvme1c1n1"), "/dev/nvme1n1p2 belongs to db"),
        (lambda made_up: disk(made_up, "sdb", node=False), "may use its disk /dev/sdb"),
        (
            lambda made_up: (made_up.root / "sys/devices" / GPUS[0] / "sriov_numvfs").write_text("4"),
            "virtual functions",
        ),
        (lambda made_up: program(made_up, "/dev/dri/card0"), ""),
        (lambda made_up: program(made_up, "/dev/dri/card1"), "program Xorg uses it"),
        (lambda made_up: program(made_up, "/dev/nvidia2"), "program Xorg uses it"),
        (lambda made_up: made_up.mdev(below=GPUS[0]), "mediated devices"),
    ],
)
def test_what_the_host_needs(tmp_path, arrange, problem):
    made_up = MadeUpDevices(tmp_path)
    made_up.gpu(0)
    arrange(made_up)
    device, *others = Sysfs(tmp_path).devices({"sdaa1": "db", "nvme1n1p2": "db"})
    assert problem in device["problem"] if problem else "problem" not in device
    assert not any("problem" in other for other in others)


def test_what_sysfs_tells(tmp_path):
    made_up = MadeUpDevices(tmp_path)
    made_up.pci("00aa:00:01.0", "8086:1901", 1, "pcieport", "0x060400")
    made_up.pci("00aa:00:1f.0", "8086:2918", 2, "lpc_ich", "0x060100")
    made_up.pci(GPUS[0], GPU_ID, 1, "vfio-pci")
    made_up.pci(GPUS[1], GPU_ID)
    chipset, kept, without_iommu = Sysfs(tmp_path).devices({})
    assert ("chipset" in chipset["problem"], "no IOMMU" in without_iommu["problem"]) == (True, True)
    assert kept == pci(GPUS[0], group=1, description="NVIDIA Corporation GA102 [GeForce RTX 3090]")
