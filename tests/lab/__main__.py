"""The runner: the one process that stays outside the lab's namespaces."""

import argparse
import sys
from contextlib import nullcontext

from lab import cgroups, checkout, environment, esxi, namespaces, session
from lab.errors import LabError
from lab.lifeline import Lifeline
from lab.parts import PARTS


def parse_arguments(arguments: list[str]) -> tuple[list[str], list[str]]:
    parser = argparse.ArgumentParser(
        prog="tests/lab/run",
        usage="%(prog)s PART... -- COMMAND",
        description="Runs a command beside real services, in namespaces of their own.",
    )
    parser.add_argument("parts", nargs="+", choices=PARTS, metavar="PART", help=", ".join(PARTS))
    separator = arguments.index("--") if "--" in arguments else len(arguments)
    parts = parser.parse_args(arguments[:separator]).parts
    command = arguments[separator + 1 :]
    if not command:
        parser.error("give a command after --")
    return parts, command


def run_lab(parts: list[str], command: list[str]) -> int:
    if not (checkout.GUEST_IMAGE.exists() and checkout.pulumi_clis()):
        raise LabError("the guest image or the Pulumi CLI is missing; run 'make setup'")
    environment.drop_inherited_settings()
    with esxi.way_to_real_host() if "esxi" in parts else nullcontext():
        lifeline = Lifeline()
        hierarchies = cgroups.make()
        lab_pid = namespaces.spawn(lambda: session.run(parts, command, lifeline), hierarchies)
        exit_code = lifeline.relay_until_exit(lab_pid)
    cgroups.remove(hierarchies)
    checkout.return_caches_to_owner()
    return exit_code


if __name__ == "__main__":
    try:
        sys.exit(run_lab(*parse_arguments(sys.argv[1:])))
    except LabError as error:
        print(f"lab: {error}", file=sys.stderr)
        sys.exit(namespaces.LAB_FAILED)
