"""What an instance's program may say, and what a change to it does to the engine. All of it is pure."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import quote

from pulumi_salt_host.databases.mariadb_catalog import pattern_of
from pulumi_salt_host.plan.databases import account_hosts, is_same_spelling, networks_of, within
from pulumi_salt_host.plan.planner import Step, property_step
from pulumi_salt_host.plan.rules import BOOKKEEPING, Impact
from pulumi_salt_host.plan.unknowns import UNKNOWN, has_unknown
from pulumi_salt_host.protocol.databases import ANY_HOST, BEYOND_DATABASES, PORTS, Told
from pulumi_salt_host.protocol.words import quoted

Properties = Mapping[str, Any]
MACHINE = "VIRTUAL_MACHINE"
BY_A_BACKUP = "take a DatabaseBackup, and declare another instance with that as its restorePoint"
_FIXED = {
    "engine": "the other engine cannot read its data; declare another instance, and copy the data with a client",
    "kind": f"its volume fits only one kind of guest; {BY_A_BACKUP}",
    "engineVersion": f"another major version cannot take its files over; {BY_A_BACKUP}",
}
SPELLING_CURE = "its text would have to be converted; declare another database, copy the data there, and drop this one"
_SMALLEST_VOLUME = 512
_LONGEST_PATTERN = 64


def refusal(name: str, summary: str, cure: str) -> Step:
    return replace(property_step(name, summary), refusal=cure)


def _by_name(items: Any) -> dict[str, Any]:
    """Those whose names are known."""
    known = () if items is UNKNOWN else (item for item in items or () if item is not UNKNOWN)
    return {item["name"]: item for item in known if item["name"] is not UNKNOWN}


def _has_all_names(items: Any) -> bool:
    return items is not UNKNOWN and len(_by_name(items)) == len(items or ())


def name_problem(engine: object, database: str) -> str | None:
    is_too_long = engine == "MARIADB" and len(pattern_of(database)) > _LONGEST_PATTERN
    return (
        f'MariaDB cannot grant "{database}", since each "_" and "%" counts twice; shorten it' if is_too_long else None
    )


def _user_problems(wanted: Properties) -> Iterator[tuple[str, str]]:
    allowed, declared = wanted.get("allowedAddresses"), _by_name(wanted.get("databases"))
    for name, user in _by_name(wanted.get("users")).items():
        host, databases = user.get("host", ANY_HOST), user.get("databases", [])
        if _has_all_names(wanted.get("databases")) and not has_unknown(databases) and "replicaOf" not in wanted:
            for missing in (each for each in databases if each not in declared):
                yield "users", f'"{name}" names the database "{missing}", which is not declared; add it to databases'
        if has_unknown([host, allowed]):
            continue
        if allowed and not within(networks_of(host), allowed):
            yield "users", f'the host of "{name}" is outside allowedAddresses; add it there, or give another'
        try:
            if wanted["engine"] == "MARIADB":
                account_hosts(host, allowed)
        except ValueError as error:
            yield "users" if ":" in host else "allowedAddresses", str(error)


def problems(wanted: Properties) -> Iterator[tuple[str, str]]:
    """Of properties that do not go together."""
    version, engine = wanted.get("engineVersion"), wanted["engine"]
    if isinstance(version, str) and engine is not UNKNOWN and version.count(".") != (engine == "MARIADB"):
        example = "10.11" if engine == "MARIADB" else "15"
        yield (
            "engineVersion",
            f'give the major version alone, such as "{example}"; the guest\'s packages decide the minor version',
        )
    if not wanted.keys() & {"memory", "flavor"}:
        yield "memory", "an instance needs this size; set memory or flavor"
    if isinstance(wanted["size"], int) and wanted["size"] < _SMALLEST_VOLUME:
        yield "size", f"give at least {_SMALLEST_VOLUME}MiB, since an engine's own files take a good part of that"
    if {"restorePoint", "replicaOf"} <= wanted.keys():
        yield "replicaOf", "give it or restorePoint, not both"
    if isinstance(wanted.get("host"), str) and "@" in wanted["host"]:
        yield "host", "an instance runs on libvirt or LXC; give a minion that has one of them, not an endpoint"
    for name in _by_name(wanted.get("databases")):
        yield from [("databases", problem)] if (problem := name_problem(engine, name)) else []
    yield from _user_problems(wanted)


def is_respelt(live: Properties, wanted: Properties, key: str) -> bool:
    return isinstance(wanted.get(key), str) and not is_same_spelling(wanted[key], live[key])


def _database_steps(live: Properties, wanted: Properties) -> Iterator[Step]:
    before, after = _by_name(live.get("databases")), _by_name(wanted.get("databases"))
    dropped, is_known = sorted(before.keys() - after.keys()), _has_all_names(wanted.get("databases"))
    for name in dropped if is_known else ():
        yield property_step("databases", f'the database "{name}" is dropped', Impact.WIPE, "all that is in it is lost")
    if dropped and not is_known:
        yield property_step("databases", "databases is not known yet, at worst", Impact.WIPE, "one is dropped", True)
    elif has_unknown(wanted.get("databases")):
        yield property_step("databases", "databases is not known yet", unknown=True)
    for name, database in after.items():
        if name not in before:
            yield property_step("databases", f'the database "{name}" is added')
            continue
        for key in (key for key in ("characterSet", "collation") if is_respelt(before[name], database, key)):
            yield refusal("databases", f'the {key} of "{name}" {before[name][key]} → {database[key]}', SPELLING_CURE)


def grant_changes(before: Collection[str], after: Collection[str]) -> Iterator[str]:
    if gained := sorted({*after} - {*before}):
        yield f"gets {quoted(gained)}"
    if lost := sorted({*before} - {*after} - {BEYOND_DATABASES}):
        yield f"loses {quoted(lost)}"
    if BEYOND_DATABASES in before:
        yield "loses its privileges on the whole server"


def _user_steps(live: Properties, wanted: Properties, trusts_passwords: bool) -> Iterator[Step]:
    before, after = _by_name(live.get("users")), _by_name(wanted.get("users"))
    if has_unknown(wanted.get("users")):
        yield property_step("users", "users is not known yet", unknown=True)
    for name in sorted(before.keys() - after.keys()) if _has_all_names(wanted.get("users")) else ():
        yield property_step("users", f'the user "{name}" is dropped', reason="what it has made stays")
    for name, user in after.items():
        if name not in before:
            yield property_step("users", f'the user "{name}" is added')
        elif not has_unknown(user):
            changes = [*grant_changes(before[name]["databases"], user.get("databases", []))]
            changes += ["connects from another host"] * (user.get("host", ANY_HOST) != before[name]["host"])
            is_other = "password" in user and user["password"] != before[name].get("password") and not trusts_passwords
            changes += ["gets its password"] * is_other
            yield from [property_step("users", f'the user "{name}" {" and ".join(changes)}')] if changes else []


def changed_settings(live: Properties, wanted: Properties) -> list[str]:
    before, after = live.get("settings", {}), wanted.get("settings", {})
    return [] if after is UNKNOWN else sorted(name for name in before | after if before.get(name) != after.get(name))


def _setting_steps(live: Properties, wanted: Properties, restarting: Collection[str] | None) -> Iterator[Step]:
    changed = changed_settings(live, wanted)
    if has_unknown(wanted.get("settings")):
        yield property_step(
            "settings", "settings is not known yet, at worst", Impact.REBOOT, "the engine is restarted", True
        )
        return
    if fixed := [name for name in changed if restarting is None or name in restarting]:
        reason = "at worst the engine is restarted" if restarting is None else "the engine is restarted"
        yield property_step("settings", f"settings: {', '.join(fixed)}", Impact.REBOOT, reason)
    if others := [name for name in changed if name not in fixed]:
        yield property_step("settings", f"settings: {', '.join(others)}")


def _origin_steps(live: Properties, wanted: Properties, is_same_source: bool) -> Iterator[Step]:
    for name in ("restorePoint", "replicaOf"):
        given, is_unknown = wanted.get(name), wanted.get(name) is UNKNOWN
        if given == live.get(name):
            continue
        if name == "replicaOf" and given is None:
            yield property_step(name, "it is promoted", reason="it takes writes, and no longer follows its source")
        elif given is None or (name == "replicaOf" and is_same_source):
            yield property_step(name, f"{name} changes", reason=BOOKKEEPING)
        else:
            summary = f"{name} is not known yet, at worst" if is_unknown else f"{name} changes"
            reason = "a new instance takes its place, without the data of this one"
            yield property_step(name, summary, Impact.REPLACE, reason, is_unknown)


def steps(
    live: Properties,
    wanted: Properties,
    restarting: Collection[str] | None,
    is_same_source: bool = False,
    trusts_passwords: bool = False,
) -> list[Step]:
    """`restarting` has the settings that need a restart, if the engine could be asked."""
    found = [*_origin_steps(live, wanted, is_same_source), *_setting_steps(live, wanted, restarting)]
    for name, given in ((name, wanted.get(name, MACHINE if name == "kind" else None)) for name in _FIXED):
        if isinstance(given, str) and given != live.get(name, given):
            found.append(refusal(name, f"{name} {live[name]} → {given}", _FIXED[name]))
    addresses = [
        each if each in (None, UNKNOWN) else {*each}
        for each in (live.get("allowedAddresses"), wanted.get("allowedAddresses"))
    ]
    if addresses[0] != addresses[1]:
        found.append(property_step("allowedAddresses", "allowedAddresses changes"))
    if "replicaOf" in live and "replicaOf" not in wanted:
        return found
    contents = [*_database_steps(live, wanted), *_user_steps(live, wanted, trusts_passwords)]
    if "replicaOf" in live:
        # Its source does those.
        return found + [property_step(n, f"{n}: it has its source's") for n in {s.change.property for s in contents}]
    return found + contents


def told(live: Properties, wanted: Properties, may_restart: bool) -> Told:
    """All that `steps` takes away."""
    users = {} if "replicaOf" in live else _by_name(live.get("users"))
    databases = {} if "replicaOf" in live else _by_name(live.get("databases"))
    kept = _by_name(wanted.get("users"))
    return Told(
        restart=may_restart,
        droppedDatabases=sorted(databases.keys() - _by_name(wanted.get("databases")).keys()),
        droppedUsers=sorted(users.keys() - kept.keys()),
        revoked={
            n: sorted({*users[n]["databases"]} - {*kept[n].get("databases", [])}) for n in users.keys() & kept.keys()
        },
    )


def takes_away(live: Properties, wanted: Properties) -> bool:
    """What is not known yet counts as kept, since `up` asks again when it is known."""
    known = {key: (wanted if _has_all_names(wanted.get(key)) else live).get(key) for key in ("databases", "users")}
    before = _by_name(live.get("users"))
    known["users"] = [
        before.get(name, user) if has_unknown(user.get("databases")) else user
        for name, user in _by_name(known["users"]).items()
    ]
    taken = told(live, known, may_restart=False)
    return any([taken["droppedDatabases"], taken["droppedUsers"], *taken["revoked"].values()])


def connection_uri(engine: str, address: str, user: Properties) -> str:
    scheme, tls = ("postgresql", "sslmode=require") if engine == "POSTGRESQL" else ("mysql", "ssl-mode=REQUIRED")
    login = ":".join(quote(user[key], safe="") for key in ("name", "password") if key in user)
    database = next((name for name in user.get("databases", []) if name != BEYOND_DATABASES), "")
    place = f"[{address}]" if ":" in address else address
    return f"{scheme}://{login}@{place}:{PORTS[engine]}/{quote(database, safe='')}?{tls}"
