from typing import Annotated

from pulumi_salt_host.protocol.words import UUID
from pulumi_salt_provider.models.base import Mark, Model
from pulumi_salt_provider.models.choices import Impact
from pulumi_salt_provider.models.scalars import Line, matching

ObjectId = Annotated[str, matching(UUID, "give the resource's output id, not its name", lambda id: id.strip().lower())]


class HostObject(Model):
    """What each kind of resource has that is no guest."""

    max_impact: Annotated[Impact | None, Mark.SETTING] = None
    """The most that an update may do. By default `REBOOT`, plus a replacement that loses no data."""


class TargetedObject(HostObject):
    """One that is kept the same on many hosts."""

    host: Line | None = None
    """The host that has it, as a guest's `host` names it. Give this or `target`."""

    target: Line | None = None
    """A Salt compound target. Every host that matches has it, also one that begins to match later."""


class TargetedOutputs(Model):
    hosts: list[str]
    """The hosts that have it."""
