"""`pulumi-salt summary`: a preview as a table for a pull request, and as an exit code."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from enum import IntEnum
from typing import Any

from pulumi_salt_host.plan.rules import Impact
from pulumi_salt_provider.cli.pending import pending_deletions
from pulumi_salt_provider.cli.reading import read_pulumi_json
from pulumi_salt_provider.errors import ProviderError
from pulumi_salt_provider.fleet.placement import PLACED
from pulumi_salt_provider.framework.drift import DRIFT
from pulumi_salt_provider.models import urns
from pulumi_salt_provider.models.tokens import PACKAGE

Step = Mapping[str, Any]

_TOLD = re.compile(rf"(?:warning: )?({'|'.join(Impact.__members__)}): (.*)", re.DOTALL)
_WRAPPING = re.compile(
    r"^(error: |warning: )?(Preview failed: )?(refreshing urn:\S+: )?(\S+ resource '.*?' has a problem: )?"
)
_AFTERMATH = re.compile(r"Resource monitor has terminated|preview failed$|an unhandled error occurred: Program exited")
_COLOURS = re.compile(r"<\{%.*?%\}>|\x1b\[[0-9;]*m")
_ORDER = ("DELETE", *reversed(Impact.__members__), "UPDATE", "IMPORT", "CREATE", "FORGET", DRIFT)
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
    drift: str = ""
    """What a refresh found changed by hand."""


def _text(diagnostic: Mapping[str, Any]) -> str:
    return _COLOURS.sub("", diagnostic.get("message", "")).strip()


def _host(steps: list[Step]) -> str:
    states = [step.get(side) or {} for side in ("newState", "oldState") for step in steps]
    sides = [state.get(kind, {}) for state in states for kind in ("inputs", "outputs")]
    hosts = (side.get(name) for name in ("host", "minion") for side in sides)
    # An unknown is a UUID of the engine's.
    return next((host for host in hosts if isinstance(host, str) and not host.startswith("04da6b54-")), "")


def _impact_and_change(steps: list[Step], told: re.Match[str] | None, drift: str) -> tuple[str, str] | None:
    changing = [step for step in steps if step["op"] not in _UNCHANGED]
    operations = {step["op"] for step in changing}
    names = ", ".join(sorted({name for step in changing for name in step.get("diffReasons") or []}))
    if operations and operations <= {"delete", "delete-replaced"}:
        deleted = "it is deleted" if "delete" in operations else "the old one of an earlier replacement is deleted"
        is_retained = any((step.get("oldState") or {}).get("retainOnDelete") for step in changing)
        return ("FORGET", "it leaves the stack, and is kept") if is_retained else ("DELETE", deleted)
    if operations & {"replace", "create-replacement"} and "import-replacement" not in operations:
        forced = f"the engine replaces it{names and f': {names}'}"
        return "REPLACE", told[2] if told and told[1] == "REPLACE" else forced
    if told:
        return told[1], told[2]
    if "create" in operations:
        was_there = len(steps) > 1
        return "CREATE", "it is gone, and is made anew" if was_there else "it is created"
    if operations & {"import", "import-replacement"}:
        return "IMPORT", "it is imported"
    if operations:
        return "UPDATE", names or "it is updated"
    return (DRIFT, f"changed by hand: {drift}") if drift else None


def _said(preview: Mapping[str, Any], beginning: str) -> dict[str, str]:
    """The rest of each of the provider's lines that begins so, by URN."""
    lines = ((line.get("urn"), _text(line)) for line in preview.get("diagnostics") or [])
    return {urn: text.removeprefix(beginning) for urn, text in lines if text.startswith(beginning)}


def rows_of(preview: Mapping[str, Any], pending: Sequence[Step] = ()) -> Iterator[Row]:
    steps: dict[str, list[Step]] = defaultdict(list)
    for step in preview.get("steps") or []:
        # With --show-replacement-steps, the engine shows the deletions that were put off.
        if step["op"] != "delete-replaced" or not any(_is_same_entry(step, other) for other in pending):
            steps[step["urn"]].append(step)
    lines = ((line.get("urn"), _TOLD.fullmatch(_text(line))) for line in preview.get("diagnostics") or [])
    # A guest that takes a volume from another tells of that in a line of its own. The gravest counts.
    told = dict(sorted(((urn, match) for urn, match in lines if match), key=lambda line: Impact[line[1][1]]))
    drifts, placed = _said(preview, f"{DRIFT}: "), _said(preview, PLACED)
    for step in pending:
        yield from _row(step["urn"], [step], None, "", "")
    for urn in steps | drifts:
        drift = drifts.get(urn) or _drift_of_another_provider(steps[urn])
        yield from _row(urn, steps[urn], told.get(urn), drift, placed.get(urn, ""))


def _is_same_entry(step: Step, other: Step) -> bool:
    return (step["urn"], step["oldState"].get("id")) == (other["urn"], other["oldState"].get("id"))


