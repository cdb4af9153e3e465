"""What `up` can wait for in a guest."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field

from pulumi_salt_host.plan.readiness import is_condition, port_of
from pulumi_salt_provider.models.base import Mark, Model
from pulumi_salt_provider.models.scalars import Line


def _condition(value: str) -> str:
    text = re.sub(r"\s*:\s*", ":", value.strip())
    if port := port_of(text.lower()):
        return f"tcp:{port}"
    if not is_condition(text := text.upper().replace("-", "_")):
        raise ValueError('give IPV4, IPV6, AGENT, CLOUD_INIT, or a port from 1 to 65535 as in "tcp:22"')
    return text


class Readiness(Model):
    wait_for: Annotated[
        list[Annotated[Line, AfterValidator(_condition)]] | None, Field(max_length=32), Mark.SETTING
    ] = None
    """The conditions that `pulumi up` waits for each time that it has started the guest: `IPV4` or `IPV6` (the guest
    has such an address), `AGENT` (its guest agent answers), `CLOUD_INIT` (cloud-init has finished), or `tcp:PORT` (its
    host can connect to that port). The wait lasts up to 10 minutes, or the resource's custom timeout."""
