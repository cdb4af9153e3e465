"""What users' fleets have: daemons that are not root, other minions, slow ones, proxies and SSH."""

import asyncio
import os
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import psutil
import pytest

from lab import checkout, master
from pulumi_salt_host.protocol.errors import HostError
from pulumi_salt_provider.transport.choice import make_dispatcher
from support import calls
from support.engine import Failed, Managed, provider
from support.hypervisor import wait_until
from support.manual import example
from support.master import (
    api_settings,
    command,
    frozen,
    minion_process,
    on_host,
    recorded_events,
    restart_minion,
    salt,
    wait_for_minions,
)
from support.servers import daemon, nginx, ssh_key, web_server


def test_no_daemon_is_root_and_a_minion_has_no_bindings_of_its_own(lab, managed):
    vm = managed(name="web", powerState="PAUSED")
    vm.up()
    qemu = psutil.Process(int(on_host(lab, "kvm1", "/run/libvirt/qemu/web.pid").read_text()))
    daemons = [psutil.Process(int(Path(f"/var/run/salt-{name}.pid").read_text())) for name in ("master", "api")]
    assert [process.uids().real == 0 for process in (qemu, *daemons)] == [False] * 3
    assert not list(checkout.TOOLS.glob("salt/3008/lib/*/site-packages/libvirt*"))


@pytest.mark.full
def test_only_hosts_are_asked_about_guests(managed, hypervisors):
    with recorded_events() as events:
        vm = managed(host=None)
        vm.up()
        hypervisors[vm.outputs["host"]].machine(vm.id).domain.undefine()
        vm.refresh()
        assert command("list")[0] == 0
    assert (vm.id, events.jobs_for("mail1")) == (None, [])

    with recorded_events() as events:
        placed = managed(api_settings(hosts="N@hypervisors and not kvm1"), host=None)
        placed.up()
    assert (placed.outputs["host"], events.jobs_for("kvm1"), events.jobs_for("lxc1")) == ("kvm2", [], [])
    with pytest.raises(Failed, match='hosts: no minion matches "kmv\\*"'), provider(api_settings(hosts="kmv*")) as run:
        run.invoke("getHosts")


@pytest.mark.full
def test_a_minion_without_cached_grains_is_named_with_its_cure(managed, hypervisors):
    vm = managed(powerState="STOPPED")
    vm.up()
    hypervisors["kvm1"].machine(vm.id).domain.undefine()
    (cached := Path("/var/cache/salt/master/grains/mail1.p")).unlink()
    try:
        with pytest.raises(Failed, match=r'moved to "mail1".*if it is none, run saltutil.refresh_grains'):
            vm.refresh()
    finally:
        salt("mail1", "saltutil.refresh_grains")
        wait_until(cached.exists)
    vm.refresh()
    assert vm.id is None


@pytest.mark.full
def test_a_stall_of_twenty_seconds_fails_nothing(lab, managed, hypervisors):
    old, new = managed(), managed(name="new")
    old.up()
    with ThreadPoolExecutor() as pool:
        with frozen(minion_process(lab, "kvm1")):
            refreshing, creating = pool.submit(old.refresh), pool.submit(new.up)
            time.sleep(20)
            assert (refreshing.done(), creating.done()) == (False, False)
        assert (refreshing.result(), creating.result().changes) == (False, True)
    assert set(hypervisors["kvm1"].guests().values()) == {old.id, new.id}


@pytest.mark.full
def test_a_host_that_is_down_is_waited_for_once(lab):
    async def read_and_write():
        dispatcher = make_dispatcher(api_settings(responseTimeout=4), {})
        for ask in (partial(calls.read, dispatcher), partial(calls.write, dispatcher)) * 10:
            with pytest.raises(HostError, match=r"did not answer for \ds.*raise responseTimeout"):
                await ask("kvm2", "about")
        await dispatcher.adapter.close()

    with lab.stopped("kvm2", "salt-minion"), recorded_events() as events:
        asyncio.run(read_and_write())
    wait_for_minions("kvm2")
    assert events.jobs_for("kvm2") == ["pulumi_host.read"] * 2


@pytest.mark.full
def test_an_lxc_path_that_is_closed_to_unprivileged_containers_is_named(lxcs):
    path, box = lxcs["lxc1"].path, Managed("Container", {"host": "lxc1", "template": "busybox"}, api_settings())
    path.chmod(0o750)
    try:
        assert f"Run `chmod o+x {path}`" in command("doctor", "lxc1")[1]
        with pytest.raises(Failed, match=f"unprivileged: .*chmod o.x {path}"):
            box.up(unprivileged=True)
    finally:
        path.chmod(0o755)
    assert lxcs["lxc1"].files() == set()


