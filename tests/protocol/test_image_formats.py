"""Images as their makers publish them."""

import hashlib
import subprocess
from pathlib import Path

import pytest

from support.engine import Failed
from support.servers import web_server
from support.shell import shell

VMDK = "qemu-img convert -O vmdk -o subformat=streamOptimized disk.raw"
WAYS = {
    "xz": "qemu-img convert -O qcow2 disk.raw disk.qcow2 && xz -0 <disk.qcow2 >image",
    "zstd": "zstd -q <disk.raw >image",
    "gzip": "gzip <disk.raw >image",
    "bzip2": "bzip2 <disk.raw >image",
    "xz in several streams": "split -n 2 disk.raw part && (xz -0 <partaa && xz -0 <partab) >image",
    "vmdk": "qemu-img convert -O vmdk disk.raw image",
    "vhdx": "qemu-img convert -O vhdx disk.raw image",
    "compressed vhdx": "qemu-img convert -O vhdx disk.raw disk.vhdx && zstd -q <disk.vhdx >image",
    "ova": f"{VMDK} disk1.vmdk && echo '<Envelope/>' >a.ovf && tar cf image a.ovf disk1.vmdk",
    "ova with a compressed disk": f"{VMDK} disk1.vmdk && gzip disk1.vmdk && tar cf image disk1.vmdk.gz",
    "tar.xz": "tar cJf image disk.raw",
}
REFUSED = {
    "xz -0 <disk.raw | head -c -100 >image": "is damaged",
    "zstd -q <disk.raw | head -c -100 >image": "is damaged",
    f"{VMDK} a.vmdk && cp a.vmdk b.vmdk && tar cf image a.vmdk b.vmdk": "holds 2 disks",
    "touch a.ovf && tar cf image a.ovf": "holds 0 disks",
    f"{VMDK} a.vmdk && qemu-img create -qf vmdk -F vmdk -b $PWD/a.vmdk image": "depends on another file",
    "qemu-img create -qf qcow2 -F raw -b $PWD/disk.raw a && gzip <a >image": "depends on another file",
}


@pytest.fixture
def folder(tmp_path):
    shell("(seq 200000 && head -c 3M /dev/zero && seq 1000) >disk.raw && truncate --size 8M disk.raw", tmp_path)
    return tmp_path


def digest(path, algorithm):
    return hashlib.new(algorithm, Path(path).read_bytes()).hexdigest()


@pytest.mark.parametrize("way", WAYS)
def test_the_guest_gets_the_disk_that_was_packed(way, folder, made, local):
    shell(WAYS[way], folder)
    vm, machine = made(image=str(folder / "image"), imageChecksum=digest(folder / "image", "sha512"))
    subprocess.run(["qemu-img", "compare", "-q", "-Fraw", machine.disks()["root"], folder / "disk.raw"], check=True)
    assert (machine.disk_size("root"), vm.settled()) == (8, True)
    vm.destroy()
    assert (local.files(), list((folder / "state").glob("downloads/*"))) == (set(), [])


@pytest.mark.parametrize("script", REFUSED)
def test_what_is_damaged_or_not_one_whole_disk_is_refused(script, folder, declare, local):
    shell(script, folder)
    with pytest.raises(Failed, match=f"image: .*{REFUSED[script]}"):
        declare(image=str(folder / "image")).up()
    assert (local.guests(), local.files()) == ({}, set())


def test_a_published_file_of_sums(folder, declare, local):
    shell("gzip <disk.raw >a.gz && sha512sum disk.raw a.gz >SHA512SUMS && sha256sum disk.raw >OTHER", folder)
    with web_server(folder) as server:
        vm = declare(image=f"{server.url}/a.gz", imageChecksum=f"{server.url}/OTHER")
        with pytest.raises(Failed, match=r'imageChecksum: .* no SHA-256 or SHA-512 sum for "a.gz"'):
            vm.up()
        with pytest.raises(Failed, match=r"imageChecksum: the host cannot fetch .*404"):
            vm.up(imageChecksum=f"{server.url}/NONE")
        vm.up(imageChecksum=f"{server.url}/SHA512SUMS")
        root = local.machine(vm.id).disks()["root"]

        # The publisher's next build is no reason to wipe a guest.
        shell("echo new | dd of=disk.raw conv=notrunc; gzip <disk.raw >b.gz; sha512sum <b.gz >SHA512SUMS", folder)
        assert vm.settled()
        with pytest.raises(Failed, match=r"imageChecksum: .* has the checksum sha512:"):
            declare(**vm.program | {"image": f"{server.url}/a.gz?again"}).up()
        for same in (digest(folder / "a.gz", "sha512").upper(), digest(folder / "a.gz", "sha256")):
            assert vm.up(imageChecksum=same).impact in (None, "LIVE")
            assert vm.settled()
    assert local.machine(vm.id).disks()["root"] == root
