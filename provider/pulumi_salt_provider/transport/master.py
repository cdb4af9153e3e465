"""A master through its own clients, on the machine that it runs on."""

import asyncio
import os
import threading
import time
from collections.abc import Awaitable, Mapping, Sequence
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.wire import Request
from pulumi_salt_host.salt.master.master import Master
from pulumi_salt_provider.transport.adapter import REQUEST_SECONDS, SYNC_SECONDS, Listener, NotWritable, Worker

T = TypeVar("T")
_RECONNECT_SECONDS = 0.5
_BEGIN_SECONDS = 3


class MasterAdapter:
    is_embedded = False

    def __init__(self, config: str) -> None:
        self._config = os.path.join(config, "master") if os.path.isdir(config) else config
        if not os.access(self._config, os.R_OK):
            raise HostError(Code.INVALID, f"masterConfig: cannot read {self._config}; give the master's config file")
        self._publisher = Worker()
        self._client: Any = None
        self._follower: threading.Thread | None = None
        self._connected = threading.Event()

    @cached_property
    def opts(self) -> dict[str, Any]:
        import salt.config

        opts: dict[str, Any] = salt.config.master_config(self._config)
        # As Salt's client_config does, which would read the caller's ~/.saltrc too.
        address = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(opts["interface"], opts["interface"])
        opts.setdefault("master_uri", f"tcp://{f'[{address}]' if ':' in address else address}:{opts['ret_port']}")
        return opts

    async def listen(self, listener: Listener) -> None:
        # A socket on this machine cannot break unnoticed, so one thread serves for good.
        loop, connected = asyncio.get_running_loop(), self._connected
        opts = await self._within_deadline(Worker.once(lambda: self.opts))

        def deliver(tag: str, data: Mapping[str, Any]) -> None:
            loop.call_soon_threadsafe(listener, tag, data)

        if self._follower is None:
            self._follower = threading.Thread(target=_follow, args=(opts, deliver, connected), daemon=True)
            self._follower.start()
        if not await self._publisher.do(lambda: connected.wait(REQUEST_SECONDS / 2)):
            raise self._unreachable("its event bus cannot be reached")

    async def publish(
        self, minions: list[str], function: str, arguments: Mapping[str, Any], positional: Sequence[Any] = ()
    ) -> str:
        def work() -> Any:
            import salt.client

            self._client = self._client or salt.client.LocalClient(mopts=dict(self.opts), listen=False)
            try:
                return self._client.run_job(
                    minions,
                    function,
                    list(positional),
                    tgt_type="list",
                    kwarg=dict(arguments),
                    listen=False,
                    timeout=10,
                )
            except Exception:
                # A master that restarts has a new key for its clients.
                self._client = None
                raise

        if not (published := await self._within_deadline(self._publisher.do(work))):
            raise HostError(
                Code.UNREACHABLE,
                "the master did not publish the job; check that the minion exists and that its key is accepted",
            )
        return str(published["jid"])

    async def run(self, function: str, request: Request | None) -> Any:
        return await self._run(function, {"request": request}, REQUEST_SECONDS)

    async def run_any(self, function: str, /, **arguments: Any) -> Any:
        return await self._run(function, arguments, SYNC_SECONDS)

    async def write_files(self, files: Mapping[str, str], saltenv: str) -> None:
        if not (roots := self.opts["file_roots"].get(saltenv)):
            raise NotWritable(f'the master has no file_roots for "{saltenv}"')
        # The master's user has to read them, whatever root's umask is.
        umask = os.umask(0o022)
        try:
            for name, text in files.items():
                path = Path(roots[0], name)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(text, "utf-8")
        except OSError as error:
            raise NotWritable(f"this user cannot write {roots[0]} ({error.strerror})") from None
        finally:
            os.umask(umask)

    def return_files_to_master(self) -> None:
        """Earlier releases ran the runner as whoever called it, and root's files locked the master's user out."""
        import pwd

        if os.geteuid() != 0:
            return
        user, opts = pwd.getpwnam(self.opts["user"]), self.opts
        made = (Master(opts).state_folder, Path(opts["cachedir"], "pulumi-salt-pages"), opts["extension_modules"])
        for top in (*made, Path(opts["cachedir"], "files")):
            # By descriptor, since that user could swap a folder for a link meanwhile.
            for _, _, files, folder in os.fwalk(top) if os.path.isdir(top) else ():
                for name in (".", *files):
                    status = os.lstat(name, dir_fd=folder)
                    if status.st_uid == 0 and (name == "." or status.st_nlink == 1):
                        os.chown(name, user.pw_uid, user.pw_gid, dir_fd=folder, follow_symlinks=False)

    async def _run(self, function: str, arguments: Mapping[str, Any], seconds: float) -> Any:
        """In the master's own process, as for salt-api. Run here by root, it would leave files that only root reads."""
        return await self._within_deadline(Worker.once(lambda: _run(self.opts, function, arguments, seconds)), seconds)

    async def _within_deadline(self, work: Awaitable[T], seconds: float = REQUEST_SECONDS) -> T:
        try:
            return await asyncio.wait_for(work, seconds)
        except asyncio.TimeoutError:
            raise self._unreachable(f"no answer within {seconds:g}s") from None
        except TypeError as error:
            # So Salt 3008 fails on the event bus of 3006.
            raise HostError(
                Code.INVALID,
                f"masterConfig: the provider's Salt, {version('salt')}, cannot talk to this master ({error}). "
                "Install the master's version of `salt` beside the provider with pip, or use apiUrl",
            ) from None
        except Exception as error:
            raise self._unreachable(str(error) or type(error).__name__) from None

    def _unreachable(self, reason: str) -> HostError:
        return HostError(
            Code.UNREACHABLE,
            f"the master of {self._config} failed: {reason}. Check that it runs, and run this as root or as its user",
        )


def _run(opts: dict[str, Any], function: str, arguments: Mapping[str, Any], seconds: float) -> Any:
    """Salt's cmd_sync would load the runner here too, and wait in vain for one that the master lacks."""
    import salt.client
    import salt.runner
    import salt.utils.event

    with salt.client.LocalClient(mopts=dict(opts), listen=False) as client:
        low = {"fun": function, "key": client.key, "kwarg": {"arg": [], "kwarg": dict(arguments)}}
    with (
        salt.runner.RunnerClient(dict(opts)) as runners,
        salt.utils.event.get_master_event(opts, opts["sock_dir"], listen=True) as bus,
    ):
        bus.subscribe(tag := runners.master_call(**low)["tag"])
        # The master tells nothing of a function that it lacks.
        exists = function == "salt.cmd" or bus.get_event(tag=f"{tag}/new", wait=_BEGIN_SECONDS)
        if not exists and function not in _run(opts, "salt.cmd", {"fun": "sys.list_runner_functions"}, seconds):
            return f"'{function}' is not available."
        if not (returned := bus.get_event(tag=f"{tag}/ret", wait=seconds, auto_reconnect=True)):
            raise TimeoutError
        return returned["return"]


def _follow(opts: dict[str, Any], deliver: Listener, connected: threading.Event) -> None:
    import salt.utils.event

    while True:
        try:
            with salt.utils.event.get_master_event(opts, opts["sock_dir"], listen=False, raise_errors=True) as bus:
                if bus.connect_pub(timeout=2):
                    connected.set()
                    while True:
                        if event := bus.get_event(wait=5, full=True):
                            deliver(event["tag"], event["data"])
        except Exception:
            # What is missed while it reconnects is asked for again by the dispatcher.
            pass
        time.sleep(_RECONNECT_SECONDS)
