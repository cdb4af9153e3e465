"""The way to salt-api, in a Python that lacks what Windows lacks. Neither Windows nor macOS can run here."""

import subprocess
import sys

import grpc
from pulumi.runtime.proto import provider_pb2, provider_pb2_grpc

from support.engine import to_struct

# Libraries have their own ways on Windows, so only our modules are refused.
AS_ON_WINDOWS = """
import asyncio, builtins

def refusing(name, globals=None, *more, original=builtins.__import__, **options):
    is_ours = (globals or {}).get("__name__", "").startswith("pulumi_salt")
    if is_ours and name.partition(".")[0] in ("fcntl", "pwd", "grp", "resource", "termios", "salt", "libvirt"):
        raise ImportError(name)
    return original(name, globals, *more, **options)

def not_implemented(*arguments):
    raise NotImplementedError

builtins.__import__, asyncio.SelectorEventLoop.add_signal_handler = refusing, not_implemented
import pulumi_salt_provider.cli.main
from pulumi_salt_provider.plugin import main
main()
"""


def test_the_plugin_and_the_command_start():
    settings = {"apiUrl": "https://127.0.0.1:1", "username": "a", "password": "b"}
    with subprocess.Popen([sys.executable, "-c", AS_ON_WINDOWS, "unix:/none"], stdout=subprocess.PIPE) as plugin:
        try:
            with grpc.insecure_channel(f"127.0.0.1:{int(plugin.stdout.readline())}") as channel:
                stub = provider_pb2_grpc.ResourceProviderStub(channel)
                stub.Configure(provider_pb2.ConfigureRequest(args=to_struct(settings)))
                call = stub.Invoke.future(provider_pb2.InvokeRequest(tok="salt:index:getHosts"))
                assert "salt-api at https://127.0.0.1:1 cannot be reached" in call.exception().details()
        finally:
            plugin.kill()
