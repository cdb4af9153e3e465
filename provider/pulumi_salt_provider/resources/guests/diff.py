"""What an update of a guest would do, from the state alone."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

from pulumi_salt_host.drivers.registry import DRIVERS
from pulumi_salt_host.plan.changes import REBUILD_KINDS, Change, Kind
from pulumi_salt_host.plan.cloud_names import is_address
from pulumi_salt_host.plan.differences import target_power
from pulumi_salt_host.plan.disks import match_disks
from pulumi_salt_host.plan.planner import Plan, Step, plan_change
from pulumi_salt_host.plan.rules import BOOKKEEPING, Impact
from pulumi_salt_host.plan.unknowns import UNKNOWN, known_part
from pulumi_salt_host.plan.volumes import PATH_KEYS, SETTINGS_OF_A_HOLDER, named_volumes, with_paths
from pulumi_salt_host.protocol.concealing import reveal
from pulumi_salt_host.protocol.messages import SINCE_REBUILD, GuestView, Intent
from pulumi_salt_host.protocol.words import described, stack_of
from pulumi_salt_provider.fleet.placement import group_name
from pulumi_salt_provider.framework import consent
from pulumi_salt_provider.framework.naming import filled
from pulumi_salt_provider.framework.resource import Difference, Stored
from pulumi_salt_provider.framework.values import Values
from pulumi_salt_provider.models.any_guest import AnyGuest
from pulumi_salt_provider.resources.guests import defaults
from pulumi_salt_provider.resources.guests.check import blank_replacement
from pulumi_salt_provider.resources.guests.scheduling import Departure
from pulumi_salt_provider.resources.guests.state import (
    FLAVOR_ID,
    SETTINGS,
    disposable,
    ignored_names,
    intent_of,
    stored_view,
    wanted_of,
)
from pulumi_salt_provider.resources.guests.volumes import may_name_more

# No host has these, so none needs to know that they are secret.
_STATE_ONLY = {"host", *SETTINGS} - {"placement"}
# They decide what a later deletion loses, so a reviewer needs them.
_POLICIES_OF_DATA = ("disks", "deletionPolicy")
# By the fact that tells of each.
_LOOSE_ENDS = {
    "away": "it is awaited, since it was not back at the end of the last run",
    "moving": "a move that was cut short is tidied up",
    "keyMissing": "its minion key is accepted again",
    "keyExposed": "its minion's key is taken out of guestinfo",
    "seedLost": "its cloud-init CD is put back",
}


@dataclass(frozen=True)
class Findings:
    """What only the fleet could tell."""

    departure: Departure | None = None
    adopted_key: str | None = None
    new_way: str | None = None
    """The host that the program names, if that is the guest's own through another minion."""
    volume_paths: Mapping[str, str] = field(default_factory=dict)
    """Of the volumes that it newly names, by id."""


@dataclass(frozen=True)
class UpdatePlan:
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
            # In a cloud, the planner sees it.
            if "flavor" not in old.facts and old.inputs.plain.get(FLAVOR_ID) != news.plain.get(FLAVOR_ID):
                yield name
        elif before.get(name) != after.get(name):
            yield name


def _changed_secrecy(old: Stored, news: Values) -> set[str]:
    # A server is imported without the sizes that its flavor fills in, and so without their marks.
    newly_filled = set(filled(news)) - old.inputs.plain.keys()
    paths = {path for path in old.inputs.secret_paths ^ news.secret_paths if path[0] not in newly_filled}
    exposed = news.secret - old.outputs.secret
    return ({path[0] for path in paths} | exposed) & news.public.keys() & old.outputs.public.keys()


def _changed_groups(old: Stored, intent: Intent) -> bool:
    """Those of a stack that had the guest before are left, unless this one has its own."""
    before: dict[str, str] = old.facts.get("groups", {})
    were_ours = any(group.startswith(f"{stack_of(intent['resource'])}::") for group in before.values())
    return before != intent["groups"] and bool(intent["groups"] or were_ours)


def _with_rollback(plan: Plan, view: GuestView, intent: Intent) -> Plan:
    """An earlier run has left its new system untried, which may have been in use since."""
    is_tried = intent["wanted"].get("rollback") and target_power(view, intent["wanted"]) == "RUNNING"
    if not (view["facts"].get("mayRollBack") and is_tried) or plan.impact is Impact.REPLACE:
        return plan
    change = Change(Kind.RECORD, "rollback", "its last rebuild is still open", is_discreet=True)
    reason = "if its new system is not back, the old root returns, and what was written to the new one is lost"
    return Plan((*plan.steps, Step(change, Impact.WIPE, reason, wipes=(SINCE_REBUILD,), consented=True)))


