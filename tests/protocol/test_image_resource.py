"""The Image resource on one machine, from a source."""

import gzip
import json
import os
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

from pulumi_salt_host.core.files import file_name, write_json
from pulumi_salt_host.drivers.libvirt.storage import OWN_FOLDER
from support.disks import blank, has_marker, write_marker
from support.engine import UNKNOWN, Failed, Managed, provider, secret
from support.images import copies, sum_of
from support.servers import web_server

STORED = Path(__file__).with_name("format_1_images") / "image.json"


@pytest.fixture
def source(tmp_path):
    """A disk with a marker."""
    write_marker(path := blank(tmp_path / "published"), 7)
    return path


@pytest.fixture
def image_of(settings):
    def make(**inputs):
        return Managed("Image", {k: v for k, v in ({"host": "local"} | inputs).items() if v is not None}, settings)

    return make


@pytest.fixture
def kept(image_of, local):
    def make(**inputs):
        (image := image_of(**inputs)).up()
        return image

    return make


@pytest.fixture
def other_pool(local, tmp_path):
    (folder := tmp_path / "pool").mkdir()
    xml = f'<pool type="dir"><name>other</name><target><path>{folder}</path></target></pool>'
    pool = local.connection.storagePoolCreateXML(xml)
    yield folder
    pool.destroy()


def test_it_is_kept_while_it_exists_and_while_a_disk_depends_on_it(image_of, made, local, source, other_pool):
    image, checksum = image_of(source=source), sum_of(source)
    assert (image.preview().outputs["checksum"], local.files()) == (UNKNOWN, set())
    image.up()
    assert [image.outputs[name] for name in ("checksum", "size", "hosts")] == [checksum, "8MiB", ["local"]]
    os.unlink(source)

    vm, machine = made(image=image.id, userDataUpdatePolicy="REBUILD")
    assert (len(copies(local.files())), vm.outputs["imageChecksum"], vm.settled()) == (1, checksum, True)
    elsewhere, other = made(image=image.id, storagePool="other")
    assert (has_marker(other.disks()["root"], 7), len(copies(other_pool.iterdir()))) == (True, 1)
    elsewhere.destroy()
    assert (list(other_pool.iterdir()), image.settled()) == ([], True)

    gone = image.id
    image.destroy()
    made(image=gone, storagePool="other")[0].destroy()
    before = machine.disks()["root"]
    assert vm.preview(userData="#cloud-config\n{}\n").impact == "WIPE"
    vm.up(userData="#cloud-config\n{}\n")
    assert (machine.disks()["root"] != before, has_marker(machine.disks()["root"], 7)) == (True, True)
    vm.destroy()
    assert local.files() == set()
    with pytest.raises(Failed, match="image: no host keeps an Image with that id any longer"):
        vm.preview(image=gone)


@pytest.mark.parametrize(("of_guest", "of_image"), [(None, "sha512"), ("sha512", None)])
def test_the_same_content_is_no_rebuild(kept, made, source, tmp_path, of_guest, of_image):
    vm, machine = made(image=source, imageChecksum=of_guest and sum_of(source, of_guest))
    root, image = machine.disks()["root"], kept(source=source, checksum=of_image and sum_of(source, of_image))
    assert not vm.up(image=image.id, imageChecksum=None).changes
    assert (vm.settled(), image.outputs["checksum"]) == (True, sum_of(source, of_image or "sha256"))
    vm.up(vcpus=2)
    assert (machine.disks()["root"], vm.outputs["image"], vm.settled()) == (root, image.id, True)

    another = kept(source=blank(tmp_path / "another"))
    with pytest.raises(Failed, match="the root disk is wiped"):
        vm.preview(image=another.id)
    vm.up(image=another.id, imageUpdatePolicy="REBUILD")
    assert (has_marker(machine.disks()["root"], 7), vm.settled()) == (False, True)


def test_only_other_content_makes_another_image(kept, local, source, tmp_path, other_pool):
    image, mirror = kept(source=source, checksum=sum_of(source), name="base"), shutil.copy(source, tmp_path / "mirror")
    first = image.id
    assert image.up(source=str(mirror), name="renamed", storagePool="other").impact == "LIVE"
    assert (image.id, local.files(), len(copies(other_pool.iterdir())), image.settled()) == (first, set(), 1, True)
    image.up(storagePool=None, host=None)
    assert (len(local.files()), list(other_pool.iterdir()), image.settled()) == (1, [], True)

    other = blank(tmp_path / "other")
    with pytest.raises(Failed, match="above maxImpact REBOOT"):
        image.preview(source=other, checksum=None, maxImpact="REBOOT")
    told = image.up(source=other, checksum=None)
    assert (told.replaces, told.delete_first, image.id != first) == (True, False, True)
    assert [sum_of(path) for path in local.files()] == [sum_of(other)]


