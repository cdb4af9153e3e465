"""Carries connections from one socket to another. As a program: `python -m lab.relay SOCKET HOST PORT`."""

import select
import socket
import sys
import threading
from contextlib import suppress

Address = str | tuple[str, int]
"""The path of a unix socket, or a host and a port."""
CONNECT_SECONDS = 30
CHUNK_BYTES = 1 << 18


class Relay:
    """Starts and stops like a `Service`. While it is stopped, what lies behind it is cut off but keeps its state."""

    def __init__(self, front: Address, back: Address) -> None:
        self._front = front
        self._back = back
        self._listener: socket.socket | None = None
        self._accepting: threading.Thread | None = None
        self._clients: set[socket.socket] = set()

    def start(self) -> None:
        if self._listener is None:
            family = socket.AF_UNIX if isinstance(self._front, str) else socket.AF_INET
            self._listener = socket.create_server(self._front, family=family)
            self._accepting = threading.Thread(target=self._accept, args=[self._listener], daemon=True)
            self._accepting.start()

    def stop(self) -> None:
        if self._listener is not None:
            _cut(self._listener)
            self._accepting.join()
            self._listener = None
            for client in list(self._clients):
                _cut(client)

    def _accept(self, listener: socket.socket) -> None:
        with listener, suppress(OSError):
            while True:
                client, _ = listener.accept()
                self._clients.add(client)
                threading.Thread(target=self._carry, args=[client], daemon=True).start()

    def _carry(self, client: socket.socket) -> None:
        with client, suppress(OSError), _connect(self._back) as server:
            for end in (client, server):
                if end.family != socket.AF_UNIX:
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            _exchange(client, server)
        self._clients.discard(client)


def _connect(address: Address) -> socket.socket:
    if not isinstance(address, str):
        return socket.create_connection(address, CONNECT_SECONDS)
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(address)
    return connection


def _exchange(one: socket.socket, other: socket.socket) -> None:
    """Returns when either end closes."""
    while True:
        for source in select.select([one, other], [], [])[0]:
            if not (data := source.recv(CHUNK_BYTES)):
                return
            (other if source is one else one).sendall(data)


def _cut(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


if __name__ == "__main__":
    Relay(sys.argv[1], (sys.argv[2], int(sys.argv[3]))).start()
    print("ready", flush=True)
    # Its input ends when the runner does, however that ends.
    sys.stdin.read()
