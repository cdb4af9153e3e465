"""How the cost grows with the number of guests."""

import json
import statistics
import uuid

from bench import bare
from bench.measuring import against_floor, alternating, count, memory, ratio, report, spread, timed
from bench.without_cli import import_preview_and_refresh
from pulumi_salt_provider.transport.channel import Patience
from support.master import on_host, salt, wait_for_minions

HOSTS = ["kvm1", "kvm2"]
LEAN = """<domain type='qemu'>NAME<memory unit='MiB'>64</memory><os><type>hvm</type></os>
<devices><interface type='network'><source network='default'/></interface></devices></domain>"""


def preview(stack):
    return timed(stack.run, "preview", "--expect-no-changes")


def refresh(stack):
    return timed(stack.refresh, "--expect-no-changes")


def one(fleet):
    ours, floor = fleet.pair(1, HOSTS)
    against_floor("preview, 1 unchanged VM", *alternating(lambda: preview(ours), lambda: preview(floor)), 1.5)


def thousand(fleet):
    ours, floor = fleet.pair(1000, HOSTS)
    times = alternating(lambda: preview(ours), lambda: preview(floor), is_slow=True)
    against_floor("preview, 1,000 unchanged VMs", *times, 1.2)
    count("… its minion jobs", fleet.publishes(lambda: preview(ours)), 0)

    refreshes = (lambda stack=stack: refresh(stack) for stack in (floor, fleet.with_floor(ours), ours))
    idle, echoed, up = alternating(*refreshes)
    against_floor("refresh, 1,000 VMs on 2 hosts", up, idle, 1.8)
    against_floor("… our state, with the floor's provider", echoed, idle)
    count("… its jobs, for both hosts", fleet.publishes(lambda: refresh(ours)), 3)

    with fleet.lab.stopped("kvm2", "salt-minion"):
        (down,) = alternating(lambda: timed(ours.refresh, fails=True), is_slow=True)
    wait_for_minions("kvm2")
    more, wait = statistics.median(down) - statistics.median(up), Patience.response
    report("… with one host down", spread(down), spread(up), f"{more:+.1f} s", f"at most +{wait} s", more <= wait)


def creating(fleet):
    kvm1, first = fleet.hypervisors["kvm1"], fleet.stack(100, HOSTS[:1])
    jobs = fleet.publishes(first.up)
    template = bare.as_template(kvm1.machine(first.state()["vm0"]["id"]))

    def ours(*flags, checkpoints=False):
        fleet.clear()
        return timed(fleet.stack(100, HOSTS[:1], checkpoints=checkpoints).up, *flags)

    def floor(checkpoints=False):
        fleet.clear()
        engine = timed(fleet.stack(100, HOSTS[:1], is_floor=True, checkpoints=checkpoints).up)
        return engine + timed(bare.create, kvm1, template, fleet.lab.image, 100)

    usual, least, at_once = alternating(ours, floor, lambda: ours("--parallel=100"))
    against_floor("up, 100 new VMs", usual, least, 2)
    against_floor("… with `--parallel 100`", at_once, least, 1.3)
    times = alternating(lambda: ours(checkpoints=True), lambda: floor(checkpoints=True), is_slow=True)
    against_floor("… with checkpoints, as users run it", *times)
    count("… its jobs", jobs, 25)


def previewing(fleet):
    alike, named, floor = (fleet.stack(100, HOSTS[:1], is_floor=is_floor) for is_floor in (False, False, True))
    for name in named.resources:
        named.change(name, name=name)
    sides = (lambda stack=stack: timed(stack.run, "preview") for stack in (alike, named, floor))
    shared, apart, least = alternating(*sides)
    against_floor("preview, 100 new VMs, which their host validates", shared, least, 1.5)
    against_floor("… each with a name of its own", apart, least, 1.5)


def crowd(fleet):
    def create():
        fleet.clear()
        seconds = timed(fleet.stack(200, HOSTS).up, "--parallel=200")
        assert [(len(fleet.hypervisors[host].guests()), salt(host, "test.ping")) for host in HOSTS] == [(100, True)] * 2
        return seconds

    times = alternating(create, is_slow=True)
    report("up, 200 new VMs, `--parallel 200`", spread(*times), "", "no failure", "no failure", True)


def _fill(fleet, host, number):
    """With copies of a machine of ours: each has its definition, its two files and its record."""
    hypervisor, model = fleet.hypervisors[host], fleet.stack(1, [host])
    model.up()
    machine = hypervisor.machine(model.state()["vm0"]["id"])
    state = on_host(fleet.lab, host, "/var/lib/pulumi-salt")
    record, (image,) = (state / f"guests/libvirt/{machine.id}.json").read_text(), (state / "images").glob("*.json")
    entry = json.loads(image.read_text())
    for guest_id, root, seed in bare.copies(hypervisor, machine, number):
        copy = record.replace(machine.id, guest_id).replace(machine.disks()["root"], root)
        copy = copy.replace(machine.seed_path(), seed).replace("::vm0", f"::{uuid.uuid4()}")
        (state / f"guests/libvirt/{guest_id}.json").write_text(copy)
        entry["users"].append(root)
    image.write_text(json.dumps(entry))


def full_host(fleet):
    _fill(fleet, "kvm1", 0)
    _fill(fleet, "kvm2", 4999)
    empty, full = (fleet.stack(1, [host]) for host in HOSTS)
    # Its first deletion reads every file, and later ones only those that have changed.
    first = [timed(full.up), timed(full.destroy)]
    up_full, down_full, up_empty, down_empty = alternating(
        *(lambda work=work: timed(work) for work in (full.up, full.destroy, empty.up, empty.destroy))
    )
    against_floor("up, 1 VM on a host with 5,000, against one with 1", up_full, up_empty, 1.2)
    against_floor("destroy, the same", down_full, down_empty, 1.2)
    against_floor("… the host's first deletion", first[1:], down_empty)


def ten_thousand(fleet):
    sizes = dict(zip(HOSTS, (1000, 10_000), strict=True))
    ids = {h: [bare.define(fleet.hypervisors[h], LEAN).UUIDString() for _ in range(n)] for h, n in sizes.items()}
    runs = alternating(*(lambda host=host: import_preview_and_refresh(host, ids[host]) for host in HOSTS), is_slow=True)
    (small, _), (large, peaks) = (zip(*side, strict=True) for side in runs)
    growth = ratio(large, small)
    work = "provider CPU, 10,000 guests against 1,000"
    report(work, spread(large), spread(small), f"{growth:.1f} times", "at most 11", growth <= 11)
    memory("… its peak memory", peaks, 300)
