"""Runs a command in a new emulated host: `tests/lab/run embedded -- python -m lab.emulated COMMAND`."""

import sys

from lab.client import Lab
from lab.emulated.machine import running_emulated_host
from lab.errors import LabError

try:
    with running_emulated_host(Lab.current()) as host:
        sys.exit(host.call(sys.argv[1:], lambda output: print(output, end="", flush=True), {}))
except LabError as error:
    sys.exit(f"lab: {error}")
