"""The reference's page on `pulumi-salt`, from its help. argparse's own layout differs between Python's versions."""

import argparse
from collections.abc import Iterable

from pulumi_salt_provider.cli.main import command_parser
from pulumi_salt_provider.codegen.reference import NOTICE


def _row(action: argparse.Action) -> str:
    value = [] if action.nargs == 0 else [str(action.metavar or action.dest.upper())]
    usage = " ".join(filter(None, [", ".join(action.option_strings), *value]))
    return f"| `{usage}` | {action.help} |\n"


def _table(actions: Iterable[argparse.Action]) -> str:
    rows = "".join(_row(action) for action in actions if action.dest != "help")
    return f"\n| Argument | Meaning |\n| --- | --- |\n{rows}" if rows else ""


def commands_page() -> str:
    parser = command_parser()
    (listed,) = (action for action in parser._actions if isinstance(action, argparse._SubParsersAction))
    commands: dict[str, argparse.ArgumentParser] = listed.choices
    shared = [action for action in commands["undrain"]._actions if action.option_strings]
    parts = [f"{NOTICE}\n# The `pulumi-salt` command\n\n{parser.description}\n"]
    for name, command in commands.items():
        parts.append(f"\n## {name}\n\n{command.description}\n")
        parts.append(_table(action for action in command._actions if action not in shared))
        parts.append(f"\n```text\n{command.epilog.strip()}\n```\n" if command.epilog else "")
    parts.append(f"\n## Reaching Salt\n\nEvery command but `summary` also takes these options.\n{_table(shared)}")
    return "".join(parts)
