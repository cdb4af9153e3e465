"""Each operation that a fault can strike: what is there before, what is asked for, and what must be true after."""

import filecmp
import json
import os
from dataclasses import dataclass

from pyVmomi import vim

from support.disks import has_marker, qemu_io, write_marker
from support.facts import facts_of
from support.stack import ref

DATA = [{"name": "data", "size": "8MiB", "deletion_policy": "DELETE"}, {"name": "kept", "size": "8MiB"}]
ABRUPT = {"shutdown_timeout": "0s", "force_stop": True, "image_update_policy": "REBUILD"}
# How often each writes its record before it is confirmed, or its key accepted. A tripwire that is never reached
# fails its test.
WRITES = {
    **{"vm-create": 12, "vm-resize": 6, "vm-rebuild": 9, "vm-migrate": 13, "vm-delete": 4},
    **{"shared-rebuild": 9, "shared-migrate": 8, "shared-delete": 4},
    **{"server-create": 2, "server-resize": 2, "server-rebuild": 2, "server-delete": 1},
    **{"box-create": 12, "box-resize": 6, "box-rebuild": 9, "box-delete": 1},
    **{"vm-upgrade": 12, "box-upgrade": 12, "box-migrate": 14},
    **{"esx-create": 10, "esx-resize": 3, "esx-rebuild": 7, "esx-delete": 1},
    **{"snapshot-create": 1, "flavor-create": 1, "settings-create": 1},
    **{"volume-create": 3, "volume-resize": 3, "volume-delete": 1},
    **{"holder-replace": 8, "holder-migrate": 8, "holder-pass": 3},
    **{"pool-create": 2, "pool-change": 3, "pool-delete": 1},
    **{"network-create": 2, "network-change": 3, "network-delete": 1},
    **{"image-create": 1, "image-delete": 1},
}


@dataclass
class Operation:
    world: object
    name: str
    verb: str
    is_named: bool

    def __post_init__(self):
        self.stack = self.world.leaving if self.verb == "delete" else self.world.staying

    def declare_before(self):
        if self.verb != "create":
            self.declare()

    def declare_after(self):
        if self.verb == "create":
            self.declare()
        elif self.verb == "delete":
            del self.stack.resources[self.name]
        else:
            self.stack.change(self.name, **self.change())

    def naming(self):
        return {"name": self.name} if self.is_named else {}

    def mark(self, before):
        """Leaves the data that must survive."""

    def keeps_its_id(self):
        return self.verb != "replace"

    def kept_files(self, entry):
        return {disk["path"] for disk in entry["outputs"].get("disks", []) if disk["name"] == "kept"}


class Machine(Operation):
    def declare(self):
        # An enrolled guest that runs would be awaited.
        life = {"power_state": "STOPPED", "minion": {}} if self.verb in ("create", "delete") else {}
        sizes = {"vcpus": 2, "memory": "64MiB", "disks": DATA, "nics": []}
        given = {"host": "kvm1", "image": self.world.images[0], **sizes, **life, **ABRUPT, **self.naming()}
        self.stack.declare("VirtualMachine", self.name, **given)

    def change(self):
        resize = {"vcpus": 1, "root_disk_size": "16MiB"}
        rebuild = {"image": self.world.images[1]}
        upgrade = rebuild | {"rollback": True}
        return {"resize": resize, "rebuild": rebuild, "upgrade": upgrade, "migrate": {"host": "kvm2"}}[self.verb]

    def mark(self, before):
        machine = self.world.hypervisors["kvm1"].machine(before["id"])
        if was_running := machine.domain.isActive():
            machine.domain.destroy()
        for path in machine.disks().values():
            qemu_io(path, "-c", "write -P 7 1M 4k")
        if was_running:
            machine.domain.create()

    def check(self, before, after):
        if self.verb == "delete":
            return qemu_io(*self.kept_files(before), "-c", "read -P 7 1M 4k")
        machine = self.world.hypervisors["kvm2" if self.verb == "migrate" else "kvm1"].machine(after["id"])
        assert machine.power_state() == ("STOPPED" if self.verb == "create" else "RUNNING")
        assert (machine.sizes()[0], machine.disk_size("root")) == ((1, 16) if self.verb == "resize" else (2, 8))
        assert machine.disks().keys() == {"root", "data", "kept"}
        for name, path in machine.disks().items():
            is_new = self.verb == "create" or (self.verb in ("rebuild", "upgrade") and name == "root")
            qemu_io(path, "-rU", "-c", f"read -P {0 if is_new else 7} 1M 4k")
        return None


