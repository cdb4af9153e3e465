"""What earlier releases stored opens whole. The files in format_*/ were written by the product, and never change.

format_1_stock_guests/ has what format 1 gained later: SHA-512 sums, a URL of sums, and three keys of a record.
format_1_shared_hosts/ has the notes on owners, overlays, moved disks, mounts, unchanged images and shared folders.
format_1_previews/ has the note of a kept disk, and the leases of an earlier boot.
format_1_other_systems/ has CD media, merged XML, an Ignition config, and the annotations in a definition.
format_1_day_two/ has an open rollback, a container snapshot's origin, and the master's drained hosts and allocations.
format_2/ has packed facts, the list of each resource's guests, and the hosts of a stack.
The folders of volumes, pools, networks and images are opened by the tests of those resources.
"""

import asyncio
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from pyVmomi import vim

from lab import master
from pulumi_salt_host.core.context import fingerprint
from pulumi_salt_host.core.files import file_name
from pulumi_salt_host.drivers.lxc.limits import cgroup_version
from pulumi_salt_host.guests.file_records import FileRecords
from pulumi_salt_host.salt.master import stacks
from pulumi_salt_provider.transport.choice import make_dispatcher
from support import calls
from support.disks import blank
from support.engine import Failed, Managed
from support.master import accepted_keys, api_settings, on_host

in_each_shape = pytest.mark.parametrize("samples", ["format_1", "format_1_stock_guests"], indirect=True)


@pytest.fixture
def samples(request):
    return Path(__file__).with_name(getattr(request, "param", "format_1"))


@pytest.fixture
def restore(samples, local, lxc):
    def write(name, target=None):
        text = (samples / name).read_text().replace("/POOL", local.pool_path).replace("/LXC", str(lxc.path))
        if target:
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_text(text)
        return text

    return write


@pytest.fixture
def stored(restore, settings, tmp_path):
    def load(kind, name="state.json"):
        entry = json.loads(restore(name))[kind]
        resource = Managed(kind, entry["program"], settings)
        resource.id, resource.inputs, resource.outputs = entry["id"], entry["inputs"], entry["outputs"]
        return resource

    (tmp_path / "state").mkdir()
    shutil.copy(Path(__file__).with_name("format_1") / "flavors.json", tmp_path / "state")
    return load


def test_a_flavor(stored):
    assert stored("Flavor").settled()


def test_a_virtual_machine(stored, restore, lab, local, tmp_path):
    vm = stored("VirtualMachine")
    record = json.loads(restore("machine-record.json", tmp_path / f"state/guests/libvirt/{vm.id}.json"))
    for volume in record["volumes"]:
        shutil.copy(lab.image, volume["path"])
    local.connection.defineXML(restore("machine.xml")).setAutostart(True)
    kept = local.machine(vm.id).disks()["data"]
    assert vm.settled()
    vm.destroy()
    assert local.files() == {kept}


@pytest.mark.parametrize("samples", ["format_2"], indirect=True)
def test_packed_facts_and_the_lists_of_guests_and_hosts(samples, stored, restore, local, tmp_path, monkeypatch):
    vm, records = stored("VirtualMachine"), tmp_path / "state/guests/libvirt"
    record = json.loads(restore("machine-record.json", records / f"{vm.id}.json"))
    shutil.copytree(samples / "owners", records / "owners")
    vm.urn = record["owner"]
    for volume in record["volumes"]:
        blank(volume["path"], "8M")
    local.connection.defineXML(restore("machine.xml")).setAutostart(True)
    assert list(FileRecords(tmp_path / "state", "libvirt").readable(vm.urn)) == [record]
    assert vm.settled()
    vm.destroy()
    assert local.files() == set()

    monkeypatch.setattr(stacks, "_today", lambda: 0)
    noted = stacks._noted(samples / "stack-listings.json")
    assert list(noted) == [("kvm1", "libvirt", "VirtualMachine"), ("kvm2", "libvirt", "Volume")]


