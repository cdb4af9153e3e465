"""Records that each guest carries itself, so that any minion that reaches its host will do."""

import base64
import json
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Protocol

from pulumi_salt_host.guests.records import FORMAT, Record
from pulumi_salt_host.protocol.errors import Code, HostError


def packed(record: Record) -> str:
    return base64.b64encode(zlib.compress(json.dumps(record, separators=(",", ":")).encode())).decode()


def unpacked(text: str | None, guest_id: str) -> Record | None:
    """A copy of a guest carries the original's record, and is a stranger all the same."""
    if not text:
        return None
    try:
        record: Record = json.loads(zlib.decompress(base64.b64decode(text)))
        is_newer, is_its_own = record["format"] > FORMAT, record["id"] == guest_id
    except (ValueError, KeyError, TypeError, zlib.error):
        raise HostError(
            Code.FAILED, "the provider's record in the guest's own settings is damaged; remove that record"
        ) from None
    if is_newer:
        raise HostError(
            Code.INCOMPATIBLE,
            "the guest's record was written by a newer pulumi-salt; upgrade pulumi-salt, and run `pulumi-salt install`",
        )
    return record if is_its_own else None


class Carrier(Protocol):
    def record(self) -> Record | None: ...


class CarriedRecords(ABC):
    @abstractmethod
    def load(self, guest_id: str) -> Record | None: ...

    @abstractmethod
    def save(self, record: Record) -> None:
        """Does nothing before the guest exists: it is made with its record."""

    @abstractmethod
    def carriers(self) -> Sequence[Carrier]:
        """All guests."""

    def readable(self, owner: str | None = None) -> Iterator[Record]:
        for carrier in self.carriers():
            with suppress(HostError):
                if record := carrier.record():
                    yield from [record] if owner in (None, record.get("owner")) else []

    def forget(self, guest_id: str) -> None:  # noqa: B027
        """It has gone with its guest."""

    def forward(self, guest_id: str, host: str | None) -> None:  # noqa: B027
        """Such a guest is never sent to another host."""

    def forwarded(self) -> dict[str, str]:
        return {}
