"""Drives the real plugin over gRPC, and measures that process alone."""

import re
import subprocess
from pathlib import Path

import grpc
import psutil
from pulumi.runtime.proto import provider_pb2 as pb
from pulumi.runtime.proto import provider_pb2_grpc

from support.engine import to_struct


def measured(drive, settings=None):
    """The plugin's seconds of CPU, and its peak memory in MiB."""
    with subprocess.Popen(["pulumi-resource-salt", "unix-abstract:none"], stdout=subprocess.PIPE, text=True) as plugin:
        try:
            with grpc.insecure_channel(f"127.0.0.1:{plugin.stdout.readline().strip()}") as channel:
                provider = provider_pb2_grpc.ResourceProviderStub(channel)
                provider.Configure(pb.ConfigureRequest(args=to_struct(settings or {})))
                drive(provider)
            peak = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{plugin.pid}/status").read_text())[1]
            return sum(psutil.Process(plugin.pid).cpu_times()[:2]), int(peak) / 1024
        finally:
            plugin.kill()


def import_preview_and_refresh(host, guest_ids):
    return measured(lambda provider: _drive(provider, host, guest_ids))


def _drive(provider, host, guest_ids):
    for guest_id in guest_ids:
        urn = f"urn:pulumi:bench::bench::salt:index:VirtualMachine::{guest_id}"
        found = provider.Read(pb.ReadRequest(id=f"{host}/{guest_id}", urn=urn))
        news = provider.Check(pb.CheckRequest(urn=urn, news=found.inputs, olds=found.inputs)).inputs
        asked = pb.DiffRequest(id=guest_id, urn=urn, olds=found.properties, old_inputs=found.inputs, news=news)
        assert provider.Diff(asked).changes == pb.DiffResponse.DIFF_NONE
        again = provider.Read(pb.ReadRequest(id=guest_id, urn=urn, properties=found.properties, inputs=news))
        assert again.id == guest_id
