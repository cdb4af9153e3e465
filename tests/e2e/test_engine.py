"""What the real engine does to a provider: replacements, imports, crashes and refreshes."""

import json
import os
import signal
import subprocess

import psutil
import pytest

from lab.checkout import ROOT
from support.hypervisor import wait_until
from support.stack import ref, secret, without_master


@pytest.fixture
def declare(lab, local):
    def add(stack, resource="web", options=None, **inputs):
        defaults = {"host": "local", "vcpus": 1, "memory": "256MiB", "image": lab.image, "power_state": "STOPPED"}
        stack.declare("VirtualMachine", resource, options, **defaults | inputs)

    return add


def test_replacements_leave_exactly_the_new_machines(stack, declare, local):
    declare(stack, "drawn", flavor_update_policy="REPLACE")
    declare(stack, "fixed", flavor_update_policy="REPLACE", name="fixed")
    # Before a delete-first replacement, the engine probes this one with an unknown size.
    declare(stack, "dependant", flavor_update_policy="REPLACE", memory=ref("fixed.memory"))
    stack.up()
    before = stack.state()

    stack.change("drawn", vcpus=2)
    stack.change("fixed", vcpus=2)
    preview = stack.preview("--show-replacement-steps")
    assert preview.told("warning") == ["REPLACE: vcpus 1 → 2: flavorUpdatePolicy is REPLACE"] * 2
    assert set(preview.steps) == {"drawn", "fixed"}
    stack.up()
    after = stack.state()
    assert local.guests() == {entry["outputs"]["name"]: entry["id"] for entry in after.values()}
    assert {name for name in after if after[name]["id"] != before[name]["id"]} == {"drawn", "fixed"}
    assert after["drawn"]["outputs"]["name"] != before["drawn"]["outputs"]["name"]
    assert local.machine(local.guests()["fixed"]).sizes() == (2, 256)

    # A forced replacement calls no Diff. It must not hand back, and then delete, the old machine.
    stack.up("--replace", after["drawn"]["urn"])
    assert len(local.guests()) == 3
    assert after["drawn"]["id"] not in local.guests().values()
    assert "pulumi import" in stack.up("--replace", after["fixed"]["urn"], fails=True)
    assert local.guests()["fixed"] == after["fixed"]["id"]


@pytest.mark.parametrize("cli", ["newest", "oldest"])
def test_importing_a_managed_machine_again_does_not_delete_it(new_stack, declare, local, cli):
    stack = new_stack(cli=cli)
    declare(stack, name="web", metadata={"a": secret("hunter2")})
    stack.up()
    guests, files = local.guests(), local.files()

    stack.change("web", options={"import_": "local/web"})
    stack.up()
    assert (local.guests(), local.files()) == (guests, files)

    stack.resources = {"renamed": stack.resources["web"] | {"options": {"import_": "web"}}}
    assert "not deleted" in stack.up()
    assert (local.guests(), local.files()) == (guests, files)

    stack.change("renamed", options={})
    assert stack.preview().steps == {}
    assert "hunter2" not in stack.run("stack", "export")
    stack.destroy()
    assert (local.guests(), local.files()) == ({}, set())


@pytest.mark.full
def test_with_libvirt_stopped_refresh_fails_and_keeps_the_machine(lab, stack, declare, local):
    declare(stack)
    stack.up()
    before = stack.state()["web"]
    stack.change("web", vcpus=2)
    with lab.stopped("local", "libvirtd"):
        assert "libvirt does not answer" in stack.refresh(fails=True)
        assert stack.preview().steps == {"web": ["update"]}
        stack.up("--refresh", fails=True)
    assert stack.state()["web"]["outputs"] == before["outputs"]

    # Drift that no update could mend must not break a refresh; a deletion is found and mended.
    local.virsh("vol-resize", local.machine(before["id"]).disks()["root"], "2GiB")
    stack.change("web", root_disk_size="2GiB")
    stack.up("--refresh")
    local.virsh("vol-resize", local.machine(before["id"]).disks()["root"], "3GiB")
    assert "cannot shrink" not in stack.refresh()
    local.virsh("undefine", before["id"])
    stack.up("--refresh")
    assert list(local.guests().values()) == [stack.state()["web"]["id"]] != [before["id"]]