@pytest.mark.parametrize("samples", ["format_1_day_two"], indirect=True)
def test_a_machine_whose_old_root_is_kept(stored, restore, local, tmp_path):
    vm = stored("VirtualMachine")
    vm.urn = json.loads(restore("state.json"))["VirtualMachine"]["urn"]
    record = json.loads(restore("machine-record.json", tmp_path / f"state/guests/libvirt/{vm.id}.json"))
    for volume in record["volumes"]:
        blank(volume["path"], "8M" if volume.get("former") else "16M")
    local.connection.defineXML(restore("machine.xml")).setAutostart(True)
    assert vm.settled()
    vm.up(image=record["rollback"]["origin"]["declared"]["image"])
    assert [local.machine(vm.id).disks()["root"]] == record["rollback"]["paths"]


@pytest.mark.parametrize("samples", ["format_1_day_two"], indirect=True)
def test_a_containers_snapshot_from_before_a_rebuild(restore, container, snapshot_of, lxc):
    box = container(name="box", powerState="STOPPED", templateOptions={"busybox-path": "/bin/busybox"})
    box.up()
    snapshot_of(box)
    restore("snapshot-origin.json", lxc.path / "box/snaps/snap0/pulumi-salt.origin.json")
    with pytest.raises(Failed, match="Set templateOptions to what it was then"):
        box.preview(restoreSnapshot="safe")


@pytest.mark.parametrize("samples", ["format_1_previews"], indirect=True)
def test_a_machine_that_has_left_a_disk_behind(stored, restore, local, settings, tmp_path):
    vm = stored("VirtualMachine")
    record = json.loads(restore("machine-record.json", tmp_path / f"state/guests/libvirt/{vm.id}.json"))
    notes = tmp_path / "state/kept-disks" / file_name(fingerprint("qemu:///system"))
    kept = json.loads(restore("kept-disk.json", notes / "note.json"))
    for volume in (*record["volumes"], kept):
        blank(volume["path"], "64M")
    local.connection.defineXML(restore("machine.xml")).setAutostart(True)
    assert vm.settled()

    def remains():
        reading = calls.read(make_dispatcher(settings, {}), "local", "list_kept_disks")
        return [(left["owner"], *left["paths"]) for left in asyncio.run(reading)]

    assert remains() == [(kept["owner"], kept["path"])]
    vm.up(disks=[{"name": "data", "path": kept["path"]}])
    assert remains() == []


@pytest.mark.parametrize("samples", ["format_1_other_systems"], indirect=True)
def test_a_machine_that_is_no_cloud_image(stored, restore, local, tmp_path):
    vm = stored("VirtualMachine")
    record = json.loads(restore("machine-record.json", tmp_path / f"state/guests/libvirt/{vm.id}.json"))
    copy = json.loads(restore("image.json"))
    restore("image.json", tmp_path / f"state/images/{file_name(copy['path'])}.json")
    for file in (*record["volumes"], copy):
        blank(file["path"], "8M")
    local.connection.defineXML(restore("machine.xml")).setAutostart(True)
    assert vm.settled()
    vm.up(domainXml=None, cdroms=None)
    assert local.machine(vm.id).xml().findall("devices/watchdog") == []
    assert local.files() == {volume["path"] for volume in record["volumes"]}


@in_each_shape
def test_a_container(stored, restore, lxc, tmp_path):
    box = stored("Container")
    restore("container-record.json", tmp_path / f"state/guests/lxc-{file_name(str(lxc.path))}/{box.id}.json")
    restore("container-marker.json", lxc.path / "box/pulumi-salt.json")
    restore("container.config", lxc.path / "box/config")
    (lxc.path / "box/rootfs/etc").mkdir(parents=True)
    assert not box.preview().changes
    box.refresh()
    # Its config has the limits of cgroup v1.
    assert box.preview().properties == ([] if cgroup_version() == 1 else ["memory", "vcpus"])
    box.destroy()
    assert lxc.files() == set()


