"""Draining a host, bringing guests back, and upgrading with a way back."""

import json
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from lab import containers
from support.disks import blank, dying_image
from support.engine import Failed, Managed, provider
from support.facts import facts_of
from support.hypervisor import power_events, wait_until
from support.master import IMPATIENT, api_settings, command, json_from, wait_for_minions

PREFERRED = {"spread": "web", "spreadPolicy": "PREFERRED"}
ON_MASTER = Path("/etc/salt/pki/master/pulumi-salt")
SAMPLES = Path(__file__).parents[1] / "protocol/format_1_day_two"


@pytest.fixture(autouse=True)
def _forget_marks():
    yield
    for name in ("drained.json", "allocations.json"):
        (ON_MASTER / name).unlink(missing_ok=True)


def left_on(host):
    done = subprocess.run(["pulumi-salt", "drain", host, "--json"], capture_output=True, text=True)
    left = json.loads(done.stdout)["left"]
    assert done.returncode == bool(left), done.stderr
    return {each["name"]: each["owner"] for each in left}


@contextmanager
def client(addresses):
    """It asks each server all the time, and counts the rounds in which any answered, and those in which none did."""
    rounds, done = {True: 0, False: 0}, threading.Event()

    def answers(address):
        with suppress(OSError), socket.create_connection((address, 80), 2) as connection:
            return connection.recv(5) == b"hello"
        return False

    def ask():
        while not done.wait(0.2):
            rounds[any([*map(answers, addresses)])] += 1

    wait_until(lambda: all(map(answers, addresses)))
    (thread := threading.Thread(target=ask)).start()
    try:
        yield rounds
    finally:
        done.set()
        thread.join()
    wait_until(lambda: all(map(answers, addresses)), 20)


@pytest.mark.full
def test_one_of_two_hosts_is_drained_and_comes_back_under_a_client(lab, api_stack, declare, hypervisors):
    hosts = [hypervisors[host] for host in ("kvm1", "kvm2")]
    for name in ("web0", "web1"):
        running = {"power_state": "RUNNING", "wait_for_ip": True, "nics": [{"bridge": containers.BRIDGE}]}
        declare(name, None, name=name, placement={"spread": "web", "spread_policy": "PREFERRED"}, **running)
    api_stack.up()
    state = api_stack.state()
    for entry in state.values():
        machine = hypervisors[entry["outputs"]["host"]].machine(entry["id"])
        machine.run("setsid nc -ll -p 80 -e echo hello </dev/null >/dev/null 2>&1 &")
    ((leaving, _),) = hosts[0].guests().items()

    with client([entry["outputs"]["ipAddresses"][0] for entry in state.values()]) as rounds:
        code, said = command("drain", "kvm1")
        assert (code, state[leaving]["urn"] in said) == (1, True), said
        preview = api_stack.preview()
        assert preview.steps == {leaving: ["update"]}
        assert "LIVE: host kvm1 → kvm2: it is migrated" in preview.told("info")[0]
        api_stack.up()
        assert (left_on("kvm1"), hosts[0].files(), len(hosts[1].guests())) == ({}, set(), 2)

        with lab.stopped("kvm1", "salt-minion"):
            preview = api_stack.preview()
        assert (preview.steps, len(preview.told("warning"))) == ({}, 2)
        assert all("it shares its host with" in line for line in preview.told("warning"))
        wait_for_minions("kvm1")

        assert command("undrain", "kvm1")[0] == 0
        preview = api_stack.preview()
        assert (preview.steps, preview.told("warning")) == ({"web1": ["update"]}, [])
        api_stack.up()
    assert ([list(host.guests()) for host in hosts], rounds[False]) == ([["web1"], ["web0"]], 0)
    assert rounds[True] > 20
    assert (api_stack.preview().steps, api_stack.preview().lines) == ({}, [])


def test_a_drained_host_gets_nothing_and_a_group_returns_to_it(managed, kvm1, kvm2, tmp_path):
    def member(name, **inputs):
        return managed(
            resource=f"dev/{name}", name=name, image=image, **{"host": None, "placement": PREFERRED} | inputs
        )

    image = blank(tmp_path / "blank.qcow2")
    assert left_on("kvm1") == {}
    first, second = member("a"), member("b")
    first.up()
    with pytest.raises(Failed, match=r'(?s)set spreadPolicy to PREFERRED.*"kvm1": it is drained'):
        member("b", placement={"spread": "web"}).preview()
    assert 'it shares its host with "a"' in second.up().text
    assert "is drained for maintenance" in member("named", host="kvm1", placement=None).preview().text

    # The one that would move cannot, so the other does.
    assert command("undrain", "kvm1")[0] == 0
    kvm2.virsh("snapshot-create-as", second.id, "safe")
    told = second.preview()
    assert (told.changes, told.lines) == (False, [])
    assert "host kvm2 → kvm1: it is migrated. Rolled: one guest of the group" in first.up().text
    assert (list(kvm1.guests()), left_on("kvm1")) == (["a"], {"a": first.urn})
    assert "Its host is drained" in first.preview().text


