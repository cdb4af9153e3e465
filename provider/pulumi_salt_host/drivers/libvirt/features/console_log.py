"""The log of a machine's serial port. libvirt begins it anew at each start, and virtlogd rotates it."""

import base64
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

from pulumi_salt_host.core.files import write_file
from pulumi_salt_host.core.programs import run
from pulumi_salt_host.drivers.libvirt.bindings import libvirt
from pulumi_salt_host.drivers.libvirt.definition import AGENT_CHANNEL, Definition
from pulumi_salt_host.drivers.libvirt.domain import Domain
from pulumi_salt_host.drivers.libvirt.features.base import Feature
from pulumi_salt_host.drivers.libvirt.markup import attribute, element
from pulumi_salt_host.guests.cloudinit.outcome import errors_in_log
from pulumi_salt_host.plan.changes import Kind
from pulumi_salt_host.plan.planner import Plan
from pulumi_salt_host.plan.readiness import AGENT, CLOUD_INIT
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import Intent
from pulumi_salt_host.protocol.terminal import plain_text

# What virtlogd keeps by default, in four files.
KEPT_BYTES = 8 * 1024**2
_MOVED_BYTES = 256 * 1024
_FROM_SAVED_MEMORY = (libvirt.VIR_DOMAIN_RUNNING_RESTORED, libvirt.VIR_DOMAIN_RUNNING_FROM_SNAPSHOT)
_ADD_BY_HAND = "add <log file='/var/log/libvirt/qemu/NAME-serial.log'/> to its <serial> with `virsh edit`"


def _log_of(definition: Definition) -> Path | None:
    port = definition.devices.find("serial")
    path = None if port is None else attribute(port, "log", "file")
    return Path(path) if path else None


def _newest_first(path: Path) -> Iterator[Path]:
    yield path
    number = 0
    while (older := Path(f"{path}.{number}")).exists():
        yield older
        number += 1
    yield Path(f"{path}.moved")


def _end_of(path: Path, limit: int) -> bytes:
    content = b""
    for part in filter(Path.is_file, _newest_first(path)):
        with suppress(FileNotFoundError), part.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - limit + len(content)))
            content = file.read(limit - len(content)) + content
    # What was cut from a file that QEMU has open reads as zeros.
    return content.lstrip(b"\0")


class SerialLog(Feature):
    def validate(self, intent: Intent) -> None:
        if CLOUD_INIT in intent["wanted"].get("waitFor", []) and not self._is_session and os.geteuid() != 0:
            raise HostError(Code.REFUSED, "waitFor: CLOUD_INIT reads a log that only root can read; run Salt as root")

    def define(self, config: Definition, intent: Intent) -> None:
        self._add(config)
        self._make_folder()

    def check(self, domain: Domain, plan: Plan, intent: Intent) -> None:
        conditions = intent["wanted"].get("waitFor", [])
        if not (conditions and (plan.stops or plan.changes(Kind.START))):
            return
        self.validate(intent)
        config, boots = domain.config(), plan.stops or domain.power_state() == "STOPPED"
        if AGENT in conditions and config.devices.find(f"channel/target[@name='{AGENT_CHANNEL}']") is None:
            raise HostError(Code.REFUSED, f"waitFor: the VM has no channel {AGENT_CHANNEL}; add one, or remove AGENT")
        if CLOUD_INIT in conditions and not (_log_of(config) or (boots and self._port_without_log(config) is not None)):
            raise HostError(Code.REFUSED, f"waitFor: CLOUD_INIT needs a log of its serial console; {_ADD_BY_HAND}")
        if CLOUD_INIT in conditions and attribute(config.devices, "serial[1]/log", "append") == "on":
            cure = "remove append='on' from the <log> of its <serial>"
            raise HostError(Code.REFUSED, f"waitFor: for CLOUD_INIT, an earlier boot would pass for this one; {cure}")

    def before_start(self, domain: Domain) -> None:
        if self._port_without_log(domain.config()) is not None:
            with domain.editing() as config:
                self._add(config)
        self._make_folder()
        with suppress(OSError):
            Path(f"{self._path}.moved").unlink()

    def follow(self, domain: Domain) -> None:
        self._trim()

    def delete(self) -> None:
        with suppress(OSError):
            for path in self._path.parent.glob(f"{self._path.name}*"):
                path.unlink()

    def describe_move(self, domain: Domain, is_preview: bool) -> str | None:
        if is_preview or _log_of(domain.config()) != self._path:
            return None
        with suppress(OSError):
            return base64.b64encode(_end_of(self._path, _MOVED_BYTES)).decode()
        return ""

    def receive(self, described: Any) -> None:
        """Beside the log, which libvirt empties when the machine arrives."""
        self.delete()
        self._make_folder()
        with suppress(OSError):
            write_file(Path(f"{self._path}.moved"), base64.b64decode(described))

    def content(self, domain: Domain) -> bytes:
        if not (path := _log_of(domain.live())):
            cure = "it gets one when the provider next starts it" if "owner" in self.record else _ADD_BY_HAND
            raise HostError(Code.REFUSED, f"the VM keeps no log of its serial console; {cure}")
        self._trim()
        try:
            return _end_of(path, KEPT_BYTES)
        except PermissionError:
            raise HostError(Code.FORBIDDEN, f"only root can read {path}; run Salt as root") from None

    def cloud_init_errors(self, domain: Domain) -> list[str] | None:
        if domain.handle.state()[1] in _FROM_SAVED_MEMORY:
            self.task.notes.append(
                "cloud-init is not waited for, since the VM goes on from saved memory and does not boot"
            )
            return []
        return errors_in_log(plain_text(self.content(domain).decode(errors="replace")))

    @property
    def _is_session(self) -> bool:
        return self.hypervisor.uri.partition("?")[0].endswith("/session")

    @property
    def _path(self) -> Path:
        """By id, which no rename changes, and where SELinux and AppArmor expect logs."""
        cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
        folder = cache / "libvirt/qemu/log" if self._is_session else Path("/var/log/libvirt/qemu")
        return folder / f"{self.record['id']}-serial.log"

    def _port_without_log(self, config: Definition) -> Element | None:
        """A machine that we did not make is left as it is."""
        port = config.devices.find("serial")
        return port if "owner" in self.record and port is not None and port.find("log") is None else None

    def _add(self, config: Definition) -> None:
        if (port := self._port_without_log(config)) is not None:
            port.append(element("log", file=str(self._path), append="off"))

    def _make_folder(self) -> None:
        """libvirt makes it at a host's first start, but only after it has tried to open this log."""
        with suppress(OSError):
            self._path.parent.mkdir(parents=True, exist_ok=True)

    def _trim(self) -> None:
        """Without virtlogd nothing rotates it. QEMU goes on writing where it was, so only a hole frees the room."""
        with suppress(OSError, HostError):
            if (status := self._path.stat()).st_blocks * 512 > 2 * KEPT_BYTES:
                run("fallocate", "--punch-hole", f"--length={status.st_size - KEPT_BYTES}", self._path)
