"""Runs commands as a user would type them."""

import subprocess


def shell(script, folder, environment=None, code=0):
    done = subprocess.run(["bash", "-ec", script], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout if code == 0 else done.stdout + done.stderr
