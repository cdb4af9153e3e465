"""The hosts that a command is about."""

import fnmatch
from dataclasses import dataclass, field

from pulumi_salt_host.drivers.registry import OWN_DRIVERS
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_provider.transport.dispatcher import Dispatcher
from pulumi_salt_provider.transport.salt_functions import ask_all


@dataclass(frozen=True)
class Discovery:
    hosts: list[str]
    """Those that the master knows to be hosts, and those that have a driver's folder in /etc."""
    silent: list[str] = field(default_factory=list)
    unasked: list[str] = field(default_factory=list)
    """For want of the right."""


async def named_hosts(dispatcher: Dispatcher, patterns: list[str]) -> list[str]:
    known = await dispatcher.hosts()
    for pattern in patterns:
        if not fnmatch.filter(known, pattern):
            await dispatcher.require_host(pattern)
    return [host for host in known if any(fnmatch.fnmatch(host, pattern) for pattern in patterns)]


async def discover_hosts(dispatcher: Dispatcher, patterns: list[str]) -> Discovery:
    """Also those that lack the host package. All minions in doubt share one job."""
    if patterns or dispatcher.adapter.is_embedded:
        return Discovery(await named_hosts(dispatcher, patterns or ["*"]))
    known = await dispatcher.read_known_hosts()
    sure, others = set(known["hosts"]) - set(known["others"]), known["others"]
    try:
        question = {"path": "/etc", "regex": f"({'|'.join(OWN_DRIVERS.values())})$", "type": "d", "maxdepth": 1}
        answers = await ask_all(dispatcher.channel, others, "file.find", **question) if others else {}
    except HostError as error:
        if error.code is not Code.FORBIDDEN:
            raise
        return Discovery(sorted(sure), unasked=others)
    found = {minion for minion, folders in answers.items() if folders}
    return Discovery(sorted(sure | found), silent=[minion for minion in others if minion not in answers])
