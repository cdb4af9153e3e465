"""Asks Nova to act on a server, and waits for what comes of it: Nova accepts first, and may then do nothing."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pulumi_salt_host.core.task import Task
from pulumi_salt_host.drivers.nova.cloud import Cloud
from pulumi_salt_host.drivers.nova.servers import Server, Servers
from pulumi_salt_host.drivers.nova.waiting import LAG_SECONDS, WORK_SECONDS, wait
from pulumi_salt_host.guests.records import Record
from pulumi_salt_host.protocol.errors import Code, HostError

HARD_REBOOT = "Try `openstack server reboot --hard`"


class Actions:
    def __init__(self, cloud: Cloud, servers: Servers, record: Record, task: Task) -> None:
        self._nova = cloud.compute
        self._servers = servers
        self._record = record
        self._task = task

    def server(self) -> Server:
        if server := self._servers.find(self._record["id"]):
            return server
        raise HostError(Code.FAILED, "something else has deleted the server meanwhile. Run `pulumi refresh`")

    def at_rest(self, status: str = "waiting for Nova", harmless: bool = True) -> Server:
        self.wait(status, lambda: not self.server().is_busy, self._task.timeout or WORK_SECONDS, harmless)
        return self.server()

    def wait(
        self, status: str, done: Callable[[], object], seconds: float = LAG_SECONDS, harmless: bool = False
    ) -> None:
        wait(self._task, status, done, seconds, harmless)

    def call(self, method: str, *path: str, body: object = None) -> Any:
        return self._nova.call(method, "servers", self._record["id"], *path, body=body)

    def ask(self, action: str, details: object = None) -> Any:
        return self.call("POST", "action", body={action: details})

    def perform(self, status: str, action: str, details: object = None) -> Server:
        self.ask(action, details)
        return self.outcome(status)

    def outcome(self, status: str) -> Server:
        if (server := self.at_rest(status, harmless=False)).state == "error":
            raise HostError(Code.FAILED, f"Nova failed in {status}: {server.fault}")
        return server

    def resize(self, flavor_id: str, is_resized: Callable[[Server], bool]) -> None:
        # It also tells the next run that a resize which waits is ours.
        self._record.setdefault("owedPower", self.server().power_state)
        self._servers.save(self._record)
        was_running = self.server().power_state == "RUNNING"
        self.ask("resize", {"flavorRef": flavor_id})
        if (server := self.at_rest("resizing it", harmless=False)).state == "error":
            raise HostError(
                Code.FAILED, f"the resize failed ({server.fault}), and Nova cannot revert it. {HARD_REBOOT}"
            )
        if server.state == "resized":
            self.conclude_resize(was_running)
        if not is_resized(self.server()):
            raise HostError(Code.FAILED, f"Nova accepted the resize and did not make it{self._last_reason()}")

    def conclude_resize(self, must_run: bool) -> None:
        if must_run and self.server().power_state != "RUNNING":
            self.perform("reverting the resize", "revertResize")
            raise HostError(Code.FAILED, "the server did not come back with its new flavor. It has its old one again")
        refusal = None
        try:
            self.ask("confirmResize")
        except HostError as error:
            # The cloud may confirm it by itself at any moment.
            refusal = error
        try:
            self.wait("confirming the resize", lambda: self.server().state != "resized")
        except HostError as error:
            raise refusal or error from None
        self.at_rest(harmless=False)

    def _last_reason(self) -> str:
        with suppress(HostError):
            actions = self.call("GET", "os-instance-actions")["instanceActions"]
            if message := next((action["message"] for action in actions if action["action"] == "resize"), None):
                return f" ({message}); the cloud may have no host with room for that flavor"
        return ""
