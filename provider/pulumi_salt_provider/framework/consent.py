"""Whether the program allows a plan, by one rule for every kind."""

from collections.abc import Collection

from pulumi_salt_host.plan.consent import allows, problems
from pulumi_salt_host.plan.planner import DEFAULT_POLICIES, Plan
from pulumi_salt_host.plan.rules import Impact
from pulumi_salt_provider.framework.resource import Difference
from pulumi_salt_provider.framework.values import Values


def limit_of(inputs: Values, default: Impact | None) -> Impact | None:
    own = inputs.plain.get("maxImpact")
    return Impact[own.strip().upper()] if isinstance(own, str) else default


def is_undecided(inputs: Values) -> bool:
    """A limit or a policy that is still unknown may yet allow a change."""
    return bool(inputs.unknown & {"maxImpact", *DEFAULT_POLICIES})


def judged(plan: Plan, news: Values, default: Impact | None, secret: Collection[str], checked: bool) -> Difference:
    limit, may_judge = limit_of(news, default), checked and not is_undecided(news)
    replacing = (step for step in plan.steps if step.impact is Impact.REPLACE and may_judge and allows(step, limit))
    return Difference(
        properties={step.change.property for step in plan.steps},
        replaces={step.change.property for step in replacing},
        impact=plan.impact,
        summary=plan.describe(secret) if plan.steps else "",
        problems=problems(plan, limit, secret) if may_judge else [],
    )
