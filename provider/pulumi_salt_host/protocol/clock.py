"""A write's deadline, on its own host's clocks. The provider adds seconds to a reading that this host gave it."""

import time

from pulumi_salt_host.protocol.errors import Code, HostError

Reading = list[float]


def read_clocks() -> Reading:
    """Both, since the first stands still while a machine is suspended, and the second can be set back."""
    return [time.monotonic(), time.time()]


def later(reading: Reading, seconds: float) -> Reading:
    return [value + seconds for value in reading]


def has_passed(reading: Reading) -> bool:
    return any(now > last for now, last in zip(read_clocks(), reading, strict=True))


def require_in_time(deadline: Reading | None) -> None:
    if deadline and has_passed(deadline):
        raise HostError(Code.EXPIRED, "the request could not begin in time, so nothing was changed; run this again")
