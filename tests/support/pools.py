"""The storage behind each type of pool, read and written with none of the provider's code."""

import json
import os
import subprocess
from xml.etree import ElementTree

from lab.emulated import storage as emulated


def _run(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def disk_paths(machine, inactive=False):
    """By serial, whatever their type."""
    sources = {d.findtext("serial"): d.find("source") for d in machine.xml(inactive).findall("devices/disk[serial]")}
    return {serial: s.get("file") or s.get("dev") or f"rbd:{s.get('name')}" for serial, s in sources.items()}


def pool_xml(hypervisor, name):
    return ElementTree.fromstring(hypervisor.connection.storagePoolLookupByName(name).XMLDesc())


def pool_names(hypervisor):
    return {pool.name() for pool in hypervisor.connection.listAllStoragePools()} - {"default"}


def forget_pools(hypervisor):
    """All but `default`, with their secrets."""
    hypervisor.clear()
    for pool in map(hypervisor.connection.storagePoolLookupByName, pool_names(hypervisor)):
        is_persistent = pool.isPersistent()
        if pool.isActive():
            pool.destroy()
        if is_persistent:
            pool.undefine()
    for secret in hypervisor.connection.listAllSecrets():
        secret.undefine()


class Folder:
    is_files = True

    def __init__(self, path):
        self.folder = str(path)
        self.program = {"path": self.folder}

    def paths(self):
        """Of its disks and whatever else is in it."""
        return {f"{self.folder}/{name}" for name in os.listdir(self.folder)}

    def clear(self):
        for path in self.paths() if os.path.isdir(self.folder) else ():
            os.unlink(path)

    def for_qemu(self, path):
        return "-f", "qcow2" if path.endswith(".qcow2") else "raw", path

    def write(self, path, value, place=1, length="4k"):
        _run("qemu-io", "-c", f"write -P {value} {place}M {length}", *self.for_qemu(path))

    def holds(self, path, value, place=1, length="4k"):
        command = ["qemu-io", "-rU", "-c", f"read -P {value} {place}M {length}", *self.for_qemu(path)]
        return subprocess.run(command, capture_output=True).returncode == 0

    def size(self, path):
        """In MiB."""
        return json.loads(_run("qemu-img", "info", "-U", "--output=json", *self.for_qemu(path)))["virtual-size"] / 2**20


class Export(Folder):
    def __init__(self, path):
        super().__init__(path)
        self.program |= {"type": "NFS", "source": f"{emulated.NFS_SERVER}:{emulated.EXPORT}"}
        self._served = Folder(f"{emulated.NFS_ROOT}{emulated.EXPORT}")

    def paths(self):
        """As the server has them."""
        return {path.replace(self._served.folder, self.folder) for path in self._served.paths()}

    def clear(self):
        self._served.clear()


class VolumeGroup(Folder):
    is_files = False

    def __init__(self, name=emulated.VOLUME_GROUP):
        self.name, self.folder = name, f"/dev/{name}"
        self.program = {"type": "LVM", "source": name}

    def lvm(self, *arguments):
        return _run("lvm", *arguments)

    def paths(self):
        return set(self.lvm("lvs", "--noheadings", "--options", "lv_path", self.name).split())

    def clear(self):
        self.lvm("lvremove", "--yes", self.name)


class CephPool(Folder):
    is_files = False

    def __init__(self, cluster):
        self.cluster, self.folder = cluster, f"rbd:{cluster.pool}"
        ceph = {"monitors": list(cluster.monitors), "username": cluster.username, "key": cluster.key}
        self.program = {"type": "RBD", "source": cluster.pool, "ceph": ceph}

    def paths(self):
        return {f"{self.folder}/{name}" for name in self.cluster.images()}

    def clear(self):
        self.cluster.clear()

    def for_qemu(self, path):
        return "-f", "raw", self.cluster.url(os.path.basename(path))
