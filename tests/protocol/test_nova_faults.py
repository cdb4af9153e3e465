"""What a real cloud does and a simple stand-in does not: it is slow, fails halfway, hides things and keeps others."""

import copy
import functools

import pytest

from pulumi_salt_host.core.files import file_name
from pulumi_salt_host.drivers.nova import waiting
from pulumi_salt_host.drivers.nova.disks import Disks
from pulumi_salt_host.drivers.nova.launching import Launching
from support.engine import Failed, Managed
from support.facts import facts_of
from support.nova import HOST, until

pytestmark = pytest.mark.full
POLL = r"GET /v2.1/servers/[0-9a-f-]{36}$"


def with_settings(endpoint_settings, **changes):
    settings = copy.deepcopy(endpoint_settings)
    endpoint = settings["hostSettings"]["endpoints"]["cloud1"]
    endpoint.update(changes)
    for name in [name for name, value in changes.items() if value is None]:
        del endpoint[name]
    return settings


@pytest.mark.parametrize("status", [502, 503, 504, 0])
def test_a_failed_poll_does_not_cost_the_server(server_of, nova, monkeypatch, status):
    vm = server_of()
    # More than one request is sent again for, and only once Nova has the server.
    before_polls(monkeypatch, lambda: nova.fail(POLL, status, count=5))
    vm.up()
    assert list(nova.guests().values()) == [vm.id]
    assert [method for method, path in nova.requests() if path.endswith("/servers")] == ["POST"]


def before_polls(monkeypatch, action):
    """Only once, since a create notes its volumes again when the server is built."""
    note_recorded, once = Disks.note_recorded, functools.cache(action)
    monkeypatch.setattr(Disks, "note_recorded", lambda *arguments: (note_recorded(*arguments), once()))


@pytest.mark.parametrize("lost", ["answer", "polls"])
def test_a_server_that_was_lost_sight_of_is_taken_up(server_of, nova, monkeypatch, lost):
    disks, nics = [{"name": "data", "size": "1GiB"}], [{"network": "back", "ipv4": "10.2.0.7/16"}]
    vm = server_of(disks=disks, nics=nics)
    with monkeypatch.context() as patch:
        if lost == "answer":
            nova.fail("POST /v2.1/servers$", 0, is_carried_out=True)
        else:
            patch.setattr(waiting, "_OUTAGE_SECONDS", 0)
            before_polls(patch, lambda: nova.fail(POLL, 503, count=4))
        with pytest.raises(Failed, match="may still be building it"):
            vm.up()
    (first,) = nova.guests().values()
    vm.up()
    assert (vm.id, len(nova.guests()), len(nova.volumes()), len(nova.ports())) == (first, 1, 1, 1)
    assert (vm.refresh(), vm.drift, vm.settled()) == (False, "", True)
    assert [volume["metadata"].keys() - {"attached_mode"} for volume in nova.volumes().values()] == [set()]


def test_a_server_that_cannot_be_read_once_it_is_built_is_kept(server_of, nova, monkeypatch):
    vm, build = server_of(disks=[{"name": "data", "size": "1GiB"}]), Launching._build
    with monkeypatch.context() as patch:
        patch.setattr(Launching, "_build", lambda *arguments: (build(*arguments), nova.fail(POLL, 503, count=4)))
        with pytest.raises(Failed, match="503"):
            vm.up()
    (first,) = nova.guests().values()
    vm.up()
    assert (vm.id, len(nova.guests()), len(nova.volumes())) == (first, 1, 1)
    assert (vm.refresh(), vm.drift, vm.settled()) == (False, "", True)


def test_what_a_create_has_made_before_its_server_is_used_again(server_of, nova):
    vm = server_of(disks=[{"name": "data", "size": "1GiB"}], nics=[{"network": "back", "ipv4": "10.2.0.7/16"}])
    nova.fail("POST /v2.1/servers$", 503)
    with pytest.raises(Failed, match="503"):
        vm.up()
    left = list(nova.volumes())
    assert vm.preview().changes
    vm.up()
    assert (list(nova.volumes()), [port["device_id"] for port in nova.ports()]) == (left, [vm.id])


