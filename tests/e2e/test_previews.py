"""Previews through a master, and what `pulumi-salt summary` makes of the real CLI's."""

import json
import os
import shutil
import subprocess

import pytest

from support.engine import Failed, Managed
from support.master import api_settings, json_from, recorded_events
from support.stack import ref


def summed_up(stack, *arguments):
    """The exit code, and the JSON."""
    preview = stack.start("preview", "--json", *arguments).communicate()[0]
    command = ["pulumi-salt", "summary", "--json"]
    done = subprocess.run(
        command, input=preview, cwd=stack.folder, env=stack.environment, capture_output=True, text=True
    )
    return done.returncode, json.loads(done.stdout)


def rows(summary):
    return [(row["resource"], row["host"], row["impact"], row["change"]) for row in summary["changes"]]


@pytest.mark.parametrize("cli", ["newest", pytest.param("oldest", marks=pytest.mark.full)])
def test_the_summary_misses_nothing(lab, new_stack, local, cli):
    stack, usual = new_stack("embedded", cli), {"host": "local", "vcpus": 1, "memory": "64MiB", "image": lab.image}
    stack.declare("VirtualMachine", "web", **usual, power_state="STOPPED", max_impact="REPLACE")
    stack.up()
    # It is replaced, and a dependant fails, so the old one waits for its deletion.
    stack.change("web", user_data="#!/bin/sh")
    stack.declare("VirtualMachine", "lb", **usual | {"image": "/missing"}, metadata={"web": ref("web.id")})
    stack.up(fails=True)
    code, summary = summed_up(stack)
    assert (code, len(summary["errors"])) == (1, 1)
    assert summary["errors"][0].startswith('lb: host "local": image: the host cannot read /missing')

    del stack.resources["lb"]
    pending = ("web", "local", "DELETE", "the old one of an earlier replacement is deleted")
    code, summary = summed_up(stack)
    assert (code, rows(summary), summary["warnings"], len(local.guests())) == (2, [pending], [], 2)

    for guest_id in local.guests().values():
        local.machine(guest_id).domain.setAutostart(False)
    code, summary = summed_up(stack, "--refresh")
    assert (code, rows(summary)) == (2, [pending, ("web", "local", "DRIFT", "changed by hand: autostart true → false")])


def test_new_guests_share_read_only_jobs_and_a_placed_one_names_its_host(api_stack, declare):
    for number in range(24):
        declare(f"vm{number}", "kvm1", name=f"vm{number}")
    declare("placed", None, placement={"target": "kvm2"})
    api_stack.environment["SALTAPI_USER"] = "reader"
    with recorded_events() as events:
        code, summary = summed_up(api_stack, "--parallel=32")
    assert (code, summary["errors"], summary["warnings"]) == (2, [], [])
    assert rows(summary)[0] == ("placed", "kvm2", "CREATE", "it is created")
    assert set(events.jobs_for("kvm1")) == {"pulumi_host.read"}
    assert len(events.jobs_for("kvm1")) <= 8


@pytest.mark.full
def test_new_guests_that_are_alike_are_validated_once_and_hide_no_other(api_stack, declare):
    for number in range(24):
        declare(f"vm{number}", "kvm1")
    with recorded_events() as events:
        assert len(api_stack.preview("--parallel=4").steps) == 24
    assert events.publishes("preview_create") == 1
    declare("odd", "kvm1", image="/nowhere.qcow2")
    assert "/nowhere.qcow2" in api_stack.run("preview", "--parallel=4", fails=True)


@pytest.mark.full
def test_a_move_leaves_what_depends_on_a_declared_address_alone(api_stack, declare, kvm2):
    declare(
        "db", "kvm1", nics=[{"network": "default", "ipv4": "192.0.2.10/24"}], disks=[{"name": "data", "size": "8MiB"}]
    )
    declare("web", "kvm1", metadata={"nic": ref("db.nics.0.ipv4")}, user_data=ref("db.ip_addresses.0"))
    assert api_stack.preview().steps == {"db": ["create"], "web": ["create"]}
    api_stack.up()
    api_stack.change("db", host="kvm2")
    assert api_stack.preview().steps == {"db": ["update"]}

    # Its data disk is kept, and is listed.
    before = api_stack.state()["db"]["outputs"]
    api_stack.change("db", host="kvm1", firmware="UEFI", max_impact="REPLACE")
    assert api_stack.preview().steps == {"db": ["replace"]}
    api_stack.up()
    (export := api_stack.folder / "export.json").write_text(api_stack.run("stack", "export"))
    (left,) = json_from("list", "--orphans", export)["leftovers"]
    assert (left["kind"], left["name"], left["owner"][-4:]) == ("kept disk", before["disks"][0]["path"], "::db")


@pytest.mark.full
def test_what_keeps_a_guest_from_moving_fails_the_preview(lab, managed, kvm1, kvm2):
    (vm := managed(name="web")).up()
    (snapshot := Managed("Snapshot", {"host": "kvm1", "guest": vm.id, "name": "safe"}, vm.settings)).up()
    with pytest.raises(Failed, match='it would lose the snapshot "safe"'):
        vm.preview(host="kvm2")
    snapshot.destroy()
    with pytest.raises(Failed, match='host "kvm2": image: the host cannot read /missing'):
        vm.preview(host="kvm2", image="/missing", maxImpact="WIPE")
    managed(name="web", host="kvm2").up()
    with pytest.raises(Failed, match='the new host has another guest named "web"'):
        vm.preview(host="kvm2")


def test_a_silent_host_gives_a_changed_guest_a_warning(lab, managed):
    (vm := managed(api_settings(responseTimeout="2s"), host="kvm2")).up()
    with lab.stopped("kvm2", "libvirtd"):
        assert vm.preview().lines == []
        for change in ({"vcpus": 2}, {"nics": [{"network": "default"}] * 2}):
            impact, warning = vm.preview(**change).lines
            assert (impact[1][:5], warning[0], warning[1][:31]) == (
                "LIVE:",
                "warning",
                "its host has not validated this",
            )


def test_an_image_on_the_masters_file_server_is_probed(lab, managed):
    shutil.copy(lab.image, "/srv/salt/probed.qcow2")
    try:
        with pytest.raises(Failed, match="1MiB is less than the image's 64MiB"):
            managed(image="salt://probed.qcow2", rootDiskSize="1MiB").preview()
        with pytest.raises(Failed, match=r"file server has no salt://probde.qcow2"):
            managed(image="salt://probde.qcow2").preview()
    finally:
        os.unlink("/srv/salt/probed.qcow2")


def test_a_forgotten_master_is_named_and_not_its_flavors(managed):
    for inputs in ({}, {"host": None}):
        (vm := managed(flavor="lab.tiny", **inputs)).up()
        vm.settings = {"hostSettings": {}}
        with pytest.raises(Failed, match=r"no master is set.*SALTAPI_URL"):
            vm.preview()
