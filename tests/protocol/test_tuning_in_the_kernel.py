"""Huge pages and traffic shaping need a kernel that is ours to set up, so these run in the emulated host."""

import re
import subprocess
from pathlib import Path

import pytest

from support.emulated_host import inside_only, outside_only, run_in_emulated_host
from support.engine import Failed


def taken_pages():
    counts = dict(re.findall(r"HugePages_(\w+):\s*(\d+)", Path("/proc/meminfo").read_text()))
    return int(counts["Total"]) - int(counts["Free"]) + int(counts["Rsvd"])


@outside_only
@pytest.mark.soak
def test_in_the_emulated_host(lab):
    run_in_emulated_host(lab, __file__)


@inside_only
def test_memory_comes_from_huge_pages_as_far_as_they_go(lab, made, blank_image):
    Path("/proc/sys/vm/nr_hugepages").write_text("140")
    Path("/dev/hugepages").mkdir(exist_ok=True)
    subprocess.run(["mount", "-t", "hugetlbfs", "huge", "/dev/hugepages"], check=True)
    # libvirt looks for the mount when it starts.
    with lab.stopped("local", "libvirtd"):
        pass
    vm, _ = made(image=blank_image(), nics=[], memory="128MiB", hugepages=True, powerState="RUNNING")
    assert taken_pages() == 64
    assert (vm.up(memory="256MiB").impact, taken_pages()) == ("LIVE", 128)
    with pytest.raises(Failed, match="hugepages: it needs 64 more pages of 2048 KiB, and 12 are free"):
        vm.preview(memory="384MiB")


@inside_only
def test_a_nics_bandwidth_changes_live_and_outlasts_a_relink(made, local, blank_image):
    local.add_network("other", 3)
    nic = {"name": "front", "network": "default"}
    vm, machine = made(image=blank_image(), nics=[nic | {"bandwidth": "1MB/s"}], memory="64MiB", powerState="RUNNING")
    run, tap = machine.domain.ID(), machine.xml().find("devices/interface/target").get("dev")

    def rates():
        commands = (["tc", "class", "show", "dev", tap], ["tc", "filter", "show", "dev", tap, "parent", "ffff:"])
        return re.findall(r" rate (\w+)", "".join(subprocess.check_output(each, text=True) for each in commands))

    assert rates() == ["8Mbit"] * 2
    told = vm.up(nics=[nic | {"bandwidth": "20Mbps"}])
    assert (told.text, rates()) == ('LIVE: NIC "front" bandwidth 8Mbit/s → 20Mbit/s', ["20Mbit"] * 2)
    vm.up(nics=[nic | {"bandwidth": "20Mbps", "network": "other"}])
    assert (rates(), vm.refresh()) == (["20Mbit"] * 2, False)
    vm.up(nics=[nic | {"network": "other"}])
    assert (rates(), machine.xml(inactive=True).find(".//bandwidth"), machine.domain.ID()) == ([], None, run)
