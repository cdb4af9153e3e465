"""What an update of a guest would do, from the state alone."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from pulumi_salt_host.contract.concealing import reveal
from pulumi_salt_host.contract.messages import GuestView, Intent
from pulumi_salt_host.drivers import RULES
from pulumi_salt_host.plan.changes import Change, Kind
from pulumi_salt_host.plan.consent import allows, objections
from pulumi_salt_host.plan.disks import match_disks
from pulumi_salt_host.plan.planner import DEFAULT_POLICIES, Plan, Step, plan_change
from pulumi_salt_host.plan.rules import Impact
from pulumi_salt_provider.resources.base import Difference, Stored
from pulumi_salt_provider.resources.guests.state import (
    FLAVOR_ID,
    SETTINGS,
    disposable,
    ignored_names,
    intent_of,
    stored_view,
    wanted_of,
)
from pulumi_salt_provider.resources.values import Values

# The host conceals these once it knows that they are secret.
_CONCEALED = ("metadata", "image")


@dataclass(frozen=True)
class Outlook:
    view: GuestView
    intent: Intent
    plan: Plan
    """The host's work."""
    notes: dict[str, str]
    """What changes in the state, by property."""
    needs_host: bool
    newly_kept: list[str]
    """Properties that now say to keep what the state would have deleted."""


def _changed_settings(old: Stored, news: Values) -> Iterator[str]:
    before, after = wanted_of(old.inputs), wanted_of(news)
    for name in SETTINGS:
        if name in news.unknown:
            yield name
        elif name == "flavor":
            if old.inputs.plain.get(FLAVOR_ID) != news.plain.get(FLAVOR_ID):
                yield name
        elif before.get(name) != after.get(name):
            yield name


def _changed_secrecy(old: Stored, news: Values) -> set[str]:
    paths = old.inputs.secret_paths ^ news.secret_paths
    exposed = news.secret - old.outputs.secret
    return ({path[0] for path in paths} | exposed) & news.public.keys() & old.outputs.public.keys()


def outlook(old: Stored, news: Values, ignored: Collection[str]) -> Outlook:
    view, intent = stored_view(old), intent_of(news, old, ignored)
    # After an import the state holds digests in place of secrets.
    view["properties"] = reveal(view["properties"], intent["wanted"])
    unknown = news.unknown - ignored_names(news, ignored)
    plan = plan_change(view, intent, RULES[view["properties"]["driver"]], sorted(unknown))
    secrecy = _changed_secrecy(old, news)
    notes = {name: f"{name} is marked secret, or no longer" for name in sorted(secrecy)}
    notes |= {name: f"{name} changes" for name in _changed_settings(old, news)}
    live, wanted = view["properties"].get("disks", []), intent["wanted"].get("disks", [])
    policies = intent["wanted"].get("deletionPolicy"), wanted_of(old.inputs).get("deletionPolicy")
    newly_kept = ["deletionPolicy"] if policies[0] == "SNAPSHOT" != policies[1] else []
    for before, after in zip(match_disks(live, wanted), wanted, strict=True):
        if before and bool(disposable([before])) != bool(disposable([after])):
            notes["disks"] = f'the deletionPolicy of disk "{after["name"]}" changes'
            newly_kept += [f'disks: "{after["name"]}"'] if disposable([before]) else []
    needs_host = bool(plan.steps or old.facts.get("unfinished") or secrecy.intersection(_CONCEALED))
    return Outlook(view, intent, plan, notes, needs_host, newly_kept)


def limit_of(intent: Intent, default: Impact | None) -> Impact | None:
    own = intent["wanted"].get("maxImpact")
    return Impact[own] if own else default


def refusals(ahead: Outlook, default_limit: Impact | None, secret: Collection[str]) -> list[str]:
    found = objections(ahead.plan, limit_of(ahead.intent, default_limit), secret)
    if ahead.plan.impact is Impact.REPLACE:
        return found + [
            f"{name}: the old guest would be deleted under its old policy; change this in an `up` of its own first."
            for name in ahead.newly_kept
        ]
    live, wanted = ahead.view["properties"].get("disks", []), ahead.intent["wanted"].get("disks", [])
    return found + [
        f'disks: "{after["name"]}" was not made by the provider, and is never deleted; remove its deletionPolicy.'
        for before, after in zip(match_disks(live, wanted), wanted, strict=True)
        if before and disposable([after]) and before["name"] not in ahead.view["facts"]["ownDisks"]
    ]


def _has_fixed_identity(intent: Intent, unknown: Collection[str]) -> bool:
    """Whether the new guest would clash with the old one."""
    wanted = intent["wanted"]
    return (
        "name" not in intent["filled"]
        or any(name in unknown for name in ("nics", "disks"))
        or any("path" in disk for disk in wanted.get("disks", []))
        or any("mac" in nic or {nic.get("ipv4"), nic.get("ipv6")} - {None, "dhcp"} for nic in wanted.get("nics", []))
    )


def difference(
    old: Stored, news: Values, ignored: Collection[str], default_limit: Impact | None, checked: bool, must_match: bool
) -> Difference:
    ahead, secret = outlook(old, news, ignored), news.secret | old.outputs.secret
    plan, limit = ahead.plan, limit_of(ahead.intent, default_limit)
    # The state keeps the inputs of such an import, which is all that recording takes.
    if must_match and all(step.change.kind is Kind.RECORD for step in plan.steps):
        return Difference()
    # A policy that is still unknown may yet allow the change.
    is_undecided = bool(news.unknown & {"maxImpact", *DEFAULT_POLICIES})
    replaces = [
        step.change.property
        for step in plan.steps
        if step.impact is Impact.REPLACE and checked and allows(step, limit) and not is_undecided
    ]
    told = {step.change.property for step in plan.steps}
    recorded = [
        Step(Change(Kind.RECORD, name, summary), Impact.LIVE, "only recorded")
        for name, summary in ahead.notes.items()
        if not (plan.steps and (name in told or name == "flavor" or plan.impact is Impact.REPLACE))
    ]
    whole = Plan((*plan.steps, *recorded))
    return Difference(
        properties=told | ahead.notes.keys(),
        replaces=replaces,
        delete_first=bool(replaces) and _has_fixed_identity(intent_of(news), news.unknown),
        has_work=ahead.needs_host,
        impact=whole.impact,
        summary=whole.describe(secret) if whole.steps else "",
        objections=[] if is_undecided else refusals(ahead, default_limit, secret),
    )
