"""The deletions that an earlier `up` put off. The next one makes them, but a preview does not show them."""

import json
import shutil
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pulumi_salt_host.protocol.words import stack_of
from pulumi_salt_provider.cli.reading import entries_in, read_export

_EXPORT_SECONDS = 120


def _exported(stack: str) -> list[dict[str, Any]] | None:
    """The selected stack comes first, since a URN lacks the organization that a name may need."""
    for options in ([], ["--stack", stack.partition("::")[0]]) if (cli := shutil.which("pulumi")) else ():
        with suppress(OSError, ValueError, LookupError, TypeError, subprocess.SubprocessError):
            command = [str(cli), "stack", "export", "--non-interactive", *options]
            done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_EXPORT_SECONDS)
            entries = entries_in(json.loads(done.stdout))
            if entries and stack_of(entries[0]["urn"]) == stack:
                return entries
    return None


def pending_deletions(steps: list[Mapping[str, Any]], state_file: str | None) -> list[dict[str, Any]] | None:
    """As steps. None if the stack's state is out of reach."""
    old = [step["oldState"] for step in steps if step.get("oldState")]
    if state_file:
        entries: list[dict[str, Any]] | None = read_export(state_file)
    elif not old or any(step["op"] == "refresh" for step in steps):
        # The stack is new, or a refresh has shown every entry.
        entries = [step["oldState"] for step in steps if step["op"] == "refresh"]
    else:
        entries = _exported(stack_of(steps[0]["urn"]))
    if entries is None:
        return None
    return [{"op": "delete-replaced", "urn": e["urn"], "oldState": e} for e in entries if e.get("delete")]