class SharedMachine(Machine):
    def declare(self):
        super().declare()
        self.stack.change(self.name, storage_pool="shared")


class Server(Operation):
    def declare(self):
        given = {"host": "cloud1@kvm1", "image": "debian", "flavor": "m1.tiny", "image_update_policy": "REBUILD"}
        self.stack.declare("VirtualMachine", self.name, **given, **self.naming())

    def change(self):
        return {"flavor": "m1.small"} if self.verb == "resize" else {"image": "alpine"}

    def check(self, before, after):
        if self.verb != "delete":
            server = self.world.nova.server(after["id"])
            flavor = "m1.small" if self.verb == "resize" else "m1.tiny"
            assert (server["status"], server["flavor"]["original_name"]) == ("ACTIVE", flavor)
            is_rebuilt = bool(before) and server["image"]["id"] != facts_of(before["outputs"])["imageId"]
            assert is_rebuilt == (self.verb == "rebuild")


class Box(Operation):
    def declare(self):
        given = {"host": "lxc1", "template": "busybox", "vcpus": 1, "memory": "64MiB", **ABRUPT, **self.naming()}
        if self.verb == "migrate":
            self.stack.declare("Volume", f"{self.name}_data", host="lxc1", size="300MiB", content_type="FILESYSTEM")
            given["mounts"] = [{"volume": ref(f"{self.name}_data.id"), "target": "/srv"}]
        self.stack.declare("Container", self.name, **given)

    def change(self):
        resize = {"memory": "96MiB", "lxc_config": ["lxc.environment = A=1"]}
        rebuild = {"template_options": {"busybox-path": "/bin/busybox"}}
        upgrade = rebuild | {"rollback": True}
        return {"resize": resize, "rebuild": rebuild, "upgrade": upgrade, "migrate": {"host": "kvm2"}}[self.verb]

    def mark(self, before):
        self.world.lxc.container(before["outputs"]["name"]).run("echo kept | tee /marker /srv/marker")

    def check(self, before, after):
        if self.verb != "delete":
            box = (self.world.second_lxc if self.verb == "migrate" else self.world.lxc).container(
                after["outputs"]["name"]
            )
            markers = {"resize": "kept", "migrate": "kept\nkept"}.get(self.verb, "")
            assert (box.limits(), box.run("cat /marker /srv/marker")) == (
                (1, 96 if self.verb == "resize" else 64),
                markers,
            )


class EsxiMachine(Operation):
    def declare(self):
        given = {"host": "esx1@kvm1", "image": self.world.vmdks[0], "vcpus": 2, "memory": "64MiB", "disks": DATA}
        self.stack.declare("VirtualMachine", self.name, **given, **ABRUPT, **self.naming())

    def change(self):
        return {"vcpus": 1} if self.verb == "resize" else {"image": self.world.vmdks[1]}

    def disks(self, guest_id):
        devices = self.world.esxi.read(self.world.esxi.vm(guest_id), "config.hardware.device")
        disks = sorted((d for d in devices if isinstance(d, vim.vm.device.VirtualDisk)), key=lambda d: d.unitNumber)
        return [disk.backing.fileName for disk in disks]

    def mark(self, before):
        self.first_disks = self.disks(before["id"])

    def check(self, before, after):
        if self.verb == "delete":
            return
        esxi, disks = self.world.esxi, self.disks(after["id"])
        found = [esxi.read(esxi.vm(after["id"]), path) for path in ("runtime.powerState", "config.hardware.numCPU")]
        assert (found, len(disks)) == (["poweredOn", 1 if self.verb == "resize" else 2], 3)
        assert set(disks) <= esxi.files()
        if before:
            assert (disks[0] == self.first_disks[0], disks[1:]) == (self.verb == "resize", self.first_disks[1:])


class Snapshot(Operation):
    """The tripwire is on its guest's record."""

    def declare_before(self):
        given = {"host": "kvm1", "image": self.world.images[0], "vcpus": 1, "memory": "64MiB", "nics": []}
        self.stack.declare("VirtualMachine", self.name, **given, power_state="STOPPED")

    def declare_after(self):
        self.stack.declare("Snapshot", f"{self.name}.safe", host="kvm1", guest=ref(f"{self.name}.id"), **self.naming())

    def check(self, before, after):
        assert len(self.world.hypervisors["kvm1"].machine(after["id"]).domain.snapshotListNames()) == 1


class Flavor(Operation):
    def declare(self):
        self.stack.declare("Flavor", self.name, vcpus=1, memory="1GiB", **self.naming())

    def check(self, before, after):
        assert list(json.loads(self.world.catalog.read_text())["flavors"]) == [after["id"]]