def test_hosts_are_shown_with_their_room(lab, managed, tmp_path):
    managed(image=blank(tmp_path / "blank.qcow2"), vcpus=64).up()
    ON_MASTER.joinpath("drained.json").write_text((SAMPLES / "drained.json").read_text())
    (host,) = (each for each in json_from("hosts", "kvm1")["hosts"] if each["host"] == "kvm1")
    assert (host["drained"], host["drivers"], host["guestCount"]) == (True, ["libvirt"], 1)
    assert (host["vcpus"]["used"], host["memoryMiB"]["total"] - host["memoryMiB"]["free"]) == (64, 256)
    code, said = command("hosts", "kvm1", "lxc1")
    assert (code, "[━" in said, "kvm1" in said.partition("drained")[0]) == (0, True, True), said
    # It lacks the host package, so nothing tells that it has no guests.
    code, said = command("drain", "mail1")
    assert (code, "may still have guests" in said, "pulumi-salt install" in said) == (1, True, True), said


@pytest.mark.full
def test_a_silent_host_is_not_empty_and_its_guests_stay(lab, managed, tmp_path):
    vm = managed(host=None, image=blank(tmp_path / "blank.qcow2"), settings=api_settings(**IMPATIENT))
    vm.up()
    with lab.stopped(host := vm.outputs["host"], "salt-minion"):
        code, said = command("drain", host, "--response-timeout=5s")
        told = vm.preview()
    wait_for_minions(host)
    assert (code, "may still have guests" in said) == (1, True), said
    assert (told.changes, "its host is drained, but it stays there for now" in told.text) == (False, True)


@pytest.mark.full
def test_two_runs_do_not_take_the_same_room(managed, kvm1, kvm2, tmp_path):
    """Both have chosen their host before either has made anything."""
    size = json_from("hosts", "kvm2")["hosts"][0]["memoryMiB"]["total"] * 2 // 3
    machines = [managed(host=None, memory=f"{size}MiB", image=blank(tmp_path / f"{n}.qcow2")) for n in range(3)]
    with provider(api_settings()) as one, provider(api_settings()) as other:
        checked = [vm.check(run, vm.program, {}) for vm, run in zip(machines, (one, other), strict=False)]
        with ThreadPoolExecutor() as pool:
            made = pool.map(
                lambda vm, run, news: vm._write(run, "Create", news, False), machines, (one, other), checked
            )
            assert {outputs["host"] for outputs in made} == {"kvm1", "kvm2"}

    # What has ended no longer counts, and what another run is still making does.
    machines[0].destroy()
    stored = json.loads((SAMPLES / "allocations.json").read_text())
    assert "it is placed on" in machines[2].preview().text
    for allocation in stored["allocations"].values():
        allocation.update(host="kvm2" if kvm1.guests() else "kvm1", memory=size, began=time.time())
        del allocation["ended"]
    ON_MASTER.joinpath("allocations.json").write_text(json.dumps(stored))
    with pytest.raises(Failed, match="no host fits"):
        machines[2].preview()


@pytest.mark.full
def test_a_container_is_drained_to_another_minion(second_lxc, lxcs):
    hosts = {"lxc1": lxcs["lxc1"], "kvm2": second_lxc}
    program = {"name": "box", "template": "busybox", "placement": {"spread": "web"}, "waitForIp": True}
    assert left_on("kvm2") == {}
    (box := Managed("Container", program, api_settings())).up()
    hosts["lxc1"].container("box").run("echo kept >/marker")
    assert (command("undrain", "kvm2")[0], left_on("lxc1")) == (0, {"box": box.urn})
    assert box.up().impact == "REBOOT"
    assert (hosts["kvm2"].container("box").run("cat /marker"), hosts["lxc1"].files()) == ("kept", set())
    assert (box.outputs["host"], "away" in facts_of(box.outputs), box.settled()) == ("kvm2", False, True)


@pytest.mark.full
def test_a_dead_image_is_rolled_back_and_the_rest_of_its_group_is_untouched(api_stack, declare, hypervisors, tmp_path):
    names, hosts = ("a", "b", "c"), [hypervisors[host] for host in ("kvm1", "kvm2")]
    for name in names:
        safe = {"rollback": True, "image_update_policy": "REBUILD", "wait_for": ["AGENT"], "power_state": "RUNNING"}
        data = [{"name": "data", "size": "64MiB", "deletion_policy": "DELETE"}]
        declare(name, None, name=name, placement={"spread": "web", "spread_policy": "PREFERRED"}, disks=data, **safe)
    api_stack.up()
    machines = {n: hypervisors[e["outputs"]["host"]].machine(e["id"]) for n, e in api_stack.state().items()}
    for name, machine in machines.items():
        machine.mark("root", f"system of {name}")
        machine.mark("data", f"data of {name}")
        api_stack.change(name, image=dying_image(tmp_path / "dying.raw"))
    files = [host.files() for host in hosts]

    with power_events(*hosts) as events:
        said = api_stack.up(fails=True)
    assert "the rebuild is rolled back, and it runs its old system again" in said, said
    assert ("no root found" in said, len({name for name, _ in events})) == (True, 1), (said, events)
    for name, machine in machines.items():
        assert (machine.marker("root"), machine.marker("data")) == (f"system of {name}", f"data of {name}")
    assert [host.files() for host in hosts] == files

    for name in names:
        api_stack.change(name, image=api_stack.state()[name]["outputs"]["image"])
    with power_events(*hosts) as events:
        api_stack.up()
    assert (events, api_stack.preview("--refresh").steps) == ([], {})
