"""Virtual machines and containers for the Pulumi provider. `pulumi-salt doctor` checks that it works."""

from typing import Any

from pulumi_salt_host.salt import on_minion


def _answer(request: Any, may_write: bool) -> object:
    given = globals()
    # The loader's stand-in for the other modules works only in this thread.
    salt = given["__salt__"].value()
    return on_minion.answer(request, may_write, given["__opts__"], given["__pillar__"], salt, given["__context__"])


def read(request: Any = None) -> object:
    """Answers a batch of reads. Without a request, it tells its version.

    CLI Example: salt kvm1 pulumi_host.read
    """
    return _answer(request, may_write=False)


def apply(request: Any = None) -> object:
    """Carries out a batch of changes. Without a request, it tells its version.

    CLI Example: salt kvm1 pulumi_host.apply
    """
    return _answer(request, may_write=True)
