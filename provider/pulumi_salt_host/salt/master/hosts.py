"""Which minions can hold guests, by the grains and pillar that the master has cached. No minion is asked."""

from collections.abc import Mapping
from typing import Any

from pulumi_salt_host.core.context import PROXY_PREFIX
from pulumi_salt_host.core.task import Task
from pulumi_salt_host.drivers.registry import LISTED_ONLY
from pulumi_salt_host.protocol.errors import Code, HostError
from pulumi_salt_host.protocol.operations import reads
from pulumi_salt_host.protocol.survey import KnownHosts
from pulumi_salt_host.salt.master.master import Master
from pulumi_salt_host.salt.master.targets import resolve_target

GRAIN = "pulumi_drivers"
Cached = tuple[Mapping[str, Any], Mapping[str, Any]]
"""A minion's grains and pillar."""


def _is_host(grains: Mapping[str, Any], pillar: Mapping[str, Any]) -> bool:
    ours, proxy = pillar.get("pulumi"), pillar.get("proxy")
    return bool(
        grains.get(GRAIN)
        or str(grains.get("os")).lower() in LISTED_ONLY
        or (isinstance(ours, Mapping) and ours.get("endpoints"))
        or (isinstance(proxy, Mapping) and str(proxy.get("proxytype")).startswith(PROXY_PREFIX))
    )


def sort_minions(minions: Mapping[str, Cached]) -> KnownHosts:
    """One of which nothing is known counts as a host, since a guest that is missing may be there."""
    hosts = [minion for minion, cached in minions.items() if _is_host(*cached)]
    unknown = [minion for minion, (grains, _) in minions.items() if not grains]
    others = unknown + [minion for minion in minions.keys() - hosts if minions[minion][0].get("kernel") == "Linux"]
    # A package from before the grain does not tell.
    if not any(GRAIN in grains for grains, _ in minions.values()):
        hosts += others
    drivers = {minion: minions[minion][0][GRAIN] for minion in hosts if GRAIN in minions[minion][0]}
    return {"hosts": sorted({*hosts, *unknown}), "others": sorted(others), "drivers": drivers}


@reads
def list_hosts(master: Master, task: Task, target: str | None) -> KnownHosts:
    import salt.key
    import salt.utils.minions

    if target:
        if not (matching := resolve_target(master, task, target)["minions"]):
            raise HostError(Code.INVALID, f'hosts: no minion matches "{target}"; correct it, or leave it out')
        return {"hosts": matching, "others": [], "drivers": {}}
    opts = dict(master.opts)
    with salt.key.Key(opts) as keys:
        accepted = keys.list_keys().get("minions", [])
    cached = (salt.utils.minions.get_minion_data(minion, opts) for minion in accepted)
    return sort_minions({minion: (grains or {}, pillar or {}) for minion, grains, pillar in cached})
