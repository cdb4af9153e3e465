"""Makes a disk of a stream-optimized VMDK through an OVF lease, as govc and ovftool do.

A lease makes a machine around the disk. That machine and its folder are named after the path that the disk is for, so
whoever has noted that path can clear them away after a crash.
"""

import threading
import urllib.parse
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pyVmomi import vim, vmodl

from pulumi_salt_host.core.files import file_name
from pulumi_salt_host.core.task import Task
from pulumi_salt_host.drivers.esxi import devices
from pulumi_salt_host.drivers.esxi.datastores import Datastores, datastore_of
from pulumi_salt_host.drivers.esxi.images import Fetched
from pulumi_salt_host.drivers.esxi.machine import IMPORT_PREFIX
from pulumi_salt_host.drivers.esxi.session import Session
from pulumi_salt_host.drivers.esxi.streams import SECTOR, header_of
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.storage.formats import MIB

# A little more than a host gives a lease that nobody renews.
_LEASE_SECONDS = 330
_WHILE_LEASED = (vim.fault.MethodDisabled, vim.fault.TaskInProgress, vim.fault.InvalidState)
_CIM = "http://schemas.dmtf.org/wbem/wscim/1/cim-schema/2"
_OVF = """\
<?xml version="1.0" encoding="UTF-8"?>
<Envelope xmlns="http://schemas.dmtf.org/ovf/envelope/1" xmlns:ovf="http://schemas.dmtf.org/ovf/envelope/1"
  xmlns:rasd="{cim}/CIM_ResourceAllocationSettingData" xmlns:vssd="{cim}/CIM_VirtualSystemSettingData">
<References><File ovf:id="file" ovf:href="disk.vmdk" ovf:size="{length}"/></References>
<DiskSection><Info>The image</Info>
  <Disk ovf:diskId="image" ovf:fileRef="file" ovf:capacity="{capacity}" ovf:capacityAllocationUnits="byte"
    ovf:format="http://www.vmware.com/interfaces/specifications/vmdk.html#streamOptimized"/>
</DiskSection>
<VirtualSystem ovf:id="{name}"><Info>It holds the image while that is imported</Info><Name>{name}</Name>
  <OperatingSystemSection ovf:id="102"><Info>It never runs</Info></OperatingSystemSection>
  <VirtualHardwareSection><Info>One disk</Info>
    <System><vssd:ElementName>Hardware</vssd:ElementName><vssd:InstanceID>0</vssd:InstanceID>
      <vssd:VirtualSystemType>vmx-13</vssd:VirtualSystemType></System>
    <Item><rasd:ElementName>CPU</rasd:ElementName><rasd:InstanceID>1</rasd:InstanceID>
      <rasd:ResourceType>3</rasd:ResourceType><rasd:VirtualQuantity>1</rasd:VirtualQuantity></Item>
    <Item><rasd:AllocationUnits>byte * 2^20</rasd:AllocationUnits><rasd:ElementName>Memory</rasd:ElementName>
      <rasd:InstanceID>2</rasd:InstanceID><rasd:ResourceType>4</rasd:ResourceType>
      <rasd:VirtualQuantity>128</rasd:VirtualQuantity></Item>
    <Item><rasd:Address>0</rasd:Address><rasd:ElementName>Controller</rasd:ElementName>
      <rasd:InstanceID>3</rasd:InstanceID><rasd:ResourceSubType>lsilogic</rasd:ResourceSubType>
      <rasd:ResourceType>6</rasd:ResourceType></Item>
    <Item><rasd:AddressOnParent>0</rasd:AddressOnParent><rasd:ElementName>Disk</rasd:ElementName>
      <rasd:HostResource>ovf:/disk/image</rasd:HostResource><rasd:InstanceID>4</rasd:InstanceID>
      <rasd:Parent>3</rasd:Parent><rasd:ResourceType>17</rasd:ResourceType></Item>
  </VirtualHardwareSection>
</VirtualSystem>
</Envelope>
"""


