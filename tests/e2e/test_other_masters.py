"""Masters that are set up otherwise, each in a fleet of its own."""

import json
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from lab import containers, master
from lab.parts import MINIONS
from support.engine import Failed
from support.hypervisor import wait_until
from support.manual import example
from support.master import (
    accepted_keys,
    api_settings,
    command,
    on_host,
    restart_master,
    restart_minion,
    salt,
    salt_run,
    wait_for_minions,
)
from support.servers import daemon
from support.shell import shell

pytestmark = pytest.mark.full

SECOND_ADDRESS, SECOND_PORT = "127.0.0.2", 8001
SECOND_URL = f"https://127.0.0.1:{SECOND_PORT}"


def highstate(minion):
    result = salt(minion, "state.apply", seconds=60)
    assert [state["result"] for state in result.values()] == [True], result


@pytest.mark.own_lab(LAB_INSTALL="no")
def test_a_hypervisor_whose_top_file_names_only_prod_keeps_the_package(lab, managed):
    (prod := Path("/srv/prod")).mkdir()
    (prod / "top.sls").write_text("prod: {'kvm*': [nothing]}")
    (prod / "nothing.sls").write_text("nothing: test.succeed_without_changes")
    restart_master(lab, file_roots={"base": ["/srv/salt"], "prod": [str(prod)]})
    wait_for_minions(*MINIONS)

    assert command("install", "--master-config", master.CONFIG, "--saltenv", "base")[0] == 0
    code, said = command("doctor", "kvm1")
    assert (code, "its next highstate would remove or replace the package" in said, '"prod"' in said) == (1, True, True)
    code, said = command("install", "--master-config", master.CONFIG)
    assert (code, "extension" in said) == (0, False), said
    highstate("kvm1")
    managed().up()
    assert command("doctor")[0] == 0


@pytest.mark.own_lab(LAB_INSTALL="no")
def test_a_master_that_serves_only_gitfs(lab, managed, tmp_path, monkeypatch):
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "lab")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "lab@example.com")
    shell(
        """
        git config --system safe.directory '*'
        git init --quiet --bare --initial-branch=master /srv/states.git
        git clone --quiet /srv/states.git states && cd states
        echo "base: {'*': [nothing]}" >top.sls
        echo "nothing: test.succeed_without_changes" >nothing.sls
        git add . && git commit --quiet --message Begin && git push --quiet origin HEAD:master
        """,
        tmp_path,
    )
    restart_master(lab, fileserver_backend=["gitfs"], gitfs_remotes=["file:///srv/states.git"])
    wait_for_minions(*MINIONS)
    code, said = command("install", "--master-config", master.CONFIG, "kvm2")
    assert (code, "as a Salt extension" in said, list(Path("/srv/salt").iterdir())) == (0, True, []), said
    assert "pulumi-salt install --to DIR" in command("doctor", "kvm2")[1]

    assert "kvm1: installed" in (said := shell(example("topics/masters.md", "gitfs"), tmp_path))
    assert said.count("extension") <= 1, said
    salt_run("saltutil.sync_all")
    for host in ("kvm1", "kvm2"):
        highstate(host)
        managed(host=host).up()
    code, said = command("doctor")
    assert (code, "would remove" in said) == (0, False), said


@contextmanager
def second_master(**more):
    """Its config file. It listens on the usual ports of another address, so the first has to give that up."""
    (folder := Path("/srv/second")).mkdir()
    settings = {"root_dir": str(folder), "interface": SECOND_ADDRESS, "auto_accept": True, "worker_threads": 3}
    first = json.loads(Path(master.CONFIG).read_text())
    settings |= {name: first[name] for name in ("file_roots", "external_auth", "netapi_enable_clients")}
    settings |= {"id": "second", "rest_cherrypy": first["rest_cherrypy"] | {"port": SECOND_PORT}}
    (folder / "master").write_text(json.dumps(master.COMMON_SETTINGS | settings | more))
    # Salt's guide to several masters has them share one key.
    (keys := folder / "etc/salt/pki/master").mkdir(parents=True)
    for name in () if more else ("master.pem", "master.pub"):
        shutil.copy(f"/etc/salt/pki/master/{name}", keys)
    with (
        daemon([master.program("salt-master"), "-c", folder], master.REQUEST_PORT, SECOND_ADDRESS),
        daemon([master.program("salt-api"), "-c", folder], SECOND_PORT),
    ):
        yield folder / "master"


def answers(config, minion):
    ping = [master.program("salt"), "-c", config.parent, "--timeout=3", "--out=txt", minion, "test.ping"]
    return "True" in subprocess.run(ping, capture_output=True, text=True).stdout


@pytest.mark.own_lab
def test_a_host_with_two_masters_works_through_either(lab, managed, hypervisors):
    first = f"{containers.SUBNET}.1"
    restart_master(lab, interface=first)
    with second_master() as config:
        restart_minion(lab, "kvm1", master=[first, SECOND_ADDRESS])
        wait_until(lambda: answers(config, "kvm1"))
        code, said = command("install", "--master-config", config)
        assert code == 0, said
        code, said = command("doctor", "kvm1")
        assert (code, "so always reach that one" in said) == (0, True), said

        vm = managed(minion={})
        vm.up()
        assert (vm.outputs["minion"]["masters"], list(accepted_keys())) == ([first], [vm.outputs["minionId"]])
        vm = managed()
        vm.up()
        vm.settings = {"masterConfig": str(config)}
        assert vm.settled()
        vm.up(vcpus=2)
        assert hypervisors["kvm1"].machine(vm.id).sizes(inactive=True)[0] == 2
        vm.destroy()

        restart_minion(lab, "kvm1", master=[first, "10.0.3.2"], master_type="failover")
        assert "it fails over between masters" in command("doctor", "kvm1")[1]
        assert "its key is accepted only on the one that the provider reaches" in managed(minion={}).preview().text


@pytest.mark.own_lab(LAB_SALT="3006")
def test_a_host_behind_a_syndic_is_refused_and_works_through_its_own_master(lab, managed):
    first = f"{containers.SUBNET}.1"
    restart_master(lab, interface=first, order_masters=True)
    with second_master(syndic_master=first) as config:
        config.with_name("minion").write_text(json.dumps({"id": "second", "root_dir": str(config.parent)}))
        with daemon([master.program("salt-syndic"), "-c", config.parent], master.REQUEST_PORT, first):
            with lab.stopped("kvm2", "salt-minion"):
                on_host(lab, "kvm2", "/etc/salt/pki/minion/minion_master.pub").unlink()
                (folder := on_host(lab, "kvm2", "/etc/salt/minion.d")).mkdir(exist_ok=True)
                (folder / "syndic.conf").write_text(f"master: {SECOND_ADDRESS}")
                Path("/etc/salt/pki/master/minions/kvm2").unlink()
            wait_until(lambda: answers(Path(master.CONFIG), "kvm2"))

            with pytest.raises(Failed, match="Minions behind a syndic cannot be hosts through this master"):
                managed(host="kvm2").preview()
            assert "it has syndics" in command("doctor", "kvm1")[1]
            managed(host="kvm1").up()
            code, said = command("install", "--api-url", SECOND_URL)
            assert code == 0, said
            managed(api_settings(apiUrl=SECOND_URL), host="kvm2").up()
            assert "Install the master's version of `salt`" in command("doctor", "--master-config", config)[1]
