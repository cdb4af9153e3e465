"""What a guest needs to be a real minion of the lab's master."""

import http.server
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

from lab import containers, master

# A guest has no name server, and Salt's defaults wait long.
CONFIG = {**master.COMMON_SETTINGS, "acceptance_wait_time": 1, "random_reauth_delay": 1, "mine_enabled": False}


def salt_mounts():
    """For a busybox container: the fleet's Salt, and the Python that it runs on."""
    environment = Path(master.program("salt-minion")).parents[1]
    program = (environment / "bin/python").resolve()
    # The container has a /usr of its own, with the machine's /usr/lib.
    python = {program, Path("/usr/bin/python3")} if sys.base_prefix == "/usr" else {Path(sys.base_prefix)}
    paths = sorted(map(str, {environment, *python, "/etc/ld.so.cache", "/sbin/ldconfig"}))
    return [{"source": path, "target": path, "readOnly": True} for path in paths]


@contextmanager
def served(script):
    """Its URL, and the paths that were asked for. It stands in for Salt's bootstrap script."""
    asked = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(script.encode())

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer((f"{containers.SUBNET}.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{containers.SUBNET}.1:{server.server_port}/bootstrap", asked
        finally:
            server.shutdown()
