"""A master through its own clients, on the machine that it runs on."""

import asyncio
import os
import threading
import time
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from pulumi_salt_host.contract.errors import Code, HostError
from pulumi_salt_host.contract.wire import Request
from pulumi_salt_provider.transport.adapter import Listener, Worker

T = TypeVar("T")
REQUEST_SECONDS = 20
_RECONNECT_SECONDS = 0.5


class MasterAdapter:
    is_embedded = False

    def __init__(self, config: str) -> None:
        self._config = os.path.join(config, "master") if os.path.isdir(config) else config
        if not os.access(self._config, os.R_OK):
            raise HostError(Code.INVALID, f"masterConfig: cannot read {self._config}; give the master's config file")
        self._publisher, self._runners = Worker(), Worker()
        self._client: Any = None
        self._follower: threading.Thread | None = None
        self._connected = threading.Event()

    @cached_property
    def opts(self) -> dict[str, Any]:
        import salt.config

        opts: dict[str, Any] = salt.config.master_config(self._config)
        return opts

    async def listen(self, listener: Listener) -> None:
        # A socket on this machine cannot break unnoticed, so one thread serves for good.
        loop, connected = asyncio.get_running_loop(), self._connected
        opts = await self._within_deadline(self._runners, lambda: self.opts)

        def deliver(tag: str, data: Mapping[str, Any]) -> None:
            loop.call_soon_threadsafe(listener, tag, data)

        if self._follower is None:
            self._follower = threading.Thread(target=_follow, args=(opts, deliver, connected), daemon=True)
            self._follower.start()
        if not await self._publisher.do(lambda: connected.wait(REQUEST_SECONDS / 2)):
            raise self._unreachable("its event bus cannot be reached")

    async def publish(self, minion: str, function: str, arguments: Mapping[str, Any]) -> str:
        def work() -> Any:
            import salt.client

            self._client = self._client or salt.client.LocalClient(mopts=dict(self.opts), listen=False)
            try:
                return self._client.run_job(
                    [minion], function, tgt_type="list", kwarg=dict(arguments), listen=False, timeout=10
                )
            except Exception:
                # A master that restarts has a new key for its clients.
                self._client = None
                raise

        if not (published := await self._within_deadline(self._publisher, work)):
            raise HostError(Code.UNREACHABLE, "the master did not publish the job; check that its key is accepted")
        return str(published["jid"])

    async def run(self, function: str, request: Request | None) -> Any:
        return await self.run_any(function, request=request)

    async def write_files(self, files: Mapping[str, str], saltenv: str) -> None:
        roots = (await self._within_deadline(self._runners, lambda: self.opts))["file_roots"].get(saltenv)
        if not roots:
            raise HostError(Code.INVALID, f'the master has no file_roots for "{saltenv}"; give another --saltenv')
        try:
            for name, text in files.items():
                path = Path(roots[0], name)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(text, "utf-8")
        except OSError as error:
            raise HostError(Code.FAILED, f"{error}; run this as a user who may write to {roots[0]}") from None

    async def run_any(self, function: str, **arguments: Any) -> Any:
        def work() -> Any:
            import salt.loader

            runners = salt.loader.runner(self.opts, utils=salt.loader.utils(self.opts))
            return runners[function](**arguments) if function in runners else runners.missing_fun_string(function)

        return await self._within_deadline(self._runners, work)

    async def _within_deadline(self, worker: Worker, work: Callable[[], T]) -> T:
        try:
            return await asyncio.wait_for(worker.do(work), REQUEST_SECONDS)
        except asyncio.TimeoutError:
            raise self._unreachable(f"no answer within {REQUEST_SECONDS:g}s") from None
        except Exception as error:
            raise self._unreachable(str(error) or type(error).__name__) from None

    def _unreachable(self, reason: str) -> HostError:
        return HostError(
            Code.UNREACHABLE,
            f"the master of {self._config} failed: {reason}. Check that it runs, and run this as its user",
        )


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
