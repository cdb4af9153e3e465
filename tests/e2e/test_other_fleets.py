"""Other versions of Salt, libvirt and LXC, and other ways to install the host package, each in a lab of its own."""

import pytest

from support.own_lab import run_in_lab

LIFECYCLE = ["tests/e2e/test_lifecycle.py", "-k", "api"]
SHARED_JOBS = "share_a_job or token_that_expires"
# The provider's own Salt is 3008, whose clients cannot talk to an older master.
MOST = "not (stale or hundred or own_clients)"


@pytest.mark.parametrize(
    ("salt", "command"),
    [
        ("3006", ["pytest", "tests/e2e/test_fleet.py", "tests/e2e/test_previews.py", "-k", "file_server"]),
        pytest.param("3006", ["pytest", *LIFECYCLE], marks=pytest.mark.full),
        pytest.param("extension", ["pulumi-salt", "doctor", "kvm1", "kvm2"], marks=pytest.mark.full),
        pytest.param("3007", ["pytest", *LIFECYCLE], marks=pytest.mark.full),
        pytest.param("extension", ["pytest", *LIFECYCLE], marks=pytest.mark.soak),
        pytest.param("3006", ["pytest", "tests/e2e/test_fleet.py", "-k", SHARED_JOBS], marks=pytest.mark.full),
        pytest.param("3006", ["pytest", "tests/e2e/test_fleet.py", "-k", MOST], marks=pytest.mark.soak),
        pytest.param(
            "3006", ["pytest", "tests/e2e/test_esxi.py", "-k", "lifecycle and not embedded"], marks=pytest.mark.soak
        ),
    ],
    ids=[
        "3006-images",
        "3006-lifecycle",
        "extension-doctor",
        "3007-lifecycle",
        "extension-lifecycle",
        "3006-shared-jobs",
        "3006-fleet",
        "3006-esxi",
    ],
)
def test_it_passes_there(salt, command):
    run_in_lab(["fleet", "esxi"], command, LAB_SALT=salt)


def run_on_debian_13(script):
    versions = "libvirtd --version | grep ' 11\\.' && lxc-ls --version | grep '^6\\.'"
    run_in_lab(["embedded", "fleet"], ["sh", "-c", f"{versions} && {script}"], LAB_DEBIAN="trixie")


@pytest.mark.full
def test_resizing_snapshots_and_containers_pass_on_debian_13():
    files = " ".join(f"tests/protocol/test_{name}.py" for name in ("resizing", "snapshots", "containers"))
    run_on_debian_13(f"pytest -p no:cacheprovider {files} -m 'not full and not soak'")


@pytest.mark.soak
def test_the_protocol_tests_pass_on_debian_13():
    without_libvirt_or_lxc = "esxi or nova or server or cloud or flavors or secrets or cgroup_v2 or stored_formats"
    with_many_cases = "awkward or random or stock_containers"
    command = f"pytest -p no:cacheprovider tests/protocol -k 'not ({without_libvirt_or_lxc}) and"
    run_on_debian_13(
        f"{command} not ({with_many_cases})' -m 'not soak' && {command} ({with_many_cases})' -m 'not full and not soak'"
    )
