"""Salt's own functions, for minions that need not have our package. Nothing here is sealed."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_provider.transport.channel import Channel

_TICK_SECONDS = 0.1
_PING_SECONDS = (1.0, 5.0)
_ASK_AFTER_SECONDS = 15
_SILENCE_SECONDS = 300
_TRIES = 3


def public_host_keys(told: Any) -> list[str]:
    """From what `ssh.host_keys` returns. A minion without `ssh` returns an error's text."""
    keys = told if isinstance(told, dict) else {}
    return [key.strip() for name, key in sorted(keys.items()) if name.endswith(".pub")]


async def ask_all(channel: Channel, minions: list[str], function: str, **arguments: Any) -> dict[str, Any]:
    returns = await returns_of(channel, minions, function, (), arguments)
    return {minion: each["return"] for minion, each in returns.items()}


async def returns_of(
    channel: Channel, minions: list[str], function: str, positional: Sequence[Any], arguments: Mapping[str, Any]
) -> dict[str, Mapping[str, Any]]:
    """In one job. A minion that stays silent is missing from the answer."""
    with ExitStack() as watches:
        returns = {minion: watches.enter_context(channel.watching(minion)) for minion in minions}
        await channel.listen()
        job = await channel.adapter.publish(minions, function, arguments, positional)
        end = time.monotonic() + channel.patience.response
        while time.monotonic() < end and not all(job in each for each in returns.values()):
            await asyncio.sleep(_TICK_SECONDS)
    return {minion: each[job] for minion, each in returns.items() if job in each}


class SaltFunctions:
    def __init__(self, channel: Channel, minion: str, checkpoint: Callable[[], None] = lambda: None) -> None:
        """`checkpoint` is called during each wait, and raises to end it."""
        self._channel = channel
        self._minion = minion
        self._checkpoint = checkpoint

    async def answers(self, seconds: float, should_be_up: bool = False) -> bool:
        """A job for a minion that is not connected is lost, so it is asked again and again."""
        # Many that are asked often would keep salt-api too busy to pass their answers on.
        began, pause = time.monotonic(), _PING_SECONDS[1 if should_be_up else 0]
        end = began + seconds
        with self._channel.watching(self._minion) as returns:
            while time.monotonic() < end:
                await self._publish("test.ping")
                if await self._until(lambda: bool(returns), min(pause, end - time.monotonic())):
                    return True
                # Each costs the minion a process, and a guest that is slow to boot is slow to answer.
                pause = min(pause * 1.5, max(_PING_SECONDS[1], (time.monotonic() - began) / 5))
        return False

    async def run(self, function: str, /, **arguments: Any) -> Mapping[str, Any]:
        """Its `return`, `retcode` and `jid`. It is run again if it is lost, so it must bear that."""
        with self._channel.watching(self._minion) as returns:
            for _ in range(_TRIES):
                job = await self._publish(function, **arguments)
                if job and await self._follow(job, returns, function):
                    return returns[job]
                await self._until(lambda: False, _PING_SECONDS[1])
        raise HostError(
            Code.UNREACHABLE,
            f"the minion lost {function} {_TRIES} times: no job returned a result. Look at the minion's log",
        )

    async def _follow(self, job: str, returns: Mapping[str, Mapping[str, Any]], function: str) -> bool:
        heard = time.monotonic()
        # All of them, since a busy minion answers one only after the next has been asked.
        questions: list[str] = []
        while not await self._until(lambda: job in returns, _ASK_AFTER_SECONDS * (1 + len(questions))):
            if answers := [returns[question]["return"] for question in questions if question in returns]:
                if not any(answers):
                    return False
                heard, questions = time.monotonic(), [question for question in questions if question not in returns]
            if time.monotonic() - heard > _SILENCE_SECONDS:
                raise HostError(Code.UNREACHABLE, f"the minion fell silent during {function}; check that it runs")
            questions.append(await self._publish("saltutil.find_job", jid=job))
        return True

    async def _publish(self, function: str, /, **arguments: Any) -> str:
        """Empty while the master cannot be reached: it may be restarting."""
        try:
            await self._channel.listen()
            return await self._channel.adapter.publish([self._minion], function, arguments)
        except HostError as error:
            if error.code is not Code.UNREACHABLE:
                raise
            return ""

    async def _until(self, is_done: Callable[[], bool], seconds: float) -> bool:
        end = time.monotonic() + seconds
        while not is_done() and time.monotonic() < end:
            self._checkpoint()
            await asyncio.sleep(_TICK_SECONDS)
        return is_done()
