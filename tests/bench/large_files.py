"""Moving and fetching 2 GiB. The provider is driven over gRPC, since the other side has no CLI to start."""

import os
import shutil
import subprocess
import threading
import time
from contextlib import contextmanager, suppress

import psutil

from bench.measuring import against_floor, alternating, memory, timed
from support.engine import Managed
from support.master import api_settings, minion_process
from support.servers import web_server

SMALL = {"vcpus": 1, "memory": "256MiB", "nics": [], "shutdownTimeout": "0s", "forceStop": True}


def _run(*command):
    subprocess.run(command, check=True, capture_output=True)


def _fill(path):
    _run("qemu-io", "-f", "qcow2", "-c", "write -P 7 0 1G", "-c", "write -P 9 1G 1G", path)


@contextmanager
def _watching_jobs(lab, peaks):
    """Notes the most memory that a minion's jobs have had together, with all that they share with the daemon."""
    minions, is_over = [minion_process(lab, host) for host in ("kvm1", "kvm2")], threading.Event()

    def watch():
        while not is_over.wait(0.5):
            with suppress(psutil.NoSuchProcess):
                for minion in minions:
                    peaks.append(sum(job.memory_info().rss for job in minion.children(recursive=True)) / 2**20)

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        is_over.set()


def _machine(**inputs):
    return Managed("VirtualMachine", {"host": "kvm1", **SMALL, **inputs}, api_settings())


def _running_with_data(fleet):
    data = [{"name": "data", "size": "2GiB", "deletionPolicy": "DELETE"}]
    vm = _machine(image=fleet.lab.image, rootDiskMode="FULL", disks=data, powerState="STOPPED")
    vm.up()
    _fill((machine := fleet.hypervisors["kvm1"].machine(vm.id)).disks()["data"])
    vm.up(powerState="RUNNING")
    machine.booted()
    return vm


def _migrate_with_virsh(fleet, guest_id, source, target):
    machine, xml = source.machine(guest_id), fleet.folder / "there.xml"
    disks, seed = {path: machine.disk_size(serial) for serial, path in machine.disks().items()}, machine.seed_path()
    xml.write_text(source.virsh("dumpxml", "--migratable", guest_id).replace(source.pool_path, target.pool_path))
    start = time.perf_counter()
    shutil.copy(seed, target.pool_path)
    for path, size in disks.items():
        target.virsh("vol-create-as", "default", os.path.basename(path), f"{size}M", "--format=qcow2")
    flags = [
        "--live",
        "--p2p",
        "--persistent",
        "--undefinesource",
        "--copy-storage-all",
        "--migrateuri=tcp://127.0.0.1",
    ]
    source.virsh("migrate", *flags, f"--xml={xml}", f"--persistent-xml={xml}", guest_id, target.uri)
    for path in (*disks, seed):
        os.unlink(path)
    source.virsh("pool-refresh", "default")
    return time.perf_counter() - start


def moving(fleet):
    ours, by_hand, peaks = _running_with_data(fleet), _running_with_data(fleet), []
    hosts = [fleet.hypervisors[name] for name in ("kvm1", "kvm2")]

    def with_the_provider():
        with _watching_jobs(fleet.lab, peaks):
            return timed(ours.up, host=hosts[1].name)

    def with_virsh():
        seconds = _migrate_with_virsh(fleet, by_hand.id, *hosts)
        hosts.reverse()
        return seconds

    times = alternating(with_the_provider, with_virsh)
    against_floor("moving a running VM with 2 GiB of data, against `virsh migrate`", *times, 1.2)
    memory("… the peak memory of its jobs", peaks, 200)


def fetching(fleet):
    (folder := fleet.folder / "images").mkdir()
    _run("qemu-img", "create", "-f", "qcow2", image := folder / "large.qcow2", "2G")
    _fill(image)
    copy, peaks = f"{fleet.hypervisors['kvm1'].pool_path}/copy", []

    def with_the_provider():
        vm = _machine(image=url, powerState="STOPPED")
        with _watching_jobs(fleet.lab, peaks):
            seconds = timed(vm.up)
        vm.destroy()
        return seconds

    def with_curl():
        seconds = timed(_run, "curl", "-fo", copy, url) + timed(_run, "openssl", "sha256", copy)
        os.unlink(copy)
        return seconds

    with web_server(folder) as server:
        url = f"{server.url}/{image.name}"
        times = alternating(with_the_provider, with_curl)
    image.unlink()
    against_floor("first use of a 2 GiB image, against `curl` and `openssl sha256`", *times, 1.2)
    memory("… the peak memory of its job", peaks, 200)
