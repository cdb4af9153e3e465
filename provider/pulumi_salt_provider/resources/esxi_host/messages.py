"""A host's plan in words."""

import json
from collections.abc import Collection, Sequence

from pulumi_salt_host.drivers.esxi.host.differences import NETWORKS, dotted
from pulumi_salt_host.drivers.esxi.host.messages import HostStep
from pulumi_salt_host.plan.rules import Impact

_WITHOUT_VALUES = ("licenseKey", "rootPassword", "sshAuthorizedKeys")


def _change(step: HostStep, secret: Collection[str]) -> str:
    name, before, after = dotted(step["path"]), step["before"], step["after"]
    if after is None:
        return f"{name} is removed"
    if isinstance(after, dict):
        return f"{name} is added"
    if step["path"][0] in (*secret, *_WITHOUT_VALUES):
        return f"{name} changes"
    old, new = (json.dumps(value, ensure_ascii=False) for value in (before, after))
    return f"{name} is set to {new}" if before is None else f"{name} {old} → {new}"


def describe(step: HostStep, secret: Collection[str]) -> str:
    return _change(step, secret) + (f": {step['reason']}" if step["reason"] else "")


def worst_case(name: str) -> tuple[Impact, str]:
    """Of a property that is still unknown."""
    if name == "host":
        return Impact.REPLACE, "host is not known yet: it may be another machine"
    if name in NETWORKS:
        return Impact.REBOOT, f"{name} is not known yet: it may interrupt the network of running virtual machines"
    return Impact.LIVE, f"{name} is not known yet"


def summary(
    steps: Sequence[HostStep], unknown: Collection[str], notes: Sequence[str], secret: Collection[str]
) -> tuple[Impact, str]:
    parts = [(Impact[step["impact"]], describe(step, secret)) for step in steps]
    parts += [*map(worst_case, sorted(unknown)), *((Impact.LIVE, note) for note in notes)]
    impact = max((impact for impact, _ in parts), default=Impact.LIVE)
    return impact, f"{impact.name}: {'; '.join(text for _, text in parts)}" if parts else ""


def above(limit: Impact, impact: Impact, what: str) -> str:
    cure = f"set maxImpact to {impact.name}, or take the change back"
    return f"{impact.name}: {what}. That is above maxImpact {limit.name}: {cure}."


def over_limit(steps: Sequence[HostStep], limit: Impact | None, secret: Collection[str]) -> list[tuple[str, str]]:
    return [
        (step["path"][0], above(limit, Impact[step["impact"]], describe(step, secret)))
        for step in steps
        if limit is not None and Impact[step["impact"]] > limit
    ]
