"""The lab as the benchmarks use it."""

import copy
import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

from lab.client import Lab
from support.hypervisor import Hypervisor
from support.master import command, recorded_events
from support.stack import Stack

STARTING_AT_ONCE = 3


class Fleet:
    def __init__(self):
        self.lab, self.folder, self._numbers = Lab.current(), Path(tempfile.mkdtemp()), itertools.count()
        self._minions = {name: host for name, host in self.lab.hosts.items() if "libvirt_uri" in host}
        self.hypervisors = {name: Hypervisor(name, host) for name, host in self._minions.items()}
        plugin = self.folder / "pulumi-resource-salt"
        plugin.write_text(f"#!/bin/sh\nexec {sys.executable} {Path(__file__).with_name('floor.py')}\n")
        plugin.chmod(0o755)

    def stack(self, count, hosts, is_floor=False, checkpoints=False, **more):
        """The guests are declared host by host, which leaves the engine's few reads at once the fewest hosts."""
        environment = os.environ | {"PULUMI_SKIP_CHECKPOINTS": str(not checkpoints), "PULUMI_EXPERIMENTAL": "true"}
        stack = Stack(self.folder / f"stack{next(self._numbers)}", self.lab.pulumi["newest"], environment)
        given = {"flavor": "lab.tiny", "image": self.lab.image, "power_state": "STOPPED", **more}
        for number in range(count):
            stack.declare("VirtualMachine", f"vm{number}", host=hosts[number * len(hosts) // count], **given)
        return self.with_floor(stack) if is_floor else stack

    def with_floor(self, stack):
        """The same program and state, with the provider that does nothing."""
        twin = copy.copy(stack)
        twin.environment = stack.environment | {"PATH": f"{self.folder}:{stack.environment['PATH']}"}
        return twin

    def pair(self, count, hosts):
        """Ours and the floor's, both up."""
        stacks = self.stack(count, hosts), self.stack(count, hosts, is_floor=True)
        for stack in stacks:
            stack.up("--parallel=64")
        return stacks

    def publishes(self, work):
        with recorded_events() as events:
            work()
        return events.publishes()

    def master_seconds(self):
        """The CPU time of the master and salt-api so far."""
        daemons = [psutil.Process(int(Path(f"/var/run/salt-{name}.pid").read_text())) for name in ("master", "api")]
        seconds = 0
        for process in (*daemons, *(child for daemon in daemons for child in daemon.children(recursive=True))):
            with suppress(psutil.NoSuchProcess):
                seconds += sum(process.cpu_times()[:4])
        return seconds

    def clear(self):
        for name, hypervisor in self.hypervisors.items():
            hypervisor.clear()
            for kept in ("guests", "images", "cache"):
                shutil.rmtree(self.lab.folder / "hosts" / name / "var/lib/pulumi-salt" / kept, ignore_errors=True)

    def close(self):
        for hypervisor in self.hypervisors.values():
            hypervisor.connection.close()

    def grow_to(self, count):
        """Returns that many minions, each with a libvirt of its own."""

        def start(number):
            name, program = f"kvm{number}", [sys.executable, "-m", "lab.minion"]
            host = subprocess.Popen([*program, name, str(number + 1), self.lab.folder], stdout=subprocess.PIPE)
            return name, host

        numbers = range(len(self.hypervisors) + 1, count + 1)
        for first in range(0, len(numbers), STARTING_AT_ONCE):
            for name, host in list(map(start, numbers[first : first + STARTING_AT_ONCE])):
                self.hypervisors[name] = Hypervisor(name, json.loads(host.stdout.readline()))
        new = self.hypervisors.keys() - self._minions.keys()
        code, said = command("install", "--master-config", self.lab.master["config"], "kvm1", *new)
        assert code == 0, said
        self._minions = dict.fromkeys(self.hypervisors)
        return list(self.hypervisors)[:count]
