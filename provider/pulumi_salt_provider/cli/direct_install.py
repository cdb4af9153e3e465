"""Brings the host package to a master or a minion whose file server does not serve it, with Salt's own functions."""

import base64
from collections.abc import Awaitable, Callable
from typing import Any

from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.wire import PAGE_CHARACTERS
from pulumi_salt_provider.cli.synced_files import extension_wheel, runner_archive
from pulumi_salt_provider.transport.adapter import Administered
from pulumi_salt_provider.transport.salt_functions import SaltFunctions

Call = Callable[..., Awaitable[Any]]
_CHUNK_BYTES = PAGE_CHARACTERS * 3 // 4


def _require(holds: object, function: str, answer: object) -> None:
    if not holds:
        raise HostError(Code.FAILED, f"{function} failed: {' '.join(str(answer).split())[-300:]}")


async def _folder(call: Call, option: str) -> str:
    folder = await call("config.get", key=option)
    _require(isinstance(folder, str) and folder.startswith("/"), "config.get", folder)
    return str(folder)


async def _upload(call: Call, name: str, content: bytes, chunk_bytes: int) -> str:
    """Returns its path."""
    path = f"{await _folder(call, 'cachedir')}/pulumi-salt/{name}"
    for start in range(0, len(content), chunk_bytes):
        chunk = base64.b64encode(content[start : start + chunk_bytes]).decode()
        answer = await call("cp.recv_chunked", dest=path, chunk=chunk, append=bool(start), compressed=False)
        _require(answer is True, "cp.recv_chunked", answer)
    return path


async def install_runner(master: Administered) -> None:
    """Into `extension_modules`, which the master's user can write."""

    async def call(function: str, **arguments: Any) -> Any:
        return await master.run_any("salt.cmd", fun=function, **arguments)

    archive = runner_archive()
    path = await _upload(call, "runner.zip", archive, len(archive))
    unpacked = await call("archive.unzip", zip_file=path, dest=await _folder(call, "extension_modules"))
    _require(isinstance(unpacked, list), "archive.unzip", unpacked)


async def install_extension(minion: SaltFunctions) -> None:
    """Into Salt's own Python. In `extension_modules`, the next highstate would remove it."""

    async def call(function: str, **arguments: Any) -> Any:
        return (await minion.run(function, **arguments))["return"]

    path = await _upload(call, *extension_wheel(), _CHUNK_BYTES)
    done = await call("pip.install", pkgs=[path], no_index=True, no_deps=True, upgrade=True, force_reinstall=True)
    _require(isinstance(done, dict) and done.get("retcode") == 0, "pip.install", done)
    await call("saltutil.refresh_grains")
