"""Keeps our requests out of the minion's log. At debug level the clients log addresses and bodies, secrets and all."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_LOGGERS = ("keystoneauth.session", "urllib3.connectionpool", "urllib3.util.retry")
# Not a level, which would also silence the other modules of the minion that use these clients.
_is_quiet = ContextVar("is_quiet", default=False)


def _may_log(record: logging.LogRecord) -> bool:
    return not _is_quiet.get()


@contextmanager
def quiet_clients() -> Iterator[None]:
    for name in _LOGGERS:
        logging.getLogger(name).addFilter(_may_log)
    token = _is_quiet.set(True)
    try:
        yield
    finally:
        _is_quiet.reset(token)
