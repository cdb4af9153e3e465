"""What `pulumi-salt list` shows beside guests: volumes, pools, networks and images, and disks that were kept."""

import asyncio
from collections.abc import Awaitable, Iterator
from typing import TypedDict, TypeVar

from pulumi_salt_host.drivers.registry import DRIVERS
from pulumi_salt_host.guests.kept_disks import list_kept_disks
from pulumi_salt_host.guests.objects import list_objects
from pulumi_salt_host.plan.declaration import Declaration
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.survey import DriverSurvey
from pulumi_salt_provider.fleet.survey import Answers
from pulumi_salt_provider.transport.dispatcher import Dispatcher

T = TypeVar("T")
Surveys = Answers[list[DriverSurvey]]


class ListedObject(TypedDict):
    host: str
    kind: str
    name: str
    id: str
    owner: str
    unconfirmed: bool


def _working(answers: Surveys) -> Iterator[tuple[str, Declaration, DriverSurvey]]:
    for host, surveys in answers.found.items():
        yield from ((host, DRIVERS[survey["driver"]], survey) for survey in surveys if "description" in survey)


async def _unless_older(answers: Surveys, host: str, question: Awaitable[T]) -> T | None:
    """A host package from before a kind has none of it. Any other failure joins the answers."""
    try:
        return await question
    except HostError as error:
        if error.code is not Code.INCOMPATIBLE:
            answers.failed.setdefault(host, error.message)
        return None


async def owned_objects(dispatcher: Dispatcher, answers: Surveys) -> list[ListedObject]:
    """Those that a stack has made or changed."""

    async def of_kind(host: str, driver: str, kind: str) -> list[ListedObject]:
        if not (listed := await _unless_older(answers, host, dispatcher.at(host, driver).call(list_objects, kind))):
            return []
        for reason in listed["unreadable"].values():
            answers.failed.setdefault(host, f"a {kind} cannot be read: {reason}")
        return [
            ListedObject(
                host=host,
                kind=kind,
                name=view["properties"]["name"],
                id=view["id"],
                owner=view["owner"],
                unconfirmed=view["unconfirmed"],
            )
            for view in listed["objects"].values()
            if view["owner"]
        ]

    asked = (of_kind(host, driver.name, kind) for host, driver, _ in _working(answers) for kind in driver.objects)
    found = [each for listed in await asyncio.gather(*asked) for each in listed]
    return sorted(found, key=lambda each: (each["host"], each["kind"], each["name"]))


async def add_kept_disks(dispatcher: Dispatcher, answers: Surveys) -> None:
    """Apart from the survey, since a host reads every guest and every pool for them."""

    async def add(host: str, driver: str, survey: DriverSurvey) -> None:
        survey["remains"] += await _unless_older(answers, host, dispatcher.at(host, driver).call(list_kept_disks)) or []

    await asyncio.gather(*(add(host, driver.name, survey) for host, driver, survey in _working(answers)))
