"""Other versions of Salt, libvirt and LXC, and other ways to install the host package, each in a lab of its own."""

import pytest

from support.own_lab import run_in_lab

LIFECYCLE = ["tests/e2e/test_lifecycle.py", "-k", "api"]


@pytest.mark.parametrize(
    ("salt", "command"),
    [
        ("3006", ["pytest", "tests/e2e/test_fleet.py", "tests/e2e/test_previews.py", "-k", "file_server"]),
        pytest.param("3006", ["pytest", *LIFECYCLE], marks=pytest.mark.full),
        pytest.param("extension", ["pulumi-salt", "doctor", "kvm1", "kvm2"], marks=pytest.mark.full),
        pytest.param("3007", ["pytest", *LIFECYCLE], marks=pytest.mark.full),
        pytest.param("extension", ["pytest", *LIFECYCLE], marks=pytest.mark.full),
        pytest.param(
            "3006", ["pytest", "tests/e2e/test_fleet.py", "-k", "not stale and not hundred"], marks=pytest.mark.full
        ),
        pytest.param(
            "3006", ["pytest", "tests/e2e/test_esxi.py", "-k", "lifecycle and not embedded"], marks=pytest.mark.full
        ),
    ],
    ids=[
        "3006-images",
        "3006-lifecycle",
        "extension-doctor",
        "3007-lifecycle",
        "extension-lifecycle",
        "3006-fleet",
        "3006-esxi",
    ],
)
def test_it_passes_there(salt, command):
    run_in_lab(["fleet", "esxi"], command, LAB_SALT=salt)


@pytest.mark.full
def test_the_protocol_tests_pass_on_debian_13():
    without_libvirt_or_lxc = "esxi or nova or server or cloud or flavors or secrets or cgroup_v2 or stored_formats"
    with_many_cases = "awkward or random or stock_containers"
    command = f"pytest -p no:cacheprovider tests/protocol -k 'not ({without_libvirt_or_lxc}) and"
    script = (
        "libvirtd --version | grep ' 11\\.' && lxc-ls --version | grep '^6\\.' && "
        f"{command} not ({with_many_cases})' && {command} ({with_many_cases})' -m 'not full'"
    )
    run_in_lab(["embedded", "fleet"], ["sh", "-c", script], LAB_DEBIAN="trixie")
