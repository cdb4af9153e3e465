"""This package's own files, and what it runs on."""

import hashlib
import platform
from pathlib import Path

import pulumi_salt_host

ROOT = Path(__file__).parent


def source_files() -> dict[str, str]:
    """By path within the package."""
    return {path.relative_to(ROOT).as_posix(): path.read_text("utf-8") for path in sorted(ROOT.rglob("*.py"))}


def source_digest() -> str:
    return hashlib.sha256(repr(source_files()).encode()).hexdigest()


def running_digest() -> str:
    """A synced copy goes by its stamp: files of earlier versions stay beside it, and are never imported."""
    return str(getattr(pulumi_salt_host, "synced_digest", None) or source_digest())


def installation() -> dict[str, str]:
    import salt.version

    return {
        "version": pulumi_salt_host.__version__,
        "digest": running_digest(),
        "salt": salt.version.__version__,
        "python": platform.python_version(),
    }
