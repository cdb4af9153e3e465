"""A machine's VNC server. SPICE and all else that shows its screen are left as they are."""

import ipaddress
import socket
from contextlib import suppress
from typing import Any
from xml.etree.ElementTree import Element

from pulumi_salt_host.drivers.libvirt.bindings import libvirt
from pulumi_salt_host.drivers.libvirt.deadlines import Unanswered
from pulumi_salt_host.drivers.libvirt.definition import Definition
from pulumi_salt_host.drivers.libvirt.domain import LIVE, Domain
from pulumi_salt_host.drivers.libvirt.features.base import Feature
from pulumi_salt_host.drivers.libvirt.markup import attribute, drop, element, render
from pulumi_salt_host.drivers.libvirt.view import Reading
from pulumi_salt_host.plan.changes import Change, Kind
from pulumi_salt_host.plan.console import Console as Wanted
from pulumi_salt_host.plan.console import exposure, listen_of, only_password_differs, password_problem
from pulumi_salt_host.plan.planner import Plan
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import Intent
from pulumi_salt_host.protocol.properties import VirtualMachineConsole


def _server(definition: Definition) -> Element | None:
    return next((each for each in definition.devices.findall("graphics") if each.get("type") == "vnc"), None)


def _address(server: Element | None) -> str | None:
    """None for a socket, a host name, or what libvirt chooses at the start."""
    with suppress(ValueError):
        return None if server is None else str(ipaddress.ip_address(attribute(server, "listen", "address") or ""))
    return None


def _running_server(domain: Domain, live: Definition, saved: Element | None) -> Element | None:
    """With its password, which libvirt tells only when asked."""
    if (server := _server(live)) is None:
        return None
    if not domain.is_active():
        return _server(Definition(domain.handle.managedSaveGetXMLDesc(libvirt.VIR_DOMAIN_SAVE_IMAGE_XML_SECURE)))
    with suppress(Unanswered):
        return _server(Definition(domain.ask("qemu", lambda handle: handle.XMLDesc(libvirt.VIR_DOMAIN_XML_SECURE))))
    if saved is not None and "passwd" in saved.attrib:
        server.set("passwd", saved.attrib["passwd"])
    return server


def _console(server: Element | None, saved: Element | None) -> Wanted:
    """An address that the definition leaves to libvirt is not told, or it would come and go with each start."""
    if server is None:
        return None
    console: VirtualMachineConsole = {"type": "VNC"}
    if (address := _address(server)) and (saved is None or _address(saved)):
        console["listen"] = address
    if password := server.get("passwd"):
        console["password"] = password
    return console


def _url(server: Element) -> str | None:
    host, port = attribute(server, "listen", "address"), int(server.get("port", -1))
    if not host or port <= 0:
        return None
    host = socket.gethostname() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    return f"vnc://{host}:{port}"


def _put(config: Definition, console: Wanted) -> None:
    """Its port, keymap and the like stay."""
    server = _server(config)
    if console is None:
        drop(config.devices, "graphics[@type='vnc']")
        return
    if server is None:
        config.devices.append(server := element("graphics", type="vnc", autoport="yes"))
    if not only_password_differs(_console(server, server), console):
        for name in ("listen", "socket", "passwd"):
            server.attrib.pop(name, None)
        drop(server, "listen")
        server.append(element("listen", type="address", address=listen_of(console)))
        if server.get("port", "-1") == "-1":
            server.set("autoport", "yes")
    if "password" in console:
        _set_password(server, console["password"])


def _set_password(server: Element, password: str) -> None:
    server.set("passwd", password)
    server.attrib.pop("passwdValidTo", None)


def _is_own(address: str) -> bool:
    with suppress(OSError), socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as trial:
        trial.bind((address, 0))
        return True
    return False


def _require_usable(console: Wanted) -> None:
    if problem := exposure(console) or password_problem(console):
        raise HostError(Code.INVALID, f"console: {problem}")
    if console is not None and not _is_own(listen_of(console)):
        cure = 'give one of its addresses, "0.0.0.0" or "::"'
        raise HostError(Code.INVALID, f"console: the host has no address {listen_of(console)} to listen on; {cure}")


class Console(Feature):
    applies = ("console",)

    @staticmethod
    def read(reading: Reading) -> None:
        saved = _server(reading.config)
        server = saved if reading.live is reading.config else _running_server(reading.domain, reading.live, saved)
        if console := _console(server, saved):
            reading.properties["console"] = console
        if console != _console(saved, saved):
            reading.facts["pending"].append("console")
        if server is not None and server is not saved and reading.domain.is_active() and (url := _url(server)):
            reading.properties["consoleUrl"] = url

    def validate(self, intent: Intent) -> None:
        _require_usable(intent["wanted"].get("console"))

    def define(self, config: Definition, intent: Intent) -> None:
        if (console := intent["wanted"].get("console")) is not None:
            _put(config, console)

    def check(self, domain: Domain, plan: Plan, intent: Intent) -> None:
        for change in self.changes(plan):
            if change.kind is not Kind.PENDING:
                _require_usable(change.after)

    def apply(self, domain: Domain, change: Change, intent: Intent) -> None:
        console, saved = change.after, _server(domain.config())
        running = None if domain.power_state() == "STOPPED" else _running_server(domain, domain.live(), saved)
        if change.kind is Kind.PENDING:
            console = _console(running, saved)
        elif running is not None and only_password_differs(change.before, console):
            _set_password(running, console["password"])
            domain.handle.updateDeviceFlags(render(running), LIVE)
        elif domain.power_state() != "STOPPED":
            raise HostError(Code.FAILED, "something started the VM before its console was changed; run this again")
        with domain.editing() as config:
            _put(config, console)

    def describe_move(self, domain: Domain, is_preview: bool) -> list[str] | None:
        """SPICE's too, since QEMU would fail on either."""
        servers = [*domain.config().devices.findall("graphics")]
        servers += domain.live().devices.findall("graphics") if any(map(_address, servers)) else []
        return sorted(set(filter(None, map(_address, servers)))) or None

    def check_arrival(self, described: Any) -> None:
        for address in (address for address in described if not _is_own(address)):
            raise HostError(
                Code.REFUSED,
                f"host: the VM cannot be migrated, since its console listens on {address}, which the new host lacks; "
                'first set console.listen to "0.0.0.0" or leave it out, in an `up` of its own',
            )
