"""Names for resources that were given none."""

import hashlib
import os
import re
from dataclasses import dataclass
from typing import Any, Literal

from pulumi_salt_provider.errors import InvalidInputs
from pulumi_salt_provider.framework.values import Values

FILLED = "__filled"
"""Among the inputs: the properties that Check filled in."""
_HOSTNAME_LENGTH = 63
_SUFFIX_LENGTH = 7


@dataclass(frozen=True)
class Naming:
    """The engine's seed and its `autonaming` options."""

    seed: bytes = b""
    mode: Literal["PROPOSE", "ENFORCE", "DISABLE"] = "PROPOSE"
    proposed: str = ""

    def draw(self, resource_name: str) -> str:
        if self.mode == "DISABLE":
            raise InvalidInputs(("name", "autonaming is disabled; give a name"))
        stem = re.sub(r"[^a-z0-9]+", "-", resource_name.lower()).strip("-")
        stem = stem[: _HOSTNAME_LENGTH - _SUFFIX_LENGTH - 1].rstrip("-") or "unnamed"
        return self.proposed or f"{stem}-{hashlib.sha256(self.seed or os.urandom(16)).hexdigest()[:_SUFFIX_LENGTH]}"


def with_name(resource_name: str, news: Values, olds: Values, naming: Naming) -> Values:
    """A name stays once it is there. One that the engine enforces counts as given."""
    plain: dict[str, Any] = {**news.public, FILLED: []}
    if "name" in plain:
        return Values(plain, news.secret_paths)
    plain["name"] = olds.plain["name"] if "name" in olds.plain else naming.draw(resource_name)
    if not (naming.mode == "ENFORCE" and plain["name"] == naming.proposed):
        plain[FILLED] = ["name"]
    return Values(plain, news.secret_paths | (olds.secret_paths & {("name",)}))


def filled(inputs: Values) -> list[str]:
    names: list[str] = inputs.plain.get(FILLED, [])
    return names
