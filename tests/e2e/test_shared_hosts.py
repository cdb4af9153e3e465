"""Hosts that stall, and two that share a pool."""

import os
import subprocess

import pytest

from support.disks import blank, by_hand, disk_xml, has_marker, write_marker
from support.engine import Failed, provider
from support.hypervisor import wait_until
from support.manual import example
from support.master import api_settings, frozen, minion_process, recorded_events, wait_for_minions
from support.shell import shell

DATA = [{"name": "data", "size": "8MiB", "deletionPolicy": "DELETE"}]


@pytest.fixture
def small(managed, tmp_path):
    usual = {"image": blank(tmp_path / "blank"), "nics": [], "shutdownTimeout": "0s", "forceStop": True}

    def make(**inputs):
        (vm := managed(**usual | inputs)).up()
        return vm

    return make


def impatient(vm):
    (copy := vm.fork()).settings = api_settings(responseTimeout="3s")
    return copy


def migrate_by_hand(vm, source, target, *options):
    source.virsh("migrate", "--live", "--persistent", "--unsafe", *options, vm.id, target.uri, "tcp://127.0.0.1")


@pytest.mark.parametrize("is_heard_first", [False, True])
def test_a_write_that_was_given_up_never_starts(lab, small, kvm1, is_heard_first):
    vm = small(powerState="RUNNING")
    before = kvm1.machine(vm.id).domain.ID(), kvm1.files()
    with provider(api_settings(responseTimeout="3s")) as run, recorded_events() as events:
        if is_heard_first:
            vm.fork().read(run, vm.id)
        outcome = "The change may still be under way" if is_heard_first else "Nothing was changed"
        with frozen(minion_process(lab, "kvm1")), pytest.raises(Failed, match=outcome):
            vm.delete(run)
        sent = {event["data"]["jid"] for event in events if "kvm1" in event["data"].get("minions", ())}
        wait_until(lambda: sent <= {event["data"]["jid"] for event in events if event["tag"].endswith("/ret/kvm1")})
    assert ("pulumi_host.apply" in events.jobs_for("kvm1")) == is_heard_first
    assert (kvm1.machine(vm.id).domain.ID(), kvm1.files()) == before


@pytest.mark.parametrize(
    "options", [["--undefinesource"], pytest.param([], marks=pytest.mark.full)], ids=["undefined", "left behind"]
)
def test_a_guest_that_may_be_on_a_silent_host_is_left_alone(lab, small, kvm1, kvm2, shared_pool, options):
    vm = small(storagePool="shared", powerState="RUNNING", disks=DATA)
    migrate_by_hand(vm, kvm1, kvm2, *options)
    files = set(shared_pool.iterdir())
    with frozen(minion_process(lab, "kvm2")):
        for call in (
            impatient(vm).refresh,
            impatient(vm).destroy,
            *[lambda: impatient(vm).up(vcpus=2)] * (not options),
        ):
            with pytest.raises(Failed, match='it may have been moved to "kvm2"'):
                call()
    wait_for_minions("kvm2")
    assert (set(shared_pool.iterdir()), kvm1.connection.listDomainsID()) == (files, [])
    vm.destroy()
    assert (kvm1.guests(), kvm2.guests(), list(shared_pool.iterdir())) == ({}, {}, [])


def test_a_disk_that_passes_to_a_guest_on_another_host_is_kept(small, kvm1, shared_pool):
    old = small(storagePool="shared", disks=DATA, powerState="RUNNING")
    path = old.outputs["disks"][0]["path"]
    with pytest.raises(Failed, match=r'on "kvm1" runs with .*; stop it'):
        small(host="kvm2", disks=[{"name": "data", "path": path}])
    old.up(powerState="STOPPED")
    small(host="kvm2", name="new", disks=[{"name": "data", "path": path}])
    assert 'is kept, since the guest "new" on "kvm2" uses it' in old.destroy().text
    assert list(map(str, shared_pool.iterdir())) == [path]


@pytest.mark.full
def test_a_guest_by_hand_on_another_host_keeps_its_files_even_while_that_is_silent(lab, small, kvm2, shared_pool):
    first, second = (small(storagePool="shared", disks=DATA) for _ in range(2))
    (image,), path = shared_pool.glob("*.img"), second.outputs["disks"][0]["path"]
    clone = f"{kvm2.pool_path}/clone"
    subprocess.run(["qemu-img", "create", "-qfqcow2", "-Fqcow2", "-b", image, clone], check=True)
    by_hand(kvm2, "other", disk_xml(clone) + disk_xml(path, "vdb"))
    first.destroy()
    with frozen(minion_process(lab, "kvm2")), pytest.raises(Failed, match='"kvm2" may use its files'):
        impatient(second).destroy()
    wait_for_minions("kvm2")
    second.destroy()
    assert set(map(str, shared_pool.iterdir())) == {str(image), path}


@pytest.mark.full
def test_other_hosts_are_asked_about_a_pool_that_none_shares_only_once(small):
    first, second = small(), small()
    first.destroy()
    with recorded_events() as events:
        second.destroy()
    assert (events.jobs_for("kvm2"), events.jobs_for("lxc1")) == ([], [])


@pytest.mark.full
def test_a_commit_cannot_reach_the_shared_image_and_the_manuals_backup_works(small, kvm1, tmp_path):
    web, sibling = small(name="web"), small()
    root = kvm1.machine(web.id).disks()["root"]
    write_marker(root, 7)
    web.up(powerState="RUNNING")
    kvm1.virsh("snapshot-create-as", "web", "usual", "--disk-only", "--no-metadata")
    with pytest.raises(AssertionError, match="Permission denied"):
        kvm1.virsh("blockcommit", "web", "vda", "--active", "--pivot")
    assert (has_marker(kvm1.machine(sibling.id).disks()["root"], 0), web.settled()) == (True, True)
    kvm1.virsh("blockcommit", "web", "vda", "--active", "--shallow", "--pivot")
    os.unlink(root.replace("qcow2", "usual"))

    script = example("guides/backups.md", "Copy a running VM's disk").replace("/backup/", f"{tmp_path}/")
    shell(script, tmp_path, os.environ | {"LIBVIRT_DEFAULT_URI": kvm1.uri})
    assert (kvm1.machine(web.id).disks()["root"], web.settled()) == (root, True)
    for vm in (web, sibling):
        vm.destroy()
    assert (kvm1.files(), has_marker(tmp_path / "web.qcow2", 7)) == (set(), True)