class Import:
    def __init__(self, session: Session, task: Task, path: str) -> None:
        self._session = session
        self._datastores = Datastores(session)
        self._task = task
        self._path = path
        # Without its datastore, which may be renamed.
        self._name = IMPORT_PREFIX + file_name(path.partition("]")[2])

    def run(self, image: Fetched) -> None:
        """After a failure, the caller must `discard`."""
        folder, pool = self._session.place_for_machines()
        lease = pool.ImportVApp(self._spec(image, pool), folder, self._session.host)
        try:
            info = self._when_ready(lease)
            self._upload(lease, info, image)
            lease.HttpNfcLeaseComplete()
        except Exception:
            # One that has failed by itself, or cannot be reached, times out.
            with suppress(Exception):
                lease.HttpNfcLeaseAbort()
            raise
        (parts,) = self._session.read(info.entity, "config.hardware.device").values()
        (disk,) = (part for part in parts if isinstance(part, vim.vm.device.VirtualDisk))
        self._session.finish(info.entity.Reconfigure(vim.vm.ConfigSpec(deviceChange=[devices.change("remove", disk)])))
        self._datastores.move_disk(disk.backing.fileName, self._path)
        self._clear_away()

    def discard(self) -> None:
        """All that an import to this path has left, but for the disk at the path itself."""
        # Earlier releases uploaded the image beside its disk.
        self._datastores.delete_file(self._path.removesuffix(".vmdk") + "-upload.vmdk")
        self._clear_away()

    def _clear_away(self) -> None:
        status = "waiting for the host to give up an import that broke off"
        if not self._task.wait(status, self._destroys_machine, _LEASE_SECONDS, harmless=False):
            raise HostError(
                Code.FAILED,
                f'the host still holds the machine "{self._name}" from an image import that broke off; '
                "delete that machine in the host client",
            )
        self._datastores.delete_file(f"[{datastore_of(self._path)}] {self._name}")

    def _destroys_machine(self) -> bool:
        for machine, values in self._session.read_with_host("vm", {vim.VirtualMachine: ("name",)}):
            try:
                if values.get("name") == self._name:
                    self._session.finish(machine.Destroy())
            except vmodl.fault.ManagedObjectNotFound:
                continue
            except _WHILE_LEASED:
                return False
        return True

    def _spec(self, image: Fetched, pool: Any) -> Any:
        capacity = header_of(image.file).sectors * SECTOR
        descriptor = _OVF.format(cim=_CIM, name=self._name, length=image.length, capacity=capacity)
        choices = vim.OvfManager.CreateImportSpecParams(entityName=self._name, diskProvisioning="thin")
        datastore = self._datastores.handle_for(self._path)
        made = self._session.content.ovfManager.CreateImportSpec(descriptor, pool, datastore, choices)
        for fault in made.error:
            raise fault
        return made.importSpec

    def _when_ready(self, lease: Any) -> Any:
        def has_answered() -> bool:
            return bool(self._session.read(lease, "state")["state"] != "initializing")

        if not self._task.wait("importing the image", has_answered, _LEASE_SECONDS, harmless=True):
            raise HostError(Code.TIMEOUT, "image: the host did not get ready to import it; run this again")
        if fault := self._session.read(lease, "error").get("error"):
            raise fault
        return self._session.read(lease, "info")["info"]

    def _upload(self, lease: Any, info: Any, image: Fetched) -> None:
        is_over = threading.Event()

        def chunks() -> Iterator[bytes]:
            while chunk := image.file.read(MIB):
                self._task.checkpoint()
                yield chunk

        def renew() -> None:
            """Beside the upload, which stalls while the host writes."""
            while not is_over.wait(info.leaseTimeout / 10):
                # A lease that is lost fails the upload, or its completion.
                with suppress(Exception):
                    lease.HttpNfcLeaseProgress(min(99, 100 * image.file.tell() // image.length))

        self._task.report("importing the image")
        # The URL names the host as "*", or by a name that the minion may not know.
        (url,) = (urllib.parse.urlsplit(device.url) for device in info.deviceUrl if device.disk)
        (renewal := threading.Thread(target=renew, daemon=True)).start()
        try:
            self._session.send_disk(url._replace(scheme="", netloc="").geturl(), chunks(), image.length)
        finally:
            is_over.set()
            renewal.join()