@pytest.mark.parametrize("harm", [os.unlink, lambda path: os.truncate(path, 70000), os.utime])
def test_a_copy_that_is_gone_or_changed_is_drift(kept, local, source, harm):
    image = kept(source=source)
    first, (copy,) = image.id, local.files()
    harm(copy)
    assert (image.refresh(), image.outputs["hosts"]) == (True, [])
    assert image.up().text == 'LIVE: a copy is made on "local"'
    assert (image.id, [sum_of(path) for path in local.files()], image.settled()) == (first, [sum_of(source)], True)
    assert (local.files() == {copy}) == (harm is os.utime)


def test_a_source_that_has_changed_never_passes_for_the_image(kept, local, source, declare):
    image = kept(source=source)
    os.unlink(*local.files())
    blank(source)
    with pytest.raises(Failed, match=r"has the checksum sha256:\w+, not sha256:.* No other host has a whole copy"):
        declare(image=image.id).up()
    assert (local.guests(), local.files()) == ({}, set())


def test_a_packed_source_with_a_file_of_sums(kept, made, source, tmp_path):
    (packed := tmp_path / "disk.qcow2.gz").write_bytes(gzip.compress(Path(source).read_bytes()))
    (tmp_path / "SUMS").write_text(f"{sum_of(packed, 'sha512')[7:]}  {packed.name}\n")
    with web_server(tmp_path) as server:
        image = kept(host=None, source=f"{server.url}/{packed.name}", checksum=f"{server.url}/SUMS")
    assert (image.outputs["checksum"], image.outputs["hosts"], image.settled()) == (sum_of(packed), ["local"], True)
    assert has_marker(made(image=image.id)[1].disks()["root"], 7)


def test_a_secret_source_stays_one(kept, image_of, declare, local, source, tmp_path):
    shutil.copy(source, tmp_path / "hunter2.qcow2")
    with web_server(tmp_path) as server:
        image = kept(source=secret(f"{server.url}/hunter2.qcow2"), name="base")
        heir = Managed("Image", {}, image.settings).adopt("local/base")
        assert (heir.id, heir.settled(), image.settled()) == (image.id, True, True)
        heir.up(description="taken over")
        os.unlink(*local.files())
        (vm := declare(image=image.id)).up()
        assert "hunter2" not in json.dumps([image.id, heir.inputs, heir.outputs, vm.outputs])
    vm.destroy()
    with pytest.raises(Failed, match="cannot fetch it from its source, which is secret") as failure:
        vm.up()
    assert ("hunter2" in str(failure.value), server.url in str(failure.value)) == (False, False)


@pytest.mark.parametrize(
    ("inputs", "reason"),
    [
        ({"source": None}, "source: give source or fromGuest"),
        ({"source": None, "fromGuest": "web", "checksum": "0" * 64}, "checksum: with fromGuest it is only an output"),
        ({"target": "*"}, "host: give host or target, and not both"),
        ({"source": "debian"}, "source: give an http://"),
        ({"source": "/missing.qcow2"}, "source: the host cannot read /missing.qcow2"),
        ({"checksum": "0" * 64}, "checksum: .* has the checksum sha256:"),
        ({"storagePool": "defualt"}, 'storagePool: the host has no active pool "defualt"'),
        ({"source": None, "fromGuest": "nobody"}, "fromGuest: .*only libvirt and LXC"),
    ],
)
def test_the_preview_refuses(image_of, local, source, inputs, reason):
    with pytest.raises(Failed, match=reason):
        image_of(**{"source": source} | inputs).preview()


def test_the_preview_of_a_guest_judges_its_image(kept, declare, container, source):
    image = kept(source=source)
    for guest, reason in (
        (declare(image=image.id, rootDiskSize="4MiB"), "rootDiskSize: 4MiB is less than the image's 8MiB"),
        (declare(image=image.id, imageChecksum="0" * 64), "imageChecksum: that is not the checksum of its Image"),
        (container(image=image.id, template=None), "image: that Image is a qcow2 or raw disk, which only libvirt"),
    ):
        with pytest.raises(Failed, match=reason):
            guest.preview()


def test_a_full_pool_gives_an_error_and_keeps_nothing(image_of, local, source, other_pool, tmp_path):
    (packed := tmp_path / "disk.gz").write_bytes(gzip.compress(Path(source).read_bytes()))
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64k", "full", other_pool], check=True)
    try:
        with pytest.raises(Failed, match=r'storagePool: the pool "other" has .* free'):
            image_of(source=source, storagePool="other").preview()
        with pytest.raises(Failed, match='the pool "other" has no room for a copy of the image'):
            image_of(source=str(packed), storagePool="other").up()
        assert (list(other_pool.iterdir()), list(tmp_path.glob("state/objects/*/*/*"))) == ([], [])
    finally:
        subprocess.run(["umount", other_pool], check=True)


