"""What a virtual machine needs to install and boot a system that is no Linux cloud image."""

from typing import Annotated

from pydantic import AfterValidator, Field, ValidatorFunctionWrapHandler, WrapValidator, model_validator

from pulumi_salt_host.protocol.concealing import is_concealed
from pulumi_salt_provider.models.base import REBOOT, REPLACE, Default, Model, OnChange
from pulumi_salt_provider.models.choices import BootDevice, OsType
from pulumi_salt_provider.models.guest import ImageSource
from pulumi_salt_provider.models.scalars import DeviceName, ImageChecksum, matching

_ARCH_ALIASES = {"amd64": "x86_64", "x86-64": "x86_64", "x64": "x86_64", "arm64": "aarch64"}


def _usual_arch(text: str) -> str:
    return _ARCH_ALIASES.get(name := text.strip().lower(), name)


Arch = Annotated[str, matching("x86_64|aarch64", 'give "x86_64" or "aarch64"', _usual_arch)]


def _unless_concealed(value: object, validate: ValidatorFunctionWrapHandler) -> object:
    """An import gives the secret URL of a file of sums as a digest."""
    return value if is_concealed(value) else validate(value)


class VirtualMachineCdrom(Model):
    """A CD drive of a VM."""

    name: DeviceName
    """A name of your choice that identifies this drive among the VM's CD drives."""

    image: ImageSource | None = None
    """The ISO file in the drive: an `http://`, `https://` or `salt://` URL, or a path on the host. ESXi also takes
    `[DATASTORE] PATH.iso`. If you leave this out, the drive is empty."""

    checksum: Annotated[ImageChecksum | None, WrapValidator(_unless_concealed)] = None
    """The SHA-256 or SHA-512 checksum of the ISO file, or the URL of a checksum file that lists it."""

    @model_validator(mode="after")
    def _has_something_to_check(self) -> "VirtualMachineCdrom":
        if self.checksum and not self.image:
            raise ValueError("give image with checksum")
        return self


def _distinct_cdroms(cdroms: list[VirtualMachineCdrom]) -> list[VirtualMachineCdrom]:
    if len({cdrom.name for cdrom in cdroms}) < len(cdroms):
        raise ValueError("two drives have the same name; give each its own")
    return cdroms


def _distinct_boot_devices(order: list[BootDevice]) -> list[BootDevice]:
    if not order or len(set(order)) < len(order):
        raise ValueError("give one or more of DISK, CDROM and NETWORK, each once")
    return order


class MachineSystem(Model):
    cdroms: Annotated[
        Annotated[list[VirtualMachineCdrom], AfterValidator(_distinct_cdroms)] | None, Field(max_length=8), Default([])
    ] = None
    """The VM's CD drives. The ISO file in a drive can be changed while the VM runs."""

    boot_order: Annotated[
        Annotated[list[BootDevice], AfterValidator(_distinct_boot_devices)] | None,
        OnChange(REBOOT, "the boot order is set at start"),
        Default(["DISK"]),
    ] = None
    """The devices that the firmware tries to boot from, in order. By default only `DISK`. A new VM with a blank root
    disk tries `CDROM` next and, if it has no `cdroms`, `NETWORK` after that."""

    os_type: Annotated[
        OsType | None, OnChange(REBOOT, "the clock and CPU features are set at start"), Default("LINUX")
    ] = None
    """The family of the VM's operating system. By default `LINUX`. With `WINDOWS` or `OTHER`, the VM gets devices that
    an installer has drivers for. `WINDOWS` also sets the clock and CPU features that Windows expects."""

    arch: Annotated[
        Arch | None, OnChange(REPLACE, "an installed system cannot change its architecture"), Default("x86_64")
    ] = None
    """The VM's CPU architecture: `x86_64` or `aarch64`. By default the host's architecture. A different architecture is
    emulated."""

    secure_boot: Annotated[bool | None, OnChange(REBOOT, "Secure Boot is set at start"), Default(False)] = None
    """Whether Secure Boot is on, so that the firmware starts only signed systems. A new VM with Secure Boot gets the
    `firmware` `UEFI`."""

    tpm: Annotated[bool | None, Default(False)] = None
    """Whether the VM has a TPM 2.0. Removing the TPM loses the keys in it, and so has the impact `WIPE`."""
