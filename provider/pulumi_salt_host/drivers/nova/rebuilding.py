"""A server's first system, and each that takes its place: from an image, or from a snapshot."""

import copy
import secrets
import time
import uuid
from collections.abc import Sequence
from typing import Any

from pulumi_salt_host.core.task import Task
from pulumi_salt_host.drivers.nova import user_data
from pulumi_salt_host.drivers.nova.actions import Actions
from pulumi_salt_host.drivers.nova.servers import Servers, as_metadata
from pulumi_salt_host.drivers.nova.view import origin_of
from pulumi_salt_host.guests.records import Origin, Record
from pulumi_salt_host.protocol.concealing import is_concealed
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.properties import GuestProperties

_KEY_SECONDS = 600
_CONSOLE_PAUSE = 2
_CONSOLE_LINES = 10_000


def new_origin(guest: GuestProperties, image_id: str) -> Origin:
    declared: GuestProperties = {"image": guest["image"]}
    if "userData" in guest:
        declared["userData"] = guest["userData"]
    return {"declared": declared, "instance": str(uuid.uuid4()), "imageId": image_id}


def expect_new_key(record: Record, masters: Sequence[str]) -> None:
    if minion := record["properties"].get("minion"):
        record["minionKey"] = {"public": "", "token": secrets.token_hex(8)}
        minion.setdefault("masters", list(masters))


def given_user_data(record: Record, wanted: GuestProperties) -> str | None:
    """None if the server is to keep what it has, which only an administrator can read."""
    if "userData" in wanted and not is_concealed(wanted["userData"]):
        return wanted["userData"]
    if not (user_data.is_shared(record) or wanted.get("sshKeys") or record["origin"].get("hasOurParts")):
        return None
    if "userData" in record["origin"].get("declared", {}) or "instance" not in record["origin"]:
        raise HostError(
            Code.INVALID,
            "userData: the rebuild must rewrite the server's user data for sshKeys and minion, but the provider "
            "cannot read the present user data; give userData, or an empty string for none",
        )
    return ""


class Rebuilding:
    def __init__(self, servers: Servers, actions: Actions, record: Record, task: Task) -> None:
        self._servers = servers
        self._actions = actions
        self._record = record
        self._task = task

    def from_image(self, origin: Origin, text: str | None, masters: Sequence[str]) -> None:
        after, details = copy.deepcopy(self._record), dict[str, Any](imageRef=origin["imageId"])
        expect_new_key(after, masters)
        if text is not None:
            details["user_data"] = user_data.encoded(text, after) or None
        self._perform("rebuilding", details, after, {**origin, "hasOurParts": user_data.is_shared(after)})

    def from_snapshot(self, name: str, origin: Origin) -> None:
        after = copy.deepcopy(self._record)
        after["properties"]["restoreSnapshot"] = name
        # The snapshot has the key and the config of its time.
        if "token" in after.get("minionKey", {}):
            after["minionKey"]["public"], after["staleMinion"] = "", True
        origin = {**origin, "hasOurParts": self._record["origin"].get("hasOurParts", False)}
        self._perform("restoring the snapshot", {"imageRef": origin["serverImageId"]}, after, origin)

    def read_key(self) -> None:
        key, seconds = self._record["minionKey"], self._task.timeout or _KEY_SECONDS

        def has_printed() -> bool:
            key["public"] = user_data.printed_key(self.console(), key["token"]) or ""
            time.sleep(0 if key["public"] else _CONSOLE_PAUSE)
            return bool(key["public"])

        try:
            self._actions.wait("waiting for its minion's key", has_printed, seconds, harmless=True)
        except HostError as error:
            if error.code is not Code.TIMEOUT:
                raise
            raise HostError(
                Code.TIMEOUT,
                f"minion: the server had not printed its key on its console after {seconds:g}s. "
                "Check that its image has cloud-init and openssl, and writes to the serial console",
            ) from None
        self._servers.save(self._record)

    def console(self) -> str:
        return str(self._actions.ask("os-getConsoleOutput", {"length": _CONSOLE_LINES})["output"])

    def _perform(self, status: str, details: dict[str, Any], after: Record, origin: Origin) -> None:
        """With the record, so that a run that is killed here does not rebuild it twice."""
        server = self._actions.server()
        after.update({"formerOrigin": origin_of(server, self._record), "origin": origin})
        try:
            self._actions.ask("rebuild", details | {"metadata": server.metadata | as_metadata(after)})
        except HostError:
            # Unless Nova is seen to have taken the request.
            if as_metadata(after).items() <= self._actions.server().values["metadata"].items():
                self._record.update(after)
            raise
        self._record.update(after)
        self._actions.outcome(status)
