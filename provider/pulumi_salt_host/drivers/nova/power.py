"""A server's power."""

from pulumi_salt_host.drivers.nova.parts import ServerParts
from pulumi_salt_host.drivers.nova.view import power_of
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.properties import PowerState

_WAKING = {"stopped": "os-start", "paused": "unpause", "suspended": "resume", "shelved": "unshelve"}
_WAKING["shelved_offloaded"] = "unshelve"


class ServerPower(ServerParts):
    def power_state(self) -> PowerState:
        server = self._actions.server()
        # Or its disks would pass for being at rest.
        state = power_of(server, self.record)
        return "RUNNING" if server.is_busy and state == "STOPPED" else state

    def start(self, paused: bool) -> None:
        server = self._actions.at_rest()
        if server.state not in _WAKING:
            raise HostError(
                Code.FAILED,
                f"Nova has the server in the status {server.values['status']} ({server.fault}); "
                "repair the server in OpenStack",
            )
        self._actions.perform("starting it", _WAKING[server.state])
        if paused:
            self.pause()

    def pause(self) -> None:
        self._actions.perform("pausing it", "pause")

    def ask_to_stop(self) -> None:
        if not (server := self._actions.server()).is_busy and server.state != "resized":
            self._stop()

    def cut_power(self) -> None:
        """Nova does that by itself, once the guest has had its time."""
        server = self._actions.at_rest(harmless=False)
        if server.state in ("paused", "suspended"):
            self.start(paused=False)
        if server.power_state != "STOPPED" and server.state not in ("resized", "error"):
            self._stop()
            self._actions.outcome("stopping it")

    def _stop(self) -> None:
        """Nova refuses to stop a server that has stopped, or begun to, since we looked."""
        try:
            self._actions.ask("os-stop")
        except HostError:
            if not (server := self._actions.server()).is_busy and server.power_state != "STOPPED":
                raise

    def signs_of_life(self) -> set[str]:
        return {"power"} if self.power_state() == "RUNNING" else set()