class Settings(Operation):
    """The time server that the host had before bears the tripwire's name."""

    def declare_before(self):
        self.world.set_time_servers([self.name])

    def declare(self):
        self.stack.declare("EsxiHost", self.name, host="esx1@kvm1", ntp_servers=["new"], deletion_policy="RESTORE")

    def check(self, before, after):
        assert self.world.time_servers() == ["new"]


class Volume(Operation):
    def declare(self):
        self.stack.declare("Volume", self.name, host="kvm1", size="8MiB", image=self.world.images[0], **self.naming())

    def change(self):
        return {"size": "16MiB"}

    def mark(self, before):
        write_marker(before["outputs"]["path"], 7)

    def check(self, before, after):
        if self.verb == "delete":
            assert not os.path.exists(before["outputs"]["path"])
        else:
            qemu_io(after["outputs"]["path"], "-c", f"read -P {7 if before else 0} 1M 4k")
            qemu_io(after["outputs"]["path"], "-c", f"read -P 0 {15 if before else 7}M 1M")


class Holder(Operation):
    """A running machine with a volume. It is replaced, migrated, or takes the volume from one that leaves the stack."""

    def declare(self):
        self.stack.declare("Volume", f"{self.name}_data", host="kvm1", size="8MiB")
        given = {"host": "kvm1", "image": self.world.images[0], "vcpus": 1, "memory": "64MiB", "nics": [], **ABRUPT}
        self.disks = [{"name": "data", "volume": ref(f"{self.name}_data.id")}]
        if self.verb == "pass":
            self.stack.declare("VirtualMachine", f"{self.name}_giver", **given, disks=self.disks)
        own = {"disks": [], "hotplug": False} if self.verb == "pass" else {"disks": self.disks}
        self.stack.declare("VirtualMachine", self.name, **given, **own, **self.naming())

    def change(self):
        self.stack.resources.pop(f"{self.name}_giver", None)
        anew = {"image": self.world.images[1], "image_update_policy": "REPLACE"}
        return {"replace": anew, "migrate": {"host": "kvm2"}, "pass": {"disks": self.disks}}[self.verb]

    def mark(self, before):
        (machine,) = (
            machine
            for machine in map(self.world.hypervisors["kvm1"].machine, self.world.hypervisors["kvm1"].guests().values())
            if machine.domain.name().startswith(self.name) and "data" in machine.disks()
        )
        machine.domain.destroy()
        write_marker(machine.disks()["data"], 7)
        machine.domain.create()

    def check(self, before, after):
        machine = self.world.hypervisors["kvm2" if self.verb == "migrate" else "kvm1"].machine(after["id"])
        assert (machine.power_state(), has_marker(machine.disks()["data"], 7)) == ("RUNNING", True)


class OnBothHosts(Operation):
    def check(self, before, after):
        name = (after or before)["outputs"]["name"]
        for hypervisor in self.world.hypervisors.values():
            found = [each for each in self.listed(hypervisor.connection) if each.name().startswith(self.name)]
            expected = [] if self.verb == "delete" else [(name, 1, int(self.verb != "change"))]
            assert [(each.name(), each.isActive(), each.autostart()) for each in found] == expected

    def change(self):
        return {"autostart": False}


class Pool(OnBothHosts):
    def declare(self):
        self.stack.declare("StoragePool", self.name, target="kvm*", **self.naming())

    def listed(self, connection):
        return connection.listAllStoragePools()


class Network(OnBothHosts):
    def declare(self):
        given = {"mode": "BRIDGE", "bridge": "lxcbr0"}
        self.stack.declare("Network", self.name, target="kvm*", **given, **self.naming())

    def listed(self, connection):
        return connection.listAllNetworks()


class Image(Operation):
    def declare(self):
        self.source = self.world.blank(f"{self.name}.qcow2")
        write_marker(self.source, 3 if self.verb == "create" else 4)
        self.stack.declare("Image", self.name, target="kvm*", source=self.source, **self.naming())

    def check(self, before, after):
        for hypervisor in self.world.hypervisors.values():
            copies = [path for path in hypervisor.files() if filecmp.cmp(path, self.source, shallow=False)]
            assert len(copies) == (self.verb == "create")


KINDS = {
    "vm": Machine,
    "shared": SharedMachine,
    "server": Server,
    "box": Box,
    "esx": EsxiMachine,
    "snapshot": Snapshot,
    "flavor": Flavor,
    "settings": Settings,
    **{"volume": Volume, "holder": Holder, "pool": Pool, "network": Network, "image": Image},
}
