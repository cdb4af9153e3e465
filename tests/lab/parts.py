"""The parts that `run` can start."""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from lab import checkout, containers, esxi, hypervisor, master, nova
from lab.errors import LabError
from lab.host import Host

MINIONS = ("kvm1", "kvm2", "lxc1", "mail1")


@dataclass
class Site:
    """What the parts build on and add to."""

    local: Host
    """Where the command runs. Other hosts share its network and its processes."""
    environment: dict[str, str]
    """The command's."""
    hosts: dict[str, dict[str, Any]] = field(default_factory=dict)
    """`hosts` in the lab's JSON file."""
    master: dict[str, str] | None = None
    endpoints: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The settings of the hosts that Salt reaches through an API, by name."""
    endpoint_hosts: dict[str, dict[str, Any]] = field(default_factory=dict)
    """What `hosts` says of them, once for each minion that has them."""
    waits: list[Callable[[], None]] = field(default_factory=list)
    """For what is slow to start, and does so while the other parts start."""

    def list_endpoints_of(self, minion: str) -> None:
        self.hosts |= {f"{name}@{minion}": entry for name, entry in self.endpoint_hosts.items()}


def start_esxi(site: Site) -> None:
    entry = site.endpoint_hosts[esxi.NAME] = esxi.start(site.local)
    site.endpoints[esxi.NAME] = esxi.endpoint(entry)


def start_nova(site: Site) -> None:
    site.waits.append(nova.launch(site.local))
    site.endpoint_hosts[nova.NAME] = nova.describe()
    site.endpoints[nova.NAME] = nova.write_endpoint(site.local)


def offer_endpoints_to_embedded_salt(site: Site) -> None:
    """It needs no part of its own for them."""
    if site.endpoints:
        settings = site.local.lab_folder / "host-settings.json"
        settings.write_text(json.dumps({"endpoints": site.endpoints}, indent=1))
        site.environment["SALT_HOST_SETTINGS"] = str(settings)
        site.list_endpoints_of(site.local.name)


def start_embedded(site: Site) -> None:
    hypervisor.start(site.local, qemu_as_root=True)
    containers.start_network()
    containers.start(site.local)
    site.hosts[site.local.name] = hypervisor.describe(site.local) | containers.describe(site.local)
    site.environment["LIBVIRT_DEFAULT_URI"] = "qemu:///system"


def start_fleet(site: Site) -> None:
    site.environment |= master.start(site.local)
    site.master = {"config": master.CONFIG, "folder": str(site.local.folder)}
    if site.endpoints:
        master.write_pillar(master.ENDPOINT_MINION, {"pulumi": {"endpoints": site.endpoints}})
        site.list_endpoints_of(master.ENDPOINT_MINION)
    containers.start_network()
    hypervisor.make_pool(Host(MINIONS[0], 1, site.local.lab_folder))
    starting = {
        name: subprocess.Popen(
            [sys.executable, "-m", "lab.minion", name, str(number), site.local.lab_folder],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        for number, name in enumerate(MINIONS, start=1)
    }
    for name, process in starting.items():
        if not (entry := process.stdout.readline()):
            raise LabError(f"the host {name} did not start")
        site.hosts[name] = json.loads(entry)
    if not (master.is_extension() or os.environ.get("LAB_INSTALL") == "no"):
        # Only root can write the file root, and only salt-api reaches a master of any version.
        for options in (["--to", "/srv/salt"], []):
            command = [checkout.VENV / "bin/pulumi-salt", "install", *options]
            done = subprocess.run(command, env=site.environment, capture_output=True, text=True)
            if done.returncode:
                raise LabError(f"pulumi-salt install failed:\n{done.stdout}{done.stderr}")


# They start in this order, whatever the order on the command line. Those that add endpoints come first.
PARTS: dict[str, Callable[[Site], None]] = {
    "nova": start_nova,
    "esxi": start_esxi,
    "embedded": start_embedded,
    "fleet": start_fleet,
}
