"""Which guest is ours, and when it is gone."""

import shutil
import subprocess
import uuid

import pytest
from pulumi.runtime.proto import provider_pb2 as pb

from support.engine import Failed, Managed, provider, to_struct
from support.facts import facts_of


def clone_by_hand(local, machine, root):
    xml = machine.domain.XMLDesc().replace(machine.id, str(uuid.uuid4())).replace(machine.disks()["root"], root)
    return local.connection.defineXML(xml.replace(f"<name>{machine.domain.name()}<", "<name>clone<"))


@pytest.mark.parametrize("shares_its_disk", [False, True])
def test_a_clone_is_a_stranger(made, local, shares_its_disk):
    vm, machine = made(metadata={"tag": "and all"})
    root = machine.disks()["root"]
    clone = clone_by_hand(local, machine, root if shares_its_disk else shutil.copy(root, f"{local.pool_path}/clone"))
    assert vm.settled()
    vm.destroy()
    assert list(local.guests()) == ["clone"]
    assert clone.create() == 0


def test_deleting_an_imported_clone_leaves_the_original(made, local, settings):
    _, machine = made()
    clone_by_hand(local, machine, machine.disks()["root"])
    assert "is kept, since the guest" in Managed("VirtualMachine", {}, settings).adopt("local/clone").destroy().text
    assert machine.domain.create() == 0


def test_a_deletion_by_hand_is_found_and_mended(made, local):
    vm, machine = made(name="web")
    machine.domain.undefine()
    gone = vm.fork()
    assert vm.refresh()
    assert vm.id is None
    vm.up()
    assert local.guests() == {"web": vm.id}

    # Deleting what is gone succeeds, removes its disks, and spares the new guest of the same name.
    gone.destroy()
    assert local.machine(vm.id).domain.create() == 0
    vm.timeout = 0.1
    vm.destroy()
    assert local.files() == set()


def test_another_libvirt_under_the_same_name_knows_nothing(made, hypervisors):
    vm, _ = made()
    elsewhere = vm.fork()
    elsewhere.settings["hostSettings"]["libvirt"] = {"uri": hypervisors["kvm1"].uri}
    for call in (elsewhere.refresh, elsewhere.destroy):
        with pytest.raises(Failed, match="another machine"):
            call()
    assert vm.settled()


def test_a_guest_whose_definition_is_gone_is_not_absent(made, blank_image):
    vm, machine = made(powerState="RUNNING", image=blank_image())
    machine.domain.undefine()
    with pytest.raises(Failed, match="without a saved definition"):
        vm.refresh()


def test_a_name_that_is_taken_is_refused_with_the_import_command(made, declare, local):
    _, machine = made(name="web")
    with pytest.raises(Failed, match="pulumi import salt:index:VirtualMachine web local/web"):
        declare(name="web").up()
    assert local.guests() == {"web": machine.id}


def test_a_second_create_never_takes_the_first_ones_guest(made, local):
    vm, machine = made()
    vm.id, vm.inputs = None, {}
    assert "was made for this resource too" in vm.up().text
    assert set(local.guests().values()) == {machine.id, vm.id}
    assert vm.id != machine.id


@pytest.mark.parametrize("ending", ["up", "destroy"])
def test_a_guest_that_cannot_start_is_finished_or_removed(declare, local, blank_image, ending):
    # libvirt takes it for active, and finds its bridge missing only at the start.
    network = local.add_network("late", 3)
    subprocess.run(["ip", "link", "delete", "lab3"], check=True)
    vm = declare(image=blank_image(), nics=[{"network": "late"}], powerState=None, shutdownTimeout="0s")
    with pytest.raises(Failed, match=r"libvirt: .*lab3"):
        vm.up()
    assert list(local.guests().values()) == [vm.id]
    if ending == "up":
        network.destroy()
        network.create()
        vm.refresh()
        vm.up()
        assert local.machine(vm.id).power_state() == "RUNNING"
    vm.destroy()
    assert (local.guests(), local.files()) == ({}, set())


def test_a_wait_for_an_address_ends_at_its_limit(declare, local, blank_image):
    vm = declare(image=blank_image(), powerState="RUNNING", waitForIp=True)
    vm.timeout = 2
    with pytest.raises(Failed, match="IP address"):
        vm.up()
    assert local.machine(vm.id).power_state() == "RUNNING"


def test_the_older_of_two_entries_for_one_guest_is_not_deleted(made, local, settings):
    old, machine = made(name="web")
    new = Managed("VirtualMachine", {}, settings, "renamed").adopt("web")
    with provider(settings) as run:
        new.step(run, new.program, preview=False)
        old.delete(run)
    assert run.lines == [("warning", "not deleted, since another entry of this stack stands for the same thing")]
    assert local.guests() == {"web": machine.id}


def test_state_from_a_newer_provider_is_not_guessed_at(made, settings):
    vm, _ = made()
    facts_of(vm.outputs)["format"] += 1
    with provider(settings) as run, pytest.raises(Failed, match="upgrade the provider"):
        run.call("Delete", pb.DeleteRequest(id=vm.id, urn=vm.urn, properties=to_struct(vm.outputs)))
