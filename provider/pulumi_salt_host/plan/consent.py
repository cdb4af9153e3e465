"""Whether the program allows a plan."""

from collections.abc import Collection

from pulumi_salt_host.plan.changes import REBUILD_KINDS
from pulumi_salt_host.plan.planner import Plan, Step, policy_name
from pulumi_salt_host.plan.rules import Impact

_CHOICES = {
    "imageUpdatePolicy": "REBUILD, REBUILD_PRESERVE_EPHEMERAL, REPLACE or IGNORE",
    "userDataUpdatePolicy": "REPLACE, REBUILD or IGNORE",
}


def allows(step: Step, limit: Impact | None) -> bool:
    return step.impact <= limit if limit is not None else step.impact <= Impact.REBOOT or step.consented


def _cure(step: Step, limit: Impact | None) -> str:
    raise_limit = f"set maxImpact to {step.impact.name}"
    if limit is not None:
        return f"That is above maxImpact {limit.name}: {raise_limit}, or take the change back."
    if step.change.kind in REBUILD_KINDS and (policy := policy_name(step.change)):
        return f"The program does not allow that: set {policy} to {_CHOICES[policy]}, or {raise_limit}."
    return f"The program does not allow that: {raise_limit}, or take the change back."


def problems(plan: Plan, limit: Impact | None, secret: Collection[str] = ()) -> list[str]:
    """A sentence for each known change that cannot be made, or that the program does not allow."""
    steps = [step for step in plan.steps if not step.change.unknown]
    if any(step.impact is Impact.REPLACE and allows(step, limit) for step in steps):
        return []
    return [
        f"{Step(step.change, step.impact, step.refusal).describe(secret)}."
        if step.refusal
        else f"{step.impact.name}: {step.describe(secret)}. {_cure(step, limit)}"
        for step in steps
        if step.refusal or not allows(step, limit)
    ]
