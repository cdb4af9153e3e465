"""A machine's architecture, and the family of its system."""

import platform

from pulumi_salt_host.drivers.libvirt.domain import Domain
from pulumi_salt_host.drivers.libvirt.features.base import Feature
from pulumi_salt_host.drivers.libvirt.os_types import os_type_of, set_os_type
from pulumi_salt_host.drivers.libvirt.view import Reading
from pulumi_salt_host.plan.changes import Change
from pulumi_salt_host.plan.planner import Plan
from pulumi_salt_host.plan.system import needs_uefi
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import Intent
from pulumi_salt_host.protocol.properties import DEFAULTS

_ONLY_LINUX = "osType: on aarch64 only LINUX is supported; remove osType"
_FIRMWARE_PACKAGES = {"x86_64": "ovmf", "aarch64": "qemu-efi-aarch64"}


class System(Feature):
    applies = ("osType",)

    @staticmethod
    def read(reading: Reading) -> None:
        if (os_type := os_type_of(reading.config)) != DEFAULTS["osType"]:
            reading.properties["osType"] = os_type
        # A program cannot name any other.
        if reading.config.arch == "aarch64":
            reading.properties["arch"] = "aarch64"
        if platform.machine() == "aarch64":
            reading.facts.setdefault("defaults", {})["arch"] = "aarch64"

    def validate(self, intent: Intent) -> None:
        arch = self.hypervisor.arch_of(intent["wanted"])
        if arch == "aarch64" and intent["wanted"].get("osType", "LINUX") != "LINUX":
            raise HostError(Code.REFUSED, _ONLY_LINUX)
        capabilities = self.hypervisor.capabilities_of(arch)
        if needs_uefi({**intent["wanted"], "arch": arch}) and capabilities.find("os/enum[value='efi']") is None:
            cure = f"install its package {_FIRMWARE_PACKAGES[arch]}"
            raise HostError(Code.INVALID, f"firmware: the host has no UEFI firmware; {cure}")

    def check(self, domain: Domain, plan: Plan, intent: Intent) -> None:
        if self.changes(plan) and domain.config().arch == "aarch64":
            raise HostError(Code.REFUSED, _ONLY_LINUX)

    def apply(self, domain: Domain, change: Change, intent: Intent) -> None:
        with domain.editing() as config:
            set_os_type(config, change.after)

    def describe_move(self, domain: Domain, is_preview: bool) -> dict[str, str] | None:
        config = domain.config()
        return {"arch": config.arch, "type": config.root.get("type", "")} if config.arch == "aarch64" else None

    def check_arrival(self, described: dict[str, str]) -> None:
        self.validate({"wanted": {"arch": described["arch"]}})
        if described["type"] == "kvm" != self.hypervisor.accelerator(described["arch"]):
            raise HostError(
                Code.REFUSED, "host: the VM runs on KVM, and the new host could only emulate it; name another host"
            )