@pytest.mark.full
def test_salt_api_behind_nginx(managed, tmp_path):
    with nginx(tmp_path, "location / { proxy_pass https://127.0.0.1:8000; }") as url:
        code, said = command("doctor", SALTAPI_URL=url)
        assert (code, "`proxy_buffering off;`" in said, "did not answer" in said) == (1, True, False), said
        with pytest.raises(Failed, match="proxy_buffering off"):
            managed(api_settings(apiUrl=url)).preview()
    with nginx(tmp_path, example("topics/masters.md", "A proxy in front of salt-api")) as url:
        assert command("doctor", SALTAPI_URL=url)[0] == 0
        vm = managed(api_settings(apiUrl=url))
        vm.up()
        assert vm.settled()


@pytest.mark.full
def test_an_https_image_comes_through_the_minions_proxy(lab, managed, tmp_path):
    for name in ("a", "b", "c"):
        shutil.copy(lab.image, tmp_path / name)
    (log := tmp_path / "log").touch()
    (tmp_path / "proxy.conf").write_text(f'Port 3128\nListen 127.0.0.1\nBasicAuth salt secret\nLogFile "{log}"\n')
    proxy = {"proxy_host": "127.0.0.1", "proxy_port": 3128, "proxy_username": "salt", "proxy_password": "secret"}
    trust = {"ca_bundle": shutil.copy(master.CERTIFICATE, tmp_path)}
    with (
        daemon(["tinyproxy", "-d", "-c", tmp_path / "proxy.conf"], 3128),
        web_server(tmp_path, is_secure=True) as secure,
        web_server(tmp_path) as plain,
    ):
        with pytest.raises(Failed, match=r"image: the host cannot fetch .*CERTIFICATE_VERIFY_FAILED"):
            managed(image=f"{secure.url}/a").up()
        try:
            restart_minion(lab, "kvm1", **proxy, **trust, no_proxy=["localhost"])
            for url in (f"{secure.url}/a", f"{plain.url}/b", f"{plain.url.replace('127.0.0.1', 'localhost')}/c"):
                managed(image=url).up()
        finally:
            restart_minion(lab, "kvm1")
    assert (secure.asked, plain.asked) == (["/a"], ["/b", "/c"])
    seen = log.read_text()
    assert (f"CONNECT 127.0.0.1:{secure.server_port}" in seen, "/b HTTP" in seen, "/c" in seen) == (True, True, False)


@pytest.mark.full
@pytest.mark.own_lab
def test_a_running_machine_moves_over_ssh(lab, managed, hypervisors, tmp_path):
    """With the default `migration_uri`, and the key and known host that root has."""
    (tmp_path / "authorized").write_text(ssh_key(tmp_path / "root"))
    (tmp_path / "known").write_text(f"kvm2 {ssh_key(tmp_path / 'host')}")
    on_host(lab, "kvm1", "/etc/hosts").write_text("127.0.0.1 kvm1 localhost\n127.0.0.1 kvm2\n")
    client = f"IdentityFile {tmp_path}/root\nUserKnownHostsFile {tmp_path}/known\n"
    on_host(lab, "kvm1", "/etc/ssh/ssh_config").write_text(client)
    restart_minion(lab, "kvm2", pulumi={})
    salt("kvm2", "cmd.run", "useradd --system sshd; mkdir /run/sshd")
    options = [f"HostKey={tmp_path}/host", f"AuthorizedKeysFile={tmp_path}/authorized", "StrictModes=no", "UsePAM=yes"]
    sshd = [checkout.DAEMONS / "usr/sbin/sshd", "-D", "-f", os.devnull, "-E", tmp_path / "log"]
    enter = ["nsenter", "--mount", "--uts", "--target", str(minion_process(lab, "kvm2").pid)]
    vm = managed(powerState="RUNNING")
    vm.up()
    boot_id = hypervisors["kvm1"].machine(vm.id).boot_id()
    with pytest.raises(Failed, match=r"qemu\+ssh://kvm2/system"):
        vm.fork().up(host="kvm2")
    with daemon([*enter, *sshd, *(f"-o{option}" for option in options)], 22, stdin=subprocess.DEVNULL):
        vm.up(host="kvm2")
    wait_until(lambda: "Accepted publickey for root" in (tmp_path / "log").read_text())
    assert (hypervisors["kvm2"].machine(vm.id).boot_id(), hypervisors["kvm1"].guests()) == (boot_id, {})
