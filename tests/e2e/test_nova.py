"""The whole life of a server and its flavor on the real Nova API, through the real CLI."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab import master
from pulumi_salt_host.drivers.nova.servers import from_parts
from pulumi_salt_host.guests.carried_records import unpacked
from support.cloud_init import taken_apart
from support.engine import Failed, Managed
from support.guest_minion import CONFIG, salt_mounts
from support.master import accepted_keys, api_settings, salt
from support.nova import until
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


@pytest.mark.full
def test_a_server_makes_its_own_key_and_joins(nova, lxcs):
    """The lab's servers run no system, so a container runs what cloud-init would, and its output is the console."""
    programs = {
        master.program("salt-minion"): "/usr/local/bin/salt-minion",
        "/usr/bin/openssl": "/usr/local/bin/openssl",
    }
    mounts = [*salt_mounts(), *({"source": source, "target": target} for source, target in programs.items())]
    (box := Managed("Container", {"name": "box", "template": "busybox", "mounts": mounts}, api_settings())).up()
    inside, booted = lxcs["lxc1"].container("box"), [None]

    def boot():
        def new_user_data():
            server = "web" in (guests := nova.guests()) and nova.settled(guests["web"])
            return server and server["OS-EXT-SRV-ATTR:user_data"] != booted[-1] and server["OS-EXT-SRV-ATTR:user_data"]

        booted.append(until(new_user_data, "a new system"))
        (hook,) = taken_apart(booted[-1])[0]["text/cloud-boothook"]
        console = inside.run("PATH=$PATH:/usr/local/bin\n" + hook.replace(">/dev/console", ""))
        # Busybox lacks `install`, with which the hook leaves this to cloud-init.
        inside.run("sh /etc/salt/pulumi-salt-start >/start.log 2>&1")
        # The minion offers its key before the provider knows that.
        nova.print_on_console("web", console)

    def up_and_boot(**changes):
        with ThreadPoolExecutor() as pool:
            guest = pool.submit(boot)
            told = vm.up(**changes)
        guest.result()
        assert accepted_keys()["web"].split() == inside.run("cat /etc/salt/pki/minion/minion.pub").split()
        return told

    minion = {"grains": {"role": "a"}, "config": CONFIG}
    program = {"host": "cloud1@kvm1", "name": "web", "flavor": "m1.tiny", "image": "debian", "minion": minion}
    vm = Managed("VirtualMachine", program | {"imageUpdatePolicy": "REBUILD"}, api_settings())
    vm.timeout = 300  # Beside other labs, the minion needs over a minute to start and answer.
    up_and_boot()
    assert (salt("web", "grains.get", "role"), vm.outputs["minionId"], vm.settled()) == ("a", "web", True)
    assert [a["action"] for a in nova.call("GET", f"/servers/{vm.id}/os-instance-actions")["instanceActions"]] == [
        "create"
    ]
    assert "private" not in unpacked(from_parts(nova.server(vm.id)["metadata"]), "")["minionKey"]

    assert vm.up(minion=minion | {"grains": {"role": "b"}}).impact == "LIVE"
    with pytest.raises(Failed, match="a server gets its minion, with its id and masters, when it is made"):
        vm.preview(minion=minion | {"id": "www"})
    first = accepted_keys()["web"]
    box.up(powerState="STOPPED")
    shutil.rmtree(lxcs["lxc1"].path / "box/rootfs/etc/salt")
    box.up(powerState="RUNNING")
    assert up_and_boot(image="alpine").impact == "WIPE"
    assert (salt("web", "grains.get", "role"), accepted_keys()["web"] == first) == ("b", False)
    vm.destroy()
    assert accepted_keys() == {}
