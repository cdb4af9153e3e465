"""Requests that no model has checked, and images that name other files. All that they aim at is the test's own."""

import asyncio
import http.server
import io
import socket
import subprocess
import tarfile
import threading
from contextlib import closing

import pytest

from pulumi_salt_host.drivers.esxi.declaration import is_disk_path
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.keys import new_key_pair
from pulumi_salt_host.protocol.wire import Seal
from pulumi_salt_provider.transport.dispatcher import Dispatcher
from pulumi_salt_provider.transport.embedded import EmbeddedAdapter
from support import calls
from support.engine import Failed

ID = "27859433-c586-455a-a8a1-209d9b98e2b6"
CEILING = {"impact": "WIPE", "wipes": [], "removes": None}
LINE = "\nlxc.environment = INJECTED=1"


@pytest.fixture
def send(settings):
    with closing(asyncio.new_event_loop()) as loop:
        dispatcher = Dispatcher(EmbeddedAdapter(settings["hostSettings"]))

        def write(operation, /, target="local", **arguments):
            return loop.run_until_complete(calls.write(dispatcher, target, operation, **arguments))

        yield write


@pytest.fixture
def refusal(send):
    def of(operation, /, **arguments):
        with pytest.raises(HostError) as raised:
            send(operation, **arguments)
        assert raised.value.code is Code.INVALID, raised.value
        return raised.value.message

    return of


@pytest.fixture
def outside(tmp_path):
    """A folder with one file, which is as it was after the test."""
    (folder := tmp_path / "outside").mkdir()
    (folder / "file").write_text("untouched" * 100)
    yield folder
    assert {path.name: path.read_text() for path in folder.iterdir()} == {"file": "untouched" * 100}


def test_a_containers_properties_stay_in_its_folder_and_on_their_lines(container, refusal, lxc, outside):
    box = container(name="box", powerState="STOPPED")
    box.up()
    config = lxc.container("box").config()
    for name, value in [
        *(("name", name) for name in (f"{outside}/box", "../box", "..", ".pulumi-salt", "", f"box{LINE}")),
        ("template", f"{outside}/file"),
        *(("templateOptions", {option: str(outside)}) for option in ("rootfs", "path", "roo", f"rootfs={outside}")),
        *(("templateOptions", {"flag": value}) for value in (f"--rootfs={outside}", f"-p{outside}")),
        ("lxcConfig", [f"lxc.tty.max = 1{LINE}"]),
        ("cpuset", f"0{LINE}"),
        ("cpuShares", f"2{LINE}"),
        ("dns", {"servers": [f"192.0.2.1{LINE}"]}),
        *(("nics", [{"bridge": "lxcbr0", key: f"x{LINE}"}]) for key in ("bridge", "mac", "ipv4", "ipv6Gateway")),
        *(("mounts", [{"source": str(outside), "target": to}]) for to in ("/../x", f"/{outside}", f"/x{LINE}")),
    ]:
        wanted = {"name": "other", "template": "busybox", "powerState": "STOPPED", name: value}
        assert f"{name}: " in refusal("create", driver="lxc", owner="test", intent={"wanted": wanted})
        for intent in ({"wanted": {name: value}}, {"wanted": {}, "assumed": {name: value}}):
            assert f"{name}: " in refusal("update", driver="lxc", guest_id=box.id, intent=intent, ceiling=CEILING)
    wanted = {"name": "other", "cloneFrom": f"../{lxc.path.name}/box"}
    assert "cloneFrom: the host has no" in refusal("create", driver="lxc", owner="test", intent={"wanted": wanted})
    assert (lxc.files(), lxc.container("box").config()) == ({"box"}, config)


def test_names_and_ids_are_no_paths(refusal, lab, local):
    machine = {"name": "web", "vcpus": 1, "memory": 256, "image": lab.image, "powerState": "STOPPED"}
    for name, value in [
        ("name", "../web"),
        ("storagePool", "default/.."),
        ("disks", [{"name": "../../data", "size": 8}]),
        ("disks", [{"name": "data", "size": 8, "storagePool": "datastore1] ../x"}]),
        ("disks", [{"name": "data", "path": "[datastore1]  ../other.vmdk"}]),
    ]:
        assert f"{name}: " in refusal("create", owner="test", intent={"wanted": machine | {name: value}})
    assert "name: " in refusal("create_snapshot", owner="test", wanted={"guest": ID, "name": "../safe"})
    for driver in ("libvirt", "lxc"):
        arguments = {"driver": driver, "guest_id": f"../{ID}", "settings": {}, "disposable": []}
        assert "is not the id of a guest" in refusal("delete", **arguments)
    assert (local.guests(), local.files()) == ({}, set())


@pytest.mark.parametrize("path", ["../a.vmdk", " ../a.vmdk", "a/../../b.vmdk", "/vmfs/a.vmdk", " /vmfs/a.vmdk"])
def test_a_path_stays_on_its_datastore(path):
    assert (is_disk_path("[ds] a..b/c.vmdk"), is_disk_path(f"[ds] {path}")) == (True, False)


