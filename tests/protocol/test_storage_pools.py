"""The StoragePool resource, on real libvirt, Ceph, LVM and NFS."""

import base64
import json
import os
import subprocess
from pathlib import Path

import libvirt
import pytest

from support.ceph import new_key
from support.emulated_host import inside_only, outside_only
from support.engine import UNKNOWN, Failed, Managed, secret
from support.pool_fixtures import DIR, LVM, NFS, RBD, ceph, pool_of, storage_of
from support.pools import disk_paths, pool_names, pool_xml

__all__ = ["ceph", "pool_of", "storage_of"]
CEPH = {"monitors": ["mon1"], "username": "libvirt", "key": new_key()}


@pytest.mark.parametrize("kind", [DIR, RBD, LVM, NFS])
def test_a_pool_is_made_mended_and_forgotten_and_its_storage_stays(pool_of, made, local, blank_image, settings, kind):
    pool, storage = pool_of(kind, up=False)
    pool.preview()
    assert pool_names(local) == set()
    pool.up()
    handle = local.connection.storagePoolLookupByName(name := kind.lower())
    assert (handle.UUIDString(), handle.isActive(), handle.autostart()) == (pool.id, 1, 1)
    assert (pool.outputs["hosts"], pool.outputs["size"] != "0MiB") == (["local"], True)
    assert pool.settled()

    handle.destroy()
    handle.setAutostart(False)
    assert pool.refresh()
    assert pool.up().text == "LIVE: it is started"
    assert (handle.isActive(), handle.autostart()) == (1, 0)
    assert pool.up(autostart=False).changes is False
    assert pool.up(autostart=None).text == "LIVE: autostart false → true"
    imported = Managed("StoragePool", {}, settings).adopt(f"local/{name}")
    assert (imported.id, imported.preview().changes) == (pool.id, False)

    vm, machine = made(name="db", image=blank_image(), disks=[{"name": "data", "size": "8MiB", "storagePool": name}])
    kept = disk_paths(machine)["data"]
    with pytest.raises(Failed, match='not deleted, since the guest "db" uses it'):
        pool.destroy()
    vm.destroy()
    pool.destroy()
    assert (pool_names(local), local.connection.listAllSecrets(), storage.paths()) == (set(), [], {kept})


@outside_only
@pytest.mark.parametrize(
    ("inputs", "said"),
    [
        ({"path": "pools/fast"}, "path: give the absolute path"),
        ({"path": "/srv/../etc"}, "path: give the absolute path"),
        ({"path": "/etc/passwd"}, "path: /etc/passwd is no folder"),
        ({"source": "vg0"}, "source: a pool of the type DIR has none"),
        ({"ceph": CEPH}, "ceph: only the type RBD"),
        ({"type": "NFS", "source": "nas1"}, "source: give the export"),
        ({"type": "NFS", "source": "nas1:/guests", "path": "/etc"}, "path: .*(mounted at|hide the files in) /etc"),
        ({"type": "LVM"}, "source: give the name of the volume group"),
        ({"type": "LVM", "source": "/dev/sda"}, "source: give the name of the volume group"),
        ({"type": "LVM", "source": "vg0", "path": "/dev/vg0"}, "path: a pool of the type LVM has no folder"),
        ({"type": "RBD", "source": "guests"}, "ceph: give its monitors"),
        ({"type": "RBD", "source": "guests", "ceph": CEPH | {"monitors": ['a"\\']}}, "give HOST or HOST:PORT"),
        ({"type": "RBD", "source": "guests", "ceph": CEPH | {"username": "client.a"}}, 'without "client."'),
        ({"type": "RBD", "source": "guests", "ceph": CEPH | {"key": "hunter22"}}, "give the key alone"),
        ({"type": "RBD", "source": "guests", "ceph": {"monitors": ["a"], "username": "a"}}, "give the user's key"),
    ],
)
def test_what_cannot_be_a_pool_fails_the_preview(local, settings, inputs, said):
    with pytest.raises(Failed, match=said) as failure:
        Managed("StoragePool", {"host": "local", "name": "fast"} | inputs, settings).preview()
    assert "hunter22" not in str(failure.value)


@outside_only
def test_a_new_name_takes_the_folder_over_and_no_two_pools_share_one(pool_of, local, settings):
    pool, storage = pool_of("DIR")
    Path(storage.folder, "left.img").touch()
    with pytest.raises(Failed, match='path: the storage pool "dir" has it already'):
        Managed("StoragePool", {"host": "local", "path": f"{storage.folder}/"}, settings).up()
    assert pool.preview(path=UNKNOWN, maxImpact="REPLACE").changes
    told = pool.up(name="other", path=f"{storage.folder}/")
    assert (told.replaces, told.delete_first, pool_names(local)) == (True, True, {"other"})
    assert storage.paths() == {f"{storage.folder}/left.img"}
    assert pool.settled()


