"""Guests that join the lab's master."""

import base64
import hashlib
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from lab import checkout, master
from pulumi_salt_host.protocol.keys import new_key_pair
from support.engine import Failed, Managed, provider
from support.guest_minion import CONFIG, salt_mounts, served
from support.master import KEYS, accepted_keys, api_settings, files_with, recorded_events, salt

SSH_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl"
MARK = "mark:\n  file.managed:\n    - name: /mark\n    - contents: {{ grains.role | yaml_encode }}\n"
FAIL = "broken-state:\n  test.fail_without_changes\n"


@pytest.fixture
def states():
    top, state = Path("/srv/salt/top.sls"), Path("/srv/salt/guest.sls")
    top.write_text("base:\n  'role:*':\n    - match: grain\n    - guest\n")
    state.write_text(MARK)
    subprocess.run([master.program("salt-run"), "fileserver.clear_file_list_cache"], check=True, capture_output=True)
    yield state
    top.unlink()
    state.unlink()


def public_half(private):
    done = subprocess.run(["openssl", "rsa", "-pubout"], input=private, capture_output=True, text=True, check=True)
    return done.stdout


def key_on_cd(machine):
    parts = Path(machine.seed_path()).read_bytes().partition(b"#cloud-config-archive")[2].partition(b"\0")[0]
    return base64.b64decode(re.search(r"echo (\S+) .*minion\.pem", yaml.safe_load(parts)[1]["content"])[1]).decode()


@pytest.mark.full
def test_a_container_joins_and_its_key_goes_with_it(lab, api_stack, lxcs, states):
    script = (
        f'echo "$@" >/installed-with; mkdir -p /usr/local/bin /etc/ssh\n'
        f"echo {SSH_KEY} >/etc/ssh/ssh_host_ed25519_key.pub\n"
        "ln -s /bin/true /usr/local/bin/ssh\n"
        f"ln -s {master.program('salt-minion')} /usr/local/bin/"
    )
    mounts = [{"source": m["source"], "target": m["target"], "read_only": True} for m in salt_mounts()]
    states.write_text(MARK + FAIL)
    with served(script) as (url, asked), recorded_events() as events:
        checksum = "sha256:" + hashlib.sha256(script.encode()).hexdigest()
        install = {"script_url": url, "script_checksum": checksum}
        minion = {"grains": {"role": "007"}, "config": CONFIG, "highstate": True, "install": install}
        api_stack.declare("Container", "box", name="box", template="busybox", mounts=mounts, minion=minion)
        said = api_stack.up(fails=True)
        assert 'its highstate failed in "broken-state"' in said, said
        states.write_text(MARK)
        api_stack.up()
    box, outputs = lxcs["lxc1"].container("box"), api_stack.state()["box"]["outputs"]
    assert (asked, box.run("cat /installed-with /mark")) == (["/bootstrap"], "-X stable 3008\n007")
    assert salt("box", "test.ping") is True
    assert (outputs["minionId"], outputs["sshHostKeys"], outputs["minionGrains"]["kernel"]) == (
        "box",
        [SSH_KEY],
        "Linux",
    )
    assert not [event for event in events if event["data"].get("act") == "pend" and event["tag"] == "salt/auth"]

    private = box.run("cat /etc/salt/pki/minion/minion.pem")
    assert accepted_keys() == {"box": public_half(private)}
    # The first line is the same in many keys.
    telltale = private.splitlines()[10]
    assert telltale not in json.dumps(events) + api_stack.run("stack", "export", "--show-secrets")
    assert files_with(telltale, *(lab.folder / "hosts/local" / name for name in ("etc", "srv", "var"))) == []
    with provider(api_settings()) as run:
        found = run.invoke("getMinions", target="G@role:*", grains=["role", "none"])
    assert found["minions"] == [{"id": "box", "grains": {"role": "007"}, "sshHostKeys": [SSH_KEY]}]
    assert api_stack.preview().steps == {}
    api_stack.destroy()
    assert accepted_keys() == {}


