"""Where an image comes from: a path on the host, a web server or Salt's file server."""

import base64
import http.client
import itertools
import os
import posixpath
import ssl
import stat
import tempfile
import threading
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, BinaryIO, Protocol

from pulumi_salt_host.core.context import MinionContext
from pulumi_salt_host.core.files import make_folder
from pulumi_salt_host.protocol.errors import Code, HostError

_SILENCE_SECONDS = 60
_CHUNK_BYTES = 1024**2
# Salt's file client is not safe for threads.
FILE_CLIENT = threading.Lock()


@dataclass(frozen=True)
class Content:
    file: BinaryIO
    length: int | None
    label: str

    def chunks(self) -> Iterator[bytes]:
        """Raises if it ends early."""
        received = 0
        try:
            while chunk := self.file.read(_CHUNK_BYTES):
                received += len(chunk)
                yield chunk
        except (OSError, http.client.HTTPException) as error:
            raise HostError(Code.FAILED, f"image: reading {self.label} broke off: {error!r}") from None
        if self.length not in (None, received):
            raise HostError(
                Code.FAILED, f"image: {self.label} ended after {received} of {self.length} bytes; try again"
            )


class Source(Protocol):
    label: str
    """Without credentials."""

    def version(self) -> str:
        """Changes when the content does, as far as that can be told without reading it."""

    def open(self) -> AbstractContextManager[Content]: ...

    def beginning(self, count: int) -> tuple[bytes, int | None]:
        """That many bytes, and the length of the whole. The rest is not fetched."""


class _File:
    def __init__(self, path: str) -> None:
        self.label = path

    def version(self) -> str:
        with self.open() as content:
            status = os.fstat(content.file.fileno())
        return f"{self.label} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"

    @contextmanager
    def open(self) -> Iterator[Content]:
        try:
            if not stat.S_ISREG(os.stat(self.label).st_mode):
                raise HostError(Code.INVALID, f"image: {self.label} is not a file; give a disk image")
            descriptor = os.open(self.label, os.O_RDONLY)
        except OSError as error:
            raise HostError(
                Code.INVALID,
                f"image: the host cannot read {self.label} ({error.strerror}); give a path on the host, or a URL",
            ) from None
        with open(descriptor, "rb") as file:
            yield Content(file, os.fstat(descriptor).st_size, self.label)

    def beginning(self, count: int) -> tuple[bytes, int | None]:
        with self.open() as content:
            return content.file.read(count), content.length


def _proxies(opts: Mapping[str, Any], server: str) -> dict[str, str] | None:
    """Salt's own settings for the web. None leaves it to the environment."""
    if not (opts.get("proxy_host") and opts.get("proxy_port")):
        return None
    if urllib.request.proxy_bypass_environment(server, {"no": ",".join(opts.get("no_proxy") or [])}):  # type: ignore[attr-defined]
        return {}
    user, password = (urllib.parse.quote(str(opts.get(f"proxy_{key}") or ""), "") for key in ("username", "password"))
    login = f"{user}:{password}@" if user else ""
    return dict.fromkeys(("http", "https"), f"http://{login}{opts['proxy_host']}:{opts['proxy_port']}")


class _ProxyHandler(urllib.request.BaseHandler):
    """Chooses for each request, since a redirect may lead to a server that `no_proxy` treats otherwise."""

    handler_order = urllib.request.ProxyHandler.handler_order

    def __init__(self, opts: Mapping[str, Any]) -> None:
        self._opts = opts

    def http_open(self, request: urllib.request.Request) -> Any:
        handler = urllib.request.ProxyHandler(_proxies(self._opts, request.host))
        handler.add_parent(self.parent)
        open_through_proxy = getattr(handler, f"{request.type}_open", None)
        return open_through_proxy and open_through_proxy(request)

    https_open = http_open


def _web_opener(opts: Mapping[str, Any]) -> urllib.request.OpenerDirector:
    """The usual one also opens `file:` and `data:`, and follows a redirect to `ftp:`."""
    opener, trust = urllib.request.OpenerDirector(), ssl.create_default_context()
    if opts.get("ca_bundle"):
        trust.load_verify_locations(opts["ca_bundle"])
    for handler in (
        *(_ProxyHandler(opts), urllib.request.HTTPHandler(), urllib.request.HTTPSHandler(context=trust)),
        *(urllib.request.HTTPRedirectHandler(), urllib.request.HTTPErrorProcessor()),
        *(urllib.request.HTTPDefaultErrorHandler(), urllib.request.UnknownHandler()),
    ):
        opener.add_handler(handler)
    return opener


