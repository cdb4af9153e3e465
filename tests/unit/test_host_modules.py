"""`scripts/test-on-python` runs this on the oldest and newest Python that a minion may have."""

import importlib
from pathlib import Path

import pulumi_salt_host


def test_every_module_of_the_host_package_loads():
    root = Path(pulumi_salt_host.__file__).parent
    files = sorted(root.rglob("*.py"))
    names = [".".join(file.relative_to(root.parent).with_suffix("").parts).removesuffix(".__init__") for file in files]
    assert len(files) > 100
    assert [Path(importlib.import_module(name).__file__) for name in names] == files
