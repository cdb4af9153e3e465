import hashlib
import json
import shutil
import subprocess
from pathlib import Path

import pytest

from support.engine import Failed, Managed
from support.file_systems import mounted

FILL = "dd if=/dev/zero of=/srv/fill bs=1M count=320 2>/dev/null && echo fits; rm /srv/fill"
FROZEN = Path(__file__).with_name("format_1_container_volumes")


@pytest.fixture
def volume(lxc, settings):
    def make(**inputs):
        return Managed("Volume", {"host": "local", "size": "300MiB", "contentType": "FILESYSTEM"} | inputs, settings)

    return make


@pytest.fixture
def data(volume):
    made = volume()
    made.up()
    return made


def at_srv(volume, **more):
    return [{"volume": volume.id, "target": "/srv"} | more]


def folder_of(volume):
    return Path(volume.outputs["path"]).parents[1]


def restart_host(lxc, volume):
    """All that a reboot does to them."""
    for name in lxc.command("ls", "--active").split():
        lxc.command("stop", "--kill", name)
    subprocess.run(["umount", folder_of(volume) / "mount"], check=True)


def test_its_size_is_enforced_and_grows_live(data, running):
    box, inside = running(mounts=at_srv(data), unprivileged=True)
    pid = inside.pid()
    assert inside.run(f"ls -A /srv; echo kept >/srv/marker; {FILL}") == ""
    assert data.up(size="500MiB").impact == "LIVE"
    assert (inside.run(f"cat /srv/marker; {FILL}"), inside.pid()) == ("kept\nfits", pid)
    for change, message in (("400MiB", "size"), ("900TiB", r"size: it needs .* free")):
        with pytest.raises(Failed, match=message):
            data.preview(size=change)
    assert (data.settled(), box.settled(), data.outputs["attachedTo"]) == (True, True, [box.id])


def test_it_outlives_rebuild_replacement_and_deletion(data, running, container, lxc):
    container(name="base", powerState="STOPPED").up()
    box, inside = running(mounts=at_srv(data), imageUpdatePolicy="REBUILD", shutdownTimeout="0s", forceStop=True)
    inside.run("echo kept >/srv/marker; chown 5 /srv/marker")
    with pytest.raises(Failed, match=f"not deleted.*{inside.name}"):
        data.fork().destroy()
    look = "cat /srv/marker; stat -c %u /srv/marker; touch /srv/new && echo writable"
    assert box.up(template=None, cloneFrom="base").impact == "WIPE"
    assert inside.run(look) == "kept\n5\nwritable"
    assert box.up(unprivileged=True, maxImpact="REPLACE").replaces
    assert lxc.container(box.outputs["name"]).run(look) == "kept\n5\nwritable"

    box.up(powerState="STOPPED")
    clone, copy = running(template=None, cloneFrom=box.id, powerState="STOPPED")
    assert "pulumi-salt-volumes" not in copy.config()
    clone.destroy()
    box.destroy()
    assert Path(data.outputs["path"], "marker").read_text() == "kept\n"
    folder = folder_of(data)
    data.destroy()
    assert not folder.exists()
    assert str(folder) not in subprocess.run(["losetup"], capture_output=True, text=True, check=True).stdout


def test_a_container_gets_it_after_a_reboot_or_does_not_start(data, running, lxc):
    box, inside = running(mounts=at_srv(data), unprivileged=True, autostart=True)
    inside.run("echo kept >/srv/marker")
    restart_host(lxc, data)
    assert data.settled()
    lxc.command("autostart")
    assert (inside.run("cat /srv/marker"), box.settled()) == ("kept", True)

    restart_host(lxc, data)
    for damage in ((folder_of(data) / "disk.img").unlink, lambda: (folder_of(data) / "mount.sh").write_text("")):
        damage()
        subprocess.run(["lxc-autostart", "-P", lxc.path], capture_output=True)
        assert inside.power_state() == "STOPPED"


@pytest.mark.full
def test_containers_share_it_only_if_it_is_shareable(data, volume, running):
    running(mounts=at_srv(data))
    with pytest.raises(Failed, match="is held by the guest"):
        running(mounts=at_srv(data))
    with pytest.raises(Failed, match="belongs to a Volume; give that one's id"):
        running(mounts=[{"source": data.outputs["path"], "target": "/srv"}])
    shared = volume(shareable=True)
    shared.up()
    _, writer = running(mounts=at_srv(shared))
    _, reader = running(mounts=at_srv(shared, readOnly=True), unprivileged=True)
    writer.run("echo shared >/srv/marker")
    assert reader.run("echo lost >/srv/marker; cat /srv/marker; stat -c %u /srv/marker") == "shared\n0"


@pytest.mark.full
def test_a_mount_is_added_and_removed_with_a_reboot(data, running, tmp_path):
    box, inside = running(unprivileged=True)
    before = inside.config()
    with pytest.raises(Failed, match="would hide /srv/inner"):
        box.preview(mounts=[*at_srv(data), {"source": str(tmp_path), "target": "/srv/inner"}])
    assert box.up(mounts=at_srv(data)).impact == "REBOOT"
    inside.run("echo kept >/srv/marker")
    marker = Path(data.outputs["path"], "marker")
    assert subprocess.run(["cat", marker], user="nobody", capture_output=True).returncode == 1
    assert box.up(mounts=[]).impact == "REBOOT"
    assert (inside.config(), inside.run("ls /srv"), marker.read_text()) == (before, "", "kept\n")


