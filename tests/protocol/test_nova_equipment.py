"""A server's volumes, addresses and snapshots, as Cinder, Neutron and Glance have them."""

import pytest

from support.engine import UNKNOWN, Failed, Managed, secret
from support.nova import HOST, until

pytestmark = pytest.mark.full


def sizes(nova):
    return sorted((volume["size"], volume["status"]) for volume in nova.volumes().values())


def fixed(nova):
    return sorted(each["ip_address"] for port in nova.ports() for each in port["fixed_ips"])


def test_a_root_volume_grows_and_goes_with_its_server(server_of, nova, endpoint_settings):
    (vm := server_of(bootFromVolume=True, name="db", disks=[{"name": "data", "size": "3GiB"}])).up()
    assert (nova.server(vm.id)["image"], sizes(nova), vm.settled()) == ("", [(1, "in-use"), (3, "in-use")], True)
    assert vm.up(rootDiskSize="30GiB").impact == "LIVE"
    assert vm.up(flavor="m1.small").impact == "REBOOT"
    assert vm.up(image=nova.image_id("debian")).impact == "LIVE"
    assert (sizes(nova), vm.settled()) == ([(3, "in-use"), (30, "in-use")], True)
    for change, reason in [
        ({"image": "alpine", "maxImpact": "WIPE"}, "cannot be rebuilt; set the policy to REPLACE"),
        ({"rootDiskSize": "2GiB"}, "a disk cannot shrink"),
        ({"bootFromVolume": False, "rootDiskSize": "20GiB"}, "REPLACE: bootFromVolume true → false"),
    ]:
        with pytest.raises(Failed, match=reason):
            vm.preview(**change)
    with pytest.raises(Failed, match="cannot revert a server that boots from a volume"):
        Managed("Snapshot", {"host": HOST, "guest": vm.id}, endpoint_settings).preview()
    heir = Managed("VirtualMachine", {}, endpoint_settings).adopt(f"{HOST}/db")
    assert (heir.program["bootFromVolume"], heir.settled()) == (True, True)
    data = vm.outputs["disks"][0]["path"]
    assert f"the volume {data} is kept" in vm.destroy().text
    until(lambda: sizes(nova) == [(3, "available")], "Nova to delete the root")


def test_data_disks_are_made_grown_kept_and_deleted(server_of, nova):
    data = {"name": "data", "size": "1GiB", "storagePool": "fast"}
    scratch = {"name": "scratch", "size": "2GiB", "deletionPolicy": "DELETE"}
    (vm := server_of(disks=[data])).up()
    assert vm.up(disks=[data | {"size": "4GiB"}, scratch]).impact == "LIVE"
    path = vm.outputs["disks"][0]["path"]
    assert (sizes(nova), nova.volume(path)["volume_type"]) == ([(2, "in-use"), (4, "in-use")], "fast")
    assert vm.settled()

    nova.call("DELETE", f"/servers/{vm.id}/os-volume_attachments/{path}")
    until(lambda: len(nova.server(vm.id)["os-extended-volumes:volumes_attached"]) == 1, "the detachment")
    assert vm.refresh()
    vm.up()
    assert (vm.outputs["disks"][0]["path"], len(nova.volumes())) == (path, 2)

    told = vm.up(disks=[])
    assert (told.impact, f"is kept at {path}" in told.text, sizes(nova)) == ("WIPE", True, [(4, "available")])
    vm.up(disks=[{"name": "back", "path": path}, scratch])
    vm.destroy()
    assert list(nova.volumes()) == [path]


