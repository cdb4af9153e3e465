"""A virtual machine's graphical console."""

from typing import Annotated

from pydantic import AfterValidator

from pulumi_salt_host.plan.console import LONGEST_PASSWORD
from pulumi_salt_host.protocol.concealing import is_concealed
from pulumi_salt_provider.models.base import REBOOT, Choice, Default, Mark, Model, OnChange
from pulumi_salt_provider.models.scalars import Address, Line


def _password(value: str) -> str:
    if not is_concealed(value) and not (value.isascii() and len(value) <= LONGEST_PASSWORD):
        raise ValueError(f"VNC checks only {LONGEST_PASSWORD} characters; give at most that many, in ASCII")
    return value


def _without_zone(address: str) -> str:
    if "%" in address:
        raise ValueError('give an address without "%"')
    return address


class ConsoleType(Choice):
    """The protocol of a graphical console."""

    VNC = "VNC"


class VirtualMachineConsole(Model):
    """The graphical (VNC) console of a VM."""

    type: ConsoleType | None = None
    """The console's protocol. By default `VNC`."""

    listen: Annotated[Address, AfterValidator(_without_zone)] | None = None
    """The address on the host at which the console listens. By default `127.0.0.1`. Any address other than a loopback
    address needs a `password`."""

    password: Annotated[Annotated[Line, AfterValidator(_password)] | None, Mark.SECRET] = None
    """The password that a VNC client must give, of up to 8 ASCII characters. It is always treated as a secret."""


class MachineConsole(Model):
    console: Annotated[VirtualMachineConsole | None, OnChange(REBOOT, "the console is set at start"), Default(None)] = (
        None
    )
    """On libvirt: the VM's graphical (VNC) console. Changing one password for another takes effect while the VM runs.
    Any other change restarts the VM."""


class MachineConsoleOutputs(Model):
    console_url: str | None = None
    """The URL of the graphical console while the VM runs, such as `vnc://127.0.0.1:5900`. The port may change each time
    that the VM starts."""