@pytest.mark.full
def test_it_is_not_deleted_from_under_what_no_config_tells(data, running, lxc, tmp_path):
    _, inside = running(mounts=at_srv(data))
    inside.run("echo kept >/srv/marker")
    lines = [line for line in inside.config().splitlines() if "pulumi-salt-volumes" not in line]
    (inside.folder / "config").write_text("\n".join(lines))
    with pytest.raises(Failed, match=f"not deleted.*{inside.name}"):
        data.fork().destroy()

    lxc.command("stop", "--kill", inside.name)
    (elsewhere := tmp_path / "elsewhere").mkdir()
    subprocess.run(["mount", "--bind", data.outputs["path"], elsewhere], check=True)
    try:
        with pytest.raises(Failed, match="something on its host still uses"):
            data.fork().destroy()
    finally:
        subprocess.run(["umount", elsewhere], check=True)
    assert Path(data.outputs["path"], "marker").read_text() == "kept\n"


@pytest.mark.full
@pytest.mark.parametrize("taker_first", [True, False])
def test_it_passes_from_one_container_to_another_in_either_order(data, lxc, settings, taker_first):
    program = {"host": "local", "template": "busybox", "shutdownTimeout": "0s", "forceStop": True, "mounts": []}
    giver, taker = (Managed("Container", program | {"name": name}, settings, f"stack/{name}") for name in "ab")
    giver.up(mounts=at_srv(data))
    taker.up(unprivileged=True)
    lxc.container("a").run("echo kept >/srv/marker")
    for box, mounts in [(giver, []), (taker, at_srv(data))][:: -1 if taker_first else 1]:
        box.up(mounts=mounts)
        assert [lxc.container(name).run("cat /srv/marker") for name in "ab"].count("kept") <= 1
    assert [lxc.container(name).run("cat /srv/marker; echo runs") for name in "ab"] == ["runs", "kept\nruns"]
    assert (giver.settled(), taker.settled()) == (True, True)


def test_one_whose_note_is_lost_is_imported_by_its_path(data, settings, tmp_path):
    shutil.rmtree(tmp_path / "state/objects")
    with pytest.raises(Failed, match="has lost its note"):
        data.refresh()
    again = Managed("Volume", {}, settings).adopt(f"local/{data.outputs['path']}")
    assert (again.outputs["size"], again.outputs["contentType"], again.settled()) == ("300MiB", "FILESYSTEM", True)


def test_one_as_it_was_first_stored_keeps_working(container, lxc, settings, tmp_path):
    def frozen(name):
        return (FROZEN / name).read_text().replace("/var/lib/lxc", str(lxc.path))

    note = json.loads(frozen("note.json"))
    folder = Path(note["details"]["path"]).parents[1]
    folder.mkdir(parents=True)
    (folder / "mount.sh").write_text(frozen("mount.sh"))
    script = "truncate -s 300M disk.img; mkfs.xfs -q disk.img; sh mount.sh; mkdir mount/data; umount mount"
    subprocess.run(["sh", "-ec", script], cwd=folder, check=True)
    place = hashlib.sha256(str(lxc.path).encode()).hexdigest()[:32]
    (notes := tmp_path / f"state/objects/lxc-{place}/Volume").mkdir(parents=True)
    (notes / f"{note['id']}.json").write_text(json.dumps(note))

    data = Managed("Volume", {}, settings).adopt("local/data")
    data.up(size="400MiB")
    container(name="web", mounts=at_srv(data), unprivileged=True, powerState="STOPPED").up()
    assert frozen("container.config") in lxc.container("web").config()


def test_an_archive_gives_its_first_contents(volume, lxc, tmp_path):
    (tmp_path / "files").mkdir()
    (tmp_path / "files/marker").write_text("first")
    archive = tmp_path / "files.tar.gz"
    subprocess.run(["tar", "-czf", archive, "--owner=5", "-C", tmp_path / "files", "."], check=True)
    data = volume(image=str(archive))
    data.up()
    marker = Path(data.outputs["path"], "marker")
    assert (marker.read_text(), marker.stat().st_uid, data.settled()) == ("first", 5, True)
    data.destroy()

    subprocess.run(["truncate", "--size=-20", archive], check=True)
    with pytest.raises(Failed, match="image: "):
        volume(image=str(archive)).up()
    assert [*lxc.path.glob(".pulumi-salt-volumes/*"), *tmp_path.glob("state/archives/*")] == []


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"size": "64MiB"}, "size: a volume for containers needs 300MiB"),
        ({"size": "900TiB"}, r"size: it needs 900TiB more, and .* free"),
        ({"storagePool": "default"}, "storagePool: LXC has no pools"),
        ({"image": "/etc/hostname"}, "image: .* is no tar archive"),
    ],
)
def test_bad_input_fails_the_preview(volume, inputs, message):
    with pytest.raises(Failed, match=message):
        volume(**inputs).preview()


def test_a_growth_that_was_cut_short_is_finished(data, monkeypatch):
    from pulumi_salt_host.drivers.lxc.volumes import VolumeFolder

    def die(_):
        raise OSError("cut short")

    with monkeypatch.context() as patch:
        patch.setattr(VolumeFolder, "devices", die)
        with pytest.raises(Failed, match="cut short"):
            data.up(size="400MiB")
    data.refresh()
    assert data.outputs["size"] == "300MiB"
    data.up()
    assert shutil.disk_usage(data.outputs["path"]).total > 300 * 2**20


def test_one_on_a_disk_that_is_not_mounted_is_unknown_not_absent(volume, lxc):
    with mounted("tmpfs", lxc.path / ".pulumi-salt-volumes", 400):
        data = volume()
        data.up()
    for call in (data.refresh, data.destroy):
        with pytest.raises(Failed, match="is not on the file system that had the volume"):
            call()
