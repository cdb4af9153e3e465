"""The machine that this package runs on, as Salt presents it."""

import os
import socket
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pulumi_salt_host.files import file_name


@dataclass(frozen=True)
class Site:
    name: str
    settings: Mapping[str, Any]
    """What the pillar or config has under `pulumi:`."""
    salt: Mapping[str, Callable[..., Any]]

    @classmethod
    def of(cls, opts: Mapping[str, Any], pillar: Mapping[str, Any], salt: Mapping[str, Callable[..., Any]]) -> "Site":
        """As with Salt's `config.get`, the config wins over the pillar."""
        return cls(opts["id"], _merged(pillar.get("pulumi") or {}, opts.get("pulumi") or {}), salt)

    @property
    def state_folder(self) -> Path:
        return Path(self.settings.get("state_dir") or default_state_folder())


def _merged(below: Any, above: Any) -> Any:
    if not (isinstance(below, Mapping) and isinstance(above, Mapping)):
        return above
    return {**below, **{key: _merged(below.get(key), value) for key, value in above.items()}}


def default_state_folder() -> Path:
    if os.geteuid() == 0:
        return Path("/var/lib/pulumi-salt")
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "pulumi-salt")


def fingerprint(location: str) -> str:
    """Tells this machine, and the place on it where things are kept, from another of the same name."""
    try:
        machine = Path("/etc/machine-id").read_text().strip()
    except OSError:
        machine = ""
    return file_name(f"{machine or socket.gethostname()} {location}")