def test_a_failed_build_takes_its_ports_and_blank_volumes_along(server_of, nova):
    nova.fail_next_spawn()
    with pytest.raises(Failed, match="Nova could not build it"):
        server_of(disks=[{"name": "data", "size": "1GiB"}], nics=[{"network": "back", "ipv4": "10.2.0.7/16"}]).up()
    assert (nova.guests(), nova.ports(), nova.volumes()) == ({}, [], {})


def test_a_new_nic_never_costs_a_security_group(server_of, nova):
    nics = [{"network": "default"}, {"network": "open"}]
    (vm := server_of(nics=nics[:1], securityGroups=["web"])).up()
    assert vm.up(nics=nics).impact == "LIVE"
    assert nova.groups_by_network(vm.id) == {"default": ["web"], "open": []}
    vm.up(securityGroups=["db"])
    # Also where the program leaves them to the server, and the one port that has them goes.
    del vm.program["securityGroups"]
    vm.up(nics=[{"network": "back"}, nics[1]])
    assert nova.groups_by_network(vm.id) == {"back": ["db"], "open": []}
    assert not [path for _, path in nova.requests() if path.endswith("/action")]

    (mixed := server_of(nics=nics, securityGroups=["web"])).up()
    assert nova.groups_by_network(mixed.id) == {"default": ["web"], "open": []}
    vm.destroy()
    mixed.destroy()
    assert nova.ports() == []


def test_a_member_boots_a_flavor_without_a_disk_only_from_a_volume(server_of, nova):
    nova.call("POST", "/flavors", {"flavor": {"name": "diskless", "vcpus": 1, "ram": 64, "disk": 0}})
    vm = server_of(flavor="diskless")
    assert "Nova allows only with bootFromVolume" in vm.preview().text
    with pytest.raises(Failed, match="Only volume-backed servers are allowed"):
        vm.fork().up()
    with pytest.raises(Failed, match="rootDiskSize: its flavor has no disk"):
        vm.preview(bootFromVolume=True)
    vm.up(bootFromVolume=True, rootDiskSize="2GiB")
    assert (nova.server(vm.id)["image"], vm.settled()) == ("", True)


def test_a_volume_that_nova_lists_and_fails_to_attach_is_an_error(server_of, nova):
    (vm := server_of()).up()
    nova.fail_next_attachment()
    with pytest.raises(Failed, match="Nova could not attach the volume"):
        vm.up(disks=[{"name": "data", "size": "1GiB"}])
    vm.refresh()
    assert vm.outputs["disks"] == []
    vm.up()
    assert [volume["status"] for volume in nova.volumes().values()] == ["in-use"]


def test_an_image_that_glance_does_not_list_goes_by_its_id(server_of, nova):
    with pytest.raises(Failed, match='the cloud has no image "unlisted"'):
        server_of(image="unlisted").preview()
    (vm := server_of(imageUpdatePolicy="REBUILD")).up()
    assert vm.up(image=nova.image_id("unlisted")).impact == "WIPE"
    assert (nova.server(vm.id)["image"]["id"], vm.settled()) == (nova.image_id("unlisted"), True)


def test_a_server_that_is_deleted_softly_lets_go_of_its_volumes(server_of, nova):
    nova.delete_softly()
    volume = nova.description["volumes"][0]
    disks = [{"name": "data", "path": volume}, {"name": "scratch", "size": "1GiB", "deletionPolicy": "DELETE"}]
    (vm := server_of(disks=disks, maxImpact="REPLACE", nics=[{"network": "back", "ipv4": "10.2.0.7/16"}])).up()
    first = vm.id
    assert vm.up(configDrive=True).delete_first
    assert nova.server(first)["status"] == "SOFT_DELETED"
    assert ([a["server_id"] for a in nova.volume(volume)["attachments"]], len(nova.volumes())) == ([vm.id], 1)

    nova.call("DELETE", f"/servers/{vm.id}")
    until(lambda: nova.server(vm.id)["status"] == "SOFT_DELETED", "the deletion")
    with pytest.raises(Failed, match=f"a deleted server still has the volume .* delete --force {vm.id}"):
        server_of(disks=disks[:1]).preview()


