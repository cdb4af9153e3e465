import gzip
import hashlib
import http.server
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from lab.checkout import ROOT
from support.engine import Failed, provider


@pytest.fixture
def web(lab):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(404 if "missing" in self.path else 200)
            self.send_header("Content-Length", str(len(server.content)))
            self.send_header("ETag", server.tag)
            self.end_headers()

        def do_GET(self):
            server.downloads.append(self.path)
            self.do_HEAD()
            self.wfile.write(server.content[: server.cut_at])

        def log_message(self, *arguments):
            pass

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.content, server.cut_at, server.downloads = Path(lab.image).read_bytes(), None, []
    server.tag = "first"
    server.url = f"http://127.0.0.1:{server.server_port}"
    server.checksum = "sha256:" + hashlib.sha256(server.content).hexdigest()
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield server
    server.shutdown()


def test_an_image_is_fetched_once_and_goes_with_its_last_guest(declare, web, local, settings):
    vms = [declare(image=f"{web.url}/a b.qcow2") for _ in range(6)]
    with provider(settings) as run, ThreadPoolExecutor(len(vms)) as pool:
        list(pool.map(lambda vm: vm.step(run, vm.program, preview=False), vms))
    assert web.downloads == ["/a%20b.qcow2"]
    assert {vm.outputs["imageChecksum"] for vm in vms} == {web.checksum}

    (cached,) = (path for path in local.files() if path.endswith(".img"))
    root = local.machine(vms[0].id).disks()["root"]
    info = json.loads(subprocess.check_output(["qemu-img", "info", "--output=json", root]))
    assert (info["backing-filename"], info["actual-size"] < 2**20) == (cached, True)
    for vm in vms:
        assert cached in local.files()
        vm.destroy()
    assert local.files() == set()


def test_a_broken_download_never_enters_the_cache(declare, web, local):
    vm, web.cut_at = declare(image=f"{web.url}/guest"), 3_000_000
    with pytest.raises(Failed, match=r"image: .* ended after 3000000"):
        vm.up()
    web.cut_at = None
    with pytest.raises(Failed, match=f"imageChecksum: .* has the checksum {web.checksum}"):
        vm.up(imageChecksum="sha256:" + "0" * 64)
    with pytest.raises(Failed, match=r"cannot fetch .*404"):
        vm.up(image=f"{web.url}/missing", imageChecksum=None)
    assert (local.guests(), local.files(), vm.id) == ({}, set(), None)
    vm.up(image=f"{web.url}/guest")
    assert vm.outputs["imageChecksum"] == web.checksum


def test_with_a_checksum_another_mirror_is_no_rebuild(made, web):
    vm, machine = made(image=f"{web.url}/one", imageChecksum=web.checksum.upper())
    disks = machine.disks()
    assert not vm.up(image=f"{web.url}/two").changes
    assert vm.settled()
    assert not vm.preview(imageChecksum=None).changes
    vm.up(imageChecksum=None, vcpus=2)
    assert (machine.disks(), web.downloads) == (disks, ["/one"])
    assert vm.settled()


def test_an_image_from_salts_file_server(declare, lab, settings):
    settings["hostSettings"]["file_roots"] = {"base": [str(Path(lab.image).parent)]}
    vm = declare(image="salt://none.qcow2")
    with pytest.raises(Failed, match="file server has no salt://none"):
        vm.up()
    vm.up(image="salt://guest.qcow2")
    assert vm.outputs["imageChecksum"] == "sha256:" + hashlib.sha256(Path(lab.image).read_bytes()).hexdigest()


def test_what_is_no_plain_disk_is_refused(declare, lab, local, tmp_path):
    subprocess.run(["qemu-img", "create", "-qfqcow2", "-Fqcow2", "-b", lab.image, tmp_path / "overlay"], check=True)
    (tmp_path / "packed").write_bytes(gzip.compress(gzip.compress(bytes(2**20))))
    (tmp_path / "page").write_text("<!DOCTYPE html>" + " " * 1000)
    (tmp_path / "empty").touch()
    reasons = {"overlay": "depends on another", "packed": "compressed", "page": "web page", "empty": "too short"}
    for name, reason in reasons.items():
        with pytest.raises(Failed, match=f"image: .*{reason}"):
            declare(image=str(tmp_path / name)).up()
    assert (local.guests(), local.files()) == ({}, set())


AS_ANOTHER_USER = """
import sys
from support.engine import Managed

program = {"host": "local", "name": "web", "vcpus": 1, "memory": "256MiB", "image": sys.argv[1]}
Managed("VirtualMachine", program, {"hostSettings": {"state_dir": sys.argv[2]}}).up()
"""


@pytest.mark.full
def test_a_user_who_cannot_write_to_the_pool_goes_through_libvirt(lab, local, tmp_path):
    tmp_path.chmod(0o777)
    # It may read everything, since the checkout can lie in root's home.
    user = ["setpriv", "--reuid=65534", "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    command = [*user, sys.executable, "-c", AS_ANOTHER_USER, lab.image, tmp_path / "state"]
    done = subprocess.run(command, cwd=ROOT / "tests", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert local.machine(local.guests()["web"]).run("hostname") == "web"


def test_an_image_with_another_etag_is_fetched_again(made, web):
    for tag, downloads in (("first", 1), ("first", 1), ("second", 2)):
        web.tag = tag
        made(image=f"{web.url}/a.qcow2")
        assert len(web.downloads) == downloads
