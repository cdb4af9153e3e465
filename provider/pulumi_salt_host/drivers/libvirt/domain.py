"""One libvirt domain: its two definitions, its power and its devices. Nothing here is cached."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar
from xml.etree.ElementTree import Element

from pulumi_salt_host.core.task import Task
from pulumi_salt_host.drivers.libvirt.bindings import libvirt
from pulumi_salt_host.drivers.libvirt.deadlines import Deadlines, Party, Unanswered
from pulumi_salt_host.drivers.libvirt.definition import Definition
from pulumi_salt_host.drivers.libvirt.markup import parse, render
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.properties import PowerState

T = TypeVar("T")
LIVE, CONFIG = libvirt.VIR_DOMAIN_AFFECT_LIVE, libvirt.VIR_DOMAIN_AFFECT_CONFIG
RELEASE_SECONDS = 60
_DEFAULT_NVRAM = "/var/lib/libvirt/qemu/nvram/{}_VARS.fd"
_RUNNING = (libvirt.VIR_DOMAIN_RUNNING, libvirt.VIR_DOMAIN_BLOCKED, libvirt.VIR_DOMAIN_SHUTDOWN)
# Older bindings lack the name.
_UNDEFINE_KEEP_TPM, _KEEPS_TPM_SINCE = 1 << 6, 8_009_000
# All at once: a call that is refused for one of them has already dropped the others.
_UNDEFINE_ALL = (
    libvirt.VIR_DOMAIN_UNDEFINE_MANAGED_SAVE
    | libvirt.VIR_DOMAIN_UNDEFINE_SNAPSHOTS_METADATA
    | libvirt.VIR_DOMAIN_UNDEFINE_CHECKPOINTS_METADATA
    | libvirt.VIR_DOMAIN_UNDEFINE_NVRAM
)


def look_up(find: Callable[[str], Any], key: str) -> Any:
    """None only if libvirt itself says that there is no such domain."""
    try:
        return find(key)
    except libvirt.libvirtError as error:
        if error.get_error_code() == libvirt.VIR_ERR_NO_DOMAIN:
            return None
        raise


def nvram_of(config: Definition) -> str:
    return (config.root.findtext("os/nvram") or "").strip() or _DEFAULT_NVRAM.format(config.name)


class Domain:
    def __init__(self, handle: libvirt.virDomain, deadlines: Deadlines) -> None:
        self.handle = handle
        self._deadlines = deadlines

    def ask(self, party: Party, call: Callable[[libvirt.virDomain], T]) -> T:
        """Raises Unanswered after some seconds."""
        return self._deadlines.call(self.handle.UUIDString(), party, call)

    def require_definition(self) -> None:
        if not self.handle.isPersistent():
            raise HostError(
                Code.FAILED,
                f'"{self.handle.name()}" runs without a saved definition, and would vanish when stopped. '
                "Save it with `virsh dumpxml` and `virsh define`",
            )

    def is_active(self) -> bool:
        return bool(self.handle.isActive())

    def autostart(self) -> bool:
        return bool(self.handle.autostart())

    def is_migrating(self) -> bool:
        """Also while it is coming in."""
        try:
            return bool(self.handle.jobInfo()[0] != libvirt.VIR_DOMAIN_JOB_NONE)
        except libvirt.libvirtError as error:
            # It is stopped, or gone.
            if error.get_error_code() in (libvirt.VIR_ERR_OPERATION_INVALID, libvirt.VIR_ERR_NO_DOMAIN):
                return False
            if error.get_error_code() == libvirt.VIR_ERR_OPERATION_UNSUPPORTED:
                return True
            raise

    def nvram(self) -> str | None:
        """The file of its UEFI variables, once it has one."""
        config = self.config()
        return nvram_of(config) if config.firmware == "UEFI" and os.path.exists(nvram_of(config)) else None

    def power_state(self) -> PowerState:
        state = self.handle.state()[0]
        if state == libvirt.VIR_DOMAIN_SHUTOFF:
            # Its system goes on from where it was saved, so its hardware and disks must stay as they are.
            return "PAUSED" if self.handle.hasManagedSaveImage() else "STOPPED"
        return "RUNNING" if state in _RUNNING else "PAUSED"

    def config(self) -> Definition:
        """What the next boot gets. With its passwords, which an edit would otherwise drop."""
        return self._definition(libvirt.VIR_DOMAIN_XML_INACTIVE | libvirt.VIR_DOMAIN_XML_SECURE)

    def live(self) -> Definition:
        if not self.is_active() and self.handle.hasManagedSaveImage():
            return Definition(self.handle.managedSaveGetXMLDesc())
        return self._definition(0)

    def _definition(self, flags: int) -> Definition:
        """Newer libvirt, such as 11, tells none while any client's call waits for its QEMU. Its files still do."""
        if self.handle.ID() != -1:
            try:
                return Definition(self.ask("qemu", lambda handle: handle.XMLDesc(flags)))
            except Unanswered:
                with suppress(OSError):
                    folder = "/etc/libvirt/qemu" if flags & libvirt.VIR_DOMAIN_XML_INACTIVE else "/run/libvirt/qemu"
                    stored = parse(Path(folder, f"{self.handle.name()}.xml").read_text("utf-8"))
                    for domain in stored.iter("domain"):
                        if domain.findtext("uuid") == self.handle.UUIDString():
                            return Definition(render(domain))
        return Definition(self.handle.XMLDesc(flags))

    @contextmanager
    def editing(self) -> Iterator[Definition]:
        config = self.config()
        yield config
        self.handle.connect().defineXML(render(config.root))

    def attach(self, device: Element) -> None:
        self.handle.attachDeviceFlags(render(device), CONFIG | (LIVE if self.is_active() else 0))

    def detach(self, label: str, find: Callable[[Definition], Element | None], task: Task) -> None:
        """From the saved definition only once the guest has let go: libvirt reports success before that."""

        def is_released() -> bool:
            if not self.is_active() or (device := find(self.live())) is None:
                return True
            # Asked again each time, since a guest that is booting misses it.
            try:
                self.handle.detachDeviceFlags(render(device), LIVE)
            except libvirt.libvirtError as error:
                if error.get_error_code() in (
                    libvirt.VIR_ERR_OPERATION_UNSUPPORTED,
                    libvirt.VIR_ERR_CONFIG_UNSUPPORTED,
                ):
                    raise
            return find(self.live()) is None

        seconds = min(RELEASE_SECONDS, task.timeout or RELEASE_SECONDS)
        task.report(f"waiting for the VM to let go of {label}")
        if not task.wait(f"waiting for the VM to let go of {label}", is_released, seconds, harmless=False):
            raise HostError(
                Code.TIMEOUT,
                f"the VM did not let go of {label} within {seconds:g}s, and still has it. "
                "Free the device inside the guest, or set hotplug to false to remove it with a reboot",
            )
        with self.editing() as config:
            if (device := find(config)) is not None:
                config.devices.remove(device)

    def start(self, paused: bool) -> None:
        if not self.is_active():
            self.handle.createWithFlags(libvirt.VIR_DOMAIN_START_PAUSED if paused else 0)
        state = self.handle.state()[0]
        if state == libvirt.VIR_DOMAIN_PMSUSPENDED:
            self.handle.pMWakeup()
        elif state == libvirt.VIR_DOMAIN_PAUSED and not paused:
            self.handle.resume()

    def ask_to_stop(self) -> None:
        # It may be stopping already. Whoever asks watches the power state.
        with suppress(libvirt.libvirtError, Unanswered):
            try:
                self.ask("agent", lambda handle: handle.shutdown())
            except Unanswered:
                self.ask("qemu", lambda handle: handle.shutdownFlags(libvirt.VIR_DOMAIN_SHUTDOWN_ACPI_POWER_BTN))

    def cut_power(self) -> None:
        try:
            self.handle.destroy()
        except libvirt.libvirtError:
            if self.is_active():
                raise
        if self.handle.hasManagedSaveImage():
            self.handle.managedSaveRemove()

    def undefine(self) -> None:
        self.handle.undefineFlags(_UNDEFINE_ALL)

    def forget(self) -> None:
        """Its definition alone, since another host may have the machine and see the same files."""
        knows_tpm = self.handle.connect().getLibVersion() >= _KEEPS_TPM_SINCE
        self.handle.undefineFlags(libvirt.VIR_DOMAIN_UNDEFINE_KEEP_NVRAM | (_UNDEFINE_KEEP_TPM if knows_tpm else 0))


class StoppedDomain(Domain):
    """One that a listing has just shown to be shut off, which spares asking for what the listing told."""

    def __init__(self, handle: libvirt.virDomain, deadlines: Deadlines, autostart: bool) -> None:
        super().__init__(handle, deadlines)
        self._autostart = autostart

    def is_active(self) -> bool:
        return False

    def autostart(self) -> bool:
        return self._autostart

    def power_state(self) -> PowerState:
        return "STOPPED"
