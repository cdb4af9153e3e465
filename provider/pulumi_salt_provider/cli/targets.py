"""The hosts that a command is about."""

import fnmatch

from pulumi_salt_provider.transport.dispatcher import Dispatcher


async def chosen_hosts(dispatcher: Dispatcher, patterns: list[str]) -> list[str]:
    known = await dispatcher.hosts()
    for pattern in patterns:
        if not fnmatch.filter(known, pattern):
            await dispatcher.require_host(pattern)
    return [host for host in known if not patterns or any(fnmatch.fnmatch(host, pattern) for pattern in patterns)]
