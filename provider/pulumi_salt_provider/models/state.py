import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from pulumi_salt_provider.models.base import Mark, Model
from pulumi_salt_provider.models.choices import Impact
from pulumi_salt_provider.models.host_object import HostObject
from pulumi_salt_provider.models.minion import FreeValues, bounded
from pulumi_salt_provider.models.scalars import Line, Name, matching

MinionId = Annotated[Line, matching(r"[^/*?,\s]+", "give one minion's id; for several, give target", str.strip)]
SlsName = Annotated[
    Line,
    matching(
        r"[^\s,/.:][^\s,/:]*",
        'give one SLS for each entry, as state.apply names it: "web.nginx"',
        lambda name: re.sub(r"(/init)?\.sls$", "", name.strip().removeprefix("salt://")).replace("/", "."),
    ),
]
SlsNames = Annotated[list[SlsName], Field(min_length=1, max_length=256)]
Batch = Annotated[
    str,
    matching(
        r"[1-9][0-9]{0,5}|([1-9][0-9]?|100)%",
        'give a count or a share, such as "5" or "25%"',
        lambda text: text.replace(" ", ""),
    ),
    BeforeValidator(lambda value: str(value) if type(value) is int else value),
]
Tree = Annotated[FreeValues, Field(max_length=4096)]
FreeList = Annotated[list[Any], Field(max_length=256), AfterValidator(bounded)]


class OnMinions(Model):
    minion: MinionId | None = None
    """The id of one minion, such as a guest's output `minionId`. Give either `minion` or `target`."""

    target: Line | None = None
    """A Salt compound target. Each preview and `up` asks the master which minions match."""


class OnMinionsOutputs(Model):
    minions: list[str]
    """The ids of the minions that this resource applies to."""


class State(OnMinions):
    """Applies Salt states to one minion or to many. The preview runs the states in test mode, and names those that
    would change. To import a `State`, use the id that `pulumi-salt list --json` shows for it."""

    sls: SlsNames | None = None
    """The SLS files to apply, named as for `state.apply`, such as `web.nginx`. If you leave this out, the highstate is
    applied."""

    saltenv: Annotated[Line, AfterValidator(str.strip)] | None = None
    """The Salt file server environment to take the states from. By default the minion chooses it."""

    pillar: Tree | None = None
    """Pillar data that is merged over the minion's pillar, only while this resource runs its states. A scheduled
    highstate does not see this data. Use a `Pillar` resource for that."""

    triggers: FreeList | None = None
    """A list of arbitrary values. When one of them changes, the states are applied even if test mode predicts no
    change."""

    batch: Annotated[Batch | None, Mark.SETTING] = None
    """With `target`: how many minions are changed at once, such as `5` or `25%`. By default `10%`."""

    on_delete: Annotated[SlsNames | None, Mark.SETTING] = None
    """The SLS files to apply when this resource is deleted. They are also applied to each minion that `minion` or
    `target` stops naming. By default nothing is undone."""

    max_impact: Annotated[Impact | None, Mark.SETTING] = None
    """The highest impact that the states may have, even in the `pulumi up` that creates this resource. The provider
    judges a state by its function and name: `system.reboot` is a `REBOOT`, and `blockdev.formatted` is a `WIPE`. By
    default `REBOOT`."""


class StateCounts(Model):
    """What the last run did on one minion."""

    changed: int
    """The number of states that changed something."""

    unchanged: int
    """The number of states that had nothing to do."""

    failed: int
    """The number of states that failed."""


class StateOutputs(OnMinionsOutputs):
    results: dict[str, StateCounts]
    """How many states changed, were unchanged and failed in the last `pulumi up`, by minion id."""


class Pillar(OnMinions, HostObject):
    """Pillar data that the master serves to one minion or to many, so that every state run on those minions sees it. To
    import a `Pillar`, use its name."""

    name: Annotated[Name | None, Mark.ALWAYS_OUTPUT] = None
    """The name under which the master stores this resource. It does not become a key in the pillar. By default the
    resource's name and a random suffix."""

    data: Tree
    """The data to merge into the pillar of the minions that `minion` or `target` names."""


class Query(Model):
    """Calls a read-only Salt execution function on the minions that match a target, and returns their answers."""

    target: Line
    """A Salt compound target for the minions to ask."""

    function: Annotated[Line, matching(r"\w+\.\w+", 'give a function, such as "grains.item"', str.strip)]
    """The Salt execution function to call, such as `grains.item`. A function that the provider does not know to be
    read-only must be listed in the provider's setting `queryFunctions`."""

    args: FreeList | None = None
    """The function's positional arguments."""

    keywords: Annotated[FreeValues | None, Field(max_length=256, alias="kwargs")] = None
    """The function's keyword arguments."""


class QueryAnswers(Model):
    results: dict[str, Any]
    """What the function returned on each minion, by minion id."""

    silent: list[str]
    """The minions that did not answer."""

    failed: dict[str, str]
    """The error from each minion on which the function failed, by minion id."""
