"""One call from the engine: what is logged during it, and how it fails. No secret leaves by either."""

import asyncio
import traceback
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import cache
from typing import Any, Literal

import grpc
from google.protobuf import any_pb2, struct_pb2
from pulumi.runtime.proto import engine_pb2, provider_pb2, status_pb2

from pulumi_salt_host.protocol.errors import HostError
from pulumi_salt_provider.errors import ProviderError
from pulumi_salt_provider.framework.packing import packed, unpacked
from pulumi_salt_provider.framework.resource import PartialFailure
from pulumi_salt_provider.framework.values import Values
from pulumi_salt_provider.models.base import Model
from pulumi_salt_provider.rpc.scrubbing import scrub, secret_in_every_item, secrets_of, with_inner_secrets
from pulumi_salt_provider.rpc.wire import decode, encode

_LOG_SECONDS = 10


@cache
def _model_of(kind: str) -> type[Model]:
    if not kind:
        return Model
    from pulumi_salt_provider.models.registry import RESOURCES

    return RESOURCES[kind].inputs if kind in RESOURCES else Model


class RpcContext:
    def __init__(self, engine: Any, urn: str, secret_names: set[str]) -> None:
        """`secret_names` is shared by all calls, since a message may name another resource."""
        self._engine = engine
        self._urn = urn
        self._model = _model_of("".join(urn.split("::")[2:3]).rpartition(":")[2])
        self._secrets: set[str | int] = set()
        self._secret_names = secret_names
        self._last_line: asyncio.Task[None] | None = None
        self._shows_status = False

    def take(self, struct: struct_pb2.Struct) -> Values:
        model = self._model
        values = with_inner_secrets(unpacked(decode(struct, secret_in_every_item(model))), model)
        if values.secret_paths:
            self._secrets.update(secrets_of(values, model))
        if "name" in values.secret and isinstance(name := values.plain.get("name"), str):
            self._secret_names.add(name)
        return values

    def scrub(self, message: str) -> str:
        return scrub(message, self._secrets, self._secret_names)

    def tell(self, kind: Literal["status", "info", "warning"], message: str) -> None:
        self._shows_status = kind == "status" and bool(message)
        severity = engine_pb2.WARNING if kind == "warning" else engine_pb2.INFO
        line = engine_pb2.LogRequest(
            severity=severity, message=self.scrub(message), urn=self._urn, ephemeral=kind == "status"
        )
        self._last_line = asyncio.create_task(self._log(line, after=self._last_line))

    async def flush(self) -> None:
        if self._shows_status:
            self.tell("status", "")
        if self._last_line:
            await self._last_line

    async def _log(self, line: engine_pb2.LogRequest, after: "asyncio.Task[None] | None") -> None:
        if after:
            await after
        # The engine may be gone.
        with suppress(grpc.RpcError):
            await self._engine.Log(line, timeout=_LOG_SECONDS)


def _partial_state(failure: PartialFailure, message: str) -> bytes:
    """Only this error keeps a half-made resource in the state."""
    detail = any_pb2.Any()
    detail.Pack(
        provider_pb2.ErrorResourceInitFailed(
            id=failure.id, properties=encode(packed(failure.outputs)), reasons=[message]
        )
    )
    status = status_pb2.Status(code=grpc.StatusCode.UNKNOWN.value[0], message=message, details=[detail])
    return bytes(status.SerializeToString())


@asynccontextmanager
async def rpc_context(engine: Any, context: Any, urn: str, secret_names: set[str]) -> AsyncIterator[RpcContext]:
    rpc = RpcContext(engine, urn, secret_names)
    try:
        yield rpc
    except Exception as error:
        is_expected = isinstance(error, ProviderError | HostError)
        message = rpc.scrub(str(error) if is_expected else f"a bug in the provider: {traceback.format_exc()}")
        details = (
            [("grpc-status-details-bin", _partial_state(error, message))] if isinstance(error, PartialFailure) else []
        )
        await rpc.flush()
        await context.abort(grpc.StatusCode.UNKNOWN, message, tuple(details))
    await rpc.flush()
