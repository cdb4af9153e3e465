"""Runs Ceph's programs against one cluster. The key reaches them in a file that has no name."""

import base64
import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

from pulumi_salt_host.core.programs import run
from pulumi_salt_host.drivers.libvirt.bindings import libvirt
from pulumi_salt_host.drivers.libvirt.markup import attribute
from pulumi_salt_host.protocol.errors import Code, HostError

# Without these a client waits for ever on a cluster that is down.
_TIMEOUTS = {"client_mount_timeout": 15, "rados_mon_op_timeout": 15, "rados_osd_op_timeout": 60}
_SECRETS = Path("/etc/libvirt/secrets")


def has_client() -> bool:
    return shutil.which("rbd") is not None


def require_client(name: str) -> None:
    if not has_client():
        raise HostError(Code.INVALID, f"{name}: a Ceph pool needs the program rbd on its host; install ceph-common")


def monitors_in(source: Element) -> list[str]:
    """Of a pool's or a disk's source, as HOST or HOST:PORT."""
    hosts = ((host.get("name", ""), host.get("port")) for host in source.findall("host"))
    return [(f"[{name}]" if ":" in name else name) + (f":{port}" if port else "") for name, port in hosts]


def secret_of(source: Element, connection: libvirt.virConnect) -> Any:
    """None if the source names none, or libvirt lacks it."""
    try:
        if secret_id := attribute(source, "auth/secret", "uuid"):
            return connection.secretLookupByUUIDString(secret_id)
        if usage := attribute(source, "auth/secret", "usage"):
            return connection.secretLookupByUsage(libvirt.VIR_SECRET_USAGE_TYPE_CEPH, usage)
    except libvirt.libvirtError as error:
        if error.get_error_code() != libvirt.VIR_ERR_NO_SECRET:
            raise
    return None


def key_in(secret: Any) -> str | None:
    """libvirt tells no private secret, but root can read its file."""
    with suppress(libvirt.libvirtError):
        return base64.b64encode(secret.value()).decode()
    with suppress(OSError):
        return (_SECRETS / f"{secret.UUIDString()}.base64").read_text().strip()
    return None


@dataclass(frozen=True)
class Cluster:
    monitors: Sequence[str]
    username: str | None
    key: str | None = field(repr=False)
    """Without it, Ceph looks for the user's keyring in /etc/ceph."""

    @classmethod
    def of(cls, source: Element, connection: libvirt.virConnect) -> "Cluster":
        secret = secret_of(source, connection)
        return cls(monitors_in(source), attribute(source, "auth", "username"), key_in(secret) if secret else None)

    @contextmanager
    def configuration(self) -> Iterator[str]:
        """Its path, which only this user can open."""
        settings: dict[str, object] = {"mon_host": ",".join(self.monitors), "log_file": "", **_TIMEOUTS}
        if self.key:
            settings |= {"key": self.key, "keyring": os.devnull}
        with tempfile.TemporaryFile("w") as file:
            file.write("[global]\n" + "".join(f'{name} = "{value}"\n' for name, value in settings.items()))
            file.flush()
            yield f"/proc/{os.getpid()}/fd/{file.fileno()}"

    def run(self, program: str, *arguments: str) -> str:
        require_client("storagePool")
        with self.configuration() as path:
            try:
                return run(program, "--conf", path, *(["--id", self.username] if self.username else []), *arguments)
            except HostError as error:
                # What comes before is Ceph's own log, which may quote a key that it cannot decode.
                said = error.message.splitlines()[-1].removeprefix(f"{program} failed: ")
                said = said.replace(self.key, "[secret]") if self.key else said
                raise HostError(Code.FAILED, f"Ceph at {', '.join(self.monitors)}: {said}") from None

    def ask(self, program: str, *arguments: str) -> Any:
        return json.loads(self.run(program, "--format", "json", *arguments))

    def free(self) -> dict[str, int]:
        """The bytes that are free in each of its pools, after replication and within their quotas."""
        found = {}
        for each in self.ask("ceph", "df", "detail")["pools"]:
            stored, free, quota = (each["stats"].get(name, 0) for name in ("stored", "max_avail", "quota_bytes"))
            found[each["name"]] = min(free, max(0, quota - stored)) if quota else free
        return found
