"""Pulumi's resource protocol."""

import json
from contextlib import AbstractAsyncContextManager
from typing import Any, cast

import grpc
from google.protobuf import empty_pb2, struct_pb2
from pulumi.runtime.proto import engine_pb2_grpc, plugin_pb2, provider_pb2_grpc
from pulumi.runtime.proto import provider_pb2 as pb

from pulumi_salt_host import __version__
from pulumi_salt_provider.errors import InvalidInputs, ProviderError
from pulumi_salt_provider.framework.lifecycle import Lifecycle
from pulumi_salt_provider.framework.naming import Naming
from pulumi_salt_provider.framework.packing import packed
from pulumi_salt_provider.framework.resource import FACTS, Difference, Request, Services, Stored
from pulumi_salt_provider.framework.values import Values
from pulumi_salt_provider.models import urns
from pulumi_salt_provider.models.base import Mark
from pulumi_salt_provider.models.provider import ProviderSettings
from pulumi_salt_provider.models.shapes import marked
from pulumi_salt_provider.rpc import config, implementations
from pulumi_salt_provider.rpc.context import RpcContext, rpc_context
from pulumi_salt_provider.rpc.wire import encode


def _failures(invalid: InvalidInputs, rpc: RpcContext) -> list[pb.CheckFailure]:
    # The engine shows a property's value beside its name, so the name goes into the reason alone.
    return [pb.CheckFailure(reason=rpc.scrub(f"{name}: {reason}")) for name, reason in invalid.failures]


def _has_packed_facts(outputs: struct_pb2.Struct) -> bool:
    facts = outputs.fields[FACTS].struct_value.fields
    return "packed" in facts or ("value" in facts and "packed" in facts["value"].struct_value.fields)


def _diff_response(difference: Difference, old: Stored, news: Values) -> pb.DiffResponse:
    detailed = {}
    for name in difference.properties:
        before, after = old.inputs.plain.get(name), news.plain.get(name)
        # Against the outputs where the inputs would mislead: they are the same, or do not have it.
        by_inputs = after is None or before not in (None, after)
        kind = "DELETE" if after is None else "UPDATE" if by_inputs or name in old.outputs.plain else "ADD"
        if after is not None or before is not None:
            kind += "_REPLACE" if name in difference.replaces else ""
            detailed[name] = pb.PropertyDiff(kind=pb.PropertyDiff.Kind.Value(kind), inputDiff=by_inputs)
    has_changes = bool(difference.properties or difference.has_work)
    return pb.DiffResponse(
        changes=pb.DiffResponse.DIFF_SOME if has_changes else pb.DiffResponse.DIFF_NONE,
        diffs=sorted(difference.properties),
        replaces=sorted(set(difference.replaces)),
        deleteBeforeReplace=difference.delete_first,
        detailedDiff=detailed,
        hasDetailedDiff=True,
    )


