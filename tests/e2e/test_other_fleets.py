"""Other versions of Salt, and other ways of installing the host package, each in a lab of its own."""

import os
import subprocess

import pytest

from lab.checkout import ROOT

LIFECYCLE = ["tests/e2e/test_lifecycle.py", "-k", "api"]


@pytest.mark.parametrize(
    ("salt", "command"),
    [
        ("3006", ["pytest", *LIFECYCLE]),
        ("extension", ["pulumi-salt", "doctor", "kvm1", "kvm2"]),
        pytest.param("3007", ["pytest", *LIFECYCLE], marks=pytest.mark.full),
        pytest.param("extension", ["pytest", *LIFECYCLE], marks=pytest.mark.full),
        pytest.param(
            "3006", ["pytest", "tests/e2e/test_fleet.py", "-m", "not full", "-k", "not stale"], marks=pytest.mark.full
        ),
        pytest.param(
            "3006", ["pytest", "tests/e2e/test_esxi.py", "-k", "lifecycle and not embedded"], marks=pytest.mark.full
        ),
    ],
    ids=["3006-lifecycle", "extension-doctor", "3007-lifecycle", "extension-lifecycle", "3006-fleet", "3006-esxi"],
)
def test_it_passes_there(salt, command):
    lab = [ROOT / "tests/lab/run", "fleet", "esxi", "--", *command]
    done = subprocess.run(lab, cwd=ROOT, env=os.environ | {"LAB_SALT": salt}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
