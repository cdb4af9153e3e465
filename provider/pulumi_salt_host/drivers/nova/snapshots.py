"""A server's snapshots are the images that Nova has made of its root disk, whoever asked for them."""

from typing import Any

from pulumi_salt_host.drivers.nova.actions import Actions
from pulumi_salt_host.drivers.nova.cloud import Cloud
from pulumi_salt_host.drivers.nova.servers import Servers, concealed
from pulumi_salt_host.guests.records import Origin, Record
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.properties import SnapshotProperties
from pulumi_salt_host.protocol.words import nearest

_IMAGE_SECONDS = 4 * 3600


class ServerImages:
    def __init__(self, cloud: Cloud, servers: Servers, actions: Actions, record: Record) -> None:
        self._glance = cloud.image
        self._servers = servers
        self._actions = actions
        self._record = record

    def all(self) -> list[SnapshotProperties]:
        return [
            {"name": image["name"], "description": image.get("description", ""), "includeMemory": False}
            for image in self._images()
        ]

    def validate(self, wanted: SnapshotProperties) -> None:
        if wanted.get("includeMemory"):
            raise HostError(Code.INVALID, "includeMemory: on Nova a snapshot holds only the root disk; remove it")
        if not self._actions.server().image_id:
            cure = "use `openstack volume snapshot create`"
            raise HostError(Code.REFUSED, f"guest: Nova cannot revert a server that boots from a volume; {cure}")

    def take(self, wanted: SnapshotProperties) -> None:
        name = wanted["name"]
        self._actions.at_rest()
        # Nova goes on with the image that a run which was killed has asked for.
        if not any(image["name"] == name for image in self._images()):
            self._record.setdefault("snapshotOrigins", {})[name] = concealed(self._record["origin"], self._record)
            self._servers.save(self._record)
            self.make_image(name, "taking the snapshot")
        # Even an empty one, since an image inherits that of the image which the server was made from.
        self.describe(name, wanted.get("description", ""))

    def make_image(self, name: str, status: str) -> str:
        image_id = str(self._actions.ask("createImage", {"name": name})["image_id"])

        def state() -> str:
            return str((self._glance.find("images", image_id) or {}).get("status"))

        self._actions.wait(status, lambda: not self._actions.server().is_busy, _IMAGE_SECONDS)
        # One that is still queued has been given up.
        self._actions.wait(status, lambda: state() not in ("saving", "importing"), _IMAGE_SECONDS)
        if state() != "active":
            raise HostError(Code.FAILED, "Nova could not make an image of the server")
        return image_id

    def describe(self, name: str, description: str) -> None:
        change = {"op": "add", "path": "/description", "value": description}
        self._glance.call("PATCH", "images", self.image_id(name), body=[change])

    def delete(self, name: str) -> None:
        self._glance.delete("images", self.image_id(name))
        self._record.get("snapshotOrigins", {}).pop(name, None)

    def image_id(self, name: str) -> str:
        images = self._images()
        if len(found := [image["id"] for image in images if image["name"] == name]) > 1:
            raise HostError(
                Code.REFUSED, f'the server has {len(found)} snapshots named "{name}"; rename all but one in Glance'
            )
        if not found:
            known = [image["name"] for image in images]
            raise HostError(
                Code.INVALID, f'restoreSnapshot: the guest has no snapshot "{name}". {nearest(name, known)}'
            )
        return str(found[0])

    def origin(self, name: str) -> Origin:
        """Of one that was taken by hand, nothing tells that it is from before a rebuild."""
        origin = self._record.get("snapshotOrigins", {}).get(name, self._record["origin"])
        return {**origin, "serverImageId": self.image_id(name)}

    def _images(self) -> list[dict[str, Any]]:
        exports = {volume["path"] for volume in self._record["volumes"]}
        found = self._glance.listed("images", instance_uuid=self._record["id"], image_type="snapshot")
        return [
            image for image in found if image["status"] == "active" and image["name"] and image["id"] not in exports
        ]
