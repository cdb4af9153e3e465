"""A way between two minions for what is too large for Salt's bus, which only brings the two together.

One listens for one connection. The other knows it by its certificate, and is known by a token.
"""

import hmac
import random
import socket
import ssl
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BufferedRWPair
from itertools import cycle
from pathlib import Path

from pulumi_salt_host.core.task import Task
from pulumi_salt_host.protocol.errors import Code, HostError

_WELCOME = b"+"
_PIECE = 1024**2
_MEETING_SECONDS = 120
_GREETING_SECONDS = 10


@dataclass(frozen=True)
class Way:
    port: int
    cargo: str
    listener: str
    caller: str
    """These three as a message names them."""
    silence_seconds: float | None = None

    @contextmanager
    def accepted(self, task: Task, token: str, certificate: Path, key: Path) -> Iterator[BufferedRWPair]:
        """Deleting the key calls it off."""
        context, both = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), socket.has_dualstack_ipv6()
        context.load_cert_chain(certificate, key)

        def attempt() -> ssl.SSLSocket | None:
            if not key.exists():
                raise HostError(Code.CANCELLED, f"{self.caller} has given up")
            # For a moment each time, so that several can take turns at the port.
            family = socket.AF_INET6 if both else socket.AF_INET
            with socket.create_server(("", self.port), family=family, dualstack_ipv6=both) as listener:
                listener.settimeout(1)
                plain, _ = listener.accept()
            plain.settimeout(_GREETING_SECONDS)
            connection = context.wrap_socket(plain, server_side=True)
            if hmac.compare_digest(connection.recv(len(token)), token.encode()):
                connection.sendall(_WELCOME)
                return connection
            connection.close()
            return None

        with self._streaming(self._met(task, self.caller, attempt)) as stream:
            yield stream

    @contextmanager
    def connected(self, task: Task, token: str, addresses: list[str], authority: str) -> Iterator[BufferedRWPair]:
        context, turns = ssl.create_default_context(cadata=authority), cycle(addresses)
        # That authority signs for no one else, and the address may be newer than the certificate.
        context.check_hostname = False

        def attempt() -> ssl.SSLSocket | None:
            connection = context.wrap_socket(socket.create_connection((next(turns), self.port), _GREETING_SECONDS))
            connection.sendall(token.encode())
            if connection.recv(1) == _WELCOME:
                return connection
            connection.close()
            return None

        with self._streaming(self._met(task, self.listener, attempt)) as stream:
            yield stream

    @contextmanager
    def _streaming(self, connection: ssl.SSLSocket) -> Iterator[BufferedRWPair]:
        connection.settimeout(self.silence_seconds)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        try:
            with connection, connection.makefile("rwb") as stream:
                yield stream
        except (OSError, EOFError, zlib.error) as error:
            raise HostError(Code.FAILED, f"{self.cargo} did not arrive whole: {error}") from None

    def _met(self, task: Task, other: str, attempt: Callable[[], ssl.SSLSocket | None]) -> ssl.SSLSocket:
        end, last = time.monotonic() + _MEETING_SECONDS, ""
        task.report(f"waiting for {other}")
        while time.monotonic() < end:
            try:
                if connection := attempt():
                    return connection
            except OSError as error:
                last = f" ({error})"
            task.checkpoint()
            time.sleep(random.uniform(0.05, 0.3))
        reason = f"{self.caller} did not reach {self.listener} at TCP port {self.port}{last}"
        raise HostError(Code.FAILED, f"{reason}; allow that connection in the firewalls between them")


def pieces(task: Task, read: Callable[[int], bytes], status: str) -> Iterator[bytes]:
    task.report(status)
    checked = time.monotonic()
    while piece := read(_PIECE):
        yield piece
        if time.monotonic() > checked + 1:
            task.checkpoint()
            checked = time.monotonic()
