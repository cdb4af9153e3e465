"""What the provider relies on in a host, asked through Salt's loader."""

import asyncio

import pytest

from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.operations import APPLY, READ
from pulumi_salt_provider.transport.caller import new_item
from pulumi_salt_provider.transport.dispatcher import Dispatcher
from pulumi_salt_provider.transport.embedded import EmbeddedAdapter


@pytest.fixture
def send(settings):
    async def call(function, item):
        return await Dispatcher(EmbeddedAdapter(settings["hostSettings"])).call("local", function, item)

    return lambda function, item: asyncio.run(call(function, item))


def test_a_request_that_comes_again_is_not_done_again(made, send, local, other_image):
    vm, machine = made()
    intent = {"wanted": {"image": other_image}}
    ceiling = {"impact": "WIPE", "wipes": ["root"], "removes": []}
    rebuild = new_item("update", {"guest_id": vm.id, "intent": intent, "ceiling": ceiling})
    first = send(APPLY, rebuild)
    disks = machine.disks()
    assert send(APPLY, rebuild) == first
    assert machine.disks() == disks


def test_a_create_that_comes_again_makes_one_guest(send, local, lab):
    wanted = {"name": "web", "vcpus": 1, "memory": 256, "image": lab.image, "powerState": "STOPPED"}
    create = new_item("create", {"owner": "urn", "intent": {"wanted": wanted}})
    guest_id = send(APPLY, create)["guest"]["id"]
    assert send(APPLY, create)["guest"]["id"] == guest_id
    send(APPLY, new_item("confirm", {"guest_id": guest_id, "request": create["id"]}))
    with pytest.raises(HostError, match="already has a guest"):
        send(APPLY, create)
    assert (local.guests(), len(local.files())) == ({"web": guest_id}, 3)


def test_the_reading_function_cannot_write(made, send, local):
    vm, _ = made()
    with pytest.raises(HostError) as refusal:
        send(READ, new_item("delete", {"guest_id": vm.id, "settings": {}, "disposable": []}))
    assert (refusal.value.code, list(local.guests().values())) == (Code.FORBIDDEN, [vm.id])


def creating(**wanted):
    return new_item("create", {"owner": "urn", "intent": {"wanted": wanted}})


NEWER = {
    "teleport": new_item("teleport", {}),
    "inventory": new_item("inventory", {"colour": "red"}),
    "colour": creating(colour="red"),
    "disks.colour": creating(disks=[{"name": "data", "colour": "red"}]),
    "minion.install.channel": creating(minion={"install": {"channel": "next"}}),
    "that value of firmware": creating(firmware="COREBOOT"),
    "quiesce": new_item("create_snapshot", {"owner": "urn", "wanted": {"guest": "web", "quiesce": True}}),
    "swap": new_item("update_flavor", {"flavor_id": "1", "wanted": {"swap": 1}}),
    "portGroups.teaming": new_item("plan_host", {"host_intent": {"wanted": {"portGroups": {"lan": {"teaming": 1}}}}}),
}


@pytest.mark.parametrize("what", NEWER)
def test_what_a_newer_provider_asks_is_not_ignored(send, what):
    with pytest.raises(HostError, match=rf"too old for {what}\. .*pulumi-salt install"):
        send(APPLY, NEWER[what])
