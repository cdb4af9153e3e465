"""The form in which a driver says what it can change, and at what impact."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum

from pulumi_salt_host.contract.messages import Facts
from pulumi_salt_host.contract.properties import GuestProperties
from pulumi_salt_host.plan.changes import Change, Kind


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


Objection = Callable[[Situation, Change], str | None]


def _no_objection(situation: Situation, change: Change) -> None:
    return None


@dataclass(frozen=True)
class Rule:
    impact: Impact
    """On a running guest, if there is no obstacle."""
    reason: str = ""
    stops: bool = False
    """The guest is stopped for it."""
    hardware: bool = False
    """A guest that is paused, or has `hotplug` off, is stopped for it."""
    obstacle: Objection = _no_objection
    """Why this guest must be stopped for it."""
    refusal: Objection = _no_objection
    """Why it cannot be done, and the cure."""


Rules = Mapping[Kind, Rule]
# Each property that a driver cannot honour as it is given, for a guest that is new or not, with the reason and cure.
Limits = Callable[[GuestProperties, bool], Iterator[tuple[str, str]]]


def reboot(reason: str, refusal: Objection = _no_objection) -> Rule:
    return Rule(Impact.REBOOT, reason, stops=True, refusal=refusal)


def refused(reason: str) -> Rule:
    return Rule(Impact.LIVE, reason, refusal=lambda situation, change: reason)
