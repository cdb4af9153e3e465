"""Follows the manual's commands for a master."""

import os
import subprocess
import sys

from lab import checkout, master
from lab.parts import MINIONS
from support.shell import shell

PASSWORD = "correct horse"
# The lab has no systemd.
SYSTEMCTL = f"""\
#!{sys.executable}
import sys
sys.path.insert(0, {str(checkout.ROOT / "tests")!r})
from lab.client import Lab

assert sys.argv[1] == "restart"
for action in (Lab.current().stop, Lab.current().start):
    for service in sys.argv[2:]:
        action("local", service)
"""


def follow(script, folder):
    """Whatever asks for a password gets it."""
    (folder / "systemctl").write_text(SYSTEMCTL)
    (folder / "systemctl").chmod(0o755)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SALTAPI_")}
    environment |= {"PATH": f"{folder}:{os.environ['PATH']}", "SALTAPI_CA_BUNDLE": master.CERTIFICATE}
    return shell(f"exec < <(yes {PASSWORD})\n{script.replace('salt.example.com', '127.0.0.1')}", folder, environment)


def minions_are_back():
    ping = [master.program("salt"), "--timeout=2", "--out=txt", "*", "test.ping"]
    return subprocess.run(ping, capture_output=True, text=True).stdout.count("True") == len(MINIONS)
