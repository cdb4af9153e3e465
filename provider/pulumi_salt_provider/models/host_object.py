from typing import Annotated

from pulumi_salt_provider.models.base import Mark, Model
from pulumi_salt_provider.models.choices import Impact


class HostObject(Model):
    """What each kind of resource has that is no guest."""

    max_impact: Annotated[Impact | None, Mark.SETTING] = None
    """The most that an update may do. By default `REBOOT`, plus a replacement that loses no data."""
