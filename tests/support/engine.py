"""Plays the Pulumi engine's part over real gRPC, for tests that need more steps than the CLI has time for.

The provider runs in this process. Behind it all is real: embedded Salt, the host package and libvirt.
"""

import asyncio
import copy
import functools
import os
import threading
import uuid
from contextlib import contextmanager
from dataclasses import dataclass, field

import grpc
from google.protobuf import empty_pb2, json_format, struct_pb2
from pulumi.runtime.proto import engine_pb2, engine_pb2_grpc, provider_pb2_grpc, status_pb2
from pulumi.runtime.proto import provider_pb2 as pb

from pulumi_salt_provider.rpc.servicer import Servicer

UNKNOWN = "04da6b54-80e4-46f7-96ec-b56ff0331ba9"
SIGNATURE = "4dabf18193072939515e22adb298388d"


def secret(value):
    return {SIGNATURE: "1b47061264138c4ac30d75fd1eb44270", "value": value}


def to_struct(values):
    return json_format.ParseDict(values, struct_pb2.Struct())


def to_dict(struct):
    return json_format.MessageToDict(struct)


class Failed(Exception):
    def __init__(self, message, partial=None):
        super().__init__(message)
        self.partial = partial


@functools.cache
def _loop():
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


class Run(engine_pb2_grpc.EngineServicer):
    """One provider process, as the engine starts one for each phase."""

    def __init__(self):
        self.lines = []
        self.statuses = []

    async def Log(self, request, context):
        if request.ephemeral:
            self.statuses.append(request.message)
        else:
            self.lines.append((engine_pb2.LogSeverity.Name(request.severity).lower(), request.message))
        return empty_pb2.Empty()

    async def serve(self):
        self.server = grpc.aio.server(options=[("grpc.max_receive_message_length", -1)])
        address = f"unix-abstract:{uuid.uuid4()}"
        self.server.add_insecure_port(address)
        self.servicer = Servicer(address)
        engine_pb2_grpc.add_EngineServicer_to_server(self, self.server)
        provider_pb2_grpc.add_ResourceProviderServicer_to_server(self.servicer, self.server)
        await self.server.start()
        self.channel = grpc.insecure_channel(address, [("grpc.max_receive_message_length", -1)])

    async def stop(self):
        await self.server.stop(None)
        # A real provider's connections end with its process.
        if (services := self.servicer._services) and hasattr(services.dispatcher.adapter, "close"):
            await services.dispatcher.adapter.close()

    def call(self, method, request):
        try:
            response = getattr(provider_pb2_grpc.ResourceProviderStub(self.channel), method)(request)
        except grpc.RpcError as error:
            partial = None
            if details := dict(error.trailing_metadata()).get("grpc-status-details-bin"):
                status_pb2.Status.FromString(details).details[0].Unpack(partial := pb.ErrorResourceInitFailed())
            if "a bug in the provider" in error.details():
                raise
            raise Failed(error.details(), partial) from None
        if failures := getattr(response, "failures", None):
            raise Failed("\n".join(failure.reason for failure in failures))
        return response

    def invoke(self, name, /, **arguments):
        response = self.call("Invoke", pb.InvokeRequest(tok=f"salt:index:{name}", args=to_struct(arguments)))
        return to_dict(getattr(response, "return"))


@contextmanager
def provider(settings=None):
    run = Run()
    asyncio.run_coroutine_threadsafe(run.serve(), _loop()).result()
    try:
        run.call("Configure", pb.ConfigureRequest(args=to_struct(settings or {"hostSettings": {}})))
        yield run
    finally:
        run.channel.close()
        asyncio.run_coroutine_threadsafe(run.stop(), _loop()).result()


@dataclass
class Told:
    changes: bool = False
    properties: list = field(default_factory=list)
    replaces: bool = False
    delete_first: bool = False
    lines: list = field(default_factory=list)
    outputs: dict = field(default_factory=dict)

    @property
    def text(self):
        return "\n".join(text for _, text in self.lines)

    @property
    def impact(self):
        return self.lines[0][1].partition(":")[0] if self.lines else None


