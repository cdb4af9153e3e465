"""`pulumi-salt install`: puts the host package on the master's file server, and syncs it."""

import asyncio
from collections.abc import Mapping

from pulumi_salt_host import __version__
from pulumi_salt_host.contract.errors import Code, HostError
from pulumi_salt_provider.cli.doctor import package_finding
from pulumi_salt_provider.cli.synced_files import synced_files
from pulumi_salt_provider.cli.targets import chosen_hosts
from pulumi_salt_provider.errors import ProviderError
from pulumi_salt_provider.transport.adapter import Adapter, Administered
from pulumi_salt_provider.transport.dispatcher import Dispatcher
from pulumi_salt_provider.transport.salt_functions import SaltFunctions

_PING_SECONDS = 15
# Few enough for the master's workers, which serve every file of a sync.
_AT_ONCE = 16


async def _install_on_master(master: Administered, saltenv: str) -> None:
    package, loaders = synced_files()
    # The loaders last, so that none ever finds half a package.
    for files in (package, loaders):
        await master.write_files(files, saltenv)
    await master.run_any("fileserver.clear_file_list_cache", saltenv=saltenv)
    for function in ("saltutil.sync_utils", "saltutil.sync_runners"):
        await master.run_any(function, saltenv=saltenv)


async def install(adapter: Adapter, patterns: list[str], saltenv: str) -> bool:
    if not isinstance(adapter, Administered):
        raise ProviderError(
            "no master is set, and embedded Salt needs no install. Set SALTAPI_URL, or SALT_MASTER_CONFIG on the master"
        )
    await _install_on_master(adapter, saltenv)
    dispatcher, turns = Dispatcher(adapter), asyncio.Semaphore(_AT_ONCE)

    def report(place: str, installation: Mapping[str, str]) -> bool:
        is_current = package_finding(installation)[0] == "ok"
        stale = "FAIL: it still loads another copy. Upgrade or remove one that pip installed, or another environment's"
        print(f"{place}: {f'installed {__version__}' if is_current else stale}")
        return is_current

    async def sync(minion: str) -> bool:
        try:
            async with turns:
                salt = SaltFunctions(dispatcher.channel, minion)
                if not await salt.answers(_PING_SECONDS):
                    raise HostError(Code.UNREACHABLE, "the minion does not answer; run this again when it does")
                await salt.run("saltutil.sync_utils", saltenv=saltenv, refresh=False)
                await salt.run("saltutil.sync_modules", saltenv=saltenv)
                return report(minion, await dispatcher.read(minion, "about"))
        except HostError as error:
            print(f"{minion}: FAIL: {error.message}")
            return False

    is_master_current = report("master", (await dispatcher.hello())["installation"])
    return all(await asyncio.gather(*map(sync, await chosen_hosts(dispatcher, patterns)))) and is_master_current
