"""Makes a server, or refuses what that would fail on."""

import copy
from typing import Any, cast

from pulumi_salt_host.drivers.nova import user_data
from pulumi_salt_host.drivers.nova.catalog import usable_image
from pulumi_salt_host.drivers.nova.declaration import GIB
from pulumi_salt_host.drivers.nova.parts import ServerParts
from pulumi_salt_host.drivers.nova.rebuilding import expect_new_key, new_origin
from pulumi_salt_host.drivers.nova.servers import as_metadata
from pulumi_salt_host.guests import enrolment
from pulumi_salt_host.guests.driver import MayGoOn
from pulumi_salt_host.guests.records import Record
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.messages import Intent
from pulumi_salt_host.protocol.properties import GuestProperties
from pulumi_salt_host.protocol.words import minion_id

_RECORDED = ("availabilityZone", "configDrive", "bootFromVolume", "sshKeys")


class Launching(ServerParts):
    def validate(self, intent: Intent) -> None:
        wanted, replaced = intent["wanted"], intent.get("replaces", "")
        # A preview's record has no owner, by which what an earlier attempt has left is known.
        self.record.setdefault("resource", intent.get("resource", ""))
        links = self._links(wanted.get("nics", []))
        self._ports.check(links, replaced)
        self._ports.check_groups(wanted.get("securityGroups", []), [network_id for _, network_id in links])
        if wanted.get("floatingIp"):
            self._floating.check(wanted["floatingIp"], replaced)
        if "minion" in wanted:
            enrolment.check_masters({}, wanted["minion"], self._context, is_rebuilt=True)
        self._first_user_data(copy.deepcopy(self.record), intent)
        for problem in self._disks.check(wanted.get("disks", []), replaced):
            self._doubt(problem, bool(replaced))
        if "flavor" in wanted and "vcpus" in wanted and "rootDiskSize" not in wanted:
            if wanted.get("bootFromVolume"):
                raise HostError(
                    Code.INVALID, "rootDiskSize: its flavor has no disk, so its volume needs a size; give one"
                )
            old = self._servers.find(replaced) if replaced else None
            # A cloud may allow it to all.
            if not (self._cloud.is_administrator or (old and old.image_id and not old.flavor["disk"])):
                problem = (
                    "flavor: the flavor has no disk, which Nova allows only with bootFromVolume; set bootFromVolume"
                )
                self._doubt(problem, bool(replaced))

    def define(self, intent: Intent) -> None:
        """Nova chooses its id, and starts it."""
        wanted, record = intent["wanted"], self.record
        image_id = usable_image(self._cloud, self._catalog(), wanted["image"])["id"]
        encoded = self._first_user_data(record, intent)
        record["origin"] = {**new_origin(wanted, image_id), "hasOurParts": user_data.is_shared(record)}
        record["started"], record["properties"]["schedulerHints"] = True, wanted.get("schedulerHints", {})
        root = {"uuid": image_id, "source_type": "image", "destination_type": "local", "boot_index": 0}
        if is_volume := wanted.get("bootFromVolume"):
            record["origin"]["serverImageId"] = ""
            root |= {"destination_type": "volume", "volume_size": wanted["rootDiskSize"] // GIB}
            root |= {"delete_on_termination": True}
        zone = wanted.get("availabilityZone", "")
        volume_ids = [self._disks.provide(disk, wanted["name"], zone) for disk in wanted.get("disks", [])]
        volumes = [
            {"uuid": volume, "source_type": "volume", "destination_type": "volume", "boot_index": -1}
            for volume in volume_ids
        ]
        optional = {
            "imageRef": not is_volume and image_id,
            "key_name": wanted.get("keyName"),
            "availability_zone": zone,
            "config_drive": wanted.get("configDrive"),
            "user_data": encoded,
            "block_device_mapping_v2": (volumes or is_volume) and [root, *volumes],
        }
        server = {
            "name": wanted["name"],
            "flavorRef": self._flavor_id(intent),
            **self._ports.for_new_server(self._links(wanted["nics"]), wanted.get("securityGroups", [])),
            "metadata": wanted.get("metadata", {}) | as_metadata(record),
            **{key: value for key, value in optional.items() if value},
        }
        self._build({"server": server, "os:scheduler_hints": record["properties"]["schedulerHints"]}, volume_ids)

    def _first_user_data(self, record: Record, intent: Intent) -> str:
        """The record gets what goes into it."""
        wanted: dict[str, Any] = dict(intent["wanted"])
        record["properties"].update(cast(GuestProperties, {name: wanted[name] for name in _RECORDED if name in wanted}))
        if "minion" in wanted:
            record["properties"]["minion"] = minion = copy.deepcopy(intent["wanted"]["minion"])
            minion.setdefault("id", minion_id(wanted["name"]))
            record["away"] = True
            expect_new_key(record, self._context.masters)
        if "saltSeries" in intent:
            record["saltSeries"] = intent["saltSeries"]
        return user_data.encoded(wanted.get("userData", ""), record)

    def _build(self, body: dict[str, Any], volume_ids: list[str]) -> None:
        is_accepted = False
        try:
            self.record["id"] = self._cloud.compute.call("POST", "servers", body=body)["server"]["id"]
            is_accepted = True
            self._disks.note_recorded(volume_ids)
            built = self._actions.at_rest("waiting for Nova to build it", harmless=False)
        except HostError as error:
            if error.code is Code.UNREACHABLE or (is_accepted and error.code is not Code.TIMEOUT):
                cure = "Nova may still be building it, and the next `up` will find that server and finish it"
                raise MayGoOn(error.code, f"{error.message}. {cure}") from None
            raise
        if built.state == "error":
            raise HostError(Code.FAILED, f"Nova could not build it: {built.fault}")

    def _doubt(self, problem: str, must_be_sure: bool) -> None:
        if must_be_sure:
            raise HostError(Code.INVALID, problem)
        self._task.notes.append(problem)
