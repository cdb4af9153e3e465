"""Through a real master, salt-api and minions."""

import asyncio
import base64
import json
import os
import random
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from pulumi_salt_provider.transport.choice import make_adapter
from pulumi_salt_provider.transport.dispatcher import Dispatcher
from support import calls
from support.engine import Failed, Managed, provider
from support.hypervisor import wait_until
from support.master import api_settings, command, files_with, recorded_events, salt, wait_for_minions
from support.stack import secret

HOSTS = ("kvm1", "kvm2")


@pytest.fixture
def stack(api_stack):
    return api_stack


@pytest.mark.full
def test_fifty_machines_cost_few_jobs_and_a_slow_one_delays_no_other(lab, stack, declare, hypervisors):
    for number in range(49):
        declare(f"vm{number}", HOSTS[number % 2])
    # It waits for an address, and gets no NIC until the test has seen all the others made.
    kvm1 = hypervisors["kvm1"]
    declare("slow", "kvm1", name="slow", nics=[], power_state="RUNNING", wait_for_ip=True)
    stack.resources = {"slow": stack.resources.pop("slow")} | stack.resources
    cli = stack.start("up", "--yes", "--skip-preview", "--parallel=50", stderr=subprocess.STDOUT)
    lines = []
    while sum("VirtualMachine vm" in line and " created " in line for line in lines) < 49:
        lines.append(cli.stdout.readline())
        assert lines[-1], "".join(lines)
    assert not any("slow created" in line for line in lines)
    kvm1.machine(kvm1.guests()["slow"]).booted()
    kvm1.virsh("attach-interface", "slow", "network", "default", "--model=virtio", "--persistent")
    output = cli.communicate(timeout=120)[0]
    assert cli.returncode == 0, output
    assert "waiting for an IP address" in "".join(lines) + output
    assert [len(hypervisors[host].guests()) for host in HOSTS] == [26, 24]

    stack.change("slow", nics=None)
    with recorded_events() as events:
        assert stack.preview().steps == {}
    assert [events.jobs_for(host) for host in HOSTS] == [[], []]
    assert sum(event["tag"].startswith("salt/run/") and event["tag"].endswith("/new") for event in events) == 1
    stack.change("slow", nics=[{"network": "default"}])
    with recorded_events() as events:
        stack.refresh()
    assert ([len(events.jobs_for(host)) for host in HOSTS], events.publishes() <= 2) == ([1, 1], True)

    # One host is down: its machines stay, and the other's are refreshed and updated.
    before = stack.state()
    kvm1.virsh("setvcpus", before["vm0"]["id"], 3, "--config")
    stack.environment["SALT_RESPONSE_TIMEOUT"] = "8s"
    with lab.stopped("kvm2", "salt-minion"):
        assert 'host "kvm2": the minion did not answer' in stack.refresh(fails=True)
        after = stack.state()
        assert (after.keys(), after["vm0"]["outputs"]["vcpus"]) == (before.keys(), 3)
        stack.up()
    assert kvm1.machine(before["vm0"]["id"]).sizes() == (1, 256)
    wait_for_minions("kvm2")
    stack.destroy("--parallel=50")
    assert [(hypervisors[host].guests(), hypervisors[host].files()) for host in HOSTS] == [({}, set())] * 2


@pytest.mark.full
def test_a_master_that_restarts_during_a_create_leaves_one_guest(lab, stack, declare, hypervisors):
    kvm1 = hypervisors["kvm1"]
    declare("web", "kvm1", power_state="RUNNING", wait_for_ip=True)
    cli = stack.start("up", "--yes", "--skip-preview", stderr=subprocess.STDOUT)
    wait_until(kvm1.connection.listDomainsID)
    first = kvm1.guests()
    with lab.stopped("local", "salt-master"):
        # The job ends while nobody listens.
        wait_until(lambda: "ipv4" in kvm1.virsh("domifaddr", *first))
    output = cli.communicate(timeout=300)[0]
    wait_for_minions(*HOSTS, "lxc1")
    assert cli.returncode == 0, output
    assert kvm1.guests() == first
    assert stack.state()["web"]["id"] in first.values()