def test_a_minions_id_is_no_path_and_no_pattern(refusal):
    entry = {"key": new_key_pair(2048)[1], "guest": ID, "host": "local", "driver": "lxc", "resource": "test"}
    for minion in ("../minions/web", "*", "a,b", "web\n", ""):
        assert "minion: " in refusal("accept_minion_key", target=None, minion=minion, entry=entry, in_place_of=[])
        assert "minion: " in refusal("delete_minion_keys", target=None, guest=ID, known={minion: entry["key"]})
    damaged = entry | {"key": "no key"}
    assert "no public key" in refusal("accept_minion_key", target=None, minion="web", entry=damaged, in_place_of=[])


def test_a_move_touches_only_the_guests_own_files(made, send, refusal, outside):
    vm, _ = made()
    handover = send("begin_move", guest_id=vm.id, to="other", key=None, intent={"wanted": {}}, ceiling=CEILING)
    content = Seal().open(handover["body"])
    record = content["record"]
    uri = f"qemu+unix:///system?socket={outside}/none"
    route = {"token": record["move"]["token"], "paths": {}, "uri": uri, "address": None, "tls": False}
    for change, reason in [
        ({"paths": {f"{outside}/file": f"{outside}/copy"}}, "a file that the guest does not have"),
        ({"uri": f"qemu+ext:///system?command={outside}/file"}, "names a command"),
        ({"uri": f"test://{outside}/file"}, "give a qemu:// URI"),
    ]:
        assert reason in refusal("send_guest", guest_id=vm.id, route=route | change)
    for change in (
        {"id": ID},
        {"move": {"token": "/../file"}},
        {"volumes": [{"role": "root", "path": f"/dev/disk/by-id/../../..{outside}/file"}]},
    ):
        altered = {"key": None, "body": Seal().close(content | {"record": record | change})}
        assert "handover: " in refusal("receive_guest", guest_id=vm.id, source="other", handover=altered)
    send("keep_guest", guest_id=vm.id, is_tidy=True)
    assert vm.settled()


def test_an_image_comes_only_by_the_schemes_that_are_offered(refusal, send, settings, outside):
    def check(image):
        return {"intent": {"wanted": {"name": "web", "image": image}}}

    for image in (f"file://{outside}/file", "data:,abc", "file", "salt://../outside/file", "salt://a/../../file"):
        assert "image: " in refusal("check_image", **check(image))

    class Redirect(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(302)
            self.send_header("Location", self.path[1:])
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Redirect) as web, socket.create_server(("127.0.0.1", 0)) as ftp:
        threading.Thread(target=web.serve_forever, args=(0.01,), daemon=True).start()
        for location in (f"file://{outside}/file", f"ftp://127.0.0.1:{ftp.getsockname()[1]}/file"):
            with pytest.raises(HostError, match=r"image: the host cannot fetch .*(not allowed|unknown url type)"):
                send("check_image", **check(f"http://127.0.0.1:{web.server_port}/{location}"))
        web.shutdown()


@pytest.mark.parametrize("option", ["backing_fmt=raw,backing_file", "data_file"])
def test_a_disk_that_names_another_file_is_refused(declare, local, tmp_path, option):
    (tmp_path / "other").write_bytes(bytes(2**20))
    disk = str(tmp_path / "disk.qcow2")
    subprocess.run(["qemu-img", "create", "-qfqcow2", f"-o{option}={tmp_path}/other", disk, "1M"], check=True)
    for name, value in (("image", disk), ("disks", [{"name": "data", "path": disk}])):
        with pytest.raises(Failed, match=f"{name}: .* depends on another file"):
            declare(**{name: value}).up()
    assert (local.guests(), local.files()) == ({}, set())


def test_an_archives_members_stay_in_the_container(container, lxc, outside, tmp_path):
    up = "../" * 20 + str(outside)[1:]
    etc, file, link, hard = ("etc", tarfile.DIRTYPE, ""), tarfile.REGTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE

    def from_archive(*members):
        with tarfile.open(path := tmp_path / "root.tar", "w") as archive:
            for name, kind, target in members:
                member = tarfile.TarInfo(name)
                member.type, member.linkname, member.mode = kind, str(target), 0o755
                archive.addfile(member, io.BytesIO())
        return container(name="box", template=None, image=str(path), powerState="STOPPED", unprivileged=True)

    for members in (
        [etc, (f"{up}/file", file, "")],
        [etc, ("door", link, outside), ("door/file", file, "")],
        [etc, ("door", link, up), ("door/new", file, "")],
        [etc, ("same", hard, outside / "file")],
        [("etc", link, outside)],
    ):
        with pytest.raises(Failed, match=r"tar|image: "):
            from_archive(*members).up()
        assert lxc.files() == set()
    from_archive(etc, (f"{outside}/new", file, ""), ("etc/hostname", link, outside / "file")).up()
    assert (lxc.path / f"box/rootfs{outside}/new").exists()
    assert (outside / "file").stat().st_uid == 0
