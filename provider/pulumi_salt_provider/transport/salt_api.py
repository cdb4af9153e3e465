"""A master through salt-api."""

import asyncio
import json
import ssl
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import httpx

from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.operations import READ
from pulumi_salt_host.protocol.wire import Request
from pulumi_salt_provider.transport.adapter import REQUEST_SECONDS, SYNC_SECONDS, Listener, NotWritable
from pulumi_salt_provider.transport.bundling import Bundler, Low

_RECONNECT_SECONDS = 0.5
_FIRST_LINE_SECONDS = 10
# Only reads, since a job of a bundle that fails may be published twice.
_BUNDLED = (READ, "test.ping")
_PAM_CURE = (
    ". A master that runs as `salt` refuses every local user until it may read /etc/shadow: run "
    "`usermod --append --groups shadow salt` there, then restart salt-master and salt-api"
)
_AUTHENTICATION_ERRORS = ("EauthAuthenticationError", "TokenAuthenticationError", "AuthorizationError")


@dataclass(frozen=True)
class SaltApi:
    url: str
    username: str
    password: str = field(repr=False)
    eauth: str
    ca_bundle: str | None
    insecure: bool


@dataclass(frozen=True)
class _Events:
    response: httpx.Response
    lines: AsyncIterator[str]


class _Refused(Exception):
    """salt-api says the same to a bad token, an expired one and a call that the ACL forbids."""


def _verification(api: SaltApi) -> ssl.SSLContext | bool:
    try:
        return False if api.insecure else ssl.create_default_context(cafile=api.ca_bundle)
    except OSError as error:
        raise HostError(Code.INVALID, f"caBundle: cannot use {api.ca_bundle} ({error}); give a PEM file") from None


def _is_refusal(answer: Any) -> bool:
    error = answer.get("error") if isinstance(answer, dict) else None
    return isinstance(error, dict) and error.get("name") in _AUTHENTICATION_ERRORS