@outside_only
def test_the_key_is_a_private_secret_and_shows_nowhere_else(pool_of, made, local, blank_image, ceph, settings):
    pool, _ = pool_of("RBD")
    assert pool.outputs["ceph"]["key"] == pool.inputs["ceph"]["key"] == secret(ceph.key)
    _, machine = made(image=blank_image(), storagePool="rbd", powerState="RUNNING")
    (stored,) = local.connection.listAllSecrets()
    with pytest.raises(libvirt.libvirtError, match="private"):
        stored.value()
    assert pool_xml(local, "rbd").find("source/auth/secret").get("uuid") == stored.UUIDString()
    texts = [machine.domain.XMLDesc(libvirt.VIR_DOMAIN_XML_SECURE), subprocess.getoutput("ps -ww -eo args")]
    folders = (settings["hostSettings"]["state_dir"], "/var/log", "/run/libvirt", "/etc/libvirt/storage")
    texts += [file.read_text(errors="replace") for f in folders for file in Path(f).rglob("*") if file.is_file()]
    assert not any(ceph.key in text for text in texts)

    stored.setValue(base64.b64decode(new_key()))
    assert pool.refresh()
    assert pool.drift == "DRIFT: ceph changed"
    pool.up()
    assert pool.settled()


@outside_only
@pytest.mark.full
def test_a_new_ceph_user_reaches_the_pool_and_its_guests(pool_of, made, local, blank_image, ceph):
    pool, storage = pool_of("RBD")
    vm, machine = made(image=blank_image(), storagePool="rbd", powerState="RUNNING", forceStop=True)
    caps = ("mon", "profile rbd", "osd", f"profile rbd pool={ceph.pool}")
    key = json.loads(ceph.ceph("auth", "get-or-create", "client.next", *caps, "--format=json"))[0]["key"]
    run = machine.domain.ID()
    told = pool.up(ceph={"monitors": ["127.0.0.1:3300"], "username": "next", "key": key})
    assert "LIVE: ceph changes" in told.text
    assert "keep the old user and key valid" in told.text
    source = machine.xml(inactive=True).find("devices/disk/source")
    assert (source.find("host").get("port"), source.find("auth").get("username")) == ("3300", "next")
    assert (machine.domain.ID(), pool.settled(), vm.settled()) == (run, True, True)
    machine.domain.destroy()
    machine.domain.create()
    machine.domain.destroy()
    vm.refresh()
    vm.destroy()
    assert storage.paths() == set()


@outside_only
@pytest.mark.parametrize(
    ("changes", "said"),
    [
        (lambda given: {"source": "gests"}, 'source: Ceph has no pool "gests"; make it .* "guests"'),
        (lambda given: {"ceph": given | {"key": new_key()}}, "ceph: .* Check monitors, username and key"),
    ],
    ids=["pool", "key"],
)
def test_what_ceph_refuses_fails_the_preview(pool_of, local, changes, said):
    pool, storage = pool_of("RBD", up=False)
    for step in (pool.preview, pool.up):
        with pytest.raises(Failed, match=said):
            step(**changes(storage.program["ceph"]))
    assert (pool_names(local), local.connection.listAllSecrets()) == (set(), [])


@inside_only
def test_a_missing_group_or_export_is_a_clear_error_and_leaves_no_pool(pool_of, local):
    with pytest.raises(Failed, match=r'source: the host has no volume group "gests"; make it .* "guests"'):
        pool_of("LVM", up=False, source="gests")[0].preview()
    with pytest.raises(Failed, match=r"source: the host cannot mount 127.0.0.1:/nowhere .*No such file"):
        pool_of("NFS", source="127.0.0.1:/nowhere")
    assert pool_names(local) == set()


@inside_only
def test_a_group_keeps_the_volumes_of_the_host_when_its_pool_goes(lab, pool_of, local):
    pool, group = pool_of("LVM")
    for name in ("idle", "open"):
        group.lvm("lvcreate", "--yes", "--size", "4m", "--name", name, group.name)
    with open(f"{group.folder}/open", "rb"):
        pool.destroy()
        assert os.path.exists(f"{group.folder}/idle")
        pool.up()
        assert not pool.refresh()
        pool.destroy()
    with lab.stopped("local", "libvirtd"):
        pass
    assert pool_names(local) == set()
    pool.up()
    pool.destroy()
    assert (pool_names(local), sorted(os.listdir(group.folder))) == (set(), ["idle", "open"])


@outside_only
def test_a_pool_that_keeps_an_image_is_not_deleted(pool_of, settings, blank_image):
    pool, storage = pool_of("DIR")
    image = Managed("Image", {"host": "local", "name": "base", "source": blank_image(), "storagePool": "dir"}, settings)
    image.up()
    with pytest.raises(Failed, match='the image "base" uses it'):
        pool.destroy()
    image.destroy()
    pool.destroy()
    assert storage.paths() == set()
