"""The host's part in vSAN."""

from typing import Any

from pyVmomi import vim

from pulumi_salt_host.drivers.esxi.host.managers import Managers
from pulumi_salt_host.drivers.esxi.host.messages import Settings


def _eligible_disks(managers: Managers) -> list[Any]:
    return [result.disk for result in managers["vsanSystem"].QueryDisksForVsan() if result.state == "eligible"]


def read_vsan(managers: Managers, declared: Settings) -> Settings:
    vsan = {"enabled": bool(managers.value("vsanSystem", "config.enabled"))}
    if declared.get("addDisksToVsan"):
        vsan["addDisksToVsan"] = not _eligible_disks(managers)
    return vsan


def write_vsan(managers: Managers, changes: Settings, live: Settings) -> None:
    system = managers["vsanSystem"]
    if "enabled" in changes:
        managers.session.finish(system.UpdateVsan_Task(config=vim.vsan.host.ConfigInfo(enabled=changes["enabled"])))
    if "addDisksToVsan" in changes and (disks := _eligible_disks(managers)):
        managers.session.finish(system.AddDisks_Task(disk=disks))
