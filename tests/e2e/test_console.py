"""Consoles through a master, on hosts with virtlogd."""

import signal
import subprocess

import pytest

from pulumi_salt_provider.fleet import joining
from support.engine import Failed, Managed, secret
from support.hypervisor import wait_until
from support.master import api_settings, command, on_host, recorded_events
from support.vnc import lets_in


def logs_on(lab, host, vm):
    return sorted(on_host(lab, host, "/var/log/libvirt/qemu").glob(f"{vm.id}*"))


@pytest.mark.full
def test_a_log_is_followed_sealed_and_moves_with_its_machine(lab, managed, kvm1, kvm2, tmp_path):
    vm = managed(name="web", powerState="RUNNING", waitFor=["AGENT"], console={"password": "sesame"})
    vm.up()
    machine, followed = kvm1.machine(vm.id), tmp_path / "followed"
    machine.run("echo first-line >/dev/ttyS0")
    with recorded_events() as events, followed.open("w") as file:
        following = subprocess.Popen(["pulumi-salt", "console", "kvm1/web", "--follow"], stdout=file)
        try:
            wait_until(lambda: "first-line" in followed.read_text())
            machine.run("echo second-line >/dev/ttyS0")
            wait_until(lambda: followed.read_text().endswith("first-line\nsecond-line\n"))
        finally:
            following.send_signal(signal.SIGINT)
        assert following.wait(60) == 130
    assert (followed.read_text().count("first-line"), "-line" in str(list(events))) == (1, False)
    assert "pulumi_host.apply" in events.jobs_for("kvm1")

    code, said = command("console", "kvm1/web", SALTAPI_USER="reader")
    assert (code, "reading it needs the right to run" in said, "first-line" in said) == (1, True, False), said
    assert command("console", "kvm1/web", "--screenshot", str(picture := tmp_path / "screen.png")) == (0, "")
    assert picture.read_bytes().startswith(b"\x89PNG")

    vm.up(host="kvm2")
    kvm2.machine(vm.id).run("echo third-line >/dev/ttyS0")
    assert command("console", "web")[1].endswith("second-line\nthird-line\n")
    assert (lets_in(vm.outputs["consoleUrl"], "sesame"), logs_on(lab, "kvm1", vm)) == (True, [])
    vm.up(name="again")
    assert "-line" not in command("console", "kvm2/again")[1]
    vm.destroy()
    assert logs_on(lab, "kvm2", vm) == []


@pytest.mark.full
def test_virtlogd_bounds_the_log(lab, managed, kvm1):
    vm = managed(name="web", powerState="RUNNING")
    vm.up()
    kvm1.machine(vm.id).run("seq 330000 >/dev/ttyS0")
    sizes = [log.stat().st_size for log in logs_on(lab, "kvm1", vm)]
    assert (len(sizes), max(sizes) <= 2 * 1024**2) == (2, True)
    assert command("console", "kvm1/web")[1].split()[-329_999:] == list(map(str, range(2, 330_001)))


@pytest.mark.full
def test_a_move_to_a_host_without_the_consoles_address_is_refused(managed, kvm1):
    """The lab's hosts share their addresses, so this one is on neither."""
    vm = managed(console={"password": "sesame"})
    vm.up()
    definition = kvm1.virsh("dumpxml", "--security-info", vm.id).replace("127.0.0.1", "192.168.123.250")
    kvm1.connection.defineXML(definition)
    vm.refresh()
    with pytest.raises(Failed, match=r"its console listens on 192\.168\.123\.250, which the new host lacks"):
        vm.preview(host="kvm2")


@pytest.mark.full
def test_a_minion_that_does_not_join_shows_its_console(lxcs, monkeypatch):
    monkeypatch.setattr(joining, "_JOIN_SECONDS", 1)
    program = {"host": "lxc1", "name": "box", "template": "busybox", "minion": {"config": {"token": "unmarked"}}}
    box = Managed("Container", program | {"metadata": {"a": secret("marked")}}, api_settings())
    with pytest.raises(Failed, match="did not answer"):
        box.up()
    inside = lxcs["lxc1"].container("box")
    key = inside.run("sed -n 5p /etc/salt/pki/minion/minion.pem")
    inside.run(f"echo saw unmarked, marked, {key[:30]}, no more >/dev/console")
    with pytest.raises(Failed, match=r"(?s)did not answer.*saw \[secret\], \[secret\], \[secret\], no more"):
        box.up()
    box.destroy()
