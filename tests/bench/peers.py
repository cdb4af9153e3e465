"""Salt 3007's `virt` and Ansible's `community.libvirt`, on the same guests."""

import asyncio
import json
import os
import subprocess
from contextlib import contextmanager

from bench.guests import refresh
from bench.measuring import against_peer, alternating, timed
from lab import checkout, minion
from lab.services import Service
from pulumi_salt_provider.transport.choice import make_adapter
from pulumi_salt_provider.transport.dispatcher import Dispatcher
from support import calls
from support.master import salt, wait_for_minions


@contextmanager
def old_minion(fleet, hypervisor):
    (root := fleet.folder / "old").mkdir()
    virt = {"virt": {"connection": {"uri": hypervisor.uri}}}
    (root / "minion").write_text(json.dumps({**minion.SETTINGS, "id": "old", "root_dir": str(root), **virt}))
    program = [str(checkout.TOOLS / "salt/3007/bin/salt-minion"), f"--config-dir={root}", "--disable-keepalive"]
    service = Service(program, root / "log", lambda: minion.READY in service.output_since_start())
    service.start()
    try:
        wait_for_minions("old")
        yield "old"
    finally:
        service.stop()
        subprocess.run([checkout.TOOLS / "salt/3008/bin/salt-key", "-yd", "old"], check=True, capture_output=True)


def read_with_ansible(fleet, hypervisor):
    tools, names = checkout.TOOLS / "ansible/bin", list(hypervisor.guests())
    task = {
        "community.libvirt.virt": {"command": "get_xml", "name": "{{ item }}", "uri": hypervisor.uri},
        "loop": names,
    }
    settings = {"ansible_python_interpreter": str(tools / "python"), "ansible_pipelining": True}
    play = {"hosts": "localhost", "connection": "local", "gather_facts": False, "vars": settings, "tasks": [task]}
    (fleet.folder / "play.json").write_text(json.dumps([play]))
    done = subprocess.run(
        [tools / "ansible-playbook", fleet.folder / "play.json"],
        env={"PATH": "/usr/bin:/bin", "HOME": str(fleet.folder), "LC_ALL": "C.UTF-8"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.stdout.count("ok: [localhost] => (item=") == len(names), done.stdout[-2000:] + done.stderr


def others(fleet):
    stack, kvm1 = fleet.stack(100, ["kvm1"]), fleet.hypervisors["kvm1"]
    stack.up("--parallel=64")

    async def inventory():
        dispatcher = Dispatcher(adapter := make_adapter({}, os.environ))
        assert len((await calls.read(dispatcher, "kvm1", "inventory"))["guests"]) == 100
        await adapter.close()

    def full_info(minion):
        assert len(salt(minion, "virt.full_info", seconds=600)["vm_info"]) == 100

    with old_minion(fleet, kvm1) as old:
        times = alternating(lambda: timed(asyncio.run, inventory()), lambda: timed(full_info, old), is_slow=True)
    against_peer("read 100 guests, against Salt 3007's `virt.full_info`", *times)
    times = alternating(lambda: refresh(stack), lambda: timed(read_with_ansible, fleet, kvm1), is_slow=True)
    against_peer("refresh, 100 VMs, against Ansible's `community.libvirt`", *times)
