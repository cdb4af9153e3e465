"""The program that the engine starts: `pulumi-resource-salt ENGINE_ADDRESS`."""

import asyncio
import gc
import importlib.util
import os
import signal
import sys
import threading
import time
import types
from typing import cast

_MESSAGE_BYTES = 400 * 1024**2
_WATCH_SECONDS = 0.1
_FINISH_SECONDS = 3600


def _exit_with(parent: int) -> None:
    """A CLI that is killed leaves its plugins behind, and they would go on changing hosts."""
    if sys.platform == "win32":
        import psutil

        # An orphan keeps its parent's id there. That parent may be a launcher of pip's, which stays for us.
        launchers = ("python", "pulumi-resource-salt", "cmd")
        above = (each for each in psutil.Process().parents() if not each.name().lower().startswith(launchers))
        next(above, psutil.Process(parent)).wait()
    else:
        while os.getppid() == parent:
            time.sleep(_WATCH_SECONDS)
    os._exit(1)


def _trim_imports() -> None:
    """The engine starts this process for every phase. It needs only the SDK's protocol, and not httpx's command."""
    sdk = importlib.util.find_spec("pulumi")
    for name, folder in (("pulumi", ""), ("pulumi.runtime", "runtime")) if sdk and sdk.origin else ():
        sys.modules[name] = types.ModuleType(name)
        sys.modules[name].__path__ = [os.path.join(os.path.dirname(str(sdk and sdk.origin)), folder)]
    sys.modules["httpx._main"] = cast(types.ModuleType, None)


async def _serve(engine_address: str) -> None:
    import grpc
    from pulumi.runtime.proto import provider_pb2_grpc

    from pulumi_salt_provider.rpc.servicer import Servicer

    limits = [(f"grpc.max_{direction}_message_length", _MESSAGE_BYTES) for direction in ("send", "receive")]
    server = grpc.aio.server(options=limits)
    provider_pb2_grpc.add_ResourceProviderServicer_to_server(Servicer(engine_address), server)
    port = server.add_insecure_port("127.0.0.1:0")
    interrupted, loop = asyncio.Event(), asyncio.get_running_loop()
    try:
        loop.add_signal_handler(signal.SIGINT, interrupted.set)
    except NotImplementedError:
        # On Windows Ctrl-C reaches every process of the console, and the engine ends a plugin by other means.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    await server.start()
    print(port, flush=True)
    # The engine ends a plugin so. Ctrl-C comes as a Cancel.
    await interrupted.wait()
    await server.stop(_FINISH_SECONDS)
    os._exit(0)


def main() -> None:
    threading.Thread(target=_exit_with, args=(os.getppid(),), daemon=True).start()
    _trim_imports()
    # By default, collecting takes longer than the calls of a large stack.
    gc.set_threshold(50_000)
    # Or gRPC prints a line, which users see, each time that a program is started.
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    # The engine's flags for logging and tracing come before its address.
    asyncio.run(_serve(sys.argv[-1] if len(sys.argv) > 1 else ""))
