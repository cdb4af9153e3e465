"""The environment variables inside the lab."""

import os
from pathlib import Path

from lab import checkout

# These would point a test at somebody's real master, backend, hypervisor or cloud.
DROPPED_PREFIXES = ("SALT_", "SALTAPI_", "PULUMI_", "LIBVIRT_", "VIRSH_", "DBUS_", "OS_")
DROPPED_NAMES = ("PYTHONDONTWRITEBYTECODE", "PYTHONHOME", "XDG_RUNTIME_DIR")


def drop_inherited_settings() -> None:
    for name in list(os.environ):
        if name.startswith(DROPPED_PREFIXES) or name in DROPPED_NAMES or name.lower().endswith("_proxy"):
            del os.environ[name]
    os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"])


def make_temporary_folder(lab_folder: Path) -> None:
    """Points this process, and so the services too, at the lab's temporary folder."""
    temporary = lab_folder / "tmp"
    temporary.mkdir()
    temporary.chmod(0o1777)
    os.environ["TMPDIR"] = str(temporary)


def for_command(lab_folder: Path, description: Path) -> dict[str, str]:
    backend = lab_folder / "backend"
    backend.mkdir()
    preferred_cli = next(iter(checkout.pulumi_clis().values()))
    return {
        **os.environ,
        "LAB": str(description),
        "PATH": os.pathsep.join([str(checkout.VENV / "bin"), str(preferred_cli.parent), os.environ["PATH"]]),
        "VIRTUAL_ENV": str(checkout.VENV),
        "PULUMI_BACKEND_URL": backend.as_uri(),
        "PULUMI_HOME": str(lab_folder / "pulumi"),
        "PULUMI_CONFIG_PASSPHRASE": "lab",
        "PULUMI_SKIP_UPDATE_CHECK": "true",
        "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
    }