def update_plan(urn: str, old: Stored, news: Values, ignored: Collection[str], findings: Findings) -> UpdatePlan:
    view, intent = stored_view(old), intent_of(urn, news, old, ignored)
    if findings.new_way:
        view["properties"]["host"] = findings.new_way
    if findings.departure:
        intent["wanted"]["host"] = findings.departure.to
    intent["wanted"] = with_paths(intent["wanted"], findings.volume_paths)
    if findings.adopted_key:
        intent["adoptedKey"] = findings.adopted_key
    # After an import the state holds digests in place of secrets.
    view["properties"] = reveal(view["properties"], intent["wanted"])
    unknown = {name: news.with_unknowns(AnyGuest)[name] for name in news.unknown - ignored_names(news, ignored)}
    unknown = defaults.with_key_resets(unknown, news, old)
    plan = plan_change(view, intent, DRIVERS[view["properties"]["driver"]].rules, unknown)
    plan = _with_rollback(plan, view, intent)
    secrecy = _changed_secrecy(old, news)
    notes = {name: f"{name} is marked secret, or no longer" for name in sorted(secrecy)}
    notes |= {name: f"{name} changes" for name in _changed_settings(old, news)}
    if findings.new_way:
        notes["host"] = "host changes to another way to the same one"
    live, wanted = view["properties"].get("disks", []), intent["wanted"].get("disks", [])
    policies = intent["wanted"].get("deletionPolicy"), wanted_of(old.inputs).get("deletionPolicy")
    newly_kept = ["deletionPolicy"] if policies[0] == "SNAPSHOT" != policies[1] else []
    for before, after in zip(match_disks(live, wanted), wanted, strict=True):
        if before and bool(disposable([before])) != bool(disposable([after])):
            notes["disks"] = f'the deletionPolicy of disk "{after["name"]}" changes'
            newly_kept += [f'disks: "{after["name"]}"'] if disposable([before]) else []
    loose_ends = {name: summary for name, summary in _LOOSE_ENDS.items() if old.facts.get(name)}
    if "placement" not in news.unknown and _changed_groups(old, intent):
        loose_ends["placement"] = notes.setdefault("placement", "its groups change")
    for name in PATH_KEYS.keys() & intent["wanted"].keys() - {step.change.property for step in plan.steps}:
        if {*named_volumes(intent["wanted"])} != {*named_volumes(view["properties"])}:
            loose_ends[name] = notes[name] = f"{name}: what it has is named as a volume, or no longer"
    if old.facts.get("mayRollBack") and "rollback" in notes:
        loose_ends["rollback"] = notes["rollback"]
    if named_volumes(view["properties"]):
        loose_ends |= {name: notes[name] for name in notes.keys() & SETTINGS_OF_A_HOLDER}
    needs_host = bool(plan.steps or loose_ends or old.facts.get("unfinished") or secrecy - _STATE_ONLY)
    return UpdatePlan(view, intent, plan, notes, needs_host, newly_kept)


def _other_problems(ahead: UpdatePlan, news: Values) -> list[str]:
    """Beyond its steps."""
    if ahead.plan.impact is Impact.REPLACE:
        if "arch" in (step.change.property for step in ahead.plan.steps) and "tellsHardware" not in ahead.view["facts"]:
            return ["arch: the state is older than that property, and does not tell it; run `pulumi refresh` first."]
        return [
            f"{name}: the old guest would be deleted under its old policy, since this update also replaces it; change "
            "this in an `up` of its own first."
            for name in ahead.newly_kept
        ] + list(blank_replacement(ahead.view, news))
    refused = {step.change.property for step in ahead.plan.steps if step.refusal}
    limits = DRIVERS[ahead.view["properties"]["driver"]].problems(ahead.intent["wanted"], False)
    found = [f"{name}: {reason}." for name, reason in limits if name not in refused]
    # A guest that was moved by hand has its own disks again once it is back.
    if ahead.plan.changes(Kind.HOST):
        return found
    live, wanted = ahead.view["properties"].get("disks", []), ahead.intent["wanted"].get("disks", [])
    return found + [
        f'disks: "{after["name"]}" was not made by the provider, and is never deleted; remove its deletionPolicy.'
        for before, after in zip(match_disks(live, wanted), wanted, strict=True)
        if before and disposable([after]) and before["name"] not in ahead.view["facts"]["ownDisks"]
    ]


def has_fixed_identity(news: Values) -> bool:
    """Whether the new guest would clash with the old one, or may."""
    wanted = news.with_unknowns(AnyGuest)
    parts = (wanted.get("nics", []), wanted.get("disks", []), [wanted.get("minion", {})])
    if named_volumes(wanted) or may_name_more(news) or wanted.get("devices"):
        return True
    if (floating := wanted.get("floatingIp", "")) is UNKNOWN or is_address(floating):
        return True
    if "name" not in filled(news) or any(items is UNKNOWN or UNKNOWN in items for items in parts):
        return True
    fixed = (
        item.get(key) for items in parts for item in items for key in ("mac", "ipv4", "ipv6", "path", "volume", "id")
    )
    return any(value not in (None, "dhcp", "auto") for value in fixed)


