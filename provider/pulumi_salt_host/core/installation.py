"""This package's own files, and what it runs on."""

import hashlib
import platform
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pulumi_salt_host

ROOT = Path(__file__).parents[1]
# The distribution that `pulumi-salt install` gives to a minion whose file server does not serve this package.
EXTENSION = "pulumi_salt_host"


def source_files() -> dict[str, str]:
    """By path within the package."""
    return {path.relative_to(ROOT).as_posix(): path.read_text("utf-8") for path in sorted(ROOT.rglob("*.py"))}


def source_digest() -> str:
    return hashlib.sha256(repr(source_files()).encode()).hexdigest()


def running_digest() -> str:
    """A synced copy goes by its stamp: files of earlier versions stay beside it, and are never imported."""
    return str(getattr(pulumi_salt_host, "synced_digest", None) or source_digest())


def is_synced(opts: Mapping[str, Any]) -> bool:
    """Whether it lies where a sync adds and removes files."""
    return bool(opts.get("extension_modules")) and ROOT.is_relative_to(opts["extension_modules"])


def extension_version(digest: str) -> str:
    return f"{pulumi_salt_host.__version__}+d{digest[:16]}"


def installed_extension() -> str:
    """Its version, or nothing."""
    import importlib.metadata

    return " ".join(found.version for found in importlib.metadata.distributions(name=EXTENSION))


def installation() -> dict[str, str]:
    import salt.version

    return {
        "version": pulumi_salt_host.__version__,
        "digest": running_digest(),
        "salt": salt.version.__version__,
        "python": platform.python_version(),
    }