def test_a_volume_outlives_its_server_and_passes_to_the_next(server_of, nova, endpoint_settings):
    program = {"host": HOST, "name": "data", "size": "1GiB", "storagePool": "fast", "image": "alpine"}
    (volume := Managed("Volume", program, endpoint_settings)).up()
    path = volume.outputs["path"]
    found = nova.volume(path)
    assert (found["name"], found["volume_image_metadata"]["image_name"], volume.settled()) == ("data", "alpine", True)
    (vm := server_of(disks=[{"name": "data", "volume": volume.id}], maxImpact="REPLACE")).up()
    assert volume.up(size="2GiB", name="other").impact == "LIVE"
    assert "passes to the new guest" in vm.up(configDrive=True).text
    found = nova.volume(path)
    assert (found["name"], found["size"], [a["server_id"] for a in found["attachments"]]) == ("other", 2, [vm.id])
    assert vm.settled()
    with pytest.raises(Failed, match="the volume is not deleted, since the guest"):
        volume.fork().destroy()

    # The note lives with the cloud. A restored backup has a copy of it.
    twin = nova.cinder("POST", "/volumes", {"volume": {"size": 1, "metadata": found["metadata"]}})["volume"]["id"]
    assert Managed("Volume", {}, endpoint_settings).adopt(f"{HOST}/other").outputs["path"] == path
    assert Managed("Volume", {}, endpoint_settings).adopt(f"{HOST}/{twin}").id != volume.id
    vm.destroy()
    nova.cinder("POST", f"/volumes/{path}/action", {"os-extend": {"new_size": 5}})
    until(lambda: nova.volume(path)["size"] == 5, "the growth")
    assert (volume.refresh(), volume.outputs["size"]) == (True, "5GiB")
    volume.destroy()
    assert list(nova.volumes()) == [twin]


def test_a_volume_whose_create_was_cut_short_is_made_once(nova, endpoint_settings):
    volume = Managed("Volume", {"host": HOST, "size": "1GiB"}, endpoint_settings)
    for change, reason in [({"shareable": True}, "shareable: in a cloud"), ({"size": "5MiB"}, "whole GiB")]:
        with pytest.raises(Failed, match=reason):
            volume.preview(**change)
    nova.fail("POST /v3/volumes$", 0, is_carried_out=True, service="volume")
    nova.fail("DELETE ", 503, count=4, service="volume")
    with pytest.raises(Failed, match="Cinder: HTTP 503"):
        volume.up()
    assert len(nova.volumes()) == 1
    volume.up()
    assert list(nova.volumes()) == [volume.outputs["path"]]


def test_fixed_addresses(server_of, nova):
    front = {"name": "front", "network": "default", "ipv4": "10.1.0.50/16", "mac": "52:54:00:00:00:07"}
    (vm := server_of(nics=[front, {"network": "open"}])).up()
    given = vm.outputs["ipAddresses"][1]
    assert (fixed(nova), vm.outputs["macAddresses"][0]) == (["10.1.0.50", given], front["mac"])
    nics = [front, {"network": "open", "ipv4": f"{given}/16"}, {"network": "back", "ipv4": "10.2.0.50/16"}]
    assert vm.up(nics=nics).impact == "LIVE"
    assert vm.preview(nics=UNKNOWN).impact == "REBOOT"
    assert vm.up(nics=[front | {"ipv4": "10.1.0.51/16"}, nics[2]]).impact == "REBOOT"
    assert (fixed(nova), vm.outputs["ipAddresses"], vm.settled()) == (["10.1.0.51", "10.2.0.50"],) * 2 + (True,)

    (port,) = (port for port in nova.ports() if port["mac_address"] == front["mac"])
    nova.neutron("PUT", f"/ports/{port['id']}", {"port": {"fixed_ips": [{"ip_address": "10.1.0.99"}]}})
    until(lambda: nova.server(vm.id)["addresses"]["default"][0]["addr"] == "10.1.0.99", "Nova to learn it")
    assert (vm.refresh(), vm.up().impact, fixed(nova)[0]) == (True, "REBOOT", "10.1.0.51")

    # Nova leaves the ports that it has not made, which would keep their addresses.
    nova.call("DELETE", f"/servers/{vm.id}")
    until(lambda: not nova.guests(), "the deletion")
    vm.refresh()
    vm.up()
    assert [port["device_id"] for port in nova.ports()] == [vm.id] * 2
    vm.destroy()
    assert nova.ports() == []


