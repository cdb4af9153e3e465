"""A real Ceph cluster of one node on the lab's loopback, with cephx on and its data in memory."""

import base64
import json
import os
import shutil
import struct
import subprocess
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress

from lab.errors import LabError
from lab.services import Service
from support.hypervisor import wait_until

ADDRESS = "127.0.0.1"
PORT = 6789
POOL = "guests"
USERNAME = "libvirt"
CAPACITY = 8 * 2**30
SETTINGS = """\
[global]
fsid = {fsid}
mon_host = [v2:{address}:3300,v1:{address}:{port}]
public_addr = {address}
keyring = {folder}/keyring
run_dir = {folder}
crash_dir = {folder}
mon_data = {folder}/mon
mgr_data = {folder}/mgr
osd_data = {folder}/osd
log_file =
mon_cluster_log_file = {folder}/cluster.log
auth_allow_insecure_global_id_reclaim = false

# One copy of everything, in memory.
osd_objectstore = memstore
memstore_device_bytes = {capacity}
osd_pool_default_size = 1
osd_pool_default_pg_autoscale_mode = off
osd_crush_chooseleaf_type = 0
mon_data_avail_crit = 0

# A lone monitor has nobody to wait for.
paxos_propose_interval = 0.02
paxos_min_wait = 0.01

# The manager only adds up the statistics, for which it needs none of its modules.
mgr_module_path = {folder}/mgr
mgr_initial_modules =
mgr_stats_period = 1
mgr_tick_period = 1
"""
EVERYTHING = {"mon": "allow *", "osd": "allow *", "mgr": "allow *"}
CAPS = {
    "mon.": {"mon": "allow *"},
    "client.admin": EVERYTHING,
    "mgr.a": {"mon": "allow profile mgr", "osd": "allow *"},
    "osd.0": {"mon": "allow profile osd", "mgr": "allow profile osd", "osd": "allow *"},
    f"client.{USERNAME}": {"mon": "profile rbd", "osd": f"profile rbd pool={POOL}", "mgr": f"profile rbd pool={POOL}"},
}


def new_key():
    """As `ceph-authtool --gen-print-key` makes one: the cipher, the time, and 16 bytes for AES."""
    return base64.b64encode(struct.pack("<HIIH", 1, int(time.time()), 0, 16) + os.urandom(16)).decode()


class Ceph:
    monitors = (f"{ADDRESS}:{PORT}",)
    username = USERNAME
    pool = POOL

    def __init__(self, folder):
        self.folder = folder
        self.config = folder / "ceph.conf"
        self.keys = {name: new_key() for name in CAPS}
        self.key = self.keys[f"client.{USERNAME}"]
        self.daemons = {}

    @contextmanager
    def unreachable(self):
        """The monitor is down, so that no new client connects."""
        self.daemons["mon"].stop()
        try:
            yield
        finally:
            self.daemons["mon"].start()
            self.images()

    def run(self, program, *arguments):
        """One of Ceph's programs, as the administrator."""
        command = [program, "--conf", self.config, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def ceph(self, *arguments):
        return self.run("ceph", *arguments)

    def rbd(self, *arguments):
        return self.run("rbd", "--pool", POOL, *arguments)

    def images(self):
        return set(self.rbd("list").split())

    def url(self, image):
        """For qemu-img and qemu-io, as the administrator."""
        return f"rbd:{POOL}/{image}:conf={self.config}"

    def clear(self):
        """No guest may have an image open."""
        entries = json.loads(self.rbd("list", "--long", "--format=json"))
        for clone in {entry["image"] for entry in entries if "parent" in entry and "snapshot" not in entry}:
            self.rbd("flatten", clone)
        for entry in entries:
            if entry.get("protected") == "true":
                self.rbd("snap", "unprotect", f"{entry['image']}@{entry['snapshot']}")
        for image in {entry["image"] for entry in entries}:
            self.rbd("snap", "purge", image)
            self.rbd("remove", image)


@contextmanager
def running_ceph(lab):
    """Returns once the pool takes writes and its capacity is known. No host gets a ceph.conf or a keyring."""
    if not shutil.which("ceph-mon"):
        raise LabError("Ceph is missing; run 'make tools'")
    cluster = Ceph(lab.folder / "ceph")
    with ExitStack() as undo:
        cluster.folder.mkdir()
        undo.callback(shutil.rmtree, cluster.folder)
        _configure(cluster)

        def launch(kind, name):
            command = [f"ceph-{kind}", "--conf", str(cluster.config), "--id", name, "-d"]
            ready = (cluster.folder / f"ceph-{kind}.{name}.asok").exists
            daemon = cluster.daemons[kind] = Service(command, cluster.folder / f"{kind}.log", ready)
            daemon.launch()
            undo.callback(_end, daemon)

        cluster.run("ceph-mon", "--id", "a", "--mkfs")
        launch("mon", "a")
        osd = uuid.uuid4()
        cluster.run("ceph-osd", "--id", "0", "--mkfs", "--osd-uuid", osd, "--no-mon-config")
        cluster.daemons["mon"].wait()
        launch("mgr", "a")
        cluster.ceph("osd", "create", osd)
        launch("osd", "0")
        cluster.ceph("osd", "pool", "create", POOL, 1)
        for daemon in cluster.daemons.values():
            daemon.wait()
        cluster.run("rbd", "pool", "init", POOL)
        wait_until(lambda: _has_statistics(cluster))
        yield cluster


def _configure(cluster):
    for name in ("mon", "mgr", "osd"):
        (cluster.folder / name).mkdir()
    cluster.config.write_text(
        SETTINGS.format(fsid=uuid.uuid4(), address=ADDRESS, port=PORT, folder=cluster.folder, capacity=CAPACITY)
    )
    with (cluster.folder / "keyring").open("w") as keyring:
        for name, caps in CAPS.items():
            keyring.write(f"[{name}]\nkey = {cluster.keys[name]}\n")
            keyring.writelines(f'caps {service} = "{allowed}"\n' for service, allowed in caps.items())


def _has_statistics(cluster):
    usage = json.loads(cluster.run("rados", "df", "--format=json"))
    return usage["total_space"] > 0 and any(pool["num_objects"] for pool in usage["pools"])


def _end(daemon):
    """At once, since nothing is worth saving."""
    with suppress(ProcessLookupError):
        daemon.kill()
