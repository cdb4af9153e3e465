"""Asks many minions at once, and notes which stay silent."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

from pulumi_salt_host.protocol.devices import HostDevice
from pulumi_salt_host.protocol.errors import SILENCE, Code, HostError
from pulumi_salt_host.protocol.survey import DriverSurvey, MinionSurvey, Targeted
from pulumi_salt_host.salt import surveying
from pulumi_salt_host.salt.master.targets import resolve_target
from pulumi_salt_provider.errors import ProviderError
from pulumi_salt_provider.transport.caller import Caller
from pulumi_salt_provider.transport.dispatcher import Dispatcher
from pulumi_salt_provider.transport.once import Once
from pulumi_salt_provider.transport.salt_functions import ask_all, public_host_keys

T = TypeVar("T")


@dataclass
class Answers(Generic[T]):
    found: dict[str, T] = field(default_factory=dict)
    silent: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)
    without_package: set[str] = field(default_factory=set)


class Survey:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._once = Once()

    async def hosts(
        self, target: str | None = None, minions: list[str] | None = None, endpoints: bool = True, devices: bool = False
    ) -> Answers[list[DriverSurvey]]:
        """By host, without those that have no driver."""
        if minions is None:
            minions = await self._dispatcher.likely_hosts(with_guests=bool(target))

        async def question(minion: Caller, expression: str | None) -> list[DriverSurvey] | None:
            try:
                if devices:
                    return await minion.call(surveying.survey_with_devices, expression, endpoints)
            except HostError as error:
                # An older host package tells all else.
                if error.code is not Code.INCOMPATIBLE:
                    raise
            return await minion.call(surveying.survey, expression, endpoints)

        answers = await self._ask(minions, target, question)
        by_minion, answers.found = answers.found, {}
        for minion, surveys in by_minion.items():
            for survey in surveys:
                host = f"{survey['endpoint']}@{minion}" if survey["endpoint"] else minion
                answers.found.setdefault(host, []).append(survey)
                if "problem" in survey:
                    answers.failed[host] = survey["problem"]
        answers.found = dict(sorted(answers.found.items()))
        return answers

    async def at_first_sight(self) -> Answers[list[DriverSurvey]]:
        """Every likely host, as it was when this was first called."""
        return await self._once.ask("first", lambda: self.hosts(endpoints=False))

    async def devices(self, host: str, driver: str) -> list[HostDevice] | None:
        """As they were when this was first called. None if the host does not tell."""
        minion = host if host in await self._dispatcher.hosts() else host.partition("@")[2]
        key = (minion, "devices", minion != host)
        answers = await self._once.ask(key, lambda: self.hosts(None, [minion], minion != host, devices=True))
        return next((each.get("devices") for each in answers.found.get(host, []) if each["driver"] == driver), None)

    async def minions(self, target: str | None, grains: list[str]) -> Answers[MinionSurvey]:
        minions = await self._dispatcher.hosts()
        answers = await self._ask(minions, target, lambda minion, it: minion.call(surveying.survey_minion, it, grains))
        if others := sorted(answers.without_package & answers.failed.keys()):
            try:
                found = await self._survey_with_salt(others, grains)
            except HostError as error:
                if error.code is not Code.FORBIDDEN:
                    raise
                cure = "it lacks the host package. Run `pulumi-salt install {}`, or mend this: {}"
                answers.failed |= {minion: cure.format(minion, error.message) for minion in others}
            else:
                answers.found = dict(sorted((answers.found | found).items()))
                answers.silent = sorted({*answers.silent, *others} - found.keys())
                answers.failed = {minion: why for minion, why in answers.failed.items() if minion not in others}
        return answers

    async def _survey_with_salt(self, minions: list[str], grains: list[str]) -> dict[str, MinionSurvey]:
        """Only hosts need the package. One grain at a time, since these returns are not sealed."""
        channel = self._dispatcher.channel
        keys = await ask_all(channel, minions, "ssh.host_keys", private=False, certs=False)
        found: dict[str, MinionSurvey] = {m: {"grains": {}, "sshHostKeys": public_host_keys(keys[m])} for m in keys}
        for name in grains:
            values = await ask_all(channel, list(found), "grains.get", key=name, default=None) if found else {}
            found = {minion: found[minion] for minion in values}
            for minion, value in values.items():
                found[minion]["grains"] |= {} if value is None else {name: value}
        return found

    async def matches(self, host: str, target: str) -> bool:
        """By the minion's own word, since what the master remembers of it may be old."""

        async def ask() -> bool:
            return await self._dispatcher.at(host).call(surveying.matches, await self._expression(target))

        return await self._once.ask((host, target), ask)

    async def matching(self, target: str, driver: str) -> list[str]:
        """The hosts that may have that driver. One that may match, and does not tell, is an error."""

        async def ask() -> list[str]:
            async def question(minion: Caller, expression: str | None) -> bool | None:
                return await minion.call(surveying.matches, str(expression)) or None

            answers = await self._ask(await self._dispatcher.hosts_with(driver), target, question)
            for host, reason in (dict.fromkeys(answers.silent, "it does not answer") | answers.failed).items():
                raise ProviderError(
                    f'target: "{host}" may match it, but {reason.rstrip(".")}. If that host is gone for good, delete '
                    "its key with salt-key, or leave it out of the target"
                )
            return list(answers.found)

        return await self._once.ask((target, "matching", driver), ask)

    async def _resolve(self, target: str) -> Targeted:
        return await self._once.ask((None, target), lambda: self._dispatcher.at(None).call(resolve_target, target))

    async def _expression(self, target: str) -> str:
        has_groups = "N@" in target and not self._dispatcher.adapter.is_embedded
        return (await self._resolve(target))["expression"] if has_groups else target

    async def _ask(
        self, minions: list[str], target: str | None, question: Callable[[Caller, str | None], Awaitable[T | None]]
    ) -> Answers[T]:
        expression = target and await self._expression(target)
        answers: Answers[T] = Answers()

        async def ask(minion: str) -> None:
            try:
                answer = await question(self._dispatcher.at(minion), expression)
            except HostError as error:
                if error.code in SILENCE:
                    answers.silent.append(minion)
                else:
                    answers.failed[minion] = error.message.removeprefix(f'host "{minion}": ')
                    answers.without_package |= {minion} if error.code is Code.INCOMPATIBLE else set()
            else:
                answers.found |= {} if answer is None else {minion: answer}

        await asyncio.gather(*map(ask, minions))
        if target and (answers.silent or answers.failed) and not self._dispatcher.adapter.is_embedded:
            meant = (await self._resolve(target))["minions"]
            answers.silent = [minion for minion in answers.silent if minion in meant]
            answers.failed = {minion: reason for minion, reason in answers.failed.items() if minion in meant}
        return replace(answers, found=dict(sorted(answers.found.items())), silent=sorted(answers.silent))