@pytest.mark.full
def test_no_secret_is_in_clear_and_a_reader_can_only_read(lab, stack, declare, hypervisors):
    token = f"hunter{random.randrange(10**12)}"
    stack.declare("Flavor", "size", vcpus=1, memory="1GiB", description=secret(token))
    declare("web", "kvm1", metadata={"token": secret(token)}, user_data=secret(token))
    stack.environment["SALTAPI_USER"] = "writer"
    with recorded_events() as events:
        said = stack.up() + stack.refresh("--expect-no-changes")
    assert "pulumi_host.apply" in events.jobs_for("kvm1")
    assert token not in json.dumps(events) + said + stack.run("stack", "export")
    assert token in stack.run("stack", "export", "--show-secrets")
    folders = [lab.folder / "hosts" / host / name for host in ("local", *HOSTS) for name in ("var/cache", "var/log")]
    assert files_with("pulumi_host.apply", *folders)
    assert files_with(token, *folders) == []
    # Compression alone would hide it from a search, so no request may be without a key.
    requests = [e["data"]["arg"][0]["request"] for e in events if e["data"].get("arg") and "minions" in e["data"]]
    assert requests
    assert all("key" in part for request in requests for part in request.get("each", {"": request}).values())

    stack.environment["SALTAPI_USER"] = "reader"
    declare("second", "kvm2")
    stack.change("web", vcpus=2)
    assert stack.preview().steps == {"web": ["update"], "second": ["create"]}
    stack.refresh()
    assert 'does not let "reader" run pulumi_host.apply on kvm' in stack.up(fails=True)
    assert hypervisors["kvm2"].guests() == {}
    stack.environment["SALTAPI_USER"] = "writer"
    stack.destroy()


@pytest.mark.full
def test_a_request_and_an_answer_of_over_a_mebibyte_arrive_whole(managed):
    rng = random.Random(1)
    metadata = {f"key{number}": base64.b64encode(rng.randbytes(45_000)).decode() for number in range(26)}
    vm = managed(metadata=metadata)
    with recorded_events() as events:
        vm.up()
        vm.refresh()
    assert vm.outputs["metadata"] == metadata
    assert max(len(json.dumps(event)) for event in events) < 200 * 1024


@pytest.mark.full
def test_a_guest_that_was_moved_by_hand_is_found_and_not_made_again(managed, hypervisors):
    vm = managed(name="web")
    vm.up()
    domain, unaware = hypervisors["kvm1"].machine(vm.id).domain, vm.fork()
    hypervisors["kvm2"].connection.defineXML(domain.XMLDesc())
    domain.undefine()
    assert vm.refresh()
    assert (vm.outputs["host"], vm.outputs["image"]) == ("kvm2", unaware.outputs["image"])
    assert vm.preview().text == "LIVE: host kvm2 → kvm1: it is migrated"
    assert not vm.up(host="kvm2").changes
    unaware.destroy()
    assert [hypervisors[host].guests() for host in HOSTS] == [{}, {}]


@pytest.mark.full
def test_a_definition_that_a_migration_left_behind_is_not_the_guest(managed, hypervisors):
    kvm1, kvm2 = (hypervisors[host] for host in HOSTS)
    vm = managed(powerState="RUNNING", nics=[], shutdownTimeout="0s", userData="a", userDataUpdatePolicy="REBUILD")
    vm.up()
    domain, unaware = kvm1.machine(vm.id).domain, vm.fork()
    domain.destroy()
    kvm2.connection.defineXML(domain.XMLDesc()).create()
    with pytest.raises(Failed, match='it runs on "kvm2" now'):
        unaware.fork().up(vcpus=2)
    vm.refresh()
    assert (vm.outputs["host"], domain.isActive()) == ("kvm2", 0)

    # The record that a snapshot starts there does not know what the guest was made from.
    snapshot = Managed("Snapshot", {"host": "kvm2", "guest": vm.id}, vm.settings)
    snapshot.up()
    vm.refresh()
    assert not vm.preview(host="kvm2").changes
    unaware.destroy()
    assert (kvm1.guests(), kvm2.guests(), kvm1.files()) == ({}, {}, set())


def test_an_image_comes_from_the_masters_file_server(lab, managed, hypervisors):
    shutil.copy(lab.image, "/srv/salt/guest.qcow2")
    vm = managed(image="salt://guest.qcow2")
    vm.up()
    (cached,) = (path for path in hypervisors["kvm1"].files() if path.endswith(".img"))
    assert Path(cached).read_bytes() == Path(lab.image).read_bytes()
    os.unlink("/srv/salt/guest.qcow2")


@pytest.mark.full
def test_a_token_that_expires_during_a_job_is_renewed(managed, hypervisors):
    vm, kvm1 = managed(powerState="RUNNING", waitForIp=True), hypervisors["kvm1"]
    with ThreadPoolExecutor() as pool:
        creating = pool.submit(vm.up)
        wait_until(kvm1.connection.listDomainsID)
        tokens = list(Path("/var/cache/salt/master/tokens").iterdir())
        assert tokens
        for token in tokens:
            token.unlink()
        creating.result()
    assert vm.outputs["ipAddresses"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"password": "wrong"}, 'refused the login of "admin"'),
        ({"caBundle": "/etc/ssl/certs/ca-certificates.crt"}, "certificate .* is not trusted.*caBundle"),
        ({"caBundle": "/none.pem"}, "caBundle: cannot use /none.pem"),
        ({"apiUrl": "https://127.0.0.1:1"}, "cannot be reached.*check apiUrl"),
        ({"apiUrl": "http://127.0.0.1:8000"}, "apiUrl: http:// would send the password in clear"),
    ],
)
def test_what_keeps_salt_api_from_answering_is_named(managed, changes, message):
    with pytest.raises(Failed, match=message):
        managed(api_settings(**changes)).preview()


