"""JSON that the Pulumi CLI wrote, from a file or a pipe."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pulumi_salt_provider.errors import ProviderError


def read_pulumi_json(path: str, command: str, *keys: str) -> dict[str, Any]:
    """The output of `command` has one of `keys`."""
    if path == "-" and sys.stdin.isatty():
        raise ProviderError(f"give a file, or pipe `{command}` in")
    try:
        # Given bytes, it also takes the UTF-16 and the BOM that Windows shells write.
        content = json.loads(sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes())
    except OSError as error:
        raise ProviderError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError):
        content = None
    if not (isinstance(content, dict) and content.keys() & keys):
        raise ProviderError(f"{'the input' if path == '-' else path} is not the output of `{command}`")
    return content


def entries_in(export: Mapping[str, Any]) -> list[dict[str, Any]]:
    return list((export["deployment"] or {}).get("resources") or [])


def read_export(path: str) -> list[dict[str, Any]]:
    return entries_in(read_pulumi_json(path, "pulumi stack export", "deployment"))
