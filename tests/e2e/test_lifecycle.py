"""The whole life of every resource, through the real CLI, on each way of reaching Salt."""

import pytest

from support.hypervisor import wait_until
from support.stack import ref

WAYS = [
    ("embedded", "newest", "local", "local"),
    # test_other_fleets.py runs this one on each Salt.
    ("api", "oldest", "kvm1", "lxc1"),
    ("master", "newest", "kvm2", "lxc1"),
]


@pytest.mark.full
@pytest.mark.parametrize(("way", "cli", "host", "lxc_host"), WAYS)
def test_lifecycle(lab, new_stack, hypervisors, lxcs, way, cli, host, lxc_host):
    stack, hypervisor, lxc = new_stack(way, cli), hypervisors[host], lxcs[lxc_host]
    stack.declare("Flavor", "small", vcpus=1, memory="256MiB", root_disk_size="128 mi")
    stack.declare(
        "VirtualMachine",
        "web",
        host=host,
        flavor=ref("small.name"),
        image=lab.image,
        nics=[{"network": "default"}],
        metadata={"role": "<web> & 'co'"},
        wait_for_ip=True,
    )
    stack.declare("Container", "box", host=lxc_host, flavor=ref("small.name"), template="busybox", name="box")
    assert stack.preview().steps == {"small": ["create"], "web": ["create"], "box": ["create"]}
    assert (hypervisor.guests(), lxc.names()) == ({}, set())

    stack.up()
    created = stack.state()["web"]
    name, machine = created["outputs"]["name"], hypervisor.machine(created["id"])
    assert hypervisor.guests() == {name: created["id"]}
    assert machine.run("hostname; nproc").split() == [name, "1"]
    assert machine.disk_size("root") == 128
    box = lxc.container("box")
    assert (box.run("hostname"), box.limits()) == ("box", (1, 256))
    box_pid = box.pid()
    wait_until(lambda: f"inet {created['outputs']['ipAddresses'][0]}/" in machine.run("ip address"))
    assert stack.preview().steps == {}

    # The flavor changes, and the machine follows in the same preview.
    machine.mark("root", "kept")
    boot_id, root = machine.boot_id(), machine.disks()["root"]
    stack.change("small", vcpus=2)
    preview = stack.preview()
    assert preview.steps == {"small": ["update"], "web": ["update"], "box": ["update"]}
    assert preview.lines == [("info", "LIVE: vcpus 1 → 2")] * 3
    stack.up()
    wait_until(lambda: machine.run("nproc") == "2")
    assert (machine.boot_id(), machine.disks()["root"], machine.marker("root")) == (boot_id, root, "kept")
    assert box.limits() == (2, 256)

    # Drift.
    (box.cgroup_file("memory.max") or box.cgroup_file("memory.limit_in_bytes")).write_text(str(2**27))
    hypervisor.virsh("setvcpus", name, 3, "--live", "--config")
    stack.refresh()
    assert stack.state()["web"]["inputs"]["vcpus"] == 3
    assert sorted(stack.preview().lines) == [
        ("info", "LIVE: memory 128MiB → 256MiB"),
        ("warning", "REBOOT: vcpus 3 → 2: CPUs cannot be removed while it runs"),
    ]
    stack.up()
    assert (machine.run("nproc"), machine.marker("root")) == ("2", "kept")
    assert machine.boot_id() != boot_id
    assert (box.limits(), box.pid()) == ((2, 256), box_pid)

    stack.declare("Snapshot", "safe", host=host, guest=ref("web.id"), name="safe", description="first")
    stack.up()
    assert machine.domain.snapshotListNames() == ["safe"]
    stack.refresh("--expect-no-changes")

    # Another stack takes all of it over, from the code that the import writes.
    flavor_name, heir = stack.state()["small"]["outputs"]["name"], new_stack(way, cli)
    ids = {"Flavor": flavor_name, "VirtualMachine": f"{host}/{name}", "Snapshot": f"{host}/{name}/safe"}
    heir.import_all(ids | {"Container": "box"})
    assert heir.state()["VirtualMachine"]["id"] == created["id"]
    assert heir.preview().steps == {}

    stack.destroy()
    assert (hypervisor.guests(), hypervisor.files(), lxc.files()) == ({}, set(), set())
    heir.refresh()
    assert heir.state() == {}
