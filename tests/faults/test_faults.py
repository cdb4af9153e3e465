"""One fault strikes many operations at once, in two stacks on the same hosts. Then `up` must mend all of it.

Each operation is held at a seeded point between two of its steps, which proves where the fault struck.
"""

import json
import os
import random
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from libvirt import VIR_DOMAIN_XML_INACTIVE as INACTIVE
from pyVmomi import vim

from faults.faults import FAULTS, TIME_LIMIT
from faults.operations import KINDS, WRITES
from support.engine import Managed
from support.hypervisor import wait_until
from support.master import accepted_keys, api_settings, json_from
from support.tripwires import Tripwires

SEED = int(os.environ.get("SOAK_SEED", "0"))
CHOSEN_KINDS = os.environ.get("SOAK_KINDS", " ".join(KINDS)).split()
PARALLEL = "--parallel=64"
QUICK = "kill_the_cli_and_the_jobs"
# Each driver and each verb at least once.
QUICK_OPERATIONS = (
    *(
        "vm-create",
        "vm-rebuild",
        "vm-migrate",
        "shared-delete",
        "box-upgrade",
        "box-migrate",
        "box-delete",
        "esx-create",
    ),
    *("server-create", "snapshot-create", "flavor-create", "settings-create"),
    *("volume-create", "holder-replace", "pool-create", "network-create", "image-create"),
)


class World:
    def __init__(self, lab, hypervisors, lxc, second_lxc, esxi, nova, shared_pool, new_stack, folder):
        self.nova, self.shared_pool, self.second_lxc = nova, shared_pool, second_lxc
        self.lab, self.lxc, self.esxi, self.folder = lab, lxc, esxi, folder
        self.hypervisors = {host: hypervisors[host] for host in ("kvm1", "kvm2")}
        self.stacks = self.staying, self.leaving = new_stack("api"), new_stack("api")
        self.images, self.vmdks = ([self.blank(f"{n}.{kind}") for n in "ab"] for kind in ("qcow2", "vmdk"))
        self.catalog = Path("/etc/salt/pki/master/pulumi-salt/flavors.json")

    def blank(self, name):
        subprocess.run(["qemu-img", "create", "-qf", name.partition(".")[2], self.folder / name, "8M"], check=True)
        return str(self.folder / name)

    def in_both(self, work):
        with ThreadPoolExecutor() as pool:
            return list(pool.map(work, self.stacks))

    def state(self):
        return {name: entry for state in self.in_both(lambda stack: stack.state()) for name, entry in state.items()}

    def guests(self):
        """The ids of machines and the names of containers, once for each host that has one."""
        machines = [
            found for host in (*self.hypervisors.values(), self.esxi, self.nova) for found in host.guests().values()
        ]
        return sorted([*machines, *self.lxc.names(), *self.second_lxc.names()])

    def files(self):
        files = {path for host in (*self.hypervisors.values(), self.esxi) for path in host.files()}
        files |= set(map(str, self.shared_pool.iterdir()))
        return {path.replace("-flat.vmdk", ".vmdk") for path in files} | self.lxc.files() | self.second_lxc.files()

    def time_servers(self):
        return list(self.esxi.read(self.esxi.host, "config.dateTimeInfo").ntpConfig.server)

    def set_time_servers(self, servers):
        config = vim.host.DateTimeConfig(ntpConfig=vim.host.NtpConfig(server=servers))
        self.esxi.manager("dateTimeSystem").UpdateConfig(config)

    def start_up(self, stack):
        log = stack.folder / "struck.log"
        with log.open("w") as file:
            cli = stack.start(
                "up", "--yes", "--skip-preview", PARALLEL, stdout=file, stderr=file, start_new_session=True
            )
        cli.log = log
        return cli


@pytest.fixture
def world(lab, hypervisors, lxcs, second_lxc, esxi, nova, shared_pool, new_stack, tmp_path):
    yield (made := World(lab, hypervisors, lxcs["lxc1"], second_lxc, esxi, nova, shared_pool, new_stack, tmp_path))
    # What a round that fails leaves on the master would fail the next.
    made.catalog.unlink(missing_ok=True)
    for hypervisor in made.hypervisors.values():
        hypervisor.remove_pools()


@pytest.fixture
def bystander(world):
    """Runs on the same host, from the same cached image."""
    program = {"host": "kvm1", "vcpus": 1, "memory": "64MiB", "image": world.images[0], "nics": []}
    (vm := Managed("VirtualMachine", program | {"shutdownTimeout": "0s"}, api_settings())).up()
    return vm


def guests_in(state):
    kinds = {"salt:index:VirtualMachine": lambda e: e["id"], "salt:index:Container": lambda e: e["outputs"]["name"]}
    return [kinds[entry["type"]](entry) for entry in state.values() if entry["type"] in kinds and entry.get("id")]