@pytest.mark.full
def test_a_container_comes_back_after_each_change(lxcs, states):
    wrapper = {"source": master.program("salt-minion"), "target": "/usr/local/bin/salt-minion"}
    program = {"name": "box", "template": "busybox", "mounts": [*salt_mounts(), wrapper]}
    box, inside = Managed("Container", program, api_settings()), lxcs["lxc1"].container("box")
    box.up()
    minion = {"grains": {"role": "a"}, "config": CONFIG}
    assert box.up(minion=minion).impact == "REBOOT"
    keys, pid = accepted_keys(), inside.pid()
    minion["highstate"] = True
    assert box.up(minion=minion).impact == "LIVE"
    assert (inside.run("cat /mark"), inside.pid()) == ("a", pid)
    changed = minion | {"grains": {"role": "live"}, "config": CONFIG | {"motto": "it's: #1"}}
    assert box.up(minion=changed).impact == "LIVE"
    assert (inside.run("cat /mark"), inside.pid(), salt("box", "config.get", "motto")) == ("live", pid, "it's: #1")
    assert (box.up(minion=minion).impact, salt("box", "config.get", "motto"), box.settled()) == ("LIVE", "", True)

    # A highstate that fails on the new system counts as not being back.
    states.write_text(MARK + "check:\n  cmd.run:\n    - name: test -e /old\n")
    inside.run("touch /old")
    with pytest.raises(Failed, match=r'rolled back, and it runs its old system again.*failed in "check"'):
        box.up(templateOptions={"busybox-path": "/bin/busybox"}, imageUpdatePolicy="REBUILD", rollback=True)
    assert (inside.run("ls /old"), salt("box", "test.ping")) == ("/old", True)
    states.write_text(MARK)
    box.up()
    assert (inside.run("cat /mark"), accepted_keys()) == ("a", keys)
    box.up(minion=minion | {"id": "other", "grains": {"role": "b"}})
    assert (inside.run("cat /mark"), accepted_keys()) == ("b", {"other": keys["box"]})
    assert box.settled()

    box.up(powerState="STOPPED")
    clone = Managed("Container", {"name": "clone", "cloneFrom": "box", "powerState": "STOPPED"}, api_settings())
    clone.up()
    assert not list((lxcs["lxc1"].path / "clone/rootfs/etc/salt").rglob("minion.pem"))
    box.destroy()
    box.up(powerState="RUNNING")
    assert salt("other", "test.ping") is True
    assert accepted_keys()["other"] != keys["box"]


@pytest.mark.full
def test_a_key_follows_its_machine_and_no_other_is_touched(lab, managed, hypervisors, tmp_path):
    with pytest.raises(Failed, match=r'another key for "kvm2", which is accepted'):
        managed(minion={"id": "kvm2"}).preview()
    with pytest.raises(Failed, match="embedded Salt has no master"):
        managed({"hostSettings": {}}, host="local", minion={"masters": ["salt"]}).preview()
    vm = managed(minion={"id": "web"}, imageUpdatePolicy="REBUILD", userDataUpdatePolicy="REPLACE")
    vm.up()
    first = accepted_keys()
    vm.up(host="kvm2", image=shutil.copy(lab.image, tmp_path / "other").as_posix())
    assert first == accepted_keys() == {"web": public_half(key_on_cd(hypervisors["kvm2"].machine(vm.id)))}

    (KEYS / "web").unlink()
    assert vm.refresh()
    assert "its minion key is accepted again" in vm.up().text
    assert accepted_keys() == first

    assert vm.up(userData="new").delete_first
    assert first != accepted_keys() == {"web": public_half(key_on_cd(hypervisors["kvm2"].machine(vm.id)))}
    hypervisors["kvm2"].machine(vm.id).domain.undefine()
    vm.refresh()
    vm.up()
    assert accepted_keys() == {"web": public_half(key_on_cd(hypervisors["kvm2"].machine(vm.id)))}

    (KEYS / "web").write_text(foreign := new_key_pair(2048)[1])
    vm.destroy()
    assert accepted_keys() == {"web": foreign}


