"""`waitFor`, and what a wait shows when it fails."""

import json
import re
import shlex
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab import checkout
from pulumi_salt_host.guests import power, readiness
from pulumi_salt_host.guests.cloudinit.outcome import REPORT_STEPS, RESULT
from support.engine import Failed, Managed, secret
from support.facts import facts_of
from support.hypervisor import wait_until

USER_DATA = "#cloud-config\nruncmd:\n  - login --with swordfish\n"
LISTEN = "nc -ll -p 8080 -e true </dev/null >/dev/null 2>&1 &"


def ending(*errors):
    """What leaves cloud-init's result behind."""
    result = json.dumps({"v1": {"datasource": "NoCloud", "errors": errors}}, indent=1)
    return f"mkdir -p /run/cloud-init; echo {shlex.quote(result)} >{RESULT}.new; mv {RESULT}.new {RESULT}"


def failure_of(resource, **changes):
    with pytest.raises(Failed) as failure:
        resource.up(**changes)
    return str(failure.value)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(readiness, "READY_SECONDS", 1)
    monkeypatch.setattr(power, "ADDRESS_SECONDS", 1)


def test_a_wait_that_failed_is_taken_up_again_and_shows_no_secret(declare, local, request):
    given = {"userData": USER_DATA, "metadata": {"token": secret("marked-one")}, "console": {"password": "vnc-pass"}}
    vm = declare(powerState="RUNNING", waitFor=["ipv4", " Agent "], **given)
    vm.up()
    machine = local.machine(vm.id)
    assert (machine.ask_agent("guest-ping"), len(vm.outputs["ipAddresses"]), vm.settled()) == ({}, 1, True)

    request.getfixturevalue("impatient")
    vm.up(powerState="PAUSED")
    message = failure_of(vm, powerState="RUNNING", waitFor=["TCP:8080", "IPV6"])
    assert "not ready after 1s (waitFor). Unmet conditions: IPV6, tcp:8080." in message
    machine.run(r"printf '\033[1;31mred\033[0m swordfish and marked-one and vnc-pass\n' >/dev/ttyS0")
    vm.refresh()
    assert "it is awaited" in vm.preview().text
    assert " red [secret] and [secret] and [secret]" in failure_of(vm)
    machine.run(LISTEN)
    assert "Unmet conditions: IPV6." in failure_of(vm)
    machine.run("ip address add 2001:db8::7/64 dev eth0")
    vm.up()
    assert vm.settled()

    machine.run("ip address del 2001:db8::7/64 dev eth0")
    assert vm.up(metadata={}).impact == "LIVE"
    assert "was not ready after" in failure_of(vm, console=None)


@pytest.mark.full
def test_the_end_of_cloud_init_counts_only_in_its_own_boot(declare, local, request):
    vm = declare(name="web", powerState="RUNNING", waitFor=["CLOUD_INIT"], userData=USER_DATA)
    with ThreadPoolExecutor() as pool:
        creating = pool.submit(vm.up)
        machine = local.machine(wait_until(lambda: local.guests().get("web")))
        machine.run(REPORT_STEPS)
        assert not creating.done()
        machine.run(ending())
        creating.result(120)

    request.getfixturevalue("impatient")
    assert "Unmet conditions: CLOUD_INIT" in failure_of(vm, name="renamed")
    machine.run(f"{ending('no swordfish here', 'second')}\n{REPORT_STEPS}\nwait")
    assert "cloud-init has failed in it (waitFor): no [secret] here; second" in failure_of(vm)
    vm.up(waitFor=None)
    assert vm.settled()


@pytest.mark.full
def test_a_machine_that_does_not_come_back_shows_why(booted):
    """Its system has no driver for that NIC."""
    vm, _ = booted(waitForIp=True)
    vm.timeout = 50
    message = failure_of(vm, nics=[{"network": "default", "model": "RTL8139"}])
    assert re.search("(?s)old settings again\nThe last lines of its console:.*press Enter", message), message


@pytest.mark.parametrize("seconds", [0, pytest.param(5, marks=pytest.mark.full)])
def test_a_guest_that_stops_is_not_waited_for(container, tmp_path, seconds):
    (script := tmp_path / "init").write_text(f"echo giving up >/dev/console; sleep {seconds}.2")
    mounts = [{"source": str(script), "target": "/brief"}]
    box = container(mounts=mounts, lxcConfig=["lxc.init.cmd = /bin/sh /brief"], waitFor=["tcp:8080"])
    assert (message := failure_of(box)).endswith("\nThe last lines of its console:\n  giving up"), message
    assert "it stopped while waiting for tcp:8080" in message or not seconds


