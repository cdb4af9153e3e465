"""The master, as the runner sees it."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from pulumi_salt_host.core.context import fingerprint
from pulumi_salt_host.core.task import Task
from pulumi_salt_host.protocol.messages import Catalog
from pulumi_salt_host.protocol.operations import reads
from pulumi_salt_host.protocol.wire import SealedAnswer, sealed_to
from pulumi_salt_host.salt.master.catalog import CatalogFlavors


class Master:
    def __init__(self, opts: Mapping[str, Any]) -> None:
        self.opts = opts
        # By default beside the keys: the master's user can write there, and backups include it.
        self.state_folder = Path(opts.get("pulumi_state_dir") or Path(opts["pki_dir"], "pulumi-salt"))
        self.host_fingerprint = fingerprint(str(self.state_folder))

    def flavors(self, task: Task) -> AbstractContextManager[CatalogFlavors]:
        return CatalogFlavors.editing(self.state_folder, task)


@reads
def list_flavors(master: Master, task: Task) -> Catalog:
    catalog = CatalogFlavors(master.state_folder)
    return {
        "machine": master.host_fingerprint,
        "flavors": list(catalog.all().values()),
        "unconfirmed": catalog.unconfirmed(),
        "configured": master.opts.get("pulumi_flavors") or {},
    }


@reads
def sealed_flavors(master: Master, task: Task, share: str) -> SealedAnswer:
    return sealed_to(share, list_flavors(master, task))
