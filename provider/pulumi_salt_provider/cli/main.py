"""The `pulumi-salt` command."""

import argparse
import asyncio
import os
import sys
from functools import partial
from pathlib import Path
from typing import NoReturn

from pulumi_salt_host import __version__
from pulumi_salt_host.plan.rules import Impact
from pulumi_salt_host.protocol.errors import HostError
from pulumi_salt_provider.cli import help_texts
from pulumi_salt_provider.cli.check_esxi import check_esxi
from pulumi_salt_provider.cli.console import show_console
from pulumi_salt_provider.cli.disown import disown
from pulumi_salt_provider.cli.doctor import doctor
from pulumi_salt_provider.cli.drain import drain, undrain
from pulumi_salt_provider.cli.hosts import show_hosts
from pulumi_salt_provider.cli.install import install, write_to
from pulumi_salt_provider.cli.listing import list_guests
from pulumi_salt_provider.cli.progress import progress
from pulumi_salt_provider.cli.summary import Verdict, summary
from pulumi_salt_provider.errors import ProviderError
from pulumi_salt_provider.models.provider import ProviderSettings
from pulumi_salt_provider.models.validation import validate
from pulumi_salt_provider.transport.choice import VARIABLES, make_dispatcher

# The password comes only from the environment, since every user of a machine can see arguments.
_OPTIONS = {
    "apiUrl": ("--api-url", "the URL of salt-api"),
    "username": ("--username", f"the salt-api user, whose password is in {VARIABLES['password']}"),
    "eauth": ("--eauth", "Salt's external authentication system"),
    "caBundle": ("--ca-bundle", "a PEM file to check salt-api's certificate against"),
    "masterConfig": ("--master-config", "the master's config file, to run on the master without salt-api"),
    "hosts": ("--hosts", "a Salt compound target for the minions that can run guests"),
    "responseTimeout": ("--response-timeout", "how long a minion may take to begin a job, such as 30s"),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        # For `summary`, argparse's own exit code would mean that all is well and something changes.
        self.print_usage(sys.stderr)
        self.exit(Verdict.ERROR if "summary" in sys.argv[1:2] else 2, f"{self.prog}: error: {message}\n")


def command_parser() -> argparse.ArgumentParser:
    printing = _Parser(add_help=False)
    printing.add_argument("--json", action="store_true", help="print JSON")
    reaching = _Parser(add_help=False)
    for name, (flag, text) in _OPTIONS.items():
        reaching.add_argument(flag, dest=name, metavar="VALUE", help=f"{text} (default: ${VARIABLES[name]})")
    reaching.add_argument(
        "--insecure", action="store_true", default=None, help="accept any TLS certificate, and allow an http:// URL"
    )
    common = _Parser(add_help=False, parents=[printing, reaching])
    common.add_argument("patterns", nargs="*", metavar="HOST", help="minion ids or globs (default: all hosts)")

    parser = _Parser(
        prog="pulumi-salt", description=help_texts.MAIN, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    add_command = partial(commands.add_parser, formatter_class=argparse.RawDescriptionHelpFormatter)
    installing = add_command(
        "install",
        parents=[common],
        help="install the provider's Salt modules on the master and the hosts",
        description=help_texts.INSTALL,
        epilog=help_texts.INSTALL_END,
    )
    installing.add_argument(
        "--saltenv", help="install only into this file server environment (default: every environment in file_roots)"
    )
    installing.add_argument(
        "--to",
        type=Path,
        metavar="DIR",
        help="only write the files into DIR, such as a checkout of a repository that gitfs serves",
    )
    add_command(
        "doctor",
        parents=[common],
        help="check the master and each host, and say how to fix what is wrong",
        description=help_texts.DOCTOR,
        epilog=help_texts.DOCTOR_END,
    )
    checking = add_command(
        "check-esxi",
        parents=[printing, reaching],
        help="test the provider against an ESXi host, and print a report",
        description=help_texts.CHECK_ESXI,
        epilog=help_texts.CHECK_ESXI_END,
    )
    checking.add_argument(
        "host", metavar="HOST", help="the ESXi host: ENDPOINT@MINION, such as esx03@jump1, or the id of a proxy minion"
    )
    extent = checking.add_mutually_exclusive_group()
    extent.add_argument(
        "--datastore", metavar="NAME", help="the datastore for the test VM (default: the one that any new VM gets)"
    )
    extent.add_argument("--read-only", action="store_true", help="only read from the host, and create no VM")
    listing = add_command(
        "list",
        parents=[common],
        help="list VMs, containers, volumes, pools, networks and images",
        description=help_texts.LIST,
        epilog=help_texts.LIST_END,
    )
    listing.add_argument(
        "--orphans",
        action="append",
        nargs="?",
        const="-",
        metavar="EXPORT",
        help="list only what was created for a stack but is missing from its state. EXPORT is a file with the output "
        "of `pulumi stack export` (default: standard input)",
    )
    listing.add_argument(
        "--import-file",
        nargs="?",
        const="-",
        metavar="PATH",
        help="write a file for `pulumi import --file` to PATH (default: standard output). It lists the guests that "
        "no stack manages, or with --orphans the orphaned guests",
    )
    add_command(
        "hosts",
        parents=[common],
        help="show each host's used and free CPUs, memory and storage",
        description=help_texts.HOSTS,
        epilog=help_texts.HOSTS_END,
    )
    draining = add_command(
        "drain",
        parents=[printing, reaching],
        help="mark a host for maintenance, and list what is still on it",
        description=help_texts.DRAIN,
        epilog=help_texts.DRAIN_END,
    )
    undraining = add_command(
        "undrain",
        parents=[reaching],
        help="let a drained host take guests again",
        description=help_texts.UNDRAIN,
        epilog=help_texts.UNDRAIN_END,
    )
    for each in (draining, undraining):
        each.add_argument("host", metavar="HOST", help="the host's minion id")
    disowning = add_command(
        "disown",
        parents=[reaching],
        help="release a guest from the stack that owns it",
        description=help_texts.DISOWN,
        epilog=help_texts.DISOWN_END,
    )
    disowning.add_argument("guest", metavar="HOST/NAME", help="the guest's host, and its name or id, such as kvm1/web")
    showing = add_command(
        "console",
        parents=[reaching],
        help="print a guest's console log, or save a screenshot",
        description=help_texts.CONSOLE,
        epilog=help_texts.CONSOLE_END,
    )
    showing.add_argument("guest", metavar="HOST/NAME", help="the guest's host, and its name or id, such as kvm1/web")
    ways = showing.add_mutually_exclusive_group()
    ways.add_argument("-f", "--follow", action="store_true", help="keep printing new output until Ctrl-C")
    ways.add_argument(
        "--screenshot", type=Path, metavar="FILE", help="save the VM's screen to FILE as a PNG, and print no log"
    )
    summing = add_command(
        "summary",
        parents=[printing],
        help="turn `pulumi preview --json` into a Markdown table",
        description=help_texts.SUMMARY,
        epilog=help_texts.SUMMARY_END,
    )
    summing.add_argument(
        "file",
        nargs="?",
        default="-",
        help="a file with the output of `pulumi preview --json` (default: standard input)",
    )
    summing.add_argument(
        "--state", metavar="EXPORT", help="a file with the output of `pulumi stack export` (default: run that command)"
    )
    summing.add_argument(
        "--max-impact",
        type=str.upper,
        choices=Impact.__members__,
        help="exit with 3 if a change has a higher impact than this; deletions are not limited",
    )
    return parser


async def _ask_salt(arguments: argparse.Namespace) -> bool:
    settings = {name: value for name in (*_OPTIONS, "insecure") if (value := getattr(arguments, name)) is not None}
    dispatcher = make_dispatcher(validate(ProviderSettings, settings), os.environ)
    if arguments.command == "install":
        return await install(dispatcher, arguments.patterns, arguments.saltenv, arguments.json)
    if arguments.command == "check-esxi":
        return await check_esxi(dispatcher, arguments.host, arguments.datastore, arguments.read_only, arguments.json)
    if arguments.command == "hosts":
        return await show_hosts(dispatcher, arguments.patterns, arguments.json)
    if arguments.command == "drain":
        return await drain(dispatcher, arguments.host, arguments.json)
    if arguments.command == "undrain":
        await undrain(dispatcher, arguments.host)
        return True
    if arguments.command == "disown":
        await disown(dispatcher, arguments.guest)
        return True
    if arguments.command == "console":
        await show_console(dispatcher, arguments.guest, arguments.follow, arguments.screenshot)
        return True
    if arguments.command == "list":
        options = arguments.orphans, arguments.import_file, arguments.json
        with progress("asking the hosts"):
            return await list_guests(dispatcher, arguments.patterns, *options)
    return await doctor(dispatcher, arguments.patterns, arguments.json)


def _run(arguments: argparse.Namespace) -> int:
    if arguments.command == "summary":
        return summary(arguments.file, arguments.state, Impact.__members__.get(arguments.max_impact), arguments.json)
    if arguments.command == "install" and arguments.to:
        write_to(arguments.to, arguments.json)
        return 0
    return 0 if asyncio.run(_ask_salt(arguments)) else 1


def main() -> None:
    arguments = command_parser().parse_args()
    try:
        code = _run(arguments)
        sys.stdout.flush()
    except (ProviderError, HostError) as error:
        sys.exit(f"pulumi-salt: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        os._exit(141)
    sys.exit(code)
