import itertools
import os

import pytest

from lab.client import Lab
from support.hypervisor import Hypervisor
from support.lxc import Lxc
from support.stack import Stack, without_master

# Or gRPC logs each provider that a test shuts down.
os.environ.setdefault("GRPC_VERBOSITY", "ERROR")


@pytest.fixture(scope="session")
def lab():
    return Lab.current()


@pytest.fixture
def hypervisors(lab):
    """By host. Each test leaves them empty, whatever became of it."""
    found = {name: Hypervisor(name, host) for name, host in lab.hosts.items() if "libvirt_uri" in host}
    yield found
    for hypervisor in found.values():
        hypervisor.clear()
        hypervisor.connection.close()


@pytest.fixture
def local(hypervisors):
    return hypervisors["local"]


@pytest.fixture
def lxcs(lab):
    """By host. Each test leaves them empty, whatever became of it."""
    found = {name: Lxc(host["lxc_path"]) for name, host in lab.hosts.items() if "lxc_path" in host}
    yield found
    for lxc in found.values():
        lxc.clear()


@pytest.fixture
def lxc(lxcs):
    return lxcs["local"]


@pytest.fixture
def new_stack(lab, tmp_path):
    numbers = itertools.count()

    def make(way="embedded", cli="newest"):
        environment = dict(os.environ) if way == "api" else without_master()
        if way == "master":
            environment["SALT_MASTER_CONFIG"] = lab.master["config"]
        return Stack(tmp_path / f"stack{next(numbers)}", lab.pulumi[cli], environment)

    return make


@pytest.fixture
def stack(new_stack):
    return new_stack()
