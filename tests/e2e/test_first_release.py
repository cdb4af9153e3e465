"""The first release's provider and host package, from this repository's history, beside today's."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from lab import master
from lab.checkout import ROOT
from lab.openstack.places import PASSWORD
from pulumi_salt_host import __version__
from support.facts import facts_of
from support.master import command, salt
from support.own_lab import run_in_lab
from support.stack import ref, secret

pytestmark = pytest.mark.full

RELEASE = "e8cbb3e"
_WRITE_PACKAGE = """
import pathlib, shutil
from pulumi_salt_provider.cli.synced_files import synced_files
shutil.rmtree("/srv/salt/_utils")
package, loaders = synced_files()
for name, text in (package | loaders).items():
    (path := pathlib.Path("/srv/salt", name)).parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
"""


@pytest.fixture
def released(tmp_path):
    """The variables under which the plugin is that release's."""
    archive = ["git", "-c", f"safe.directory={ROOT}", "-C", ROOT, "archive", RELEASE, "provider", "sdk/python"]
    subprocess.run(["tar", "-xC", tmp_path], input=subprocess.check_output(archive), check=True)
    return {"PYTHONPATH": str(tmp_path / "provider")}


def declare_every_kind(stack, lab, esxi, kvm, lxc):
    # The first release imports an image that way.
    esxi.become(copiesSparseDisks=True)
    small = {"flavor": ref("size.name"), "power_state": "STOPPED", "metadata": {"token": secret("hunter2")}}
    data = [{"name": "data", "size": "8MiB", "deletion_policy": "DELETE"}]
    stack.declare("Flavor", "size", vcpus=1, memory="64MiB", description="first")
    stack.declare("Flavor", "offer", host=f"cloud1@{kvm}", vcpus=1, memory="64MiB", description="first")
    stack.declare("VirtualMachine", "vm", host=kvm, image=lab.image, disks=data, **small)
    stack.declare("VirtualMachine", "esx", host=f"esx1@{kvm}", image=esxi.description["image"], disks=data, **small)
    stack.declare("VirtualMachine", "server", host=f"cloud1@{kvm}", image="debian", flavor="m1.tiny")
    stack.declare("Container", "box", host=lxc, template="busybox", **small)
    stack.declare("Snapshot", "safe", host=kvm, guest=ref("vm.id"), description="first")
    stack.declare("EsxiHost", "settings", host=f"esx1@{kvm}", ntp_servers=["first"], deletion_policy="RESTORE")


def change_every_kind(stack, text):
    for name in stack.resources.keys() & {"size", "offer", "safe"}:
        stack.change(name, description=text)
    for name in stack.resources.keys() & {"vm", "esx", "server", "box"}:
        stack.change(name, metadata={"text": text})
    stack.change("settings", ntp_servers=[text])
    assert stack.preview().steps == {name: ["update"] for name in stack.resources}
    stack.up()


def assert_all_is_gone(hypervisor, lxc, esxi, nova):
    assert (hypervisor.files(), lxc.files(), esxi.guests(), nova.guests()) == (set(), set(), {}, {})
    assert [name for name in nova.flavors() if name.startswith("offer")] == []


def test_its_stack_is_taken_over_with_an_empty_preview(stack, released, lab, local, lxc, esxi, nova, tmp_path):
    # That release reads no secure.yaml beside its file, and has one login for all.
    settings = json.loads(Path(os.environ["SALT_HOST_SETTINGS"]).read_text())
    cloud = settings["endpoints"]["cloud1"]
    entry = json.loads(Path(cloud["clouds_file"]).read_text())["clouds"][cloud.pop("flavor_cloud")]
    entry["auth"]["password"], cloud["clouds_file"] = PASSWORD, str(tmp_path / "clouds.yaml")
    Path(cloud["clouds_file"]).write_text(json.dumps({"clouds": {cloud["cloud"]: entry}}))
    (file := tmp_path / "settings.json").write_text(json.dumps(settings))
    today, stack.environment = stack.environment, stack.environment | released | {"SALT_HOST_SETTINGS": str(file)}
    declare_every_kind(stack, lab, esxi, "local", "local")
    stack.up()
    assert "stack" not in facts_of(stack.state()["vm"]["outputs"])

    stack.environment = today
    for arguments in ((), ("--refresh",)):
        preview = stack.preview(*arguments)
        assert (preview.steps, preview.lines) == ({}, [])
    change_every_kind(stack, "second")
    assert "stack" in facts_of(stack.state()["vm"]["outputs"])
    stack.destroy()
    assert_all_is_gone(local, lxc, esxi, nova)


