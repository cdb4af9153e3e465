"""What an instance needs of its guest: the volume mounted, the engine installed, and an address."""

import json
import os
import subprocess
from pathlib import Path

from pulumi_salt_host.core import programs
from pulumi_salt_host.core.files import write_file
from pulumi_salt_host.core.task import Task
from pulumi_salt_host.databases.server import DATA, FOLDER, Server
from pulumi_salt_host.protocol.databases import DATA_DISK, TITLES, WantedServer
from pulumi_salt_host.protocol.errors import Code, HostError

_DISK = Path(f"/dev/disk/by-id/virtio-{DATA_DISK}")
_FSTAB = Path("/etc/fstab")
_APT = ("apt-get", "--yes", "--quiet", "--option", "DPkg::Lock::Timeout=600")
_DISK_SECONDS = 120
_NOTHING_FOUND = 2


def require_supported() -> None:
    if not (Path("/etc/debian_version").exists() and Path("/run/systemd/system").exists()):
        raise HostError(Code.INVALID, "image: an instance needs Debian or Ubuntu with systemd; give such an image")


def addresses() -> list[str]:
    """NIC by NIC, IPv4 first."""
    links = json.loads(programs.run("ip", "-json", "address", "show", "up", "scope", "global"))
    found = [each for link in links for each in link.get("addr_info", []) if "local" in each]
    lasting = [each["local"] for each in found if not each.get("temporary")]
    if not lasting:
        raise HostError(Code.FAILED, "the instance's guest has no IP address; give the guest a NIC that gets one")
    return sorted(lasting, key=lambda address: ":" in address)


def _disk_mib() -> int:
    with _DISK.open("rb") as disk:
        return disk.seek(0, os.SEEK_END) // 1024**2


def _is_blank() -> bool:
    probe = subprocess.run(["/sbin/blkid", "--probe", _DISK], capture_output=True, check=False)
    # It says the same of a disk that it cannot read.
    return probe.returncode == _NOTHING_FOUND and not probe.stderr and _disk_mib() > 0


def mount_volume(task: Task, wanted: WantedServer) -> None:
    """At its whole size."""
    if wanted["isOnDisk"]:
        size = wanted["size"]
        if not task.wait(
            "waiting for its volume", lambda: _DISK.exists() and _disk_mib() >= size, _DISK_SECONDS, harmless=True
        ):
            raise HostError(
                Code.FAILED,
                f"the instance's guest does not see the data volume at {_DISK}, "
                "or sees less than the volume's full size",
            )
        if wanted["isNew"] and not FOLDER.is_mount() and _is_blank():
            programs.run("mkfs.ext4", "-q", "-m", "1", _DISK)
        lines = _FSTAB.read_text().splitlines() if _FSTAB.exists() else []
        if (line := f"{_DISK} {FOLDER} ext4 defaults,nofail 0 2") not in lines:
            write_file(_FSTAB, "\n".join([*lines, line, ""]).encode(), 0o644)
            programs.run("systemctl", "daemon-reload")
        programs.run("systemctl", "start", programs.run("systemd-escape", "--path", "--suffix=mount", FOLDER))
        programs.run("resize2fs", _DISK)
    if not FOLDER.is_mount():
        raise HostError(
            Code.FAILED, f"the instance's data volume is not mounted at {FOLDER}. Run `pulumi refresh`, and then `up`"
        )


def install(task: Task, kind: type[Server], wanted: WantedServer, version: str | None) -> str:
    """Returns the major version that the instance is to run."""
    units = [Path("/etc/systemd/system", unit) for unit in kind.stock_units]
    if not all(unit.is_symlink() and os.readlink(unit) == os.devnull for unit in units):
        task.report("turning the package's own service off")
        programs.run("systemctl", "stop", *(unit.replace("@.", "@*.") + "*" for unit in kind.stock_units))
        programs.run("systemctl", "mask", *kind.stock_units)
    title, failure = f"{TITLES[wanted['engine']]} {version or ''}".strip(), ""
    if not kind.installed() or (version and version not in kind.installed() and version in kind.package(version)):
        task.report(f"installing {title}")
        try:
            for command in (
                ("dpkg", "--configure", "--pending"),
                (*_APT, "update"),
                (*_APT, "install", kind.package(version)),
            ):
                programs.run(*command, variables={"DEBIAN_FRONTEND": "noninteractive"})
        except HostError as error:
            failure = f" ({error.message})"
    found = kind.installed()
    if found and not failure and version in (None, *found):
        return version or found[-1]
    has = f"It has {', '.join(found)}. " if found else ""
    cure = (
        "Its data is as it was; give an image that has" if DATA.exists() else "Give an engineVersion and an image with"
    )
    raise HostError(
        Code.FAILED, f"image: its guest has no {title}, and could not install it{failure}. {has}{cure} that"
    )


def give_data_to(account: str) -> None:
    """Another image may have another number for it."""
    import pwd

    if DATA.exists() and DATA.stat().st_uid != pwd.getpwnam(account).pw_uid:
        # It does the folder itself last, so one that was cut short is done again.
        programs.run("chown", "--recursive", "--no-dereference", f"{account}:", DATA)
