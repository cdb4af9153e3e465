"""`pulumi-salt install`: puts the host package on the master's file server, and syncs it."""

import asyncio
import json
from collections.abc import Mapping

from pulumi_salt_host import __version__
from pulumi_salt_host.contract.errors import Code, HostError
from pulumi_salt_provider.cli.doctor import package_finding
from pulumi_salt_provider.cli.progress import progress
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


def _staleness(installation: Mapping[str, str]) -> str | None:
    cure = "Upgrade or remove one that pip installed, or another environment's"
    return None if package_finding(installation)[0] == "ok" else f"it still loads another copy. {cure}"


async def install(adapter: Adapter, patterns: list[str], saltenv: str, as_json: bool) -> bool:
    if not isinstance(adapter, Administered):
        raise ProviderError(
            "no master is set, and embedded Salt needs no install. Set SALTAPI_URL, or SALT_MASTER_CONFIG on the master"
        )
    with progress("writing the package to the master"):
        await _install_on_master(adapter, saltenv)
    dispatcher, turns = Dispatcher(adapter), asyncio.Semaphore(_AT_ONCE)

    def report(place: str, failure: str | None) -> str | None:
        if not as_json:
            print(f"{place}: {f'FAIL: {failure}' if failure else f'installed {__version__}'}", flush=True)
        return failure

    async def sync(minion: str) -> str | None:
        try:
            async with turns:
                salt = SaltFunctions(dispatcher.channel, minion)
                if not await salt.answers(_PING_SECONDS, should_be_up=True):
                    raise HostError(Code.UNREACHABLE, "the minion does not answer; run this again when it does")
                await salt.run("saltutil.sync_utils", saltenv=saltenv, refresh=False)
                await salt.run("saltutil.sync_modules", saltenv=saltenv)
                return report(minion, _staleness(await dispatcher.read(minion, "about")))
        except HostError as error:
            return report(minion, error.message)

    master = report("master", _staleness((await dispatcher.hello())["installation"]))
    minions = await chosen_hosts(dispatcher, patterns)
    with progress("syncing the minions"):
        failures = dict(zip(minions, await asyncio.gather(*map(sync, minions)), strict=True))
    if as_json:
        print(json.dumps({"version": __version__, "masterFailure": master, "failures": failures}, indent=2))
    return not (master or any(failures.values()))
