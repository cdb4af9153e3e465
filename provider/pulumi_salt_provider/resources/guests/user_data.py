"""Finds the mistakes in user data that cloud-init or Ignition would only log, inside the guest."""

import email
import json
import re
from functools import lru_cache

from pulumi_salt_host.protocol.user_data import as_content, unpacked
from pulumi_salt_provider.models.yaml_text import load_yaml

_CLOUD_CONFIG = re.compile(rb"\s*#cloud-config(?![\w-])", re.IGNORECASE)
_MISSPELT = re.compile(rb"\s*#[ \t]*cloud[ _-]?config[ \t\r]*\n", re.IGNORECASE)
_MIME = re.compile(rb"\s*(content-type:|mime-version:|from nobody)", re.IGNORECASE)


def _check_part(content: bytes, is_cloud_config: bool) -> None:
    if is_cloud_config or _CLOUD_CONFIG.match(content):
        if not isinstance(load_yaml(content), dict | None):
            raise ValueError("a #cloud-config maps keys to values; check its colons and its indentation")
    elif _MISSPELT.match(content):
        raise ValueError('cloud-init would ignore it; write its first line as "#cloud-config"')


# The guests of a stack often have the same.
@lru_cache(maxsize=16)
def problem_with(user_data: str) -> str | None:
    try:
        content = unpacked(as_content(user_data))
        if not _MIME.match(content):
            _check_part(content, False)
        for part in email.message_from_bytes(content).walk() if _MIME.match(content) else ():
            payload = part.get_payload(decode=True)
            # A template is YAML only once the guest has filled it in.
            if isinstance(payload, bytes) and not re.match(rb"\s*##\s*template:", payload):
                _check_part(payload, part.get_content_type() == "text/cloud-config")
    except ValueError as error:
        return str(error)
    return None


@lru_cache(maxsize=16)
def ignition_problem(user_data: str) -> str | None:
    cure = 'give an Ignition config, which `butane` makes: {"ignition": {"version": "3.3.0"}}'
    try:
        content = unpacked(as_content(user_data))
    except ValueError as error:
        return str(error)
    try:
        version = str(json.loads(content)["ignition"]["version"]) if content else "3."
    except json.JSONDecodeError as error:
        return f"the value is not valid JSON (line {error.lineno}); {cure}"
    except (ValueError, LookupError, TypeError, RecursionError):
        return f"the value has no ignition.version; {cure}"
    return None if version.startswith("3.") else f"only version 3 of Ignition's config is taken; {cure}"
