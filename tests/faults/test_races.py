"""Two stacks that want one name, forced replacements, and a crash in the middle of a repeated import."""

import os
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.engine import Failed, Managed
from support.hypervisor import wait_until
from support.master import api_settings
from support.stack import ref
from support.tripwires import Tripwires

STOPPED = {"vcpus": 1, "memory": "64MiB", "powerState": "STOPPED"}


@pytest.fixture
def places(lab, hypervisors, lxcs, esxi):
    """By kind: the resource, its program, and who can tell what the host has."""
    kvm1, lxc1 = hypervisors["kvm1"], lxcs["lxc1"]
    return {
        "vm": ("VirtualMachine", {"host": "kvm1", "image": lab.image}, kvm1.guests, kvm1.files),
        "box": ("Container", {"host": "lxc1", "template": "busybox"}, lxc1.names, lxc1.files),
        "esx": ("VirtualMachine", {"host": "esx1@kvm1", "image": esxi.description["image"]}, esxi.guests, esxi.files),
    }


@pytest.mark.parametrize(
    ("kind", "write"),
    [
        pytest.param(kind, write, marks=() if (kind, write) == ("box", 1) else pytest.mark.soak)
        for kind in ("vm", "box", "esx")
        for write in range(4)
    ],
)
def test_of_two_stacks_that_want_one_name_one_gets_it(lab, places, record_property, kind, write):
    resource, program, guests, files = places[kind]
    rivals = [Managed(resource, program | STOPPED | {"name": "web"}, api_settings(), name) for name in ("one", "two")]
    with ThreadPoolExecutor() as pool, Tripwires(lab) as wires:
        wires.arm("one", write, random.Random(write).choice(["before", "after"]))
        attempts = [pool.submit(rivals[0].up)]
        wait_until(wires.held)
        attempts.append(pool.submit(rivals[1].up))
        # The second may have to wait for the first.
        wait_until(lambda: attempts[1].done() or any("waiting" in status for status in rivals[1].statuses))
    record_property("struck", 1)
    (refusal,) = filter(None, (attempt.exception() for attempt in attempts))
    assert (type(refusal), "pulumi import" in str(refusal)) == (Failed, True), refusal
    (winner,) = (rival for rival in rivals if rival.id)
    assert (list(guests()), winner.settled()) == (["web"], True)
    winner.destroy()
    assert (list(guests()), files()) == ([], set())


@pytest.mark.full
@pytest.mark.parametrize("is_named", [False, True], ids=["generated", "fixed"])
def test_a_forced_replacement_replaces_or_refuses(lab, new_stack, hypervisors, lxcs, esxi, is_named):
    stack, stopped = new_stack("api"), {"vcpus": 1, "memory": "64MiB", "power_state": "STOPPED"}
    stack.declare("VirtualMachine", "vm", host="kvm1", image=lab.image, **stopped)
    stack.declare("VirtualMachine", "esx", host="esx1@kvm1", image=esxi.description["image"], **stopped)
    stack.declare("Container", "box", host="lxc1", template="busybox", **stopped)
    stack.declare("Flavor", "size", vcpus=1, memory="1GiB")
    stack.declare("Snapshot", "safe", host="kvm1", guest=ref("vm.id"))
    for name in stack.resources if is_named else ():
        stack.change(name, name=name)
    stack.up()
    for name in stack.resources:
        old = stack.state()[name]
        said = stack.up("--replace", old["urn"], fails=is_named)
        assert (stack.state()[name]["id"] == old["id"], "pulumi import" in said) == (is_named, is_named), said
    state, kvm1 = stack.state(), hypervisors["kvm1"]
    snapshots = kvm1.machine(state["vm"]["id"]).domain.snapshotListNames()
    for name, found in (
        ("vm", kvm1.guests()),
        ("esx", esxi.guests()),
        ("box", lxcs["lxc1"].names()),
        ("safe", snapshots),
    ):
        assert list(found) == [state[name]["outputs"]["name"]]
    stack.refresh("--expect-no-changes")
    stack.destroy()


@pytest.mark.parametrize(
    ("cli", "new_name"),
    [
        ("newest", "web"),
        *(pytest.param(*case, marks=pytest.mark.full) for case in [("oldest", "web"), ("newest", "www")]),
    ],
)
def test_a_crash_before_the_old_entry_of_an_import_is_deleted_costs_no_guest(lab, new_stack, local, cli, new_name):
    stack, given = new_stack(cli=cli), {"host": "local", "vcpus": 1, "memory": "64MiB", "image": lab.image, "nics": []}
    stack.declare("VirtualMachine", "web", name="web", power_state="STOPPED", **given)
    stack.up()
    guests, files = local.guests(), local.files()
    stack.resources = {new_name: stack.resources["web"] | {"options": {"import_": "local/web"}}}
    # The engine deletes last, and this one never gets an address.
    stack.declare("VirtualMachine", "slow", {"depends_on": [ref(new_name)]}, wait_for_ip=True, **given)
    run = stack.start("up", "--yes", "--skip-preview", stdout=subprocess.DEVNULL, start_new_session=True)
    wait_until(local.connection.listDomainsID)
    os.killpg(run.pid, 9)
    run.wait()
    stack.run("cancel", "--yes")
    assert stack.run("stack", "export").count(f'"id": "{guests["web"]}"') == 2

    local.connection.lookupByID(*local.connection.listDomainsID()).destroy()
    del stack.resources["slow"]
    stack.up()
    assert (guests.items() <= local.guests().items(), files <= local.files()) == (True, True)
    assert stack.run("stack", "export").count(f'"id": "{guests["web"]}"') == 1
