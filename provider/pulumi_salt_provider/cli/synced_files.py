"""The host package in the form that Salt syncs from a master's file server."""

from pulumi_salt_host.installation import source_digest, source_files

_PACKAGE = "pulumi_salt_host"
_LOADERS = ("modules/pulumi_host.py", "runners/pulumi_host.py", "proxy/pulumi_esxi.py")
# After a sync Salt reloads this file, but Python would keep the package that it imported before.
_PRELUDE = """\
# Written by `pulumi-salt install`, which overwrites it.
import importlib as _importlib
import sys as _sys

_DIGEST = {digest!r}
_loaded = _sys.modules.get({package!r})
if getattr(_loaded, "synced_digest", _DIGEST) != _DIGEST:
    for _name in [name for name in _sys.modules if name.partition(".")[0] == {package!r}]:
        del _sys.modules[_name]
    _importlib.invalidate_caches()

"""


def synced_files() -> tuple[dict[str, str], dict[str, str]]:
    """By path under the file root: the package, and the files that import it."""
    sources, digest = source_files(), source_digest()
    package = {f"_utils/{_PACKAGE}/{path}": text for path, text in sources.items()}
    package[f"_utils/{_PACKAGE}/__init__.py"] += f"synced_digest = {digest!r}\n"
    prelude = _PRELUDE.format(digest=digest, package=_PACKAGE)
    return package, {f"_{path}": prelude + sources[f"loaders/{path}"] for path in _LOADERS}
