"""`__facts` as one text. The CLI and the program pay for each value of each resource, in every run."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pulumi_salt_provider.framework.resource import FACTS
from pulumi_salt_provider.framework.values import Values

# Higher than the format of what it holds, so that a release from before it refuses it.
PACKED_FORMAT = 2


def is_packed(facts: Mapping[str, Any]) -> bool:
    return facts.get("format") == PACKED_FORMAT and "packed" in facts


def packed(outputs: Values) -> Values:
    """Unless a part of them is secret or unknown, which only the engine's own values can mark."""
    if FACTS not in outputs.plain or any(path[0] == FACTS and path[1:] for path in outputs.secret_paths):
        return outputs
    try:
        text = json.dumps(outputs.plain[FACTS], sort_keys=True, separators=(",", ":"))
    except TypeError:
        return outputs
    return replace(outputs, plain={**outputs.plain, FACTS: {"format": PACKED_FORMAT, "packed": text}})


def unpacked_facts(facts: Mapping[str, Any]) -> Mapping[str, Any]:
    if not is_packed(facts):
        return facts
    # As the engine's values come: without nulls.
    found: dict[str, Any] = json.loads(facts["packed"], object_hook=_without_nulls)
    return found


def unpacked(values: Values) -> Values:
    if not is_packed(facts := values.plain.get(FACTS, {})):
        return values
    return replace(values, plain={**values.plain, FACTS: unpacked_facts(facts)})


def _without_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None} if None in fields.values() else fields
