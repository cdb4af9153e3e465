"""The host package in the forms that reach a master and its minions."""

import base64
import hashlib
import io
import zipfile
from collections.abc import Mapping

from pulumi_salt_host.core.installation import EXTENSION, ROOT, extension_version, source_digest, source_files

_PACKAGE = "pulumi_salt_host"
_STANDALONE = ("grains/pulumi_host.py", "pillar/pulumi_host.py")
# The others import the package.
_LOADERS = sorted(
    {path.relative_to(ROOT / "loaders").as_posix() for path in ROOT.glob("loaders/*/*.py")} - {*_STANDALONE}
)
# After a sync Salt reloads this file, but Python would keep the package that it imported before.
_PRELUDE = """\
# Written by `pulumi-salt install`, which overwrites it.
import importlib as _importlib
import sys as _sys

_DIGEST = {digest!r}
_loaded = _sys.modules.get({package!r})
if getattr(_loaded, "synced_digest", _DIGEST) != _DIGEST or getattr(_loaded, "is_outdated", bool)():
    for _name in [name for name in _sys.modules if name.partition(".")[0] == {package!r}]:
        del _sys.modules[_name]
    _importlib.invalidate_caches()

"""


def _stamped_sources() -> dict[str, str]:
    sources, digest = source_files(), source_digest()
    sources["__init__.py"] += f"synced_digest = {digest!r}\n"
    prelude = _PRELUDE.format(digest=digest, package=_PACKAGE)
    return sources | {f"loaders/{path}": prelude + sources[f"loaders/{path}"] for path in _LOADERS}


def _zipped(files: Mapping[str, str]) -> bytes:
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for path, text in files.items():
            entry = zipfile.ZipInfo(path)
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, text, zipfile.ZIP_DEFLATED)
    return content.getvalue()


def synced_files() -> dict[str, str]:
    """By path under a file root. The loaders come last, so that none ever finds half a package."""
    sources = _stamped_sources()
    package = {f"_utils/{_PACKAGE}/{path}": text for path, text in sources.items()}
    return package | {f"_{path}": sources[f"loaders/{path}"] for path in (*_LOADERS, *_STANDALONE)}


def runner_archive() -> bytes:
    """What a sync would put into the master's `extension_modules`."""
    return _zipped(
        {path[1:]: text for path, text in synced_files().items() if path.startswith(("_utils", "_runners", "_pillar"))}
    )


def extension_wheel() -> tuple[str, bytes]:
    """Its file name and content."""
    version = extension_version(source_digest())
    about = f"{EXTENSION}-{version}.dist-info"
    files = {f"{_PACKAGE}/{path}": text for path, text in _stamped_sources().items()} | {
        f"{about}/METADATA": f"Metadata-Version: 2.1\nName: {EXTENSION}\nVersion: {version}\n",
        f"{about}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{about}/entry_points.txt": f"[salt.loader]\n{_PACKAGE} = {_PACKAGE}.loaders\n",
    }

    def entry(path: str, content: bytes) -> str:
        digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")
        return f"{path},sha256={digest},{len(content)}\n"

    record = "".join(entry(path, text.encode()) for path, text in files.items()) + f"{about}/RECORD,,\n"
    return f"{EXTENSION}-{version}-py3-none-any.whl", _zipped(files | {f"{about}/RECORD": record})
