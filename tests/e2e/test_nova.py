"""The whole life of a server and its flavor on the real Nova API, through the real CLI."""

import pytest

from support.stack import ref


@pytest.mark.full
@pytest.mark.parametrize(
    ("way", "cli", "host"), [("api", "newest", "cloud1@kvm1"), ("embedded", "oldest", "cloud1@local")]
)
def test_lifecycle(nova, new_stack, way, cli, host):
    def server():
        found = nova.server(created["id"])
        return found["status"], found["flavor"]["original_name"], found["flavor"]["vcpus"]

    stack, heir, usual = new_stack(way, cli), new_stack(way, cli), set(nova.flavors())
    stack.declare("Flavor", "small", host=host, name="small", vcpus=1, memory="256MiB", root_disk_size="1GiB")
    stack.declare("VirtualMachine", "web", host=host, flavor=ref("small.name"), image="debian", power_state="RUNNING")
    assert stack.preview().steps == {"small": ["create"], "web": ["create"]}
    assert (nova.guests(), set(nova.flavors())) == ({}, usual)
    stack.up()
    created = stack.state()["web"]
    assert (nova.guests(), server()) == ({created["outputs"]["name"]: created["id"]}, ("ACTIVE", "small", 1))

    # The lab's SQLite would give the last flavor's row number to the next, and Nova takes that for the same flavor.
    nova.call("POST", "/flavors", {"flavor": {"name": "later", "vcpus": 1, "ram": 64, "disk": 1}})
    usual.add("later")

    # A flavor that is redefined reaches its servers.
    stack.change("small", vcpus=2)
    assert "REBOOT: flavor small is redefined: Nova restarts it to resize it; vcpus 1 → 2" in stack.preview().told(
        "warning"
    )
    stack.up()
    assert server() == ("ACTIVE", "small", 2)

    nova.act(created["id"], "os-stop")
    assert "LIVE: powerState STOPPED → RUNNING" in stack.up("--refresh")
    assert server() == ("ACTIVE", "small", 2)

    heir.import_all({"Flavor": f"{host}/small", "VirtualMachine": f"{host}/{created['outputs']['name']}"})
    assert heir.preview().steps == {}
    stack.destroy()
    assert (nova.guests(), set(nova.flavors())) == ({}, usual)
    heir.refresh()
    assert heir.state() == {}