@pytest.mark.parametrize("cli", ["oldest", "newest"])
def test_a_newer_sdk_takes_its_guests_over_from_the_default_provider_of_its_version(
    new_stack, released, lab, local, tmp_path, cli
):
    (about := tmp_path / "sdk/python/pulumi_salt-0.1.0.dist-info").mkdir()
    (about / "METADATA").write_text("Metadata-Version: 2.1\nName: pulumi_salt\nVersion: 0.1.0\n")
    stack = new_stack(cli=cli)
    today, stack.environment = (
        stack.environment,
        stack.environment | {"PYTHONPATH": f"{released['PYTHONPATH']}:{about.parent}"},
    )
    stack.declare("VirtualMachine", "vm", host="local", image=lab.image, vcpus=1, memory="64MiB", power_state="STOPPED")
    stack.up()
    before = stack.state()["vm"]

    stack.environment = today
    stack.up()
    after = stack.state()["vm"]
    versions = [entry["provider"].split("::")[-2] for entry in (before, after)]
    assert versions == ["default_0_1_0", f"default_{__version__.replace('.', '_')}"]
    assert [after["id"], *local.guests().values()] == [before["id"]] * 2


def test_its_provider_works_with_todays_host_package(new_stack, released, lab, kvm1, lxcs, esxi, nova):
    stack = new_stack("api")
    stack.environment |= released
    declare_every_kind(stack, lab, esxi, "kvm1", "lxc1")
    stack.up()
    change_every_kind(stack, "second")
    assert stack.preview("--refresh").steps == {}
    stack.destroy()
    assert_all_is_gone(kvm1, lxcs["lxc1"], esxi, nova)


def test_its_host_package_works_with_todays_provider(request, released, lab):
    if "LAB_IS_OWN" not in os.environ:
        # That package needs libvirt-python in Salt's own Python. The lab's Salt 3006 has it, but not Nova's client.
        pytest_there = ["pytest", "-p", "no:cacheprovider", request.node.nodeid]
        run_in_lab(["fleet", "esxi"], pytest_there, LAB_IS_OWN="1", LAB_SALT="3006")
        return
    new_stack, kvm1, lxcs, esxi = map(request.getfixturevalue, ("new_stack", "kvm1", "lxcs", "esxi"))
    subprocess.run([sys.executable, "-c", _WRITE_PACKAGE], env=os.environ | released, check=True)
    for function in ("fileserver.update", "fileserver.clear_file_list_cache"):
        subprocess.run([master.program("salt-run"), function], check=True)
    for minion in ("kvm1", "kvm2", "lxc1"):
        salt(minion, "saltutil.sync_all", seconds=120)
    assert "the package is not that of this provider" in command("doctor", "kvm1")[1]

    stack = new_stack("api")
    declare_every_kind(stack, lab, esxi, "kvm1", "lxc1")
    del stack.resources["offer"], stack.resources["server"]
    stack.up()
    change_every_kind(stack, "second")
    assert stack.preview("--refresh").steps == {}
    stack.destroy()
    assert (kvm1.files(), lxcs["lxc1"].files(), esxi.guests()) == (set(), set(), {})

    # A stock master cannot write its file root, so root does that first.
    for arguments in (["install", "--to", "/srv/salt"], ["install"], ["doctor"]):
        code, said = command(*arguments)
        assert code == 0, said
