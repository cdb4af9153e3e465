from typing import Annotated

from pulumi_salt_host.protocol.words import UUID
from pulumi_salt_provider.models.base import Mark, Model
from pulumi_salt_provider.models.choices import Impact
from pulumi_salt_provider.models.scalars import Line, matching

ObjectId = Annotated[str, matching(UUID, "give the resource's output id, not its name", lambda id: id.strip().lower())]


class HostObject(Model):
    """What each kind of resource has that is no guest."""

    max_impact: Annotated[Impact | None, Mark.SETTING] = None
    """The highest impact that an update of this resource may have. A change with a higher impact fails the preview. If
    neither this nor the provider's `maxImpact` is set, the limit is `REBOOT`, and a replacement that loses no data is
    allowed too."""


class TargetedObject(HostObject):
    """One that is kept the same on many hosts."""

    host: Line | None = None
    """The one host on which to create this resource: a minion id, or `local` with embedded Salt. Give either `host` or
    `target`."""

    target: Line | None = None
    """A Salt compound target. The resource is created on every host that matches. A host that begins to match later
    gets it in the next `pulumi up`."""


class TargetedOutputs(Model):
    hosts: list[str]
    """The hosts that have this resource."""
