"""Runs inside a guest with cgroup v2: takes a container through its limits, and prints what the kernel says."""

import json
import subprocess
import uuid
from pathlib import Path

from pulumi_salt_host.core.context import MinionContext
from pulumi_salt_host.core.task import Task
from pulumi_salt_host.drivers.lxc.driver import LxcDriver
from pulumi_salt_host.drivers.registry import DRIVERS
from pulumi_salt_host.guests import operations
from pulumi_salt_host.protocol.errors import HostError

context = MinionContext({}, {}, lambda key: None, bytes)
driver = LxcDriver(context, DRIVERS["lxc"])
seen = {}


def perform(operation, **arguments):
    return operation(
        driver, Task({"id": uuid.uuid4().hex, "timeout": None}, context.state_folder, lambda status: None), **arguments
    )


def change(impact="LIVE", **wanted):
    ceiling = {"impact": impact, "wipes": [], "removes": []}
    result = perform(operations.update, guest_id=guest["id"], intent={"wanted": wanted}, ceiling=ceiling)
    assert "failure" not in result, result


def cgroup():
    pid = subprocess.check_output(["lxc-info", "-pH", "box"], text=True).strip()
    return pid, Path("/sys/fs/cgroup" + Path(f"/proc/{pid}/cgroup").read_text().strip().removeprefix("0::"))


def look(moment):
    pid, folder = cgroup()
    files = ("cpu.max", "memory.max", "cpuset.cpus", "cpu.weight")
    seen[moment] = {"pid": pid, "limits": [(folder / name).read_text().strip() for name in files]}


first = {"name": "box", "image": "/root.tar", "vcpus": 1, "memory": 64, "cpuset": "0", "cpuShares": 512, "nics": []}
first["lxcConfig"] = ["lxc.apparmor.profile = unconfined"]
created = perform(operations.create, owner="test", intent={"wanted": first})
assert "failure" not in created, created
guest = created["guest"]
look("created")
change(vcpus=2, memory=128, cpuset="0-1", cpuShares=300)
look("changed")
change("REBOOT", powerState="STOPPED", forceStop=True, shutdownTimeout=0)
change(powerState="RUNNING")
look("restarted")

hold = ["lxc-attach", "box", "--", "/bin/dd", "if=/dev/zero", "of=/dev/shm/held", "bs=1M", "count=48"]
subprocess.run(
    ["lxc-attach", "box", "--", "/bin/sh", "-c", "mkdir -p /dev/shm; mount -t tmpfs shm /dev/shm"], check=True
)
subprocess.run(hold, check=True, capture_output=True)
try:
    change(memory=32)
except HostError as error:
    seen["refusal"] = error.message
look("refused")
seen["overflow"] = subprocess.run([*hold[:-1], "count=160"], capture_output=True).returncode
seen["events"] = (cgroup()[1] / "memory.events").read_text()
(cgroup()[1] / "memory.max").write_text(str(2**28))
seen["read"] = perform(operations.inventory)["guests"][guest["id"]]["properties"]
print(json.dumps(seen))
