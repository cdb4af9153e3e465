"""The proxy module's work. Guests and settings go through the execution module, as on any minion."""

import logging
from collections.abc import Mapping
from contextlib import closing
from typing import Any

from pulumi_salt_host.core.context import MinionContext
from pulumi_salt_host.protocol.errors import HostError
from pulumi_salt_host.salt.driver_loader import opened

_log = logging.getLogger(__name__)


def host_grains(opts: Mapping[str, Any], pillar: Mapping[str, Any]) -> dict[str, Any]:
    """Empty if the host does not answer. Salt asks for grains before it has loaded any execution module."""
    import salt.utils.sdb

    context = MinionContext.of(
        opts, pillar, {"sdb.get": lambda uri: salt.utils.sdb.sdb_get(uri, {**opts, "pillar": pillar})}
    )
    try:
        with closing(context.connections), opened(context, str(context.only_driver), None) as driver:
            return driver.grains()
    except HostError as error:
        _log.warning("its host gives no grains: %s", error.message)
        return {}
