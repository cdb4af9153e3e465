"""What spares a create or a deletion from reading all of its host must never hide anything from it."""

import os
import shutil
import subprocess
import uuid
from pathlib import Path

import pytest

from pulumi_salt_host.core.files import write_json
from pulumi_salt_host.guests import file_records
from pulumi_salt_host.guests.file_records import FileRecords
from pulumi_salt_host.guests.records import new_record
from pulumi_salt_host.storage import file_memo

BARE = "<domain type='qemu'><name>stranger</name><memory>65536</memory><os><type>hvm</type></os></domain>"


@pytest.fixture
def remembering(made, monkeypatch, tmp_path):
    """A deletion, after which the host remembers every file as it is now."""
    monkeypatch.setattr(file_memo, "SETTLED_SECONDS", 0.02)

    def delete_one():
        made()[0].destroy()
        return (tmp_path / "state/cache/files.json").read_text()

    return delete_one


def saved(records, owner):
    records.save(record := {**new_record(str(uuid.uuid4()), "libvirt"), "owner": owner})
    return record


def test_a_create_reads_only_its_own_records_once_those_of_an_earlier_release_are_listed(tmp_path, monkeypatch):
    records, read = FileRecords(tmp_path, "libvirt"), []
    own, _, _ = (saved(records, owner) for owner in ("web", "db", "mail"))
    shutil.rmtree(tmp_path / "guests/libvirt/owners")
    assert list(records.readable("web")) == [own]

    twin, read_json = saved(records, "web"), file_records.read_json
    monkeypatch.setattr(
        file_records, "read_json", lambda path, newest: read.append(path.stem) or read_json(path, newest)
    )
    assert sorted(record["id"] for record in records.readable("web")) == sorted(read) == sorted([own["id"], twin["id"]])
    records.forget(own["id"])
    assert list(records.readable("web")) == [twin]

    # As an earlier release writes it, or a backup brings it back.
    write_json(tmp_path / f"guests/libvirt/{own['id']}.json", own)
    assert own in records.readable("web")


def test_a_file_that_is_rebased_in_place_still_keeps_the_disk_under_it(made, local, remembering):
    vm, machine = made()
    root, overlay = machine.disks()["root"], f"{local.pool_path}/overlay.qcow2"
    subprocess.run(["qemu-img", "create", "-q", "-f", "qcow2", overlay, "64M"], check=True)
    before = os.stat(overlay)
    assert overlay in remembering()

    subprocess.run(["qemu-img", "rebase", "-u", "-F", "qcow2", "-b", root, overlay], check=True)
    os.utime(overlay, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert f"{root} is kept, since {overlay} uses it" in vm.destroy().text
    assert Path(root).exists()


@pytest.mark.parametrize("way", ["path", "link", "volume"])
def test_a_stopped_guest_that_has_got_the_disk_since_still_keeps_it(made, local, remembering, tmp_path, way):
    vm, machine = made()
    root, stranger = machine.disks()["root"], local.connection.defineXML(BARE)
    assert "stranger.xml" in remembering()

    (link := tmp_path / "link").symlink_to(root)
    source = {
        "path": f"type='file'><source file='{root}'/>",
        "link": f"type='file'><source file='{link}'/>",
        "volume": f"type='volume'><source pool='default' volume='{Path(root).name}'/>",
    }[way]
    stranger.attachDeviceFlags(f"<disk {source}<driver type='qcow2'/><target dev='vda'/></disk>")
    assert f'{root} is kept, since the guest "stranger" uses it' in vm.destroy().text


@pytest.mark.parametrize("loaded", [True, False])
def test_a_definition_that_was_edited_by_hand_counts_as_libvirt_has_it_and_as_it_would_load_it(made, local, loaded):
    vm, machine = made()
    root, stranger = machine.disks()["root"], local.connection.defineXML(BARE)
    without = stranger.XMLDesc()
    stranger.attachDeviceFlags(f"<disk type='file'><source file='{root}'/><target dev='vda'/></disk>")
    on_disk = without if loaded else stranger.XMLDesc()
    if not loaded:
        local.connection.defineXML(without)
    Path("/etc/libvirt/qemu/stranger.xml").write_text(on_disk)
    assert f'{root} is kept, since the guest "stranger" uses it' in vm.destroy().text


def test_a_copy_of_a_definition_beside_libvirts_own_is_no_guest(made, local, tmp_path):
    vm, machine = made()
    (copy := Path("/etc/libvirt/qemu/backup.xml")).write_text(machine.domain.XMLDesc())
    (tmp_path / "state/cache").mkdir(exist_ok=True)
    (tmp_path / "state/cache/files.json").write_text("{")
    try:
        vm.destroy()
    finally:
        copy.unlink()
    assert local.files() == set()