def test_floating_addresses(server_of, nova):
    (vm := server_of(nics=[{"network": "back"}, {"network": "default"}], floatingIp="public")).up()
    first = vm.outputs["floatingIpAddress"]
    assert (nova.floating(), vm.settled()) == ({first: vm.outputs["ipAddresses"][1]}, True)
    vm.up(nics=[{"network": "default", "ipv4": "10.1.0.49/16", "mac": "52:54:00:00:00:07"}])
    vm.up(nics=[{"network": "default", "ipv4": "10.1.0.50/16"}])
    assert nova.floating() == {first: "10.1.0.50"}

    (found,) = nova.neutron("GET", "/floatingips")["floatingips"]
    nova.neutron("PUT", f"/floatingips/{found['id']}", {"floatingip": {"port_id": None}})
    until(lambda: len(nova.server(vm.id)["addresses"]["default"]) == 1, "Nova to learn it")
    assert (vm.refresh(), vm.up().impact, nova.floating()) == (True, "LIVE", {first: "10.1.0.50"})
    with pytest.raises(Failed, match=f"floatingIp: the port .* has {first}"):
        server_of(floatingIp=first).preview()

    body = {"floatingip": {"floating_network_id": nova.networks()["public"]}}
    own = nova.neutron("POST", "/floatingips", body)["floatingip"]["floating_ip_address"]
    assert vm.preview(floatingIp=own).outputs["floatingIpAddress"] == UNKNOWN
    assert "is released" in vm.up(floatingIp=own, maxImpact="REPLACE", nics=[{"network": "default"}]).text
    assert vm.up(configDrive=True).delete_first
    assert nova.floating() == {own: vm.outputs["ipAddresses"][0]}
    del vm.program["floatingIp"]
    vm.up()
    assert (nova.floating(), "floatingIpAddress" in vm.outputs) == ({own: None}, False)
    vm.up(floatingIp=secret("public"))
    assert vm.outputs["floatingIpAddress"] == secret(next(iter(nova.floating().keys() - {own})))
    vm.destroy()
    assert nova.floating() == {own: None}


def test_a_snapshot_is_an_image_and_outlasts_a_rebuild(server_of, nova, endpoint_settings):
    (vm := server_of(name="web", userData="a", imageUpdatePolicy="REBUILD", userDataUpdatePolicy="REBUILD")).up()
    program = {"host": HOST, "guest": vm.id, "name": "safe", "description": "é" * 4000}
    (snapshot := Managed("Snapshot", program, endpoint_settings)).up()
    ((image_id, image),) = nova.images().items()
    assert (image["name"], image["description"], snapshot.settled()) == ("safe", "é" * 4000, True)
    assert Managed("Snapshot", {}, endpoint_settings).adopt(f"{HOST}/web/safe").id == snapshot.id

    vm.up(image="alpine")
    with pytest.raises(Failed, match=r'"safe" is from before a rebuild, .* Set image to what it was then'):
        vm.preview(restoreSnapshot="safe")
    with pytest.raises(Failed, match='the guest has no snapshot "save"'):
        vm.preview(restoreSnapshot="save")
    nova.fail_next_spawn()
    with pytest.raises(Failed, match="Nova failed in restoring the snapshot"):
        vm.up(restoreSnapshot="safe", image="debian")
    assert vm.up().impact == "WIPE"
    server = nova.server(vm.id)
    assert (server["status"], server["image"]["id"], vm.settled()) == ("ACTIVE", image_id, True)

    # From the image, and not from the snapshot that it ran last.
    vm.up(userData="b")
    assert nova.server(vm.id)["image"]["id"] == nova.image_id("debian")
    snapshot.destroy()
    assert nova.images() == {}
