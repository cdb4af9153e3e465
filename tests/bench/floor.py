"""A provider that does nothing: what the engine and the program cost by themselves."""

import asyncio
import os
import signal
import uuid

import grpc
from google.protobuf import empty_pb2
from pulumi.runtime.proto import plugin_pb2, provider_pb2_grpc
from pulumi.runtime.proto import provider_pb2 as pb

from pulumi_salt_host import __version__


class Floor(provider_pb2_grpc.ResourceProviderServicer):
    async def Handshake(self, request, context):
        return pb.ProviderHandshakeResponse(accept_secrets=True)

    async def GetPluginInfo(self, request, context):
        return plugin_pb2.PluginInfo(version=__version__)

    async def Configure(self, request, context):
        return pb.ConfigureResponse(acceptSecrets=True, supportsPreview=True)

    async def Check(self, request, context):
        return pb.CheckResponse(inputs=request.news)

    async def Diff(self, request, context):
        return pb.DiffResponse(changes=pb.DiffResponse.DIFF_NONE)

    async def Create(self, request, context):
        return pb.CreateResponse(id=str(uuid.uuid4()), properties=request.properties)

    async def Read(self, request, context):
        return pb.ReadResponse(id=request.id, properties=request.properties, inputs=request.inputs)

    async def Cancel(self, request, context):
        return empty_pb2.Empty()

    CheckConfig, DiffConfig, Delete = Check, Diff, Cancel


async def serve():
    server = grpc.aio.server()
    provider_pb2_grpc.add_ResourceProviderServicer_to_server(Floor(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    asyncio.get_running_loop().add_signal_handler(signal.SIGINT, os._exit, 0)
    await server.start()
    print(port, flush=True)
    await server.wait_for_termination()


if __name__ == "__main__":
    asyncio.run(serve())
