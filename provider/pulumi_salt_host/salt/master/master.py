"""The master, as the runner sees it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Master:
    opts: Mapping[str, Any]

    @property
    def state_folder(self) -> Path:
        """By default beside the keys: the master's user can write there, and backups include it."""
        return Path(self.opts.get("pulumi_state_dir") or Path(self.opts["pki_dir"], "pulumi-salt"))
