"""`pulumi-salt install`: brings the host package to the master and the hosts, through the file server if it can."""

import asyncio
import json
import shutil
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from pulumi_salt_host import __version__
from pulumi_salt_host.core.installation import extension_version, source_digest
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.words import SERVE_THE_PACKAGE, quoted
from pulumi_salt_host.salt.jobs import about
from pulumi_salt_provider.cli.direct_install import install_extension, install_runner
from pulumi_salt_provider.cli.progress import progress
from pulumi_salt_provider.cli.synced_files import synced_files
from pulumi_salt_provider.cli.targets import discover_hosts
from pulumi_salt_provider.errors import ProviderError
from pulumi_salt_provider.transport.adapter import Administered, NotWritable
from pulumi_salt_provider.transport.dispatcher import Dispatcher
from pulumi_salt_provider.transport.master import MasterAdapter
from pulumi_salt_provider.transport.salt_functions import SaltFunctions, ask_all

# Few enough for the master's workers, which serve every file of a sync.
_AT_ONCE = 16
_ANOTHER_COPY = (
    "Salt there still loads another copy of the host package. If pip installed that copy, upgrade or remove it. "
    f"Otherwise: {SERVE_THE_PACKAGE}"
)


def _note(text: str) -> None:
    print(f"note: {text}", file=sys.stderr, flush=True)


def write_to(folder: Path, as_json: bool) -> None:
    """For a repository that gitfs serves."""
    files = synced_files()
    try:
        # Or a module that this version lacks would stay.
        with suppress(FileNotFoundError):
            shutil.rmtree(folder / "_utils/pulumi_salt_host")
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(text.encode())
    except OSError as error:
        raise ProviderError(f"--to: cannot write {error.filename}: {error.strerror}") from None
    if as_json:
        print(json.dumps({"version": __version__, "files": list(files)}, indent=2))
    else:
        print(
            f"Wrote {__version__} to {folder}. Commit these files to the branch of base, and of each environment that "
            "a top file gives to a host. Then run `pulumi-salt install`."
        )


def _is_current(installation: Mapping[str, str] | None) -> bool:
    return installation is not None and installation["digest"] == source_digest()


async def _environments(master: Administered) -> list[str]:
    """All of them, since a highstate removes what the environments of its top file lack."""
    with suppress(HostError):
        if isinstance(found := await master.run_any("fileserver.envs", backend="roots"), list):
            return [name for name in found if name != "__env__"]
    return ["base"]


async def _serve(master: Administered, saltenv: str | None) -> bool:
    """Whether the files were written anywhere."""
    is_written = False
    for environment in [saltenv] if saltenv else await _environments(master):
        try:
            await master.write_files(synced_files(), environment)
        except NotWritable as reason:
            if saltenv:
                raise ProviderError(f"--saltenv: {reason}. Leave it out, or give another") from None
            _note(f'the environment "{environment}" was not written: {reason}')
        else:
            await master.run_any("fileserver.clear_file_list_cache", saltenv=environment)
            is_written = True
    return is_written


async def _installation(dispatcher: Dispatcher, minion: str | None) -> Mapping[str, str] | None:
    """None if it has none that works."""
    try:
        if minion is None:
            # Each dispatcher remembers its first answer.
            return (await Dispatcher(dispatcher.adapter).hello())["installation"]
        return await dispatcher.at(minion).call(about)
    except HostError as error:
        if error.code is not Code.INCOMPATIBLE:
            raise
        return None


async def _install_on_master(dispatcher: Dispatcher, master: Administered, saltenv: str | None) -> str:
    """Returns how it got there."""
    if isinstance(master, MasterAdapter):
        master.return_files_to_master()
    if not await _serve(master, saltenv):
        # gitfs fetches only once a minute.
        with suppress(HostError):
            await master.run_any("fileserver.update")
    for function in ("saltutil.sync_utils", "saltutil.sync_runners"):
        await master.run_any(function, saltenv=saltenv or "base")
    try:
        await master.run_any("saltutil.sync_pillar", saltenv=saltenv or "base")
    except HostError as error:
        if error.code is not Code.FORBIDDEN:
            raise
        _note(f"the master cannot serve Pillar resources: {error.message}")
    found, way = await _installation(dispatcher, None), ""
    if found is None:
        await install_runner(master)
        found, way = await _installation(dispatcher, None), ", without the file server"
    if not _is_current(found):
        raise HostError(Code.INCOMPATIBLE, _ANOTHER_COPY)
    return way