def test_a_container_starts_from_a_root_file_system(kept, running, declare, tmp_path):
    _, first = running(powerState="STOPPED")
    (first.folder / "rootfs/marker").write_text("from the image")
    with tarfile.open(archive := tmp_path / "root.tar.gz", "w:gz", compresslevel=1) as packed:
        packed.add(first.folder / "rootfs", ".")
    image = kept(host=None, source=str(archive))
    archive.unlink()
    box, inside = running(template=None, image=image.id)
    assert (inside.run("cat /marker"), box.settled(), image.settled()) == ("from the image", True, True)
    with pytest.raises(Failed, match="image: that Image is a root file system, which only LXC can start"):
        declare(image=image.id).preview()
    image.destroy()
    box.destroy()
    assert list((tmp_path / "state/archives").iterdir()) == []


@pytest.mark.parametrize("host", ["esx1@local", "local"])
def test_a_machine_on_esxi_starts_from_a_vmdk(lab, esxi, endpoint_settings, kept, source, tmp_path, host):
    vmdk = shutil.copy(lab.hosts["esx1@local"]["image"], tmp_path)
    image = kept(host=host, source=vmdk)
    if host != "local":
        os.unlink(vmdk)
    program = {"host": "esx1@local", "vcpus": 1, "memory": "256MiB", "image": image.id, "powerState": "STOPPED"}
    vm = Managed("VirtualMachine", program, endpoint_settings)
    with pytest.raises(Failed, match="image: that Image is a qcow2 or raw disk, which only libvirt can start"):
        vm.preview(image=kept(source=source).id)
    vm.preview()
    vm.up()
    assert (vm.outputs["rootDiskSize"], vm.settled(), image.settled()) == (image.outputs["size"], True, True)
    image.destroy()
    assert list((tmp_path / "state/archives").iterdir()) == []


def test_a_cloud_has_none(nova, endpoint_settings, image_of, kept, source):
    with pytest.raises(Failed, match=r"Nova has no Image.*libvirt"):
        image_of(host="cloud1@local", source=source).preview()
    program = {"host": "cloud1@local", "flavor": "m1.tiny", "image": kept(source=source).id}
    with pytest.raises(Failed, match="image: only libvirt, LXC and ESXi can start from an Image"):
        Managed("VirtualMachine", program, endpoint_settings).preview()


def test_one_preview_has_a_new_pool_an_image_and_a_guest(image_of, declare, settings, local, source, tmp_path):
    settings["hostSettings"]["libvirt"] = {"pool": "absent"}
    pool = Managed("StoragePool", {"host": "local", "name": "new", "path": str(tmp_path / "new")}, settings)
    image, vm = image_of(source=source, storagePool="new"), declare(image=UNKNOWN, storagePool="new")
    with provider(settings) as run:
        for resource in (pool, image, image_of(source=source), vm):
            resource.step(run, resource.program, preview=True)
    assert (run.lines, (tmp_path / "new").exists()) == ([], False)
    pool.up()
    image.up()
    vm.up(image=image.id)
    assert (len(copies((tmp_path / "new").iterdir())), local.files()) == (1, set())
    vm.destroy()
    with pytest.raises(Failed, match='since the image "web-'):
        pool.destroy()
    image.destroy()
    pool.destroy()


def test_a_host_without_a_pool_of_files_keeps_it_all_the_same(kept, made, settings, local, source, other_pool):
    settings["hostSettings"]["libvirt"] = {"pool": "absent"}
    image = kept(source=source)
    os.unlink(source)
    assert (local.files(), list(other_pool.iterdir()), image.settled()) == (set(), [], True)
    assert has_marker(made(image=image.id, storagePool="other")[1].disks()["root"], 7)
    image.destroy()
    assert os.listdir(OWN_FOLDER) == []


def test_a_volume_starts_from_it(kept, settings, local, source, other_pool):
    image = kept(source=source, storagePool="other")
    os.unlink(source)
    volume = Managed("Volume", {"host": "local", "size": "16MiB", "image": image.id}, settings)
    with pytest.raises(Failed, match=r"size: .*less than the image's 8MiB"):
        volume.preview(size="4MiB")
    volume.up()
    assert (has_marker(volume.outputs["path"], 7), local.files()) == (True, {volume.outputs["path"]})
    twin = kept(source=copies(other_pool.iterdir())[0])
    assert (volume.up(image=twin.id).impact, volume.settled()) == ("LIVE", True)


def test_what_this_release_stores_is_still_read(image_of, made, local, tmp_path):
    stored = json.loads(STORED.read_text().replace("POOL", local.pool_path))
    (copy := Path(stored["copy"]["path"])).write_bytes(b"\7" * 1024**2)
    os.utime(copy, ns=(0, int(stored["copy"]["stamp"].split()[1])))
    write_json(tmp_path / f"state/images/{file_name(str(copy))}.json", stored["copy"])
    write_json(tmp_path / f"state/objects/libvirt/Image/{stored['note']['id']}.json", stored["note"])
    image = image_of(source="/published.raw", name="base", description="frozen")
    vars(image).update(stored["state"])
    vm, _ = made(image=image.id)
    assert (image.settled(), vm.outputs["imageChecksum"]) == (True, sum_of(copy))
    vm.destroy()
    image.destroy()
    assert local.files() == set()
