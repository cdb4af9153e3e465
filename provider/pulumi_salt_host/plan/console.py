"""How a graphical console differs from the one that is wanted, and at what impact it changes."""

import ipaddress
from collections.abc import Iterator

from pulumi_salt_host.plan.changes import Change, Kind
from pulumi_salt_host.plan.rules import Impact, Rule, Situation
from pulumi_salt_host.protocol.concealing import is_concealed
from pulumi_salt_host.protocol.properties import GuestProperties, VirtualMachineConsole

LOOPBACK = "127.0.0.1"
# VNC ignores the rest.
LONGEST_PASSWORD = 8
Console = VirtualMachineConsole | None


def listen_of(console: VirtualMachineConsole) -> str:
    return console.get("listen", LOOPBACK)


def only_password_differs(before: Console, after: Console) -> bool:
    """QEMU takes another password while it runs, but decides at its start whether it asks for one."""
    if before is None or after is None:
        return False
    return "password" in before and "password" in after and listen_of(before) == listen_of(after)


def _summary(before: Console, after: Console) -> str | None:
    if before is None or after is None:
        return None if before is after else f"its console is {'added' if before is None else 'removed'}"
    changes = ["listens on another address"] if listen_of(before) != listen_of(after) else []
    if "password" in before and "password" not in after:
        changes.append("loses its password")
    elif before.get("password") != after.get("password"):
        changes.append(f"gets {'another' if 'password' in before else 'a'} password")
    return f"its console {' and '.join(changes)}" if changes else None


def console_changes(live: GuestProperties, wanted: GuestProperties) -> Iterator[Change]:
    before, after = live.get("console"), wanted.get("console")
    if "console" in wanted and (summary := _summary(before, after)):
        yield Change(Kind.PROPERTY, "console", summary, before, after, is_discreet=True)


def exposure(console: Console) -> str | None:
    """It is judged only when it is made or changed, so that any machine can be imported."""
    if console is None or console.get("password") or ipaddress.ip_address(listen_of(console)).is_loopback:
        return None
    return "anyone who reaches that address could use the machine; give a password, or leave listen out"


def password_problem(console: Console) -> str | None:
    """Of one that is about to be set."""
    password = (console or {}).get("password", "")
    if is_concealed(password):
        return (
            "the console's password is the digest from an import, and this machine has another or none; "
            "give the password"
        )
    return f"give a password of at most {LONGEST_PASSWORD} characters" if len(password) > LONGEST_PASSWORD else None


def console_limits(wanted: GuestProperties, is_new: bool) -> Iterator[tuple[str, str]]:
    console = wanted.get("console")
    if is_new and (problem := exposure(console) or password_problem(console)):
        yield "console", problem


def _live_rule(situation: Situation) -> Rule | None:
    """A paused machine's memory may be in a file, with the old password."""
    changes = [change for change in situation.changes if change.property == "console" and change.kind is Kind.PROPERTY]
    is_live = situation.live["powerState"] == "RUNNING" and any(
        only_password_differs(change.before, change.after) for change in changes
    )
    return Rule(Impact.LIVE) if is_live else None


CONSOLE_RULE = Rule(
    Impact.REBOOT,
    "the console is set at start",
    stops=True,
    refusal=lambda situation, change: exposure(change.after),
    instead=_live_rule,
)
