"""A proxy minion for a standalone ESXi host. Its settings are those of an endpoint, under `proxy:` in its pillar."""

from typing import Any

from pulumi_salt_host.salt import on_proxy

__proxyenabled__ = ["pulumi_esxi"]


def init(opts: Any) -> bool:
    """Each job has its own session, so the proxy starts also while the host is down."""
    return True


def initialized() -> bool:
    return True


def shutdown(opts: Any) -> bool:
    return True


def grains() -> dict[str, Any]:
    given = globals()
    return on_proxy.host_grains(given["__opts__"], given["__pillar__"] or given["__opts__"].get("pillar") or {})


def ping() -> bool:
    return bool(grains())
