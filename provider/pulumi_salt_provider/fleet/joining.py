"""Waits for an enrolled guest's minion, and brings it up to date."""

import asyncio
import secrets
import time
from collections.abc import Callable, Mapping
from typing import Any

from pulumi_salt_host.protocol.errors import SILENCE, Code, HostError
from pulumi_salt_host.protocol.properties import GuestProperties
from pulumi_salt_host.protocol.words import quoted
from pulumi_salt_host.salt.minion_config import has_revision, restart_minion
from pulumi_salt_provider.errors import ProviderError
from pulumi_salt_provider.transport.dispatcher import Dispatcher
from pulumi_salt_provider.transport.salt_functions import SaltFunctions, public_host_keys

JOINED_OUTPUTS = ("sshHostKeys", "minionGrains")
_GRAINS = ("os", "os_family", "kernel", "cpuarch", "machine_id")
_JOIN_SECONDS = 600
_IDENTIFY_SECONDS = 10
_RESTART_SECONDS = 4
_SHOWN = 20


class FailedMinion(ProviderError):
    """The guest is to blame, and not the way to it."""


class SilentMinion(FailedMinion):
    pass


def highstate_failure(job: Mapping[str, Any]) -> str | None:
    """States are only named, since Salt's comments and errors may hold the pillar's secrets."""
    states, lookup = job["return"], f"`salt-run jobs.lookup_jid {job.get('jid')}` has the reasons"
    if not isinstance(states, dict):
        # Salt replaces a return of over 1 MiB with a word.
        if not job.get("retcode") and isinstance(states, str):
            return None
        return f"its highstate did not compile, or did not succeed. {lookup}"
    failed = [key.split("_|-") for key, state in states.items() if state.get("result") is False]
    if failed and failed[0][0] == "no":
        return "no top file gives it a state; add one, or turn minion.highstate off"
    names = [parts[1] for parts in failed]
    more = f" and {len(names) - _SHOWN} more" if len(names) > _SHOWN else ""
    return f"its highstate failed in {quoted(names[:_SHOWN])}{more}. {lookup}" if names else None


class Joining:
    def __init__(
        self, dispatcher: Dispatcher, minion: str, timeout: float | None, status: Callable[[str], None]
    ) -> None:
        self._dispatcher = dispatcher
        self._minion = minion
        self._timeout = timeout
        self._began = time.monotonic()
        self._status = status
        self._salt = SaltFunctions(dispatcher.channel, minion, self._checkpoint)

    async def join(self, outputs: GuestProperties, highstate: bool, files: dict[str, str] | None = None) -> None:
        """Fills `outputs` in, as far as it gets. `files` have a config that the minion has still to read."""
        self._status("waiting for its minion")
        if not await self._salt.answers(seconds := self._timeout or _JOIN_SECONDS):
            raise self._silence(seconds)
        self._status("syncing its modules")
        await self._salt.run("saltutil.sync_all")
        if files:
            await self._restart(files, seconds)
        failure = None
        if highstate:
            self._status("applying its highstate")
            failure = highstate_failure(await self._salt.run("state.apply", queue=True))
        # One by one, since a return is not sealed and other grains may be secret.
        jobs = [await self._salt.run("grains.get", key=name) for name in _GRAINS]
        grains = {name: job["return"] for name, job in zip(_GRAINS, jobs, strict=True) if not job.get("retcode")}
        outputs["minionGrains"] = {name: str(value) for name, value in grains.items() if value}
        keys = await self._mapping("ssh.host_keys", private=False, certs=False)
        outputs["sshHostKeys"] = public_host_keys(keys)
        if failure:
            raise FailedMinion(f'minion "{self._minion}": {failure}')

    async def _restart(self, files: dict[str, str], seconds: float) -> None:
        self._status("restarting its minion")
        minion, revision = self._dispatcher.at(self._minion, None, self._timeout), secrets.randbits(48)
        end = time.monotonic() + self._dispatcher.channel.patience.repeat
        while True:
            try:
                await minion.call(restart_minion, files, revision)
                break
            except HostError as error:
                # It loads the host package a moment after the sync.
                if error.code is not Code.INCOMPATIBLE or time.monotonic() > end:
                    raise
            await asyncio.sleep(1)
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            await asyncio.sleep(_RESTART_SECONDS)
            self._checkpoint()
            try:
                if await self._salt.answers(end - time.monotonic()) and await minion.call(has_revision, revision):
                    return
            except HostError as error:
                if error.code not in SILENCE:
                    raise
        raise SilentMinion(
            f'minion "{self._minion}" was not back with its new config within {seconds:g}s. Check minion.config. The '
            "next `up` restarts the guest to apply that config"
        )

    async def is_one_of(self, macs: list[str]) -> bool | None:
        """Before a key is adopted. None if that cannot be told."""
        if not (macs and await self._salt.answers(_IDENTIFY_SECONDS)):
            return None
        has = {str(mac).lower() for mac in (await self._mapping("grains.get", key="hwaddr_interfaces")).values()}
        return bool(has & set(macs)) if has else None

    async def _mapping(self, function: str, **arguments: Any) -> dict[str, Any]:
        """Empty for an error, such as that of a guest without an SSH server."""
        answer = (await self._salt.run(function, **arguments))["return"]
        return answer if isinstance(answer, dict) else {}

    def _silence(self, seconds: float) -> SilentMinion:
        return SilentMinion(
            f'minion "{self._minion}" did not answer or finish within {seconds:g}s. Check that the guest has Salt '
            "(minion.install), reaches minion.masters and, if it is a virtual machine, runs cloud-init"
        )

    def _checkpoint(self) -> None:
        if self._dispatcher.is_cancelled:
            raise ProviderError(f'cancelled while waiting for the minion "{self._minion}"')
        if self._timeout and time.monotonic() - self._began > self._timeout:
            raise self._silence(self._timeout)