def test_a_wait_for_an_address_tells_of_the_console(declare, blank_image, impatient):
    vm = declare(image=blank_image(), powerState="RUNNING", waitForIp=True)
    assert "(waitForIp)" in (message := failure_of(vm))
    assert message.endswith("\nIt has printed nothing on its console.")


def test_a_container(container, lxc, impatient):
    nics = [{"bridge": "lxcbr0", "ipv4": "10.0.3.9/24"}]
    box = container(name="box", nics=nics, waitFor=["IPV4", "tcp:8080", "CLOUD_INIT"], metadata={"a": secret("hidden")})
    assert "Unmet conditions: CLOUD_INIT, tcp:8080" in failure_of(box)
    inside = lxc.container("box")
    inside.run(f"echo it said hidden >/dev/console; {ending('it broke')}")
    assert "(waitFor): it broke\nThe last lines of its console:" in (message := failure_of(box))
    assert "it said [secret]" in message
    inside.run(f"{ending()}; {LISTEN}")
    box.up()
    assert box.settled()


@pytest.mark.full
def test_a_rolled_change_waits_too(container, lxc, impatient):
    box = container(name="box", placement={"spread": "web"})
    box.up()
    assert "Unmet conditions: tcp:8080" in failure_of(box, name="renamed", waitFor=["tcp:8080"])
    assert facts_of(box.outputs)["away"]
    lxc.container("renamed").run(LISTEN)
    box.up()
    assert "away" not in facts_of(box.outputs)


def test_the_preview_refuses_what_could_never_hold(declare, container, local, settings):
    for guest, refusal in (
        (declare(waitFor=["tcp:0"]), r"waitFor\[0\]: give IPV4"),
        (declare(waitFor=["tcp:22"], nics=[]), "waitFor: tcp:22 needs a NIC"),
        (declare(waitFor=["CLOUD_INIT"], userDataFormat="IGNITION"), "runs no cloud-init"),
        (container(waitFor=["AGENT"]), "waitFor: only libvirt.* can wait for AGENT"),
    ):
        with pytest.raises(Failed, match=refusal):
            guest.preview()
    system = "<memory unit='MiB'>64</memory><os><type>hvm</type></os><devices><serial type='pty'/></devices>"
    local.connection.defineXML(f"<domain type='qemu'><name>theirs</name>{system}</domain>")
    theirs = Managed("VirtualMachine", {}, settings).adopt("local/theirs")
    for condition, refusal in (("AGENT", "has no channel"), ("CLOUD_INIT", "needs a log of its serial console")):
        with pytest.raises(Failed, match=refusal):
            theirs.preview(powerState="RUNNING", waitFor=[condition])
    appending = "<serial type='pty'><log file='/var/log/theirs.log' append='on'/></serial>"
    local.connection.defineXML(re.sub("(?s)<serial.*</console>", appending, local.virsh("dumpxml", "theirs")))
    with pytest.raises(Failed, match="an earlier boot would pass"):
        theirs.preview(powerState="RUNNING", waitFor=["CLOUD_INIT"])


@pytest.mark.full
def test_a_server_in_a_cloud(nova, endpoint_settings, impatient):
    program = {"host": "cloud1@local", "flavor": "m1.tiny", "image": "debian", "userData": "#!/bin/sh\necho ANOTHER\n"}
    vm = Managed("VirtualMachine", program, endpoint_settings)
    with pytest.raises(Failed, match="only libvirt and LXC can wait for CLOUD_INIT"):
        vm.preview(waitFor=["CLOUD_INIT"])
    message = failure_of(vm, waitFor=["IPV4", "IPV6"])
    assert "Unmet conditions: IPV6." in message
    assert message.endswith("\n  FAKE CONSOLE OUTPUT\n  [secret]\n  LAST LINE")


@pytest.mark.soak
def test_debians_cloud_init_without_an_agent(declare):
    """Its script runs once for each instance, so the second boot has no error."""
    script = "#!/bin/sh\necho swordfish\nexit 3\n"
    system = {"image": str(checkout.DEBIAN_CLOUD_IMAGE), "memory": "768MiB", "cpuModel": "qemu64", "userData": script}
    vm = declare(powerState="RUNNING", waitFor=["CLOUD_INIT", "IPV4", "tcp:22"], **system)
    vm.timeout = 1200
    message = failure_of(vm)
    assert re.search(r"cloud-init has failed in it \(waitFor\): .*'scripts-user'", message), message
    assert ("Cloud-init v." in message, "swordfish" in message, "\x1b" in message) == (True, False, False), message
    vm.up(name="renamed")
    with socket.create_connection((vm.outputs["ipAddresses"][0], 22), 60) as server:
        assert server.recv(4) == b"SSH-"
