"""A real proxy minion for the lab's ESXi host, for as long as a test needs it."""

import json
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from lab import esxi, master, minion
from lab.client import Lab
from lab.errors import LabError
from lab.services import START_SECONDS, Service


@contextmanager
def running_proxy(lab: Lab, name: str, settings: Mapping[str, Any]) -> Iterator[Service]:
    """`settings` go over the host's address and login in the pillar's `proxy`. They must say how to trust the host."""
    if lab.master is None:
        raise LabError("a proxy minion needs the lab's part `fleet`")
    host = lab.hosts.get(f"{esxi.NAME}@{master.ENDPOINT_MINION}", {})
    login = {key: host[key] for key in ("address", "username", "password") if key in host}
    with ExitStack() as undo:
        # Proxies that share a root share a key.
        root = Path(tempfile.mkdtemp(prefix="proxy-"))
        undo.callback(shutil.rmtree, root, ignore_errors=True)
        undo.enter_context(master.other_pillar(name, {"proxy": {"proxytype": "pulumi_esxi", **login, **settings}}))
        undo.callback(_on_master, "salt-key", "--yes", "--delete", name)
        config = {**minion.SETTINGS, "master": "127.0.0.1", "root_dir": str(root)}
        (root / "proxy").write_text(json.dumps(config, indent=1))
        command = [master.program("salt-proxy"), f"--proxyid={name}", f"--config-dir={root}", "--disable-keepalive"]
        proxy = Service(command, root / "output.log", lambda: minion.READY in proxy.output_since_start())
        undo.callback(proxy.stop)
        proxy.start()
        _await_ping(name, proxy)
        yield proxy


def _await_ping(name: str, proxy: Service) -> None:
    deadline = time.monotonic() + START_SECONDS
    # Not test.ping, which is false while the proxy does not trust its host.
    while (answer := _on_master("salt", "--out=txt", "--timeout=3", name, "test.true")) != f"{name}: True":
        if time.monotonic() > deadline:
            raise LabError(f"the proxy {name} does not answer: {answer}\n{proxy.output_since_start()[-3000:]}")


def _on_master(program: str, *arguments: str) -> str:
    return subprocess.run([master.program(program), *arguments], capture_output=True, text=True).stdout.strip()
