"""A lab inside the lab, for another kind of fleet."""

import os
import subprocess

from lab.checkout import ROOT


def run_in_lab(parts, command, **variables):
    lab = [ROOT / "tests/lab/run", *parts, "--", *command]
    done = subprocess.run(lab, cwd=ROOT, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