@pytest.mark.full
def test_a_stack_with_every_type_of_resource(stack, restore, esxi, endpoint_settings, lab, tmp_path):
    restore("stack-flavors.json", tmp_path / "state/flavors.json")
    (tmp_path / "settings.yaml").write_text(yaml.safe_dump(endpoint_settings["hostSettings"]))
    stack.environment["SALT_HOST_SETTINGS"] = str(tmp_path / "settings.yaml")
    name = stack.run("stack", "--show-name").strip()
    (tmp_path / "export.json").write_text(restore("stack-export.json").replace("STACK", name))
    stack.run("stack", "import", "--file", tmp_path / "export.json")
    stack.resources = json.loads(restore("stack-program.json"))
    preview = stack.preview()
    assert (preview.steps, preview.lines) == ({}, [])
    assert preview.raw["changeSummary"] == {"same": len(stack.resources) + 1}


def test_a_virtual_machine_on_esxi(stored, restore, esxi, endpoint_settings):
    vm = stored("VirtualMachine", "esxi-state.json")
    options = json.loads(restore("esxi-machine-options.json"))
    root, data = "[datastore1] web-9bdd60ce/web-root-70ec4e73.vmdk", vm.outputs["disks"][0]["path"]
    devices = [vim.vm.device.ParaVirtualSCSIController(key=-1, busNumber=0, sharedBus="noSharing")]
    for unit, (path, mib) in enumerate([(root, 64), (data, 8)]):
        esxi.content.fileManager.MakeDirectory(os.path.dirname(path), None, True)
        spec = vim.VirtualDiskManager.FileBackedVirtualDiskSpec(
            capacityKb=mib * 1024, diskType="thin", adapterType="lsiLogic"
        )
        esxi.finish(esxi.content.virtualDiskManager.CreateVirtualDisk(path, None, spec))
        backing = vim.vm.device.VirtualDisk.FlatVer2BackingInfo(fileName=path, diskMode="persistent")
        place = {"key": -2 - unit, "controllerKey": -1, "unitNumber": unit}
        devices.append(vim.vm.device.VirtualDisk(backing=backing, capacityInKB=mib * 1024, **place))
    machine = vim.vm.ConfigSpec(
        name="web",
        uuid=vm.id,
        guestId="other3xLinux64Guest",
        numCPUs=1,
        memoryMB=256,
        files=vim.vm.FileInfo(vmPathName=f"{os.path.dirname(root)}/web.vmx"),
        deviceChange=[vim.vm.device.VirtualDeviceSpec(operation="add", device=device) for device in devices],
        extraConfig=[vim.option.OptionValue(key=key, value=value) for key, value in options.items()],
    )
    pool = esxi.read(esxi.read(esxi.host, "parent"), "resourcePool")
    folder = esxi.read(esxi.read(esxi.content.rootFolder, "childEntity")[0], "vmFolder")
    esxi.finish(folder.CreateVm(machine, pool, esxi.host))
    assert (vm.refresh(), vm.drift) == (False, "DRIFT: autostart true → false")
    assert vm.settled()
    vm.destroy()
    assert (esxi.guests(), {root, data} & esxi.files()) == ({}, {data})


def test_an_esxi_host(stored, esxi, endpoint_settings):
    if esxi.is_real:
        pytest.skip("the state is of the simulator")
    host, network = stored("EsxiHost", "esxi-state.json"), esxi.manager("networkSystem")
    esxi.become(version="6.5.0")
    # The simulator draws one at each start.
    host.id = esxi.read(esxi.host, "hardware.systemInfo.uuid")
    ntp = vim.host.DateTimeConfig(ntpConfig=vim.host.NtpConfig(server=["192.0.2.123"]))
    esxi.manager("dateTimeSystem").UpdateDateTimeConfig(ntp)
    network.AddVirtualSwitch("lan", vim.host.VirtualSwitch.Specification(numPorts=128, mtu=1500))
    assert host.settled()
    host.destroy()
    assert "lan" not in [switch.name for switch in esxi.read(esxi.host, "config.network.vswitch")]
    assert "192.0.2.123" not in (esxi.read(esxi.host, "config.dateTimeInfo.ntpConfig.server") or [])


