"""The flavor catalog and minion keys, for the Pulumi provider."""

from typing import Any

from pulumi_salt_host.salt import on_master


def read(request: Any = None) -> object:
    """Answers a batch of reads. Without a request, it tells its version.

    CLI Example: salt-run pulumi_host.read
    """
    return on_master.answer(request, False, globals()["__opts__"])


def apply(request: Any = None) -> object:
    """Carries out a batch of changes. Without a request, it tells its version.

    CLI Example: salt-run pulumi_host.apply
    """
    return on_master.answer(request, True, globals()["__opts__"])
