"""`pulumi-salt summary`: a preview as a table for a pull request, and as an exit code."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from enum import IntEnum
from typing import Any

from pulumi_salt_host.plan.rules import Impact
from pulumi_salt_provider.cli.reading import read_pulumi_json
from pulumi_salt_provider.errors import ProviderError
from pulumi_salt_provider.models import urns
from pulumi_salt_provider.models.tokens import PACKAGE

Step = Mapping[str, Any]

_TOLD = re.compile(rf"(?:warning: )?({'|'.join(Impact.__members__)}): (.*)", re.DOTALL)
_COLOURS = re.compile(r"<\{%.*?%\}>|\x1b\[[0-9;]*m")
_ORDER = ("DELETE", *reversed(Impact.__members__), "UPDATE", "IMPORT", "CREATE", "FORGET", "DRIFT")
_UNCHANGED = ("same", "refresh", "read", "read-replacement", "discard", "discard-replaced")


class Verdict(IntEnum):
    NO_CHANGE = 0
    ERROR = 1
    CHANGES = 2
    ABOVE_LIMIT = 3


@dataclass(frozen=True)
class Row:
    resource: str
    type: str
    host: str
    change: str
    impact: str
    drifted: bool


def _text(diagnostic: Mapping[str, Any]) -> str:
    return _COLOURS.sub("", diagnostic.get("message", "")).strip()


def _host(steps: list[Step]) -> str:
    states = [step.get(side) or {} for side in ("newState", "oldState") for step in steps]
    hosts = (state.get(kind, {}).get("host") for state in states for kind in ("inputs", "outputs"))
    # An unknown is a UUID of the engine's.
    return next((host for host in hosts if isinstance(host, str) and not host.startswith("04da6b54-")), "")


def _drifted(steps: list[Step]) -> list[str]:
    """The inputs that a refresh found changed. Its own step has the state from before it, and the next step after."""
    states = [step["oldState"].get("inputs", {}) for step in steps if step.get("oldState")]
    if steps[0]["op"] != "refresh" or len(states) < 2:
        return []
    old, new = states[:2]
    return sorted(name for name in old | new if old.get(name) != new.get(name) and not name.startswith("__"))


def _impact_and_change(steps: list[Step], told: re.Match[str] | None, drifted: list[str]) -> tuple[str, str] | None:
    changing = [step for step in steps if step["op"] not in _UNCHANGED]
    operations = {step["op"] for step in changing}
    names = ", ".join(sorted({name for step in changing for name in step.get("diffReasons") or []}))
    if operations and operations <= {"delete", "delete-replaced"}:
        is_retained = any((step.get("oldState") or {}).get("retainOnDelete") for step in changing)
        return ("FORGET", "it leaves the stack, and is kept") if is_retained else ("DELETE", "it is deleted")
    if operations & {"replace", "create-replacement"} and "import-replacement" not in operations:
        return "REPLACE", told[2] if told and told[
            1
        ] == "REPLACE" else f"the engine replaces it{names and f': {names}'}"
    if told:
        return told[1], told[2]
    if "create" in operations:
        was_there = len(steps) > 1
        return "CREATE", "it is gone, and is made anew" if was_there else "it is created"
    if operations & {"import", "import-replacement"}:
        return "IMPORT", "it is imported"
    if operations:
        return "UPDATE", names or "it is updated"
    return ("DRIFT", f"{', '.join(drifted)} changed") if drifted else None


def rows_of(preview: Mapping[str, Any]) -> Iterator[Row]:
    steps: dict[str, list[Step]] = defaultdict(list)
    for step in preview.get("steps") or []:
        steps[step["urn"]].append(step)
    lines = ((line.get("urn"), _TOLD.fullmatch(_text(line))) for line in preview.get("diagnostics") or [])
    told = {urn: match for urn, match in lines if match}
    for urn, its_steps in steps.items():
        kind, drifted = urns.kind_of(urn), _drifted(its_steps)
        is_the_engines = kind == "pulumi:pulumi:Stack" or (
            kind.startswith("pulumi:") and urns.name_of(urn).startswith("default")
        )
        if not is_the_engines and (found := _impact_and_change(its_steps, told.get(urn), drifted)):
            kind = kind.removeprefix(f"{PACKAGE}:index:")
            yield Row(urns.name_of(urn), kind, _host(its_steps), found[1], found[0], bool(drifted))


def _remarks(preview: Mapping[str, Any], severity: str) -> list[str]:
    return [
        (f"{urns.name_of(line['urn'])}: " if line.get("urn") else "") + _text(line).removeprefix(f"{severity}: ")
        for line in preview.get("diagnostics") or []
        if line.get("severity") == severity and not _TOLD.fullmatch(_text(line))
        # Only a resource's warnings are about the change.
        if severity == "error" or f"{PACKAGE}:index:" in line.get("urn", "")
    ]


def _escaped(text: str) -> str:
    """Names and messages stay text, and mention nobody."""
    return re.sub(r"[\\`*_\[\]<>|~&@#$]", lambda found: f"&#{ord(found[0])};", " ".join(text.split()))


def _markdown(rows: list[Row], errors: list[str], warnings: list[str], above: list[Row], limit: Impact | None) -> str:
    parts = ["**The preview failed, so this is not all.**"] if errors else []
    if above and limit is not None:
        parts.append(f"**Above {limit.name}:** {_escaped(', '.join(row.resource for row in above))}")
    lines = ["| Resource | Host | Change | Impact |", "| --- | --- | --- | --- |"]
    for row in rows:
        change = row.change + (" (it has drifted)" if row.drifted and row.impact != "DRIFT" else "")
        is_grave = _ORDER.index(row.impact) <= _ORDER.index("WIPE")
        cells = map(_escaped, (f"{row.resource} ({row.type})", row.host, change))
        lines.append(f"| {' | '.join(cells)} | {f'**{row.impact}**' if is_grave else row.impact} |")
    parts += ["\n".join(lines)] if rows else [] if errors else ["No changes."]
    remarks = [
        f"- {kind}: {_escaped(text)}" for kind, texts in (("Error", errors), ("Warning", warnings)) for text in texts
    ]
    return "\n\n".join(filter(None, [*parts, "\n".join(remarks)]))


def summary(path: str, limit: Impact | None, as_json: bool) -> Verdict:
    preview = read_pulumi_json(path, "pulumi preview --json", "steps", "diagnostics", "changeSummary")
    try:
        rows = sorted(rows_of(preview), key=lambda row: (_ORDER.index(row.impact), row.resource))
        errors, warnings = _remarks(preview, "error"), _remarks(preview, "warning")
    except (LookupError, TypeError, AttributeError):
        raise ProviderError("that is not the output of `pulumi preview --json`") from None
    above = [row for row in rows if limit is not None and Impact.__members__.get(row.impact, Impact.LIVE) > limit]
    if as_json:
        print(json.dumps({"changes": list(map(asdict, rows)), "errors": errors, "warnings": warnings}, indent=2))
    else:
        print(_markdown(rows, errors, warnings, above, limit))
    return Verdict.ERROR if errors else Verdict.ABOVE_LIMIT if above else Verdict.CHANGES if rows else Verdict.NO_CHANGE