def _drift_of_another_provider(steps: list[Step]) -> str:
    """A refresh's own step has the state from before it, and the next step that from after."""
    states = [
        step["oldState"].get("inputs", {})
        for step in steps
        if step.get("oldState") and not step["oldState"].get("delete")
    ]
    if len(states) < 2 or steps[0]["op"] != "refresh":
        return ""
    old, new = states[:2]
    names = sorted(name for name in old | new if old.get(name) != new.get(name) and not name.startswith("__"))
    return "; ".join(f"{name} changed" for name in names)


def _row(urn: str, steps: list[Step], told: re.Match[str] | None, drift: str, host: str) -> Iterator[Row]:
    kind, name = urns.kind_of(urn), urns.name_of(urn)
    is_the_engines = kind == "pulumi:pulumi:Stack" or (kind.startswith("pulumi:") and name.startswith("default"))
    if not is_the_engines and (found := _impact_and_change(steps, told, drift)):
        drift = "" if found[0] == "CREATE" else drift
        yield Row(
            name, kind.removeprefix(f"{PACKAGE}:index:"), host or _host(steps), found[1], found[0], bool(drift), drift
        )


def _remarks(preview: Mapping[str, Any], severity: str) -> list[str]:
    """Each once, and without the engine's own words unless it has no others."""
    remarks = {}
    for line in preview.get("diagnostics") or []:
        text, urn = _WRAPPING.sub("", _text(line)), line.get("urn", "")
        # Only a resource's warnings are about the change.
        is_relevant = severity == "error" or f"{PACKAGE}:index:" in urn
        if line.get("severity") == severity and is_relevant and not _TOLD.fullmatch(text):
            # The last line of a program's traceback has the cause.
            text = f"the program failed: {text.splitlines()[-1]}" if "Traceback (most recent" in text else text
            is_named = urn and urns.kind_of(urn) != "pulumi:pulumi:Stack"
            remarks[f"{urns.name_of(urn)}: {text}" if is_named else text] = bool(_AFTERMATH.match(text))
    return [remark for remark, is_aftermath in remarks.items() if not is_aftermath] or list(remarks)


def _escaped(text: str) -> str:
    """Names and messages stay text, and mention nobody."""
    return re.sub(r"[\\`*_\[\]<>|~&@#$]", lambda found: f"&#{ord(found[0])};", " ".join(text.split()))


def _markdown(rows: list[Row], errors: list[str], warnings: list[str], above: list[Row], limit: Impact | None) -> str:
    parts = ["**The preview failed, so this summary is incomplete.**"] if errors else []
    if above and limit is not None:
        parts.append(f"**Above {limit.name}:** {_escaped(', '.join(row.resource for row in above))}")
    lines = ["| Resource | Host | Change | Impact |", "| --- | --- | --- | --- |"]
    for row in rows:
        change = row.change + (f" (changed by hand: {row.drift})" if row.drifted and row.impact != DRIFT else "")
        is_grave = _ORDER.index(row.impact) <= _ORDER.index("WIPE")
        cells = map(_escaped, (f"{row.resource} ({row.type})", row.host, change))
        lines.append(f"| {' | '.join(cells)} | {f'**{row.impact}**' if is_grave else row.impact} |")
    parts += ["\n".join(lines)] if rows else [] if errors else ["No changes."]
    remarks = [
        f"- {kind}: {_escaped(text)}" for kind, texts in (("Error", errors), ("Warning", warnings)) for text in texts
    ]
    return "\n\n".join(filter(None, [*parts, "\n".join(remarks)]))


def summary(path: str, state_file: str | None, limit: Impact | None, as_json: bool) -> Verdict:
    preview = read_pulumi_json(path, "pulumi preview --json", "steps", "diagnostics", "changeSummary")
    try:
        pending = pending_deletions(preview.get("steps") or [], state_file)
        rows = sorted(rows_of(preview, pending or []), key=lambda row: (_ORDER.index(row.impact), row.resource))
        errors, warnings = _remarks(preview, "error"), _remarks(preview, "warning")
    except (LookupError, TypeError, AttributeError):
        raise ProviderError("that is not the output of `pulumi preview --json`") from None
    if pending is None:
        warnings.append(
            "the stack's state could not be read, so a deletion that an earlier `up` put off would be missing here. "
            "Run this where `pulumi stack export` works, or give that output with --state"
        )
    above = [row for row in rows if limit is not None and Impact.__members__.get(row.impact, Impact.LIVE) > limit]
    if as_json:
        print(json.dumps({"changes": list(map(asdict, rows)), "errors": errors, "warnings": warnings}, indent=2))
    else:
        print(_markdown(rows, errors, warnings, above, limit))
    return Verdict.ERROR if errors else Verdict.ABOVE_LIMIT if above else Verdict.CHANGES if rows else Verdict.NO_CHANGE
