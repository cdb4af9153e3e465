"""The form in which a driver says what it can change, and at what impact."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum

from pulumi_salt_host.plan.changes import Change, Kind
from pulumi_salt_host.protocol.messages import Facts
from pulumi_salt_host.protocol.properties import GuestProperties

# The reason of a step that only changes what the state or a record says.
BOOKKEEPING = "only the state changes"


class Impact(IntEnum):
    LIVE = 0
    REBOOT = 1
    WIPE = 2
    REPLACE = 3


@dataclass(frozen=True)
class Situation:
    live: GuestProperties
    facts: Facts
    wanted: GuestProperties
    changes: Sequence[Change]


Judge = Callable[[Situation, Change], str | None]


def _nothing(situation: Situation, change: Change) -> None:
    return None


@dataclass(frozen=True)
class Rule:
    impact: Impact
    """On a running guest, unless there is a reason to reboot it."""
    reason: str = ""
    stops: bool = False
    """The guest is stopped for it."""
    hardware: bool = False
    """A guest that is paused, or has `hotplug` off, is stopped for it."""
    reboot_reason: Judge = _nothing
    """Why this guest must be stopped for it."""
    refusal: Judge = _nothing
    """Why it cannot be done, and the cure."""
    instead: Callable[[Situation], "Rule | None"] = lambda situation: None
    """The rule for a guest that is an exception to this one."""


# A change of the kind PROPERTY goes by its property's name.
Rules = Mapping[Kind | str, Rule]


def reboot(reason: str, refusal: Judge = _nothing) -> Rule:
    return Rule(Impact.REBOOT, reason, stops=True, refusal=refusal)


def refused(reason: str) -> Rule:
    return Rule(Impact.LIVE, reason, refusal=lambda situation, change: reason)