class _Web:
    def __init__(self, url: str, context: MinionContext) -> None:
        self._opts = context.opts
        parts = urllib.parse.urlsplit(url)
        if parts.scheme not in ("http", "https"):
            raise HostError(Code.INVALID, "image: give an http://, https:// or salt:// URL, or a path on the host")
        self._credentials, _, server = parts.netloc.rpartition("@")
        path = urllib.parse.quote(parts.path, safe="%/:@!$&'()*+,;=")
        self._url = parts._replace(netloc=server, path=path).geturl()
        self.label = f"{parts.scheme}://{server}{parts.path}"

    def version(self) -> str:
        try:
            with self._request("HEAD") as response:
                marks = [response.headers.get(name) for name in ("ETag", "Last-Modified", "Content-Length")]
        except HostError:
            # Signed URLs often allow only GET.
            marks = []
        return f"{self._credentials} {self._url} {marks}"

    @contextmanager
    def open(self) -> Iterator[Content]:
        with self._request("GET") as response:
            yield Content(response, response.length, self.label)

    def beginning(self, count: int) -> tuple[bytes, int | None]:
        """A server that knows no ranges is hung up on."""
        with self._request("GET", Range=f"bytes=0-{count - 1}") as response:
            length = response.headers.get("Content-Range", f"/{response.length}").rpartition("/")[2]
            chunks = itertools.islice(Content(response, None, self.label).chunks(), count // _CHUNK_BYTES)
            return b"".join(chunks), int(length) if length.isdigit() else None

    def _request(self, method: str, **headers: str) -> http.client.HTTPResponse:
        request = urllib.request.Request(self._url, method=method, headers=headers)
        if self._credentials:
            login = base64.b64encode(urllib.parse.unquote_to_bytes(self._credentials)).decode()
            request.add_unredirected_header("Authorization", f"Basic {login}")
        try:
            response: http.client.HTTPResponse = _web_opener(self._opts).open(request, timeout=_SILENCE_SECONDS)
        except (OSError, ValueError, http.client.HTTPException) as error:
            reason = error.reason if type(error) is urllib.error.URLError else error
            raise HostError(Code.FAILED, f"image: the host cannot fetch {self.label}: {reason}") from None
        return response


class _SaltFile:
    def __init__(self, url: str, context: MinionContext) -> None:
        self.label = "salt" + url[len("salt") :]
        if posixpath.normpath(url[len("salt://") :].lstrip("|/")).partition("/")[0] == "..":
            raise HostError(Code.INVALID, f"image: {self.label} lies outside file_roots; put it there")
        self._context = context

    def version(self) -> str:
        with FILE_CLIENT:
            found = self._context.salt["cp.hash_file"](self.label)
        if not found:
            raise self._missing()
        return f"{found['hash_type']}:{found['hsum']}"

    @contextmanager
    def open(self) -> Iterator[Content]:
        # Not through the minion's cache, which would keep a second copy for good.
        with tempfile.TemporaryDirectory(dir=make_folder(self._context.state_folder / "downloads")) as folder:
            with FILE_CLIENT:
                path = self._context.salt["cp.get_file"](self.label, os.path.join(folder, "image"))
            if not path:
                raise self._missing()
            with open(path, "rb") as file:
                yield Content(file, os.path.getsize(path), self.label)

    def beginning(self, count: int) -> tuple[bytes, int | None]:
        """In the pieces that Salt's file client asks for, since it has no call for a part of a file."""
        import salt.fileclient
        import salt.utils.url

        opts, head = dict(self._context.opts), b""
        path, saltenv = salt.utils.url.parse(self.label)
        file = {"path": path, "saltenv": saltenv or opts.get("saltenv") or "base"}
        with FILE_CLIENT, salt.fileclient.get_file_client(opts) as client:
            if not (found := client.channel.send({**file, "cmd": "_file_find"})).get("path"):
                raise self._missing()
            while len(head) < count:
                served = client.channel.send({**file, "cmd": "_serve_file", "loc": len(head)}, raw=True)
                if not (piece := served.get("data") or served.get(b"data")):
                    break
                head += piece
        status = found.get("stat", [])
        return head[:count], status[stat.ST_SIZE] if len(status) > stat.ST_SIZE else None

    def _missing(self) -> HostError:
        return HostError(Code.INVALID, f"image: Salt's file server has no {self.label}; put it under file_roots")


def source_of(image: str, context: MinionContext) -> Source:
    if image.startswith("/"):
        return _File(image)
    try:
        return _SaltFile(image, context) if image.lower().startswith("salt://") else _Web(image, context)
    except ValueError as error:
        raise HostError(Code.INVALID, f"image: that is not a URL ({error})") from None
