"""The faults. Each strikes while the operations are held, lets them go, and yields until both CLIs have ended."""

import os
import signal
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from support.hypervisor import wait_until
from support.master import frozen, minion_process, on_host, wait_for_minions

MINIONS = ("kvm1", "kvm2", "lxc1")
TIME_LIMIT = 45
OBJECTS = ("volume", "holder", "pool", "network", "image")
ON_MINIONS = ("vm", "shared", "box", "esx", "server", "snapshot", "settings", *OBJECTS)
# By name: the fault, and the kinds of resource that it can reach.
FAULTS = {}


def fault(*kinds):
    def enter(strike):
        FAULTS[strike.__name__] = contextmanager(strike), kinds or (*ON_MINIONS, "flavor")
        return strike

    return enter


def kill(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


@fault()
def kill_the_cli(world, wires, clis):
    kill(map(psutil.Process, (cli.pid for cli in clis)))
    wires.release()
    yield


@fault()
def kill_the_provider(world, wires, clis):
    children = [child for cli in clis for child in psutil.Process(cli.pid).children(recursive=True)]
    plugins = [child for child in children if "pulumi-resource-salt" in " ".join(child.cmdline())]
    assert len(plugins) == len(clis)
    kill(plugins)
    wires.release()
    yield


@fault()
def kill_the_cli_and_the_jobs(world, wires, clis):
    """Nobody is left to ask again."""
    kill([*map(psutil.Process, (cli.pid for cli in clis)), *wires.jobs()])
    wires.release()
    yield


@fault(*ON_MINIONS)
def kill_the_jobs(world, wires, clis):
    kill(wires.jobs())
    wires.release()
    yield


@fault(*ON_MINIONS)
def kill_the_minions(world, wires, clis):
    jobs = wires.jobs()
    for minion in MINIONS:
        world.lab.kill(minion, "salt-minion")
    kill(jobs)
    wires.release()
    for minion in MINIONS:
        world.lab.start(minion, "salt-minion")
    yield


@fault("vm", "shared", "esx", "snapshot", "settings", *OBJECTS)
def kill_the_hypervisor_daemons(world, wires, clis):
    for host in ("kvm1", "kvm2"):
        world.lab.kill(host, "libvirtd")
    with world.lab.stopped("local", "esxsim"):
        wires.release()
        yield
    for host in ("kvm1", "kvm2"):
        world.lab.start(host, "libvirtd")


def interrupt(clis, expected):
    for cli in clis:
        os.killpg(cli.pid, signal.SIGINT)
        wait_until(lambda cli=cli: expected in cli.log.read_text())


@fault()
def ctrl_c(world, wires, clis):
    interrupt(clis, "^C received; cancelling")
    # For the cancellation to reach the hosts.
    time.sleep(2)
    wires.release()
    yield


@fault()
def ctrl_c_twice(world, wires, clis):
    interrupt(clis, "^C received; cancelling")
    interrupt(clis, "^C received; terminating")
    wires.release()
    yield


@fault(*ON_MINIONS)
def restart_the_master(world, wires, clis):
    with world.lab.stopped("local", "salt-master"):
        wires.release()
    yield
    wait_for_minions(*MINIONS)


@fault()
def restart_salt_api(world, wires, clis):
    with world.lab.stopped("local", "salt-api"):
        wires.release()
        time.sleep(2)
    yield


@fault()
def expire_the_token(world, wires, clis):
    tokens = list(Path("/var/cache/salt/master/tokens").iterdir())
    assert tokens
    for token in tokens:
        token.unlink()
    wires.release()
    yield


@fault(*ON_MINIONS)
def drop_the_answers(world, wires, clis):
    wires.mute(wires.held())
    wires.release()
    yield


def stall(world, wires, processes):
    with ExitStack() as stack:
        for process in processes:
            stack.enter_context(frozen(process))
        wires.release()
        time.sleep(world.rng.uniform(5, 60))


@fault(*ON_MINIONS)
def stall_the_minions(world, wires, clis):
    stall(world, wires, [*(minion_process(world.lab, minion) for minion in MINIONS), *wires.jobs()])
    yield


@fault()
def stall_the_master(world, wires, clis):
    stall(world, wires, [psutil.Process(int(Path("/var/run/salt-master.pid").read_text()))])
    yield
    wait_for_minions(*MINIONS)


@fault("vm", "shared", "snapshot", *OBJECTS)
def stall_libvirt(world, wires, clis):
    pids = (on_host(world.lab, host, "/run/libvirtd.pid").read_text() for host in ("kvm1", "kvm2"))
    stall(world, wires, [psutil.Process(int(pid)) for pid in pids])
    yield


@fault("vm", "snapshot", "volume", "holder", "image")
def fill_the_pool(world, wires, clis):
    pool = world.hypervisors["kvm1"].pool_path
    before = os.statvfs(pool)

    def resize(blocks):
        subprocess.run(["mount", "-o", f"remount,size={blocks * before.f_frsize}", pool], check=True)

    resize(before.f_blocks - before.f_bfree)
    try:
        assert os.statvfs(pool).f_bavail == 0
        wires.release()
        yield
    finally:
        resize(before.f_blocks)


@fault(*ON_MINIONS)
def pass_the_time_limit(world, wires, clis):
    time.sleep(TIME_LIMIT)
    wires.release()
    yield