async def _install_on_minion(dispatcher: Dispatcher, minion: str, saltenv: str | None) -> str:
    """Returns how it got there."""
    salt, seconds = SaltFunctions(dispatcher.channel, minion), dispatcher.channel.patience.response
    if not await salt.answers(seconds, should_be_up=True):
        raise HostError(Code.UNREACHABLE, "the minion does not answer; run this again when it does")
    # Without an environment it syncs as its highstate would, so what it has then is there to stay.
    await salt.run("saltutil.sync_utils", saltenv=saltenv, refresh=False)
    await salt.run("saltutil.sync_modules", saltenv=saltenv)
    try:
        await salt.run("saltutil.sync_grains", saltenv=saltenv)
    except HostError as error:
        if error.code is not Code.FORBIDDEN:
            raise
        _note(f"{minion} tells the master that it is a host only after its next highstate: {error.message}")
    found = await _installation(dispatcher, minion)
    if found is None or found.get("extension", "") not in ("", extension_version(source_digest())):
        await install_extension(salt)
        # The minion loads it a moment later.
        end = time.monotonic() + seconds
        while not _is_current(found := await _installation(dispatcher, minion)) and time.monotonic() < end:
            await asyncio.sleep(1)
    if not (found and _is_current(found)):
        raise HostError(Code.INCOMPATIBLE, _ANOTHER_COPY)
    return ", as a Salt extension" if found.get("extension") else ""


async def _await_grains(dispatcher: Dispatcher, minions: set[str]) -> list[str]:
    """Returns those that the master still does not know to be hosts."""
    end = time.monotonic() + dispatcher.channel.patience.repeat
    while (missing := minions & set((await dispatcher.read_known_hosts())["others"])) and time.monotonic() < end:
        await asyncio.sleep(0.5)
    return sorted(missing)


async def _make_known(dispatcher: Dispatcher, minions: set[str], saltenv: str | None) -> None:
    """So that a program that runs next finds them. Grains travel with a pillar refresh, which Salt never repeats."""
    if missing := await _await_grains(dispatcher, minions):
        with suppress(HostError):
            await ask_all(dispatcher.channel, missing, "saltutil.sync_grains", saltenv=saltenv)
            missing = await _await_grains(dispatcher, minions)
    if missing:
        _note(
            f"the master has not cached the grain pulumi_drivers of {quoted(missing)}, so a program may leave out a "
            "host or ask a minion that is none. Run saltutil.refresh_grains there, or name the hosts in the provider "
            "setting hosts"
        )


async def install(dispatcher: Dispatcher, patterns: list[str], saltenv: str | None, as_json: bool) -> bool:
    if not isinstance(master := dispatcher.adapter, Administered):
        raise ProviderError(
            "no master is set, and embedded Salt needs no install. Set SALTAPI_URL, or SALT_MASTER_CONFIG on the master"
        )
    turns = asyncio.Semaphore(_AT_ONCE)

    async def install_on(minion: str | None) -> str | None:
        """Returns why it failed."""
        try:
            async with turns:
                if minion is None:
                    way = await _install_on_master(dispatcher, master, saltenv)
                else:
                    way = await _install_on_minion(dispatcher, minion, saltenv)
            failure, outcome = None, f"installed {__version__}{way}"
        except HostError as error:
            if minion is None and error.code is not Code.INCOMPATIBLE:
                raise
            failure, outcome = error.message, f"FAIL: {error.message}"
        if not as_json:
            print(f"{minion or 'master'}: {outcome}", flush=True)
        return failure

    with progress("installing on the master"):
        master_failure = await install_on(None)
    with progress("installing on the hosts"):
        found = await discover_hosts(dispatcher, patterns)
        minions = sorted(found.hosts + found.unasked)
        failures = dict(zip(minions, await asyncio.gather(*map(install_on, minions)), strict=True))
        await _make_known(dispatcher, {host for host in found.hosts if not (patterns or failures[host])}, saltenv)
    if found.silent:
        _note(f"{quoted(found.silent)} did not answer. If one of them is a host, run this again when it answers")
    if not minions:
        _note("no minion has a hypervisor. To install the package on other minions, give their ids as arguments")
    if as_json:
        report = {"version": __version__, "masterFailure": master_failure, "failures": failures, "silent": found.silent}
        print(json.dumps(report, indent=2))
    return not (master_failure or any(failures.values()))
