"""The socket through which a host is told to stop or start a service: one JSON line each way."""

import json
import socket
import socketserver
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from lab.errors import LabError
from lab.services import Service

Action = Literal["start", "stop", "kill"]


def socket_path(lab_folder: Path, host: str) -> Path:
    return lab_folder / "hosts" / host / "control.sock"


def serve(path: Path, services: Mapping[str, Service]) -> None:
    """Answers requests in the background."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            error = None
            try:
                _perform(services, **json.loads(self.rfile.readline()))
            except LabError as failure:
                error = str(failure)
            self.wfile.write(json.dumps({"error": error}).encode() + b"\n")

    server = socketserver.ThreadingUnixStreamServer(str(path), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()


def request(path: Path, action: Action, service: str) -> None:
    """Returns when the action has taken effect."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(path))
        connection.sendall(json.dumps({"action": action, "service": service}).encode() + b"\n")
        with connection.makefile() as answer:
            error = json.loads(answer.readline())["error"]
    if error:
        raise LabError(error)


def _perform(services: Mapping[str, Service], action: Action, service: str) -> None:
    if service not in services:
        raise LabError(f"no service {service!r} on this host; it has: {', '.join(services)}")
    getattr(services[service], action)()