@pytest.mark.full
def test_after_the_cli_is_killed_during_a_create_up_ends_with_one_guest(stack, declare, local):
    declare(stack, power_state="RUNNING", wait_for_ip=True)
    cli = stack.start("up", "--yes", "--skip-preview", stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    wait_until(local.connection.listDomainsID)
    first, children = local.guests(), psutil.Process(cli.pid).children(recursive=True)
    (plugin,) = (child for child in children if "pulumi-resource-salt" in " ".join(child.cmdline()))
    cli.kill()
    cli.wait()
    wait_until(lambda: not plugin.is_running(), 10)
    for child in filter(psutil.Process.is_running, children):
        child.kill()

    stack.run("cancel", "--yes")
    stack.up()
    assert local.guests() == first
    assert stack.state()["web"]["id"] in first.values()
    stack.destroy()
    assert (local.guests(), local.files()) == ({}, set())


@pytest.mark.full
def test_ctrl_c_and_a_time_limit_keep_the_machine_in_the_state(stack, declare, local):
    declare(stack, power_state="RUNNING", wait_for_ip=True, nics=[])
    cli = stack.start("up", "--yes", "--skip-preview", start_new_session=True)
    next(line for line in cli.stdout if "waiting for an IP address" in line)
    os.killpg(cli.pid, signal.SIGINT)
    assert "cancelled while waiting for an IP address" in "".join(cli.communicate(timeout=60))
    assert [stack.state()["web"]["id"]] == list(local.guests().values())

    # The engine calls Update with no diff.
    stack.change("web", options={"custom_timeouts": {"update": "2s"}})
    assert "IP address" in stack.up(fails=True)
    stack.change("web", wait_for_ip=False)
    stack.up()
    assert not stack.state()["web"].get("initErrors")
    assert len(local.guests()) == 1


@pytest.mark.full
def test_an_alias_another_provider_and_ignore_changes_leave_the_machine_alone(stack, declare, local):
    stack.declare("Flavor", "size", name="size", vcpus=1, memory="256MiB")
    declare(stack, flavor=ref("size.name"), vcpus=None, memory=None)
    declare(stack, "dependant", metadata={"peer": ref("web.name")})
    stack.declare("get_flavor", "found", name="m1.large")
    stack.up()
    guests = local.guests()
    assert stack.outputs()["found"]["memory"] == "8GiB"

    stack.change("web", autostart=False)
    assert stack.preview().steps == {"web": ["update"]}

    web, options = stack.resources["web"], {"aliases": ["web"], "provider": ref("other"), "ignore_changes": ["vcpus"]}
    stack.resources = {"size": stack.resources["size"]}
    stack.change("size", vcpus=2, memory="512MiB")
    stack.declare("Provider", "other", max_impact="LIVE", host_settings={"libvirt": {"pool": "default"}})
    stack.resources["www"] = web | {"options": options}
    declare(stack, "dependant", metadata={"peer": ref("www.name")})
    stack.up()
    assert local.guests() == guests
    assert local.machine(stack.state()["www"]["id"]).sizes()[0] == 1


def test_the_plugin_serves_the_committed_schema(stack):
    served = json.loads(stack.run("package", "get-schema", str(ROOT / "venv/bin/pulumi-resource-salt")))
    assert served["resources"].keys() == json.loads((ROOT / "schema/schema.json").read_text())["resources"].keys()


def test_the_checkout_loads_as_a_plugin(stack):
    (stack.folder / "Pulumi.yaml").write_text(
        json.dumps(
            {"name": "test", "runtime": "python", "plugins": {"providers": [{"name": "salt", "path": str(ROOT)}]}}
        )
    )
    stack.declare("get_flavor", "found", name="m1.tiny")
    assert "from $PATH" not in stack.up()
    assert stack.outputs()["found"]["vcpus"] == 1


@pytest.mark.full
def test_the_demo_runs(local):
    done = subprocess.run([ROOT / "examples/quickstart/demo"], capture_output=True, text=True, env=without_master())
    assert done.returncode == 0, done.stdout + done.stderr
    for line in ("LIVE: vcpus 1 → 2", "vcpus: 2 => 3", "REBOOT: vcpus 3 → 2", "3 deleted"):
        assert line in done.stdout
    assert (local.guests(), local.files()) == ({}, set())


def test_delete_before_replace_waits_for_the_hosts_word(stack, local, lab):
    machine = {"host": "local", "vcpus": 1, "memory": "64MiB", "image": lab.image, "power_state": "STOPPED"}
    stack.declare("VirtualMachine", "web", {"delete_before_replace": True}, **machine, max_impact="REPLACE")
    stack.declare("Snapshot", "safe", host="local", guest=ref("web.id"))
    stack.up()
    guests = local.guests()
    stack.change("web", firmware="UEFI", image="/missing.qcow2")
    assert "so it is not deleted" in stack.up(fails=True)
    assert local.guests() == guests
    stack.change("web", image=lab.image)
    stack.up()
    (new,) = local.guests().values()
    assert (new in guests.values(), len(local.machine(new).domain.snapshotListNames())) == (False, 1)
