"""Runs the tests of LVM and NFS in the emulated host. `pytest -m soak` on this file runs those that take too long."""

from pathlib import Path

import pytest

from support.emulated_host import outside_only, run_in_emulated_host

FILES = [
    Path(__file__).with_name(f"test_{name}.py")
    for name in ("storage_pools", "pool_disks", "disk_moves", "lvm_migration")
]
# The emulated host is too slow for `make test-full` to run them all.
CHIEF = "(rebuilt_kept and LVM) or (forgotten and NFS)"


@outside_only
@pytest.mark.full
def test_the_chief_cases(lab):
    run_in_emulated_host(lab, *map(str, FILES), "-k", CHIEF)


@outside_only
@pytest.mark.soak
def test_clones_and_blank_root_disks(lab):
    files = (str(Path(__file__).with_name(f"test_{name}.py")) for name in ("clones", "blank_roots"))
    run_in_emulated_host(lab, *files, "-k", "LVM")


@outside_only
@pytest.mark.soak
def test_all_other_cases(lab):
    run_in_emulated_host(lab, *map(str, FILES), "-k", f"not ({CHIEF})")