def test_the_masters_own_clients_reach_a_host(lab, managed, kvm1):
    (vm := managed({"masterConfig": lab.master["config"]}, flavor="lab.tiny")).up()
    assert list(kvm1.guests().values()) == [vm.id]


def test_an_unknown_host_fails_the_preview(managed):
    with pytest.raises(Failed, match=r'host: .*no minion "kvm3". The nearest: "kvm'):
        managed(host="kvm3").preview()


def test_insecure_accepts_any_certificate_and_flavors_come_from_the_config():
    with provider(api_settings(caBundle="/etc/ssl/certs/ca-certificates.crt", insecure=True)) as run:
        assert run.invoke("getFlavor", name="lab.tiny")["source"] == "config"


@pytest.mark.full
def test_a_package_that_is_missing_or_stale_is_named_and_installed_again(lab, managed):
    synced = {host: lab.folder / "hosts" / host / "var/cache/salt/minion/extmods" for host in HOSTS}
    runners = Path("/var/cache/salt/master/extmods/runners")
    shutil.rmtree(synced["kvm1"] / "modules")
    for name in ("utils/pulumi_salt_host/__init__.py", "modules/pulumi_host.py"):
        path = synced["kvm2"] / name
        path.write_text(path.read_text().replace("DIGEST = '", "DIGEST = 'old").replace("digest = '", "digest = 'old"))
    runners.rename(runners.with_name("hidden"))
    with pytest.raises(Failed, match=r"the master: pulumi_host.read is missing.*pulumi-salt install"):
        managed().preview()
    runners.with_name("hidden").rename(runners)
    for host in HOSTS:
        salt(host, "saltutil.refresh_modules")
    try:
        with pytest.raises(Failed, match=r'host "kvm1": pulumi_host.read is missing.*pulumi-salt install'):
            managed().preview()
        code, report = command("doctor")
        assert code == 1
        assert "kvm2\n  FAIL  package" in report
    finally:
        code, report = command("install", "--master-config", lab.master["config"])
    assert code == 0, report
    code, report = command("doctor", SALTAPI_USER="reader")
    assert (code, report.count("only preview and refresh"), report.count("driver libvirt;")) == (0, 4, 2), report


@pytest.mark.full
def test_a_master_that_is_down_is_an_error_and_no_hang(lab, managed):
    vm = managed()
    vm.up()
    with lab.stopped("local", "salt-master"):
        for settings in (api_settings(), {"masterConfig": lab.master["config"]}):
            vm.settings = settings
            with pytest.raises(Failed, match=r"master.* runs|it runs"):
                vm.refresh()
    wait_for_minions(*HOSTS, "lxc1")
    assert vm.settled()


@pytest.mark.full
def test_a_hundred_new_machines_cost_one_job_for_each_round(stack, declare, hypervisors):
    for number in range(100):
        declare(f"vm{number}", "kvm1")
    with recorded_events() as events:
        # The engine's default on two cores. More at once means fewer jobs.
        stack.up("--parallel=8")
    assert len(hypervisors["kvm1"].guests()) == 100
    # There are 13 rounds. On a busy machine some split in two, and some are too slow to confirm their own guests.
    assert events.publishes("confirm") < events.publishes("create") <= 26


def test_reads_of_several_hosts_share_a_job_and_one_that_is_refused_fails_alone():
    async def read_both(user):
        dispatcher, posts = Dispatcher(adapter := make_adapter(api_settings(username=user), {})), []

        async def note(request):
            posts.extend([json.loads(request.content)] if request.method == "POST" else [])

        await dispatcher.hello()
        adapter._http.event_hooks["request"].append(note)
        answers = await asyncio.gather(
            *(calls.read(dispatcher, host, "describe") for host in HOSTS), return_exceptions=True
        )
        await adapter.close()
        return answers, posts

    answers, posts = asyncio.run(read_both("reader"))
    assert [answer["driver"] for answer in answers] == ["libvirt"] * 2
    assert [low["tgt"] for low in posts[0]] == [["kvm1", "kvm2"]]
    (allowed, refused), _ = asyncio.run(read_both("reader-of-kvm1"))
    assert allowed == answers[0]
    assert 'does not let "reader-of-kvm1" run pulumi_host.read on kvm2' in refused.message
