import base64
import itertools
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from lab import master
from lab.client import Lab
from support.esxi import Esxi
from support.hypervisor import Hypervisor
from support.lxc import Lxc
from support.master import KEYS, salt, wait_for_minions
from support.nova import Nova
from support.own_lab import run_in_lab
from support.stack import Stack, without_master

# Or gRPC logs each provider that a test shuts down.
os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
KEYS_AND_RECORDS = (
    KEYS.relative_to("/"),
    *(f"var/lib/pulumi-salt/{kind}" for kind in ("guests", "objects", "moves", "kept-disks", "database-backups")),
)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    marker = pyfuncitem.get_closest_marker("own_lab")
    if not marker or "LAB_IS_OWN" in os.environ:
        return None
    command = ["pytest", "-p", "no:cacheprovider", pyfuncitem.nodeid]
    run_in_lab(["fleet", *marker.args], command, LAB_IS_OWN="1", **marker.kwargs)
    return True


@pytest.fixture(scope="session")
def lab():
    return Lab.current()


@pytest.fixture(autouse=True)
def _forget_what_is_cleared_away():
    """The other fixtures remove guests and disks behind the provider's back, which leaves their keys and records."""
    hosts = list(Lab.current().folder.glob("hosts/*")) if "LAB" in os.environ else []
    folders = [host / folder for host in hosts for folder in KEYS_AND_RECORDS]

    def files():
        return {Path(parent, name) for folder in folders for parent, _, names in os.walk(folder) for name in names}

    before = files()
    yield
    for path in files() - before:
        path.unlink(missing_ok=True)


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
def second_lxc(lab, lxcs):
    """For that test, kvm2 takes containers too."""
    (path := lab.folder / "hosts/kvm2/lxc").mkdir(exist_ok=True)
    with master.other_pillar("kvm2", {"pulumi": {"lxc": {"path": str(path), "migration_address": "127.0.0.1"}}}):
        assert salt("kvm2", "saltutil.refresh_pillar", "wait=True")
        yield (found := Lxc(path))
        found.clear()
    wait_for_minions("kvm2")
    assert salt("kvm2", "saltutil.refresh_pillar", "wait=True")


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


@pytest.fixture
def esxi(lab):
    """Each test leaves it as it was."""
    host = Esxi(next(host for host in lab.hosts.values() if host.get("driver") == "esxi"))
    yield host
    host.clear()


@pytest.fixture
def credstore(esxi, tmp_path):
    """A file as VMware's tools write it. 0xDF is the last byte of Java's hash of "127.0.0.1root"."""
    masked = "".join(chr(ord(character) ^ 0xDF) for character in esxi.description["password"].ljust(128, "\0"))
    (path := tmp_path / "vicredentials.xml").write_text(
        "<viCredentials><passwordEntry><server>127.0.0.1</server><username>root</username>"
        f"<password>{base64.b64encode(masked.encode()).decode()}</password></passwordEntry></viCredentials>"
    )
    return str(path)


@pytest.fixture
def nova(lab):
    """Each test leaves it as it was."""
    cloud = Nova(next(host for host in lab.hosts.values() if host.get("driver") == "nova"))
    yield cloud
    cloud.clear()


@pytest.fixture
def kvm1(hypervisors):
    return hypervisors["kvm1"]


@pytest.fixture
def kvm2(hypervisors):
    return hypervisors["kvm2"]


@pytest.fixture
def shared_pool(lab, kvm1, kvm2):
    """The folder of the pool "shared", which both have. QEMU could not enter pytest's own folders."""
    folder = Path(tempfile.mkdtemp(dir=lab.folder))
    folder.chmod(0o755)
    for host in (kvm1, kvm2):
        host.connection.storagePoolDefineXML(
            f'<pool type="dir"><name>shared</name><target><path>{folder}</path></target></pool>'
        ).create()
        host.virsh("pool-autostart", "shared")
    yield folder
    for host in (kvm1, kvm2):
        host.virsh("pool-destroy", "shared")
        host.virsh("pool-undefine", "shared")
    shutil.rmtree(folder)