class Servicer(provider_pb2_grpc.ResourceProviderServicer):
    def __init__(self, engine_address: str) -> None:
        self._services: Services | None = None
        self._lifecycles: dict[str, Lifecycle] = {}
        self._updates_after_import = False
        self._secret_names: set[str] = set()
        self._connect(engine_address)

    def _connect(self, engine_address: str) -> None:
        self._engine_address = engine_address
        channel = grpc.aio.insecure_channel(engine_address, [("grpc.enable_http_proxy", 0)])
        self._engine = engine_pb2_grpc.EngineStub(channel)

    def _rpc(self, context: Any, urn: str = "") -> AbstractAsyncContextManager[RpcContext]:
        return rpc_context(self._engine, context, urn, self._secret_names)

    def _configured(self) -> Services:
        if self._services is None:
            raise ProviderError("the provider is not configured")
        return self._services

    def _lifecycle(self, urn: str) -> Lifecycle:
        kind, services = urns.kind_of(urn), self._configured()
        if kind not in self._lifecycles:
            self._lifecycles[kind] = Lifecycle(implementations.resource(kind, services))
        return self._lifecycles[kind]

    async def Handshake(self, call: pb.ProviderHandshakeRequest, context: Any) -> pb.ProviderHandshakeResponse:
        if call.engine_address:
            self._connect(call.engine_address)
        # No flag tells of that, but this one is younger.
        self._updates_after_import = call.supports_refresh_before_update
        return pb.ProviderHandshakeResponse(accept_secrets=True, supports_autonaming_configuration=True)

    async def Attach(self, call: plugin_pb2.PluginAttach, context: Any) -> empty_pb2.Empty:
        self._connect(call.address)
        return empty_pb2.Empty()

    async def GetPluginInfo(self, call: empty_pb2.Empty, context: Any) -> plugin_pb2.PluginInfo:
        return plugin_pb2.PluginInfo(version=__version__)

    async def GetSchema(self, call: pb.GetSchemaRequest, context: Any) -> pb.GetSchemaResponse:
        from pulumi_salt_provider.rpc.schema import package_schema

        return pb.GetSchemaResponse(schema=json.dumps(package_schema()))

    async def CheckConfig(self, call: pb.CheckRequest, context: Any) -> pb.CheckResponse:
        async with self._rpc(context) as rpc:
            news = rpc.take(call.news)
            try:
                config.settings_of(news)
            except InvalidInputs as invalid:
                return pb.CheckResponse(failures=_failures(invalid, rpc))
            secret = {(name,) for name in marked(ProviderSettings, Mark.SECRET)}
            return pb.CheckResponse(inputs=encode(Values(news.plain, news.secret_paths | secret)))

    async def DiffConfig(self, call: pb.DiffRequest, context: Any) -> pb.DiffResponse:
        """Never a replacement, which would replace every resource of this provider."""
        async with self._rpc(context) as rpc:
            olds, news = rpc.take(call.old_inputs or call.olds).public, rpc.take(call.news).public
            changed = sorted(name for name in olds | news if olds.get(name) != news.get(name))
            changes = pb.DiffResponse.DIFF_SOME if changed else pb.DiffResponse.DIFF_NONE
            return pb.DiffResponse(changes=changes, diffs=changed)

    async def Configure(self, call: pb.ConfigureRequest, context: Any) -> pb.ConfigureResponse:
        async with self._rpc(context) as rpc:
            settings = config.settings_of(rpc.take(call.args))
            self._services = config.make_services(settings, self._engine_address, self._updates_after_import)
            self._lifecycles = {}
            return pb.ConfigureResponse(
                acceptSecrets=True, supportsPreview=True, supports_autonaming_configuration=True
            )

    async def Invoke(self, call: pb.InvokeRequest, context: Any) -> pb.InvokeResponse:
        async with self._rpc(context) as rpc:
            function = implementations.function(call.tok)
            arguments, response = rpc.take(call.args), pb.InvokeResponse()
            try:
                result = Values() if arguments.unknown else await function(self._configured(), arguments)
            except InvalidInputs as invalid:
                return pb.InvokeResponse(failures=_failures(invalid, rpc))
            secret = result.secret_paths | {(name,) for name in result.plain if arguments.secret}
            getattr(response, "return").CopyFrom(encode(Values(result.plain, secret)))
            return response

    async def Check(self, call: pb.CheckRequest, context: Any) -> pb.CheckResponse:
        async with self._rpc(context, call.urn) as rpc:
            mode = pb.CheckRequest.AutonamingOptions.Mode.Name(call.autonaming.mode)
            naming = Naming(call.randomSeed, cast(Any, mode), call.autonaming.proposed_name)
            request, news, olds = (Request(call.urn, None, rpc.tell), rpc.take(call.news), rpc.take(call.olds))
            try:
                return pb.CheckResponse(
                    inputs=encode(await self._lifecycle(request.urn).check(request, news, olds, naming))
                )
            except InvalidInputs as invalid:
                return pb.CheckResponse(inputs=call.news, failures=_failures(invalid, rpc))

    async def Diff(self, call: pb.DiffRequest, context: Any) -> pb.DiffResponse:
        async with self._rpc(context, call.urn) as rpc:
            old = Stored(call.id, rpc.take(call.old_inputs), rpc.take(call.olds))
            request, news = Request(call.urn, None, rpc.tell), rpc.take(call.news)
            difference = await self._lifecycle(request.urn).diff(request, old, news, call.ignoreChanges)
            return _diff_response(difference, old, news)

    async def Create(self, call: pb.CreateRequest, context: Any) -> pb.CreateResponse:
        async with self._rpc(context, call.urn) as rpc:
            request, inputs = (Request(call.urn, call.timeout or None, rpc.tell), rpc.take(call.properties))
            resource_id, outputs = await self._lifecycle(request.urn).create(request, inputs, call.preview)
            return pb.CreateResponse(id=resource_id, properties=encode(packed(outputs)))

    async def Read(self, call: pb.ReadRequest, context: Any) -> pb.ReadResponse:
        async with self._rpc(context, call.urn) as rpc:
            old = Stored(call.id, rpc.take(call.inputs), rpc.take(call.properties))
            request = Request(call.urn, call.timeout or None, rpc.tell)
            if (found := await self._lifecycle(request.urn).read(request, old)) is None:
                return pb.ReadResponse()
            inputs = encode(found.inputs, for_import=not old.facts)
            # Older engines would report a new shape as a change.
            keeps_shape = old.facts and not _has_packed_facts(call.properties)
            outputs = encode(found.outputs if keeps_shape else packed(found.outputs))
            return pb.ReadResponse(id=found.id, properties=outputs, inputs=inputs)

    async def Update(self, call: pb.UpdateRequest, context: Any) -> pb.UpdateResponse:
        async with self._rpc(context, call.urn) as rpc:
            old = Stored(call.id, rpc.take(call.old_inputs), rpc.take(call.olds))
            request, news = Request(call.urn, call.timeout or None, rpc.tell), rpc.take(call.news)
            outputs = await self._lifecycle(request.urn).update(request, old, news, call.ignoreChanges, call.preview)
            return pb.UpdateResponse(properties=encode(packed(outputs)))

    async def Delete(self, call: pb.DeleteRequest, context: Any) -> empty_pb2.Empty:
        async with self._rpc(context, call.urn) as rpc:
            old = Stored(call.id, rpc.take(call.old_inputs), rpc.take(call.properties))
            request = Request(call.urn, call.timeout or None, rpc.tell)
            await self._lifecycle(request.urn).delete(request, old)
            return empty_pb2.Empty()

    async def Cancel(self, call: empty_pb2.Empty, context: Any) -> empty_pb2.Empty:
        """It comes at every shutdown too, when nothing is under way."""
        if self._services:
            self._services.dispatcher.cancel()
        return empty_pb2.Empty()