def _rolling_note(ahead: UpdatePlan, secret: Collection[str]) -> str:
    if "spread" not in ahead.intent["groups"] or (
        ahead.plan.impact is Impact.LIVE and not ahead.plan.changes(Kind.HOST)
    ):
        return ""
    group = "its group" if "placement" in secret else f'the group "{group_name(ahead.intent["groups"]["spread"])}"'
    if ahead.plan.impact is Impact.REPLACE:
        return f". Replacements are not rolled: the engine may replace all of {group} at once"
    return f". Rolled: one guest of {group} at a time"


def _data_notes(ahead: UpdatePlan, news: Values, secret: Collection[str]) -> Iterator[str]:
    """Its own data disks do not pass to a replacement."""
    if ahead.plan.changes(Kind.RESTORE) and any("volume" in disk for disk in ahead.view["properties"].get("disks", [])):
        yield ". That holds for each Volume that the snapshot covers too"
    if (
        ahead.plan.changes(*REBUILD_KINDS)
        and ahead.intent["wanted"].get("rollback")
        and ahead.plan.impact is Impact.WIPE
    ):
        if ahead.view["facts"].get("mayRollBack"):
            yield ". Its present root is lost at once, since the way back leads to the one before it"
        else:
            yield ". The old root is kept until the new system is back"
    if ahead.plan.impact is not Impact.REPLACE:
        return
    if ahead.view["properties"].get("tpm"):
        yield ". The keys in its TPM are lost, also those of disks that are kept"
    wanted = known_part(news.with_unknowns(AnyGuest)).get("disks", [])
    for disk in ahead.view["properties"].get("disks", []):
        paths = {d.get("path") for d in (*wanted, *ahead.intent["wanted"].get("disks", []))}
        if disk.get("volume") in named_volumes({"disks": wanted}):
            yield (
                ". Its volume passes to the new guest"
                if "disks" in secret
                else f'. The volume of its disk "{disk["name"]}" passes to the new guest'
            )
        elif disk["name"] in ahead.view["facts"]["ownDisks"] and disk["path"] not in paths:
            name, place = ("data disk", "") if "disks" in secret else (f'disk "{disk["name"]}"', f" at {disk['path']}")
            is_made_anew = any(other.get("name") == disk["name"] and "size" in other for other in wanted)
            fate = "is deleted with the old guest" if disposable([disk]) else f"is kept{place}"
            yield f". Its {name} {fate}, and the new guest gets {'a blank one' if is_made_anew else 'none'}"


def _takeover_note(ahead: UpdatePlan, old: Stored) -> str:
    owner = old.facts.get("owner")
    is_foreign = owner and stack_of(owner) != stack_of(ahead.intent["resource"])
    return f". This takes it over from {described(str(owner))}" if is_foreign and ahead.needs_host else ""


def difference(
    ahead: UpdatePlan, old: Stored, news: Values, default_limit: Impact | None, checked: bool, must_match: bool
) -> Difference:
    secret = news.secret | old.outputs.secret
    plan = ahead.plan
    # The state keeps the inputs of such an import, which is all that recording takes.
    if must_match and all(step.change.kind is Kind.RECORD for step in plan.steps):
        return Difference()
    told = {step.change.property for step in plan.steps}
    recorded = [
        Step(Change(Kind.RECORD, name, summary), Impact.LIVE, "" if name in _POLICIES_OF_DATA else BOOKKEEPING)
        for name, summary in ahead.notes.items()
        if not (plan.steps and (name in told or name == "flavor" or plan.impact is Impact.REPLACE))
    ]
    if plan.impact is not Impact.REPLACE:
        recorded += [
            Step(Change(Kind.RECORD, n, text), Impact.LIVE) for n, text in _LOOSE_ENDS.items() if old.facts.get(n)
        ]
    found = consent.judged(Plan((*plan.steps, *recorded)), news, default_limit, secret, checked)
    notes = (*_data_notes(ahead, news, secret), _rolling_note(ahead, secret), _takeover_note(ahead, old))
    return replace(
        found,
        properties=told | ahead.notes.keys(),
        delete_first=bool(found.replaces) and has_fixed_identity(news),
        has_work=ahead.needs_host,
        summary=found.summary and found.summary + "".join(notes),
        problems=[] if consent.is_undecided(news) else found.problems + _other_problems(ahead, news),
    )
