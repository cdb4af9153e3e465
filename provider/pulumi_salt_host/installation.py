"""This package's own files, and what it runs on."""

import hashlib
import platform
from pathlib import Path

from pulumi_salt_host import __version__

ROOT = Path(__file__).parent


def source_files() -> dict[str, str]:
    """By path within the package."""
    return {path.relative_to(ROOT).as_posix(): path.read_text("utf-8") for path in sorted(ROOT.rglob("*.py"))}


def source_digest() -> str:
    # Salt's file server cannot take an empty file, so white space at an end does not count.
    return hashlib.sha256(repr([(name, text.strip()) for name, text in source_files().items()]).encode()).hexdigest()


def installation() -> dict[str, str]:
    import salt.version

    return {
        "version": __version__,
        "digest": source_digest(),
        "salt": salt.version.__version__,
        "python": platform.python_version(),
    }