class Managed:
    """One resource with its program and its state. A change is kept in the program only by an `up`."""

    def __init__(self, kind, program, settings=None, resource=None):
        """`resource` is its name, or `STACK/NAME` for one that shares its stack with others."""
        stack, _, name = (resource or "web").rpartition("/")
        self.urn = f"urn:pulumi:{stack or uuid.uuid4().hex[:8]}::test::salt:index:{kind}::{name}"
        self.program = program
        self.settings = settings
        self.timeout = 0
        self.ignored = []
        self.autonaming = {}
        self.id, self.inputs, self.outputs = None, {}, {}
        self.is_half_made = False
        self.statuses = []

    def fork(self):
        """As another machine would have it, from the same state."""
        return copy.deepcopy(self)

    def preview(self, **changes):
        with provider(self.settings) as run:
            return self.step(run, self._with(changes), preview=True)

    def up(self, **changes):
        self.program = self._with(changes)
        with provider(self.settings) as run:
            self.statuses = run.statuses
            return self.step(run, self.program, preview=False)

    def refresh(self):
        """Whether the engine would show a change."""
        with provider(self.settings) as run:
            before = self.inputs
            self.read(run, self.id)
            changed = self.id is None or self.diff(run, before).changes == pb.DiffResponse.DIFF_SOME
            self.drift = "\n".join(text for _, text in run.lines)
            assert all(text.startswith("DRIFT: ") for _, text in run.lines)
            return changed

    def adopt(self, import_id):
        with provider(self.settings) as run:
            self.read(run, import_id)
        self.program = self.program or dict(self.inputs)
        return self

    def destroy(self):
        with provider(self.settings) as run:
            self.delete(run)
        self.id, self.inputs, self.outputs = None, {}, {}
        return Told(lines=run.lines)

    def settled(self):
        """Neither a preview nor a refresh shows anything."""
        assert not (told := self.preview()).changes, told
        inputs = self.inputs
        assert not self.refresh(), (inputs, self.inputs)
        assert (self.inputs, self.drift) == (inputs, ""), self.drift
        assert not (told := self.preview()).changes, told
        return True

    def check(self, run, program, olds):
        held = {name: olds[name] for name in self.ignored if name in olds}
        request = pb.CheckRequest(
            urn=self.urn,
            news=to_struct(program | held),
            olds=to_struct(olds),
            randomSeed=os.urandom(32),
            autonaming=self.autonaming,
        )
        return to_dict(run.call("Check", request).inputs)

    def diff(self, run, news):
        return run.call("Diff", pb.DiffRequest(**self._old(), news=to_struct(news), ignoreChanges=self.ignored))

    def read(self, run, resource_id):
        state = {"properties": to_struct(self.outputs), "inputs": to_struct(self.inputs)}
        found = run.call("Read", pb.ReadRequest(id=resource_id, urn=self.urn, **state))
        self.id, self.inputs, self.outputs = found.id or None, to_dict(found.inputs), to_dict(found.properties)
        self.is_half_made = False

    def delete(self, run):
        old = self._old()
        run.call("Delete", pb.DeleteRequest(properties=old.pop("olds"), timeout=self.timeout, **old))

    def step(self, run, program, preview):
        told, news = Told(changes=True, lines=run.lines), self.check(run, program, self.inputs)
        if self.id is None:
            told.outputs = self._write(run, "Create", news, preview)
            return told
        diff = self.diff(run, news)
        told.changes = diff.changes == pb.DiffResponse.DIFF_SOME or self.is_half_made
        told.properties, told.replaces = list(diff.diffs), bool(diff.replaces)
        told.delete_first = diff.deleteBeforeReplace
        if told.replaces:
            news, old = self.check(run, program, {}), self.fork()
            if told.delete_first and not preview:
                old.delete(run)
                self.id = None
            told.outputs = self._write(run, "Create", news, preview)
            if not told.delete_first and not preview:
                old.delete(run)
        elif told.changes:
            told.outputs = self._write(run, "Update", news, preview)
        elif not preview:
            self.inputs = news
        return told

    def _write(self, run, method, news, preview):
        common = {"timeout": self.timeout, "preview": preview}
        if method == "Create":
            request = pb.CreateRequest(urn=self.urn, properties=to_struct(news), **common)
        else:
            request = pb.UpdateRequest(**self._old(), news=to_struct(news), ignoreChanges=self.ignored, **common)
        try:
            response = run.call(method, request)
        except Failed as failure:
            if failure.partial:
                self.id, self.outputs = failure.partial.id, to_dict(failure.partial.properties)
                self.inputs, self.is_half_made = (news if method == "Create" else self.inputs), True
            raise
        if not preview:
            self.id, self.inputs = getattr(response, "id", self.id), news
            self.outputs, self.is_half_made = to_dict(response.properties), False
        return to_dict(response.properties)

    def _old(self):
        return {"id": self.id, "urn": self.urn, "olds": to_struct(self.outputs), "old_inputs": to_struct(self.inputs)}

    def _with(self, changes):
        return {name: value for name, value in (self.program | changes).items() if value is not None}
