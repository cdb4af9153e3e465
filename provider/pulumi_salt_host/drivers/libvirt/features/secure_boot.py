"""Secure Boot, which is a matter of the firmware's build and of its variables."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pulumi_salt_host.drivers.libvirt import template
from pulumi_salt_host.drivers.libvirt.definition import Definition
from pulumi_salt_host.drivers.libvirt.domain import Domain, nvram_of
from pulumi_salt_host.drivers.libvirt.features.base import Feature
from pulumi_salt_host.drivers.libvirt.markup import attribute
from pulumi_salt_host.drivers.libvirt.uefi_variables import STORE_BYTES, Store
from pulumi_salt_host.drivers.libvirt.view import Reading
from pulumi_salt_host.plan.changes import Change
from pulumi_salt_host.plan.planner import Plan
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import Intent

# Where QEMU's packages describe their firmware. The later folder overrides the earlier.
_DESCRIPTORS = ("/usr/share/qemu/firmware", "/etc/qemu/firmware")


def _store(path: str | None) -> Store | None:
    with suppress(OSError), open(path or "", "rb") as file:
        return Store.parse(file.read(STORE_BYTES))
    return None


def templates(arch: str) -> Iterator[tuple[str, bool]]:
    """Each file of variables that libvirt may begin with, and whether it has keys, in the order of its choice."""
    files = {path.name: path for folder in _DESCRIPTORS for path in Path(folder).glob("*.json")}
    for name in sorted(files):
        with suppress(OSError, ValueError, KeyError):
            described = json.loads(files[name].read_bytes())
            if any(target["architecture"] == arch for target in described["targets"]):
                yield described["mapping"]["nvram-template"]["filename"], "enrolled-keys" in described["features"]


def _enrolled_template(arch: str) -> str:
    for path, has_keys in templates(arch):
        if has_keys:
            return path
    package = "ovmf" if arch == "x86_64" else "qemu-efi-aarch64"
    raise HostError(Code.INVALID, f"secureBoot: the host has no firmware with keys; install its package {package}")


def _has_plain_loader(config: Definition) -> bool:
    """A build without Secure Boot ignores the keys."""
    is_named = config.arch == "x86_64" and config.root.findtext("os/loader")
    return bool(is_named and attribute(config.root, "os/loader", "secure") != "yes")


def has_secure_boot(config: Definition) -> bool:
    if config.firmware != "UEFI" or _has_plain_loader(config):
        return False
    if store := _store(nvram_of(config)) or _store(attribute(config.root, "os/nvram", "template")):
        return store.has_secure_boot
    if chosen := attribute(config.root, "os/firmware/feature[@name='enrolled-keys']", "enabled"):
        return chosen == "yes"
    is_off = attribute(config.root, "os/firmware/feature[@name='secure-boot']", "enabled") == "no"
    is_off |= attribute(config.root, "os/loader", "secure") == "no"
    return not is_off and next((has_keys for _, has_keys in templates(config.arch)), False)


def _refusal(reason: str) -> HostError:
    return HostError(Code.REFUSED, f"secureBoot: {reason}; change it in the firmware's menu, or replace the machine")


def _changed_store(path: str, config: Definition, is_on: bool) -> Store:
    if not ((store := _store(path)) and os.access(path, os.W_OK)):
        raise _refusal(f"the VM's UEFI variables, {path}, are in a file that the provider cannot edit")
    if is_on and not (store.has_keys and not _has_plain_loader(config)):
        enrolled = _enrolled_template(config.arch)
        if not ((keys := _store(enrolled)) and os.path.getsize(enrolled) == os.path.getsize(path)):
            raise _refusal("the VM's UEFI variables do not fit the host's firmware with Secure Boot")
        store = store.with_keys_of(keys)
    if len((store := store.with_secure_boot(is_on)).packed()) > store.end:
        raise _refusal("the VM's UEFI variables leave no room for the keys")
    return store


def _replace_beginning(path: str, beginning: bytes) -> None:
    """At once, since half of a store would lose its variables."""
    status, spare = os.stat(path), Path(f"{path}.new")
    with open(os.open(spare, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, status.st_mode), "wb") as file:
        file.write(beginning + Path(path).read_bytes()[len(beginning) :])
        file.flush()
        os.fchown(file.fileno(), status.st_uid, status.st_gid)
        os.fsync(file.fileno())
    spare.replace(path)


class SecureBoot(Feature):
    applies = ("secureBoot",)

    @staticmethod
    def read(reading: Reading) -> None:
        if has_secure_boot(reading.config):
            reading.properties["secureBoot"] = True

    def validate(self, intent: Intent) -> None:
        if intent["wanted"].get("secureBoot"):
            _enrolled_template(self.hypervisor.arch_of(intent["wanted"]))

    def check(self, domain: Domain, plan: Plan, intent: Intent) -> None:
        for change in self.changes(plan):
            config = domain.config()
            if (
                change.after
                and config.arch == "x86_64"
                and "q35" not in str(attribute(config.root, "os/type", "machine"))
            ):
                raise HostError(
                    Code.REFUSED,
                    "secureBoot: Secure Boot needs the machine type q35, and this VM has another; replace the VM",
                )
            if path := domain.nvram():
                _changed_store(path, config, change.after)
            elif change.after:
                _enrolled_template(config.arch)

    def apply(self, domain: Domain, change: Change, intent: Intent) -> None:
        path, config = domain.nvram(), domain.config()
        store = _changed_store(path, config, change.after) if path else None
        # The variables come last, since the machine reads as changed once they are.
        if not path or (change.after and attribute(config.root, "os/loader", "secure") != "yes"):
            with domain.editing() as config:
                template.set_uefi(config, change.after, nvram_of(config))
        if path and store:
            _replace_beginning(path, store.packed())
