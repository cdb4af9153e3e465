"""An OpenStack cloud on the lab's loopback: the real Nova, as lab/nova_api runs it."""

import json
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lab import checkout
from lab.errors import LabError
from lab.host import Host
from lab.relay import Relay
from lab.services import Service

NAME = "cloud1"
CLOUD = "lab"
FRONT = ("127.0.0.1", 8774)
API = ("127.0.0.1", 8775)
URL = f"http://{FRONT[0]}:{FRONT[1]}/v2.1"
VOLUMES = ("11111111-1111-4111-8111-111111111111", "22222222-2222-4222-8222-222222222222")
START_SECONDS = 300


def launch(host: Host) -> Callable[[], None]:
    """Returns at once, with a function that waits until Nova answers."""
    if not checkout.NOVA_PYTHON.exists():
        raise LabError(f"{checkout.NOVA_PYTHON} is missing; run 'make tools'")

    def listens() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(API) == 0

    command = [str(checkout.NOVA_PYTHON), "-m", "lab.nova_api", str(API[1])]
    variables = {"PYTHONPATH": str(checkout.ROOT / "tests")}
    service = Service(command, Path("/var/log/nova.log"), listens, variables=variables)
    service.launch()
    # Tests stop the relay, so that the cloud has its servers when it is back.
    relay = host.services["nova"] = Relay(FRONT, API)
    relay.start()
    return lambda: service.wait(START_SECONDS)


def describe() -> dict[str, Any]:
    """Returns the entry for the lab's JSON file."""
    return {"driver": "nova", "url": URL, "image": "debian", "volumes": VOLUMES}


def write_endpoint(host: Host) -> dict[str, Any]:
    """Writes its clouds.yaml, and returns its settings."""
    clouds = host.lab_folder / "clouds.yaml"
    # JSON is YAML too.
    clouds.write_text(json.dumps({"clouds": {CLOUD: {"auth_type": "none", "auth": {"endpoint": URL}}}}, indent=1))
    return {"driver": "nova", "cloud": CLOUD, "clouds_file": str(clouds)}
