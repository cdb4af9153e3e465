import subprocess
import tarfile
from pathlib import Path

import pytest

from support.engine import Failed, Managed
from support.lxc import Lxc

FILL = "dd if=/dev/urandom of=/fill bs=1M count=40 conv=fsync 2>/dev/null && echo fits"


def btrfs(*arguments):
    return subprocess.run(["btrfs", *arguments], check=True, capture_output=True, text=True).stdout.strip()


def subvolumes(lxc):
    return {line.partition(" path ")[2] for line in btrfs("subvolume", "list", lxc.path).splitlines()}


@pytest.fixture
def lxc(lab, settings, tmp_path_factory):
    """An LXC path on a Btrfs of its own, in place of the usual one."""
    path, device = Path(lab.hosts["local"]["lxc_path"]).with_name("btrfs"), tmp_path_factory.mktemp("btrfs") / "device"
    path.mkdir(exist_ok=True)
    subprocess.run(["truncate", "--size=1G", device], check=True)
    subprocess.run(["mkfs.btrfs", "--quiet", device], check=True, capture_output=True)
    subprocess.run(["mount", "-o", "loop", device, path], check=True)
    settings["hostSettings"]["lxc"] = {"path": str(path)}
    yield (found := Lxc(path))
    for name in found.command("ls", "--active").split():
        found.command("stop", "--kill", name)
    subprocess.run(["umount", "--lazy", path], check=True)
    device.unlink()


def nest(root, owner=0):
    """As Docker or systemd would: one subvolume in another, which is read-only. Their files share inode numbers."""
    outer, inner = root / "var/a b", root / "var/a b/deep/inner"
    for subvolume in (outer, inner):
        subvolume.parent.mkdir(exist_ok=True)
        btrfs("subvolume", "create", subvolume)
        (subvolume / "file").write_text(subvolume.name)
        (subvolume / "link").hardlink_to(subvolume / "file")
    subprocess.run(["chown", "-R", f"{owner}:{owner}", outer], check=True)
    btrfs("property", "set", outer, "ro", "true")


NESTED = "cd '/var/a b'; cat file deep/inner/file; stat -c ' %u' deep/inner/file"


def test_a_path_that_is_not_on_btrfs_fails_the_preview(container, settings):
    del settings["hostSettings"]["lxc"]
    with pytest.raises(Failed, match=r"backingStore: the LXC path .* is not on Btrfs"):
        container(backingStore="BTRFS").preview()


@pytest.mark.parametrize(
    ("store", "unprivileged"),
    [("BTRFS", True), *(pytest.param(*case, marks=pytest.mark.full) for case in [("BTRFS", False), ("DIR", False)])],
)
def test_nested_subvolumes_are_restored_cloned_and_exported(running, lxc, snapshot_of, store, unprivileged):
    box, inside = running(name="old", backingStore=store, unprivileged=unprivileged)
    assert f"lxc.rootfs.path = {store.lower()}:{lxc.path}/old/rootfs\n" in inside.config()
    assert subvolumes(lxc) == ({"old/rootfs"} if store == "BTRFS" else set())
    nest(inside.folder / "rootfs", 1000000 * unprivileged)
    inside.run("echo first >/marker")
    pid, snapshot = inside.pid(), snapshot_of(box)
    assert (inside.pid(), inside.power_state()) == (pid, "RUNNING")
    assert "snap0" in lxc.command("snapshot", "--list", "old")

    inside.run("echo later | tee /marker '/var/a b/deep/inner/file'")
    assert box.up(name="new", restoreSnapshot="safe").impact == "WIPE"
    inside = lxc.container("new")
    assert inside.run(f"cat /marker; {NESTED}") == "first\na binner 0"
    assert btrfs("property", "get", inside.folder / "rootfs/var/a b", "ro") == "ro=true"
    assert box.settled()
    snapshot.destroy()
    nested = {"new/rootfs/var/a b", "new/rootfs/var/a b/deep/inner"}
    assert subvolumes(lxc) == nested | ({"new/rootfs"} if store == "BTRFS" else set())

    box.up(powerState="STOPPED", deletionPolicy="SNAPSHOT")
    clone, copy = running(template=None, cloneFrom="new", backingStore="BTRFS", unprivileged=not unprivileged)
    assert copy.run(NESTED) == "a binner 0"
    assert f"{copy.name}/rootfs" in subvolumes(lxc)
    clone.destroy()
    box.destroy()
    (archive,) = lxc.path.glob("*.tar.gz")
    with tarfile.open(archive) as kept:
        assert kept.getmember("./var/a b/deep/inner/file").uid == 0
    assert (subvolumes(lxc), lxc.files()) == (set(), {archive.name})
    _, inside = running(template=None, image=str(archive), backingStore="BTRFS")
    assert (inside.run(NESTED), subvolumes(lxc)) == ("a binner 0", {f"{inside.name}/rootfs"})


@pytest.mark.full
def test_more_subvolumes_than_the_kernel_lists_at_once_are_all_kept(container, lxc, snapshot_of):
    box = container(name="web", backingStore="BTRFS", powerState="STOPPED")
    box.up()
    for number in range(300):
        btrfs("subvolume", "create", lxc.path / f"web/rootfs/root/{number}")
    snapshot_of(box)
    assert len(subvolumes(lxc)) == 2 * 301


