"""Fixtures for the tests of pools. LVM and NFS exist only in the emulated host, and Ceph only outside it."""

import pytest

from support.ceph import running_ceph
from support.emulated_host import inside_only, outside_only
from support.engine import Managed
from support.pools import CephPool, Export, Folder, VolumeGroup, forget_pools

DIR = pytest.param("DIR", marks=outside_only)
RBD = pytest.param("RBD", marks=outside_only)
LVM = pytest.param("LVM", marks=inside_only)
NFS = pytest.param("NFS", marks=inside_only)


@pytest.fixture(scope="module")
def ceph(lab):
    with running_ceph(lab) as cluster:
        yield cluster


@pytest.fixture
def storage_of(request, local, tmp_path):
    """By type. Each test leaves it empty, and the host without its pool."""
    made = []

    def make(kind):
        if kind == "RBD":
            made.append(CephPool(request.getfixturevalue("ceph")))
        else:
            made.append(VolumeGroup() if kind == "LVM" else {"DIR": Folder, "NFS": Export}[kind](tmp_path / kind))
        return made[-1]

    yield make
    forget_pools(local)
    for storage in made:
        storage.clear()


@pytest.fixture
def pool_of(storage_of, settings):
    """A pool that is named after its type, in lower case. Returns the resource and its storage."""

    def make(kind, up=True, **inputs):
        storage = storage_of(kind)
        pool = Managed("StoragePool", {"host": "local", "name": kind.lower()} | storage.program | inputs, settings)
        if up:
            pool.up()
        return pool, storage

    return make
