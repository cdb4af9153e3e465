"""A create that ends soon after it was sent confirms its guest in the same job."""

import asyncio
import uuid

import pytest

from pulumi_salt_host.protocol.clock import later, read_clocks
from pulumi_salt_host.protocol.operations import APPLY
from pulumi_salt_provider.transport.caller import new_item
from pulumi_salt_provider.transport.choice import make_dispatcher
from support import calls

OWNER = "urn:pulumi:quick::test::salt:index:VirtualMachine::web"


@pytest.fixture
def create(lab, local, settings):
    def send(age, item=None, **known):
        """`age` is in seconds, and negative for one that is quick however slow this machine is."""
        wanted = {"name": uuid.uuid4().hex, "vcpus": 1, "memory": 64, "image": lab.image, "powerState": "STOPPED"}
        intent = {"wanted": wanted, "filled": ["name"], "secretPaths": [], "resource": OWNER}
        item = item or new_item("create", {"owner": OWNER, "intent": intent}, "libvirt") | {"known": known}
        answer = make_dispatcher(settings, {}).call("local", APPLY, item | {"sent": later(read_clocks(), -age)})
        guest = asyncio.run(answer)["guest"]
        return guest["id"], "unconfirmed" not in guest["facts"], item

    return send


def test_a_slow_one_is_left_for_the_next_create_to_take_up(create, local):
    noted = str(uuid.uuid4())
    assert create(60, notedId=noted)[:2] == (noted, False)
    guest_id, _, _ = create(-60)
    assert list(local.guests().values()) == [guest_id]


def test_a_quick_one_is_never_taken_for_its_replacement(create, local):
    old, new = (str(uuid.uuid4()) for _ in range(2))
    assert [create(-60, notedId=noted)[:2] for noted in (old, new)] == [(old, True), (new, True)]
    assert set(local.guests().values()) == {old, new}


def test_one_whose_answer_was_lost_is_found_by_its_copy_and_by_the_providers_note(create, local):
    noted, _, item = create(-60, notedId=str(uuid.uuid4()))
    assert create(-60, item)[:2] == (noted, True)
    assert create(-60, undelivered=noted, isNotedEarly=True)[:2] == (noted, False)
    assert list(local.guests().values()) == [noted]


def test_an_early_note_does_not_reopen_a_guest_that_another_machine_has_delivered(create, local, settings):
    noted, _, item = create(60, notedId=str(uuid.uuid4()))
    asyncio.run(calls.write(make_dispatcher(settings, {}), "local", "confirm", guest_id=noted, request=item["id"]))
    replacement, _, _ = create(60, undelivered=noted, isNotedEarly=True)
    assert sorted(local.guests().values()) == sorted([noted, replacement])