def test_a_size_needs_quotas_and_is_enforced_and_grown_live(running, container, lxc, snapshot_of):
    with pytest.raises(Failed, match=r"rootDiskSize: .* has quotas off; run `btrfs quota enable"):
        container(backingStore="BTRFS", rootDiskSize="32MiB").preview()
    assert "rootDiskSize is not enforced" in container(backingStore="BTRFS", flavor="m1.tiny").preview().text
    box, inside = running(backingStore="BTRFS", imageUpdatePolicy="REBUILD")
    with pytest.raises(Failed, match="has quotas off"):
        box.preview(rootDiskSize="32MiB")

    btrfs("quota", "enable", lxc.path)
    btrfs("quota", "rescan", "-W", lxc.path)
    with pytest.raises(Failed, match="rootDiskSize: its files need"):
        box.preview(rootDiskSize="2MiB")
    pid = inside.pid()
    assert box.up(rootDiskSize="32MiB").impact == "LIVE"
    snapshot_of(box)
    assert inside.run(FILL) == ""
    box.up(restoreSnapshot="safe")
    assert (inside.run("ls /fill"), inside.run(FILL)) == ("", "")
    pid = inside.pid()
    assert box.up(rootDiskSize="128MiB").impact == "LIVE"
    assert (inside.run(FILL), inside.pid(), box.settled()) == ("fits", pid, True)


@pytest.mark.full
def test_a_rebuild_keeps_the_limit_and_a_full_root_can_go(running, lxc, snapshot_of):
    btrfs("quota", "enable", lxc.path)
    base, _ = running(name="base", powerState="STOPPED")
    box, inside = running(backingStore="BTRFS", rootDiskSize="32MiB", imageUpdatePolicy="REBUILD", name="web")
    nest(inside.folder / "rootfs")
    assert inside.run(FILL) == ""
    assert box.up(template=None, cloneFrom=base.id).impact == "WIPE"
    assert (inside.run("ls /fill"), inside.run(FILL), subvolumes(lxc)) == ("", "", {"web/rootfs"})
    assert box.settled()
    snapshot_of(box)
    box.destroy()
    assert (subvolumes(lxc), lxc.files()) == (set(), {"base"})


def test_what_lxc_made_is_imported_with_its_snapshots(lxc, settings):
    lxc.command("create", "-n", "legacy", "-t", "busybox", "-B", "btrfs")
    marker = lxc.path / "legacy/rootfs/marker"
    marker.write_text("first")
    lxc.command("snapshot", "-n", "legacy")
    marker.write_text("later")
    box = Managed("Container", {}, settings).adopt("local/legacy")
    assert (box.inputs["backingStore"], box.settled()) == ("BTRFS", True)
    box.up(restoreSnapshot="snap0")
    assert (marker.read_text(), subvolumes(lxc)) == ("first", {"legacy/rootfs", "legacy/snaps/snap0/rootfs"})
    box.destroy()
    assert (subvolumes(lxc), lxc.files()) == (set(), set())


@pytest.mark.full
def test_lxc_itself_restores_and_destroys_what_was_made(container, lxc, snapshot_of):
    box = container(name="web", backingStore="BTRFS", powerState="STOPPED")
    box.up()
    (lxc.path / "web/rootfs/marker").write_text("first")
    snapshot_of(box)
    lxc.command("snapshot", "-n", "web", "--restore", "snap0", "--newname", "copy")
    assert (lxc.path / "copy/rootfs/marker").read_text() == "first"
    lxc.command("destroy", "--snapshots", "-n", "web")
    assert subvolumes(lxc) == {"copy/rootfs"}


@pytest.mark.parametrize("is_swapped", [False, pytest.param(True, marks=pytest.mark.full)])
def test_a_rebuild_that_was_cut_short_is_known_for_what_it_is(container, lxc, monkeypatch, is_swapped):
    """All subvolumes have the same inode number, by which other roots are told apart."""
    from pulumi_salt_host.drivers.lxc import folders, root_lifecycle

    container(name="base", powerState="STOPPED").up()
    (lxc.path / "base/rootfs/marker").touch()
    box = container(name="web", backingStore="BTRFS", powerState="STOPPED", imageUpdatePolicy="REBUILD")
    box.up()

    def die(*_):
        raise OSError("cut short")

    def swap(roots, guest, staged):
        if is_swapped:
            folders.exchange(staged, guest.folder / "rootfs")
        patch.setattr(root_lifecycle.Roots, "tidy", die)
        die()

    with monkeypatch.context() as patch:
        patch.setattr(root_lifecycle.Roots, "swap", swap)
        with pytest.raises(Failed, match="cut short"):
            box.up(template=None, cloneFrom="base")
    box.refresh()
    assert (len(subvolumes(lxc)), "cloneFrom" in box.outputs) == (2, is_swapped)
    box.up(vcpus=2)
    assert ((lxc.path / "web/rootfs/marker").exists(), subvolumes(lxc)) == (True, {"web/rootfs"})
    assert box.settled()
