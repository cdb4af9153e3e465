"""Virtual machines without an agent, with one that hangs, and large ones."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from pulumi_salt_host.drivers.libvirt import deadlines
from support.engine import provider
from support.hypervisor import wait_until

# libvirt would wait for ever, or for 300 s.
HANG_SECONDS = 60


def without_hanging(work):
    pool = ThreadPoolExecutor()
    try:
        return pool.submit(work).result(HANG_SECONDS)
    finally:
        pool.shutdown(wait=False)


def test_a_static_address_is_reported_without_an_agent(made, blank_image):
    nics = [{"bridge": "lxcbr0", "ipv4": "10.0.3.9/24", "ipv6": "2001:db8::9/64"}]
    vm, _ = made(image=blank_image(), nics=nics, powerState="RUNNING", shutdownTimeout="0s", forceStop=True)
    assert (vm.outputs["ipAddresses"], vm.settled()) == (["10.0.3.9", "2001:db8::9"], True)
    vm.up(powerState="STOPPED")
    assert (vm.outputs["ipAddresses"], vm.settled()) == (["10.0.3.9", "2001:db8::9"], True)


@pytest.mark.full
def test_an_agent_that_hangs_costs_no_address_and_stops_no_shutdown(booted, made, monkeypatch):
    monkeypatch.setattr(deadlines, "SECONDS", 2)
    (vm, machine), (other, _) = booted(waitForIp=True), made()
    machine.run("ip address add 192.0.2.7/24 dev eth0")
    vm.refresh()
    assert "192.0.2.7" in (addresses := vm.outputs["ipAddresses"])
    machine.ask_agent("guest-exec", path="/bin/sh", arg=["-c", "sleep 1; kill -STOP $(pidof qemu-ga)"])

    def hangs():
        try:
            machine.ask_agent("guest-ping", seconds=1)
        except Exception:
            return True
        return False

    wait_until(hangs)
    assert without_hanging(lambda: (vm.refresh(), other.refresh())) == (False, False)
    assert vm.outputs["ipAddresses"] == addresses
    without_hanging(lambda: vm.up(powerState="STOPPED", shutdownTimeout="5s", forceStop=True))
    assert machine.power_state() == "STOPPED"


@pytest.mark.full
def test_a_qemu_that_hangs_holds_up_no_refresh_and_no_forced_stop(made, blank_image, settings, monkeypatch):
    monkeypatch.setattr(deadlines, "SECONDS", 2)
    running = {"image": blank_image(), "powerState": "RUNNING", "shutdownTimeout": "1s", "forceStop": True}
    (vm, machine), (other, _) = made(name="hung", **running), made(**running)
    psutil.Process(int(Path("/run/libvirt/qemu/hung.pid").read_text())).suspend()
    assert without_hanging(lambda: (vm.refresh(), other.refresh())) == (False, False)
    with provider(settings) as run:
        assert len(without_hanging(lambda: run.invoke("getGuests"))["guests"]) == 2
    without_hanging(other.destroy)
    without_hanging(lambda: vm.up(powerState="STOPPED"))
    assert machine.power_state() == "STOPPED"


@pytest.mark.full
def test_growth_of_a_guest_from_an_earlier_release_says_what_it_may_need(booted, tmp_path):
    vm, _ = booted()
    assert "chcpu" not in vm.up(vcpus=2).text
    (record,) = (tmp_path / "state/guests/libvirt").glob("*.json")
    record.write_text(json.dumps({k: v for k, v in json.loads(record.read_text()).items() if k != "onlinesGrowth"}))
    assert "run `chcpu --enable" in vm.up(vcpus=3).text
    vm.up(powerState="STOPPED")
    vm.up(powerState="RUNNING")
    assert json.loads(record.read_text())["onlinesGrowth"]


def test_the_headroom_of_a_large_machine_fits_its_addresses(made, blank_image):
    """This machine lacks the memory, but QEMU checks only the most that the guest may get."""
    large, machine = made(image=blank_image(), memory="256GiB")
    headroom = int(machine.xml().findtext("maxMemory")) // 1024
    assert (headroom > 256 * 1024, large.settled()) == (True, True)
    for most in (f"{headroom}MiB", "4TiB"):
        vm, machine = made(image=blank_image(), maxMemory=most, powerState="PAUSED")
        assert (machine.power_state(), vm.settled()) == ("PAUSED", True)
