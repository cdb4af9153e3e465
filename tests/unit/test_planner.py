"""Properties of the planner, over seeded random guests."""

import itertools
import random

import pytest

from pulumi_salt_host.drivers.registry import DRIVERS
from pulumi_salt_host.plan.consent import problems
from pulumi_salt_host.plan.nics import match_nics
from pulumi_salt_host.plan.planner import plan_change
from pulumi_salt_host.plan.rules import Impact
from pulumi_salt_host.plan.unknowns import UNKNOWN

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


def plan(live, wanted, unknown=None, **intent):
    disks = [disk | {"path": f"/{disk['name']}"} for disk in live["disks"]]
    view = {"id": "", "properties": live | {"maxVcpus": 32, "maxMemory": 4096, "disks": disks}, "facts": FACTS}
    return plan_change(view, {"wanted": wanted, **intent}, DRIVERS["libvirt"].rules, unknown)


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
        changed = {name: UNKNOWN for name in wanted if wanted[name] != live[name]}
        assert plan(live, {}, changed, disposable=["a"]).impact >= plan(live, wanted, disposable=["a"]).impact


@pytest.mark.parametrize("seed", range(4))
def test_an_unknown_in_a_list_is_told_as_no_less_than_it_comes_to(seed):
    rng = random.Random(seed)
    for _ in range(500):
        live, name = random_guest(rng), rng.choice(["disks", "nics"])
        items = random_guest(rng)[name]
        for item, path in zip(items, rng.sample("abcd", len(items)), strict=True):
            # A file that the program also declares by its size could be known only from this guest's own outputs.
            if (
                name == "disks"
                and path not in [other["name"] for other in items if other is not item]
                and rng.random() < 0.5
            ):
                del item["size"]
                item["path"] = f"/{path}"
            if name == "nics":
                item |= {"ipv4": "192.0.2.1/24"} if rng.random() < 0.3 else {}
                item.pop("mac" if rng.random() < 0.5 else "", None)
        hidden = [{key: UNKNOWN if rng.random() < 0.3 else value for key, value in item.items()} for item in items]
        told, real = plan(live, {}, {name: hidden}, disposable=["a"]), plan(live, {name: items}, disposable=["a"])
        assert told.impact >= real.impact, (live[name], hidden, items)
        # The preview refuses only what is certain.
        assert problems(real, Impact.LIVE) or not problems(told, Impact.LIVE), (live[name], hidden, items)


@pytest.mark.parametrize(
    ("name", "added", "line"),
    [
        ("disks", {"name": "new", "path": UNKNOWN}, 'LIVE: disk "new" is added, at worst'),
        ("disks", {"name": "new", "size": UNKNOWN}, 'LIVE: disk "new" is added, at worst'),
        ("nics", {"name": "new", "network": UNKNOWN}, 'LIVE: NIC "new" is added, at worst'),
        ("nics", {"network": "y", "ipv4": UNKNOWN}, "REBOOT: nics[1].ipv4 is not known yet, at worst"),
    ],
)
def test_an_unknown_in_a_new_item_says_nothing_of_the_others(name, added, line):
    live = random_guest(random.Random(0)) | {"powerState": "RUNNING"}
    live |= {"disks": [{"name": "a", "size": 8}], "nics": [{"mac": "1", "network": "x"}]}
    assert plan(live, {}, {name: [*live[name], added]}, disposable=["a"]).describe().startswith(line)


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