def test_an_imported_machine_adopts_its_key_until_a_rebuild(lab, managed, hypervisors, tmp_path):
    managed(name="web", nics=[]).up()
    (KEYS / "web").write_text(key := new_key_pair(2048)[1])
    vm = Managed("VirtualMachine", {}, api_settings()).adopt("kvm1/web")
    assert "adopts the key" in vm.up(minion={}, image=lab.image).text
    assert (accepted_keys(), vm.outputs["minionId"], vm.settled()) == ({"web": key}, "web", True)
    hypervisors["kvm1"].virsh("snapshot-create-as", vm.id, "safe")
    other = shutil.copy(lab.image, tmp_path / "other").as_posix()
    vm.up(image=other, imageUpdatePolicy="REBUILD")
    assert accepted_keys() == {"web": public_half(key_on_cd(hypervisors["kvm1"].machine(vm.id)))}
    vm.up(image=lab.image, restoreSnapshot="safe")
    assert accepted_keys() == {"web": key}
    vm.destroy()
    assert accepted_keys() == {}


INSTALL_SALT = """\
printf '%s\\n' '#!/bin/sh' 'PYTHONPATH=/opt/salt exec python3 /opt/salt/bin/salt-minion "$@"' >/usr/bin/salt-minion
chmod +x /usr/bin/salt-minion
printf '%s\\n' [Service] ExecStart=/usr/bin/salt-minion [Install] WantedBy=multi-user.target \\
    >/lib/systemd/system/salt-minion.service
systemctl daemon-reload
"""
USER_DATA = "#cloud-config\nwrite_files: [{path: /told, content: from user data}]\nruncmd: [touch /ran]\nbootcmd: []\n"


@pytest.mark.soak
def test_debian_joins_through_cloud_init(managed, hypervisors, states):
    nic = {"network": "default", "ipv4": "192.168.123.9/24", "ipv4Gateway": "192.168.123.1"}
    with served(INSTALL_SALT) as (url, asked):
        minion = {"grains": {"role": "a"}, "config": CONFIG, "highstate": True, "install": {"scriptUrl": url}}
        system = {"image": str(checkout.DEBIAN_IMAGE), "userData": USER_DATA, "sshKeys": [SSH_KEY], "nics": [nic]}
        vm = managed(name="debian", memory="1GiB", cpuModel="qemu64", powerState="RUNNING", minion=minion, **system)
        # Software emulation is slow.
        vm.timeout = 1800
        vm.up()
        machine = hypervisors["kvm1"].machine(vm.id)
        assert machine.run("cat /mark /told; ls /ran") == "a\nfrom user data/ran"
        assert machine.run("cat /home/debian/.ssh/authorized_keys") == SSH_KEY
        assert salt("debian", "network.ip_addrs", seconds=60) == ["192.168.123.9"]
        assert sorted(vm.outputs["sshHostKeys"]) == sorted(machine.run("cat /etc/ssh/ssh_host_*.pub").splitlines())
        assert vm.outputs["minionGrains"]["os"] == "Debian"

        vm.up(minion=minion | {"grains": {"role": "b"}}, nics=[nic | {"ipv4": "192.168.123.10/24"}])
    assert (machine.run("cat /mark"), asked) == ("b", ["/bootstrap"])
    assert salt("debian", "network.ip_addrs", seconds=60) == ["192.168.123.10"]
    boot = machine.boot_id()
    assert vm.up(minion=minion | {"grains": {"role": "c"}}).impact == "LIVE"
    assert (machine.run("cat /mark"), machine.boot_id()) == ("c", boot)
    vm.destroy()
    assert accepted_keys() == {}
