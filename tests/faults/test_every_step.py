"""Rollbacks and container moves, killed before and after every write of their records, and quick creates."""

import itertools
import os
import signal
from contextlib import suppress

import pytest

from faults.faults import kill
from support.disks import blank, dying_image, has_marker, write_marker
from support.hypervisor import wait_until
from support.lxc import dying_archive
from support.stack import ref
from support.tripwires import Tripwires

ABRUPT = {"shutdown_timeout": "0s", "force_stop": True, "image_update_policy": "REBUILD", "vcpus": 1, "memory": "64MiB"}
UP = ("--parallel=64", "--continue-on-error")
pytestmark = pytest.mark.soak


def places(lab, stack, declare, change, fails):
    """By resource name. A first guest shows how often the change writes."""
    declare("probe")
    stack.up()
    change("probe")
    with Tripwires(lab) as wires:
        wires.arm("probe", -1, "before")
        stack.up(fails=fails)
        writes = wires.writes()["probe"]
    stack.destroy()
    stack.resources.clear()
    assert writes > 5
    return {f"at-{n}-{side}": (n, side) for n, side in itertools.product(range(writes), ("before", "after"))}


def kill_at(lab, stack, armed):
    with Tripwires(lab) as wires, (stack.folder / "struck.log").open("w+") as log:
        for name, place in armed.items():
            wires.arm(name, *place)
        cli = stack.start("up", "--yes", "--skip-preview", *UP, stdout=log, stderr=log, start_new_session=True)
        try:
            wait_until(lambda: len(wires.held()) == len(armed) or cli.poll() is not None, 150)
        finally:
            held, jobs = wires.held(), wires.jobs()
            print(wires.writes(), {name: place["steps"][3:6] for name, place in held.items()})
            print((stack.folder / "struck.log").read_text())
            with suppress(ProcessLookupError):
                os.killpg(cli.pid, signal.SIGKILL)
            kill(jobs)
            cli.wait()
            wires.release()
        assert held.keys() == armed.keys()
    stack.run("cancel", "--yes")
    return held


@pytest.mark.parametrize(("side", "host"), [("before", "kvm1"), ("after", "kvm1"), ("after", None)])
def test_a_create_that_confirms_its_own_guest(lab, new_stack, kvm1, kvm2, record_property, side, host):
    """Alone, since among many it would not be quick. One that is placed would next go to the emptier host."""
    stack, given = new_stack("api"), {"host": host, "image": lab.image, "power_state": "STOPPED", **ABRUPT}
    stack.declare("VirtualMachine", "probe", **given | {"host": "kvm2", "memory": "48MiB"})
    with Tripwires(lab) as wires:
        wires.arm("probe", -1, "before")
        stack.up()
        last = wires.writes()["probe"] - 1
    stack.declare("VirtualMachine", "quick", **given)
    assert "_confirm_if_quick" in kill_at(lab, stack, {"quick": (last, side)})["quick"]["steps"]
    stack.up()
    assert sorted((kvm1.guests() | kvm2.guests()).values()) == sorted(entry["id"] for entry in stack.state().values())
    stack.destroy()
    assert (kvm1.guests(), kvm1.files()) == ({}, set())
    record_property("struck", 1)


def test_a_machines_rollback(lab, new_stack, kvm1, tmp_path, record_property):
    stack, old, dying = new_stack("api"), blank(tmp_path / "old.qcow2"), dying_image(tmp_path / "dying.raw")

    def declare(name):
        stack.declare("VirtualMachine", name, host="kvm1", image=old, nics=[], rollback=True, **ABRUPT)

    def change(name):
        stack.change(name, image=dying, wait_for=["AGENT"])

    for name in (armed := places(lab, stack, declare, change, fails=True)):
        declare(name)
    stack.up(*UP)
    machines, files = [kvm1.machine(entry["id"]) for entry in stack.state().values()], kvm1.files()
    for name, machine in zip(armed, machines, strict=True):
        machine.domain.destroy()
        write_marker(machine.disks()["root"], 7)
        machine.domain.create()
        change(name)
    kill_at(lab, stack, armed)
    record_property("struck", len(armed))
    assert files <= kvm1.files()

    print(stack.up(*UP, fails=True))
    lost = [m for m in machines if not (m.power_state() == "RUNNING" and has_marker(m.disks()["root"], 7))]
    assert [machine.domain.name() for machine in lost] == []
    assert kvm1.files() == files


def test_a_containers_rollback(lab, new_stack, lxcs, tmp_path, record_property):
    stack, lxc, dying = new_stack("api"), lxcs["lxc1"], dying_archive(tmp_path / "dying.tar")

    def declare(name):
        stack.declare("Container", name, name=name, host="lxc1", template="busybox", rollback=True, **ABRUPT)

    def change(name):
        stack.change(name, template=None, image=dying, wait_for=["IPV4"])

    for name in (armed := places(lab, stack, declare, change, fails=True)):
        declare(name)
    stack.up(*UP)
    for name in armed:
        lxc.container(name).run("echo old >/marker")
        change(name)
    kill_at(lab, stack, armed)
    record_property("struck", len(armed))

    print(stack.up(*UP, fails=True))
    assert [name for name in armed if lxc.container(name).run("cat /marker") != "old"] == []
    assert lxc.files() == armed.keys()


@pytest.mark.parametrize("part", range(4))
def test_a_containers_move(lab, new_stack, lxcs, second_lxc, part, record_property):
    """In parts, since each volume takes its size of the lab's memory twice."""
    stack, lxc = new_stack("api"), lxcs["lxc1"]

    def declare(name):
        stack.declare("Volume", f"{name}_data", host="lxc1", size="300MiB", content_type="FILESYSTEM")
        mounts = [{"volume": ref(f"{name}_data.id"), "target": "/srv"}]
        stack.declare("Container", name, name=name, host="lxc1", template="busybox", mounts=mounts, **ABRUPT)

    def change(name):
        stack.change(name, host="kvm2")

    for name in (armed := dict(list(places(lab, stack, declare, change, fails=False).items())[part::4])):
        declare(name)
    stack.up(*UP)
    for name in armed:
        lxc.container(name).run("echo kept | tee /marker /srv/marker")
        change(name)
    kill_at(lab, stack, armed)
    record_property("struck", len(armed))

    stack.up(*UP)
    found = {name: second_lxc.container(name).run("cat /marker /srv/marker") for name in armed}
    assert (found, lxc.files(), stack.preview("--refresh").steps) == (dict.fromkeys(armed, "kept\nkept"), set(), {})
    stack.destroy("--parallel=64")
    assert second_lxc.files() == set()