@pytest.mark.full
@in_each_shape
def test_an_enrolled_machine_and_the_masters_ledger(samples, lab, hypervisors):
    kvm, keys = hypervisors["kvm1"], Path("/etc/salt/pki/master")
    state, record, xml, ledger = (
        (samples / name).read_text().replace("/POOL", kvm.pool_path)
        for name in ("enrolled-state.json", "enrolled-record.json", "enrolled.xml", "minion-keys.json")
    )
    entry = json.loads(state)["VirtualMachine"]
    vm = Managed("VirtualMachine", entry["program"], api_settings(), "fixture/web")
    vm.id, vm.inputs, vm.outputs = entry["id"], entry["inputs"], entry["outputs"]
    records = on_host(lab, "kvm1", "/var/lib/pulumi-salt/guests/libvirt")
    records.mkdir(parents=True, exist_ok=True)
    (records / f"{vm.id}.json").write_text(record)
    for volume in json.loads(record)["volumes"]:
        shutil.copy(lab.image, volume["path"])
    kvm.connection.defineXML(xml).setAutostart(True)
    for name, text in {
        "pulumi-salt/minion-keys.json": ledger,
        "minions/enrolled": json.loads(ledger)["keys"]["enrolled"]["key"],
    }.items():
        (keys / name).write_text(text)
        shutil.chown(keys / name, master.USER, master.USER)
    assert "enrolled" in accepted_keys()

    assert vm.settled()
    vm.destroy()
    assert ("enrolled" in accepted_keys(), kvm.files()) == (False, set())
    assert json.loads((keys / "pulumi-salt/minion-keys.json").read_text())["keys"] == {}


def test_a_machine_that_was_moved_overlaid_and_imported_again(lab, kvm2):
    def sample(name):
        return (Path(__file__).with_name("format_1_shared_hosts") / name).read_text().replace("/POOL", kvm2.pool_path)

    def entry_of(name, resource):
        entry = json.loads(sample("state.json"))[name]
        vm = Managed("VirtualMachine", entry["program"], api_settings(), resource)
        vm.id, vm.inputs, vm.outputs = entry["id"], entry["inputs"], entry["outputs"]
        return vm

    old, heir = entry_of("VirtualMachine", "fixture/web"), entry_of("imported", "fixture/www")
    image = json.loads(sample("image.json"))
    for place, name in {
        f"guests/libvirt/{old.id}": "machine-record.json",
        f"images/{file_name(image['path'])}": "image.json",
        f"folders/{file_name(kvm2.pool_path)}": "folder.json",
    }.items():
        (path := on_host(lab, "kvm2", f"/var/lib/pulumi-salt/{place}.json")).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(sample(name))
    blank(image["path"])
    for volume in json.loads(sample("machine-record.json"))["volumes"]:
        blank(volume["path"])
        for overlay in volume.get("overlays", []):
            subprocess.run(["qemu-img", "create", "-qfqcow2", "-Fqcow2", "-b", volume["path"], overlay], check=True)
    kvm2.connection.defineXML(sample("machine.xml")).setAutostart(True)

    assert (old.settled(), heir.settled()) == (True, True)
    with pytest.raises(Failed, match='belongs to "web" of the stack test/fixture'):
        entry_of("foreign", "other/web").destroy()
    assert 'it has been imported as "www"' in old.destroy().text
    heir.up(disks=[{"name": "data", "size": "8MiB", "deletionPolicy": "DELETE"}])
    heir.destroy()
    # The image's entry names another disk as its user.
    assert (kvm2.guests(), kvm2.files()) == ({}, {image["path"]})
