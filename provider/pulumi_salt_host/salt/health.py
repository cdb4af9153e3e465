"""What `pulumi-salt doctor` can learn only on a minion."""

from collections.abc import Iterator
from contextlib import suppress

from pulumi_salt_host.core.context import MinionContext
from pulumi_salt_host.core.installation import is_synced, running_digest
from pulumi_salt_host.core.task import Task
from pulumi_salt_host.drivers.registry import OWN_DRIVERS
from pulumi_salt_host.protocol.errors import HostError
from pulumi_salt_host.protocol.operations import reads
from pulumi_salt_host.protocol.survey import Finding
from pulumi_salt_host.protocol.words import SERVE_THE_PACKAGE, quoted
from pulumi_salt_host.salt.driver_loader import opened
from pulumi_salt_host.storage.image_sources import FILE_CLIENT


def _removal(context: MinionContext) -> Iterator[Finding]:
    """A highstate syncs the environments that its top file matches, and removes what those lack."""
    with FILE_CLIENT:
        top = context.salt["state.show_top"]()
        environments = list(top) if isinstance(top, dict) and top else ["base"]
        served = [context.salt["cp.get_file_str"]("salt://_modules/pulumi_host.py", saltenv=e) for e in environments]
    if not (any(served) and all(running_digest() in text for text in served if text)):
        yield (
            "FAIL",
            (
                f"its next highstate would remove or replace the package, since the file server lacks this one "
                f"in {quoted(environments)}. {SERVE_THE_PACKAGE}"
            ),
        )


def _masters(context: MinionContext) -> list[str]:
    """From its files, since a job sees only the master that sent it."""
    import salt.config

    if not context.opts.get("multimaster") or context.only_driver:
        return []
    masters = salt.config.minion_config(context.opts["conf_file"], minion_id=context.opts["id"])["master"]
    return masters if isinstance(masters, list) else [masters]


def _findings(context: MinionContext) -> Iterator[Finding]:
    if is_synced(context.opts):
        yield from _removal(context)
    masters = _masters(context)
    if len(masters) > 1 and context.opts.get("master_type") == "failover":
        cure = "Remove master_type from its config, so that it connects to all"
        yield "note", f"it fails over between masters, and answers only while it is connected to this one. {cure}"
    if len(masters) > 1:
        cure = "Flavors and the keys of guests are kept on one master, so always reach that one"
        yield "note", f"it has the masters {quoted(masters)}. {cure}"
    for name in () if context.only_driver else OWN_DRIVERS.values():
        with suppress(HostError), opened(context, name, None) as driver:
            yield from (("note", warning) for warning in driver.warnings())


@reads
def check_health(context: MinionContext, task: Task) -> list[Finding]:
    return list(_findings(context))
