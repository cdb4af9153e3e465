"""The servers around a fleet, on the lab's loopback."""

import functools
import http.server
import os
import signal
import socket
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress

from lab import checkout, master
from support.hypervisor import wait_until


def listens(port, address):
    with socket.socket() as probe:
        probe.settimeout(2)
        return probe.connect_ex((address, port)) == 0


@contextmanager
def daemon(command, port, address="127.0.0.1", **options):
    with subprocess.Popen(command, start_new_session=True, **options) as process:
        try:
            wait_until(lambda: listens(port, address) or process.poll() is not None)
            assert process.poll() is None, command
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def web_server(folder, port=0, is_secure=False):
    """It has its `url`, and in `asked` the path of each download. Its certificate is that of salt-api."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *arguments):
            server.asked += [self.path] if self.command == "GET" else []

    with http.server.ThreadingHTTPServer(("127.0.0.1", port), functools.partial(Handler, directory=folder)) as server:
        if is_secure:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(master.CERTIFICATE, master.CERTIFICATE_KEY)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.url, server.asked = f"http{'s' * is_secure}://127.0.0.1:{server.server_port}", []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def nginx(folder, location):
    """Its URL. All that `location` does not set is as nginx has it."""
    temporary = (f"{kind}_temp_path {folder}/{kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (config := folder / "nginx.conf").write_text(
        f"daemon off; user root; pid {folder}/pid; events {{}} http {{ access_log off; {' '.join(temporary)} server {{ "
        f"listen 127.0.0.1:8480 ssl; ssl_certificate {master.CERTIFICATE}; "
        f"ssl_certificate_key {master.CERTIFICATE_KEY}; {location} }} }}"
    )
    with daemon([checkout.DAEMONS / "usr/sbin/nginx", "-e", "stderr", "-c", config], 8480):
        yield "https://127.0.0.1:8480"


def ssh_key(path):
    """Returns the public half."""
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
    return path.with_name(f"{path.name}.pub").read_text().strip()
