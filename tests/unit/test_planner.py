"""Properties of the planner, over seeded random guests."""

import itertools
import random

import pytest

from pulumi_salt_host.drivers import RULES
from pulumi_salt_host.plan.consent import problems
from pulumi_salt_host.plan.nics import match_nics
from pulumi_salt_host.plan.planner import plan_change
from pulumi_salt_host.plan.rules import Impact

FACTS = {"seeded": True, "freePorts": 8, "freeMemorySlots": 8, "ownDisks": list("abc")}
CHOICES = {
    "vcpus": [1, 2, 32],
    "memory": [256, 512, 600],
    "rootDiskSize": [64, 128],
    "ephemeralDiskSize": [0, 8, 16],
    "name": ["a", "b"],
    "image": ["/a", "/b"],
    "userData": ["a", "b"],
    "firmware": ["BIOS"] * 9 + ["UEFI"],
    "powerState": ["RUNNING", "STOPPED", "PAUSED"],
    "metadata": [{}, {"a": "b"}],
}


def random_guest(rng):
    return {name: rng.choice(values) for name, values in CHOICES.items()} | {
        "nics": [{"mac": f"mac{n}", "network": rng.choice("xy")} for n in rng.sample(range(4), rng.randrange(4))],
        "disks": [{"name": name, "size": rng.choice([8, 16])} for name in rng.sample("abc", rng.randrange(4))],
    }


def plan(live, wanted, unknown=(), **intent):
    disks = [disk | {"path": f"/{disk['name']}"} for disk in live["disks"]]
    view = {"id": "", "properties": live | {"maxVcpus": 32, "maxMemory": 4096, "disks": disks}, "facts": FACTS}
    return plan_change(view, {"wanted": wanted, **intent}, RULES["libvirt"], unknown)


@pytest.fixture(params=range(4))
def pairs(request):
    rng = random.Random(request.param)
    found = []
    for _ in range(250):
        live, other = random_guest(rng), random_guest(rng)
        found.append((live, live | {name: other[name] for name in rng.sample(sorted(other), rng.randrange(1, 4))}))
    return found


def test_a_guest_that_is_as_wanted_needs_nothing_in_any_order(pairs):
    for live, _ in pairs:
        assert plan(live, live | {"nics": live["nics"][::-1], "disks": live["disks"][::-1]}).steps == ()
        assert plan(live, {}).steps == ()


def test_no_data_is_lost_unless_the_program_says_so(pairs):
    plans = [plan(live, wanted) for live, wanted in pairs]
    losing = [found for found in plans if found.impact > Impact.REBOOT]
    assert losing
    assert all(problems(found, None) for found in losing)


def test_a_stopped_guest_is_never_rebooted(pairs):
    for live, wanted in pairs:
        assert plan(live | {"powerState": "STOPPED"}, wanted).impact is not Impact.REBOOT


def test_an_unknown_is_told_as_no_less_than_it_comes_to(pairs):
    for live, wanted in pairs:
        changed = [name for name in wanted if wanted[name] != live[name]]
        assert plan(live, {}, changed, disposable=["a"]).impact >= plan(live, wanted, disposable=["a"]).impact


def test_a_plan_is_within_its_own_ceiling_and_above_that_of_doing_nothing(pairs):
    for live, wanted in pairs:
        found = plan(live, wanted, disposable=["a"])
        assert found.beyond(found.ceiling).steps == ()
        if found.impact > Impact.LIVE:
            assert found.beyond(plan(live, live).ceiling).steps


def test_consent_to_one_wipe_is_no_consent_to_another():
    live = random_guest(random.Random(0)) | {"image": "/a", "disks": [{"name": "a", "size": 8}]}
    rebuild = plan(live, {"image": "/b"})
    assert plan(live, {"image": "/b", "disks": []}, disposable=["a"]).beyond(rebuild.ceiling).wipes == {"a"}


def test_nics_are_matched_by_what_they_are():
    live = [{"mac": "1", "network": "x"}, {"mac": "2", "network": "x", "name": "db"}, {"mac": "3", "network": "y"}]
    wanted = {"1": {"network": "x"}, "2": {"name": "db", "network": "y"}, "3": {"mac": "3", "network": "x"}}
    for order in itertools.permutations(wanted):
        assert tuple(nic["mac"] for nic in match_nics(live, [wanted[mac] for mac in order])) == order


def test_a_new_nic_with_a_name_does_not_take_an_unnamed_one():
    live = [{"mac": "1", "network": "x"}]
    assert match_nics(live, [{"name": "new", "network": "x"}, {"network": "x"}]) == [None, live[0]]
