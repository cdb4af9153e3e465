"""Salt 3007's `virt` and Ansible's `community.libvirt`, on the same guests."""

import json
import subprocess
from contextlib import contextmanager

from lab import checkout, minion
from lab.services import Service
from support.master import wait_for_minions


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
