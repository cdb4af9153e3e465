"""What a host refuses as a whole: under the free licence, in maintenance mode, and while vCenter manages it."""

from functools import cached_property
from typing import Any

from pyVmomi import vim

from pulumi_salt_host.core.task import Task
from pulumi_salt_host.drivers.esxi.declaration import is_disk_path
from pulumi_salt_host.drivers.esxi.faults import DISCONNECT, FREE_LICENCE
from pulumi_salt_host.drivers.esxi.session import Session
from pulumi_salt_host.plan.changes import Kind
from pulumi_salt_host.plan.planner import Plan
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.properties import GuestProperties

_FREE_EDITIONS = ("esxBasic", "esx.hypervisor")
_VCENTER, _MAINTENANCE = "summary.managementServerIp", "runtime.inMaintenanceMode"


def licence_of(session: Session) -> Any:
    licences = session.read(session.content.licenseManager, "licenses").get("licenses")
    return licences[0] if licences else None


def is_free(licence: Any) -> bool:
    return bool(licence and (licence.editionKey or "").startswith(_FREE_EDITIONS))


class Restrictions:
    def __init__(self, session: Session, task: Task) -> None:
        self._session = session
        self._is_lifted = session.uuid.lower() in task.known.get("hostsAhead", [])

    @cached_property
    def _state(self) -> dict[str, Any]:
        return self._session.read(self._session.host, _VCENTER, _MAINTENANCE)

    @property
    def vcenter(self) -> str | None:
        return self._state.get(_VCENTER) or None

    @property
    def is_in_maintenance(self) -> bool:
        return bool(self._state.get(_MAINTENANCE))

    def check_write(self) -> None:
        try:
            licence = None if self._is_lifted else licence_of(self._session)
        except vim.fault.NoPermission:
            # A role for virtual machines need not see the licence. The write itself then tells.
            return
        if is_free(licence):
            raise HostError(Code.REFUSED, f"host: {FREE_LICENCE}")

    def check_new_machine(self, wanted: GuestProperties) -> None:
        self.check_write()
        self._check_in_service("host", "make a machine")
        self.check_image(wanted.get("image"))
        if wanted.get("hugepages"):
            self._check_reservation("hugepages")
        if any("pci" in device for device in wanted.get("devices", [])):
            self._check_reservation("devices")

    def check_update(self, plan: Plan, new_image: str | None) -> None:
        self.check_write()
        self.check_image(new_image)
        if plan.changes(Kind.START):
            self._check_in_service("powerState", "start a machine")
        for change in (step.change for step in plan.steps):
            if change.property == "hugepages" or change.kind in (Kind.DEVICE_ADD, Kind.DEVICE_REMOVE):
                self._check_reservation(change.property)

    def check_image(self, image: str | None) -> None:
        if not image or is_disk_path(image):
            return
        self._check_in_service("image", "import one")
        if self.vcenter:
            reason = f"the vCenter at {self.vcenter} manages the host, which then cannot import an image by itself"
            raise HostError(Code.REFUSED, f'image: {reason}; give "[DATASTORE] PATH.vmdk", or {DISCONNECT}')

    def _check_in_service(self, name: str, doing: str) -> None:
        if self.is_in_maintenance and not self._is_lifted:
            reason = f"the host is in maintenance mode, where ESXi does not {doing}"
            raise HostError(Code.REFUSED, f"{name}: {reason}; take the host out of maintenance mode first")

    def _check_reservation(self, name: str) -> None:
        if self.vcenter:
            reason = f"that changes its memory reservation, which only the vCenter at {self.vcenter} may do"
            raise HostError(Code.REFUSED, f"{name}: {reason}; take the change back, or {DISCONNECT}")