def strike(world, name, operations, rng):
    with Tripwires(world.lab) as wires:
        for operation in operations:
            writes = WRITES[operation.name.rpartition("-")[0]]
            wires.arm(operation.name, rng.randrange(writes), rng.choice(["before", "after"]))
        clis = [world.start_up(stack) for stack in world.stacks]
        try:
            wait_until(lambda: len(wires.held()) == len(operations) or any(cli.poll() is not None for cli in clis), 400)
            held = wires.held()
            assert held.keys() == wires.writes().keys(), (wires.writes(), [cli.log.read_text() for cli in clis])
            print(*(f"{resource}: in {' < '.join(place['steps'][:6])}" for resource, place in held.items()), sep="\n")
            with FAULTS[name][0](world, wires, clis):
                for cli in clis:
                    cli.wait(400)
        finally:
            for cli in clis:
                print(wires.writes(), cli.log.read_text())
                with suppress(ProcessLookupError):
                    os.killpg(cli.pid, 9)


@pytest.mark.parametrize(
    ("name", "copies"),
    [pytest.param(QUICK, 1, id="quick"), *(pytest.param(name, 2, marks=pytest.mark.soak, id=name) for name in FAULTS)],
)
def test_nothing_is_lost(world, bystander, record_property, name, copies):
    rng, operations = random.Random(f"{SEED} {name} {copies}"), []
    world.rng = rng
    for kind, _, verb in (key.partition("-") for key in WRITES):
        is_struck = (
            kind in FAULTS[name][1] and kind in CHOSEN_KINDS and (copies > 1 or f"{kind}-{verb}" in QUICK_OPERATIONS)
        )
        for copy in range(copies if kind == "vm" else 1) if is_struck else ():
            operations.append(KINDS[kind](world, f"{kind}-{verb}-{copy}", verb, is_named=rng.random() < 0.5))
    watched = world.hypervisors["kvm1"].machine(bystander.id)
    untouched = watched.domain.ID(), watched.domain.XMLDesc(INACTIVE), world.files()

    def set_time_limits(seconds):
        for resource in (resource for stack in world.stacks for resource in stack.resources.values()):
            limits = dict.fromkeys(("create", "update", "delete"), f"{seconds}s")
            resource["options"] = {"custom_timeouts": limits} if seconds and name == "pass_the_time_limit" else {}

    for operation in operations:
        operation.declare_before()
    set_time_limits(TIME_LIMIT)
    world.in_both(lambda stack: stack.up(PARALLEL))
    before = world.state()
    for operation in operations:
        if operation.verb != "create":
            operation.mark(before[operation.name])
        operation.declare_after()
    set_time_limits(TIME_LIMIT)

    strike(world, name, operations, rng)
    record_property("struck", len(operations))

    world.in_both(lambda stack: stack.run("cancel", "--yes"))
    assert set(guests_in(before)) & set(world.guests()) <= set(guests_in(world.state()))
    set_time_limits(None)
    print(*world.in_both(lambda stack: stack.up(PARALLEL)))
    after = world.state()
    assert (after.keys(), world.guests()) == (world.staying.resources.keys(), sorted([*guests_in(after), bystander.id]))
    for operation in operations:
        old, new = before.get(operation.name), after.get(operation.name)
        assert not (old and new) or (old["id"] == new["id"]) == operation.keeps_its_id()
        operation.check(old, new)
    assert world.staying.preview("--refresh").steps == {}

    world.staying.destroy(PARALLEL)
    kept = {path for one in operations for path in one.kept_files((before | after)[one.name])}
    assert (watched.domain.ID(), watched.domain.XMLDesc(INACTIVE), world.files() - kept) == untouched
    assert (world.guests(), accepted_keys(), kept - world.files()) == ([bystander.id], {}, set())
    assert not world.catalog.exists() or json.loads(world.catalog.read_text())["flavors"] == {}
    assert "settings-create-0" not in after or world.time_servers() == ["settings-create-0"]
    (world.folder / "export").write_text(world.staying.run("stack", "export"))
    listed = json_from("list", "--orphans", world.folder / "export")
    left = [each for each in listed["leftovers"] if "-create-" in each["owner"] or "-delete-" in each["owner"]]
    # A machine that is deleted with the stack keeps its disk too.
    kept_by_these = {
        path
        for one in operations
        if one.verb in ("create", "delete")
        for path in one.kept_files((before | after)[one.name])
    }
    assert {(each["kind"], each["name"]) for each in left} == {("kept disk", path) for path in kept_by_these}
    assert listed["objects"] == []
