"""Choosing hosts, draining them, and rolling a group."""

from collections import Counter

import pytest

from support.engine import Failed, Managed
from support.hypervisor import power_events
from support.master import IMPATIENT, api_settings, command, grain, json_from, wait_for_minions

HOSTS = ("kvm1", "kvm2")


@pytest.mark.full
def test_six_machines_end_up_three_and_three_and_are_listed(api_stack, declare, hypervisors, new_stack, tmp_path):
    for number in range(3):
        declare(f"web{number}", None, placement={"spread": "web"})
    said = api_stack.run("preview", fails=True)
    assert all(f'"{host}": it has "web' in said for host in HOSTS), said
    assert '"lxc1": it has no driver libvirt' in said

    api_stack.resources = {}
    for number in range(6):
        declare(f"vm{number}", None, placement={"target": "N@hypervisors"} if number % 2 else None)
    api_stack.declare("get_hosts", "hosts", target="kvm1")
    api_stack.up()
    state = api_stack.state()
    assert [len(hypervisors[host].guests()) for host in HOSTS] == [3, 3]
    for entry in state.values():
        assert "host" not in entry["inputs"]
        assert entry["id"] in hypervisors[entry["outputs"]["host"]].guests().values()
    assert [host["drivers"] for host in api_stack.outputs()["hosts"]["hosts"]] == [["nova"], ["esxi"], ["libvirt"]]
    assert api_stack.preview().steps == {}

    code, listed = command("list")
    assert (code, listed.count("::test::salt:index:VirtualMachine::vm")) == (0, 6), listed
    api_stack.run("state", "delete", "--yes", state["vm0"]["urn"])
    (tmp_path / "export").write_text(api_stack.run("stack", "export"), "utf-16")
    orphans = json_from("list", "--orphans", tmp_path / "export")
    assert ([guest["id"] for guest in orphans["guests"]], orphans["leftovers"]) == ([state["vm0"]["id"]], [])
    assert command("list", "--orphans", tmp_path / "export", "--import-file", tmp_path / "import")[0] == 0
    heir = new_stack("api")
    heir.run("import", "--yes", "--skip-preview", "--file", tmp_path / "import")
    assert [entry["id"] for entry in heir.state().values()] == [state["vm0"]["id"]]


@pytest.mark.full
def test_groups_hold_across_runs_and_only_a_host_that_answers_is_drained(lab, managed, hypervisors):
    def member(name, **placement):
        vm = managed(resource=f"dev/{name}", host=None, placement=placement)
        vm.up()
        return vm

    with grain("kvm2", "rack", "old"):
        first = member("first", target="G@rack:old", together="db", spread="web")
        assert member("second", together="db").outputs["host"] == first.outputs["host"] == "kvm2"
        assert member("third", spread="web").outputs["host"] == "kvm1"
        with pytest.raises(Failed, match="of memory free, and this needs 100TiB"):
            managed(host=None, memory="100TiB").preview()
        with pytest.raises(Failed, match=r"host: it does not match placement\.target"):
            managed(placement={"target": "G@rack:old"}).preview()
        assert first.settled()

    with lab.stopped("kvm2", "salt-minion"):
        impatient = first.fork()
        impatient.settings |= IMPATIENT
        assert not impatient.preview().changes
    wait_for_minions("kvm2")
    with pytest.raises(Failed, match='"kvm1", "kvm2": it does not match the target'):
        first.preview()
    told = first.up(placement={"target": "kvm1", "together": "db"})
    assert "host kvm2 → kvm1: it is migrated" in told.text
    assert "no longer matches" in told.text
    assert first.id in hypervisors["kvm1"].guests().values()
    assert first.settled()


def test_a_container_is_placed(lxcs):
    box = Managed("Container", {"template": "busybox", "powerState": "STOPPED"}, api_settings())
    box.up()
    assert (box.outputs["host"], lxcs["lxc1"].names()) == ("lxc1", {box.outputs["name"]})
    with pytest.raises(Failed, match='host "kvm1": the host has no LXC'):
        box.preview(host="kvm1")


@pytest.mark.full
def test_a_drained_guest_is_replaced_by_the_real_engine(api_stack, declare, hypervisors):
    declare("web", None, name="web", placement={"target": "kvm1", "spread": "web"}, host_update_policy="REPLACE")
    api_stack.up()
    first = hypervisors["kvm1"].guests()["web"]
    api_stack.change("web", placement={"target": "kvm2", "spread": "web"})
    (line,) = api_stack.preview().told("warning")
    assert line.startswith("REPLACE: host kvm1 → kvm2")
    assert "Replacements are not rolled" in line
    api_stack.up()
    assert (hypervisors["kvm1"].files(), list(hypervisors["kvm2"].guests())) == (set(), ["web"])
    assert hypervisors["kvm2"].guests()["web"] != first


@pytest.mark.full
def test_a_spread_group_is_restarted_one_at_a_time(api_stack, declare, hypervisors):
    api_stack.declare("Flavor", "size", name="size", vcpus=2, memory="256MiB")
    for name in ("a", "b"):
        flavor = {"$ref": "size.name"}
        declare(
            name, None, name=name, flavor=flavor, placement={"spread": "web"}, power_state="RUNNING", wait_for_ip=True
        )
    api_stack.up()
    api_stack.change("size", vcpus=1)
    with power_events(*(hypervisors[host] for host in HOSTS)) as events:
        assert api_stack.up().count('Rolled: one guest of the group "web" at a time') >= 2
    first, second = events[0][0], events[-1][0]
    assert events == [(first, "Stopped"), (first, "Started"), (second, "Stopped"), (second, "Started")]
    assert first != second
    api_stack.destroy()


@pytest.mark.full
def test_a_guest_that_does_not_come_back_stops_the_rest_in_later_runs_too(
    lab, api_stack, declare, hypervisors, tmp_path
):
    dead = tmp_path / "dead.raw"
    dead.write_bytes(bytes(2**20))
    for name in ("a", "b"):
        settings = {"wait_for_ip": True, "image_update_policy": "REBUILD", "shutdown_timeout": "5s", "force_stop": True}
        declare(name, None, name=name, placement={"spread": "web"}, power_state="RUNNING", **settings)
    api_stack.up()
    state = api_stack.state()
    for name in state:
        api_stack.change(name, options={"custom_timeouts": {"update": "15s"}}, image=str(dead))
    with power_events(*(hypervisors[host] for host in HOSTS)) as events:
        assert 'of the group "web" failed' in api_stack.up(fails=True)
        ((broken, _),) = Counter(name for name, _ in events).items()
        spared = ({*state} - {broken}).pop()
        assert "is not back from an earlier change" in api_stack.up("--target", state[spared]["urn"], fails=True)
        api_stack.up(fails=True)
        for name in state:
            api_stack.change(name, options={}, image=lab.image)
        api_stack.up()
    assert {name for name, _ in events} == {broken}
    assert api_stack.preview().steps == {}