def test_two_interfaces_are_one_cloud_and_only_flavors_need_an_administrator(server_of, nova, endpoint_settings):
    (vm := server_of()).up()
    machine = facts_of(vm.outputs)["machine"]
    vm.settings = with_settings(endpoint_settings, cloud="internal", flavor_cloud=None)
    assert (vm.settled(), facts_of(vm.outputs)["machine"]) == (True, machine)
    # As the first release knew it through that interface.
    project, internal = nova.server(vm.id)["tenant_id"], nova.description["url"].replace("127.0.0.1", "localhost")
    earlier = vm.fork()
    facts_of(earlier.outputs)["machine"] = file_name(f"{internal} {project}")
    nova.call("DELETE", f"/servers/{vm.id}")
    until(lambda: not nova.guests(), "the deletion")
    earlier.fork().destroy()
    assert (earlier.refresh(), earlier.id) == (True, None)
    assert (vm.refresh(), vm.id) == (True, None)
    with pytest.raises(Failed, match="Policy doesn't allow"):
        Managed("Flavor", {"host": HOST, "vcpus": 1, "memory": "64MiB"}, vm.settings).up()


def test_a_token_that_ends_during_a_build_is_renewed(server_of, nova, monkeypatch):
    before_polls(monkeypatch, lambda: nova.fail(POLL, 401))
    (vm := server_of()).up()
    assert nova.server(vm.id)["status"] == "ACTIVE"


def test_a_server_that_finds_no_host_leaves_nothing(server_of, nova):
    nova.call("POST", "/flavors", {"flavor": {"name": "huge", "vcpus": 1, "ram": 2**30, "disk": 1}})
    disks = [{"name": "own", "size": "1GiB"}, {"name": "data", "path": nova.description["volumes"][0]}]
    with pytest.raises(Failed, match="Nova could not build it: No valid host"):
        server_of(flavor="huge", disks=disks).up()
    assert (nova.guests(), nova.volumes(), nova.volume(disks[1]["path"])["status"]) == ({}, {}, "available")


def test_a_replacement_does_not_begin_with_the_loss_of_what_it_needs(server_of, nova):
    (vm := server_of(bootFromVolume=True, floatingIp="public", maxImpact="REPLACE")).up()
    (root,), (found,) = nova.volumes(), nova.neutron("GET", "/floatingips")["floatingips"]
    nova.neutron("PUT", f"/floatingips/{found['id']}", {"floatingip": {"port_id": None}})
    for change, reason in [
        ({"disks": [{"name": "old", "path": root}]}, "is deleted with the old server"),
        ({"floatingIp": found["floating_ip_address"]}, "is released with the old server"),
        ({"nics": [{"network": "default", "mac": vm.outputs["macAddresses"][0]}]}, "may outlive it"),
    ]:
        with pytest.raises(Failed, match=reason):
            vm.fork().up(configDrive=True, **change)
    assert (list(nova.guests().values()), list(nova.volumes()), len(nova.floating())) == ([vm.id], [root], 1)


def test_a_disk_that_another_server_has_taken_is_never_deleted(server_of, nova):
    (vm := server_of(nics=[], disks=[{"name": "data", "size": "1GiB", "deletionPolicy": "DELETE"}])).up()
    (path,) = nova.volumes()
    nova.call("DELETE", f"/servers/{vm.id}/os-volume_attachments/{path}")
    until(lambda: not nova.server(vm.id)["os-extended-volumes:volumes_attached"], "the detachment")
    (other := server_of(nics=[], disks=[{"name": "data", "path": path}])).up()
    assert f"the volume {path} is kept" in vm.up(disks=[]).text
    other.destroy()
    vm.up(metadata={"a": "b"})
    assert list(nova.volumes()) == [path]

    nova.act(vm.id, "shelve")
    until(lambda: nova.settled(vm.id)["status"] == "SHELVED_OFFLOADED", "the shelving")
    vm.refresh()
    with pytest.raises(Failed, match=r"disks: the provider cannot record .* a shelved server"):
        vm.up(powerState="STOPPED", disks=[{"name": "more", "size": "1GiB"}])
    vm.destroy()
    assert nova.guests() == {}