class SaltApiAdapter:
    is_embedded = False

    def __init__(self, api: SaltApi) -> None:
        self._api = api
        self._http = httpx.AsyncClient(verify=_verification(api), timeout=None)
        self._token = ""
        self._logging_in = asyncio.Lock()
        self._stream: asyncio.Task[None] | None = None
        self._reads = Bundler(self._publish_together)
        self._buffering: tuple[float, HostError] | None = None
        """Until when it holds, or each host would wait in its turn."""

    async def listen(self, listener: Listener) -> None:
        if self._buffering and time.monotonic() < self._buffering[0]:
            raise self._buffering[1]
        events = await self._open_events()
        if self._stream:
            self._stream.cancel()
        self._stream = asyncio.create_task(self._follow(events, listener))

    async def close(self) -> None:
        """salt-api keeps a thread for each stream."""
        if self._stream:
            self._stream.cancel()
        await self._http.aclose()

    async def publish(
        self, minions: list[str], function: str, arguments: Mapping[str, Any], positional: Sequence[Any] = ()
    ) -> str:
        low = {"client": "local_async", "tgt": minions, "tgt_type": "list", "fun": function, "kwarg": arguments}
        low |= {"arg": list(positional)} if positional else {}
        answer = await self._reads.call(low) if function in _BUNDLED else None
        if answer is None:
            answer = await self.call(low, f"{function} on {minions[0] if len(minions) == 1 else 'the minions'}")
        if not (isinstance(answer, dict) and answer.get("jid")):
            raise HostError(
                Code.UNREACHABLE,
                "the master did not publish the job; check that the minion exists and that its key is accepted",
            )
        return str(answer["jid"])

    async def _publish_together(self, lows: list[Low]) -> list[Any]:
        """None for each that must go alone. One refusal fails the request, and does not tell whose it was."""
        if len(lows) > 1:
            with suppress(_Refused):
                answers = await self._post_all("/", lows, await self._login(stale=""), REQUEST_SECONDS)
                if len(answers) == len(lows):
                    return answers
        return [None] * len(lows)

    async def run(self, function: str, request: Request | None) -> Any:
        low = {"client": "runner", "fun": function, "kwarg": {"request": request}}
        return await self.call(low, f"the runner {function}")

    async def run_any(self, function: str, /, **arguments: Any) -> Any:
        low = {"client": "runner", "fun": function, "kwarg": arguments}
        return await self.call(low, f"the runner {function}", SYNC_SECONDS)

    async def write_files(self, files: Mapping[str, str], saltenv: str) -> None:
        for path, text in files.items():
            low = {"client": "wheel", "fun": "file_roots.write", "data": text, "path": path, "saltenv": saltenv}
            answer = await self.call(low, "the wheel function file_roots.write")
            said = answer["data"]["return"] if isinstance(answer, dict) else answer
            # It reports success also when it refuses, and so only its words tell.
            if not str(said).startswith("Wrote data"):
                raise NotWritable(f"the master did not write to its file_roots ({str(said).strip().splitlines()[-1]})")

    async def call(self, low: Low, right: str, seconds: float = REQUEST_SECONDS) -> Any:
        token = await self._login(stale="")
        with suppress(_Refused):
            return await self._post("/", [low], token, seconds)
        token = await self._login(stale=token)
        try:
            return await self._post("/", [low], token, seconds)
        except _Refused:
            raise HostError(
                Code.FORBIDDEN,
                f'salt-api does not let "{self._api.username}" run {right}; '
                "add that right to external_auth in the master's config",
            ) from None

    async def _login(self, stale: str) -> str:
        async with self._logging_in:
            if self._token == stale:
                api = self._api
                login = {"username": api.username, "password": api.password, "eauth": api.eauth}
                try:
                    self._token = (await self._post("/login", login, "", REQUEST_SECONDS))["token"]
                except (_Refused, KeyError, TypeError):
                    raise HostError(
                        Code.FORBIDDEN,
                        f'salt-api at {api.url} refused the login of "{api.username}" with eauth "{api.eauth}"; '
                        f"check username, password and eauth{_PAM_CURE if api.eauth == 'pam' else ''}",
                    ) from None
            return self._token

    async def _post(self, path: str, body: object, token: str, seconds: float) -> Any:
        return (await self._post_all(path, body, token, seconds))[0]

    async def _post_all(self, path: str, body: object, token: str, seconds: float) -> list[Any]:
        response = await self._send("POST", path, body, token, seconds)
        if response.status_code == httpx.codes.INTERNAL_SERVER_ERROR and token:
            # As for a runner that is missing. The caller finds that this is no answer.
            return ["HTTP 500"]
        self._check_status(response)
        try:
            first, *others = response.json()["return"]
        except (ValueError, LookupError, TypeError):
            raise HostError(Code.FAILED, f"{self._api.url} does not answer as salt-api does; check apiUrl") from None
        if any(map(_is_refusal, (first, *others))):
            raise _Refused
        return [first, *others]

    def _check_status(self, response: httpx.Response) -> None:
        status = response.status_code
        if status == httpx.codes.UNAUTHORIZED:
            raise _Refused
        if status != httpx.codes.OK:
            cure = "check apiUrl, and that the master runs"
            if status == httpx.codes.BAD_REQUEST:
                cure = "check that netapi_enable_clients on the master has local_async, runner and, to install, wheel"
            code = Code.UNREACHABLE if response.is_server_error else Code.FAILED
            raise HostError(code, f"salt-api at {self._api.url} answered HTTP {status}; {cure}")

    async def _send(self, method: str, path: str, body: object, token: str, seconds: float) -> httpx.Response:
        url = self._api.url
        headers = {"Accept": "application/json"} | ({"X-Auth-Token": token} if token else {})
        try:
            request = self._http.build_request(method, url + path, json=body, headers=headers)
            # Only the header counts: an old session cookie would be tried first.
            request.headers.pop("Cookie", None)
            return await asyncio.wait_for(self._http.send(request, stream=method == "GET"), seconds)
        except asyncio.TimeoutError:
            reason = f"gave no answer within {seconds:g}s; check that the master runs"
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            cause: BaseException | None = error
            while cause and not isinstance(cause, ssl.SSLCertVerificationError):
                cause = cause.__cause__ or cause.__context__
            if isinstance(cause, ssl.SSLCertVerificationError):
                raise HostError(
                    Code.INVALID,
                    f"the certificate of salt-api at {url} is not trusted ({cause.verify_message}). "
                    "Set caBundle (SALTAPI_CA_BUNDLE) to its authority's certificate",
                ) from None
            reason = f"cannot be reached ({error or type(error).__name__}); check apiUrl, and that salt-api runs"
        raise HostError(Code.UNREACHABLE, f"salt-api at {url} {reason}")

    async def _start_events(self, token: str) -> _Events:
        """salt-api sends its first line at once."""
        response = await self._send("GET", "/events", None, token, REQUEST_SECONDS)
        try:
            self._check_status(response)
            await anext(lines := response.aiter_lines(), None)
        except BaseException as error:
            await response.aclose()
            if isinstance(error, httpx.HTTPError):
                raise HostError(
                    Code.UNREACHABLE, f"salt-api at {self._api.url} closed its event stream (/events) early; try again"
                ) from None
            raise
        return _Events(response, lines)

    async def _open_events(self) -> _Events:
        """Each try follows a login, which tells a master that is down from a stream that is held back."""
        token, refusals, silences = "", 0, 0
        while refusals < 2 and silences < 2:
            token = await self._login(stale=token)
            try:
                return await asyncio.wait_for(self._start_events(token), _FIRST_LINE_SECONDS)
            except _Refused:
                refusals += 1
            except asyncio.TimeoutError:
                silences += 1
        if refusals > silences:
            raise HostError(Code.FORBIDDEN, f'salt-api does not let "{self._api.username}" read /events')
        error = HostError(
            Code.FAILED,
            f"salt-api at {self._api.url} answers, but nothing arrives from /events, so a proxy in front of it "
            "holds the stream back. In nginx, set `proxy_buffering off;` for that location",
        )
        self._buffering = (time.monotonic() + REQUEST_SECONDS, error)
        raise error

    async def _follow(self, events: _Events | None, listener: Listener) -> None:
        """What is missed while it reconnects is asked for again by the dispatcher."""
        while True:
            with suppress(httpx.HTTPError, HostError):
                events = events or await self._open_events()
                async for line in events.lines:
                    if line.startswith("data: "):
                        with suppress(ValueError, KeyError):
                            event = json.loads(line.removeprefix("data: "))
                            listener(event["tag"], event["data"])
            if events:
                await events.response.aclose()
            events = None
            await asyncio.sleep(_RECONNECT_SECONDS)
